"""`precision: auto`: take each type that the GPUs have through the later stages, and keep the cheapest."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace

from trtbuild import progress, records
from trtbuild.config import Config
from trtbuild.engine.build import hardware
from trtbuild.errors import CheckError, Error, ModelError
from trtbuild.pipeline.run import Run

Stages = Mapping[str, Callable[[Run], None]]
_TYPES = ("fp32", "fp16", "bf16", "int8-weights", "int8", "fp8", "int4-weights")
_COSTS = ("latency_ms", "bytes_moved", "kernels", "file_bytes")
_BASES = {
    "latency_ms": "measured latency",
    "bytes_moved": "the plan's bytes",
    "file_bytes": "the file's size",
}


def choose_precision(run: Run, stages: Stages) -> None:
    run.samples  # noqa: B018 - listed once, on the real report
    tried: dict[str, records.Candidate] = {}
    failures: list[Error] = []
    for kind in _TYPES:
        fp16_works = "fp16" in tried and not tried["fp16"]["failure"]
        if _is_possible(kind, run) and not (kind == "bf16" and fp16_works):  # it would cost the same
            progress.step(f"Trying {kind}")
            tried[kind] = _try(run, kind, stages, failures)
    if not (passing := [each for each in tried.values() if not each["failure"]]):
        raise failures[0]
    known = [cost for cost in _COSTS if all(cost in each for each in passing)]
    best = min(passing, key=lambda each: [dict(each)[cost] for cost in known])
    best["chosen"] = True
    run.config = _with_type(run.config, best["precision"])
    stages["precision"](run)
    record = records.plain(run.report)["stages"]["precision"]
    record["candidates"] = list(tried.values())
    record["summary"] += (
        f"; the cheapest of {len(passing)} by {next(_BASES[x] for x in known if x in _BASES)}"
    )


def _is_possible(kind: str, run: Run) -> bool:
    config = run.config
    has_ranges = config.data.path or (kind == "int8" and config.precision.calibration_cache)
    gpus = hardware.gpus_for(config.engine, run.backend) or ["8.0"]
    return (
        run.backend.target.has_precision(kind)
        and all(hardware.has(level, kind) for level in gpus)
        and bool(has_ranges or kind not in ("int8", "fp8"))
    )


def _with_type(config: Config, kind: str) -> Config:
    cache = config.precision.calibration_cache if kind == "int8" else None
    precision = config.precision.model_copy(update={"type": kind, "calibration_cache": cache})
    return config.model_copy(update={"precision": precision})


def _try(run: Run, kind: str, stages: Stages, failures: list[Error]) -> records.Candidate:
    config = _with_type(run.config, kind)
    config = config.model_copy(update={"verify": config.verify.model_copy(update={"enabled": True})})
    trial = replace(run, config=config, report=copy.deepcopy(run.report), files=dict(run.files), strict=False)
    trial.backend, trial.converted = run.backend, run.converted
    vars(trial)["samples"] = run.samples
    later = ["engine", *["benchmark"] * bool(run.backend.gpu)] if run.backend.can_start else []
    found: records.Candidate = {"precision": kind, "chosen": False, "failure": None}
    try:
        for name in ("precision", "verify", *later):
            with trial.blaming(name):
                stages[name](trial)
            if fault := _fault(trial, name, kind):
                found["failure"] = fault
                break
    except (CheckError, ModelError) as error:
        failures.append(error)
        found["failure"] = error.message
    _add_figures(found, trial)
    return found


def _fault(trial: Run, stage: str, kind: str) -> str | None:
    if kind == "fp32":
        return None
    if stage == "precision" and (made := records.of(trial.report, records.Precision)["precision"]) != kind:
        return f"within the tolerance it is {made}"
    if stage == "verify" and not records.is_done(trial.report, "verify"):
        return f"it cannot be verified: {trial.report['stages']['verify']['summary']}"
    return None


def _add_figures(found: records.Candidate, trial: Run) -> None:
    stages = records.plain(trial.report)["stages"]
    if records.is_done(trial.report, "precision"):
        found["file_bytes"] = trial.graph.size
    if cosines := [
        x["cosine"] for x in stages["verify"].get("outputs", {}).values() if x["cosine"] is not None
    ]:
        found["cosine"] = min(cosines)
    if "metric" in stages["verify"]:
        found["metric"] = stages["verify"]["metric"]["result"]
    if "bytes_moved" in (plan := stages["engine"].get("plan", {})):
        found["kernels"], found["bytes_moved"] = plan["kernels"], plan["bytes_moved"]
    if runs := [run for run in stages["benchmark"].get("runs", ()) if "opt" in run["corners"]]:
        found["latency_ms"] = runs[0]["latency_ms"]["median"]
