"""If, Loop and Scan."""

import dataclasses
from collections.abc import Callable
from typing import Any

from trtbuild.graph import DType, Variable
from trtbuild.shapes.facts import UNKNOWN, Fact, elements
from trtbuild.shapes.rules.elementwise import BOOL
from trtbuild.shapes.rules.sources import INT64
from trtbuild.shapes.site import Result, Rule, Site, UndeterminedError, position, replaced
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbolic.expr import Size, symbols_of

_MOST_ROUNDS = 8
_DEEPEST_REPEATED = 4  # each level of nesting multiplies the rounds


def _test(s: Site, fact: Fact) -> Size:
    item = fact.value.flat[0] if fact.value is not None and fact.value.size == 1 else None
    if item is None:
        return s.unknown(0, 1)
    known = s.algebra.fixed(item)
    return item if known is None else known  # type: ignore[no-any-return]


def either(s: Site, a: Fact, b: Fact, pick: Callable[[Size, Size], Size], values: bool = False) -> Fact:
    """What is true of both. `pick` stands in for two sizes that differ."""
    if a.is_sequence or b.is_sequence:
        return _either_sequence(s, a, b, pick)
    result = Fact(a.dtype if a.dtype is not None else b.dtype, culprit=a.culprit or b.culprit)
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return result
    result.shape = tuple(x if x == y else pick(x, y) for x, y in zip(a.shape, b.shape, strict=True))
    if a.value is not None and b.value is not None and a.value.shape == b.value.shape:
        whole = values and a.dtype is not None and a.dtype.kind != "f"
        pairs = zip(a.value.flat, b.value.flat, strict=True)
        items = [x if x == y else pick(x, y) if whole and None not in (x, y) else None for x, y in pairs]
        result.value = elements(items, a.value.shape)
    return result


def any_member(s: Site, sequence: Fact) -> Fact | None:
    """What is true of every member; None if there are none."""
    if sequence.items is None:
        return sequence.member or Fact(culprit=sequence.culprit)
    member = None
    for item in sequence.items:
        member = item if member is None else either(s, member, item, lambda a, b: s.unknown())
    return member


def _either_sequence(s: Site, a: Fact, b: Fact, pick: Callable[[Size, Size], Size]) -> Fact:
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        items = tuple(either(s, x, y, pick) for x, y in zip(a.items, b.items, strict=True))
        return Fact(items=items, is_sequence=True)
    members = tuple(member for side in (a, b) if (member := any_member(s, side)))
    return Fact(member=any_member(s, Fact(items=members)), is_sequence=True)


def if_(s: Site) -> Result:
    test = _test(s, s.fact(0))
    with s.run.guarded(test):
        then = s.run.walk(s.attrs["then_branch"], [])
    with s.run.guarded(s.algebra.negate(test)):
        otherwise = s.run.walk(s.attrs["else_branch"], [])
    if isinstance(test, int):
        return [dataclasses.replace(fact) for fact in (then if test else otherwise)]
    s.run.explain(s.node, "has branches whose shapes differ")
    pairs = zip(then, otherwise, strict=True)
    return [either(s, a, b, lambda x, y: s.algebra.select(test, x, y), values=True) for a, b in pairs]


def _outline(fact: Fact, vague: Callable[[Any], bool]) -> Any:
    """A fact in a form that compares, with None for each part that is `vague`."""
    sizes, items = (None if part is None else [None if vague(x) else x for x in part] for part in (
        fact.shape, None if fact.value is None else fact.value.flat))  # fmt: skip
    inner = [_outline(each, vague) for each in (fact.items or ()) + ((fact.member,) if fact.member else ())]
    return sizes, items, inner, fact.items is None


def _settle(s: Site, carried: list[Fact], step: Callable[[list[Fact]], list[Fact]]) -> list[Fact]:
    """Facts about the carried tensors that hold at every iteration."""
    since = len(s.run.origins)

    def vague(size: Any) -> bool:
        return _arose_since(size, since)

    def widened(a: Size, b: Size) -> Size:
        return s.unknown()

    for _ in range(_MOST_ROUNDS if s.run.depth < _DEEPEST_REPEATED else 0):
        with s.run.guarded(0):
            after = step(carried)
        merged = [either(s, a, b, widened) for a, b in zip(carried, after, strict=True)]
        if [_outline(fact, vague) for fact in merged] == [_outline(fact, vague) for fact in carried]:
            return merged
        carried = merged
    return [Fact(fact.dtype, is_sequence=fact.is_sequence, culprit=s.node) for fact in carried]


def _arose_since(size: Any, since: int) -> bool:
    return any(name[0] == UNKNOWN and int(name[1:]) >= since for name in symbols_of(size))


def _outside(s: Site, fact: Fact, since: int) -> Fact:
    """A fact of the body without the unknowns that belong to one iteration."""
    if fact.shape is None:
        return dataclasses.replace(fact)
    return Fact(fact.dtype, tuple(s.unknown() if _arose_since(size, since) else size for size in fact.shape))


def _stacked(fact: Fact, count: Size, axis: int = 0) -> Fact:
    if fact.shape is None:
        return fact
    axis = position(axis, len(fact.shape) + 1)
    return Fact(fact.dtype, (*fact.shape[:axis], count, *fact.shape[axis:]))


def _scalar(tensor: Variable, dtype: DType, item: Size) -> Fact:
    """Runtimes hand the body its counter and its condition in the rank that it declares."""
    rank = len(tensor.shape) if tensor.shape is not None else 0
    return Fact(dtype, (1,) * rank, elements([item], (1,) * rank))


def loop(s: Site) -> Result:
    body, algebra, since = s.attrs["body"], s.algebra, len(s.run.origins)
    s.run.explain(s.node, "changes sizes from one iteration to the next, or stops when the data says so")
    limit = algebra.maximum(s.sizes(0, 1)[0], 0) if s.has(0) else LARGEST_SIZE
    starts = _test(s, s.fact(1)) if s.has(1) else 1
    # Written so that the bounds see that it stays below a limit which is itself an expression.
    counter = algebra.minimum(s.unknown(0, LARGEST_SIZE - 1), algebra.maximum(limit - 1, 0))
    head = [_scalar(body.inputs[0], INT64, counter), _scalar(body.inputs[1], BOOL, 1)]
    initial = [s.fact(index) for index in range(2, len(s.inputs))]
    carried = _settle(s, initial, lambda facts: s.run.walk(body, head + facts)[1 : 1 + len(facts)])
    runs = algebra.all_of(starts, algebra.at_least(limit, 1))
    with s.run.guarded(runs):
        goes_on, *results = s.run.walk(body, head + carried)
    full = not s.has(1) or _test(s, goes_on) == 1
    count = algebra.select(starts, limit, 0) if full and limit != LARGEST_SIZE else s.unknown()
    finals = results[: len(carried)] if runs == 1 else carried
    stacks = [_outside(s, fact, since) for fact in results[len(carried) :]]
    return [*(_outside(s, fact, since) for fact in finals), *(_stacked(fact, count) for fact in stacks)]


def scan(s: Site) -> Result:
    if s.opset < 9:
        raise UndeterminedError
    body, since = s.attrs["body"], len(s.run.origins)
    states = len(s.inputs) - s.attrs["num_scan_inputs"]
    axes = s.attrs.get("scan_input_axes") or [0] * s.attrs["num_scan_inputs"]
    lengths, slices = [], []
    for index, given in enumerate(axes, states):
        shape = s.shape(index)
        axis = position(given, len(shape))
        lengths.append(shape[axis])
        slices.append(Fact(s.fact(index).dtype, replaced(shape, axis)))
    count = lengths[0]
    for length in lengths[1:]:
        count = s.agree(count, length, "scan sequences of unequal lengths")
    initial = [s.fact(index) for index in range(states)]
    carried = _settle(s, initial, lambda facts: s.run.walk(body, facts + slices)[:states])
    with s.run.guarded(1):
        stacks = [_outside(s, fact, since) for fact in s.run.walk(body, carried + slices)[states:]]
    placed = zip(stacks, s.attrs.get("scan_output_axes") or [0] * len(stacks), strict=True)
    return [
        *(_outside(s, fact, since) for fact in carried),
        *(_stacked(f, count, axis) for f, axis in placed),
    ]


RULES: dict[str, Rule] = {"If": if_, "Loop": loop, "Scan": scan}
