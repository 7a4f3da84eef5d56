"""Settle which builder a run uses, before anything is rewritten for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtbuild import device
from trtbuild.engine import installed, settings
from trtbuild.engine.worker import Worker
from trtbuild.errors import ConfigError, MachineError
from trtbuild.outcome import Json
from trtbuild.target import CLASSIC, RTX, TITLES, Refusal, Target

if TYPE_CHECKING:
    from trtbuild.config.engine import EngineSection
    from trtbuild.graph import Model, Node
    from trtbuild.profiles import Profile
    from trtbuild.shapes import Analysis


@dataclass(frozen=True)
class Backend:
    """`release` is None if the builder is not installed. Where it cannot start, a table is its parser."""

    name: str
    release: str | None
    can_start: bool
    gpu: device.Gpu | None = None
    plugins: tuple[Path, ...] = ()
    _answers: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def target(self) -> Target:
        return Target.named(self.name, self.release)

    @property
    def title(self) -> str:
        return f"{TITLES[self.name]} {self.release or ''}".strip()

    @property
    def worker(self) -> Worker:
        return Worker(self.name, self.plugins)

    @property
    def cache_key(self) -> Json:
        """All that the builder's answers depend on, beyond the config."""
        from trtbuild.engine.plugins import digests

        key = {"name": self.name, "release": self.release, "parser": self.can_start}
        return key | {"gpu": self._build_gpu, "plugins": digests(self.plugins)}

    @property
    def _build_gpu(self) -> Json | None:
        if self.target.builds_without_gpu or not self.gpu:
            return None
        return {"name": self.gpu.name, "capability": self.gpu.level}

    def to_json(self) -> Json:
        parser = "builder" if self.can_start else "table"
        return {"name": self.name, "version": self.release, "parser": parser, "gpu": self._build_gpu}

    def warm_up(self) -> None:
        """Start the builder's process without waiting for it."""
        if self.can_start:
            self.worker.warm_up()

    def refusals(self, model: Model, analysis: Analysis, profiles: Sequence[Profile]) -> dict[Node, Refusal]:
        """Each node that this backend does not take as it stands, with the reason."""
        from trtbuild.engine import refusals
        from trtbuild.target import forms

        found = forms.beyond_parser(self.target, model, analysis)
        if self.can_start:
            return found | refusals.ask_parser(self.worker, model, analysis, self._answers)
        return found | forms.instead_of_parser(self.target, model, analysis)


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
