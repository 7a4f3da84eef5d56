"""Free sizes other than the batch that the model fixes and the profile varies."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

from trtbuild import shapes
from trtbuild.graph import Node, Operand
from trtbuild.passes.baked_sizes import refuse_baked_sizes
from trtbuild.passes.batch.repairs import set_entries
from trtbuild.passes.batch.views import any_size_profiles, mentions, opt_sizes
from trtbuild.rewrite.context import Context
from trtbuild.shapes.editing import infer_while_editing
from trtbuild.shapes.symbolic.evaluation import at
from trtbuild.shapes.symbolic.expr import Size, product, symbols_of


def free_sizes(context: Context) -> None:
    """Where a Reshape only keeps or merges a freed axis, compute its target from its input. Other constants
    stay, and the profile proof says which sizes they allow. One that would run at any size, and give a wrong
    result if it stood for the old size, is refused.
    """
    exported_at: dict[str, int] = context.notes.get("freed", {})
    if not exported_at:
        return
    batch = context.notes.get("batch")
    baked = dict.fromkeys(batch["names"], batch["size"]) if batch else {}
    sizes = opt_sizes(context) | baked | exported_at
    profiles = any_size_profiles(context, [*exported_at, *baked])
    analysis = infer_while_editing(context.model, profiles, partial(_mend, context, sizes))
    first_time = not context.memory.sizes_are_freed
    # Later, the graph also holds constants that passes wrote, and only a Resize is still telling.
    refuse_baked_sizes(list(context.nodes(*() if first_time else ["Resize"])), analysis, exported_at, sizes)
    if first_time:
        context.memory.sizes_are_freed = True
        context.changed(list(exported_at), "these fixed sizes now follow the profile", correction=True)


@dataclass(frozen=True)
class BakedEntry:
    """An entry of a Reshape's target that is `told`, where it stands for the product of some input axes."""

    position: int
    told: Size
    axes: tuple[int, ...]
    meant: Size


def _mend(context: Context, sizes: dict[str, int], node: Node, analysis: shapes.Analysis) -> None:
    if entries := baked_entries(node, analysis, context.notes["freed"], sizes):
        follow_input(context, node, analysis, entries)
        context.changed(node, "a fixed size was written into it", correction=True)


def follow_input(context: Context, node: Node, analysis: shapes.Analysis, entries: list[BakedEntry]) -> None:
    build = context.edit(node)
    computed: dict[int, Operand] = {
        entry.position: build.op("ReduceProd", build.dims(node.inputs[0], entry.axes), keepdims=1)
        for entry in entries
    }
    set_entries(build, node, 1, len(analysis.whole_numbers(node.inputs[1]) or ()), computed)


def baked_entries(
    node: Node, analysis: shapes.Analysis, freed: Collection[str], sizes: dict[str, int]
) -> list[BakedEntry]:
    """Those that keep or merge a freed axis and do not follow it. The node runs at `sizes`."""
    if not node.is_op("Reshape"):
        return []
    shape, value = analysis.shape(node.inputs[0]) or [None], analysis.value(node.inputs[1])
    old = [dim for dim in shape if dim is not None]
    if len(old) != len(shape) or not any(mentions(dim, freed) for dim in old):
        return []
    if value is None or None in value:
        return []
    target = list(value.flat)
    try:
        before, after = ([at(dim, sizes) for dim in x] for x in (old, target))
    except (KeyError, ArithmeticError):
        return []
    after = [before[axis] if size == 0 and axis < len(before) else size for axis, size in enumerate(after)]
    after = [math.prod(before) // max(-math.prod(after), 1) if size == -1 else size for size in after]
    entries = []
    for sources, results in _matching_runs(before, after):
        wide = [axis for axis in results if after[axis] != 1] or results[-1:]
        told = target[wide[0]]
        is_a_size = not isinstance(told, int) or told > 0
        lacking = symbols_of(*(old[axis] for axis in sources)) - symbols_of(told)
        if len(wide) == 1 and is_a_size and not lacking.isdisjoint(freed):
            named = {*freed, *symbols_of(told)}
            axes = tuple(axis for axis in sources if before[axis] != 1 or mentions(old[axis], named))
            entries.append(BakedEntry(wide[0], told, axes, product(old[axis] for axis in axes)))
    return entries


def _matching_runs(before: list[int], after: list[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of input and output axes that hold the same elements."""
    if math.prod(before) != math.prod(after) or min(after, default=0) < 1:
        return
    i = j = 0
    while i < len(before) and j < len(after):
        sources, results = [i], [j]
        while (have := math.prod(before[a] for a in sources)) != (
            want := math.prod(after[a] for a in results)
        ):
            shorter = sources if have < want else results
            shorter.append(shorter[-1] + 1)
        yield sources, results
        i, j = sources[-1] + 1, results[-1] + 1
