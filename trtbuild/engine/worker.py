"""The builder's child process."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from trtbuild import child
from trtbuild.engine.library import Library, open_library

T = TypeVar("T")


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
        child.warm_up(self.role, partial(_with_library, self, _start_builder, ()))

    def start(self, work: Callable[..., T], *arguments: Any) -> child.Pending[T]:
        return child.start(self.role, partial(_with_library, self, work, arguments))

    def call(self, work: Callable[..., T], *arguments: Any, timeout: float) -> T:
        with child.scope():
            return self.start(work, *arguments).result(timeout)


def _with_library(worker: Worker, work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    return work(open_library(worker.name, worker.plugins), *arguments)


def _start_builder(library: Library) -> None:
    library.new_network()
