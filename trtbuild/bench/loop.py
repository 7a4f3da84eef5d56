"""The timing loop, over anything that takes queries: trtexec's warm-up, length and overlap."""

import time
from collections.abc import Callable
from typing import Protocol

from trtbuild.bench.statistics import Trace

FEWEST_QUERIES = 10


class Queries(Protocol):
    depth: int
    """How many queries may be in flight."""

    def submit(self) -> None: ...

    def collect(self) -> Trace:
        """Wait for the oldest query."""


def measure(queries: Queries, warm_up: float, duration: float, fewest: int = FEWEST_QUERIES) -> list[Trace]:
    """The queries that began after `warm_up` seconds: at least `fewest`, over at least `duration` seconds."""
    kept: list[Trace] = []
    for _ in range(queries.depth - 1):
        queries.submit()
    while len(kept) < fewest or kept[-1].end - kept[0].start < 1000 * duration:
        queries.submit()
        if (trace := queries.collect()).start >= 1000 * warm_up:
            kept.append(trace)
    return kept + [queries.collect() for _ in range(queries.depth - 1)]


class Blocking:
    """Queries that finish within the call, timed by the host's clock."""

    depth = 1

    def __init__(self, call: Callable[[], object]) -> None:
        self._call, self._zero = call, time.perf_counter()
        self._start = self._end = 0.0

    def submit(self) -> None:
        self._start = 1000 * (time.perf_counter() - self._zero)
        self._call()
        self._end = 1000 * (time.perf_counter() - self._zero)

    def collect(self) -> Trace:
        return Trace(self._start, self._end, 0.0, 0.0, self._end - self._start, 0.0)
