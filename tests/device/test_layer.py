"""Memory, streams, events, graphs and the timing loop.

On a GPU these need only its driver, numpy, pytest and one of the bindings: run them with --noconftest.
"""

import itertools
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from trtbuild import device
from trtbuild.bench import loop, statistics
from trtbuild.bench.queries import GpuQueries
from trtbuild.device.cuda import CudaError
from trtbuild.device.with_bindings import CudaBindings
from trtbuild.device.with_pycuda import PyCuda

BINDINGS = {kind.name: kind for kind in (CudaBindings, PyCuda)}
SIZE = 1 << 20


@pytest.fixture(
    params=[
        *(pytest.param((name, 13000), id=f"simulated+{name}") for name in BINDINGS),
        pytest.param(("cuda-bindings", 12020), id="simulated+cuda-12.2"),
        *(pytest.param((name, None), id=f"gpu+{name}", marks=pytest.mark.gpu) for name in BINDINGS),
    ]
)
def cuda(request):
    name, driver = request.param
    if driver:
        request.getfixturevalue("simulate")(cuda=name, driver=driver)
    elif not device.gpus():
        pytest.skip(f"needs a GPU: {device.absence()}")
    try:
        opened = BINDINGS[name]()
    except ImportError:
        pytest.skip(f"needs {name}")
    with opened.current():
        yield opened
    opened.close()


@pytest.fixture
def relay(cuda):
    """Stands where an engine's session would. Its work is a copy to the device and back."""
    given, between, result = (cuda.pinned_memory(SIZE) for _ in range(3))
    inputs, outputs, stream = cuda.device_memory(SIZE), cuda.device_memory(SIZE), cuda.stream()
    given.native[:] = np.arange(SIZE) % 251
    between.native[:] = given.native[::-1]

    def enqueue():
        cuda.upload(outputs, between, SIZE, stream)
        return True

    return SimpleNamespace(
        cuda=cuda,
        stream=stream,
        enqueue=enqueue,
        upload=lambda on: cuda.upload(inputs, given, SIZE, on),
        download=lambda on: cuda.download(result, outputs, SIZE, on),
        has_answered=lambda: np.array_equal(result.native, between.native),
    )


def test_data_makes_the_round_trip_across_two_streams(cuda):
    source, target, memory = cuda.pinned_memory(64), cuda.pinned_memory(64), cuda.device_memory(64)
    inward, outward, start, end = cuda.stream(), cuda.stream(), cuda.event(), cuda.event()
    source.native[:] = np.arange(64)
    cuda.record(start, inward)
    cuda.upload(memory, source, 48, inward)
    cuda.record(end, inward)
    cuda.follow(outward, end)
    cuda.download(target, memory, 48, outward)
    cuda.wait_for_stream(outward)
    assert target.native[:48].tolist() == list(range(48))
    assert cuda.elapsed_ms(start, end) > 0


def test_memory_is_given_back_and_running_out_is_said_plainly(cuda):
    block = cuda.device_memory(256 << 20)
    while_held = cuda.free_bytes()
    cuda.free(block)
    assert cuda.free_bytes() > while_held
    with pytest.raises(CudaError, match="out of memory"):
        cuda.device_memory(cuda.free_bytes() << 8)


def test_another_thread_can_use_the_context(cuda):
    seen = []

    def look():
        with cuda.current():
            seen.append(cuda.free_bytes())

    thread = threading.Thread(target=look)
    thread.start()
    thread.join()
    assert seen[0] > 0


def test_a_failed_capture_leaves_the_stream_usable(cuda, relay):
    assert cuda.capture(relay.stream, lambda: False) is None
    relay.enqueue()
    relay.download(relay.stream)
    cuda.wait_for_stream(relay.stream)
    assert relay.has_answered()


@pytest.mark.parametrize("through_a_graph", [False, True])
def test_the_timing_loop(cuda, relay, through_a_graph):
    graph = cuda.capture(relay.stream, relay.enqueue) if through_a_graph else None
    assert (graph is not None) == (through_a_graph and cuda.name == "cuda-bindings")
    queries = GpuQueries(relay, transfers=True)
    queries.restart(graph)
    traces = loop.measure(queries, warm_up=0.002, duration=0.005)
    assert relay.has_answered()
    assert len(traces) >= loop.FEWEST_QUERIES
    assert traces[0].start >= 2
    assert all(earlier.end < later.end for earlier, later in itertools.pairwise(traces))
    parts = statistics.breakdown(traces)
    assert min(parts[part]["min"] for part in ("h2d_ms", "compute_ms", "d2h_ms")) > 0
