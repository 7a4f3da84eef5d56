"""Turn a trained model into a verified TensorRT engine. Only the names exported here are public."""

import importlib
from typing import TYPE_CHECKING, Any

from trtbuild.errors import Error
from trtbuild.version import __version__

if TYPE_CHECKING:
    from trtbuild.commands.inspection import inspect
    from trtbuild.pipeline.execution import build
    from trtbuild.pipeline.result import Result
    from trtbuild.rewrite.context import DeclinedError
    from trtbuild.runtime.loading import load
    from trtbuild.sources.tf.handlers import formula

__all__ = ["DeclinedError", "Error", "Result", "__version__", "build", "formula", "inspect", "load"]

# Imported on first use, so that the command starts quickly.
_HOMES = {
    "DeclinedError": "rewrite.context",
    "Result": "pipeline.result",
    "build": "pipeline.execution",
    "formula": "sources.tf.handlers",
    "inspect": "commands.inspection",
    "load": "runtime.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trtbuild' has no attribute '{name}'")
    return getattr(importlib.import_module(f"trtbuild.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
