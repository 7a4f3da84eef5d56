"""The `engine` stage: start a build in the child, and turn its end into an outcome or a diagnosis."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from trtbuild import cache, child, records
from trtbuild.engine import fit, plugins, wording
from trtbuild.engine.backend import Backend
from trtbuild.engine.build import hardware, saved_caches, settings
from trtbuild.engine.build.building import INCONSISTENT, Attempt, BuildOrder, attempt
from trtbuild.engine.plan import inspector
from trtbuild.engine.plan.listing import Listing
from trtbuild.errors import ModelError
from trtbuild.outcome import Outcome
from trtbuild.profiles import Profile

if TYPE_CHECKING:
    from trtbuild.config.engine import EngineSection
    from trtbuild.graph import Model

_CHANGES_RESULTS = re.compile(r"clamp|out of range|overflow|subnormal|infinit", re.IGNORECASE)
_MOST_WARNINGS = 20
_LOADING_SECONDS = 300


@dataclass(frozen=True)
class Job:
    model: Model
    request: BuildOrder
    config: EngineSection
    backend: Backend
    work: Path
    pending: child.Pending[Attempt]
    started: float

    def result(self) -> Outcome:
        """Wait for the engine. A failure is diagnosed here, which may take `engine.bisect_time`."""
        from trtbuild.engine.diagnose import diagnosis
        from trtbuild.engine.diagnose.failed import FailedBuild
        from trtbuild.engine.parser.ignored import ignored_inputs
        from trtbuild.target import misreadings

        model = self.model
        ended = self._wait(model)
        mistaken = misreadings.misread(self.backend.target, model)
        if isinstance(ended, Attempt):
            mistaken |= ignored_inputs(model, ended.wiring)
        if isinstance(ended, child.ChildError) or not ended.size or mistaken:
            self._discard_plan()
            case = FailedBuild(model, self.request, self.backend, self.work, self.config.bisect_time)
            raise diagnosis.explain(case, ended, mistaken)
        if inconsistent := [line for line in ended.warnings if INCONSISTENT in line]:
            raise diagnosis.inconsistent_profile(inconsistent)
        return self._outcome(ended, misreadings.caveats(model))

    def _wait(self, model: Model) -> Attempt | child.ChildError:
        limit = self.config.timeout or time_limit(model, self.request, self.backend)
        left = max(0.0, limit - (time.monotonic() - self.started))
        try:
            return self.pending.result(left, self.work / "engine.log")
        except child.ChildTimeoutError:
            self._discard_plan()
            raise ModelError(
                f"{self.backend.title}'s builder did not finish in {limit:g} s, and was stopped.",
                "Raise engine.timeout, or shorten the build: a lower engine.optimization_level, fewer"
                " profiles, or a part of the graph (model.inputs, model.outputs).",
            ) from None
        except child.ChildError as crash:
            return crash
        except child.OutOfMemoryError as error:
            error.remedy = (
                "The builder needs about three times the size of the weights. Give the machine or"
                " container more memory, build fewer configs at a time, or use precision: fp16."
            )
            raise

    def _discard_plan(self) -> None:
        if self.request.plan:
            self.request.plan.unlink(missing_ok=True)

    def _outcome(self, built: Attempt, caveats: list[str]) -> Outcome:
        logged = list(dict.fromkeys(map(wording.readable, built.warnings)))[:_MOST_WARNINGS]
        chosen = asdict(self.request.settings) | {"target_gpus": list(self.config.target_gpus)}
        fits = fit.describe(self.backend, self.request.settings)
        details: records.Engine = {
            "runtime": fits["runtime"],
            "gpus": fits["gpus"],
            "requires": fits["requires"],
            "bytes": built.size,
            "settings": cast(records.Settings, chosen),
            "plugins": [str(path) for path in self.backend.plugins],
            "embedded_plugins": built.embedded_plugins,
            "shape_inputs": built.shape_inputs,
            "renamed_outputs": built.renamed_outputs,
            "builder_warnings": logged,
        }
        if isinstance(plan := self._plan(built), str):
            details["no_plan"] = plan
        else:
            details["plan"] = plan
        warnings = settings.check(self.config, self.backend) + caveats
        warnings += [f"TensorRT warns: {line}." for line in logged if _CHANGES_RESULTS.search(line)]
        warnings += [
            f"'{name}' is both an input and an output, so the engine calls the output '{new}'."
            for name, new in built.renamed_outputs.items()
        ]
        if self.config.version_compatible:
            warnings += [
                f"The plan cannot carry {path.name}, which exports no getCreators. Each release that loads it"
                " needs a build of that plugin."
                for path in plugins.still_needed(self.backend.plugins, details)
            ]
        varies = any(span.min != span.max for p in self.request.profiles for span in p.shapes.values())
        if self.config.dla_core is not None and varies:
            warnings.append("The DLA takes only fixed sizes, so the layers whose sizes vary run on the GPU.")
        count = len(self.request.profiles)
        profiles = f", {count} profiles" if count > 1 else ""
        summary = f"{self.backend.title}, {_size(built.size)}{profiles}, built in {built.seconds:.1f} s"
        return Outcome(summary, details, warnings)

    def _plan(self, built: Attempt) -> records.Plan | str:
        from trtbuild.engine.plan.describing import describe

        if isinstance(listing := self._inspected(built) or built.listing, str):
            return listing
        try:
            return describe(listing, self.model, self.request.profiles, built.size)
        except Exception as error:  # no engine is lost for want of its description
            return f"the builder's list could not be matched to the graph ({type(error).__name__}: {error})"

    def _inspected(self, built: Attempt) -> Listing | None:
        """A call of its own, once the plan is saved: loading it may fail or crash, and then the log must
        do."""
        if self.backend.gpu and self.request.lists_layers:
            arguments = (self.request.plan, self.config.dla_core, built.weight_bytes)
            with suppress(Exception):
                return self.backend.worker.call(inspector.read, *arguments, timeout=_LOADING_SECONDS)
        return None


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def time_limit(model: Model, request: BuildOrder, backend: Backend) -> float:
    """Tens of times a usual build, whose time grows faster than the graph. Classic TensorRT times kernels."""
    from trtbuild import graph

    nodes = sum(1 for _ in graph.all_nodes(model.graph))
    weights = sum(graph.byte_size(c.dtype, c.shape) for c in graph.all_constants(model.graph))
    seconds = 300 + len(request.profiles) * (0.01 * nodes**1.3 + weights / 5e6)
    return float(round(seconds if backend.target.builds_without_gpu else 12 * seconds))


def start_build(
    onnx: Path, profiles: Sequence[Profile], config: EngineSection, backend: Backend, plan: Path, work: Path
) -> Job:
    """Begin to build `onnx` into `plan`, and return at once. Needs an open `child.scope`."""
    from trtbuild import graph

    model = graph.load(onnx)
    chosen, rarest = settings.Settings.of(config, backend), hardware.rarest_type(model)
    hardware.require_gpus_for(rarest, config, backend)
    able = [level for level in hardware.gpus_for(config, backend) if hardware.has(level, rarest)]
    if backend.target.builds_without_gpu and able != hardware.gpus_for(config, backend):
        chosen = replace(chosen, target_gpus=tuple(able))
    timing_cache = None
    if backend.gpu and not backend.target.builds_without_gpu:
        identity = (backend.title, backend.gpu.name, chosen.hardware_compatibility)
        timing_cache = saved_caches.location(cache.TIMINGS, *identity)
    names = [tensor.name for tensor in model.graph.inputs]
    request = BuildOrder(
        onnx.absolute(),
        list(profiles),
        chosen,
        plan.absolute(),
        timing_cache,
        names,
        lists_layers=config.list_kernels,
    )
    pending = backend.worker.start(attempt, request)
    return Job(model, request, config, backend, work, pending, time.monotonic())


def build(
    onnx: Path, profiles: Sequence[Profile], config: EngineSection, backend: Backend, plan: Path, work: Path
) -> Outcome:
    with child.scope():
        return start_build(onnx, profiles, config, backend, plan, work).result()
