"""A folder that was prepared for one TensorRT is finished with another, and without its source."""

import numpy as np
import onnx
import pytest

import trtbuild
from tests.support.models import random, save
from trtbuild import folder
from trtbuild.errors import CheckError, MachineError, ModelError
from trtbuild.passes import driver
from trtbuild.pipeline.execution import execute
from trtbuild.pipeline.request import request

MEAN = "g(float[n,8] x) => (float[n,1] y) { p = MatMul(x, w)  a = Tanh(p)  y = ReduceMean(a, axes) }"
PROFILES = [{"x": {"min": "1x8", "opt": "2x8", "max": "4x8"}}]


@pytest.fixture
def prepare(tmp_path):
    def run(text=MEAN, until="verify", opset=18, **config):
        source = save(tmp_path, text, opset, w=random(8, 8), axes=np.array([1]))
        config = {
            "model": str(source),
            "profiles": PROFILES,
            "benchmark": False,
            "engine": "tensorrt",
        } | config
        trtbuild.build(config, tmp_path / "out", until=until)
        source.unlink()
        return tmp_path / "out"

    return run


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_it_is_lowered_again_and_checked_against_what_was_verified(prepare, simulate, precision, tmp_path):
    np.save(tmp_path / "samples.npy", random(4, 8))
    out = prepare(precision=precision, data=str(tmp_path / "samples.npy"))
    assert onnx.load(out / "model.onnx").opset_import[0].version >= 18
    machine = simulate("8.6")
    report = trtbuild.build(out, strict=True).report
    built = machine.trt._builds[0].network._model
    assert built.opset_import[0].version == report["stages"]["rewrite"]["opset"] == 17
    assert [len(node.input) for node in built.graph.node if node.op_type == "ReduceMean"] == [1]
    assert report["stages"]["verify"]["lowered_again"]["y"]["passed"]
    assert "prepared for TensorRT 10.0, and was lowered again for TensorRT 8.6.1" in report["warnings"][0]
    assert folder.read(out).report["backend"]["version"] == "8.6.1"
    assert trtbuild.build(out).report["files"]["model.onnx"] == report["files"]["model.onnx"]


@pytest.mark.parametrize("until", ["rewrite", "shapes", "precision"])
def test_before_verification_the_verify_stage_covers_it(prepare, until):
    out = prepare(MEAN.replace("Tanh", "Mish"), until, precision="fp16")
    report = execute(request(out, until="verify", overrides=["engine.version=8.6"])).report
    assert onnx.load(out / "model.onnx").opset_import[0].version == 17
    assert report["stages"]["verify"]["outputs"]["y"]["passed"]
    assert "--fp16" in report["trtexec"]["command"]


def test_a_graph_that_needs_nothing_is_left_as_it_is_and_that_is_said(prepare, simulate):
    out = prepare()
    before = (out / "model.onnx").read_bytes()
    simulate("11.4")
    report = trtbuild.build(out).report
    assert (out / "model.onnx").read_bytes() == before
    assert "needed no change for TensorRT 11.4" in report["warnings"][0]


def test_a_named_release_is_the_only_one_that_builds(prepare, simulate):
    out = prepare(engine={"version": "10.3"})
    simulate("10.16")
    with pytest.raises(MachineError, match=r"asks for TensorRT 10\.3, and this machine has 10\.16"):
        trtbuild.build(out)
    assert execute(request(out, overrides=["engine.version=null"])).engine.is_file()


def test_what_cannot_be_lowered_again_is_refused_and_the_folder_stays(prepare, simulate):
    out = prepare(rewrite={"skip": ["lower"]})
    simulate("8.6")
    with pytest.raises(ModelError, match=r"prepared for TensorRT 10\.0, and cannot be lowered again"):
        trtbuild.build(out)
    assert folder.read(out).report["status"] == "partial"


def test_a_second_lowering_that_is_wrong_is_caught(prepare, simulate, monkeypatch):
    def wrong(model, *rest):
        outcome = right(model, *rest)
        next(node for node in model.graph.nodes if node.op == "ReduceMean").op = "ReduceSum"
        return outcome

    out, right = prepare(), driver.lower_again
    monkeypatch.setattr(driver, "lower_again", wrong)
    simulate("8.6")
    with pytest.raises(CheckError):
        trtbuild.build(out)
    assert not (out / "model.engine").exists()
