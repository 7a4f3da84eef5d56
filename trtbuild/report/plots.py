"""The geometry of the page's pictures, in percent, so that they stretch while their labels stay text."""

import math
from dataclasses import dataclass

from trtbuild.outcome import Json
from trtbuild.records import Shown

_MOST_PANELS = 12
_FEWEST_QUERIES = 10  # fewer have no distribution to show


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


@dataclass(frozen=True)
class Panel:
    """Which sizes run along one axis or two. Each of `boxes` is left, top, width, height and a title."""

    axes: list[str]
    shown: list[list[int]]
    caption: str
    boxes: list[tuple[float, float, float, float, str]]
    opt: list[tuple[int, float]]


def sizes(report: Shown, layers: Json | None) -> list[list[Panel]]:
    """For each profile, from the panels of `Accepted.grid`."""
    grids = (layers or {}).get("sizes") or []
    accepted = report["stages"]["shapes"]["accepted"] if grids else {}
    return [
        [_panel(panel, _opt(accepted, index), not accepted["unproved"]) for panel in grid[:_MOST_PANELS]]
        for index, grid in enumerate(grids)
    ]


def _opt(accepted: Json, index: int) -> dict[str, int]:
    opt: dict[str, int] = {}
    for name, slots in accepted["inputs"].items():
        span = accepted["profiles"][index][name]
        opt |= dict(zip(slots["shape"], span["opt"], strict=True))
        if "values" in slots:
            opt |= dict(zip(slots["values"], span["values"]["opt"], strict=True))
    return opt


def _panel(panel: Json, opt: dict[str, int], proved: bool) -> Panel:
    shown, axes = panel["shown"], panel["axes"]

    def place(size: float, axis: int) -> float:
        low, high = shown[axis]
        return float(round(100 * (size - low) / (high - low + 1), 3))

    boxes, valid = [], 0
    for entry in panel["valid"]:
        spans = list(zip(entry[::2], entry[1::2], strict=True))
        valid += math.prod(last - first + 1 for first, last in spans)
        edges = [(place(first, axis), place(last + 1, axis)) for axis, (first, last) in enumerate(spans)]
        (left, right), (bottom, top) = [*edges, (0, 100)][:2]
        title = " by ".join(str(first) if first == last else f"{first} to {last}" for first, last in spans)
        boxes.append((left, round(100 - top, 3), round(right - left, 3), round(top - bottom, 3), title))
    total = math.prod(high - low + 1 for low, high in shown)
    caption = f"all {total:,} sizes" if valid == total else f"{valid:,} of {total:,} sizes"
    caption += " run" if proved else " are not ruled out"
    if shown != panel["ranges"]:
        caption += " in the part shown, of " + " by ".join(
            f"{low} to {high}" for low, high in panel["ranges"]
        )
    marks = [(opt[name], place(opt[name] + 0.5, axis)) for axis, name in enumerate(axes)]
    return Panel(axes, shown, caption, boxes, marks)


def histogram(run: Json) -> Histogram | None:
    edges, counts = (run.get("histogram", {}).get(key) for key in ("edges_ms", "counts"))
    if sum(counts or ()) < _FEWEST_QUERIES:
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
