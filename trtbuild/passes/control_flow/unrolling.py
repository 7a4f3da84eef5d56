from collections.abc import Sequence

import numpy as np

from trtbuild.graph import Builder, Graph, Node, Tensor, all_nodes, copy_into
from trtbuild.ops import RANDOM, operator
from trtbuild.passes.control_flow.loops import Loop, loops
from trtbuild.passes.control_flow.stacking import stack
from trtbuild.rewrite.context import Context

_SHORT_STEPS, _SHORT_NODES = 16, 1000
_MOST_NODES = 20_000  # the builder's time grows faster than the graph
_MOST_GUARDED_STEPS = 128
_SHAPES_FOLLOW_THE_STEP = "a shape in its body depends on the step"


def unroll_short_loops(context: Context) -> None:
    """Unroll each Loop or Scan of a few steps whose count the constants or the profiles fix. Longer ones
    stay loops, which build faster and make smaller engines."""
    for loop in loops(context):
        count = loop.fixed_count(context)
        if count is not None and _is_short(loop.body, count) and (count or not loop.stacked):
            _unroll(context, loop, count, f"it always takes {count} steps")
    for node in reversed(list(context.nodes("Scan"))):
        _unroll_scan(context, node)


def unroll_refused_loops(context: Context) -> None:
    """Unroll a longer Loop that TensorRT cannot take, because it carries a sequence or because a shape
    changes from step to step. If the profiles only bound its count, each step that may not run goes under
    an If."""
    for loop in loops(context):
        if not (blocker := _blocker(context, loop)):
            continue
        count = loop.fixed_count(context)
        low, high = loop.count_bounds(context) if count is None else (count, count)
        guardable = blocker == _SHAPES_FOLLOW_THE_STEP and not loop.stacked
        if high is None or (low < high and not (guardable and high <= _MOST_GUARDED_STEPS)):
            context.declined(loop.node, f"{blocker}, and the profiles do not fix the number of its steps")
        elif _is_seeded(loop.body):
            context.declined(loop.node, f"{blocker}, and unrolled it would repeat its seeded random numbers")
        elif high * _size(loop.body) > _MOST_NODES:
            context.declined(loop.node, f"{blocker}, and its {high} steps are too many to unroll")
        elif high or not loop.stacked:
            _unroll(context, loop, high, blocker, certain=low)


def _size(body: Graph) -> int:
    return sum(1 for _ in all_nodes(body))


def _is_short(body: Graph, count: int) -> bool:
    short = count <= _SHORT_STEPS and count * _size(body) <= _SHORT_NODES
    return count <= 1 or (short and not _is_seeded(body))


def _is_seeded(body: Graph) -> bool:
    """Each copy of a seeded random operator would draw the same numbers."""
    return any(node.op in RANDOM and "seed" in node.attrs for node in all_nodes(body))


def _blocker(context: Context, loop: Loop) -> str:
    nodes = [node for node in all_nodes(loop.body) if node.outputs and not node.domain]
    if any("Sequence" in node.op or "Optional" in node.op for node in nodes):
        return "it works on a sequence or an optional"
    for each in loop.carried:
        first, later = context.shapes.shape(each.initial), context.shapes.shape(each.inside)
        if first is not None and first != later:
            return "a carried value changes its shape"
    varying: set[Tensor] = set(loop.body.inputs)
    for node in nodes:
        if not varying.isdisjoint(map(node.input, operator(node.op).sizes)):
            return _SHAPES_FOLLOW_THE_STEP
        if node.op not in ("Shape", "Size") and not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    return ""


def _unroll(context: Context, loop: Loop, count: int, reason: str, certain: int | None = None) -> None:
    edit = context.edit(loop.node)
    state = [each.initial for each in loop.carried]
    pieces: list[Sequence[Tensor]] = []
    for step in range(count):
        inputs = [
            _like(edit, loop.iteration, step, np.int64),
            _like(edit, loop.body.inputs[1], 1, np.bool_),
            *state,
        ]
        if certain is not None and step >= certain:
            state = _guarded_step(context, loop, inputs)
        else:
            results = copy_into(context.model, loop.body, loop.node.owner, inputs)[1:]
            state = results[: len(state)]
            pieces.append(results[len(state) :])
    edit.replace(loop.node, *state, *(stack(edit, column, 0) for column in zip(*pieces, strict=True)))
    context.changed(loop.node, reason)


def _like(edit: Builder, declared: Tensor, value: int, dtype: type[np.generic]) -> Tensor:
    """A body may declare its step number and its condition as vectors of one element."""
    return edit.const([value] if declared.shape else value, dtype)


def _guarded_step(context: Context, loop: Loop, inputs: list[Tensor]) -> list[Tensor]:
    run, skip, edit = Graph("step"), Graph("skip"), context.edit(loop.node)
    run.outputs = copy_into(context.model, loop.body, run, inputs)[1:]
    skip.outputs = inputs[2:]
    due = edit.op("Less", inputs[0], loop.limit)
    return list(edit.node("If", [due], len(loop.carried), then_branch=run, else_branch=skip).outputs)


def _unroll_scan(context: Context, node: Node) -> None:
    body, attrs = node.attrs["body"], node.attrs
    state, scanned = node.inputs[: -attrs["num_scan_inputs"]], node.inputs[-attrs["num_scan_inputs"] :]
    axes = attrs.get("scan_input_axes", [0] * len(scanned))
    shape = context.shapes.shape(scanned[0])
    count = context.shapes.fixed(shape[axes[0]]) if shape else None
    if not count or not _is_short(body, count):
        return
    edit, pieces = context.edit(node), []
    backwards = attrs.get("scan_input_directions", [0] * len(scanned))
    for step in range(count):
        rows = [
            edit.op("Gather", x, count - 1 - step if back else step, axis=axis)
            for x, axis, back in zip(scanned, axes, backwards, strict=True)
        ]
        results = copy_into(context.model, body, node.owner, [*state, *rows])
        state = results[: len(state)]
        pieces.append(results[len(state) :])
    columns = list(zip(*pieces, strict=True))
    layout = (attrs.get(f"scan_output_{key}", [0] * len(columns)) for key in ("axes", "directions"))
    stacked = [
        stack(edit, column[::-1] if back else column, axis)
        for column, axis, back in zip(columns, *layout, strict=True)
    ]
    edit.replace(node, *state, *stacked)
    context.changed(node, f"it always takes {count} steps")
