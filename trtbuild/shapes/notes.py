"""Records that travel in the model's metadata, so that they outlast the cache and every rewrite."""

import json
from typing import Any

from trtbuild.graph import Model

# For each input, the axes that the source left free and that were made numbers, with their declared names.
FIXED_AXES = "trtbuild.fixed_axes"
# The source names of the nodes that stay in FP32, with the arithmetic that leads to them.
WIDE_NODES = "trtbuild.wide_nodes"
# Present if values decide which entries are kept, so that a rounding can change what follows.
SELECTS = "trtbuild.selects"
# Why the sizes that the data decides could not be fixed.
NOT_BOUNDED = "trtbuild.not_bounded"


def read(model: Model, key: str) -> Any:
    return json.loads(text_of(model, key) or "null")


def write(model: Model, key: str, record: object) -> None:
    """An empty record leaves no entry."""
    entries = model.header.metadata_props
    for stale in [entry for entry in entries if entry.key == key]:
        entries.remove(stale)
    if record:
        entries.add(key=key, value=json.dumps(record))


def add(model: Model, key: str, name: str) -> None:
    write(model, key, sorted({*(read(model, key) or ()), name}))


def text_of(model: Model, key: str) -> str:
    return next((entry.value for entry in model.header.metadata_props if entry.key == key), "")
