"""A folder that another Python prepared is finished by this one. `make test-py310` names the other."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import trtbuild
from tests.support.machines import QUICK
from trtbuild.bench.finished import bench_folder

OTHER = os.environ.get("TRTBUILD_TEST_OTHER_PYTHON")
pytestmark = pytest.mark.skipif(not OTHER, reason="run by `make test-py310`")
# It has the IR version and opset that the other Python's onnx writes by default, which this one may not know.
MAKE = """
import sys, numpy as np, onnx, trtbuild
from onnx import helper, numpy_helper
x, y = (helper.make_tensor_value_info(name, 1, ["n", 8]) for name in "xy")
nodes = [helper.make_node("MatMul", ["x", "w"], ["p"]), helper.make_node("Tanh", ["p"], ["y"])]
weights = [numpy_helper.from_array(np.eye(8, dtype="f")[::-1], "w")]
onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x], [y], weights)), sys.argv[1] + "/source.onnx")
config = {"model": sys.argv[1] + "/source.onnx", "engine": {"version": sys.argv[3] or None}}
config |= {"precision": "fp16", "profiles": [{"x": {"min": "1x8", "opt": "2x8", "max": "4x8"}}]}
trtbuild.build(config, sys.argv[1] + "/out", until=sys.argv[2])
"""


@pytest.fixture
def prepared(tmp_path):
    def prepare(until, release=""):
        subprocess.run([OTHER, "-c", MAKE, tmp_path, until, release], check=True)
        (tmp_path / "source.onnx").unlink()
        return tmp_path / "out"

    return prepare


def command(*arguments):
    return json.loads(subprocess.check_output([sys.executable, "-m", "trtbuild", *arguments, "--json"]))


@pytest.mark.parametrize("until", ["shapes", "verify"])
def test_the_real_builder_finishes_it(prepared, until):
    folder = prepared(until)
    stages = command("build", folder)["stages"]
    assert stages["engine"]["status"] == "ok"
    assert stages["verify"]["outputs"]["y"]["passed"]
    assert stages["benchmark"]["cpu_baseline"]["runs"]
    assert command("inspect", folder)["files"]["model.engine"]["bytes"] > 0
    assert command("doctor")["engine"]["ready"]


def test_it_is_checked_timed_and_loaded_on_a_simulated_device(prepared, simulate):
    folder = prepared("verify", "10.16")
    simulate("10.16", driver=12020)
    trtbuild.build(folder, until="engine")
    timed = bench_folder(folder, [f"benchmark.{key}={value}" for key, value in QUICK.items()])
    assert timed["stages"]["benchmark"]["check"]["passed"]
    x = np.linspace(-1, 1, 24, dtype="f").reshape(3, 8)
    with trtbuild.load(folder) as engine:
        np.testing.assert_allclose(engine({"x": x})["y"], np.tanh(x[:, ::-1]), atol=2e-3)
