import json

import numpy as np
import onnx
import pytest

import trtbuild
from tests.support import models
from trtbuild import cli

NET = """g (float[?, 3, ?, ?] x) => (float[?, ?, ?, ?] y) {
    [conv] c = Conv<strides = [2, 2]>(x, w)
    [relu] y = Relu(c)
}"""
BRANCHES = """g (bool go, float[N] x) => (float[N] y) {
    [choice] y = If(go) <
        then_branch = a () => (float[N] p) { [inner] p = Neg(x) },
        else_branch = b () => (float[N] q) { q = Abs(x) }>
}"""


@pytest.fixture
def net(tmp_path):
    return models.save(tmp_path, NET, w=models.random(8, 3, 2, 2))


def test_json_holds_layers_shapes_and_connections(net, capsys):
    assert cli.run(["inspect", str(net), "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document == trtbuild.inspect(net)
    assert document["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", 3, "height", "width"]}]
    assert document["outputs"][0]["shape"] == ["batch", 8, "height//2", "width//2"]
    conv, relu = document["nodes"]
    assert (conv["name"], conv["op"], conv["attributes"]) == ("conv", "Conv", {"strides": [2, 2]})
    assert (conv["parameters"], conv["consumers"], relu["inputs"][0]["producer"]) == (96, ["relu"], "conv")
    assert document["totals"] == {
        "nodes": 2,
        "parameters": 96,
        "weight_bytes": 384,
        "ops": {"Conv": 1, "Relu": 1},
    }


@pytest.mark.parametrize("shape", ["x=1x3x8x6", "x:0=1,3,8,6", "x:1x3x8x6"])
def test_a_shape_gives_numbers(net, capsys, shape):
    assert cli.run(["inspect", str(net), "--shape", shape]) == 0
    assert "y  float32 [1, 8, 4, 3]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("xx=1x3x8x8", "Did you mean 'x'"),
        ("x=1x4x8x8", "does not fit"),
        ("x=3x8", "does not fit"),
        ("1x3", "no input"),
    ],
)
def test_a_wrong_shape_is_a_usage_error(net, capsys, shape, message):
    assert cli.run(["inspect", str(net), "--shape", shape]) == 2
    assert message in capsys.readouterr().err


def test_a_shape_that_does_not_run_is_pointed_out(net):
    (warning,) = trtbuild.inspect(net, {"x": (1, 3, 1, 8)})["warnings"]
    assert "Conv 'conv'" in warning


def test_the_graph_can_be_cut(net):
    assert [node["op"] for node in trtbuild.inspect(net, overrides=["model.outputs=c"])["nodes"]] == ["Conv"]


def test_subgraphs_are_included(tmp_path):
    nodes = {node["name"]: node for node in trtbuild.inspect(models.save(tmp_path, BRANCHES))["nodes"]}
    assert len(nodes) == 3
    assert nodes["inner"]["parent"] == {"node": "choice", "attribute": "then_branch"}
    assert nodes["inner"]["outputs"][0]["shape"] == ["N"]


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("y = Add(x, ghost)", "dangling"),
        ("a = Add(x, y) y = Neg(a)", "cycle"),
        ("y = Neg(x) y = Abs(x)", "duplicate"),
    ],
)
def test_a_graph_that_the_checker_rejects_is_shown_with_its_fault(tmp_path, capsys, body, fault):
    path = models.save(tmp_path, f"g (float[2] x) => (float[2] y) {{ {body} }}")
    assert cli.run(["inspect", str(path)]) == 0
    assert fault in capsys.readouterr().out


def test_external_weights_are_not_needed(tmp_path):
    path = tmp_path / "net.onnx"
    proto = models.parse(NET, w=models.random(512, 3, 2, 2))
    onnx.save(proto, path, save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    document = trtbuild.inspect(path)
    assert document["totals"]["parameters"] == 6144 and document["outputs"][0]["shape"][1] == 512
    assert "missing" in document["faults"][0]


def test_odd_values_and_names_stay_strict_json_and_plain_text(tmp_path, capsys):
    proto = models.parse("g (float[2] x) => (float[2] y) { y = Max(x, low) }", low=np.float32("-inf"))
    proto.graph.node[0].name = "clear\x1b[2J\nline"
    onnx.save(proto, tmp_path / "odd.onnx")
    json.dumps(trtbuild.inspect(tmp_path / "odd.onnx"), allow_nan=False)
    cli.run(["inspect", str(tmp_path / "odd.onnx")])
    assert "Max  clear\\x1b[2J\\nline" in capsys.readouterr().out


def test_a_build_says_what_it_is(net, tmp_path, capsys):
    config = {"model": net, "profiles": [{"x": "1x3x8x8"}], "benchmark": False}
    result = trtbuild.build(config, out=tmp_path / "out")
    assert cli.run(["inspect", str(tmp_path / "out")]) == 0
    said = capsys.readouterr().out
    for fact in (
        result.report["source"]["sha256"],
        "Runtime",
        "This machine",
        "1x3x8x8",
        "Versions",
        "Config",
    ):
        assert fact in said
    here = trtbuild.inspect(tmp_path / "out")["this_machine"]
    assert here["loads"] == (here["reason"] is None)
    result.engine.write_bytes(b"another build's")
    assert cli.run(["inspect", str(tmp_path / "out")]) == 1


def test_from_python_a_config_may_be_a_mapping_and_a_shape_has_any_spelling(net):
    for shape in ("1x3x8x6", np.array([1, 3, 8, 6])):
        assert trtbuild.inspect({"model": net}, {"x": shape})["outputs"][0]["shape"] == [1, 8, 4, 3]
    for arguments in [(None,), (net, (1, 3, 8, 6)), (net, {"x": None}), (net, {"x": (-1, 3, 8, 6)})]:
        with pytest.raises(trtbuild.Error) as raised:
            trtbuild.inspect(*arguments)
        assert raised.value.exit_status == 2 and "--set" not in str(raised.value)
