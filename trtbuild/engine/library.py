"""TensorRT itself, imported once in a process, with a logger that remembers why a call failed."""

import functools
import importlib
import re
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trtbuild.engine import installed, plugins
from trtbuild.errors import MachineError
from trtbuild.target import TITLES, Target, version_of

_REMEMBERED_LINES = 20_000
# TensorRT-RTX logs these whenever it works without a driver, which it is made to do.
_NO_DRIVER = re.compile(r"catchCudaError.*(cudaError (35|100)\b|driver version is insufficient)")


class Library:
    def __init__(self, name: str) -> None:
        self.name = name
        self.errors: deque[str] = deque(maxlen=_REMEMBERED_LINES)
        self.warnings: deque[str] = deque(maxlen=_REMEMBERED_LINES)
        self.echo = False
        self.wanted: tuple[str, ...] = ()  # how the lesser messages start that are kept in `noted`
        self.noted: list[str] = []
        try:
            self.trt: Any = importlib.import_module(installed.MODULES[name])
        except (ImportError, OSError) as error:
            raise MachineError(
                f"{TITLES[name]} does not load: {error}.", installed.not_installed(name).remedy
            ) from error
        self.target = Target(name, version_of(self.trt.__version__))
        self.logger = self._make_logger()
        self.trt.init_libnvinfer_plugins(self.logger, "")

    def _make_logger(self) -> Any:
        trt, library = self.trt, self

        class Logger(trt.ILogger):  # type: ignore[misc,name-defined]
            def __init__(self) -> None:
                trt.ILogger.__init__(self)

            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.WARNING):
                    library._record(int(severity) <= int(trt.ILogger.ERROR), message)
                elif message.startswith(library.wanted):
                    library.noted.append(message)

        return Logger()

    def _record(self, is_error: bool, message: str) -> None:
        if self.target.builds_without_gpu and _NO_DRIVER.search(message):
            return
        (self.errors if is_error else self.warnings).append(message)
        if self.echo:
            sys.stderr.write(f"[{'E' if is_error else 'W'}] {message}\n")

    def forget(self) -> None:
        self.errors.clear()
        self.warnings.clear()
        self.noted.clear()

    def logged(self) -> list[str]:
        """The errors since the last call."""
        lines = list(dict.fromkeys(self.errors))
        self.errors.clear()
        return lines

    @functools.cached_property
    def builder(self) -> Any:
        try:
            return self.trt.Builder(self.logger)
        except TypeError:  # how the bindings report a factory that returned null
            raise MachineError(
                f"{TITLES[self.name]}'s builder does not start.",
                "Check that the NVIDIA driver is as new as this release's CUDA needs.",
                details=self.logged(),
            ) from None

    def new_network(self, weakly_typed: bool = False) -> Any:
        flags = self.trt.NetworkDefinitionCreationFlag
        is_strong = self.target.is_strongly_typed and not weakly_typed
        return self.builder.create_network(
            1 << int(flags.STRONGLY_TYPED if is_strong else flags.EXPLICIT_BATCH)
        )

    def new_parser(self, network: Any) -> Any:
        parser = self.trt.OnnxParser(network, self.logger)
        # The default of later releases. Version and hardware compatibility need it.
        if not self.target.is_strongly_typed:
            parser.set_flag(self.trt.OnnxParserFlag.NATIVE_INSTANCENORM)
        return parser


@functools.cache
def _library(name: str) -> Library:
    return Library(name)


def open_library(name: str, plugin_paths: Sequence[Path] = ()) -> Library:
    library = _library(name)
    plugins.load(library.trt, plugin_paths)
    library.forget()
    return library
