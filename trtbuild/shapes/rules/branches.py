"""If, and what is true of a tensor that is one of two."""

import dataclasses
from collections.abc import Callable

from trtbuild.shapes.facts import Fact, elements
from trtbuild.shapes.reading import expect, paired
from trtbuild.shapes.site import Result, Rule, RuleSite
from trtbuild.shapes.symbolic.expr import Size


def truth(s: RuleSite, fact: Fact) -> Size:
    expect(fact.dtype is None or fact.dtype.kind in "iub")
    item = fact.value.flat[0] if fact.value is not None and fact.value.size == 1 else None
    if item is None:
        return s.unknown(0, 1)
    known = s.algebra.fixed(item)
    return item if known is None else known


def either(s: RuleSite, a: Fact, b: Fact, pick: Callable[[Size, Size], Size], values: bool = False) -> Fact:
    """What is true of both. `pick` stands in for two sizes that differ."""
    from_data = a.from_data or b.from_data
    if a.is_sequence or b.is_sequence:
        return dataclasses.replace(_either_sequence(s, a, b, pick), from_data=from_data)
    result = Fact(
        a.dtype if a.dtype is not None else b.dtype, culprit=a.culprit or b.culprit, from_data=from_data
    )
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return result
    result.shape = tuple(x if x == y else pick(x, y) for x, y in zip(a.shape, b.shape, strict=True))
    if a.value is not None and b.value is not None and a.value.shape == b.value.shape and a.dtype == b.dtype:
        whole = values and a.dtype is not None and a.dtype.kind != "f"
        pairs = zip(a.value.flat, b.value.flat, strict=True)
        items = [x if x == y else pick(x, y) if whole and None not in (x, y) else None for x, y in pairs]
        result.value = elements(items, a.value.shape)
    return result


def any_member(s: RuleSite, sequence: Fact) -> Fact | None:
    """What is true of every member; None if there are none."""
    if sequence.items is None:
        return sequence.member or Fact(culprit=sequence.culprit)
    member = None
    for item in sequence.items:
        member = item if member is None else either(s, member, item, lambda a, b: s.unknown())
    return member


def _either_sequence(s: RuleSite, a: Fact, b: Fact, pick: Callable[[Size, Size], Size]) -> Fact:
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        items = tuple(either(s, x, y, pick) for x, y in zip(a.items, b.items, strict=True))
        return Fact(items=items, is_sequence=True)
    members = tuple(member for side in (a, b) if (member := any_member(s, side)))
    return Fact(member=any_member(s, Fact(items=members)), is_sequence=True)


def if_(s: RuleSite) -> Result:
    s.single(0)
    test = truth(s, s.fact(0))
    with s.run.guarded(test):
        then = s.run.walk(s.body("then_branch"), [])
    with s.run.guarded(s.algebra.negate(test)):
        otherwise = s.run.walk(s.body("else_branch"), [])
    if isinstance(test, int):
        return [dataclasses.replace(fact) for fact in (then if test else otherwise)]
    s.run.explain(s.node, "has branches whose shapes differ")
    pairs = paired(then, otherwise)
    return [either(s, a, b, lambda x, y: s.algebra.select(test, x, y), values=True) for a, b in pairs]


RULES: dict[str, Rule] = {"If": if_}
