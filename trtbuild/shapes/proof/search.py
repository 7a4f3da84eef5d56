"""Look for valid sizes among names that conditions tie together."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from trtbuild.graph import Array
from trtbuild.shapes.proof.condition import Condition
from trtbuild.shapes.symbolic.agreement import members_of
from trtbuild.shapes.symbolic.bounds import Bounds, Interval
from trtbuild.shapes.symbolic.evaluation import Evaluator, at
from trtbuild.shapes.symbolic.expr import Size, call, symbol

Env = dict[str, int]
# What it costs to give a name each of some values, once other names have theirs.
Cost = Callable[[str, Array, Env], Array]
_FIRST_CHUNK = 1 << 10
_CHUNK = 1 << 14
_MOST_CHUNKS = 96
_MOST_CANDIDATES = 256
_MOST_STEPS = 520
_COMMON = "="  # begins no name of a size


def holding(conditions: Iterable[Condition], env: Mapping[str, object], shape: tuple[int, ...]) -> Array:
    """Where all the conditions hold, as a boolean array; `env` gives ints and arrays."""
    evaluator, mask = Evaluator(env), np.ones(shape, bool)
    for condition in conditions:
        mask &= np.asarray(evaluator(condition.holds)) != 0
    return mask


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


class Search:
    """Depth first, nearest values first, for a limited number of steps.

    `wishes` has each name's target and the range to stay in.
    """

    def __init__(
        self, conditions: list[Condition], wishes: Mapping[str, tuple[int, Interval]], cost: Cost | None
    ) -> None:
        self.target = {name: target for name, (target, _) in wishes.items()}
        self.box = {name: span for name, (_, span) in wishes.items()}
        self.cost = cost
        self.common: list[str] = []
        self.conditions = [part for condition in conditions for part in self._one_by_one(condition)]

    def _one_by_one(self, condition: Condition) -> list[Condition]:
        """Sizes that broadcast are each 1 or one common size, which is chosen first, under its own name."""
        if not (members := members_of(condition.holds)):
            return [condition]
        bounds = Bounds({name: (low, max(low, high)) for name, (low, high) in self.box.items()})
        spans = [bounds.bounds(member) for member in members]
        bound = [(low, high) for low, high in spans if not low <= 1 <= high]
        lows, highs = zip(*(bound or spans), strict=True)
        name = f"{_COMMON}{len(self.common)}"
        self.common.append(name)
        self.box[name] = (max(lows), min(highs)) if bound else (min(lows), max(highs))
        self.target[name] = next((size for x in members if (size := at(x, self.target)) != 1), 1)

        def fits(member: Size) -> Size:
            return call("or", call("==", member, symbol(name)), call("==", member, 1))

        return [dataclasses.replace(condition, holds=fits(member)) for member in members]

    def solve(self, names: list[str], chosen: Env) -> Env | None:
        """`chosen` has the names of other groups, which the cost may look at. It is left as it was."""
        order = [*self.common, *names]
        place = {name: index for index, name in enumerate(order)}
        due: dict[str, list[Condition]] = {name: [] for name in order}
        for condition in self.conditions:
            due[max(condition.names, key=place.__getitem__)].append(condition)
        for name in order[1:]:
            own = [condition for condition in due[name] if len(condition.names) == 1]
            if own and next(valid_values(own, name, *self.box[name], {}), None) is None:
                return None
        best, least, self.steps = None, np.inf, _MOST_STEPS + len(order)
        trail = [(self._options(order[0], due[order[0]], chosen), 0.0)]
        while trail:
            (options, spent), name = trail[-1], order[len(trail) - 1]
            chosen.pop(name, None)
            value, cost = next(options, (0, np.inf))
            if spent + cost >= least or self.steps < 0:
                trail.pop()
                continue
            chosen[name] = value
            if len(trail) == len(order):
                best, least = {each: chosen[each] for each in names}, spent + cost
            else:
                following = order[len(trail)]
                trail.append((self._options(following, due[following], chosen), spent + cost))
        return best

    def _options(self, name: str, conditions: list[Condition], chosen: Env) -> Iterator[tuple[int, float]]:
        """The values that the conditions leave, each with its cost, cheapest first."""
        self.steps -= 1
        env = {other: chosen[other] for condition in conditions for other in condition.names if other != name}
        values = self._candidates(name, conditions, env)
        cost = None if name.startswith(_COMMON) else self.cost
        costs = cost(name, values, chosen) if cost else np.abs(values - self.target[name])
        return ((int(values[index]), float(costs[index])) for index in np.argsort(costs, kind="stable"))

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
