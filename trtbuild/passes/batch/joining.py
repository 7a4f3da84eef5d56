"""Follow the batch through operators where a tensor that has it meets one that may lack it."""

from collections.abc import Sequence

from trtbuild.graph import Node
from trtbuild.passes.batch import blocks
from trtbuild.passes.batch.repairs import plan_spread
from trtbuild.passes.batch.tracking import LostError, MixesSamplesError, Place, Tracker


def elementwise(tracker: Tracker, node: Node) -> Place:
    return _broadcast(tracker, node, [index for index, tensor in enumerate(node.inputs) if tensor.name])


def _broadcast(tracker: Tracker, node: Node, operands: Sequence[int], known: Place | None = None) -> Place:
    rank = tracker.rank(node.outputs[0])
    shift = {index: rank - tracker.rank(node.inputs[index]) for index in operands}
    placed = {index: place for index in operands if (place := tracker.place(node, index))}
    agreed = {place.at(place.axis + shift[index]) for index, place in placed.items()} | (
        {known} if known else set()
    )
    if len({place.axis for place in agreed}) != 1:
        raise MixesSamplesError(node, "pairs each sample with every other")
    place = max(agreed, key=lambda each: each.outer != 1)
    full = tracker.shape(node.outputs[0])[place.axis]
    for index in operands:
        if (axis := place.axis - shift[index]) < 0:
            continue
        length = tracker.shape(node.inputs[index])[axis]
        if index in placed and length != full:
            raise MixesSamplesError(node, "broadcasts the batch axis against another")
        if index not in placed and length != 1:
            plan_spread(tracker, node, index, place.at(axis))
    return place


def concat(tracker: Tracker, node: Node) -> Place:
    places = {place for tensor in node.inputs if (place := tracker.places.get(tensor))}
    place = max(places, key=lambda each: each.outer != 1)
    if {each.axis for each in places} != {place.axis}:
        raise MixesSamplesError(node, "joins tensors along the batch axis")
    if axis_of(tracker, node) == place.axis:
        return blocks.joined(tracker, node, place.axis)
    spread_others(tracker, node, range(len(node.inputs)), place)
    return place


def matmul(tracker: Tracker, node: Node) -> Place:
    (left, right), rank = (tracker.place(node, 0), tracker.place(node, 1)), tracker.rank(node.outputs[0])
    left_rank, right_rank = (tracker.rank(tensor) for tensor in node.inputs[:2])
    if (left and left.axis == left_rank - 1) or (right and right.axis == max(right_rank - 2, 0)):
        raise MixesSamplesError(node, "sums over the batch axis")
    rows, columns = left and left.axis == left_rank - 2, right and right.axis == right_rank - 1
    if (rows or columns) and left and right:
        raise MixesSamplesError(node, "pairs each sample with every other")
    if left and (rows or right_rank == 1):
        return left.at(rank - left_rank + left.axis + (right_rank == 1))
    if right and (columns or left_rank == 1):
        return right.at(rank - 1 if columns else right.axis)
    return _broadcast(tracker, node, [0, 1])


def gemm(tracker: Tracker, node: Node) -> Place:
    left, right = tracker.place(node, 0), tracker.place(node, 1)
    if left and not right and left.axis == node.attrs.get("transA", 0):
        place = left.at(0)
    elif right and not left and right.axis != node.attrs.get("transB", 0):
        place = right.at(1)
    else:
        raise MixesSamplesError(node, "sums over the batch axis, or pairs samples with each other")
    return _broadcast(tracker, node, [2], place) if node.input(2) else place


def einsum(tracker: Tracker, node: Node) -> Place:
    terms, arrow, result = node.attrs.get("equation", "").replace(" ", "").partition("->")
    if not arrow or "." in terms:
        raise LostError
    spelt = terms.split(",")
    found = {spelt[i][place.axis]: place for i in range(len(spelt)) if (place := tracker.place(node, i))}
    (letter, place), *others = found.items()
    if others or letter not in result:
        raise MixesSamplesError(node, "sums over the batch axis, or pairs samples with each other")
    for index, term in enumerate(spelt):
        if letter in term:
            spread_others(tracker, node, [index], place.at(term.index(letter)))
    return place.at(result.index(letter))


def recurrent(tracker: Tracker, node: Node) -> list[Place]:
    batch_first = node.attrs.get("layout", 0)
    place = tracker.place(node)
    if place is None or place.axis != 1 - batch_first:
        raise MixesSamplesError(node, "steps through the batch axis as if it were time")
    spread_others(tracker, node, [4], place.at(0))
    spread_others(tracker, node, [5, 6], place)
    return [place.at(0 if batch_first else 2), place, place]


def grid_sample(tracker: Tracker, node: Node) -> Place:
    places = {place for tensor in node.inputs if (place := tracker.places.get(tensor))}
    if len(places) > 1 or (place := places.pop()).axis:
        raise MixesSamplesError(node, "works across the batch axis")
    spread_others(tracker, node, [0, 1], place)
    return place


def spread_others(tracker: Tracker, node: Node, operands: Sequence[int], place: Place) -> None:
    for index in operands:
        if node.input(index) is not None and not tracker.place(node, index):
            plan_spread(tracker, node, index, place)


def axis_of(tracker: Tracker, node: Node) -> int:
    return int(node.attrs.get("axis", 0)) % max(tracker.rank(node.inputs[0]), 1)
