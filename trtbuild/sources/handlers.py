"""The user's own translations for a converter: the files that `model.handlers` names."""

import functools
import hashlib
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from trtbuild.errors import ConfigError
from trtbuild.sources.request import first_line

KEY = ("model", "handlers")


def fingerprint(files: Sequence[Path]) -> str:
    return hashlib.sha256(repr([(file, file.read_bytes()) for file in files]).encode()).hexdigest()


@functools.cache
def imported(files: tuple[Path, ...]) -> list[ModuleType]:
    """Each runs once: a child serves only builds whose handlers have one fingerprint."""
    modules = []
    for index, file in enumerate(files):
        try:
            modules.append(run_file(file, f"handlers_{index}_{file.stem}"))
        except (Exception, SystemExit) as error:
            raise ConfigError(
                f"{file} cannot be imported: {type(error).__name__}: {first_line(error)}", key=(*KEY, index)
            ) from error
    return modules


def table(files: tuple[Path, ...], name: str) -> dict[Any, Any]:
    """The dictionaries of this name in the files, merged. A later file wins."""
    merged: dict[Any, Any] = {}
    for index, module in enumerate(imported(files)):
        entries = getattr(module, name, {})
        if not isinstance(entries, Mapping) or not all(map(callable, entries.values())):
            raise ConfigError(
                f"{name} in {files[index]} is not a dictionary from operators to functions.",
                key=(*KEY, index),
            )
        merged |= entries
    return merged


def run_file(path: Path, name: str) -> ModuleType:
    """Run a file as a module, which may import its neighbours."""
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    # Not through the loader, whose stored bytecode misses an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
