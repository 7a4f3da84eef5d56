"""Import the custom layers that the config names."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import tensorflow as tf

from trtbuild.errors import ConfigError, suggest
from trtbuild.sources.request import first_line

_KEY = ("model", "custom_objects")
_SPELLINGS = ("keras", "tensorflow.keras")


def imported(targets: dict[str, str], keras: ModuleType) -> dict[str, Any]:
    if not targets:
        return {}
    with _known_as_keras(keras):
        return {name: _import(name, target) for name, target in targets.items()}


@contextmanager
def _known_as_keras(package: ModuleType) -> Iterator[None]:
    """Code written for Keras 2 says `keras` or `tf.keras`, which today mean Keras 3."""
    if package.__name__ == "keras":
        yield
        return
    parts = {"": package} | {f".{n}": m for n, m in vars(package).items() if isinstance(m, ModuleType)}
    aliases = {spelling + suffix: module for spelling in _SPELLINGS for suffix, module in parts.items()}
    before, attribute = {name: sys.modules[name] for name in aliases if name in sys.modules}, tf.keras
    sys.modules.update(aliases)
    tf.keras = package
    try:
        yield
    finally:
        for name in aliases:
            del sys.modules[name]
        sys.modules.update(before)
        tf.keras = attribute


def _import(name: str, target: str) -> Any:
    place, _, attribute = target.rpartition(":")
    try:
        found = _run_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    except Exception as error:
        raise ConfigError(
            f"{place} cannot be imported: {type(error).__name__}: {first_line(error)}", key=(*_KEY, name)
        ) from error
    for part in attribute.split("."):
        if not hasattr(found, part):
            public = [each for each in dir(found) if not each.startswith("_")]
            raise ConfigError(
                f"{place} does not define '{attribute}'.", suggest(part, public), key=(*_KEY, name)
            )
        found = getattr(found, part)
    return found


def _run_file(path: Path) -> Any:
    """Run a file as a module, which may import its neighbours."""
    spec = importlib.util.spec_from_file_location(f"custom_objects_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module
