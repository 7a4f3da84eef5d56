"""What the passes of this package ask of written-out formulas."""

import math
from collections.abc import Iterable

from trtbuild.graph import Constant, Node, Tensor
from trtbuild.precision.pins import is_pinned
from trtbuild.rewrite.context import Context, DeclinedError
from trtbuild.rewrite.rewiring import made_by

_SAME_CONSTANT = 1e-6  # exporters print these to between 7 and 17 digits


def scalar(tensor: Tensor | None) -> float | None:
    is_scalar = isinstance(tensor, Constant) and tensor.size == 1 and tensor.dtype.kind in "fi"
    return float(tensor.values.reshape(())) if isinstance(tensor, Constant) and is_scalar else None


def is_about(found: float | None, wanted: float) -> bool:
    return found is not None and math.isclose(found, wanted, rel_tol=_SAME_CONSTANT)


def other_input(node: Node, tensor: Tensor) -> Tensor:
    return node.inputs[node.inputs[0] is tensor]


def next_node(context: Context, tensor: Tensor, *ops: str) -> Node | None:
    """The only reader, if it is one of `ops` and in the same graph."""
    reader, maker = context.sole_consumer(tensor), tensor.producer
    return reader if reader and maker and reader.is_op(*ops) and reader.owner is maker.owner else None


def base_of_square(tensor: Tensor) -> Tensor | None:
    node = made_by(tensor, "Pow", "Mul")
    if node and node.op == "Pow":
        return node.inputs[0] if scalar(node.inputs[1]) == 2 else None
    return node.inputs[0] if node and node.inputs[0] is node.inputs[1] else None


def between(start: Tensor, last: Node) -> list[Node]:
    """The nodes of a formula of `start` alone."""
    found, pending = {last: None}, [last]
    while pending:
        for tensor in pending.pop().inputs:
            if tensor is not start and (maker := tensor.producer) and maker not in found:
                found[maker] = None
                pending.append(maker)
    return list(found)


def is_private(context: Context, nodes: list[Node], last: Node) -> bool:
    """Whether nothing else reads what they make on the way."""
    inner = [x for node in nodes if node is not last for x in node.outputs]
    members = set(nodes)
    closed = all(members.issuperset(x.outputs) and not context.is_output(x) for x in inner)
    return closed and all(node.owner is last.owner for node in nodes)


def require_unpinned(context: Context, nodes: Iterable[Node]) -> None:
    """A pin must still find its node."""
    if is_pinned(list(nodes), context.config.precision):
        raise DeclinedError("precision.keep_nodes or precision.keep_ops names one of its nodes")
