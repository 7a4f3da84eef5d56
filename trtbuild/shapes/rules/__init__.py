"""One rule for each operator: the facts about its outputs, and what it demands of its inputs."""

from trtbuild.shapes.rules import (
    contrib,
    control,
    elementwise,
    indexing,
    layers,
    layout,
    reshape,
    sequences,
    sources,
    windows,
)  # fmt: skip
from trtbuild.shapes.site import Rule

_FAMILIES = (contrib, control, elementwise, indexing, layers, layout, reshape, sequences, sources, windows)
RULES: dict[str, Rule] = {op: rule for family in _FAMILIES for op, rule in family.RULES.items()}
