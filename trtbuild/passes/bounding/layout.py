"""Operators that give a tensor another shape, or join tensors."""

import math

from trtbuild.graph.axes import axis_map
from trtbuild.passes.bounding.aligning import Operands
from trtbuild.passes.bounding.arithmetic import repeated
from trtbuild.passes.bounding.padded import Extent, Length, Padded, count_of, lengths_among, room_of
from trtbuild.passes.bounding.step import Made, Rule, Step, picked
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.rewiring import axes_of
from trtbuild.rewrite.terms import INT64, Size, Term, product
from trtbuild.shapes.facts import is_known
from trtbuild.shapes.symbolic import expr


def shape(step: Step) -> Made:
    counts = [count_of(extent) for extent in step.extents()]
    if step.node.op == "Size":
        return Padded(step.term(product(counts)))
    return Padded(vector(step, counts[step.attrs.get("start") : step.attrs.get("end")]))


def vector(step: Step, sizes: list[Size]) -> Term:
    return Term(step.builder, step.builder.tensor(step.term(0).vector(sizes)), INT64)


def move_axes(step: Step) -> Made:
    named = [] if step.node.op == "Transpose" else axes_of(step.node)
    if step.node.op != "Transpose" and not named:
        raise DeclinedError("it does not name its axes")
    if (axes := axis_map(step.node, step.rank(), step.context.model.opset, named or ())) is None:
        raise DeclinedError("its axes do not fit its input")
    x, lengths = step.input(), step.lengths()
    for axis in lengths.keys() & set(axes.touched):  # squeezed, so the source has one entry there
        x = x.slice(axis, 0, 1)
    moved = {new: lengths[old] for new, old in enumerate(axes.origins) if old is not None and old in lengths}
    return repeated(step, [x, *step.inputs()[1:]], moved)


def flatten(step: Step) -> Made:
    axis, extents = step.attrs.get("axis", 1), step.extents()
    parts = [list(range(step.rank())[part]) for part in (slice(axis), slice(axis, None))]
    return _reshaped(
        step,
        [
            step.new_extent(place, _count(extents, axes), math.prod(map(step.longest, axes)))
            if step.lengths().keys() & set(axes)
            else _count(extents, axes)
            for place, axes in enumerate(parts)
        ],
    )


def _count(extents: list[Extent], axes: list[int]) -> Size:
    return product([count_of(extents[axis]) for axis in axes])


def reshape(step: Step) -> Made:
    wanted: dict[int, Extent] = {}
    entries, whole = step.entries(1), math.prod(step.longest(axis) for axis in range(step.rank()))
    for axis, entry in enumerate(entries):
        if entry.symbolic == 0 and not step.attrs.get("allowzero"):
            wanted[axis] = step.extent(axis)
        elif entry.symbolic != -1:
            if entry.is_data and step.data.least(entry.symbolic) < 0 and step.result_size(axis) is None:
                raise DeclinedError("the data may make one of its sizes -1")
            wanted[axis] = step.new_extent(axis, entry.value, whole) if entry.is_data else entry.value
    for axis in set(range(len(entries))) - wanted.keys():
        others = step.term(product([count_of(extent) for extent in wanted.values()])).at_least(1)
        fixed = math.prod(size for size in wanted.values() if isinstance(size, int))
        count = step.term(_count(step.extents(), list(range(step.rank())))) // others
        wanted[axis] = step.new_extent(axis, count, whole // max(fixed, 1))
    return _reshaped(step, [wanted[axis] for axis in range(len(entries))])


def _reshaped(step: Step, wanted: list[Extent]) -> Padded:
    lengths, rooms = lengths_among(wanted), [room_of(extent) for extent in wanted]
    x = _in_place(step, lengths)
    return Padded(_gathered(step, wanted) if x is None else x.reshape(*rooms), lengths)


def _in_place(step: Step, lengths: dict[int, Length]) -> Term | None:
    """The input with rooms that a plain Reshape takes, if that leaves each valid entry where it belongs."""
    x, old, new = step.input(), step.data.shape(step.tensor(0)), step.data.shape(step.node.outputs[0])
    if old is None or new is None or len(lengths) != len(step.lengths()):
        return None
    pairs = list(zip(sorted(step.lengths()), sorted(lengths), strict=True))
    for before, after in pairs:
        room = step.lengths()[before].room
        if expr.product(old[:before]) != expr.product(new[:after]):
            return None
        if old[before] == new[after] and not is_known(old[before]):
            x = step.refitted(x, before, room, lengths[after].room)
            continue
        inner = [expr.product(sizes) for sizes in (old[before + 1 :], new[after + 1 :])]
        if len(pairs) > 1 or not (isinstance(inner[0], int) and isinstance(inner[1], int) and inner[0]):
            return None
        if lengths[after].room * inner[1] % inner[0]:
            return None
        x = step.refitted(x, before, room, lengths[after].room * inner[1] // inner[0])
    return x


def _gathered(step: Step, wanted: list[Extent]) -> Term:
    """Number the result's entries as the source would, and find each in the padded input."""
    number = step.term(0)
    for axis, extent in enumerate(wanted):
        number = number * count_of(extent) + step.arange(room_of(extent)).trailing(len(wanted) - 1 - axis)
    place, stride = step.term(0), step.term(1)
    for extent in reversed(step.extents()):
        count = step.term(count_of(extent)).at_least(1)
        outer = number // count
        place, number, stride = place + (number - outer * count) * stride, outer, stride * room_of(extent)
    return picked(step.input().reshape(-1), place, 0, stride)


def concat(step: Step) -> Made:
    operands, axis = Operands(step), step.axis(step.required("axis"))
    parts = list(operands.terms)
    shared = {each: operands.align([(i, each) for i in parts]) for each in range(step.rank()) if each != axis}
    lengths = {each: length for each, length in shared.items() if length}
    (joined,) = step.again(operands.all())
    if not any(axis in step.lengths(index) for index in parts):
        return Padded(joined, lengths)
    room = sum(step.longest(axis, index) for index in parts)
    total = step.term(0)
    positions = places = step.arange(room)
    for index in parts:
        total = total + step.count(axis, index)
        if index != parts[-1] and (length := step.lengths(index).get(axis)):
            places = places.where(positions < total, places + (length.room - length.count))
    sizes = [step.size(axis, index) for index in parts]
    if places is not positions or not all(isinstance(size, int) for size in sizes):
        joined = picked(joined, places, axis, sum(sizes[1:], sizes[0]))
    return Padded(joined, lengths | {axis: Length(total, room)})


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Shape", "Size"), shape),
    **dict.fromkeys(("Squeeze", "Transpose", "Unsqueeze"), move_axes),
    "Concat": concat,
    "Flatten": flatten,
    "Reshape": reshape,
}
