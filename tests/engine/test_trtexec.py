"""The report's trtexec command. Its flags follow trtexec's source; no trtexec has run them."""

import shlex

import onnx
import pytest

import trtbuild
from tests.support.models import random, save
from trtbuild.config.trtexec import parse_shapes
from trtbuild.report import markdown

RELU = "g(float[n,3] x, float[3] fixed) => (float[n,3] y) { y = Add(x, fixed) }"
PROFILES = [{"x": {"min": "1x3", "opt": "2x3", "max": "4x3"}}, {"x": "8x3"}]
FIRST = ["--minShapes=x:1x3", "--optShapes=x:2x3", "--maxShapes=x:4x3"]


@pytest.fixture
def prepare(tmp_path):
    def run(source, until="precision", **config):
        source = save(tmp_path, source) if isinstance(source, str) else source
        return trtbuild.build({"model": str(source)} | config, tmp_path / "out", until=until).report

    return run


def flags(report):
    program, graph, plan, *rest, last = shlex.split(report["trtexec"]["command"])
    assert (program, graph, plan, last) == (
        "trtexec",
        "--onnx=model.onnx",
        "--saveEngine=model.engine",
        "--skipInference",
    )
    return rest


def test_it_has_every_profile_and_setting(prepare):
    engine = {"version": "10.9", "workspace": "1GiB", "tf32": False, "optimization_level": 0}
    engine |= {"version_compatible": True, "hardware_compatibility": "ampere_plus"}
    report = prepare(RELU, profiles=PROFILES, engine=engine)
    assert flags(report) == [
        "--stronglyTyped", "--profile=0", *FIRST, "--profile=1", "--minShapes=x:8x3", "--optShapes=x:8x3",
        "--maxShapes=x:8x3", "--memPoolSize=workspace:1024", "--builderOptimizationLevel=0", "--noTF32",
        "--versionCompatible", "--hardwareCompatibilityLevel=ampere+",
    ]  # fmt: skip
    assert report["trtexec"]["notes"] == []
    assert f"\n    {report['trtexec']['command']}\n" in markdown.render(report)


def test_8_6_takes_one_profile_and_says_so(prepare):
    report = prepare(RELU, profiles=PROFILES, engine={"version": "8.6"})
    assert flags(report) == ["--nativeInstanceNorm", *FIRST]
    assert "only the first" in report["trtexec"]["notes"][0]


@pytest.mark.parametrize("engine", [{"version": "8.6"}, {"version": "10.3", "dla_core": 1}])
def test_a_weakly_typed_build_names_what_stays_in_fp32(prepare, tmp_path, engine):
    text = "g(float[2,8] x) => (float[2,8] y) { [narrow] p = MatMul(x, w)  [wide] y = Tanh(p) }"
    source = save(tmp_path, text, w=random(8, 8))
    found = flags(prepare(source, precision={"type": "fp16", "keep_ops": ["Tanh"]}, engine=engine))
    assert found[:3] == ["--fp16", "--precisionConstraints=prefer", "--layerPrecisions=wide:fp32"]
    assert not any("Shapes" in flag or flag == "--stronglyTyped" for flag in found)
    assert ({"--useDLACore=1", "--allowGPUFallback"} <= set(found)) == ("dla_core" in engine)


def test_names_stay_text_and_an_input_that_carries_a_shape_gives_its_values(prepare, tmp_path):
    name = "in $(put):0"
    proto = onnx.load(
        save(tmp_path, "g(float[n,1] x, int64[2] size) => (float[?,?] y) { y = Expand(x, size) }")
    )
    proto.graph.input[0].name = proto.graph.node[0].input[0] = name
    onnx.save(proto, tmp_path / "odd.onnx")
    profile = {name: "1x1", "size": {"values": {"min": [1, 2], "opt": [2, 3], "max": [4, 5]}}}
    found = flags(prepare(tmp_path / "odd.onnx", profiles=[profile], engine={"version": "10.3"}))
    assert parse_shapes(found[-1].removeprefix("--maxShapes="), "") == {name: (1, 1), "size": (4, 5)}


def test_there_is_none_for_rtx_or_for_a_graph_that_is_not_final(prepare):
    assert "trtexec" not in prepare(RELU, profiles=PROFILES, engine="tensorrt-rtx")
    assert "trtexec" not in prepare(RELU, "shapes", profiles=PROFILES, engine="tensorrt")
