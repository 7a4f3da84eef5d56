"""One rule for each operator: the facts about its outputs, and what it demands of its inputs."""

from trtbuild.shapes.rules import (
    attention,
    branches,
    contrib,
    elementwise,
    indexing,
    layers,
    layout,
    loops,
    norms,
    own,
    quantized,
    reshape,
    sampling,
    sequences,
    signals,
    sources,
    windows,
)
from trtbuild.shapes.site import Rule

_FAMILIES = (
    attention, branches, contrib, elementwise, indexing, layers, layout, loops, norms, own, quantized,
    reshape, sampling, sequences, signals, sources, windows,
)  # fmt: skip
RULES: dict[str, Rule] = {op: rule for family in _FAMILIES for op, rule in family.RULES.items()}
