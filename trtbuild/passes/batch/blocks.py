"""Follow a batch that is laid end to end with others, as for two inputs that share a backbone."""

from functools import partial

from trtbuild.graph import Builder, Node, Operand
from trtbuild.passes.batch.repairs import plan_spread, runtime_batch, set_entries
from trtbuild.passes.batch.tracking import MixesSamplesError, Place, Tracker
from trtbuild.shapes.symbolic.expr import exact_quotient


def joined(tracker: Tracker, node: Node, axis: int) -> Place:
    """Each input must be a whole number of blocks, and the blocks equally long."""
    placed = [(x, place) for x in node.inputs if (place := tracker.places.get(x))]
    block, *others = {exact_quotient(tracker.shape(x)[axis], place.outer) for x, place in placed}
    counts = [block and exact_quotient(tracker.shape(x)[axis], block) for x in node.inputs]
    whole = [count for count in counts if isinstance(count, int) and count > 0]
    if tracker.may_lift or others or len(whole) < len(counts):
        raise MixesSamplesError(node, "joins tensors along the batch axis")
    for index, count in enumerate(whole):
        if not tracker.place(node, index):
            plan_spread(tracker, node, index, Place(axis, count))
    tracker.joins.append(node)
    return Place(axis, sum(whole))


def repeated(tracker: Tracker, node: Node, place: Place) -> Place:
    old, new = (tracker.shape(tensor)[place.axis] for tensor in (node.inputs[0], node.outputs[0]))
    if old == new:
        return place
    times = exact_quotient(new, old)
    if tracker.may_lift or not isinstance(times, int) or tracker.follows_batch(node.inputs[1], place.axis):
        raise MixesSamplesError(node, "repeats the batch axis")
    tracker.joins.append(node)
    return Place(place.axis, place.outer * times)


def split(tracker: Tracker, node: Node, place: Place) -> list[Place]:
    lengths = [tracker.shape(y)[place.axis] for y in node.outputs]
    block = _block(tracker, node, place)
    whole = [length for length in lengths if isinstance(length, int) and length and not length % block]
    if len(whole) < len(lengths):
        raise MixesSamplesError(node, "works along the batch axis")
    told = node.input(1)
    if "split" in node.attrs or (told and not all(tracker.follows_batch(told, n) for n in range(len(whole)))):
        tracker.size_repairs.append((node, partial(_as_slices, tracker, node, place.axis, whole)))
    return [Place(place.axis, length // block) for length in whole]


def sliced(tracker: Tracker, node: Node, place: Place, entry: int, count: int) -> Place:
    """`entry` is that of the batch's axis, among the `count` that the node names."""
    block, length = _block(tracker, node, place), tracker.shape(node.inputs[0])[place.axis]
    assert isinstance(length, int)
    *told, step = ((tracker.integers(node, index) or [1] * count)[entry] for index in (1, 2, 4))
    start, end, _ = slice(*told).indices(length)
    if step != 1 or start >= end or start % block or end % block:
        raise MixesSamplesError(node, "picks from the batch axis")
    bounds = {1: start, 2: end}
    baked = [i for i in bounds if told[i - 1] and not tracker.follows_batch(node.inputs[i], entry)]

    def repair() -> None:
        build = tracker.context.edit(node)
        for index, tensor in enumerate(node.inputs[1:], 1):
            if tensor.name and tracker.pinned.dtype(tensor) != "int64":
                node.inputs[index] = build.cast(tensor, "int64")
        for index in baked:
            set_entries(build, node, index, count, {entry: _scaled(tracker, build, bounds[index])})

    if baked:
        tracker.size_repairs.append((node, repair))
    return Place(place.axis, (end - start) // block)


def _block(tracker: Tracker, node: Node, place: Place) -> int:
    length = tracker.shape(node.inputs[0])[place.axis]
    if not isinstance(length, int) or not isinstance(place.outer, int) or place.outer == 1:
        raise MixesSamplesError(
            node, f"{'picks from' if node.op == 'Slice' else 'works along'} the batch axis"
        )
    return length // place.outer


def _scaled(tracker: Tracker, build: Builder, position: int) -> Operand:
    return build.op("Mul", runtime_batch(tracker, build), position // tracker.baked.size) if position else [0]


def _as_slices(tracker: Tracker, node: Node, axis: int, lengths: list[int]) -> None:
    build = tracker.context.edit(node)
    edges = [_scaled(tracker, build, sum(lengths[:index])) for index in range(len(lengths) + 1)]
    parts = [build.op("Slice", node.inputs[0], *edges[n : n + 2], [axis]) for n in range(len(lengths))]
    build.replace(node, *parts)
