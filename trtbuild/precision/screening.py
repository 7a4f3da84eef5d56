"""Spare a search the examples that are already far inside the tolerance."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from trtbuild.precision.feeds import Example
from trtbuild.precision.search import Found, Trial
from trtbuild.precision.trials import Verdict

# As a `Trial`, which also takes the examples to count as right without running them.
Screened = Callable[[frozenset[str], Sequence[Example], Collection[Example]], Verdict]


def screened(trial: Screened, search: Callable[[Trial], Found]) -> Found:
    """An example that is safe with some nodes spared is taken to be safe with more.

    The result is then tried on all of them. Should it fail there, the search is done again without that
    guess.
    """
    safe_with: dict[frozenset[str], frozenset[Example]] = {}
    known: dict[tuple[frozenset[str], tuple[Example, ...]], Verdict] = {}

    def honest(spared: frozenset[str], examples: Sequence[Example]) -> Verdict:
        if (key := (spared, tuple(examples))) in known:
            return replace(known[key], work=0.0)
        known[key] = trial(spared, examples, ())
        return known[key]

    def quick(spared: frozenset[str], examples: Sequence[Example]) -> Verdict:
        if examples:
            return honest(spared, examples)
        safe = {example for fewer, found in safe_with.items() if fewer <= spared for example in found}
        verdict = trial(spared, (), safe) if safe else honest(spared, ())
        safe_with[spared] = verdict.safe
        return verdict

    found = search(quick)
    verdict = honest(frozenset(found.spared), ())
    return search(honest) if found.verdict.margin and not verdict.margin else replace(found, verdict=verdict)
