"""Follow the batch through operators that are told a size, and plan to change the size that they are told."""

from collections.abc import Sequence
from functools import partial

from trtbuild.graph import Node, Operand
from trtbuild.passes.batch import blocks
from trtbuild.passes.batch.repairs import runtime_batch, set_entries
from trtbuild.passes.batch.tracking import LostError, MixesSamplesError, Place, Size, Tracker
from trtbuild.shapes.symbolic.expr import exact_quotient, product

_TO_THE_END = (1 << 31) - 1


def reshape(tracker: Tracker, node: Node, place: Place) -> Place:
    old, new = tracker.shape(node.inputs[0]), tracker.shape(node.outputs[0])
    landed = _landing(tracker, node, old, new, place)
    target = tracker.pinned.value(node.inputs[1])
    if target is None:
        raise LostError
    told = list(target.flat)
    copies_batch = told[landed.axis] == 0 and landed.axis == place.axis
    if told[landed.axis] == -1 or copies_batch or tracker.follows_batch(node.inputs[1], landed.axis):
        return landed
    tracker.size_repairs.append((node, partial(_free_target, tracker, node, landed.axis, told, new)))
    return landed


def _landing(tracker: Tracker, node: Node, old: Sequence[Size], new: Sequence[Size], place: Place) -> Place:
    """The output axis that holds the batch, by how many elements come before it."""
    before, size = product(old[: place.axis]) * place.outer, tracker.baked.size
    fits = [
        Place(axis, outer)
        for axis in range(len(new))
        if (outer := exact_quotient(before, product(new[:axis]))) is not None
        and exact_quotient(new[axis], outer * size) is not None
    ]
    if not fits:
        raise MixesSamplesError(node, "lays the samples out across several axes, or none")
    if (chosen := tracker.chosen.get(node)) and chosen in fits:
        return chosen
    if len(fits) > 1:
        tracker.alternatives[node] = fits
    # A batch of 1 fits either side of a boundary, and any axis of 1 there. Keep its position among those.
    if alone := [fit for fit in fits if new[fit.axis] == size]:
        ones_before = next((n for n, dim in enumerate(reversed(old[: place.axis])) if dim != 1), place.axis)
        return alone[min(ones_before, len(alone) - 1)]
    following = fits[-1].axis
    keeps_next_axis = old[place.axis] == size and list(old[place.axis + 1 : place.axis + 2]) == [
        new[following]
    ]
    return fits[0] if following == len(new) - 1 or keeps_next_axis else fits[-1]


def _free_target(tracker: Tracker, node: Node, axis: int, told: list[object], new: Sequence[Size]) -> None:
    build = tracker.context.edit(node)
    entries: dict[int, Operand] = {axis: -1}
    if -1 in told:
        inferred, wanted = new[told.index(-1)], new[axis]
        if isinstance(inferred, int):
            entries[told.index(-1)] = inferred
        else:
            old = wanted if isinstance(wanted, int) else build.op("Gather", node.inputs[1], [axis], axis=0)
            entries[axis] = build.op(
                "Div", build.op("Mul", runtime_batch(tracker, build), old), tracker.baked.size
            )
    set_entries(build, node, 1, len(told), entries)


def flatten(tracker: Tracker, node: Node, place: Place) -> Place:
    old = tracker.shape(node.inputs[0])
    split = node.attrs.get("axis", 1)
    split += len(old) if split < 0 else 0
    if split == place.axis == 0 and old[0] == 1:
        tracker.size_repairs.append((node, lambda: node.attrs.update(axis=1)))
        return place
    start = 0 if place.axis < split else split
    return Place(int(place.axis >= split), product(old[start : place.axis]) * place.outer)


def resize(tracker: Tracker, node: Node, place: Place) -> Place:
    if tracker.shape(node.inputs[0])[place.axis] != tracker.shape(node.outputs[0])[place.axis]:
        raise MixesSamplesError(node, "resizes the batch axis")
    rank = tracker.rank(node.inputs[0])
    axes = [axis % rank for axis in node.attrs.get("axes", range(rank))]
    sizes = node.input(3)
    if sizes is not None and place.axis in axes and not tracker.follows_batch(sizes, axes.index(place.axis)):

        def repair() -> None:
            build = tracker.context.edit(node)
            set_entries(
                build, node, 3, len(axes), {axes.index(place.axis): build.dims(node.inputs[0], [place.axis])}
            )

        tracker.size_repairs.append((node, repair))
    return place


def affine_grid(tracker: Tracker, node: Node, place: Place) -> Place:
    if place.axis:
        raise MixesSamplesError(node, "works across the batch axis")

    def repair() -> None:
        build = tracker.context.edit(node)
        set_entries(build, node, 1, length, {0: build.dims(node.inputs[0], [0])})

    length = tracker.rank(node.outputs[0])
    if not tracker.follows_batch(node.inputs[1], 0):
        tracker.size_repairs.append((node, repair))
    return place


def expand(tracker: Tracker, node: Node, place: Place) -> Place:
    rank = tracker.rank(node.outputs[0])
    axis = place.axis + rank - tracker.rank(node.inputs[0])
    if tracker.shape(node.outputs[0])[axis] != tracker.shape(node.inputs[0])[place.axis]:
        raise MixesSamplesError(node, "stretches the batch axis")
    if (target := tracker.pinned.value(node.inputs[1])) is None:
        raise LostError
    entry = axis - rank + target.size
    if entry >= 0 and target.flat[entry] != 1 and not tracker.follows_batch(node.inputs[1], entry):
        _plan_entry(tracker, node, 1, target.size, entry, 1)
    return place.at(axis)


def slice_(tracker: Tracker, node: Node, place: Place) -> Place:
    rank = tracker.rank(node.inputs[0])
    count = tracker.shape(node.inputs[1])[0]
    if not isinstance(count, int):
        raise LostError
    axes = [axis % rank for axis in tracker.integers(node, 3) or range(count)]
    if place.axis not in axes:
        return place
    entry = axes.index(place.axis)
    old, new = (tracker.shape(tensor)[place.axis] for tensor in (node.inputs[0], node.outputs[0]))
    if old != new:
        return blocks.sliced(tracker, node, place, entry, count)
    if (tracker.integers(node, 4) or [1] * count)[entry] != 1:
        raise MixesSamplesError(node, "picks from the batch axis")
    if not tracker.follows_batch(node.inputs[2], entry):
        starts, ends = tracker.pinned.value(node.inputs[1]), tracker.pinned.value(node.inputs[2])
        if starts is None or ends is None or starts.flat[entry] != 0:
            raise MixesSamplesError(node, "picks from the batch axis")
        if not isinstance(ends.flat[entry], int) or ends.flat[entry] < _TO_THE_END:
            _plan_entry(tracker, node, 2, count, entry, _TO_THE_END)
    return place


def _plan_entry(tracker: Tracker, node: Node, index: int, length: int, entry: int, value: int) -> None:
    repair = partial(set_entries, tracker.context.edit(node), node, index, length, {entry: value})
    tracker.size_repairs.append((node, repair))
