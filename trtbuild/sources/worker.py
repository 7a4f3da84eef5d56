"""The calls that run in a framework's child. It keeps the last model, so that verify need not load it again."""

import importlib
from pathlib import Path

from trtbuild.sources.request import Conversion, Feed, Loaded, Request
from trtbuild.sources.source import KINDS

_held: dict[str, Loaded] = {}


def _loaded(request: Request) -> Loaded:
    key = repr(request)
    if key not in _held:
        _held.clear()
        reader = importlib.import_module(f"trtbuild.sources.{KINDS[request.kind].reader}")
        _held[key] = reader.load(request)
    return _held[key]


def convert(request: Request, target: Path) -> Conversion:
    return _loaded(request).convert(target)


def title(request: Request) -> str:
    return _loaded(request).title


def run(request: Request, feed: Feed) -> Feed:
    return _loaded(request).run(feed)
