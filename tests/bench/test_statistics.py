import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtbuild.bench import gates, loop, statistics
from trtbuild.bench.statistics import Trace
from trtbuild.errors import ConfigError


class Steady:
    depth = 2

    def __init__(self, ms):
        self.ms, self.submitted, self.collected = ms, 0, 0

    def submit(self):
        self.submitted += 1
        assert self.submitted - self.collected <= self.depth

    def collect(self):
        self.collected += 1
        return Trace((self.collected - 1) * self.ms, self.collected * self.ms, 0, 0, self.ms, 0)


@pytest.mark.parametrize(("ms", "kept"), [(1, 3001), (1000, 11)])
def test_the_loop_drops_the_warm_up_and_runs_for_the_duration_and_ten_queries(ms, kept):
    queries = Steady(ms)
    traces = loop.measure(queries, 0.2, 3)
    assert (len(traces), queries.submitted) == (kept, queries.collected)
    assert traces[0].start >= 200
    assert statistics.summarize(traces)["throughput"] == 1000 / ms


def test_percentiles_are_measured_values_as_in_trtexec():
    figures = statistics.spread(range(100, 0, -1))
    assert figures == {"min": 1, "max": 100, "mean": 50.5, "median": 50.5, "p90": 90, "p95": 95, "p99": 99}
    assert statistics.spread([1, 2, 9])["p90"] == 9


@given(st.lists(st.floats(0.001, 1e4), min_size=1, max_size=200))
def test_figures_are_ordered_and_the_histogram_holds_every_query(times):
    figures, histogram = statistics.spread(times), statistics.histogram(times)
    ordered = [figures[name] for name in ("min", "median", "p90", "p95", "p99", "max")]
    assert ordered == sorted(ordered)
    assert (sum(histogram["counts"]), len(histogram["edges_ms"]) - 1) == (
        len(times),
        len(histogram["counts"]),
    )


def test_an_outlier_does_not_flatten_the_histogram():
    histogram = statistics.histogram([1 + index / 1000 for index in range(500)] + [900])
    assert histogram["edges_ms"][-1] < 2
    assert histogram["counts"][-1] == 1


def timings(median, variation=0.0, device="A", size=1):
    run = {"shapes": {"x": [size]}, "latency_ms": {"median": median}, "variation": variation, "queries": 100}
    return {"device": device, "transfers": True, "runs": [run]}


@pytest.mark.parametrize(
    ("now", "passed"),
    [(timings(5), True), (timings(10.4), True), (timings(11), False), (timings(11, 0.2), True)],
)
def test_the_baseline_gate_allows_for_noise(now, passed):
    assert gates.compare(now, timings(10), 0.05)[0]["passed"] is passed


@pytest.mark.parametrize("other", [timings(10, device="B"), timings(10, size=2)])
def test_timings_that_cannot_be_compared_never_pass(other):
    with pytest.raises(ConfigError):
        gates.compare(timings(10), other, 0.05)
