"""Hashes, and scratch folders that a killed run does not leave behind for long."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from trtbuild.errors import ModelError

_SCRATCH_PREFIX = ".trtbuild-"
_GRACE_SECONDS = 5  # between making a scratch folder and locking it


def sha256(path: Path) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            hashed.update(block)
    return hashed.hexdigest()


def sha256_all(paths: Sequence[Path]) -> list[str]:
    if len(paths) < 2:
        return [sha256(path) for path in paths]
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and not needed for a config error

    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(sha256, paths))


class Watch:
    """Files whose hashes stand for their contents, which must therefore not change during a run."""

    def __init__(self) -> None:
        self._seen: dict[Path, tuple[int, ...] | None] = {}

    def sha256_all(self, paths: Sequence[Path]) -> list[str]:
        self._seen = {path: _identity(path) for path in paths} | self._seen
        return sha256_all(paths)

    def require_unchanged(self) -> None:
        for path, identity in self._seen.items():
            if _identity(path) != identity:
                raise ModelError(f"{path} changed during the build.", "Build again once it has been written.")


def _identity(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def real(path: Path) -> Path:
    """As `Path.resolve`, which before Python 3.13 raises on a loop of links."""
    return Path(os.path.realpath(path))


def expanded(path: str | os.PathLike[str]) -> Path:
    """As `Path.expanduser`, which raises on an unknown user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_utf8(path: Path) -> bool:
    return not any("\ud800" <= character <= "\udfff" for character in str(path.absolute()))


def size_of(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(OSError):
            total += path.stat().st_size if path.is_file() else 0
    return total


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[bool]:
    """Lock the folder itself, which leaves no lock file in it. Yields whether the lock is held."""
    try:
        import fcntl
    except ImportError:  # Windows, where readers rely on the hashes alone
        yield wait
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError:  # taken, or a file system without locks
            held = False
        else:
            held = True
        yield held
    finally:
        os.close(descriptor)


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A private folder in `parent`, removed on exit, or by the next run there if this one is killed."""
    parent.mkdir(parents=True, exist_ok=True)
    for other in parent.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError), locked(other, wait=False) as abandoned:
            if abandoned and (any(other.iterdir()) or time.time() - other.stat().st_mtime > _GRACE_SECONDS):
                shutil.rmtree(other)
    folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=parent))
    try:
        with locked(folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def new_folder(parent: Path, name: str) -> Path:
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent))
