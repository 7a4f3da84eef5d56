from dataclasses import dataclass

import numpy as np

from trtbuild.graph import Builder, Constant, DType, Node, Tensor, all_nodes
from trtbuild.graph.axes import axis_map
from trtbuild.ops import ELEMENTWISE
from trtbuild.passes.control_flow.counters import Counters
from trtbuild.passes.control_flow.linear import Linear
from trtbuild.passes.control_flow.loops import loops
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.masking import MASKABLE, masked
from trtbuild.rewrite.rewiring import axes_of, integers

_LONGEST_WINDOW = 1 << 16


@dataclass(frozen=True)
class _Span:
    axis: int
    start: Linear
    end: Linear
    step: int

    @property
    def offsets(self) -> range:
        return range(0, (self.end - self.start).offset, self.step)


@dataclass(frozen=True)
class _Parts:
    still: list[_Span]
    moving: list[_Span]
    picked: dict[int, int]  # each axis that is squeezed afterwards, and its entry in `starts`


def gather_counter_slices(context: Context) -> None:
    """In a Loop, replace a Slice of fixed length whose position follows the counter by a Gather, since
    TensorRT lets no shape depend on the step. A Slice stops at the end of its axis and a Gather does not, so
    the position must be proved inside the axis, or the excess masked out of the reduction that reads it."""
    for loop in loops(context):
        slices = [node for node in all_nodes(loop.body) if node.is_op("Slice") and node.outputs]
        slices = [node for node in slices if not all(isinstance(x, Constant) for x in node.inputs[1:3])]
        if slices:
            counters = Counters(context, loop)
            for node in slices:
                if (parts := _parts(context, counters, node)) and (parts.moving or parts.picked):
                    _rewrite(context, counters, node, parts)


def _parts(context: Context, counters: Counters, node: Node) -> _Parts | None:
    rank, layout = context.shapes.rank(node.inputs[0]), context.shapes.static(node.inputs[1])
    if not rank or not layout:
        return None
    count, parts = layout[0], _Parts([], [], {})
    starts, ends = (counters.elements(x) or [None] * count for x in node.inputs[1:3])
    axes = integers(node.input(3)) if node.input(3) else list(range(count))
    steps = integers(node.input(4)) if node.input(4) else [1] * count
    if axes is None or steps is None or {len(axes), len(steps), len(starts), len(ends)} != {count}:
        return None
    for entry, (axis, start, end, step) in enumerate(zip(axes, starts, ends, steps, strict=True)):
        span = None
        if isinstance(start, Linear) and isinstance(end, Linear):
            span = _Span(axis % rank, start, end, step)
        if span and not (
            span.start.factor(counters.loop.iteration) or span.end.factor(counters.loop.iteration)
        ):
            parts.still.append(span)
        elif step > 0 and _is_squeezed(context, node, axis % rank, rank):
            parts.picked[axis % rank] = entry
        elif span and step > 0:
            parts.moving.append(span)
        else:
            return None
    return parts


def _rewrite(context: Context, counters: Counters, node: Node, parts: _Parts) -> None:
    shape = context.shapes.shape(node.inputs[0]) or ()
    sinks = {}
    for span in parts.moving:
        size = shape[span.axis]
        if (span.end - span.start).terms or not 0 < len(span.offsets) <= _LONGEST_WINDOW:
            return context.declined(node, "its length changes from step to step")
        if not _at_least(counters.lowest(span.start), 0):
            return context.declined(node, "its start may be negative")
        if not _at_least(counters.lowest(span.start * -1, size), span.offsets[-1] + 1):
            sinks[span] = _reduction_over(context, node, span.axis, len(shape))
            if sinks[span] is None or context.shapes.bounds(size)[0] < 1:
                return context.declined(node, "it may run past the end of its axis, which a Gather may not")
    edit, x = context.edit(node), node.inputs[0]
    if still := parts.still:
        bounds = [edit.vector(*(_entry(edit, getattr(s, side)) for s in still)) for side in ("start", "end")]
        x = edit.op("Slice", x, *bounds, [span.axis for span in still], [span.step for span in still])
    for axis, entry in parts.picked.items():
        start = edit.cast(edit.op("Gather", node.inputs[1], [entry]), np.int64)
        before = edit.op("Less", edit.op("Add", start, edit.dims(node.inputs[0], axis)), 0)
        x = edit.op("Gather", x, edit.op("Where", before, [0], start), axis=axis)
    for span in parts.moving:
        positions = edit.op("Add", span.start.emit(edit), list(span.offsets))
        if (sink := sinks.get(span)) is not None:
            reduction, trailing, dtype = sink
            inside = edit.op("Less", positions, edit.dims(node.inputs[0], span.axis))
            positions = edit.op("Where", inside, positions, [0])
            keep = edit.op("Reshape", inside, [-1] + [1] * trailing)
            reduction.inputs[0] = masked(
                context.edit(reduction), reduction.op, reduction.inputs[0], keep, dtype
            )
        x = edit.op("Gather", x, positions, axis=span.axis)
    edit.replace(node, x)
    return context.changed(node, "its position changes from step to step")


def _at_least(bound: int | None, least: int) -> bool:
    return bound is not None and bound >= least


def _entry(edit: Builder, value: Linear) -> Tensor:
    return edit.op("Reshape", value.emit(edit), [1])


def _is_squeezed(context: Context, node: Node, axis: int, rank: int) -> bool:
    """Squeezing an empty axis is an error, so wherever the model runs, the Slice takes one element."""
    return not context.is_output(node.outputs[0]) and all(
        reader.is_op("Squeeze") and axis in [a % rank for a in axes_of(reader) or ()]
        for reader in node.outputs[0].consumers
    )


def _reduction_over(context: Context, node: Node, axis: int, rank: int) -> tuple[Node, int, DType] | None:
    """The reduction that alone reads `axis` of the result, how many axes follow it there, and the type."""
    tensor = node.outputs[0]
    while (reader := context.sole_consumer(tensor)) is not None and not reader.domain:
        if reader.op in (*MASKABLE, "Squeeze"):
            given = axes_of(reader)
            axes = None if given is None else axis_map(reader, rank, context.model.opset, given)
            if axes is None or reader.inputs[0] is not tensor:
                return None
            if reader.op in MASKABLE:
                dtype = context.shapes.dtype(tensor)
                return (
                    (reader, rank - 1 - axis, dtype) if axis in axes.touched and dtype is not None else None
                )
            if not given or axis in axes.touched:
                return None
            axis, rank = axes.after(axis), len(axes.origins)
        elif reader.op not in ELEMENTWISE or any(
            x.name and x is not tensor and context.shapes.rank(x) != 0 for x in reader.inputs
        ):
            return None
        tensor = reader.outputs[0]
    return None
