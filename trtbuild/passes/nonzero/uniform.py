import numpy as np

from trtbuild.graph import Array, Builder, Constant, Tensor
from trtbuild.ops import COPIERS, ELEMENTWISE
from trtbuild.passes.folding.evaluation import evaluate
from trtbuild.passes.folding.kernels import fill_value
from trtbuild.rewrite.context import Context

_DEEPEST = 8
_LARGEST_READ = 1 << 20


def nonzero_to_range(context: Context) -> None:
    """Replace a NonZero of a tensor that is filled with one value by a Range over its positions, and a
    Compress whose condition is a constant by a Gather."""
    for node in context.nodes("NonZero", "Compress"):
        edit, x = context.edit(node), node.inputs[0]
        if node.op == "Compress":
            if isinstance(condition := node.inputs[1], Constant):
                axis = node.attrs.get("axis")
                source = edit.op("Reshape", x, [-1]) if axis is None else x
                positions = condition.values.nonzero()[0].tolist()
                edit.replace(node, edit.op("Gather", source, positions, axis=axis or 0))
                context.changed(node, "its condition is a constant")
        elif (value := _uniform(context, x, 0)) is not None and (rank := context.shapes.rank(x)):
            edit.replace(
                node, _positions(edit, x, rank) if value else edit.const(np.zeros((rank, 0), np.int64))
            )
            context.changed(node, "its input is filled with one value")


def _uniform(context: Context, tensor: Tensor, depth: int) -> Array | None:
    """The scalar that every element of `tensor` equals."""
    if isinstance(tensor, Constant):
        if not 0 < tensor.size <= _LARGEST_READ:
            return None
        values = tensor.values.reshape(-1)
        return values[:1].reshape(()) if (values == values[0]).all() else None
    node = tensor.producer
    if node is None or node.domain or depth > _DEEPEST:
        return None
    if node.op == "ConstantOfShape":
        return fill_value(node)
    if node.op in COPIERS:
        return _uniform(context, node.inputs[0], depth + 1)
    if node.op not in ELEMENTWISE:
        return None
    operands = [_uniform(context, x, depth + 1) for x in node.inputs]
    results = None if any(x is None for x in operands) else evaluate(context.model, node, operands, 1)
    return results[0] if results else None


def _positions(edit: Builder, x: Tensor, rank: int) -> Tensor:
    count = edit.dims(x, 0)
    for axis in range(1, rank):
        count = edit.op("Mul", count, edit.dims(x, axis))
    return coordinates(edit, edit.op("Range", 0, count, 1), x, rank)


def coordinates(edit: Builder, flat: Tensor, x: Tensor, rank: int) -> Tensor:
    """Positions in the flattened `x`, as NonZero returns them: one row for each axis."""
    rest: Tensor = edit.over_axes("Unsqueeze", flat, [0])
    rows = []
    for axis in range(rank - 1, 0, -1):
        size = edit.dims(x, axis)
        outer = edit.op("Div", rest, size)
        rows.append(edit.op("Sub", rest, edit.op("Mul", outer, size)))
        rest = outer
    return edit.op("Concat", rest, *reversed(rows), axis=0)
