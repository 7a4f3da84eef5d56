"""Operators that are told a size: they make, cut, repeat or extend an axis."""

import numpy as np

from trtbuild.passes.bounding.arithmetic import repeated
from trtbuild.passes.bounding.layout import vector
from trtbuild.passes.bounding.padded import Entry, Extent, Length, Padded, lengths_among, room_of
from trtbuild.passes.bounding.step import Made, Rule, Step, either, picked
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.terms import INT64, Size, Term
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE


def range_(step: Step) -> Made:
    start, limit, delta = (step.input(index).reshape() for index in range(3))
    if start.dtype.kind == "f":
        count = ((limit - start) / delta).op("Ceil").at_most(LARGEST_SIZE // 2).to(INT64)
    else:
        sign = delta.like(1).where(delta > 0, -1)
        count = (((limit - start + delta) * sign - 1) // (delta * sign).at_least(1)).to(INT64)
    extent = step.new_extent(0, count.at_least(0))
    return Padded(start + step.arange(room_of(extent)).cast(start.dtype) * delta, lengths_among([extent]))


def _told(step: Step, axis: int, entry: Entry) -> Extent:
    return step.new_extent(axis, entry.value) if entry.is_data else entry.value


def constant_of_shape(step: Step) -> Made:
    extents = [_told(step, axis, entry) for axis, entry in enumerate(step.entries(0))]
    return repeated(step, [vector(step, [room_of(extent) for extent in extents])], lengths_among(extents))


def expand(step: Step) -> Made:
    entries, x = step.entries(1), step.input()
    rank = max(step.rank(), len(entries))
    entries = [Entry(1, 1)] * (rank - len(entries)) + entries
    extents: list[Extent] = []
    for axis, entry in enumerate(entries):
        own = axis - rank + step.rank()
        length = step.lengths().get(own)
        if own < 0 or step.symbolic(own) == 1 or not (length or entry.is_data):
            extents.append(_told(step, axis, entry))
        elif length and entry.symbolic is not None and entry.symbolic in (1, step.symbolic(own)):
            extents.append(length)
        else:
            count = step.count(own)
            extents.append(
                extent := step.new_extent(axis, step.term(entry.value).where(count.equals(1), count))
            )
            x = picked(x, step.arange(room_of(extent)).at_most(count - 1), own, step.size(own))
    return Padded(x.expand(*map(room_of, extents)), lengths_among(extents))


def tile(step: Step) -> Made:
    x, lengths, repeats = step.input(), {}, []
    for axis, entry in enumerate(step.entries(1)):
        length = step.lengths().get(axis)
        repeats.append(1 if length or entry.is_data else entry.value)
        if length and entry.symbolic == 1:
            lengths[axis] = length
        elif length or entry.is_data:
            most = step.longest(axis) * entry.value if isinstance(entry.value, int) else None
            lengths[axis] = new = step.new_length(axis, step.count(axis) * entry.value, most)
            x = picked(x, step.arange(new.room) % step.count(axis).at_least(1), axis, step.size(axis))
    return Padded(x.op("Tile", x.vector(repeats)), lengths)


def _setting(step: Step, index: int, default: list[int]) -> list[int]:
    return step.constant(index).reshape(-1).tolist() if step.has(index) else default


def slice_(step: Step) -> Made:
    starts, ends = step.entries(1), step.entries(2)
    axes, strides = _setting(step, 3, list(range(len(starts)))), _setting(step, 4, [1] * len(starts))
    x, lengths = step.input(), dict(step.lengths())
    for given, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        axis = step.axis(given)
        if not (axis in lengths or start.is_data or end.is_data):
            x = x.op("Slice", x.vector([start.value]), x.vector([end.value]), [axis], [stride])
            continue
        size, backwards = step.count(axis), stride < 0
        first = _position(step, start, size, 0, size - backwards)
        last = _position(step, end, size, -backwards, size - backwards)
        count = (((first - last if backwards else last - first) + (abs(stride) - 1)) // abs(stride)).at_least(
            0
        )
        count = count.at_most(size)  # going backwards through nothing
        lengths[axis] = length = step.new_length(axis, count, _most_sliced(step, axis, start, end, stride))
        if start.symbolic == 0 and stride == 1:
            x = step.refitted(x, axis, step.size(axis), length.room)
        else:
            x = picked(x, first + step.arange(length.room) * stride, axis, step.size(axis))
    return Padded(x, lengths)


def _position(step: Step, entry: Entry, size: Term, low: Size, high: Size) -> Term:
    value = entry.value
    value = step.term(max(-LARGEST_SIZE, min(value, LARGEST_SIZE)) if isinstance(value, int) else value)
    return (value + size).where(value < 0, value).at_most(high).at_least(low)


def _most_sliced(step: Step, axis: int, start: Entry, end: Entry, stride: int) -> int:
    most = step.longest(axis)
    are_from_the_front = min(step.data.least(each.symbolic) for each in (start, end)) >= 0
    if stride > 0 and are_from_the_front and not step.whole.is_assuming:
        assert start.symbolic is not None and end.symbolic is not None
        most = min(most, step.data.most(end.symbolic - start.symbolic) or most)
    return -(-most // abs(stride))


def split(step: Step) -> Made:
    axis, parts = step.axis(step.attrs.get("axis", 0)), len(step.node.outputs)
    entries = step.entries(1) if step.has(1) else []
    if axis not in step.lengths() and not any(entry.is_data for entry in entries):
        given = vector(step, [entry.value for entry in entries]) if entries else None
        return repeated(step, [step.input(), given], dict(step.lengths()))
    size, room = step.count(axis), step.longest(axis)
    results, start = [], step.term(0)
    for part in range(parts):
        count = step.term(entries[part].value) if entries else ((size + (parts - 1)) // parts)
        length = Length(count.at_most(size - start), room)
        x = picked(step.input(), start + step.arange(room), axis, step.size(axis))
        results.append(Padded(x, {**step.lengths(), axis: length}))
        start = start + length.count
    return results


def pad(step: Step) -> Made:
    entries, mode, rank = step.entries(1), step.attrs.get("mode", "constant"), step.rank()
    axes = [step.axis(axis) for axis in _setting(step, 3, list(range(rank)))]
    x, lengths = step.input(), dict(step.lengths())
    fill = step.input(2).reshape() if step.has(2) else x.like(0)
    plain: list[Size] = [0] * (2 * rank)
    for axis, before, after in zip(axes, entries, entries[len(axes) :], strict=False):
        if before.symbolic == 0 == after.symbolic or not (axis in lengths or before.is_data or after.is_data):
            plain[axis], plain[rank + axis] = before.value, after.value
            continue
        size, added = step.count(axis), before.value + after.value
        extent = step.new_extent(
            axis, size + added, step.longest(axis) + added if isinstance(added, int) else None
        )
        lengths = {**{k: v for k, v in lengths.items() if k != axis}, **lengths_among([0] * axis + [extent])}
        positions = step.arange(room_of(extent)) - before.value
        x = picked(x, _folded(positions, size, mode), axis, step.size(axis))
        if mode == "constant":
            x = either(positions.indexes(size).trailing(rank - 1 - axis), x, fill)
    if any(isinstance(amount, Term) or amount for amount in plain):
        x = x.op("Pad", x.vector(plain), fill, mode=mode)
    return Padded(x, lengths)


def _folded(positions: Term, size: Term, mode: str) -> Term:
    if mode == "reflect":
        return size - 1 - (size - 1 - positions.op("Abs")).op("Abs")
    if mode == "wrap":
        return positions % size.at_least(1)
    return positions.at_most(size - 1)


def resize(step: Step) -> Made:
    """Along such an axis, only by repeating each entry."""
    step.only_padded(0)
    step.refuse(attrs=["axes"])
    lengths = dict(step.lengths())
    if step.has(3):
        entries = step.entries(3)
        for axis, entry in enumerate(entries):
            is_kept = entry.symbolic is not None and entry.symbolic == step.symbolic(axis)
            if (entry.is_data or axis in lengths) and not (is_kept and axis in lengths):
                raise DeclinedError("the data decides the size that it resizes from or to")
        sizes = [lengths[axis].room if axis in lengths else x.value for axis, x in enumerate(entries)]
        return repeated(step, [*step.inputs()[:3], vector(step, sizes)], lengths)
    sampling = (step.attrs.get("coordinate_transformation_mode"), step.attrs.get("nearest_mode"))
    repeats = step.attrs.get("mode", "nearest") == "nearest" and sampling == ("asymmetric", "floor")
    for axis, scale in enumerate(step.constant(2).tolist()):
        if axis in lengths and scale != 1:
            if not repeats or scale != int(scale):
                raise DeclinedError("it interpolates along an axis whose size the data decides")
            lengths[axis] = Length(lengths[axis].count * int(scale), lengths[axis].room * int(scale))
    return repeated(step, step.inputs(), lengths)


def one_hot(step: Step) -> Made:
    step.only_padded(0)
    axis = step.attrs.get("axis", -1) % (step.rank() + 1)
    depth = _told(step, axis, step.entries(1)[0])
    if isinstance(depth, Length):
        positions = step.input().to(INT64)
        x = (positions + depth.count).where(positions < 0, positions)
    else:
        x = step.input()
    lengths = {own + (own >= axis): length for own, length in step.lengths().items()}
    lengths |= lengths_among([0] * axis + [depth])
    return repeated(step, [x, step.term(room_of(depth)), step.input(2)], lengths)


def windows(step: Step) -> Made:
    """Beyond a count it meets what it would pad with."""
    step.only_padded(0)
    step.refuse(outputs=[1])
    op, lengths, sides = step.node.op, dict(step.lengths()), step.rank() - 2
    if 1 in lengths:
        raise DeclinedError("the data decides its number of channels")
    spatial = [axis for axis in lengths if axis > 1]
    pads = step.attrs.get("pads", [0] * 2 * sides)
    if spatial:
        step.refuse(attrs=["ceil_mode", "output_shape"])
        if op == "AveragePool" and any(pads) and not step.attrs.get("count_include_pad"):
            raise DeclinedError("it leaves its padding out of its means")
    for axis in spatial:
        stride, dilation = (step.attrs.get(name, [1] * sides)[axis - 2] for name in ("strides", "dilations"))
        kernel = step.attrs.get("kernel_shape") or step.sizes(1)[2:]
        span = (kernel[axis - 2] - 1) * dilation + 1 - pads[axis - 2] - pads[sides + axis - 2]
        if step.attrs.get("auto_pad", "").startswith("SAME"):
            if stride != 1 or op == "AveragePool":
                raise DeclinedError("its padding follows a size that the data decides")
            continue
        old = lengths[axis]
        if op == "ConvTranspose":
            more = span - stride + step.attrs.get("output_padding", [0] * sides)[axis - 2]
            lengths[axis] = Length(old.count * stride + more, old.room * stride + more)
        elif (span, stride) != (1, 1):
            if old.room < span:
                raise DeclinedError("its window is longer than the bound")
            lengths[axis] = Length((old.count + (stride - span)) // stride, (old.room - span) // stride + 1)
    x = step.masked(0, -np.inf if op == "MaxPool" else 0, spatial)
    return repeated(step, [x, *step.inputs()[1:]], lengths)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool"), windows),
    "ConstantOfShape": constant_of_shape,
    "Expand": expand,
    "OneHot": one_hot,
    "Pad": pad,
    "Range": range_,
    "Resize": resize,
    "Slice": slice_,
    "Split": split,
    "Tile": tile,
}
