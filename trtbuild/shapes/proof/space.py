"""The sizes of one profile, and the search for valid ones among them.

Names that no condition ties together are searched one at a time, so the product of their ranges never is.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from trtbuild.graph import Array
from trtbuild.shapes.proof.condition import Condition
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.bounds import Bounds, Interval
from trtbuild.shapes.symbolic.evaluation import Evaluator

Env = dict[str, int]
# What it costs to give a name each of some values, once other names have theirs.
Cost = Callable[[str, Array, Env], Array]
_FIRST_CHUNK = 1 << 10
_CHUNK = 1 << 14
_MOST_CHUNKS = 96
_MOST_CANDIDATES = 256
_MOST_STEPS = 520


def holding(conditions: Iterable[Condition], env: Mapping[str, object], shape: tuple[int, ...]) -> Array:
    """Where all the conditions hold, as a boolean array; `env` gives ints and arrays."""
    evaluator, mask = Evaluator(env), np.ones(shape, bool)
    for condition in conditions:
        mask &= np.asarray(evaluator(condition.holds)) != 0
    return mask


class Space:
    """`conditions` are those that may fail within `ranges`, with names that have one value filled in."""

    def __init__(self, conditions: Iterable[Condition], ranges: Mapping[str, Interval]) -> None:
        self.ranges = dict(ranges)
        algebra = Algebra(ranges)
        fixed = {name: low for name, (low, high) in ranges.items() if low == high}
        simplified = {}
        for condition in conditions:
            holds = algebra.substitute(condition.holds, fixed)
            holds = 0 if algebra.high(holds) == 0 else holds
            if algebra.low(holds) != 1 and holds not in simplified:
                simplified[holds] = dataclasses.replace(condition, holds=holds)
        self.conditions = list(simplified.values())

    def on(self, name: str) -> list[Condition]:
        return [condition for condition in self.conditions if condition.names == {name}]

    def groups(self) -> list[list[str]]:
        """The names, in groups that conditions tie together; each follows one that it is tied to."""
        neighbours: dict[str, set[str]] = {name: set() for name in self.ranges}
        for condition in self.conditions:
            for name in condition.names:
                neighbours[name] |= condition.names
        order = list(self.ranges)
        groups, seen = [], set()
        for first in order:
            if first not in seen:
                seen.add(first)
                group = [first]
                for name in group:
                    fresh = sorted(neighbours[name] - seen, key=order.index)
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
        found: Env = {}
        for group in self.groups():
            search = _Search(self.conditions, target, box or self.ranges, cost, found)
            best = search.solve(group) or (search.solve(group[::-1]) if len(group) > 1 else None)
            if best is None:
                return None
            found |= best
        return found


def valid_values(
    conditions: Sequence[Condition], name: str, start: int, end: int, env: Env, most: int = _MOST_CHUNKS
) -> Iterator[Array]:
    """The valid values from `start` to `end`, up or down, in batches. Hopeless stretches are skipped."""
    step = 1 if end >= start else -1
    head = start + step * min(abs(end - start), _FIRST_CHUNK)
    stretches = [(head + step, end)] * (head != end) + [(start, head)]
    for _ in range(most):
        if not stretches:
            return
        first, last = stretches.pop()
        if abs(last - first) <= _CHUNK:
            values = np.arange(first, last + step, step)
            if (valid := values[holding(conditions, {**env, name: values}, values.shape)]).size:
                yield valid
            continue
        bounds = Bounds({**{n: (v, v) for n, v in env.items()}, name: (min(first, last), max(first, last))})
        if all(bounds.high(condition.holds) for condition in conditions):
            middle = first + step * (abs(last - first) // 2)
            stretches += [(middle + step, last), (first, middle)]


class _Search:
    """Depth first, nearest values first, for a limited number of steps."""

    def __init__(
        self,
        conditions: list[Condition],
        target: Env,
        box: Mapping[str, Interval],
        cost: Cost | None,
        given: Env,
    ) -> None:
        self.conditions, self.target, self.box, self.given = conditions, target, box, given
        self.cost: Cost = cost or (lambda name, values, _: np.abs(values - target[name]))

    def solve(self, names: list[str]) -> Env | None:
        place = {name: index for index, name in enumerate(names)}
        self.names, self.due = names, [list[Condition]() for _ in names]
        for condition in self.conditions:
            if condition.names <= place.keys():
                self.due[max(place[name] for name in condition.names)].append(condition)
        for name in names[1:]:
            own = [condition for condition in self.due[place[name]] if len(condition.names) == 1]
            if own and next(valid_values(own, name, *self.box[name], {}), None) is None:
                return None
        self.best: Env | None = None
        self.least, self.steps = np.inf, _MOST_STEPS + len(names)
        self._extend({}, 0)
        return self.best

    def _extend(self, env: Env, spent: float) -> None:
        if len(env) == len(self.names):
            self.best, self.least = env, spent
            return
        self.steps -= 1
        name = self.names[len(env)]
        values = self._candidates(name, self.due[len(env)], env)
        costs = self.cost(name, values, self.given | env)
        for index in np.argsort(costs, kind="stable"):
            if spent + costs[index] >= self.least or self.steps < 0:
                return
            self._extend({**env, name: int(values[index])}, spent + costs[index])

    def _candidates(self, name: str, conditions: list[Condition], env: Env) -> Array:
        low, high = self.box[name]
        if low > high:
            return np.empty(0, np.int64)
        start = min(max(self.target[name], low), high)
        ways = [(start, low)] + [(start + 1, high)] * (start < high)
        # Only the first descent may look far: the cost of that would multiply with the steps.
        most = _MOST_CHUNKS if self.steps >= _MOST_STEPS else 2 if high - low <= _CHUNK else 1
        batches = (itertools.islice(valid_values(conditions, name, *way, env, most), 1) for way in ways)
        found = [batch[:_MOST_CANDIDATES] for way in batches for batch in way]
        return np.concatenate(found) if found else np.empty(0, np.int64)
