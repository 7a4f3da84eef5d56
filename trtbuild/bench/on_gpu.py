"""Run and time a plan. Runs in the builder's child, so that a fault on the GPU becomes an error message."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from trtbuild import progress, records
from trtbuild.bench import loop, statistics
from trtbuild.bench.points import Spot
from trtbuild.bench.queries import GpuQueries
from trtbuild.config.benchmark import BenchmarkSection
from trtbuild.cpu.runtime import Feed
from trtbuild.device.opening import open_cuda
from trtbuild.engine.library import Library
from trtbuild.outcome import Json
from trtbuild.runtime.session import Session

_LAYER_RUNS = 10


@dataclass(frozen=True)
class Query:
    spot: Spot
    feed: Feed


@contextmanager
def _opened(library: Library, plan: Path, report: records.Report) -> Iterator[tuple[Session, int]]:
    """The session, and how much GPU memory was free before it."""
    cuda = open_cuda()
    with cuda.current():
        free = cuda.free_bytes()
        session = Session(library, cuda, plan, report)
        try:
            yield session, free
        finally:
            session.close()


def answer(library: Library, plan: Path, report: records.Report, queries: Sequence[Query]) -> list[Feed]:
    with _opened(library, plan, report) as (session, _):
        return [session.run(query.feed, query.spot.profile) for query in queries]


def time_all(
    library: Library, plan: Path, report: records.Report, queries: Sequence[Query], config: BenchmarkSection
) -> records.Timings:
    with _opened(library, plan, report) as (session, free):
        timer, runs = GpuQueries(session, config.transfers), []
        for index, query in enumerate(queries):
            progress.step(f"timing {query.spot.point}", index, len(queries))
            runs.append(cast(records.Timing, query.spot.to_json() | _time(session, timer, query, config)))
        memory = session.memory | {"total": max(0, free - session.cuda.free_bytes())}
        for query, run in zip(queries, runs, strict=True):
            if config.layers:
                run["layers"] = _layers(session, query)
        return {
            "cuda": session.cuda.name,
            "transfers": config.transfers,
            "memory_bytes": memory,
            "runs": runs,
        }


def _time(session: Session, timer: GpuQueries, query: Query, config: BenchmarkSection) -> Json:
    session.run(query.feed, query.spot.profile)
    graph = session.capture() if config.cuda_graph else None
    gc.disable()  # a collection would leave the GPU idle
    try:
        timer.restart(graph)
        traces = loop.measure(timer, config.warm_up, config.duration)
    finally:
        gc.enable()
    if graph:
        session.cuda.free(graph)
    return statistics.summarize(traces) | statistics.breakdown(traces) | {"cuda_graph": graph is not None}


def _layers(session: Session, query: Query) -> list[Json]:
    """Slowest first."""
    session.run(query.feed, query.spot.profile)
    means = {name: sum(times) / _LAYER_RUNS for name, times in session.time_layers(_LAYER_RUNS).items()}
    return [
        {"name": name, "mean_ms": round(means[name], 6)} for name in sorted(means, key=lambda n: -means[n])
    ]
