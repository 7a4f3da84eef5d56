"""Put a model's files into a repository that a server may be polling.

Triton takes every folder in a repository for a model, hidden ones too, and reloads a model when anything
in its folder changes. It ignores files at the top, so each file is finished there and then renamed.
"""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trtbuild import files

_PREFIX = ".trtbuild-triton-"


@contextmanager
def staging(repository: Path) -> Iterator[Callable[[], Path]]:
    """Yields what names a new unfinished file. Those of a killed run are removed by the next."""
    repository.mkdir(parents=True, exist_ok=True)
    made: list[Path] = []

    def fresh() -> Path:
        made.append(repository / f"{_PREFIX}{uuid.uuid4().hex}")
        return made[-1]

    with files.locked(repository) as alone:
        for abandoned in repository.glob(f"{_PREFIX}*") if alone else ():
            abandoned.unlink()
        try:
            yield fresh
        finally:
            for path in made:
                path.unlink(missing_ok=True)


def place(staged: dict[Path, Path], outdated: list[Path]) -> None:
    """Rename each staged file to its key, in order. Of `outdated`, what no rename replaces goes first."""
    for path in outdated:
        if path.is_dir() and not any(final.parent == path for final in staged):
            shutil.rmtree(path)
        elif path.is_file() and path not in staged:
            path.unlink()
    for final, path in staged.items():
        final.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, final)
