"""The parts of benchmarks/trtexec.py that need no GPU. The log lines follow trtexec's source."""

from benchmarks import trtexec

LOG = """
[I] Throughput: 1523.4 qps
[I] Latency: min = 0.7 ms, max = 1.2 ms, mean = 0.81 ms, median = 0.8 ms, percentile(90%) = 0.9 ms
[I] H2D Latency: min = 0.1 ms, max = 0.2 ms, mean = 0.1 ms, median = 0.1 ms, percentile(90%) = 0.1 ms
"""


def test_figures_are_read_from_the_log():
    assert trtexec.read_figures(LOG) == (1523.4, 0.8)


def test_each_release_gets_the_flags_for_the_same_method():
    old = "--noDataTransfers --useSpinWait --useCudaGraph"
    new = f"{old} --includeDataTransfers --noCudaGraph"
    assert trtexec.method_flags(old, transfers=True, graph=False) == ["--useSpinWait"]
    assert trtexec.method_flags(new, transfers=True, graph=False)[:2] == [
        "--includeDataTransfers",
        "--noCudaGraph",
    ]


def test_shapes_and_values_are_spelt_for_trtexec():
    inputs = [{"name": "x:0", "shape": ["n", 3]}, {"name": "size", "shape": [2]}]
    report = {"inputs": inputs, "stages": {"engine": {"shape_inputs": ["size"]}}}
    timed = {"shapes": {"x:0": [4, 3], "size": [2]}, "values": {"size": [5, 6]}, "profile": 1}
    assert trtexec.shape_flags(report, timed) == ["--shapes='x:0':4x3,'size':5x6", "--useProfile=1"]
