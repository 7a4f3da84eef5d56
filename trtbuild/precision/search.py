"""Find a small set of nodes to spare, so that the rest can be narrowed or quantized within the tolerance.

Nodes are ranked by the error that they cause with everything else spared, in groups that are split only
where the error is. The shortest run of that ranking that passes is then found by doubling and halving.
It ends when its work is spent, which every machine counts alike. The clock is only a safety stop.
"""

import heapq
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from trtbuild import progress
from trtbuild.precision.feeds import Example
from trtbuild.precision.trials import NO_MARGIN, WIDE_MARGIN, Verdict

# Runs the graph with these candidates spared, on these examples (given none, on all of them).
Trial = Callable[[frozenset[str], Sequence[Example]], Verdict]
_PROBE_EXAMPLES = 6
_SPLIT = 4
# Sparing a node costs its weights, and this share of the average node's, or at least this many.
_NODE_COST, _LEAST_NODE_COST = 0.1, 64
_MOST_TO_PRUNE = 16
_NOTABLE_COST = 0.02
_STEEP_DROP = 30


@dataclass(frozen=True)
class Limits:
    """`for_margin` and `for_passing` are the shares of the cost that each may take."""

    work: float
    deadline: float
    for_margin: float
    for_passing: float
    prune: bool


@dataclass(frozen=True)
class Found:
    spared: list[str]
    verdict: Verdict
    errors: dict[str, float]  # what each caused alone, where that was measured
    work: float
    out_of_work: bool
    timed_out: bool


def search(weights: dict[str, int], trial: Trial, limits: Limits) -> Found:
    """`weights` gives each candidate's number of weights, in the graph's order."""
    return _Search(weights, trial, limits).run()


def blame(found: Found, name: str, precision: str) -> str:
    if name not in found.errors:
        return f"it is in a group of nodes that costs too much accuracy in {precision}"
    error = math.sqrt(found.errors[name])
    return f"in {precision} it alone " + (
        "ruins the outputs" if error > 1 else f"moves the outputs by {error:.2%}"
    )


class _Search:
    def __init__(self, weights: dict[str, int], trial: Trial, limits: Limits) -> None:
        self._trial, self.limits = trial, limits
        self.spent, self.out_of_work, self.timed_out = 0.0, False, False
        per_node = max(_LEAST_NODE_COST, _NODE_COST * sum(weights.values()) / max(len(weights), 1))
        total = sum(weights.values()) + per_node * len(weights)
        self.cost = {name: (count + per_node) / total for name, count in weights.items()}
        self.verdicts = {0: self.trial(frozenset(), ())}
        self.errors: dict[str, float] = {}
        self.order: list[str] = []
        self.ranking = self._ranked()

    def trial(self, spared: frozenset[str], examples: Sequence[Example]) -> Verdict:
        verdict = self._trial(spared, examples)
        self.spent += verdict.work
        return verdict

    @property
    def late(self) -> bool:
        self.out_of_work = self.spent >= self.limits.work
        self.timed_out |= not self.out_of_work and time.monotonic() >= self.limits.deadline
        return self.out_of_work or self.timed_out

    @property
    def probing(self) -> bool:
        return self.spent < self.limits.work / 2 and not self.late

    def _found(self, spared: list[str], verdict: Verdict) -> Found:
        return Found(spared, verdict, self.errors, self.spent, self.out_of_work, self.timed_out)

    def run(self) -> Found:
        if self.verdicts[0].margin >= WIDE_MARGIN:
            return self._found([], self.verdicts[0])
        count = self._shortest(WIDE_MARGIN, self.limits.for_margin)
        if count is None:
            count = self._best_affordable()
        if count is None:
            count = self._shortest(NO_MARGIN, self.limits.for_passing)
        if count is None:
            best = min(self.verdicts, key=lambda k: self.verdicts[k].error)
            return self._found(self.order[:best], self.verdicts[best])
        spared, verdict = self.order[:count], self.verdicts[count]
        if self.limits.prune and 1 < count <= _MOST_TO_PRUNE:
            spared, verdict = self._pruned(spared, verdict)
        return self._found(spared, verdict)

    def _best_affordable(self) -> int | None:
        """Where the wide margin is out of reach, its budget goes on the least error, or near it."""
        passing = [count for count, verdict in self.verdicts.items() if verdict.margin]
        least = min((self.verdicts[count].error for count in passing), default=0.0)
        return min((count for count in passing if self.verdicts[count].error <= 1.25 * least), default=None)

    def _shortest(self, margin: float, budget: float) -> int | None:
        failing = 0
        passing = min((k for k, verdict in self.verdicts.items() if verdict.margin >= margin), default=None)
        while not self.late:
            failing = max((k for k in self.verdicts if passing is None or k < passing), default=0)
            if passing is None:
                count = self._within(max(1, 2 * failing), budget)
            else:
                count = (failing + passing) // 2 if self._is_worth_halving(failing, passing) else 0
            if count <= failing:
                break
            self.verdicts[count] = self.trial(frozenset(self.order[:count]), ())
            if self.verdicts[count].margin >= margin:
                passing = count
        return passing

    def _is_worth_halving(self, failing: int, passing: int) -> bool:
        between = self.order[failing:passing]
        return len(between) > passing // 8 or sum(self.cost[name] for name in between) > _NOTABLE_COST

    def _within(self, count: int, budget: float) -> int:
        """As many of the first `count` in the ranking as `budget` pays for. One is never spared."""
        while len(self.order) < min(count, len(self.cost)):
            if (name := next(self.ranking)) is not None:
                self.order.append(name)
            elif len(self.order) not in self.verdicts:
                break
        spent = itertools.accumulate(self.cost[name] for name in self.order[: min(count, len(self.cost) - 1)])
        return sum(total <= budget for total in spent)

    def _ranked(self) -> Iterator[str | None]:
        """None marks a steep drop in the error: a good place for a trial, before ranking any further."""
        everything = list(self.cost)
        known = self.verdicts[0].worst_first
        examples = known[:: max(1, len(known) // _PROBE_EXAMPLES)][:_PROBE_EXAMPLES]
        ticket = itertools.count()
        groups = [(0.0, next(ticket), everything)] if everything else []
        last = 0.0
        while groups:
            priority, _, group = heapq.heappop(groups)
            if priority > last / _STEEP_DROP:
                yield None
            last = priority
            if len(group) == 1 or not self.probing:
                yield from sorted(group, key=self.cost.__getitem__)
                continue
            size = -(-len(group) // _SPLIT)
            for part in (group[start : start + size] for start in range(0, len(group), size)):
                if self.probing:
                    progress.step(f"Finding the nodes that cost accuracy ({len(part)} of {len(everything)})")
                    error = self.trial(frozenset(everything).difference(part), examples).error
                    if len(part) == 1:
                        self.errors[part[0]] = error
                    priority = -error / min(self.cost[name] for name in part)
                heapq.heappush(groups, (priority, next(ticket), part))

    def _pruned(self, spared: list[str], verdict: Verdict) -> tuple[list[str], Verdict]:
        for name in sorted(spared[:-1], key=self.cost.__getitem__, reverse=True):
            if self.late:
                break
            fewer = [other for other in spared if other != name]
            if (without := self.trial(frozenset(fewer), ())).margin >= verdict.margin:
                spared, verdict = fewer, without
        return spared, verdict
