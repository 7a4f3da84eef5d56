"""Small questions about nodes, and replacement that leaves no dead readers behind.

A pass that makes many matches in one sweep counts a tensor's readers as it goes, so the nodes that a
replacement orphans are unlinked at once rather than by the driver afterwards.
"""

from collections.abc import Sequence

from trtbuild.graph import Array, Constant, Node, Tensor, Variable, reads, unlink
from trtbuild.rewrite.context import Context

_SMALL = 1 << 12


def made_by(tensor: Tensor | None, *ops: str) -> Node | None:
    producer = None if tensor is None else tensor.producer
    return producer if producer is not None and producer.is_op(*ops) else None


def origin(tensor: Tensor) -> Tensor:
    """The tensor behind any Identity nodes, which subgraphs keep in front of their outputs."""
    while node := made_by(tensor, "Identity"):
        tensor = node.inputs[0]
    return tensor


def known(context: Context, tensor: Tensor | None) -> Array | None:
    """The value of a small tensor, if it is a constant or the same throughout the profiles."""
    if tensor is None:
        return None
    tensor = origin(tensor)
    if isinstance(tensor, Constant):
        return tensor.values if tensor.size <= _SMALL else None
    return context.shapes.constant(tensor)


def integers(tensor: Tensor | None) -> list[int] | None:
    if isinstance(tensor, Constant) and tensor.dtype.kind in "iu" and tensor.size <= _SMALL:
        return [int(value) for value in tensor.values.flat]
    return None


def axes_of(node: Node) -> list[int] | None:
    """The axes of a Squeeze, Unsqueeze or reduction at any opset: empty if absent, None if computed."""
    return list(node.attrs.get("axes", ())) if node.input(1) is None else integers(node.inputs[1])


def steps_by_one(slicing: Node) -> bool:
    """For a Slice of one axis."""
    return slicing.input(4) is None or integers(slicing.input(4)) == [1]


def substitute(context: Context, node: Node, results: Sequence[Tensor | None]) -> None:
    """As `Builder.replace`, but all that only the node needed goes at once too."""
    returned = [new for old, new in zip(node.outputs, results, strict=False) if old.name]
    inputs = [tensor for tensor in node.inputs if tensor not in returned]
    context.edit(node).replace(node, *results, is_output=context.is_output)
    release(context, inputs)


def set_input(context: Context, node: Node, index: int, tensor: Tensor) -> None:
    old = node.inputs[index]
    node.inputs[index] = tensor
    release(context, [old])


def release(context: Context, tensors: Sequence[Tensor]) -> None:
    """Unlink the producers of those `tensors` that nothing reads any more, and theirs in turn."""
    pending = list(tensors)
    while pending:
        node = pending.pop().producer
        if node is not None and not any(map(context.is_used, node.outputs)):
            pending += reads(node)
            unlink(node)


def fresh_variable(context: Context, like: Tensor) -> Variable:
    return Variable(context.model.fresh_name(like.name))
