"""The operators at which the data first decides a size."""

import math

import numpy as np

from trtbuild.graph import Node, Tensor
from trtbuild.passes.bounding.aligning import Operands
from trtbuild.passes.bounding.padded import Length, Padded
from trtbuild.passes.bounding.step import Made, Rule, Step, picked
from trtbuild.passes.nonzero.uniform import coordinates
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.rewiring import axes_of, integers, steps_by_one
from trtbuild.rewrite.suppression import suppress
from trtbuild.rewrite.terms import BOOL, FLOAT, INT32, INT64, Size, Term, extremes, product

_MOST_COLUMNS = 64  # by which Unique sorts rows, each with a TopK


def _total(hits: Term) -> Term:
    return hits.to(INT32).reduce("Sum", [0]).to(INT64)


def _positions(step: Step, hits: Term, size: Size, room: int) -> Term:
    """Where the first `room` true entries of a vector are. The false ones all go to place 0, which is cut."""
    ones = hits.to(INT32)
    turns = (ones.op("CumSum", 0) * ones).to(INT64)
    places = step.term(0).expand(size + room + 1).op("ScatterElements", turns, step.arange(size), axis=0)
    return places.slice(0, 1, room + 1)


def _most_elements(step: Step, index: int = 0) -> int:
    return math.prod(step.longest(axis, index) for axis in range(step.rank(index)))


def non_zero(step: Step) -> Made:
    if not step.rank():
        raise DeclinedError("its input is a scalar")
    x = step.cleared(Padded(step.input().to(BOOL), step.lengths()), step.rank())
    hits = x.reshape(-1)
    length = step.new_length(1, _total(hits), _most_elements(step), is_loose=True)
    flat = _positions(step, hits, product(step.sizes()), length.room)
    found = coordinates(step.builder, flat.tensor, x.tensor, step.rank())
    return Padded(Term(step.builder, found, INT64), {1: length})


def _along_its_axis(step: Step) -> tuple[Term, int, Length, Size]:
    """For Compress and Unique: the input, flat if no axis is named; the axis; its length and its size."""
    if "axis" in step.attrs or step.rank() == 1:
        axis = step.axis(step.attrs.get("axis", 0))
        return step.input(), axis, step.as_length(axis), step.size(axis)
    if step.lengths().keys() - {0}:
        raise DeclinedError("it flattens an inner axis whose size the data decides")
    count = step.term(product([step.count(axis) for axis in range(step.rank())]))
    return step.input().reshape(-1), 0, Length(count, _most_elements(step)), product(step.sizes())


def compress(step: Step) -> Made:
    x, axis, whole, size = _along_its_axis(step)
    hits = step.masked(1) & (step.arange(step.size(0, 1)) < whole.count)
    length = step.new_length(axis, _total(hits), min(whole.room, step.longest(0, 1)), is_loose=True)
    kept = picked(x, _positions(step, hits, step.size(0, 1), length.room), axis, size)
    return Padded(kept, {**(step.lengths() if "axis" in step.attrs else {}), axis: length})


def _rising(keys: Term, length: Length, step: Step) -> Term:
    """The stable order of a vector, with what is not valid last."""
    keys = step.cleared(Padded(keys, {0: length}), 1, extremes(keys.dtype)[1])
    made = step.builder.node("TopK", [keys.tensor, [length.room]], 2, axis=0, largest=0)
    return Term(step.builder, made.outputs[1], INT64)


def unique(step: Step) -> Made:
    x, axis, whole, size = _along_its_axis(step)
    others = [step.fixed(each) for each in range(step.rank()) if each != axis] if "axis" in step.attrs else []
    width = math.prod(each or _MOST_COLUMNS + 1 for each in others)
    if width > _MOST_COLUMNS or (others and step.lengths().keys() - {axis}):
        raise DeclinedError(f"its rows are not fixed at {_MOST_COLUMNS} values or fewer")
    x = step.refitted(x, axis, size, whole.room)
    rows = x.transpose(axis, *(each for each in range(len(others) + 1) if each != axis)).reshape(-1, width)
    rows = rows.to(INT32) if rows.dtype.kind in "iub" and rows.dtype.itemsize < 4 else rows
    order = places = step.arange(whole.room)
    for column in reversed(range(width)):
        order = order.take(_rising(rows.take(column, 1).take(order), whole, step))
    rows = rows.take(order)
    differs = (~rows.equals(rows.take((places - 1).at_least(0)))).to(INT32).reduce("Max", [1]) > 0
    is_first = (differs | places.equals(0)) & (places < whole.count)
    length = step.new_length(axis, _total(is_first), whole.room, is_loose=True)
    starts = _positions(step, is_first, whole.room, length.room + 1)
    starts = starts.where(step.arange(length.room + 1) < length.count, whole.count)
    counts = starts.slice(0, 1) - starts.slice(0, 0, -1)
    firsts = picked(order, starts.slice(0, 0, -1), 0, whole.room)
    groups = is_first.to(INT32).op("CumSum", 0).to(INT64) - 1
    if not step.attrs.get("sorted", 1):
        turn = _rising(firsts, length, step)
        renumbered = turn.op("ScatterElements", turn, step.arange(length.room), axis=0)
        firsts, counts, groups = (
            firsts.take(turn),
            counts.take(turn),
            picked(renumbered, groups, 0, length.room),
        )
    inverse = groups.op("ScatterElements", order, groups, axis=0)
    return [
        Padded(x.take(firsts, axis), {axis: length}),
        Padded(firsts, {0: length}),
        Padded(inverse, {0: whole}),
        Padded(counts, {0: length}),
    ]


def non_max_suppression(step: Step) -> Made:
    step.only_padded(0, 1)
    if step.lengths().keys() - {1} or step.lengths(1).keys() - {2}:
        raise DeclinedError("the data decides its number of images or of classes")
    operands = Operands(step)
    boxes_length = operands.align([(0, 1), (1, 2)])
    scores = operands[1].to(FLOAT)
    alive = scores > step.input(4).reshape() if step.has(4) else scores.equals(scores)
    alive = alive & step.valid(boxes_length, 2, 3) if boxes_length else alive
    among = boxes_length.room if boxes_length else step.longest(1)
    lists = step.longest(0, 1) * step.longest(1, 1)
    asked = step.entries(2)[0] if step.has(2) else None
    limit = step.term(asked.value if asked else 0).at_least(0)
    each = min(among, step.data.most(asked.symbolic) or among) if asked and not asked.is_data else among
    is_loose = each == among
    if lists == 1 and (read := _rows_read(step, step.node.outputs[0])) is not None:
        each, limit, is_loose = min(each, read), limit.at_most(read), is_loose and read >= among
    per_list = max(min(each, step.room_for(0, lists * each, is_loose=is_loose) or each), 1)
    overlap = step.input(3).reshape() if step.has(3) else step.term(0, FLOAT)
    order, counts = suppress(_corners(step, operands[0].to(FLOAT)), scores, alive, overlap, limit, per_list)
    length = step.new_length(0, counts.reduce("Sum", [0, 1]), lists * each, is_loose=is_loose)
    if lists == 1:
        zeros = step.term(np.zeros((length.room, 2)))
        return Padded(zeros.op("Concat", order.reshape(-1, 1).slice(0, 0, length.room), axis=1), {0: length})
    hits = (step.arange(per_list) < counts.trailing(1)).reshape(-1)
    classes = step.size(1, 1)
    places = _positions(step, hits, step.size(0, 1) * classes * per_list, length.room).trailing(1)
    row = places // per_list
    found = (row // classes).op("Concat", row % classes, order.reshape(-1).take(places), axis=1)
    return Padded(found, {0: length})


def _corners(step: Step, boxes: Term) -> Term:
    first, second = boxes.slice(2, 0, 2), boxes.slice(2, 2, 4)
    if step.attrs.get("center_point_box"):
        return (first - second / 2).op("Concat", first + second / 2, axis=2)
    return first.at_most(second).op("Concat", first.at_least(second), axis=2)


def _rows_read(step: Step, tensor: Tensor) -> int | None:
    """How many rows are used, if every path leads to a Slice of the first ones, as in `keep[:100]`."""
    owner = tensor.inputs[0].owner
    found = [_rows_read_by(step, reader, tensor) for reader in tensor.consumers]
    for place in [place for place, output in enumerate(owner.outputs) if output is tensor]:
        holder = next((node for node in step.context.nodes("If") if owner in node.bodies), None)
        found.append(holder and _rows_read(step, holder.outputs[place]))
    return None if None in found else max(filter(None, found), default=None)


def _rows_read_by(step: Step, reader: Node, tensor: Tensor) -> int | None:
    if reader.domain or reader.inputs[0] is not tensor:
        return None
    if reader.op == "Slice" and (reader.input(3) is None or integers(reader.input(3)) == [0]):
        ends = integers(reader.input(2)) or [0]
        is_a_start = integers(reader.input(1)) == [0] and steps_by_one(reader)
        return ends[0] if is_a_start and ends[0] > 0 else None
    keeps_rows = (
        reader.op in ("Cast", "Identity")
        or (reader.op == "Gather" and reader.attrs.get("axis") == 1)
        or (reader.op == "Slice" and integers(reader.input(3)) == [1])
        or (reader.op == "Squeeze" and axes_of(reader) in ([1], [-1]))
    )
    return _rows_read(step, reader.outputs[0]) if keeps_rows else None


RULES: dict[str, Rule] = {
    "Compress": compress,
    "NonMaxSuppression": non_max_suppression,
    "NonZero": non_zero,
    "Unique": unique,
}
