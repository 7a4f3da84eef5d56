"""Follow the batch through operators that index a tensor, and make each sample index its own part."""

from functools import partial

import numpy as np

from trtbuild.graph import Builder, Node, Tensor
from trtbuild.passes.batch.joining import axis_of, spread_others
from trtbuild.passes.batch.repairs import runtime_batch
from trtbuild.passes.batch.tracking import LostError, MixesSamplesError, Place, Tracker


def gather(tracker: Tracker, node: Node) -> Place:
    table, indices, axis = tracker.place(node, 0), tracker.place(node, 1), axis_of(tracker, node)
    if indices and (not table or (table.axis == axis and _counts_samples(tracker, node.inputs[1]))):
        return indices.at(axis + indices.axis)
    if indices and table == Place(axis) and _is_one_sample(tracker, node.inputs[1], indices.axis):
        rows = tracker.shape(node.inputs[0])[axis]
        if isinstance(rows, int):
            tracker.spreads.append((node, partial(_offset_rows, tracker, node, indices.axis, rows)))
            return indices.at(axis + indices.axis)
    if not table or indices or table.axis == axis:
        raise MixesSamplesError(node, "picks from the batch axis")
    return table if table.axis < axis else table.at(table.axis + tracker.rank(node.inputs[1]) - 1)


def by_element(tracker: Tracker, node: Node) -> Place:
    """GatherElements and ScatterElements, whose inputs all have one rank."""
    place = next(place for tensor in node.inputs if (place := tracker.places.get(tensor)))
    if axis_of(tracker, node) != place.axis:
        spread_others(tracker, node, range(len(node.inputs)), place)
    elif node.op == "ScatterElements" or tracker.place(node):
        raise MixesSamplesError(node, "indexes the batch axis")
    return place


def gather_nd(tracker: Tracker, node: Node) -> Place:
    table, indices = tracker.place(node, 0), tracker.place(node, 1)
    shared = node.attrs.get("batch_dims", 0)
    if (either := table or indices) and either.axis < shared:
        spread_others(tracker, node, [0, 1], either)
        return either
    if indices and (not table or _counts_samples(tracker, node.inputs[1])):
        return indices
    outer, depth = _layout(tracker, node)
    if table and not indices and table.axis >= shared + depth:
        return table.at(table.axis - shared - depth + outer)
    if table and indices and not shared and _plan_own_coordinates(tracker, node, table.axis, indices.axis):
        return indices
    raise MixesSamplesError(node, "indexes the batch axis with fixed positions")


def scatter_nd(tracker: Tracker, node: Node) -> Place:
    table, indices, updates = (tracker.place(node, index) for index in range(3))
    if table and _counts_samples(tracker, node.inputs[1]):
        if indices and tracker.pinned.static(node.inputs[2]) is not None:
            spread_others(tracker, node, [2], indices)
        return table
    outer, depth = _layout(tracker, node)
    rows = indices or updates
    if not table and rows and rows.axis >= outer:
        table = rows.at(rows.axis - outer + depth)
    if table and table.axis >= depth and not indices:
        among_updates = table.at(table.axis - depth + outer)
        if updates in (None, among_updates):
            spread_others(tracker, node, [0], table)
            spread_others(tracker, node, [2], among_updates)
            return table
    # Exporters write `y[:, a:b] = x` with a coordinate that counts the samples.
    along = rows.axis if rows else 0
    table = table or Place(along)
    if along < outer and _plan_own_coordinates(tracker, node, table.axis, along):
        spread_others(tracker, node, [0], table)
        spread_others(tracker, node, [2], Place(along))
        return table
    raise MixesSamplesError(node, "indexes the batch axis with fixed positions")


def _layout(tracker: Tracker, node: Node) -> tuple[int, int]:
    """How many axes list the coordinates, and how many coordinates each has."""
    *outer, depth = tracker.shape(node.inputs[1])
    if not isinstance(depth, int):
        raise LostError
    return len(outer), depth


def _is_one_sample(tracker: Tracker, tensor: Tensor, axis: int) -> bool:
    return tracker.baked.size == 1 and tracker.shape(tensor)[axis] == 1


def _plan_own_coordinates(tracker: Tracker, node: Node, column: int, along: int) -> bool:
    """Plan to make the coordinate `column` count the samples along an axis of the indices, if that can be."""
    outer, depth = _layout(tracker, node)
    if column >= depth or along >= outer:
        return False
    size = tracker.baked.size
    if tracker.shape(node.inputs[0])[column] != size or tracker.shape(node.inputs[1])[along] != size:
        return False
    if size > 1 and not _differ_only_in_the_sample(tracker, node.inputs[1], column, along):
        return False

    def repair() -> None:
        build, indices = tracker.context.edit(node), node.inputs[1]
        first = indices if size == 1 else build.op("Slice", indices, [0], [1], [along])
        samples = _samples(tracker, build, along, outer + 1)
        node.inputs[1] = build.op("Where", np.arange(depth) == column, samples, first)

    tracker.spreads.append((node, repair))
    return True


def _differ_only_in_the_sample(tracker: Tracker, indices: Tensor, column: int, along: int) -> bool:
    if (values := tracker.values(indices)) is None:
        return False
    own = np.arange(values.shape[-1]) == column
    samples = np.moveaxis(values, along, 0)
    return all(np.array_equal(part, np.where(own, number, samples[0])) for number, part in enumerate(samples))


def _offset_rows(tracker: Tracker, node: Node, along: int, rows: int) -> None:
    build = tracker.context.edit(node)
    starts = build.op("Mul", _samples(tracker, build, along, tracker.rank(node.inputs[1])), rows)
    node.inputs[1] = build.op("Add", build.op("Mod", build.cast(node.inputs[1], np.int64), rows), starts)


def _samples(tracker: Tracker, build: Builder, axis: int, rank: int) -> Tensor:
    """Each sample's number, along one axis of a tensor of this rank."""
    numbers = build.op("Range", 0, build.over_axes("Squeeze", runtime_batch(tracker, build), [0]), 1)
    others = [each for each in range(rank) if each != axis]
    return build.over_axes("Unsqueeze", numbers, others) if others else numbers


def _counts_samples(tracker: Tracker, indices: Tensor) -> bool:
    """Whether the indices are made with a Range over the batch, and so already grow with it."""
    waiting, known = [indices], tracker.counts_samples
    while waiting:
        tensor = waiting[-1]
        node, dtype = tensor.producer, tracker.pinned.dtype(tensor)
        sources = node.inputs if node and dtype is not None and dtype.kind in "iu" else []
        if tensor in known:
            waiting.pop()
        elif node and node.is_op("Range") and tracker.visible_place(tensor):
            known[tensor] = True
        elif missing := [source for source in sources if source not in known]:
            waiting += missing
        else:
            known[tensor] = any(known[source] for source in sources)
    return known[indices]
