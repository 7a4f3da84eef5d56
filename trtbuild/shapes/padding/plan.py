"""Which sizes are padded, to what, and which part of each output belongs to the real input."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trtbuild.errors import ConfigError
from trtbuild.graph import Array, Model, Node, Tensor
from trtbuild.profiles import Profile, Range
from trtbuild.shapes.analysis import Analysis, infer
from trtbuild.shapes.padding.lines import Cells, Crop, Line
from trtbuild.shapes.padding.lists import Lists
from trtbuild.shapes.padding.order import Trail
from trtbuild.shapes.proof.accepted import Accepted, accepted_by
from trtbuild.shapes.proof.condition import Condition
from trtbuild.shapes.proof.patterns import Pattern, pattern_of, separated, sliced
from trtbuild.shapes.proof.search import Env, valid_values
from trtbuild.shapes.proof.sentences import joined
from trtbuild.shapes.proof.space import Space
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.bounds import Interval
from trtbuild.shapes.symbolic.evaluation import Evaluator
from trtbuild.shapes.symbolic.expr import Expr, Size, atom_of, slope, symbol, symbols_of

_MOST_RUNS = 16
_BY_HAND = "Remove `pad`, and give the model only sizes that run."
_CUT_EARLIER = "End the model earlier with `model.outputs`; or remove `pad`, and pad in the calling code."


@dataclass(frozen=True)
class Padding:
    patterns: dict[str, Pattern]  # the valid sizes of each name that is padded
    ranges: dict[str, Interval]  # the sizes that come in
    leaders: dict[str, str]  # a name that must equal another is padded by as much as that one
    crops: dict[Tensor, list[Crop] | Cells]
    unpadded: Accepted
    uncropped: list[Tensor]  # outputs with sizes that are not known
    blended: dict[Tensor, Node]  # outputs that the zeros affect, with the first node that lets them


def refusal(cause: str, remedy: str = _BY_HAND) -> ConfigError:
    return ConfigError(f"`pad` cannot make every size run: {cause}.", remedy, key=("pad",))


def with_room_to_pad(profile: Profile) -> Profile:
    """Padding feeds the graph sizes beyond the profile, so nothing may rely on its maximum.

    The first axis is most often a batch, so it gets little room, and none if it has one size.
    """

    def widened(span: Range) -> Range:
        first = span.max[:1] if span.min[:1] == span.max[:1] else (2 * span.max[0] + 32,)
        return dataclasses.replace(span, max=(*first, *(2 * size + 1024 for size in span.max[1:])))

    return dataclasses.replace(profile, shapes={x: widened(span) for x, span in profile.shapes.items()})


def plan_padding(model: Model, analysis: Analysis, profiles: Sequence[Profile]) -> Padding | None:
    """None if padding would make no further size run. `analysis` is for `profiles`."""
    given = accepted_by(analysis, profiles)
    if not any(_equal_names(c) is None for profile in profiles for c in given.space(profile).conditions):
        return None
    ranges = analysis.signature.ranges(profiles)
    widened = [with_room_to_pad(profile) for profile in profiles]
    wide = infer(model, widened)
    roomy = accepted_by(wide, profiles)
    leaders = _leaders(Space(roomy.conditions, ranges))
    room = wide.signature.ranges(widened)
    space = _merged(roomy.conditions, _needed(roomy.conditions, ranges, room), leaders)
    anchor = space.nearest(given.env(profiles[0].at("opt")))
    if anchor is None:
        culprit = next((c for c in space.conditions if not c.names), space.conditions[0])
        raise refusal(f"no larger size runs either, because {culprit.node} would {culprit.fault}")
    conditions = _name_by_name(space, anchor, ranges)
    patterns = _patterns(Space(conditions, space.ranges), ranges, roomy)
    if not patterns:
        return None
    leaders = {name: leader for name, leader in leaders.items() if leader in patterns}
    cropper = _Cropper(model, wide, Space(conditions, space.ranges), patterns, leaders, anchor)
    return Padding(
        patterns,
        ranges,
        leaders,
        {output: cropper.crops(output) for output in model.graph.outputs},
        dataclasses.replace(roomy, profiles=[_padded(roomy, each, patterns, leaders) for each in profiles]),
        [output for output in model.graph.outputs if None in (wide.shape(output) or ())],
        {
            y: trail.blended[y]
            for trail in cropper.trails.values()
            for y in model.graph.outputs
            if y in trail.blended
        },
    )


def _needed(
    conditions: list[Condition], ranges: dict[str, Interval], room: dict[str, Interval]
) -> dict[str, Interval]:
    """Room only for names that a condition is about, and not for those that it merely passes through."""
    free = {name: (span if span[0] < span[1] else room[name]) for name, span in ranges.items()}
    named = symbols_of(*(condition.holds for condition in Space(conditions, free).conditions))
    return {name: room[name] if name in named else span for name, span in ranges.items()}


def _equal_names(condition: Condition) -> tuple[str, str] | None:
    """The two names of `a == b`, with or without an exception for a size of 1."""
    choice = atom_of(condition.holds, "or")
    equality = atom_of(choice.args[0] if choice else condition.holds, "==")
    if (
        equality
        and len(condition.names) == 2
        and all(isinstance(x, Expr) and x.is_name for x in equality.args)
    ):
        return str(equality.args[0]), str(equality.args[1])
    return None


def _leaders(space: Space) -> dict[str, str]:
    leaders = {name: name for name in space.ranges}
    for pair in filter(None, map(_equal_names, space.conditions)):
        kept, dropped = sorted((leaders[name] for name in pair), key=list(leaders).index)
        leaders = {name: kept if leader == dropped else leader for name, leader in leaders.items()}
    return leaders


def _merged(conditions: list[Condition], ranges: dict[str, Interval], leaders: dict[str, str]) -> Space:
    algebra, names = Algebra(ranges), {name: symbol(leader) for name, leader in leaders.items()}
    merged = [dataclasses.replace(c, holds=algebra.substitute(c.holds, names)) for c in conditions]
    return Space(merged, ranges)


def _name_by_name(space: Space, anchor: Env, ranges: dict[str, Interval]) -> list[Condition]:
    apart, reached = Space(sliced(space.conditions, space, anchor), space.ranges), {}
    for name, (low, high) in ranges.items():
        beyond = next(valid_values(apart.on(name), name, high, space.ranges[name][1], {}), [high])
        reached[name] = (low, int(beyond[0]))
    for condition in Space(separated(space, anchor, reached), reached).conditions:
        if len(condition.names) > 1:
            raise refusal(
                f"{condition.node} ties {joined(sorted(condition.names))} together, "
                "so that none of them has a next valid size of its own"
            )
    return apart.conditions


def _patterns(space: Space, ranges: dict[str, Interval], accepted: Accepted) -> dict[str, Pattern]:
    patterns = {}
    carried = {name for names in accepted.signature.values.values() for name in names}
    for name, (low, high) in ranges.items():
        own = space.on(name)
        failing = Space(own, {**space.ranges, name: (low, high)}).conditions
        if not failing:
            continue
        why = f"{failing[0].node} would {failing[0].fault}"
        if name in carried:
            raise refusal(f"{why} at some values of {name}, which is not the size of an input")
        pattern = pattern_of(own, name, space.ranges[name])
        if pattern is None or len(pattern.runs) + len(pattern.remainders and pattern.windows) > _MOST_RUNS:
            raise refusal(f"the values of {name} at which {why} follow no simple rule")
        if any(first <= low and high <= last for first, last in pattern.runs):
            continue
        if pattern.next_valid(high) is None:
            why = next(f"{c.node} would {c.fault}" for c in own if not Evaluator({name: high})(c.holds))
            raise refusal(
                f"{why} when {name} is {high}, and no larger size runs",
                f"Lower the profile's max for {name} to {pattern.last}.",
            )
        patterns[name] = pattern
    return patterns


def _padded(
    accepted: Accepted, profile: Profile, patterns: dict[str, Pattern], leaders: dict[str, str]
) -> Profile:
    top = accepted.env(profile.at("max"))
    top |= {name: patterns[leader].next_valid(top[name]) or top[name] for name, leader in leaders.items()}
    shapes = accepted.point(top, profile).shapes
    return dataclasses.replace(
        profile, shapes={x: dataclasses.replace(span, max=shapes[x]) for x, span in profile.shapes.items()}
    )


@dataclass
class _Cropper:
    model: Model
    analysis: Analysis
    space: Space
    patterns: dict[str, Pattern]
    leaders: dict[str, str]
    anchor: Env

    def __post_init__(self) -> None:
        self.algebra = Algebra(self.space.ranges)
        self.known: dict[str, Size] = {
            name: low for name, (low, high) in self.space.ranges.items() if low == high
        }
        self.known |= {name: symbol(leader) for name, leader in self.leaders.items()}
        env = self.anchor | {name: self.anchor[leader] for name, leader in self.leaders.items()}
        self.trails = {
            leader: Trail(self.analysis, {name for name in self.leaders if self.leaders[name] == leader}, env)
            for leader in dict.fromkeys(self.leaders.values())
        }
        for trail in self.trails.values():
            trail.follow(self.model.graph)

    @cached_property
    def _lists(self) -> Lists:
        lists = Lists(self.analysis, set(self.leaders), self._line_of)
        lists.follow(self.model.graph)
        return lists

    def crops(self, output: Tensor) -> list[Crop] | Cells:
        shape = self.analysis.shape(output)
        if shape is None:
            reason = f" ({self.analysis.unproved[0]})" if self.analysis.unproved else ""
            raise refusal(
                f"the shape of the output '{output.name}' is not known{reason}, so it cannot be cropped"
            )
        for name, trail in self.trails.items():
            node = trail.misread.get(output) or (output.producer if trail.sizes.is_count(output) else None)
            if node:
                cause = f"{node.label} goes by where {name} ends, so the output '{output.name}' would get"
                raise refusal(f"{cause} the padding in place of the real end", _CUT_EARLIER)
        sizes = [dim and self.algebra.substitute(dim, self.known) for dim in shape]
        try:
            return [
                Crop(axis, self._line(output, axis, size))
                for axis, size in enumerate(sizes)
                if isinstance(size, Expr) and self._varies(size)
            ]
        except ConfigError:
            if output not in self._lists.grids:
                raise
        return Cells(self._lists.axes(output)[0], self._lists.grids[output])

    def _varies(self, size: Expr) -> bool:
        return bool(size.symbols & self.patterns.keys()) and self.algebra.fixed(size) is None

    def _line_of(self, tensor: Tensor, axis: int) -> Line | None:
        size = self.algebra.substitute((self.analysis.shape(tensor) or ())[axis] or 0, self.known)
        try:
            return self._line(tensor, axis, size) if isinstance(size, Expr) and self._varies(size) else None
        except ConfigError:
            return None

    def _line(self, output: Tensor, axis: int, size: Expr) -> Line:
        name = min(size.symbols & self.patterns.keys())
        place = f"axis {axis} of the output '{output.name}'"
        if moved := self.trails[name].moved.get(output):
            raise refusal(f"after {moved.node.label}, the padding is not at the end of {place}", _CUT_EARLIER)
        rate = slope(size) if len(size.symbols) == 1 else None
        if rate is not None and rate > 0:
            valid = self._valid(name)
            gaps = Evaluator({name: valid})(size) * rate.denominator - valid * rate.numerator
            # Of the lines that give the right size wherever nothing is padded, the one that keeps most.
            if (plus := int(gaps.min()) + rate.denominator - 1) >= gaps.max():
                trail = self.trails[name]
                if plus > gaps.max() and output in trail.counted and output not in trail.blended:
                    cause = (
                        f"after {trail.counted[output].label}, it is not known how much of {place} is padding"
                    )
                    raise refusal(cause, _CUT_EARLIER)
                return Line(name, rate.numerator, plus, rate.denominator)
        raise refusal(
            f"{place} does not grow evenly with {name}, so it cannot be cropped to match", _CUT_EARLIER
        )

    def _valid(self, name: str) -> Array:
        return np.concatenate(list(valid_values(self.space.on(name), name, *self.space.ranges[name], {})))
