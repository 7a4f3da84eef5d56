"""Queries on the GPU as trtexec makes them: a stream each for input, compute and output, timed by events."""

import time
from collections import deque
from dataclasses import dataclass

from trtbuild.bench.statistics import Trace
from trtbuild.device.cuda import Cuda, Handle
from trtbuild.runtime.session import Session


@dataclass
class _Slot:
    """The events at the start and the end of each part of one query."""

    h2d: tuple[Handle, Handle]
    compute: tuple[Handle, Handle]
    d2h: tuple[Handle, Handle]
    enqueue_ms: float = 0.0

    @classmethod
    def make(cls, cuda: Cuda) -> "_Slot":
        return cls(*((cuda.event(), cuda.event()) for _ in range(3)))  # type: ignore[arg-type]


class GpuQueries:
    """Two are in flight, so that one's copies overlap the other's compute. Both carry the same data."""

    depth = 2

    def __init__(self, session: Session, transfers: bool) -> None:
        self._session, self._cuda, self._transfers = session, session.cuda, transfers
        self._inward, self._outward = self._cuda.stream(), self._cuda.stream()
        self._idle = deque(_Slot.make(self._cuda) for _ in range(self.depth))
        self._flying: deque[_Slot] = deque()
        self._zero = self._cuda.event()
        self._graph: Handle | None = None

    def restart(self, graph: Handle | None) -> None:
        """Start the clock, for queries that launch `graph`, or enqueue the engine if there is none."""
        self._graph = graph
        self._cuda.record(self._zero, self._session.stream)
        self._cuda.wait_for_event(self._zero)

    def submit(self) -> None:
        cuda, session, slot = self._cuda, self._session, self._idle.popleft()
        if self._transfers:
            cuda.record(slot.h2d[0], self._inward)
            session.upload(self._inward)
            cuda.record(slot.h2d[1], self._inward)
            cuda.follow(session.stream, slot.h2d[1])
        cuda.record(slot.compute[0], session.stream)
        began = time.perf_counter()
        if self._graph:
            cuda.launch(self._graph, session.stream)
        else:
            session.enqueue()
        slot.enqueue_ms = 1000 * (time.perf_counter() - began)
        cuda.record(slot.compute[1], session.stream)
        if self._transfers:
            cuda.follow(self._outward, slot.compute[1])
            cuda.record(slot.d2h[0], self._outward)
            session.download(self._outward)
            cuda.record(slot.d2h[1], self._outward)
        self._flying.append(slot)

    def collect(self) -> Trace:
        elapsed, slot = self._cuda.elapsed_ms, self._flying.popleft()
        first, last = (slot.h2d[0], slot.d2h[1]) if self._transfers else slot.compute
        self._cuda.wait_for_event(last)
        self._idle.append(slot)
        start, compute = elapsed(self._zero, first), elapsed(*slot.compute)
        if not self._transfers:
            return Trace(start, start + compute, slot.enqueue_ms, 0.0, compute, 0.0)
        end = start + elapsed(first, last)
        return Trace(start, end, slot.enqueue_ms, elapsed(*slot.h2d), compute, elapsed(*slot.d2h))
