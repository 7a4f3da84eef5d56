"""The valid values of each name, as runs and repeats, for sentences and for padding."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trtbuild.graph import Array
from trtbuild.shapes.proof.condition import Condition
from trtbuild.shapes.proof.search import Env, holding, valid_values
from trtbuild.shapes.proof.space import Space
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.bounds import Interval
from trtbuild.shapes.symbolic.periods import period_of

_MOST_TRIED = 1 << 18
_MOST_CELLS = 1 << 20
_MOST_NAMES = 4
_MOST_RUNS_A_PERIOD = 64


@dataclass(frozen=True)
class Pattern:
    """The values in `runs`, and from `since` to `last` those whose remainder by `period` is in `remainders`.

    Where nothing repeats, `period` is 0.
    """

    runs: tuple[Interval, ...]
    last: int
    since: int = 0
    period: int = 0
    remainders: tuple[int, ...] = ()

    @property
    def windows(self) -> list[tuple[int, int]]:
        """The remainders in groups: the top of each, and how many values just below it belong too."""
        kept = set(self.remainders)
        tops = [top for top in self.remainders if (top + 1) % self.period not in kept]
        return [
            (top, next(n for n in range(self.period) if (top - n - 1) % self.period not in kept))
            for top in tops
        ]

    def repeats_within(self, low: int, high: int) -> bool:
        """Whether the repeat, carried on, would give a value from `low` to `high`."""
        return any(low + (remainder - low) % self.period <= high for remainder in self.remainders)

    def next_valid(self, size: int) -> int | None:
        found = [max(size, first) for first, last in self.runs if size <= last]
        start = max(size, self.since)
        found += [start + (remainder - start) % self.period for remainder in self.remainders]
        return min((value for value in found if value <= self.last), default=None)


def runs_of(values: Array) -> list[Interval]:
    if not values.size:
        return []
    breaks = np.flatnonzero(np.diff(values) != 1)
    return list(zip(values[[0, *(breaks + 1)]].tolist(), values[[*breaks, -1]].tolist(), strict=True))


def pattern_of(conditions: list[Condition], name: str, span: Interval) -> Pattern | None:
    """None if no value is valid, or if the range is too wide to try and nothing could be proved of it."""
    first, last = (next(valid_values(conditions, name, *way, {}), None) for way in (span, span[::-1]))
    if first is None or last is None:
        return None
    low, high = int(first[0]), int(last[0])
    conditions = Space(conditions, {name: (low, high)}).conditions
    if not conditions:
        return Pattern(((low, high),), high)
    values = np.arange(low, min(high, low + _MOST_TRIED) + 1)
    mask = holding(conditions, {name: values}, values.shape)
    pattern = _found_in(values, mask)
    if values[-1] == high:
        return pattern
    # What was seen holds for the rest, if it lasted for longer than the conditions take to repeat.
    middle = low + _MOST_TRIED // 2
    periods = [
        period_of(c.holds) or _MOST_TRIED for c in Space(conditions, {name: (middle, high)}).conditions
    ]
    if math.lcm(*periods) + pattern.period > _MOST_TRIED // 2:
        return None
    if pattern.period:
        return (
            dataclasses.replace(pattern, last=high)
            if pattern.since <= middle and _goes_on(pattern, values)
            else None
        )
    start, end = pattern.runs[-1]
    return (
        Pattern((*pattern.runs[:-1], (start, high)), high) if start <= middle and end == values[-1] else None
    )


def _goes_on(pattern: Pattern, values: Array) -> bool:
    return not pattern.repeats_within(pattern.last + 1, int(values[-1]))


def _found_in(values: Array, mask: Array) -> Pattern:
    runs = runs_of(values[mask])
    last = runs[-1][1]
    for back in range(1, min(_MOST_RUNS_A_PERIOD, (len(runs) + 1) // 2)):
        period = runs[-1][0] - runs[-1 - back][0]
        misses = np.flatnonzero(mask[period:] != mask[:-period])
        start = int(misses[-1]) + 1 if misses.size else 0
        tail = values[start:][mask[start:]]
        early = runs_of(values[:start][mask[:start]])
        if len(mask) - start > 2 * period and 2 * len(early) < len(runs):
            remainders = tuple(np.unique(tail % period).tolist())
            return Pattern(tuple(early), last, int(tail[0]), period, remainders)
    return Pattern(tuple(runs), last)


def separated(space: Space, anchor: Env, within: Mapping[str, Interval] | None = None) -> list[Condition]:
    """The space's conditions, with those that only seem to tie names together restated name by name.

    `anchor` is valid. The restatement is checked at every point (of `within`, if given) that the simpler
    conditions leave, so it is tried only where those are few.
    """
    restated: set[str] = set()
    for group in space.groups():
        tied = [condition for condition in space.about(group) if len(condition.names) > 1]
        if tied and _alike(space, {name: (within or space.ranges)[name] for name in group}, tied, anchor):
            restated.update(group)
    parts = (sliced([c], space, anchor) if c.names & restated else [c] for c in space.conditions)
    return [condition for part in parts for condition in part]


def sliced(conditions: list[Condition], space: Space, anchor: Env) -> list[Condition]:
    """What each condition says of each name while the others stay at the anchor."""
    algebra = Algebra({name: space.ranges[name] for condition in conditions for name in condition.names})
    slices = (
        dataclasses.replace(c, holds=algebra.substitute(c.holds, {n: anchor[n] for n in c.names - {name}}))
        for c in conditions
        for name in sorted(c.names)
    )
    return [condition for condition in slices if condition.names]


def _alike(space: Space, box: Mapping[str, Interval], tied: list[Condition], anchor: Env) -> bool:
    if len(box) > _MOST_NAMES or any(high - low > _MOST_TRIED for low, high in box.values()):
        return False
    whole = {name: np.arange(low, high + 1) for name, (low, high) in box.items()}
    axes = [axis[holding(space.on(name), {name: axis}, axis.shape)] for name, axis in whole.items()]
    shape = tuple(map(len, axes))
    if math.prod(shape) > _MOST_CELLS:
        return False
    env = dict(zip(box, np.meshgrid(*axes, indexing="ij", sparse=True), strict=True))
    return bool((holding(tied, env, shape) == holding(sliced(tied, space, anchor), env, shape)).all())
