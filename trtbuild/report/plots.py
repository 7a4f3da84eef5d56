"""The geometry of the page's pictures, in percent, so that they stretch while their labels stay text."""

from dataclasses import dataclass

from trtbuild.outcome import Json


@dataclass(frozen=True)
class Bar:
    left: float
    width: float
    height: float
    title: str


@dataclass(frozen=True)
class Histogram:
    bars: list[Bar]
    marks: list[tuple[str, float]]
    low: float
    high: float


def histogram(run: Json) -> Histogram | None:
    edges, counts = (run.get("histogram", {}).get(key) for key in ("edges_ms", "counts"))
    if not counts or not max(counts):
        return None
    low, high = edges[0], edges[-1]

    def place(value: float) -> float:
        return round(min(max(100 * (value - low) / (high - low), 0), 100), 2) if high > low else 50

    bars = [
        Bar(
            place(start),
            max(place(end) - place(start), 0.5),
            round(max(100 * count / max(counts), 2), 1),
            f"{count} from {start:.4g} to {end:.4g} ms",
        )
        for start, end, count in zip(edges, edges[1:], counts, strict=False)
        if count
    ]
    return Histogram(bars, [(key, place(run["latency_ms"][key])) for key in ("median", "p99")], low, high)


def phases(run: Json) -> list[tuple[str, float]]:
    """The median time of each part of a query, in milliseconds."""
    titles = {"enqueue_ms": "enqueue", "h2d_ms": "copy in", "compute_ms": "compute", "d2h_ms": "copy out"}
    return [(title, run[key]["median"]) for key, title in titles.items() if run.get(key)]
