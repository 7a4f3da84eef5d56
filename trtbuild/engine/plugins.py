"""Plugin libraries: what identifies them, and how they are loaded."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trtbuild import records
from trtbuild.errors import MachineError

_loaded: dict[Path, bool] = {}  # and whether the registry loaded it


def load(trt: Any, paths: Sequence[Path]) -> None:
    for path in paths:
        if path in _loaded:
            continue
        try:
            library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise MachineError(
                f"The plugin library {path.name} does not load: {error}.",
                "Build it for this platform and this release of TensorRT, and install what it links to.",
            ) from None
        # Older plugins register themselves as they load; newer ones wait for the registry to ask.
        asks_for_registry = hasattr(library, "getCreators") or hasattr(library, "getPluginCreators")
        if asks_for_registry and not trt.get_plugin_registry().load_library(str(path)):
            raise MachineError(
                f"TensorRT does not accept the plugin library {path.name}.",
                "Build it against this release of TensorRT.",
            )
        _loaded[path] = asks_for_registry


def embeddable() -> list[Path]:
    """A plan can carry only the libraries that the registry loads."""
    return [path for path, by_registry in _loaded.items() if by_registry]


def still_needed(paths: Sequence[Path], record: records.Engine) -> tuple[Path, ...]:
    """Of `paths`, those that the plan does not carry. A plugin cannot be registered twice."""
    carried = {Path(path).name for path in record.get("embedded_plugins", ())}
    return tuple(path for path in paths if path.name not in carried)
