"""Plugin libraries: what identifies them, and how they are loaded."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trtbuild.errors import MachineError

_loaded: set[Path] = set()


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
        _loaded.add(path)
