"""Samples unlike the usual ones, to reach what those do not: other branches, dead outputs, large integers."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from trtbuild import shapes
from trtbuild.cpu.runtime import Feed
from trtbuild.graph import Constant, Model, Node, Variable, all_nodes
from trtbuild.ops import COMPARISONS
from trtbuild.profiles import Point, match_name
from trtbuild.samples import roles
from trtbuild.samples.contents import Kind
from trtbuild.samples.roles import Role
from trtbuild.samples.sampling import LIGHT_WORK, Sampling
from trtbuild.samples.seeded import Span, drawn, random_feed, spans_of
from trtbuild.shapes.proof.condition import Condition

_SEED = 1 << 21  # beyond those of the usual samples
_SHARES = ((0.5, 1), (0, 0.5), (0, 1), (0.9, 1), (0, 0.1), (1, 1), (0, 0), (0.5, 0.5), (0.4995, 0.5005))
_WIDER = ((0, 255), (-10, 10), (-255, 0), (-1000, 1000), (0, 1e4), (-1e4, 0))
_MOST_THRESHOLDS = 8
_MAY_BE_LOOSER = (Kind.LENGTHS, Kind.MATRICES, Kind.SEGMENTS)
LARGE_INTEGER = 1000


@dataclass(frozen=True)
class Steered:
    """A made-up sample, which the model is free to refuse."""

    label: str
    feed: Feed
    extreme: tuple[str, ...] = ()  # the inputs that have values which the model may never be meant for
    reaches: frozenset[str] = frozenset()  # bodies, by `probes.body_name`


class Steering:
    def __init__(self, plan: Sampling) -> None:
        self.plan, self.model, self.point = plan, plan.model, plan.usual
        self.inputs = {x.name: x for x in self.model.graph.inputs if x.name not in self.point.values}
        self.spans = spans_of(self.model, self.point, plan.config.data)
        self.is_light = plan.cost(self.point.shapes).work <= LIGHT_WORK
        self.guessed_integers = {
            name: roles.role(self.model, x)
            for name, x in self.inputs.items()
            if self.spans[name].guessed and _is_integer(x) and not plan.samples and x.outputs
        }

    def _sample(self, spans: dict[str, Span], number: int, point: Point | None = None) -> Steered:
        point, data = point or self.point, self.plan.config.data
        generator = np.random.default_rng([data.seed, _SEED, number])
        feed = (
            self.plan.feed(point, 0)
            if self.plan.samples
            else random_feed(self.model, point, data, _SEED + number)
        )
        for name, span in spans.items():
            needing = dataclasses.replace(span, needs=self.spans[name].needs)
            feed[name] = drawn(generator, needing, self.inputs[name], point)
        told = [
            f"{x} at {s.low:g}" if s.low == s.high else f"{x} from {s.low:g} to {s.high:g}"
            for x, s in spans.items()
        ]
        return Steered(", ".join([str(point), *told[:3]]), feed)

    def tamed(self, feed: Feed) -> Iterator[Feed]:
        """For a model that refuses the guessed integers, or those that were made to fit its sizes."""
        fitted = [
            x for x, span in self.spans.items() if span.needs and span.needs.places and not self.plan.samples
        ]
        fitted = [x for x in fitted if not match_name(x, self.plan.config.data.ranges)]
        names = [*self.guessed_integers, *fitted]
        for top in (1, 0) if names else ():
            yield feed | {name: np.asarray(feed[name] % (top + 1), feed[name].dtype) for name in names}
        if fitted:
            yield feed | {name: np.ones_like(feed[name]) for name in names}

    def less_orderly(self) -> Iterator[Steered]:
        """The usual samples keep every rule that the source may have. These do not: it may have none."""
        plan = self.plan
        for number, point in enumerate(plan.apart):
            yield Steered(str(point), plan.feed(point, _SEED + number))
        loose = [x for x, span in self.spans.items() if span.needs and span.needs.kind in _MAY_BE_LOOSER]
        if loose and not plan.samples:
            feed = random_feed(self.model, self.point, plan.config.data, _SEED, strictly=False)
            yield Steered(f"{self.point}, {', '.join(loose[:3])} in no order", feed)

    def other_integers(self) -> Iterator[list[Steered]]:
        """Of each list, the first sample that the model takes is worth comparing."""
        free = {name: role for name, role in self.guessed_integers.items() if role is not Role.POSITION}
        if not free:
            return
        most = {
            x: LARGE_INTEGER if role is not Role.COUNT or self.is_light else 64 for x, role in free.items()
        }
        yield [
            self._sample({x: Span(most[x] // less * 3 // 4, most[x] // less) for x in free}, less)
            for less in (1, 10, 50)
        ]
        yield [
            self._sample({x: Span(0, 0 if role is Role.COUNT else most[x]) for x, role in free.items()}, 2)
        ]
        if whole := [name for name, role in free.items() if role is Role.INTEGER]:
            limits = {name: np.iinfo(self.inputs[name].dtype or np.int64) for name in whole}
            for number, top in enumerate((LARGE_INTEGER, None), 3):
                spans = {x: Span(max(i.min, -(top or i.max)), top or i.max) for x, i in limits.items()}
                yield [dataclasses.replace(self._sample(spans, number), extreme=tuple(whole))]

    def other_values(self) -> Iterator[Steered]:
        """First every input alike, then each in its own way."""
        thresholds = _thresholds(self.model)
        options = {name: self._options(name, thresholds) for name in self.inputs}
        longest = max(map(len, options.values()), default=0)
        for number in range(longest if self.is_light else min(longest, 12)):
            yield self._sample(
                {name: each[number % len(each)] for name, each in options.items()}, 100 + number
            )
        generator = np.random.default_rng([self.plan.config.data.seed, _SEED])
        for number in range((64 if self.is_light else 8) if options else 0):
            yield self._sample(
                {x: each[generator.integers(len(each))] for x, each in options.items()}, 200 + number
            )

    def _options(self, name: str, thresholds: list[float]) -> list[Span]:
        span, tensor = self.spans[name], self.inputs[name]
        if span.is_mask:
            return [span, Span(1, 1)]
        if span.needs and span.needs.kind.is_of_matrices:  # a narrow range makes it singular
            return [span]
        width = span.high - span.low
        inside = [(span.low + low * width, span.low + high * width) for low, high in _SHARES]
        near = [
            end for at in thresholds for end in ((at, at), (at, at + abs(at) + 1), (at - abs(at) - 1, at))
        ]
        low, high = span.low, span.high
        if span.guessed and not _is_integer(tensor):
            largest = float(ml_dtypes.finfo(tensor.dtype or np.float32).max)
            low, high = (0 if span.low == 0 else -largest), largest
        elif self.guessed_integers.get(name, Role.POSITION) is not Role.POSITION:
            limits = np.iinfo(tensor.dtype or np.int64)
            is_count = self.guessed_integers[name] is Role.COUNT
            low, high = (
                (0, LARGE_INTEGER) if is_count else (max(limits.min, -(1 << 30)), min(limits.max, 1 << 30))
            )
        ends = [*inside[:3], *_WIDER[:2], *inside[3:], *near, *_WIDER[2:]]
        clipped = (Span(min(max(a, low), high), min(max(b, low), high)) for a, b in ends)
        return list(dict.fromkeys(clipped))

    def other_sizes(self, branches: list[Node]) -> Iterator[Steered]:
        """For each If that the sizes decide, a size for either side."""
        plan = self.plan
        analysis = shapes.infer(self.model, plan.profiles)
        tests = (test for node in branches for test in analysis.whole_numbers(node.inputs[0]) or ())
        for test in dict.fromkeys(test for test in tests if isinstance(test, shapes.Expr)):
            for holds, index in itertools.product((test, 1 - test), range(len(plan.profiles))):
                conditions = [*plan.accepted.conditions, Condition(holds, "", "")]
                for point in dataclasses.replace(plan.accepted, conditions=conditions).draw(index, 1, 0):
                    if plan.fits(point.shapes):
                        yield self._sample({}, 300, point)


def _is_integer(tensor: Variable) -> bool:
    return tensor.dtype is not None and tensor.dtype.kind in "iub"


def _thresholds(model: Model) -> list[float]:
    """The numbers that the graph compares something with."""
    found = (
        float(tensor.values.flat[0])
        for node in all_nodes(model.graph)
        if node.is_op(*COMPARISONS)
        for tensor in node.inputs
        if isinstance(tensor, Constant) and tensor.size == 1 and tensor.dtype.kind in "iuf"
    )
    return [number for number in dict.fromkeys(found) if abs(number) < 1e9][:_MOST_THRESHOLDS]
