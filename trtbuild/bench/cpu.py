"""A brief baseline on the CPU, for where no GPU can run the engine. Runs in ONNX Runtime's child."""

from pathlib import Path

from trtbuild import graph
from trtbuild.bench import loop, statistics
from trtbuild.config.precision import DataSection
from trtbuild.cpu.runtime import open_session
from trtbuild.errors import ModelError
from trtbuild.outcome import Json
from trtbuild.profiles import Point
from trtbuild.samples.seeded import random_feed

_SECONDS = 0.25
_LONG_QUERY_MS = 400


def time_on_cpu(onnx: Path, point: Point, data: DataSection, duration: float) -> Json:
    feed = random_feed(graph.load(onnx), point, data, 0)
    session = open_session(onnx, optimize=True)
    queries = loop.Blocking(lambda: session.run(None, feed))
    try:
        # The first query is the warm-up. Where it alone uses up the time, it is the measurement too.
        traces = loop.measure(queries, 0, 0, fewest=1)
        warmed = traces[0].latency < _LONG_QUERY_MS
        if warmed:
            traces = loop.measure(queries, 0, min(duration, _SECONDS), fewest=1)
    except MemoryError:
        raise
    except Exception as error:  # the runtime has one exception class per status code
        raise ModelError(f"ONNX Runtime cannot run it: {' '.join(str(error).split())[:300]}") from None
    return statistics.summarize(traces) | {"warmed_up": warmed}
