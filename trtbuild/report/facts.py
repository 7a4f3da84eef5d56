"""The report's contents as rows of text, so that the terminal, the Markdown and the page agree."""

from collections.abc import Iterable
from dataclasses import dataclass

from trtbuild import text
from trtbuild.outcome import STAGES, Json
from trtbuild.profiles import CORNERS, Point, alike_as_one, spell
from trtbuild.records import Shown, is_done
from trtbuild.report.verdict import device, outcome_of, stage

Row = list[str]


@dataclass(frozen=True)
class Grid:
    """A table of text. `names` and `numbers` are the columns that hold a model's names, and figures."""

    heads: Row
    rows: list[Row]
    names: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.rows)


@dataclass(frozen=True)
class Timings:
    title: str
    of_engine: bool
    runs: list[Json]

    @property
    def grid(self) -> Grid:
        rows = [
            [
                point(run),
                *(text.figure(run["latency_ms"].get(key)) for key in ("median", "p95", "p99")),
                text.figure(run.get("throughput")),
            ]
            for run in self.runs
        ]
        return Grid(["Shape", "Median ms", "95% ms", "99% ms", "Queries/s"], rows, (0,), (1, 2, 3, 4))


@dataclass(frozen=True)
class Change:
    rule: str
    reason: str
    correction: bool
    nodes: list[str]


def stages(report: Shown) -> Grid:
    rows = []
    for name in STAGES:
        record = stage(report, name)
        timed = record["status"] in ("ok", "failed") or record.get("seconds", 0) >= 0.05
        took = text.duration(record.get("seconds", 0)) if timed else ""
        rows.append([name, record["status"], took, outcome_of(report, name)])
    return Grid(["Stage", "Status", "Time", "Result"], rows, numbers=(2,))


def seconds(report: Shown) -> float:
    return float(report.get("seconds") or sum(stage(report, name).get("seconds", 0) for name in STAGES))


def tensors(report: Shown) -> Grid:
    rows = [
        [role, tensor["name"], tensor["dtype"], text.dims(tensor["shape"])]
        for role in ("input", "output")
        for tensor in report.get(f"{role}s") or ()
    ]
    return Grid(["Role", "Name", "Type", "Shape"], _alike_as_one(rows), (1, 3))


def _alike_as_one(rows: list[list[str]]) -> list[list[str]]:
    """Each row has its group first, and then a tensor's name."""
    groups: dict[str, dict[str, tuple[str, ...]]] = {}
    for group, name, *cells in rows:
        groups.setdefault(group, {})[name] = tuple(cells)
    return [
        [group, name, *cells] for group, each in groups.items() for name, cells in alike_as_one(each).items()
    ]


def profiles(report: Shown) -> Grid:
    """Inputs that never vary are left out: their shape is in `tensors`."""
    static = {
        tensor["name"]
        for tensor in report.get("inputs") or ()
        if tensor["shape"] is not None and all(isinstance(dim, int) for dim in tensor["shape"])
    }
    rows = []
    for index, profile in enumerate(report.get("profiles") or ()):
        for name, span in profile.items():
            if "values" in span:
                rows.append([str(index), name, *(f"values {span['values'][corner]}" for corner in CORNERS)])
            elif name not in static:
                rows.append([str(index), name, *(spell(span[corner]) for corner in CORNERS)])
    return Grid(["Profile", "Input", "Min", "Opt", "Max"], _alike_as_one(rows), (1, 2, 3, 4))


def valid_sizes(report: Shown) -> list[str]:
    shapes = stage(report, "shapes")
    return [*shapes.get("sentences", ()), *shapes.get("unproved", ())]


def changes(records: Iterable[Json]) -> list[Change]:
    """One change for each pass and reason, corrections first."""
    merged: dict[tuple[str, str], Change] = {}
    for record in records:
        key = (record["pass"], record["reason"])
        merged.setdefault(key, Change(*key, record.get("correction", False), [])).nodes.extend(
            record["nodes"]
        )
    return sorted(merged.values(), key=lambda change: not change.correction)


def exceptions(entries: Iterable[Json]) -> list[Change]:
    """The nodes that a lower precision left out, by reason."""
    return changes({"pass": "", "reason": entry["reason"], "nodes": [entry["node"]]} for entry in entries)


def tolerance(report: Shown) -> str:
    limits = stage(report, "verify").get("tolerance") or {}
    return ", ".join(f"{name} {limit}" for name, limit in limits.items() if limit is not None) or "none"


def errors(outputs: Json) -> Grid:
    rows = [
        [
            name,
            text.figure(error.get("max_abs")),
            text.figure(error.get("max_rel")),
            text.share(_least_cosine(error)),
            text.share(error.get("top1"), 3),
            "passed" if error.get("passed") else "failed",
        ]
        for name, error in outputs.items()
    ]
    heads = ["Output", "Largest error", "Largest relative", "Cosine", "Top-1", "Result"]
    return Grid(heads, rows, (0,), (1, 2, 3, 4))


def candidates(report: Shown) -> Grid:
    """The types that `precision: auto` tried."""
    rows = [
        [
            each["precision"],
            text.share(each.get("cosine"), 5),
            text.share(each.get("metric"), 4),
            *(text.size(each[key]) if key in each else "-" for key in ("file_bytes", "bytes_moved")),
            str(each.get("kernels", "-")),
            text.figure(each.get("latency_ms")),
            "chosen" if each["chosen"] else each["failure"] or "costs more",
        ]
        for each in stage(report, "precision").get("candidates", ())
    ]
    heads = ["Type", "Cosine", "Metric", "ONNX", "Moved", "Kernels", "Median ms", "Outcome"]
    return Grid(heads, rows, (0,), (1, 2, 3, 4, 5, 6))


def metric(record: Json) -> Grid:
    interval = " to ".join(text.share(end, 3) for end in record.get("interval", ()))
    figures = [text.share(record[side], 4) for side in ("source", "result")]
    row = [record["name"], *figures, interval or "-", f"{record['max_drop']:g}", f"{record['count']:,}"]
    return Grid(
        ["Metric", "Source", "Final ONNX", "95% interval", "Allowed drop", "Samples"],
        [row],
        (),
        (1, 2, 3, 4, 5),
    )


def _least_cosine(error: Json) -> float | None:
    """Of the whole output, or of any part that has a scale of its own."""
    cosines = [each.get("cosine") for each in (error, *error.get("parts", ()))]
    return min((cosine for cosine in cosines if cosine is not None), default=None)


def timings(report: Shown) -> list[Timings]:
    benchmark = stage(report, "benchmark")
    found = []
    if benchmark.get("runs"):
        found.append(Timings(f"The engine on {device(report)}", True, benchmark["runs"]))
    if (benchmark.get("cpu_baseline") or {}).get("runs"):
        title = "CPU baseline (ONNX Runtime, not the engine)"
        found.append(Timings(title, False, benchmark["cpu_baseline"]["runs"]))
    return found


def no_baseline(report: Shown) -> str:
    """Why ONNX Runtime could not time the final graph on the CPU, if it tried."""
    return str((stage(report, "benchmark").get("cpu_baseline") or {}).get("reason", ""))


def layer_times(run: Json, most: int = 20) -> Grid:
    slowest = sorted(run["layers"], key=lambda layer: -layer["mean_ms"])[:most]
    rows = [[text.clipped(layer["name"], 160), text.figure(layer["mean_ms"])] for layer in slowest]
    return Grid(["Layer", "Mean ms"], rows, (0,), (1,))


def loads_in(report: Shown) -> list[str]:
    engine = stage(report, "engine")
    return (
        [engine[key] for key in ("runtime", "gpus") if engine.get(key)] if is_done(report, "engine") else []
    )


def trtexec(report: Shown) -> list[str]:
    """The command, and then its notes."""
    found = report.get("trtexec")
    return [found["command"], *found["notes"]] if found else []


def warnings(report: Shown) -> list[str]:
    from_stages = [warning for name in STAGES for warning in stage(report, name).get("warnings", ())]
    return list(dict.fromkeys([*report.get("warnings", ()), *from_stages]))


def precision(report: Shown) -> str:
    return str(stage(report, "precision").get("precision", ""))


def engine_size(report: Shown) -> str:
    plan = (report.get("files") or {}).get("model.engine")
    return text.size(plan["bytes"]) if plan else ""


def point(run: Json) -> str:
    """The sizes of a timed run; a model with one input needs no name for it."""
    sizes = Point.from_json(run)
    return spell(*sizes.shapes.values()) if len(sizes.shapes) == 1 and not sizes.values else str(sizes)
