"""Settle which builder a run uses, before anything is rewritten for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtbuild import device
from trtbuild.engine import cuda_builds, installed
from trtbuild.engine.backend import Backend
from trtbuild.engine.build import settings
from trtbuild.errors import ConfigError, MachineError
from trtbuild.target import CLASSIC, RTX, Target, is_release

if TYPE_CHECKING:
    from trtbuild.config.engine import EngineSection

_VERSION = ("engine", "version")


def select(config: EngineSection, *, must_build: bool) -> Backend:
    """The backend that `config` asks for. Never falls back: what cannot build here is a MachineError."""
    wants_classic = config.backend == CLASSIC or (config.backend != RTX and config.version is not None)
    name = CLASSIC if wants_classic or (config.backend != RTX and installed.release(CLASSIC)) else RTX
    release = installed.release(name)
    if config.version:
        _check_version(name, config.version)
    is_here = release is not None and is_release(release, config.version or release)
    if must_build and not is_here:
        raise _not_here(name, config.version, release)
    gpu = next(iter(device.gpus()), None)
    can_start = is_here and (Target.named(name, release).builds_without_gpu or gpu is not None)
    # A run that only prepares may lack the plugins of the machine that will build.
    plugins = tuple(path for path in config.plugins if must_build or path.is_file())
    # A graph for another release is for another machine, of which this one's GPU says nothing.
    backend = Backend(
        name, release if is_here else config.version, can_start, gpu if is_here else None, plugins
    )
    if not backend.target.is_supported:
        raise MachineError(
            f"{backend.title} is too old: trtbuild needs 8.6 or later.",
            "Upgrade TensorRT, or set engine.backend: tensorrt-rtx.",
        )
    if must_build:
        _require_builder(backend, config)
    if must_build or config.backend != "auto" or config.version:
        settings.check(config, backend)
    return backend


def _check_version(name: str, version: str) -> None:
    if name == RTX:
        raise ConfigError(
            "engine.version names a release of classic TensorRT, but the backend is TensorRT-RTX.",
            "Remove one of the two.",
            key=_VERSION,
        )
    if not Target.named(name, version).is_supported:
        raise ConfigError(f"TensorRT {version} is too old: trtbuild needs 8.6 or later.", key=_VERSION)


def _not_here(name: str, wanted: str | None, present: str | None) -> MachineError:
    if wanted is None:
        return installed.not_installed(name)
    has = f"this machine has {present}" if present else "it is not installed"
    instead = " To build with this machine's instead, add --set engine.version=null." * bool(present)
    return MachineError(
        f"engine.version asks for TensorRT {wanted}, and {has}.",
        "Stop with --until verify, and finish with `trtbuild build DIR`, or with the report's trtexec"
        f" command, on a machine that has it.{instead}",
    )


def _require_builder(backend: Backend, config: EngineSection) -> None:
    if not backend.can_start:
        raise MachineError(
            f"{backend.title} builds on the GPU that it will run on, and {device.absence()}.",
            "In a container, start it with `--gpus all`. Without a GPU, stop with --until verify and finish"
            " with `trtbuild build DIR` on a GPU machine, or set engine.backend: tensorrt-rtx for RTX cards.",
        )
    if not backend.target.builds_without_gpu and (misfit := cuda_builds.of_builder(backend.name)):
        raise MachineError(f"The builder cannot start: {misfit.fault}.", misfit.remedy)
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
