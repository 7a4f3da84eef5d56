"""Import the custom layers that the config names."""

import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

from trtbuild.errors import ConfigError, suggest
from trtbuild.sources.handlers import run_file
from trtbuild.sources.request import first_line
from trtbuild.sources.tf.keras_compat import known_as_keras

_KEY = ("model", "custom_objects")


def imported(targets: dict[str, str], keras: ModuleType) -> dict[str, Any]:
    if not targets:
        return {}
    with known_as_keras(keras):
        return {name: _import(name, target) for name, target in targets.items()}


def _import(name: str, target: str) -> Any:
    place, _, attribute = target.rpartition(":")
    try:
        is_file = place.endswith(".py")
        found = (
            run_file(Path(place), f"custom_objects_{Path(place).stem}")
            if is_file
            else importlib.import_module(place)
        )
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
