"""The builder that a run uses, and what its parser says."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from trtbuild import device, files, records
from trtbuild.engine.worker import Worker
from trtbuild.outcome import Json
from trtbuild.target import TITLES, Refusal, Target

if TYPE_CHECKING:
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

    @cached_property
    def cache_key(self) -> Json:
        """All that the builder's answers depend on, beyond the config."""
        key = {"name": self.name, "release": self.release, "parser": self.can_start}
        return key | {"gpu": self._build_gpu, "plugins": files.sha256_all(self.plugins)}

    @property
    def _build_gpu(self) -> Json | None:
        if self.target.builds_without_gpu or not self.gpu:
            return None
        return {"name": self.gpu.name, "capability": self.gpu.level}

    def to_json(self) -> records.Backend:
        return {
            "name": cast(records.Builder, self.name),
            "version": self.release,
            "parser": "builder" if self.can_start else "table",
            "gpu": self._build_gpu,
        }

    def warm_up(self) -> None:
        """Start the builder's process without waiting for it."""
        if self.can_start:
            self.worker.warm_up()

    def refusals(self, model: Model, analysis: Analysis, profiles: Sequence[Profile]) -> dict[Node, Refusal]:
        """Each node that this backend does not take as it stands, with the reason."""
        from trtbuild.engine.parser import refusals
        from trtbuild.target import forms

        found = forms.beyond_parser(self.target, model, analysis)
        if self.can_start:
            return found | refusals.ask_parser(self.worker, model, analysis, self._answers)
        return found | forms.instead_of_parser(self.target, model, analysis)
