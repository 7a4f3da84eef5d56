"""The calls that run in a framework's child. It keeps the last model, for verify to run."""

import ctypes
import gc
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from trtbuild.sources import handlers
from trtbuild.sources.request import Conversion, Feed, Loaded, SourceSpec
from trtbuild.sources.source import KINDS

_held: dict[str, Loaded] = {}


def _loaded(request: SourceSpec) -> Loaded:
    key = repr(request)
    if key not in _held:
        _held.clear()
        reader = _reader(f"trtbuild.sources.{KINDS[request.kind].reader}")
        if request.handlers and KINDS[request.kind].extra == "tf":
            _reader("tf2onnx.onnx_opset")  # which registers its own, over any that came before
        handlers.imported(request.handlers)  # after ours, and before a model that needs their operators
        _held[key] = reader.load(request)
    return _held[key]


def _reader(name: str) -> ModuleType:
    """A framework's import makes millions of objects that live for good: keep the collector off them."""
    if name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(name)
            gc.freeze()
        finally:
            gc.enable()
    return sys.modules[name]


def _give_memory_back() -> None:
    """This process now waits for verify, while others need the room."""
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def convert(request: SourceSpec, target: Path) -> Conversion:
    conversion = _loaded(request).convert(target)
    _give_memory_back()
    return conversion


def title(request: SourceSpec) -> str:
    return _loaded(request).title


def run(request: SourceSpec, feed: Feed) -> Feed:
    return _loaded(request).run(feed)


def generate(request: SourceSpec, prompt: Feed, for_the_encoder: Feed, count: int) -> Any:
    model: Any = _loaded(request)
    return model.generate(prompt, for_the_encoder, count)


def call(module: str, function: str, *arguments: object) -> Any:
    """For a module that the caller must not import."""
    return getattr(_reader(f"trtbuild.sources.{module}"), function)(*arguments)
