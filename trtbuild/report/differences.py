"""The document of `trtbuild diff`, as a table for people."""

import json

from trtbuild import text
from trtbuild.errors import listed
from trtbuild.outcome import Json
from trtbuild.report.facts import Grid

_LONGEST, _HASH_DIGITS = 300, 12


def title(document: Json) -> str:
    ending = "" if document["changed"] else ": nothing changed"
    return f"From {document['old']['path']} to {document['new']['path']}{ending}"


def grids(document: Json) -> dict[str, Grid]:
    heads = ["What", "Old", "New", "Change"]
    return {
        topic.capitalize(): Grid(heads, [_row(topic, change) for change in changes], numbers=(3,))
        for topic, changes in document["changes"].items()
        if changes
    }


def _row(topic: str, change: Json) -> list[str]:
    what, old, new = change["what"], change["old"], change["new"]
    is_cost = topic in ("kernels", "memory", "latency") and all(type(x) in (int, float) for x in (old, new))
    named = f"{what}: {listed(change['nodes'], 3)}" if "nodes" in change else what
    cells = [named, *(_shown(topic, what, value) for value in (old, new))]
    return [
        *(text.clipped(cell, _LONGEST) for cell in cells),
        f"{new / old - 1:+.1%}" if is_cost and old else "",
    ]


def _shown(topic: str, what: str, value: object) -> str:
    if value is None:
        return "-"
    if topic == "config" or isinstance(value, list):
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value[:_HASH_DIGITS] if what == "sha256" else value
    if topic == "accuracy" and what.endswith(("cosine", "top1")):
        return text.share(value)
    return text.size(value) if isinstance(value, int) and "bytes" in what else text.figure(value)
