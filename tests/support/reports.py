"""Real builds for the renderers to show. Only the GPU's timings are made up, and they stay in the tests."""

import copy
import json

import onnx
import pytest

import trtbuild
from tests.support import models

# Down by 4 and up again, then joined to the input: the sides must be multiples of 4.
SKIP_NET = """net (float[batch, 2, height, width] x) => (float[batch, 4, height, width] y) {
    features = Conv<pads = [1, 1, 1, 1]>(x, w)
    small = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(features)
    scales = Constant<value = float[4] {1, 1, 4, 4}>()
    large = Resize(small, , scales)
    y = Concat<axis = 1>(x, large)
}"""
SIDES = {"min": [1, 2, 8, 8], "opt": [2, 2, 16, 16], "max": [4, 2, 42, 40]}
ODD_NAME = '</script><img src=x onerror="document.title=1">[red]\x1b[2J*a*|`b`\n# {{7*7}} @c "\\ é\u202e'


def _build(folder, rename=None, **settings):
    proto = models.parse(SKIP_NET, w=models.random(2, 2, 3, 3))
    if rename:
        proto.graph.node[-1].name = proto.graph.node[-1].output[0] = proto.graph.output[0].name = rename
    onnx.save(proto, folder / "net.onnx")
    config = {"model": folder / "net.onnx", "profiles": [{"x": SIDES}], "benchmark": {"duration": 0.05}}
    return trtbuild.build(config | settings, out=folder / "out", cache=False)


@pytest.fixture(scope="session")
def net(tmp_path_factory):
    return _build(tmp_path_factory.mktemp("built"))


@pytest.fixture(scope="session")
def oddly_named(tmp_path_factory):
    return _build(tmp_path_factory.mktemp("odd"), ODD_NAME)


@pytest.fixture(scope="session")
def failed(tmp_path_factory):
    """The folder of a build whose opt does not run."""
    folder = tmp_path_factory.mktemp("failed")
    with pytest.raises(trtbuild.Error):
        _build(folder, profiles=[{"x": SIDES | {"opt": [2, 2, 17, 16]}}])
    return folder / "out" / "failed"


@pytest.fixture
def failure(failed):
    return json.loads((failed / "report.json").read_text())


@pytest.fixture
def report(net):
    """As on a machine with no GPU, whichever this is."""
    report = copy.deepcopy(net.report)
    if report["stages"]["benchmark"]["status"] != "skipped":
        pytest.skip("these tests are of a build that had no GPU")
    return report


@pytest.fixture
def timed(report):
    run = copy.deepcopy(report["stages"]["benchmark"]["cpu_baseline"]["runs"][0])
    run["latency_ms"] = dict.fromkeys(run["latency_ms"], 2.0) | {"median": 1.25, "p99": 1.75}
    run["histogram"] = {"edges_ms": [1.0, 1.25, 1.5, 1.75, 2.0], "counts": [40, 20, 0, 2]}
    run |= dict.fromkeys(("enqueue_ms", "h2d_ms", "compute_ms", "d2h_ms"), run["latency_ms"])
    run["layers"] = [{"name": "quick", "mean_ms": 0.1}, {"name": "slow", "mean_ms": 0.9}]
    stage = {"status": "ok", "seconds": 1.0, "summary": "timed", "warnings": []}
    report["stages"]["benchmark"] = stage | {"device": "Test GPU", "runs": [run]}
    return report
