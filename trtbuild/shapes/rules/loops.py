"""Loop and Scan. A fact about a tensor in the body is true at every iteration."""

import dataclasses
from collections.abc import Callable
from typing import Any

from trtbuild.graph import DType, Variable
from trtbuild.shapes.facts import UNKNOWN, Counter, Fact, elements, is_known
from trtbuild.shapes.reading import UndeterminedError, expect, paired, position
from trtbuild.shapes.rules.branches import either, truth
from trtbuild.shapes.rules.elementwise import BOOL
from trtbuild.shapes.rules.sources import INT64
from trtbuild.shapes.site import Result, Rule, RuleSite, replaced
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbolic.expr import Expr, Size, atom_of, symbols_of, terms_of

_MOST_ROUNDS = 8
_DEEPEST_REPEATED = 3  # each level of nesting multiplies the rounds


def _outline(fact: Fact, vague: Callable[[Any], bool]) -> Any:
    """A fact in a form that compares, with None for each part that is `vague`."""
    sizes, items = (None if part is None else [None if vague(x) else x for x in part] for part in (
        fact.shape, None if fact.value is None else fact.value.flat))  # fmt: skip
    inner = [_outline(each, vague) for each in (fact.items or ()) + ((fact.member,) if fact.member else ())]
    return sizes, items, inner, fact.items is None, fact.from_data


def _settle(s: RuleSite, carried: list[Fact], step: Callable[[list[Fact]], list[Fact]]) -> list[Fact]:
    """Facts about the carried tensors that hold at every iteration."""
    since = len(s.run.origins)

    def vague(size: Any) -> bool:
        return _arose_since(size, since)

    def widened(a: Size, b: Size) -> Size:
        return s.unknown()

    for _ in range(_MOST_ROUNDS if s.run.depth < _DEEPEST_REPEATED else 0):
        with s.run.guarded(0):
            after = step(carried)
        merged = [either(s, a, b, widened) for a, b in paired(carried, after)]
        if [_outline(fact, vague) for fact in merged] == [_outline(fact, vague) for fact in carried]:
            return merged
        carried = merged
    return [
        Fact(fact.dtype, is_sequence=fact.is_sequence, culprit=s.node, from_data=fact.from_data)
        for fact in carried
    ]


def _arose_since(size: Any, since: int) -> bool:
    return any(name[0] == UNKNOWN and int(name[1:]) >= since for name in symbols_of(size))


def _outside(s: RuleSite, fact: Fact, since: int) -> Fact:
    """A fact of the body without the unknowns that belong to one iteration."""
    if fact.shape is None:
        return dataclasses.replace(fact)
    shape = tuple(s.unknown() if _arose_since(size, since) else size for size in fact.shape)
    return Fact(fact.dtype, shape, from_data=fact.from_data)


def _doubt_changing(s: RuleSite, facts: list[Fact], since: int) -> None:
    """Of tensors that must have the same shape at every iteration."""
    if any(fact.shape is None or any(_arose_since(size, since) for size in fact.shape) for fact in facts):
        s.doubt_unless(0, "needs a result of one shape from every iteration, and that could not be shown")


def _stacked(fact: Fact, count: Size, axis: int = 0) -> Fact:
    if fact.shape is None:
        return fact
    axis = position(axis, len(fact.shape) + 1)
    return Fact(fact.dtype, (*fact.shape[:axis], count, *fact.shape[axis:]), from_data=fact.from_data)


def _scalar(tensor: Variable, dtype: DType, item: Size, from_data: bool = False) -> Fact:
    """Runtimes hand the body its counter and its condition in the rank that it declares."""
    rank = len(tensor.shape) if tensor.shape is not None else 0
    return Fact(dtype, (1,) * rank, elements([item], (1,) * rank), from_data=from_data)


class _Loop:
    def __init__(self, s: RuleSite) -> None:
        self.s, self.body, self.since = s, s.body("body"), len(s.run.origins)
        self.initial = [s.fact(index) for index in range(2, len(s.inputs))]
        expect(len(self.body.inputs) == len(self.initial) + 2 and len(self.body.outputs) > len(self.initial))
        self.counts_data = s.has(0) and s.fact(0).from_data  # whether the data says how high the counter goes
        self.steps: dict[int, Size] = {}  # what each carried number gains in an iteration, if always the same
        self.limits = [s.algebra.maximum(s.number(0), 0)] if s.has(0) else []
        self.counter = s.unknown(0, min(max(s.algebra.high(self.limit), 1), LARGEST_SIZE))
        self.settle()

    @property
    def limit(self) -> Size:
        return self.s.algebra.minimum(*self.limits) if self.limits else LARGEST_SIZE

    @property
    def iteration(self) -> Size:
        """The counter, written so that the bounds see it stay below a limit that is itself an expression."""
        return self.s.algebra.minimum(self.counter, self.s.algebra.maximum(self.limit - 1, 0))

    def settle(self) -> None:
        count = len(self.initial)
        self.carried = _settle(
            self.s, self.initial, lambda facts: self.walk(self.iteration, facts)[1:][:count]
        )

    def walk(self, counter: Size, carried: list[Fact]) -> list[Fact]:
        facts = list(carried)
        for index, step in self.steps.items():
            facts[index] = _holding(facts[index], _number(self.initial[index]) + step * counter)
            facts[index].from_data |= self.counts_data
        head = [
            _scalar(self.body.inputs[0], INT64, counter, self.counts_data),
            _scalar(self.body.inputs[1], BOOL, 1),
        ]
        return self.s.run.walk(self.body, head + facts)

    def find_steps(self) -> None:
        probes = {
            index: self.s.unknown(-LARGEST_SIZE, LARGEST_SIZE)
            for index, (first, fact) in enumerate(zip(self.initial, self.carried, strict=True))
            if _number(first) is not None and _number(fact) is None and fact.shape == first.shape
        }
        if probes:
            facts = [
                _holding(fact, probes[i]) if i in probes else fact for i, fact in enumerate(self.carried)
            ]
            with self.s.run.guarded(0):
                after = [_number(fact) for fact in self.walk(self.counter, facts)[1:]]
            gains = {
                index: after[index] - probe for index, probe in probes.items() if after[index] is not None
            }
            self.steps = {index: gain for index, gain in gains.items() if not _arose_since(gain, self.since)}

    def stops(self) -> list[Size] | None:
        """The numbers of iterations at which the body's condition ends the loop, if the sizes decide that."""
        with self.s.run.guarded(0):
            condition = self.walk(self.counter, self.carried)[0]
        goes_on = truth(self.s, condition)
        self.counts_data |= condition.from_data and self.s.algebra.high(self.limit) >= LARGEST_SIZE
        both, counts = atom_of(goes_on, "and"), []
        for test in both.sizes if both else () if goes_on == 1 else (goes_on,):
            order = atom_of(test, ">=")
            margin = order.sizes[0] - order.sizes[1] if order else None
            if not isinstance(margin, Expr):
                return None
            fall = -margin.terms.get(next(iter(terms_of(self.counter))), 0)
            if fall <= 0 or _arose_since(at_first := margin + fall * self.counter, self.since):
                return None
            counts.append(self.s.algebra.maximum(at_first // fall + 2, 1))
        return counts


def _number(fact: Fact) -> Any:
    """The value of a tensor that holds one integer, or None."""
    single = (
        fact.value is not None and fact.value.size == 1 and fact.dtype is not None and fact.dtype.kind == "i"
    )
    return fact.value.flat[0] if single and fact.value is not None else None


def _holding(fact: Fact, number: Size) -> Fact:
    return Fact(
        fact.dtype, fact.shape, elements([number], (1,) * len(fact.shape or ())), from_data=fact.from_data
    )


def loop(s: RuleSite) -> Result:
    s.run.explain(s.node, "changes sizes from one iteration to the next, or stops when the data says so")
    algebra, state, stops = s.algebra, _Loop(s), None
    if s.run.depth < _DEEPEST_REPEATED:
        state.find_steps()
        stops = state.stops()
        state.limits += stops or []
        if state.steps or stops:
            state.settle()
    s.single(1)
    starts = truth(s, s.fact(1)) if s.has(1) else 1
    runs = algebra.all_of(starts, algebra.at_least(state.limit, 1))
    counted = bool(state.limits) and stops is not None
    with s.run.guarded(runs), s.run.counting(state.counter, Counter(state.limit - 1, counted)):
        results = state.walk(state.iteration, state.carried)[1:]
        _doubt_changing(s, results[len(state.carried) :], state.since)
    count = algebra.select(starts, state.limit, 0) if counted else s.unknown()
    finals = results[: len(state.carried)] if runs == 1 else state.carried
    stacks = [_outside(s, fact, state.since) for fact in results[len(finals) :]]
    for fact, tensor in zip(stacks, s.node.outputs[len(finals) :], strict=False):
        if tensor.outputs and is_known(runs) and not all(isinstance(size, int) for size in fact.shape or ()):
            s.doubt_unless(
                runs, "may run no iteration, and runtimes then disagree on the shape of what it stacks"
            )
    facts = [
        *(_outside(s, fact, state.since) for fact in finals),
        *(_stacked(fact, count) for fact in stacks),
    ]
    return [dataclasses.replace(fact, from_data=fact.from_data or state.counts_data) for fact in facts]


def scan(s: RuleSite) -> Result:
    if s.opset < 9:
        raise UndeterminedError
    body, since, scanned = s.body("body"), len(s.run.origins), s.positive("num_scan_inputs")
    states = len(s.inputs) - scanned
    expect(0 <= states <= len(body.outputs) and len(body.inputs) == len(s.inputs))
    lengths, slices = [], []
    for index, given in paired(range(states, len(s.inputs)), s.integers("scan_input_axes") or [0] * scanned):
        shape = s.shape(index)
        axis = position(given, len(shape))
        lengths.append(shape[axis])
        slices.append(Fact(s.fact(index).dtype, replaced(shape, axis), from_data=s.fact(index).from_data))
        s.run.drawn_from[body.inputs[index]] = s.node.inputs[index]
    count = lengths[0]
    for length in lengths[1:]:
        count = s.agree(count, length, "scan sequences of unequal lengths")
    s.filled(count)
    initial = [s.fact(index) for index in range(states)]
    carried = _settle(s, initial, lambda facts: s.run.walk(body, facts + slices)[:states])
    with s.run.guarded(1):
        results = s.run.walk(body, carried + slices)
    _doubt_changing(s, carried + results[states:], since)
    stacks = [_outside(s, fact, since) for fact in results[states:]]
    placed = paired(stacks, s.integers("scan_output_axes") or [0] * len(stacks))
    return [
        *(_outside(s, fact, since) for fact in carried),
        *(_stacked(f, count, axis) for f, axis in placed),
    ]


RULES: dict[str, Rule] = {"Loop": loop, "Scan": scan}
