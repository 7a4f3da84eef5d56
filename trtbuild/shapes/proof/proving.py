"""Check each profile against the nodes' demands, and move its ends inward to sizes that run."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from trtbuild import records
from trtbuild.errors import ConfigError, Key, ModelError
from trtbuild.graph import Model
from trtbuild.outcome import Outcome
from trtbuild.profiles import Point, Profile
from trtbuild.shapes.analysis import Analysis
from trtbuild.shapes.caches import Caches, caches_of
from trtbuild.shapes.proof.accepted import Accepted, accepted_by
from trtbuild.shapes.proof.decoding import step_and_prompt
from trtbuild.shapes.proof.nearest import around_opt, nearest_anywhere, runs_at_or_above
from trtbuild.shapes.proof.search import Env
from trtbuild.shapes.proof.sentences import describe, joined
from trtbuild.shapes.symbolic.bounds import Interval

__all__ = ["Proof", "accepted_by", "prove"]
_OR_PAD = "; or set `pad: true` to pad inside the graph"
_ENDS = ("min", "max")


@dataclass(frozen=True)
class Proof:
    profiles: list[Profile]
    accepted: Accepted
    outcome: Outcome


def prove(
    model: Model, analysis: Analysis, profiles: Sequence[Profile], *, strict: bool, keep_ranges: bool = False
) -> Proof:
    """`analysis` must have been made for these profiles, or for wider ones.

    An axis that was given a range and shrinks to one size is an error with `keep_ranges` or `strict`, and
    otherwise a warning.
    """
    given = accepted_by(analysis, profiles)
    moved, sentences = [], []
    warnings: list[str] = []
    if not strict:
        given = _with_prompts_apart(given, caches_of(model), warnings)
    for index, profile in enumerate(given.profiles):
        check = _ProfileCheck(model, given, index)
        check.require_valid_opt()
        ends = check.ends()
        if problem := check.lost_range(ends):
            if keep_ranges or strict:
                raise problem
            warnings.append(f"{problem.message} {problem.remedy}")
        low, high = (check.end(corner, ends[corner], warnings, strict=strict) for corner in _ENDS)
        moved.append(Profile.between(low, profile.at("opt"), high))
        sentences.append(describe(given.space(moved[-1]), given.env(profile.at("opt"))))
    accepted = dataclasses.replace(given, profiles=moved)
    if given.unproved:
        warnings.append(f"Not proved, so a size that is accepted may still fail: {_some(given.unproved)}.")
    merged = _merged(sentences)
    details: records.Shapes = {
        "accepted": accepted.to_json(),
        "proved": not given.unproved,
        "sentences": merged,
        "unproved": given.unproved,
        "moved": moved != list(profiles),
    }
    return Proof(moved, accepted, Outcome(_summary(accepted, merged), details, warnings))


def _with_prompts_apart(given: Accepted, caches: Caches, warnings: list[str]) -> Accepted:
    """New profiles go last, so that the user's keep their numbers."""
    profiles = list(given.profiles)
    for index, profile in enumerate(given.profiles):
        if parts := step_and_prompt(given, profile, caches):
            profiles[index], prompt = parts
            warnings.append(
                f"The max of profile {index} does not run: {given.failure(profile.at('max'))}. It now ends "
                f"at {profiles[index].at('max')}, and profile {len(profiles)} takes prompts "
                f"up to {prompt.at('max')}."
            )
            profiles.append(prompt)
    return dataclasses.replace(given, profiles=profiles)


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
        nearest = around_opt(self.accepted, self.profile, self.space)
        if not nearest:
            raise self._nothing_runs(failure)
        or_pad = self._or_pad(nearest) or self._or_pad(nearest_anywhere(self.model, self.profile))
        raise ConfigError(
            f"The opt of {self.title} ({self._spelt(opt, nearest)}) does not run: {failure}.",
            f"Use the nearest size that runs, {self._choices(nearest)}{or_pad}.",
            details=describe(self.space, self.accepted.env(nearest[0])),
            key=self._key(opt, nearest[0], "opt"),
        )

    def _nothing_runs(self, failure: str) -> ConfigError | ModelError:
        opt, nearest = self.profile.at("opt"), nearest_anywhere(self.model, self.profile)
        if not nearest and not self.space.ranges:
            return ModelError(
                f"The model cannot run at its own input shapes ({opt}): {failure}.",
                "Export it again, and check that it runs in the framework that it came from.",
            )
        if nearest and self.profile.at("min") == self.profile.at("max"):
            return ConfigError(
                f"The one size of {self.title} ({self._spelt(opt, nearest)}) does not run: {failure}.",
                f"Use the nearest size that runs, {self._choices(nearest)}{self._or_pad(nearest)}.",
                key=self._key(opt, nearest[0], "opt")[:3],
            )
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
        opt = self.profile.at("opt")
        return _OR_PAD if any(_covers(point, opt) for point in running) else ""

    def ends(self) -> dict[str, Env]:
        """The profile's min and max, or the nearest points to them on the way to opt that run."""
        asked = {
            corner: {name: span[corner == "max"] for name, span in self.space.ranges.items()}
            for corner in _ENDS
        }
        boxes = {
            corner: {name: _between(size, self.opt[name]) for name, size in asked[corner].items()}
            for corner in _ENDS
        }
        ends = {
            corner: asked[corner]
            if self.accepted.failure(self.profile.at(corner)) is None
            else self.space.nearest(asked[corner], boxes[corner]) or self.opt
            for corner in _ENDS
        }
        for name in self._shrunk(ends):
            if ends["min"][name] < ends["max"][name]:
                continue
            # Where sizes are tied, the nearest point may have spent all the room on the others.
            for corner in _ENDS[::-1]:
                apart = [name, *(x for x, size in ends[corner].items() if size != self.opt[x])]
                box = {x: _beside(self.opt[x], boxes[corner][x], up=corner == "max") for x in apart}
                if found := self.space.nearest(asked[corner], boxes[corner] | box):
                    ends[corner] = found
                    break
            else:
                break  # one such axis is enough to report
        return ends

    def _shrunk(self, ends: dict[str, Env]) -> list[str]:
        ranged = (name for name, (low, high) in self.space.ranges.items() if low < high)
        return [name for name in ranged if ends["min"][name] == ends["max"][name]]

    def lost_range(self, ends: dict[str, Env]) -> ConfigError | None:
        """For the first axis that was given a range, and is left with one size."""
        if (name := next(iter(self._shrunk(ends)), None)) is None:
            return None
        (low, high), size = self.space.ranges[name], self.opt[name]
        others = (self.accepted.point(self.opt | {name: end}, self.profile) for end in (high, low))
        other = next(filter(self.accepted.failure, others), None)
        cause = (
            f": at {self._spelt(other, [self.profile.at('opt')])}, {self.accepted.failure(other)}"
            if other
            else ""
        )
        tensor, kind, index = next(
            (tensor, kind, index)
            for each, (tensor, kind), _, index in self.accepted.signature.spans(self.profile)
            if each == name
        )
        place = f"{'element' if kind == 'values' else 'axis'} {index} of '{tensor}'"
        pads = kind == "shapes" and runs_at_or_above(self.model, self.profile, name, high)
        or_pad = _OR_PAD if pads else ""
        return ConfigError(
            f"{self.title.capitalize()} asks for {name} ({place}) from {low} to {high}, "
            f"but shrinks to the one size {size}{cause}.",
            f"Fix that axis at {size} in the profile, or export the model with dynamic sizes{or_pad}.",
            key=("profiles", self.index, tensor),
        )

    def end(self, corner: str, env: Env, warnings: list[str], *, strict: bool) -> Point:
        """`env` as the profile's min or max, after saying so if that is not what was asked for."""
        given = self.profile.at(corner)
        failure = self.accepted.failure(given)
        if failure is None:
            return given
        nearest = self.accepted.point(env, self.profile)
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
        return point.spelt(_differing(point, others) or point.shapes)

    def _key(self, given: Point, nearest: Point, corner: str) -> Key:
        for name in _differing(given, [nearest]):
            return ("profiles", self.index, name, *["values"] * (name in given.values), corner)
        return ("profiles", self.index)


def _between(a: int, b: int) -> Interval:
    return min(a, b), max(a, b)


def _beside(size: int, span: Interval, *, up: bool) -> Interval:
    return (size + 1, span[1]) if up else (span[0], size - 1)


def _covers(point: Point, other: Point) -> bool:
    pairs = (pair for x, shape in other.shapes.items() for pair in zip(point.shapes[x], shape, strict=True))
    return point.values == other.values and all(a >= b for a, b in pairs)


def _differing(point: Point, others: list[Point]) -> list[str]:
    return [
        name
        for name, shape in point.shapes.items()
        if any((o.shapes[name], o.values.get(name)) != (shape, point.values.get(name)) for o in others)
    ]
