"""Settle which builder a run uses, before anything is rewritten for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtbuild import device
from trtbuild.engine import installed
from trtbuild.engine.backend import Backend
from trtbuild.engine.build import settings
from trtbuild.errors import ConfigError, MachineError
from trtbuild.target import CLASSIC, RTX, Target

if TYPE_CHECKING:
    from trtbuild.config.engine import EngineSection


def select(config: EngineSection, *, must_build: bool) -> Backend:
    """The backend that `config` asks for. Never falls back: what cannot build here is a MachineError."""
    classic = installed.release(CLASSIC) if config.backend != RTX else None
    name = CLASSIC if classic or config.backend == CLASSIC else RTX
    release = classic if name == CLASSIC else installed.release(RTX)
    gpu = next(iter(device.gpus()), None)
    can_start = release is not None and (Target.named(name, release).builds_without_gpu or gpu is not None)
    # A run that only prepares may lack the plugins of the machine that will build.
    plugins = tuple(path for path in config.plugins if must_build or path.is_file())
    backend = Backend(name, release, can_start, gpu, plugins)
    if not backend.target.is_supported:
        raise MachineError(
            f"{backend.title} is too old: trtbuild needs 8.6 or later.",
            "Upgrade TensorRT, or set engine.backend: tensorrt-rtx.",
        )
    if must_build:
        _require_builder(backend, config)
    if must_build or config.backend != "auto":
        settings.check(config, backend)
    return backend


def _require_builder(backend: Backend, config: EngineSection) -> None:
    if backend.release is None:
        raise installed.not_installed(backend.name)
    if not backend.can_start:
        raise MachineError(
            f"{backend.title} builds on the GPU that it will run on, and {device.absence()}.",
            "In a container, start it with `--gpus all`. Without a GPU, stop with --until verify and finish"
            " with `trtbuild build DIR` on a GPU machine, or set engine.backend: tensorrt-rtx for RTX cards.",
        )
    if backend.target.builds_without_gpu and backend.gpu and not config.target_gpus:
        _require_rtx_target(backend.gpu)
    for index, path in enumerate(config.plugins):
        if not path.is_file():
            raise ConfigError(f"The plugin library {path} does not exist.", key=("engine", "plugins", index))


def _require_rtx_target(gpu: device.Gpu) -> None:
    if gpu.level in Target.usual_gpus:
        return
    if gpu.level in Target.possible_gpus:
        raise MachineError(
            f"TensorRT-RTX builds for this machine's {gpu} only when asked to.",
            f"Set engine.target_gpus: [{gpu.level}].",
        )
    raise MachineError(
        f"TensorRT-RTX cannot build for this machine's {gpu}.",
        f"Use classic TensorRT. {installed.not_installed(CLASSIC).remedy}. To build here for RTX cards"
        " elsewhere, name them in engine.target_gpus.",
    )
