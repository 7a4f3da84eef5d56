"""`trtbuild diff`: what changed between two builds. It reads only their reports."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from trtbuild import config, folder, text
from trtbuild.outcome import Json
from trtbuild.records import Shown
from trtbuild.report import facts, plan
from trtbuild.report.verdict import device, judge, stage

Facts = dict[str, Any]


def diff(old: Path, new: Path) -> Json:
    """Each topic has its changes, as `what`, `old` and `new`. Null is what a build does not have."""
    places = {"old": old, "new": new}
    before, after = reports = [_report(place) for place in places.values()]
    topics = {topic: _changes(facts_of(before), facts_of(after)) for topic, facts_of in _TOPICS.items()}
    notes = list(_notes(dict(zip(places, reports, strict=True))))
    if plan.of(before) and plan.of(after):
        topics["kernels"] += _retyped(before, after)
    else:
        topics["kernels"] = []
    if not _are_timed_alike(before, after):
        topics["latency"] = []
    return {
        **{
            side: {"path": str(places[side]), "name": r["name"]}
            for side, r in zip(places, reports, strict=True)
        },
        "changed": any(topics.values()),
        "changes": topics,
        "notes": notes,
    }


def _report(place: Path) -> Shown:
    return folder.checked_report(place.parent if place.name == folder.REPORT and place.is_file() else place)


def _changes(old: Facts, new: Facts) -> list[Json]:
    pairs = ((what, old.get(what), new.get(what)) for what in old | new)
    return [{"what": what, "old": before, "new": after} for what, before, after in pairs if before != after]


def _result(report: Shown) -> Facts:
    error = (report.get("error") or {}).get("message")
    warnings = {f"warning: {warning}": True for warning in facts.warnings(report)}
    return {
        "verdict": judge(report).headline,
        "error": error,
        "precision": facts.precision(report) or None,
        **warnings,
    }


def _source(report: Shown) -> Facts:
    backend = report.get("backend") or {}
    builder = f"{backend['name']} {backend['version'] or ''}".strip() if backend else None
    return {
        **report.get("source", {}),
        "builder": builder,
        "trtbuild": report["trtbuild"],
        **report["versions"],
    }


def _config(report: Shown) -> Facts:
    """An earlier release did not write the later keys, which then have their defaults."""
    defaults = config.load({"model": "model"}).config.model_dump(mode="json")
    return dict(_flat(defaults)) | dict(_flat(report["config"]))


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif f"{prefix}{key}" not in ("model.path", "profiles"):  # other topics have these
            yield f"{prefix}{key}", value


def _interface(report: Shown) -> Facts:
    found = {f"{role} {name}": f"{dtype} {shape}" for role, name, dtype, shape in facts.tensors(report).rows}
    return found | {
        f"order of {side}": [x["name"] for x in report.get(side, ())] for side in ("inputs", "outputs")
    }


def _sizes(report: Shown) -> Facts:
    spans = {
        f"profile {index}, {name}": f"{low} to {high}, opt {usual}"
        for index, name, low, usual, high in facts.profiles(report).rows
    }
    return spans | dict.fromkeys(facts.valid_sizes(report), True)


def _accuracy(report: Shown) -> Facts:
    verify = stage(report, "verify")
    judged = {"": verify, " on the GPU": stage(report, "benchmark").get("check") or {}}
    found = {
        f"{name}{where}: {figure}": errors.get(figure)
        for where, record in judged.items()
        for name, errors in (record.get("outputs") or {}).items()
        for figure in ("max_abs", "cosine", "top1", "passed")
    }
    return found | {f"unchecked: {gap['what']}": True for gap in verify.get("unchecked", ())}


def _kernels(report: Shown) -> Facts:
    made = plan.of(report) or {}
    kinds = Counter(f"{layer['kind']} kernels in {layer['dtype']}" for layer in made.get("layers", ()))
    advice = {f"advice: {entry['message']}": True for entry in made.get("advice", ())}
    return {key: made.get(key) for key in ("kernels", "fused_attention", "bytes_moved")} | kinds | advice


def _retyped(old: Shown, new: Shown) -> list[Json]:
    """The nodes whose kernel is now of another type, or no longer a fused attention, or has become one."""

    def forms(report: Shown) -> dict[str, str]:
        layers = sorted((plan.of(report) or {})["layers"], key=lambda layer: layer["kind"] != "pointwise")
        return {
            node: layer["dtype"] + ", fused attention" * (layer["kind"] == "attention")
            for layer in layers
            if layer["kind"] != "copy"
            for node in layer["nodes"]
        }

    before, moves = forms(old), dict[tuple[str, str], list[str]]()
    for node, form in forms(new).items():
        if before.get(node, form) != form:
            moves.setdefault((before[node], form), []).append(node)
    return [
        {"what": text.counted(len(nodes), "node"), "old": was, "new": now, "nodes": nodes}
        for (was, now), nodes in moves.items()
    ]


def _memory(report: Shown) -> Facts:
    made = plan.of(report) or {}
    sizes = {key: made.get(key) for key in ("weight_bytes", "activation_bytes")}
    return {"engine_bytes": stage(report, "engine").get("bytes"), **sizes}


def _latency(report: Shown) -> Facts:
    return {
        f"{figure} ms at {facts.point(run)}": run["latency_ms"].get(figure)
        for run in stage(report, "benchmark").get("runs") or ()
        for figure in ("median", "p99")
    }


def _are_timed_alike(*reports: Shown) -> bool:
    conditions = {(device(report), stage(report, "benchmark").get("transfers")) for report in reports}
    return all(map(_latency, reports)) and len(conditions) == 1


def _notes(reports: dict[str, Shown]) -> Iterator[str]:
    for side, report in reports.items():
        if not plan.of(report):
            yield f"Kernels are not compared: the {side} build does not list them."
    untimed = [side for side, report in reports.items() if not _latency(report)]
    if untimed:
        which = f"the {untimed[0]} engine has not" if len(untimed) == 1 else "neither engine has"
        yield f"Latency is not compared: {which} been timed on a GPU."
    elif not _are_timed_alike(*reports.values()):
        yield "Latency is not compared: the engines were timed on different GPUs, or only one with transfers."


_TOPICS: dict[str, Callable[[Shown], Facts]] = {
    "result": _result,
    "source": _source,
    "config": _config,
    "interface": _interface,
    "sizes": _sizes,
    "accuracy": _accuracy,
    "kernels": _kernels,
    "memory": _memory,
    "latency": _latency,
}
