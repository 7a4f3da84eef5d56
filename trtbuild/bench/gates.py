"""Gates for CI: a limit on latency, and no regression from a baseline."""

import math
from collections.abc import Mapping
from typing import Any

from trtbuild.errors import CheckError, ConfigError
from trtbuild.outcome import Json
from trtbuild.profiles import Point
from trtbuild.records import Timing

TOLERANCE = 0.05
_STANDARD_ERRORS = 3
_MEDIAN_ERROR = math.sqrt(math.pi / 2)  # a median's standard error, over a mean's
_TIMER_MS = 0.001  # CUDA events resolve about half a microsecond each


def where(run: Timing) -> str:
    return str(Point.from_json(run))


def is_comparable(details: Mapping[str, Any]) -> bool:
    """Whether a benchmark stage's record holds timings from a GPU."""
    needed = {"shapes", "latency_ms", "variation", "queries"}
    runs = details["runs"] if {"device", "transfers", "runs"} <= set(details) else []
    return bool(runs) and all(needed <= set(run) for run in runs)


def hold_to_latency(details: Mapping[str, Any], seconds: float | None) -> None:
    if seconds is None:
        return
    limit = 1000 * seconds
    slow = [run for run in details["runs"] if run["latency_ms"]["median"] > limit]
    if slow:
        raise CheckError(
            f"The median latency on {details['device']} is above benchmark.max_latency ({limit:g} ms).",
            "Try precision: fp16, or gate only the sizes that matter with benchmark.shapes.",
            details=[f"{run['latency_ms']['median']:.4g} ms at {where(run)}" for run in slow],
        )


def compare(details: Mapping[str, Any], baseline: Mapping[str, Any], tolerance: float) -> list[Json]:
    """For each size that both timed: the change in median latency, and how much was allowed."""
    if baseline["device"] != details["device"] or baseline["transfers"] != details["transfers"]:
        raise ConfigError(
            f"The baseline was timed {_conditions(baseline)}, and this engine {_conditions(details)}.",
            "Give the baseline's build folder, so that both are timed here and now.",
        )
    earlier = {where(run): run for run in baseline["runs"]}
    rows = [_row(run, earlier[where(run)], tolerance) for run in details["runs"] if where(run) in earlier]
    if not rows:
        raise ConfigError(
            "The baseline was timed at none of this engine's sizes.",
            "Name sizes that both engines take with --set benchmark.shapes=...",
        )
    return rows


def _conditions(details: Mapping[str, Any]) -> str:
    return f"on {details['device']} {'with' if details['transfers'] else 'without'} transfers"


def _row(run: Timing, earlier: Timing, tolerance: float) -> Json:
    now, before = run["latency_ms"]["median"], max(earlier["latency_ms"]["median"], _TIMER_MS)
    noise = _STANDARD_ERRORS * math.hypot(_error(run), _error(earlier)) + _TIMER_MS / before
    change, allowed = now / before - 1, tolerance + noise
    return {
        "at": where(run),
        "median_ms": now,
        "baseline_ms": before,
        "change": round(change, 5),
        "allowed": round(allowed, 5),
        "passed": change <= allowed,
    }


def _error(run: Timing) -> float:
    """The standard error of a run's median, as a share of it."""
    return float(_MEDIAN_ERROR * run["variation"] / math.sqrt(run["queries"]))


def hold_to_baseline(rows: list[Json]) -> None:
    if slower := [row for row in rows if not row["passed"]]:
        raise CheckError(
            "The engine is slower than the baseline.",
            "If that is expected, raise --tolerance or replace the baseline.",
            details=[
                f"{row['median_ms']:.4g} ms against {row['baseline_ms']:.4g} ms at {row['at']}:"
                f" {row['change']:+.1%}, where {row['allowed']:.1%} is allowed"
                for row in slower
            ],
        )
