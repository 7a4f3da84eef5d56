"""Where the values of a tensor go."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from trtbuild.graph import Constant, Model, Node, Tensor, all_nodes
from trtbuild.ops import GATHERS, MOVERS, SCATTERS
from trtbuild.walk import reach

Size = TypeVar("Size")

MOVES_VALUES = MOVERS - {"Where"} | {"Cast"}
TAKES_INDICES = GATHERS | SCATTERS
_ON_THE_WAY_TO_A_TABLE = MOVES_VALUES | {"Add", "Where"}
ARITHMETIC = frozenset({"Add", "Div", "Mul", "Neg", "Pow", "Sub", "Sum"})


def arrivals(start: Tensor, onward: Callable[[Node, int], Sequence[Tensor]]) -> list[tuple[Node, int]]:
    """The nodes that the values of `start` reach, each with the position at which they arrive."""

    def readers(tensor: Tensor) -> list[tuple[Node, int]]:
        return [(node, node.inputs.index(tensor)) for node in tensor.consumers]

    tensors = reach([start], lambda tensor: (made for each in readers(tensor) for made in onward(*each)))
    return [each for tensor in tensors for each in readers(tensor)]


def uses(tensor: Tensor, through: frozenset[str]) -> list[tuple[Node, int]]:
    def onward(node: Node, position: int) -> Sequence[Tensor]:
        return node.outputs if node.op in through and not (position and node.op in TAKES_INDICES) else ()

    return arrivals(tensor, onward)


def lookups(tensor: Tensor) -> list[Node]:
    """The nodes that take the values as indices, perhaps after a shift."""
    return [
        node
        for node, position in uses(tensor, _ON_THE_WAY_TO_A_TABLE)
        if (position == 1 and node.op in TAKES_INDICES) or (position == 2 and node.is_op("RoiAlign"))
    ]


def indexed_sizes(
    lookup: Node, tensor: Tensor, shape_of: Callable[[Tensor], Sequence[Size] | None]
) -> list[Size | None]:
    """The axes of the node's table that `tensor` chooses along."""
    shape = shape_of(lookup.inputs[0])
    if not shape:
        return [None]
    if not lookup.op.endswith("ND"):
        return [shape[lookup.attrs.get("axis", 0) % len(shape)]]
    depth = _last(shape_of(lookup.inputs[1]))
    sizes = list(shape[lookup.attrs.get("batch_dims", 0) :][: depth if isinstance(depth, int) else None])
    indices = lookup.inputs[1]
    while (maker := indices.producer) is not None and maker.is_op("Cast", "Identity"):
        indices = maker.inputs[0]
    if maker is not None and maker.is_op("Concat") and len(maker.inputs) == len(sizes):
        is_of_columns = all(_last(shape_of(x)) == 1 for x in maker.inputs)
        reached = {tensor, *(x for node, _ in uses(tensor, _ON_THE_WAY_TO_A_TABLE) for x in node.outputs)}
        if is_of_columns and not reached.isdisjoint(maker.inputs):
            return [size for size, column in zip(sizes, maker.inputs, strict=True) if column in reached]
    return [*sizes] or [None]


def _last(shape: Sequence[object] | None) -> object:
    return shape[-1] if shape else None


def wraps(node: Node) -> bool:
    """Whether this is the Add of `i + n if i < 0 else i`, which leaves an index from 0 on as it is."""

    def is_for_negatives(reader: Node) -> bool:
        test = reader.inputs[0].producer
        return (
            reader.is_op("Where")
            and reader.inputs[1] is node.outputs[0]
            and test is not None
            and test.is_op("Less")
            and isinstance(zero := test.inputs[1], Constant)
            and not zero.values.any()
        )

    return (
        node.is_op("Add")
        and bool(readers := node.outputs[0].consumers)
        and all(map(is_for_negatives, readers))
    )


def dependents(model: Model, sources: Sequence[Tensor]) -> set[Tensor]:
    """The tensors whose values may depend on those of `sources`, through control flow too."""
    leads_to: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    for node in all_nodes(model.graph):
        for tensor in (
            () if node.is_op("Shape", "Size") else node.inputs[: 1 if node.is_op("CastLike") else None]
        ):
            leads_to[tensor] += node.outputs
        for body in node.bodies if node.attrs else ():
            for outer, inner in zip(node.inputs, body.inputs, strict=False):
                leads_to[outer].append(inner)
            for position, result in enumerate(body.outputs):
                fed_back = position + node.is_op("Loop")
                leads_to[result] += [*node.outputs, *body.inputs[fed_back : fed_back + 1]]
    return set(reach(sources, leads_to.__getitem__))
