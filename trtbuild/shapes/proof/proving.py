"""Check each profile against the nodes' demands, and move its ends inward to sizes that run."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from trtbuild.errors import ConfigError, Key, ModelError
from trtbuild.graph import Model
from trtbuild.outcome import Outcome
from trtbuild.profiles import Point, Profile, Range, spell
from trtbuild.shapes.analysis import Analysis, infer
from trtbuild.shapes.guards import UNREADABLE
from trtbuild.shapes.proof.accepted import Accepted
from trtbuild.shapes.proof.condition import Condition
from trtbuild.shapes.proof.sentences import describe, joined
from trtbuild.shapes.proof.space import Env, Space
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbolic.evaluation import at

_OR_PAD = "; or set `pad: true` to pad inside the graph"
_OTHER_BRANCH = ("the exported graph", "take a branch that was traced for other sizes")


@dataclass(frozen=True)
class Proof:
    profiles: list[Profile]
    accepted: Accepted
    outcome: Outcome


def accepted_by(analysis: Analysis, profiles: Sequence[Profile]) -> Accepted:
    """Of the profiles as they stand, valid or not."""
    conditions = [Condition.of(demand) for demand in analysis.demands]
    assumed = analysis.assumed
    unproved = analysis.unproved + [UNREADABLE] * (not assumed.complete)
    accepted = Accepted(analysis.signature, list(profiles), conditions, unproved)
    smallest = [accepted.env(profile.at("min")) for profile in profiles] if assumed.soft else []
    unverified = [holds for holds in assumed.soft if all(at(holds, env) for env in smallest)]
    guards = [Condition(holds, *_OTHER_BRANCH) for holds in assumed.firm + unverified]
    return dataclasses.replace(accepted, conditions=conditions + guards)


def prove(model: Model, analysis: Analysis, profiles: Sequence[Profile], *, strict: bool) -> Proof:
    """`analysis` must have been made for these profiles, or for wider ones."""
    given = accepted_by(analysis, profiles)
    moved, sentences = [], []
    warnings: list[str] = []
    for index, profile in enumerate(profiles):
        check = _ProfileCheck(model, given, index)
        check.require_valid_opt()
        ends = {corner: check.end(corner, warnings, strict=strict) for corner in ("min", "max")}
        moved.append(_with_ends(profile, ends["min"], ends["max"]))
        sentences.append(describe(given.space(moved[-1]), given.env(profile.at("opt"))))
    accepted = dataclasses.replace(given, profiles=moved)
    if given.unproved:
        warnings.append(f"Not proved, so a size that is accepted may still fail: {_some(given.unproved)}.")
    merged = _merged(sentences)
    details = {
        "accepted": accepted.to_json(),
        "proved": not given.unproved,
        "sentences": merged,
        "unproved": given.unproved,
    }
    return Proof(moved, accepted, Outcome(_summary(accepted, merged), details, warnings))


def _merged(sentences: list[list[str]]) -> list[str]:
    """A rule that does not hold for every profile says which it is about."""
    merged = []
    for sentence in dict.fromkeys(sentence for each in sentences for sentence in each):
        where = [str(index) for index, each in enumerate(sentences) if sentence in each]
        prefix = (
            "" if len(where) == len(sentences) else f"in profile{'s' * (len(where) > 1)} {joined(where)}, "
        )
        merged.append(prefix + sentence)
    return merged


def _some(reasons: list[str]) -> str:
    return "; ".join(reasons[:3]) + (f"; and {len(reasons) - 3} more" if len(reasons) > 3 else "")


def _summary(accepted: Accepted, sentences: list[str]) -> str:
    rules = "; ".join(sentence.partition(", because ")[0] for sentence in sentences[:2])
    rules += f"; and {len(sentences) - 2} more" if len(sentences) > 2 else ""
    if accepted.unproved:
        return f"not proved: {_some(accepted.unproved[:1])}" + (f"; {rules}" if rules else "")
    if all(profile.at("min") == profile.at("max") for profile in accepted.profiles):
        return "the one size runs" if len(accepted.profiles) == 1 else "each profile's one size runs"
    return rules or f"every size in the profile{'s' * (len(accepted.profiles) > 1)} runs"


def _with_ends(profile: Profile, low: Point, high: Point) -> Profile:
    return Profile(
        {x: Range(low.shapes[x], span.opt, high.shapes[x]) for x, span in profile.shapes.items()},
        {x: Range(low.values[x], span.opt, high.values[x]) for x, span in profile.values.items()},
    )


class _ProfileCheck:
    def __init__(self, model: Model, accepted: Accepted, index: int) -> None:
        self.model, self.accepted, self.index = model, accepted, index
        self.profile = accepted.profiles[index]
        self.space = accepted.space(self.profile)
        self.opt = accepted.env(self.profile.at("opt"))
        self.title = f"profile {index}" if len(accepted.profiles) > 1 else "the profile"

    def require_valid_opt(self) -> None:
        opt = self.profile.at("opt")
        failure = self.accepted.failure(opt)
        if failure is None:
            return
        if not self.space.ranges:
            raise ModelError(
                f"The model cannot run at its own input shapes ({opt}): {failure}.",
                "Export it again, and check that it runs in the framework that it came from.",
            )
        nearest = self._around(self.space)
        if not nearest:
            raise self._nothing_runs(failure)
        or_pad = self._or_pad(nearest) or self._or_pad(self._outside())
        raise ConfigError(
            f"The opt of {self.title} ({self._spelt(opt, nearest)}) does not run: {failure}.",
            f"Use the nearest size that runs, {self._choices(nearest)}{or_pad}.",
            details=describe(self.space, self.accepted.env(nearest[0])),
            key=self._key(opt, nearest[0], "opt"),
        )

    def _around(self, space: Space) -> list[Point]:
        """The nearest valid points below and above opt, or failing both, in any direction."""
        below = {name: (low, min(high, self.opt[name])) for name, (low, high) in space.ranges.items()}
        above = {name: (max(low, self.opt[name]), high) for name, (low, high) in space.ranges.items()}
        found = [env for box in (below, above) if (env := space.nearest(self.opt, box)) is not None]
        if not found and (env := space.nearest(self.opt)) is not None:
            found = [env]
        points = [self.accepted.point(env, self.profile) for env in found]
        return [point for index, point in enumerate(points) if point not in points[:index]]

    def _nothing_runs(self, failure: str) -> ConfigError | ModelError:
        opt, nearest = self.profile.at("opt"), self._outside()
        tied = any(len(condition.names) > 1 for condition in self.space.conditions)
        verdict = "was found to run" if tied else "runs"  # a search among tied sizes is not exhaustive
        message = f"No size in {self.title} {verdict}: at {self._spelt(opt, nearest)}, {failure}."
        if not nearest:
            remedy = "Check the sizes that do not vary, such as the channels, or export the model again."
            return ModelError(message, remedy)
        choices = self._choices(nearest) + self._or_pad(nearest)
        remedy = f"Make the profile take in a size that runs, such as {choices}."
        return ConfigError(message, remedy, key=self._key(opt, nearest[0], "opt"))

    def _or_pad(self, running: list[Point]) -> str:
        """Padding helps only if a larger size runs."""
        envs = map(self.accepted.env, running)
        larger = any(all(env[name] >= size for name, size in self.opt.items()) for env in envs)
        return _OR_PAD if larger else ""

    def _outside(self) -> list[Point]:
        """The analysis holds only inside the profiles, so sizes beyond them need one of their own."""
        free = accepted_by(infer(self.model, [self._opened()]), [self.profile])
        ranges = {name: (min(low, 1), LARGEST_SIZE) for name, (low, _) in self.space.ranges.items()}
        return self._around(Space(free.conditions, ranges))

    def _opened(self) -> Profile:
        ends: list[Env] = [
            {name: min(low, 1) for name, (low, _) in self.space.ranges.items()},
            dict.fromkeys(self.space.ranges, LARGEST_SIZE),
        ]
        return _with_ends(self.profile, *(self.accepted.point(env, self.profile) for env in ends))

    def end(self, corner: str, warnings: list[str], *, strict: bool) -> Point:
        """The profile's min or max, or the nearest point to it on the way to opt that runs."""
        given = self.profile.at(corner)
        failure = self.accepted.failure(given)
        if failure is None:
            return given
        target = {name: span[corner == "max"] for name, span in self.space.ranges.items()}
        box = {name: (min(size, self.opt[name]), max(size, self.opt[name])) for name, size in target.items()}
        nearest = self.accepted.point(self.space.nearest(target, box) or self.opt, self.profile)
        problem = f"The {corner} of {self.title} ({self._spelt(given, [nearest])}) does not run: {failure}."
        if strict:
            remedy = f"Use the nearest size that runs, {self._spelt(nearest, [given])}{_OR_PAD}."
            raise ConfigError(problem, remedy, key=self._key(given, nearest, corner))
        warnings.append(f"{problem} It was moved to {self._spelt(nearest, [given])}.")
        return nearest

    def _choices(self, points: list[Point]) -> str:
        return " or ".join(self._spelt(point, [self.profile.at("opt"), *points]) for point in points)

    def _spelt(self, point: Point, others: list[Point]) -> str:
        """Only the inputs in which the points differ."""
        names = _differing(point, others) or list(point.shapes)
        return ", ".join(
            f"{x}={list(point.values[x]) if x in point.values else spell(point.shapes[x])}" for x in names
        )

    def _key(self, given: Point, nearest: Point, corner: str) -> Key:
        for name in _differing(given, [nearest]):
            return ("profiles", self.index, name, *["values"] * (name in given.values), corner)
        return ("profiles", self.index)


def _differing(point: Point, others: list[Point]) -> list[str]:
    return [
        name
        for name, shape in point.shapes.items()
        if any((o.shapes[name], o.values.get(name)) != (shape, point.values.get(name)) for o in others)
    ]
