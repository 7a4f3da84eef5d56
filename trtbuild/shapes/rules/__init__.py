"""One rule for each operator: the facts about its outputs, and what it demands of its inputs."""

from trtbuild.shapes.rules import (
    branches,
    contrib,
    elementwise,
    indexing,
    layers,
    layout,
    loops,
    reshape,
    sequences,
    sources,
    windows,
)
from trtbuild.shapes.site import Rule

_FAMILIES = (
    branches,
    contrib,
    elementwise,
    indexing,
    layers,
    layout,
    loops,
    reshape,
    sequences,
    sources,
    windows,
)
RULES: dict[str, Rule] = {op: rule for family in _FAMILIES for op, rule in family.RULES.items()}
