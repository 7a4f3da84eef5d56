"""Turn the times of single queries into trtexec's figures."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from trtbuild.outcome import Json
from trtbuild.records import Timing

_PERCENTILES = (90, 95, 99)
_BINS = 30
_UNSTABLE_VARIATION = 0.025
_ENQUEUE_BOUND = 0.8


@dataclass(frozen=True, slots=True)
class Trace:
    """One query, in milliseconds. `start` and `end` count from a moment before the first query."""

    start: float
    end: float
    enqueue: float
    h2d: float
    compute: float
    d2h: float

    @property
    def latency(self) -> float:
        return self.h2d + self.compute + self.d2h


def spread(times: Sequence[float]) -> dict[str, float]:
    """Percentiles are measured values, not interpolated ones."""
    ordered, count = sorted(times), len(times)
    figures = {"min": ordered[0], "max": ordered[-1], "mean": statistics.fmean(ordered)}
    figures["median"] = statistics.median(ordered)
    figures |= {f"p{rank}": ordered[count - 1 - (100 - rank) * count // 100] for rank in _PERCENTILES}
    return {name: round(value, 6) for name, value in figures.items()}


def histogram(times: Sequence[float]) -> Json:
    """The last bin also counts the outliers beyond its edge, which would squeeze the rest into one bar."""
    figures = spread(times)
    low = min(times)
    high = max(low, min(max(times), 2 * figures["p99"] - low))
    bins = min(_BINS, len(times)) if high > low else 1
    width, counts = (high - low) / bins, [0] * bins
    for value in times:
        counts[min(int((value - low) / width), bins - 1) if width else 0] += 1
    return {"edges_ms": [round(low + index * width, 6) for index in range(bins + 1)], "counts": counts}


def variation(times: Sequence[float]) -> float:
    mean = statistics.fmean(times)
    return (statistics.fmean((value - mean) ** 2 for value in times)) ** 0.5 / mean if mean else 0.0


def summarize(traces: Sequence[Trace]) -> Json:
    latencies = [trace.latency for trace in traces]
    wall_ms = traces[-1].end - traces[0].start
    return {
        "queries": len(traces),
        "throughput": round(1000 * len(traces) / wall_ms, 4) if wall_ms > 0 else 0.0,
        "latency_ms": spread(latencies),
        "variation": round(variation([trace.compute for trace in traces]), 5),
        "histogram": histogram(latencies),
    }


def breakdown(traces: Sequence[Trace]) -> Json:
    parts = ("enqueue", "h2d", "compute", "d2h")
    return {f"{part}_ms": spread([getattr(trace, part) for trace in traces]) for part in parts}


def doubts(run: Timing, where: str) -> list[str]:
    """trtexec's two warnings."""
    found = []
    if run["variation"] > _UNSTABLE_VARIATION:
        found.append(
            f"The GPU's compute time at {where} is unstable: it varies by {run['variation']:.1%}."
            " Lock the GPU's clocks, and run nothing else on it."
        )
    if run["enqueue_ms"]["median"] > _ENQUEUE_BOUND * run["compute_ms"]["median"]:
        advice = "Larger inputs" if run["cuda_graph"] else "A CUDA graph or larger inputs"
        found.append(
            f"Throughput at {where} may be bound by the host's enqueue time, not by the GPU."
            f" {advice} would use the GPU better."
        )
    return found
