"""Which input sizes run. It is plain JSON in the report, and needs no model."""

import dataclasses
import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtbuild import records
from trtbuild.errors import suggest
from trtbuild.graph import Array
from trtbuild.outcome import Json
from trtbuild.profiles import Point, Profile, Shape, match_name, spell
from trtbuild.shapes.analysis import Analysis
from trtbuild.shapes.guards import UNREADABLE
from trtbuild.shapes.proof.condition import Condition
from trtbuild.shapes.proof.picture import panels
from trtbuild.shapes.proof.search import Env
from trtbuild.shapes.proof.space import Space
from trtbuild.shapes.symbolic.bounds import Interval
from trtbuild.shapes.symbolic.evaluation import at
from trtbuild.shapes.symbols import Signature

Given = Mapping[str, Sequence[int]]
_TRIES_A_DRAW = 4
_OTHER_BRANCH = ("the exported graph", "take a branch that was traced for other sizes")
_MOST_KEPT_APART = 16


class _RefusedError(Exception):
    pass


@dataclass(frozen=True)
class Accepted:
    """If `unproved` names any node, a size that is accepted may still fail at that node."""

    signature: Signature
    profiles: list[Profile]
    conditions: list[Condition]
    unproved: list[str]

    def accepts(self, shapes: Given, values: Given | None = None) -> bool:
        """An input whose shape or values are the same throughout a profile may be left out."""
        return self.why_not(shapes, values) is None

    def why_not(self, shapes: Given, values: Given | None = None) -> str | None:
        reasons = []
        for index, profile in enumerate(self.profiles):
            try:
                point = Point(
                    _completed(shapes, profile, "shapes"), _completed(values or {}, profile, "values")
                )
            except _RefusedError as refusal:
                reasons.append(f"{refusal} in profile {index}" if len(self.profiles) > 1 else str(refusal))
                continue
            return self.failure(point)
        return "; ".join(reasons) or "there is no profile"

    def failure(self, point: Point) -> str | None:
        """Why a point that is inside a profile does not run."""
        env: Env = {}
        holder: dict[int | str, str] = {}
        for tensor, slot, size in self._slots(point):
            if isinstance(slot, int) and slot != size:
                return f"'{tensor}' has a size of {size} where the model has {slot}"
            if isinstance(slot, str) and env.setdefault(slot, size) != size:
                return f"{slot} is {env[slot]} in '{holder[slot]}' but {size} in '{tensor}'"
            holder[slot] = tensor
        return next((c.failure(env) for c in self.conditions if not at(c.holds, env)), None)

    def _slots(self, point: Point) -> list[tuple[str, int | str, int]]:
        kinds = ((self.signature.shapes, point.shapes), (self.signature.values, point.values))
        return [
            (tensor, slot, size)
            for slots, sizes in kinds
            for tensor in slots
            for slot, size in zip(slots[tensor], sizes.get(tensor, ()), strict=False)
        ]

    def env(self, point: Point) -> Env:
        return {slot: size for _, slot, size in self._slots(point) if isinstance(slot, str)}

    def point(self, env: Env, profile: Profile) -> Point:
        def filled(slots: Mapping[str, tuple[int | str, ...]]) -> dict[str, Shape]:
            return {x: tuple(env[s] if isinstance(s, str) else s for s in each) for x, each in slots.items()}

        opt = profile.at("opt")
        return Point(opt.shapes | filled(self.signature.shapes), opt.values | filled(self.signature.values))

    def ranges(self, profile: Profile) -> dict[str, Interval]:
        """For a name that several inputs share, the sizes that all of them allow."""
        found: dict[str, Interval] = {}
        for name, _, span, index in self.signature.spans(profile):
            low, high = found.get(name, (span.min[index], span.max[index]))
            found[name] = (max(low, span.min[index]), min(high, span.max[index]))
        return found

    def space(self, profile: Profile) -> Space:
        return Space(self.conditions, self.ranges(profile))

    def draw(self, profile_index: int, count: int, seed: int) -> list[Point]:
        """Up to `count` different valid points, mostly odd and unequal: those show errors of rounding."""
        profile = self.profiles[profile_index]
        space, generator = self.space(profile), random.Random(seed)
        found: list[Env] = []
        for attempt in range(count * _TRIES_A_DRAW):
            target = {name: generator.randint(*span) for name, span in space.ranges.items()}

            def cost(
                name: str, values: Array, chosen: Env, target: Env = target, odd: bool = attempt % 4 < 3
            ) -> Array:
                recent = list(itertools.islice(reversed(chosen.values()), _MOST_KEPT_APART))
                awkward = (values % 2 == 0) * odd + 2 * np.isin(values, recent)
                return np.asarray(np.abs(values - target[name]) + awkward * (0.5 + abs(target[name]) // 4))

            if (
                len(found) < count
                and (env := space.nearest(target, cost=cost)) is not None
                and env not in found
            ):
                found.append(env)
        return [self.point(env, profile) for env in found]

    def round_down(self, point: Point) -> Point | None:
        """The nearest valid point, in any profile, that is nowhere larger."""
        return self._rounded(point, up=False)

    def round_up(self, point: Point) -> Point | None:
        """The nearest valid point, in any profile, that is nowhere smaller."""
        return self._rounded(point, up=True)

    def _rounded(self, point: Point, *, up: bool) -> Point | None:
        found = []
        for profile in self.profiles:
            space = self.space(profile)
            target = self.env(profile.at("opt")) | self.env(point)
            box = {
                name: (max(low, target[name]), high) if up else (low, min(high, target[name]))
                for name, (low, high) in space.ranges.items()
            }
            if (env := space.nearest(target, box)) is not None:
                found.append((sum(abs(env[name] - target[name]) for name in env), self.point(env, profile)))
        return min(found, key=lambda each: each[0])[1] if found else None

    def grid(self, profile_index: int) -> list[Json]:
        """Panels for a picture of which sizes run, with the names that a panel does not show held at opt.

        Each has `axes` (one name or two), `ranges` (the profile's [low, high] for each) and `shown` (the part
        of each range that the panel covers: all of it, unless it is very wide). With one axis, `valid` lists
        the [first, last] of each run of valid sizes. With two, `valid` lists rectangles of valid sizes, each
        [first, last] on the first axis followed by [first, last] on the second. Of very many names
        that are tied together, only the first are shown.
        """
        profile = self.profiles[profile_index]
        return panels(self.space(profile), self.env(profile.at("opt")))

    def to_json(self) -> records.Accepted:
        inputs = {name: records.Slots(shape=list(slots)) for name, slots in self.signature.shapes.items()}
        for name, slots in self.signature.values.items():
            inputs[name]["values"] = list(slots)
        return {
            "inputs": inputs,
            "profiles": [profile.to_json() for profile in self.profiles],
            "conditions": [condition.to_json() for condition in self.conditions],
            "unproved": self.unproved,
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Accepted":
        inputs = record["inputs"].items()
        signature = Signature(
            {name: tuple(entry["shape"]) for name, entry in inputs},
            {name: tuple(entry["values"]) for name, entry in inputs if "values" in entry},
        )
        profiles = [Profile.from_json(profile) for profile in record["profiles"]]
        conditions = [Condition.from_json(condition) for condition in record["conditions"]]
        return cls(signature, profiles, conditions, list(record["unproved"]))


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


def _completed(given: Given, profile: Profile, kind: str) -> dict[str, Shape]:
    ranges = profile.shapes if kind == "shapes" else profile.values
    found = {}
    for spelling, sizes in given.items():
        name = spelling if spelling in ranges else match_name(spelling, ranges)
        if name is None:
            what = "an input" if kind == "shapes" else "an input that carries a shape"
            raise _RefusedError(f"'{spelling}' is not {what}. {suggest(spelling, ranges)}".rstrip(". "))
        array = np.asarray(sizes)
        if array.size and array.dtype.kind not in "iu":
            raise _RefusedError(f"the {kind} of '{name}' must be whole numbers, not {sizes!r}")
        found[name] = tuple(array.ravel().tolist())
    for name, span in ranges.items():
        if name not in found and span.min != span.max:
            raise _RefusedError(f"no {'shape is' if kind == 'shapes' else 'values are'} given for '{name}'")
        if not span.holds(found.setdefault(name, span.min)):
            raise _RefusedError(
                f"'{name}' at {spell(found[name])} is outside the range "
                f"{spell(span.min)} to {spell(span.max)}"
            )
    return found
