"""The builder's child process."""

import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from trtbuild import child
from trtbuild.engine.library import Library, open_library
from trtbuild.errors import Error

T = TypeVar("T")
_START_SECONDS = 300
_warming: ContextVar[child.Pending[None] | None] = ContextVar("builder_warming", default=None)


@dataclass(frozen=True)
class Worker:
    """Runs functions whose first argument is the `Library`."""

    name: str
    plugins: tuple[Path, ...] = ()

    @property
    def role(self) -> child.Role:
        # A plugin cannot be unloaded, so each set of them gets a process of its own.
        identity = os.pathsep.join([self.name, *map(str, self.plugins)])
        return child.Role("the TensorRT builder", (("TRTBUILD_BUILDER", identity),))

    def warm_up(self) -> None:
        _warming.set(self.start(_start_builder))

    def start(self, work: Callable[..., T], *arguments: Any) -> child.Pending[T]:
        _finish_warming()
        return child.start(self.role, partial(_with_library, self, work, arguments))

    def call(self, work: Callable[..., T], *arguments: Any, timeout: float) -> T:
        with child.scope():
            return self.start(work, *arguments).result(timeout)


def _finish_warming() -> None:
    """A second call to a busy child would kill it, and pay for the import again."""
    pending = _warming.get()
    _warming.set(None)
    if pending and pending.process.popen.poll() is None:
        with suppress(Error):  # the next call meets the same fault, and reports it
            pending.result(_START_SECONDS)


def _with_library(worker: Worker, work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    return work(open_library(worker.name, worker.plugins), *arguments)


def _start_builder(library: Library) -> None:
    library.new_network()
