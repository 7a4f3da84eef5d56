"""The `benchmark` stage. Its imports are light until there is something to run."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from trtbuild import child, device, engine, progress, records
from trtbuild.bench import gates, points, statistics
from trtbuild.errors import CheckError, Error, MachineError, NotLoadedError
from trtbuild.outcome import Json, Outcome
from trtbuild.profiles import Profile

if TYPE_CHECKING:
    from trtbuild.config import Config

CPU_LABEL = "ONNX Runtime on this machine's CPU, not the engine"
_CPU_LIMIT_SECONDS = 20.0


def run(
    plan: Path, onnx: Path, report: records.Report, config: Config, work: Path, *, strict: bool
) -> Outcome:
    """Check and time the engine, or skip that. `report` holds the stages so far, `engine` among them."""
    gated = config.benchmark.max_latency is not None
    if reason := obstacle(report):
        points.to_time(report, config.benchmark)  # a mistake there should not wait for a GPU to be found
        if not strict and not gated:
            return Outcome(f"engine not run: {reason}", skipped=True)
        raise _not_run(
            reason,
            config,
            "Build on a machine that can load the engine; or add `--until engine` here, "
            "and run `trtbuild bench DIR` there.",
        )
    try:
        outcome = measure(plan, onnx, report, config, work)
    except NotLoadedError as error:
        if strict or gated:
            raise
        said = " ".join([error.message, *error.details, error.remedy]).strip()
        warning = f"The engine was built, but does not load on this machine. {said}"
        return Outcome(f"engine not run: {error.message.rstrip('.')}", warnings=[warning], skipped=True)
    if strict and not outcome.details["check"]["passed"] and config.verify.enabled:
        reason = outcome.details["check"]["reason"].rstrip(".")
        raise CheckError(f"The engine's outputs could not be checked, which --strict forbids: {reason}.")
    gates.hold_to_latency(outcome.details, config.benchmark.max_latency)
    return outcome


def obstacle(report: records.Report) -> str | None:
    return device.absence() or engine.compatibility(report)


def _not_run(reason: str, config: Config, remedy: str) -> MachineError:
    gate = "" if config.benchmark.max_latency is None else ", so benchmark.max_latency cannot be checked"
    return MachineError(f"The engine was not run{gate}: {reason}.", remedy)


def measure(plan: Path, onnx: Path, report: records.Report, config: Config, work: Path) -> Outcome:
    spots = points.to_time(report, config.benchmark)
    if reason := obstacle(report):
        remedy = "Run `trtbuild bench DIR` on a machine that can load the engine: the folder is all it needs."
        raise _not_run(reason, config, remedy)
    from trtbuild.bench.gpu import Trial

    with child.scope():
        trial = Trial(plan, onnx, report, config, work)
        details = trial.run(spots)
    doubts = [doubt for timed in details["runs"] for doubt in statistics.doubts(timed, gates.where(timed))]
    return Outcome(_summary(details), details, trial.warnings + doubts)


def _summary(details: records.Benchmark) -> str:
    usual = next((timed for timed in details["runs"] if "opt" in timed["corners"]), details["runs"][0])
    figures = f"median {usual['latency_ms']['median']:.3g} ms, {usual['throughput']:,.1f} queries/s"
    return f"{figures} at {gates.where(usual)} on {details['device']}"


def cpu_baseline(onnx: Path, profiles: Sequence[Profile], config: Config, work: Path) -> Json:
    """One run, at the first profile's opt. A model that ONNX Runtime cannot run gets none, and a `reason`."""
    from trtbuild.bench.cpu import time_on_cpu
    from trtbuild.cpu.runtime import ROLE

    spot = next(spot for spot in points.corners(profiles) if "opt" in spot.corners)
    progress.step("timing a CPU baseline")
    task = partial(time_on_cpu, onnx.absolute(), spot.point, config.data, config.benchmark.duration)
    try:
        timed = child.call(
            ROLE, task, min(config.limits.run_time, _CPU_LIMIT_SECONDS), work / "benchmark.log"
        )
    except Error as error:
        return {"label": CPU_LABEL, "runs": [], "reason": error.message}
    return {"label": CPU_LABEL, "runs": [spot.to_json() | timed]}
