import math

from trtbuild.graph import Constant, Node
from trtbuild.passes.cleanup.weights import is_rewritable
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import integers, made_by, set_input, substitute


def permutation(context: Context, transpose: Node) -> list[int] | None:
    if "perm" in transpose.attrs:
        order = list(transpose.attrs["perm"])
        return order if sorted(order) == list(range(len(order))) else None
    rank = context.shapes.rank(transpose.inputs[0])
    return None if rank is None else list(reversed(range(rank)))


def merge_transposes(context: Context) -> None:
    """Merge consecutive Transposes, drop those that move nothing, and fold one that only feeds a flatten and
    then a MatMul or Gemm into the order of that product's weights."""
    for node in context.nodes("Transpose"):
        if (order := permutation(context, node)) is None:
            continue
        before = made_by(node.inputs[0], "Transpose")
        if before and (first := permutation(context, before)) is not None and len(first) == len(order):
            order = node.attrs["perm"] = [first[axis] for axis in order]
            context.changed([before, node], "two Transposes in a row are one")
            set_input(context, node, 0, before.inputs[0])
        if order == sorted(order):
            context.changed(node, "it moves no axis")
            substitute(context, node, [node.inputs[0]])
        elif order[0] == 0:
            _fold_into_weights(context, node, order)


def _fold_into_weights(context: Context, node: Node, order: list[int]) -> None:
    moved = node.outputs[0]
    readers = [reader for reader in moved.outputs if not reader.is_op("Shape")]
    flatten = readers[0] if len(readers) == 1 and not context.is_output(moved) else None
    if flatten is None or not flatten.is_op("Flatten", "Reshape") or flatten.inputs[0] is not node.outputs[0]:
        return
    product = context.sole_consumer(flatten.outputs[0])
    if product is None or not product.is_op("MatMul", "Gemm") or product.attrs.get("transA"):
        return
    weight, transposed = product.inputs[1], bool(product.attrs.get("transB"))
    if not isinstance(weight, Constant) or len(weight.shape) != 2 or not is_rewritable(weight):
        return
    shape = context.shapes.shape(node.outputs[0])
    sizes = [context.shapes.fixed(dim) or 0 for dim in (shape or ())[1:]]
    # The product needs rows of this length, so that each row is then one whole sample.
    if not sizes or math.prod(sizes) != weight.shape[transposed] or not _ignores_the_layout(flatten):
        return
    rows = (weight.values.T if transposed else weight.values).reshape(*sizes, -1)
    restored = [order.index(axis) - 1 for axis in range(1, len(order))]
    rows = rows.transpose(*restored, len(sizes)).reshape(math.prod(sizes), -1)
    product.inputs[1] = context.edit(product).const((rows.T if transposed else rows).copy())
    context.changed([node, product], "the order of the weights can do its work")
    for reader in [reader for reader in moved.consumers if reader is not flatten]:
        edit = context.edit(reader)
        edit.replace(
            reader, edit.dims(node.inputs[0], order[reader.attrs.get("start", 0) : reader.attrs.get("end")])
        )
    set_input(context, flatten, 0, node.inputs[0])


def _ignores_the_layout(flatten: Node) -> bool:
    if flatten.op == "Flatten":
        return bool(flatten.attrs.get("axis", 1) == 1)
    sizes = integers(flatten.inputs[1])
    return 0 not in sizes[1:] if sizes is not None else _ends_in_constant(flatten)


def _ends_in_constant(reshape: Node) -> bool:
    """A computed shape such as [batch, 784], with or without a Cast."""
    shape = reshape.inputs[1]
    if cast := made_by(shape, "Cast"):
        shape = cast.inputs[0]
    join = made_by(shape, "Concat")
    last = integers(join.inputs[1]) if join and len(join.inputs) == 2 else None
    return bool(last) and 0 not in (last or ())
