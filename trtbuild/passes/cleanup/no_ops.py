from collections.abc import Callable

import numpy as np

from trtbuild.graph import Constant, DType, Node, Tensor, numpy_type
from trtbuild.ops import RESHAPES
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import integers, made_by, set_input, substitute

_LONGEST_RESHAPE_CHAIN = 4
_WHOLE_AXIS = (1 << 31) - 1


def remove_no_ops(context: Context) -> None:
    """Remove nodes that return what they were given: a Cast to the same type or there and back without
    loss, reshapes that end at the shape they began with, a Slice of everything, a Pad of nothing, a product
    with one. A Reshape to a shape that it spells out skips the reshapes before it."""
    for node in context.nodes(*_RULES):
        if (same := _RULES[node.op](context, node)) is not None:
            context.changed(node, "it changes nothing")
            substitute(context, node, [same])
        elif node.op == "Reshape":
            _skip_earlier_reshape(context, node)


def _same_shape(context: Context, a: Tensor, b: Tensor) -> bool:
    shape = context.shapes.shape(a)
    return shape is not None and None not in shape and shape == context.shapes.shape(b)


def _holds(wide: DType, narrow: DType) -> bool:
    if wide.isbuiltin != 1 or narrow.isbuiltin != 1 or wide.kind not in "iuf":
        return False
    if narrow.kind in "iu" and wide.kind == "f":
        return wide.itemsize > narrow.itemsize  # numpy calls int64 to float64 safe
    return bool(np.can_cast(narrow, wide, "safe"))


def _cast(context: Context, node: Node) -> Tensor | None:
    x, dtype = node.inputs[0], context.shapes.dtype
    to = numpy_type(node.attrs["to"]) if node.op == "Cast" else dtype(node.inputs[1])
    if to is None or (middle := dtype(x)) is None:
        return None
    if middle == to:
        return x
    if (first := made_by(x, "Cast")) and (start := dtype(first.inputs[0])) is not None:
        return first.inputs[0] if start == to and _holds(middle, to) else None
    return None


def _reshape(context: Context, node: Node) -> Tensor | None:
    step: Node | None = node
    for _ in range(_LONGEST_RESHAPE_CHAIN):
        if step is None:
            break
        if _same_shape(context, step.inputs[0], node.outputs[0]):
            return step.inputs[0]
        step = made_by(step.inputs[0], *RESHAPES)
    return None


def _skip_earlier_reshape(context: Context, node: Node) -> None:
    earlier, sizes = made_by(node.inputs[0], *RESHAPES), integers(node.input(1))
    # A zero copies a size from the input, which would then be another tensor.
    if earlier and sizes is not None and 0 not in sizes and context.sole_consumer(node.inputs[0]):
        context.changed(earlier, "the Reshape after it sets the whole shape")
        set_input(context, node, 0, earlier.inputs[0])


def _if_same_shape(context: Context, node: Node) -> Tensor | None:
    return node.inputs[0] if _same_shape(context, node.inputs[0], node.outputs[0]) else None


def _slice(context: Context, node: Node) -> Tensor | None:
    starts, ends = integers(node.input(1)), integers(node.input(2))
    steps = integers(node.input(4)) if node.input(4) else []
    if starts is None or any(starts) or steps is None or any(step != 1 for step in steps):
        return None
    if ends is not None and all(end >= _WHOLE_AXIS for end in ends):
        return node.inputs[0]
    return _if_same_shape(context, node)


def _pad(context: Context, node: Node) -> Tensor | None:
    pads = integers(node.input(1))
    return node.inputs[0] if pads is not None and not any(pads) else None


def _tile(context: Context, node: Node) -> Tensor | None:
    repeats = integers(node.input(1))
    return node.inputs[0] if repeats is not None and set(repeats) <= {1} else None


def _single(context: Context, node: Node) -> Tensor | None:
    return node.inputs[0] if len(node.inputs) == len(node.outputs) == 1 else None


def _neutral(context: Context, node: Node) -> Tensor | None:
    neutral = 0 if node.op in ("Add", "Sub") else 1
    for index in (1, 0) if node.op in ("Add", "Mul") else (1,):
        x, other = node.inputs[1 - index], node.inputs[index]
        if not isinstance(other, Constant) or other.size != 1 or other.values.item() != neutral:
            continue
        if node.op == "Add" and other.dtype.kind not in "iu":
            continue  # adding 0.0 turns -0.0 into 0.0
        if not other.shape or (context.shapes.rank(x) or 0) >= len(other.shape):
            return x
    return None


_RULES: dict[str, Callable[[Context, Node], Tensor | None]] = {
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(("Concat", "Max", "Mean", "Min", "Split", "Sum"), _single),
    **dict.fromkeys(("Add", "Div", "Mul", "Pow", "Sub"), _neutral),
    "Expand": _if_same_shape,
    "Pad": _pad,
    "Slice": _slice,
    "Tile": _tile,
}
