"""The engine's kernels as rows of text. Only a time that a GPU measured is shown as one."""

from collections import Counter
from dataclasses import dataclass

from trtbuild import text
from trtbuild.errors import listed
from trtbuild.outcome import Json
from trtbuild.records import Shown
from trtbuild.report.facts import Change
from trtbuild.report.verdict import stage

_MOST_ROWS, _HEAVIEST = 2000, 5


@dataclass(frozen=True)
class Share:
    title: str
    kernels: int
    moved: int
    percent: float


@dataclass(frozen=True)
class Row:
    number: int
    layer: Json
    percent: float  # of the heaviest kernel's bytes
    mean_ms: float | None


def of(report: Shown) -> Json | None:
    found: Json | None = stage(report, "engine").get("plan")
    return found


def line(report: Shown) -> str:
    if (plan := of(report)) is None:
        reason = stage(report, "engine").get("no_plan")
        return f"not listed: {reason}" if reason else ""
    parts = [text.counted(plan["kernels"], "kernel")]
    parts += [text.counted(plan["fused_attention"], "fused attention")] * bool(plan["fused_attention"])
    figures = {
        "bytes_moved": "moved at opt",
        "weight_bytes": "of weights",
        "activation_bytes": "of activations",
    }
    parts += [f"{text.size(plan[key])} {words}" for key, words in figures.items() if key in plan]
    return ", ".join(parts)


def advice(report: Shown) -> list[Change]:
    entries = (of(report) or {}).get("advice", ())
    return [Change(entry["topic"], entry["message"], False, entry["nodes"]) for entry in entries]


def advice_lines(report: Shown) -> list[str]:
    return [
        f"{listed(entry.nodes, 3)}: {entry.reason}" if entry.nodes else entry.reason
        for entry in advice(report)
    ]


def shares(plan: Json) -> list[Share]:
    """Where the bytes go, by kind and type of kernel."""
    counts, moved = Counter[str](), Counter[str]()
    for layer in plan["layers"]:
        title = f"{layer['kind']}, {layer['dtype']}"
        counts[title] += 1
        moved[title] += layer["bytes_moved"] or 0
    total = max(moved.total(), 1)
    return [
        Share(title, counts[title], count, round(100 * count / total, 1))
        for title, count in moved.most_common()
    ]


def rows(report: Shown) -> list[Row]:
    """In the order in which they run. Of very many, the heaviest."""
    layers, times = (of(report) or {}).get("layers", []), _measured(report)
    most = max([1, *(layer["bytes_moved"] or 0 for layer in layers)])
    found = [
        Row(number, layer, round(100 * (layer["bytes_moved"] or 0) / most, 1), times.get(layer["name"]))
        for number, layer in enumerate(layers, 1)
    ]
    return sorted(heaviest(found, _MOST_ROWS), key=lambda row: row.number)


def heaviest(found: list[Row], most: int = _HEAVIEST) -> list[Row]:
    return sorted(found, key=lambda row: -(row.layer["bytes_moved"] or 0))[:most]


def _measured(report: Shown) -> dict[str, float]:
    """At the size that the bytes are counted for."""
    runs = stage(report, "benchmark").get("runs") or ()
    at_opt = (run for run in runs if not run.get("profile") and "opt" in run.get("corners", ()))
    return {layer["name"]: layer["mean_ms"] for run in at_opt for layer in run.get("layers", ())}
