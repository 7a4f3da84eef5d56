"""Free sizes other than the batch that the model fixes and the profile varies."""

import math
from collections.abc import Iterator, Sequence

from trtbuild import shapes
from trtbuild.errors import ModelError, listed
from trtbuild.graph import Node, Operand, tidy
from trtbuild.passes.batch.repairs import set_entries
from trtbuild.passes.batch.views import mentions, opt_sizes, with_any_size
from trtbuild.passes.context import Context

Sizes = Sequence[int | shapes.Expr]


def free_sizes(context: Context) -> None:
    """Where a Reshape only keeps or merges a freed axis, compute its target from its input. Other constants
    stay, and the profile proof says which sizes they allow. A Resize to a constant size runs at any size
    without showing whether that size should have followed the input, so it is refused.
    """
    exported_at: dict[str, int] = context.notes.get("freed", {})
    if not exported_at:
        return
    if "freed_reported" not in context.notes:
        context.notes["freed_reported"] = True
        context.changed(list(exported_at), "these fixed sizes now follow the profile", correction=True)
    while _mend_visible(context, exported_at):
        pass


def _mend_visible(context: Context, exported_at: dict[str, int]) -> bool:
    """A baked size hides those behind it, so each call gets a little further."""
    tidy(context.model)
    batch = context.notes.get("batch", {}).get("names", ())
    analysis = with_any_size(context, [*exported_at, *batch])
    sizes = opt_sizes(context)
    sizes |= dict.fromkeys(batch, context.notes.get("batch", {}).get("size", 1)) | exported_at
    mended = False
    for node in context.nodes("Reshape", "Resize"):
        old = analysis.shape(node.inputs[0]) or [None]
        known = [dim for dim in old if dim is not None]
        if len(known) != len(old) or not any(mentions(dim, exported_at) for dim in known):
            continue
        if node.op == "Resize":
            _refuse_constant_size(node, known, analysis.shape(node.outputs[0]) or (), exported_at)
        elif (target := analysis.value(node.inputs[1])) is not None and None not in target:
            mended |= _mend_reshape(context, node, known, list(target.flat), sizes)
    return mended


def _refuse_constant_size(node: Node, old: Sizes, new: Sequence[object], exported_at: dict[str, int]) -> None:
    if any(
        mentions(before, exported_at) and isinstance(after, int)
        for before, after in zip(old, new, strict=False)
    ):
        raise ModelError(
            f"{listed(exported_at)} cannot be freed: {node.label} resizes to a constant size, and the model "
            "does not say how that should follow the input.",
            "Keep these sizes as the model has them, or export it with dynamic sizes.",
        )


def _mend_reshape(context: Context, node: Node, old: Sizes, target: Sizes, sizes: dict[str, int]) -> bool:
    freed = context.notes["freed"]
    try:
        before, after = (
            [dim if isinstance(dim, int) else dim.evaluate(sizes) for dim in x] for x in (old, target)
        )
    except (KeyError, ArithmeticError):
        return False
    after = [before[axis] if size == 0 and axis < len(before) else size for axis, size in enumerate(after)]
    after = [math.prod(before) // max(-math.prod(after), 1) if size == -1 else size for size in after]
    build = context.edit(node)
    entries: dict[int, Operand] = {}
    for sources, results in _matching_runs(before, after):
        wide = [axis for axis in results if after[axis] != 1] or results[-1:]
        told = target[wide[0]]
        if (
            len(wide) == 1
            and isinstance(told, int)
            and told > 0
            and any(mentions(old[a], freed) for a in sources)
        ):
            moving = [axis for axis in sources if before[axis] != 1 or mentions(old[axis], freed)]
            entries[wide[0]] = build.op("ReduceProd", build.dims(node.inputs[0], moving), keepdims=1)
    if entries:
        set_entries(build, node, 1, len(target), entries)
        context.changed(node, "a fixed size was written into it", correction=True)
    return bool(entries)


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
