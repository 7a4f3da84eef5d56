"""The sizes of one profile, and the search for valid ones among them.

Names that no condition ties together are searched one at a time, so the product of their ranges never is.
"""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

from trtbuild.shapes.proof.condition import Condition
from trtbuild.shapes.proof.search import Cost, Env, Search, holding, valid_values
from trtbuild.shapes.symbolic.agreement import equal_or_one, members_of
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.bounds import Interval
from trtbuild.shapes.symbolic.expr import Size

__all__ = ["Env", "Space", "holding", "valid_values"]


class Space:
    """`conditions` are those that may fail within `ranges`, with names that have one value filled in."""

    def __init__(self, conditions: Iterable[Condition], ranges: Mapping[str, Interval]) -> None:
        self.ranges = dict(ranges)
        algebra = Algebra(ranges)
        fixed = {name: low for name, (low, high) in ranges.items() if low == high}
        simplified = {}
        for condition in conditions:
            holds = _simplified(algebra, condition.holds, fixed)
            known = None if members_of(holds) else algebra.fixed(holds)
            holds = holds if known is None else known
            if holds != 1 and holds not in simplified:
                simplified[holds] = dataclasses.replace(condition, holds=holds)
        self.conditions = list(simplified.values())

    @functools.cached_property
    def _naming(self) -> dict[str, list[int]]:
        return _by_name(self.conditions)

    def about(self, names: Iterable[str]) -> list[Condition]:
        """The conditions that mention any of the names, in their order."""
        places = {place for name in names for place in self._naming.get(name, ())}
        return [self.conditions[place] for place in sorted(places)]

    def on(self, name: str) -> list[Condition]:
        return [condition for condition in self.about([name]) if len(condition.names) == 1]

    def groups(self) -> list[list[str]]:
        """The names, in groups that conditions tie together; each follows one that it is tied to."""
        order = {name: place for place, name in enumerate(self.ranges)}
        groups, seen, followed = [], set(), set[int]()
        for first in order:
            if first not in seen:
                seen.add(first)
                group = [first]
                for name in group:
                    places = set(self._naming.get(name, ())) - followed
                    followed |= places
                    tied = {other for place in places for other in self.conditions[place].names}
                    fresh = sorted(tied - seen, key=order.__getitem__)
                    seen.update(fresh)
                    group += fresh
                groups.append(group)
        return groups

    def nearest(
        self, target: Env, box: Mapping[str, Interval] | None = None, cost: Cost | None = None
    ) -> Env | None:
        """Valid sizes inside `box`, as close to `target` as could be found."""
        if any(not condition.names for condition in self.conditions):
            return None
        chosen: Env = {}
        for group in self.groups():
            conditions = self.about(group)
            search = Search(
                conditions, {name: (target[name], (box or self.ranges)[name]) for name in group}, cost
            )
            best = search.solve(group, chosen) or (
                search.solve(group[::-1], chosen) if len(group) > 1 else None
            )
            if best is None:
                return None
            chosen |= best
        return chosen


def _by_name(conditions: Sequence[Condition]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for place, condition in enumerate(conditions):
        for name in condition.names:
            places.setdefault(name, []).append(place)
    return places


def _simplified(algebra: Algebra, holds: Size, fixed: Env) -> Size:
    if members := members_of(holds):
        return equal_or_one(algebra.substitute(member, fixed) for member in members)
    return algebra.substitute(holds, fixed)
