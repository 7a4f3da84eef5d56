"""Sequences, which exporters use for Python lists of tensors."""

import dataclasses

from trtbuild.shapes.facts import Fact, elements, is_known
from trtbuild.shapes.reading import UndeterminedError, expect, position
from trtbuild.shapes.rules.branches import any_member
from trtbuild.shapes.rules.layout import joined, pieces
from trtbuild.shapes.rules.sources import INT64
from trtbuild.shapes.site import Rule, RuleSite, replaced
from trtbuild.shapes.symbolic.expr import Size, ceil_div

_MOST_MEMBERS = 1024


def _sequence(items: list[Fact]) -> Fact:
    return Fact(items=tuple(items), is_sequence=True)


def _alike(member: Fact | None) -> Fact:
    return Fact(member=member, is_sequence=True)


def _index(s: RuleSite, index: int, default: int) -> int | None:
    return s.algebra.fixed(s.number(index)) if s.has(index) else default


def _one_member(s: RuleSite) -> Fact:
    """Members may differ in the sizes that are not known, so each use gets unknowns of its own."""
    member = any_member(s, s.fact(0)) or Fact()
    if member.shape is None:
        return dataclasses.replace(member)
    return Fact(
        member.dtype,
        tuple(size if is_known(size) else s.unknown() for size in member.shape),
        from_data=member.from_data,
    )


def _doubt_place(s: RuleSite) -> None:
    s.doubt_unless(0, "uses a place in a list whose length or index is not known")


def split_to_sequence(s: RuleSite) -> Fact:
    sequence = _split(s)
    for member in (*(sequence.items or ()), *filter(None, [sequence.member])):
        member.from_data = s.fact(0).from_data
    return sequence


def _split(s: RuleSite) -> Fact:
    dtype, shape = s.fact(0).dtype, s.shape(0)
    axis = s.axis(len(shape))
    if s.has(1) and s.shape(1):
        lengths = s.sizes(1)
        s.agree(sum(lengths), shape[axis], "cut parts that do not add up to the whole")
        return _sequence(pieces(s, axis, lengths))
    each: Size = s.number(1) if s.has(1) else 1
    s.filled(each, fault="cut parts of no length")
    count = s.algebra.fixed(ceil_div(shape[axis], each)) if s.algebra.high(each) > 0 else None
    if count is None or not 0 <= count <= _MOST_MEMBERS:
        count = None
    if not s.has(1) and not s.attrs.get("keepdims", 1):
        member = Fact(dtype, replaced(shape, axis))
        return _alike(member) if count is None else _sequence([member] * count)
    if count is None:
        return _alike(Fact(dtype, replaced(shape, axis, 1 if each == 1 else s.unknown())))
    return _sequence(pieces(s, axis, [*[each] * (count - 1), shape[axis] - each * (count - 1)][:count]))


def sequence_at(s: RuleSite) -> Fact:
    items, index = s.fact(0).items, _index(s, 1, 0)
    if items is not None and index is not None:
        return dataclasses.replace(items[position(index, len(items))])
    s.run.explain(s.node, "reads from a list whose length or index is not known")
    s.run.give_up(s.node)
    return _one_member(s)


def sequence_insert(s: RuleSite) -> Fact:
    items = s.fact(0).items
    if items is not None and len(items) < _MOST_MEMBERS and (index := _index(s, 2, len(items))) is not None:
        expect(abs(index) <= len(items))
        return _sequence([*items[:index], s.fact(1), *items[index:]])
    if s.has(2):
        _doubt_place(s)
    members = [member for member in (any_member(s, s.fact(0)), s.fact(1)) if member]
    return _alike(any_member(s, _sequence(members)))


def sequence_erase(s: RuleSite) -> Fact:
    items, index = s.fact(0).items, _index(s, 1, -1)
    if items is None or index is None:
        _doubt_place(s)
        return _alike(any_member(s, s.fact(0)))
    index = position(index, len(items))
    return _sequence([*items[:index], *items[index + 1 :]])


def sequence_length(s: RuleSite) -> Fact:
    items = s.fact(0).items
    return Fact(INT64, (), None if items is None else elements([len(items)], ()))


def concat_from_sequence(s: RuleSite) -> Fact:
    items, stack = s.fact(0).items, bool(s.attrs.get("new_axis"))
    parts = list(items) if items else [_one_member(s)]
    shapes = [part.shape for part in parts if part.shape is not None]
    if len(shapes) < len(parts):
        raise UndeterminedError
    axis = s.axis(len(shapes[0]) + stack)
    if stack:
        shapes = [(*shape[:axis], 1, *shape[axis:]) for shape in shapes]
        parts = [Fact(parts[0].dtype, shape) for shape in shapes]
    if items:
        return joined(s, parts, axis)
    s.doubt_unless(0, "joins a list that may be empty, or whose members may differ")
    return Fact(parts[0].dtype, replaced(shapes[0], axis, s.unknown()))


RULES: dict[str, Rule] = {
    "ConcatFromSequence": concat_from_sequence,
    "SequenceAt": sequence_at,
    "SequenceConstruct": lambda s: _sequence([fact for fact in s.inputs if fact]),
    "SequenceEmpty": lambda s: _sequence([]),
    "SequenceErase": sequence_erase,
    "SequenceInsert": sequence_insert,
    "SequenceLength": sequence_length,
    "SplitToSequence": split_to_sequence,
}
