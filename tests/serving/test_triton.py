import importlib.util
import json
from pathlib import Path

import pytest
from google.protobuf import text_format

import trtbuild
from tests.support import models
from tests.support.reports import ODD_NAME
from trtbuild import cli
from trtbuild.serving.triton import lay_out


@pytest.fixture(scope="module")
def parse():
    """With Triton's own schema, which is loaded alone: the rest of tritonclient needs other libraries."""
    package = importlib.util.find_spec("tritonclient")
    if package is None:
        pytest.skip("tritonclient is not installed, so config.pbtxt was not checked against its schema")
    path = Path(package.submodule_search_locations[0], "grpc", "model_config_pb2.py")
    spec = importlib.util.spec_from_file_location("model_config_pb2", path)
    schema = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(schema)
    return lambda layout: text_format.Parse(layout.config.read_text(encoding="utf-8"), schema.ModelConfig())


def batches(low, high, *rest):
    return {"x": {"min": [low, *rest], "opt": [high, *rest], "max": [high, *rest]}}


def build(folder, body, profiles, until="shapes", **weights):
    config = {"model": models.save(folder, body, **weights), "profiles": profiles, "benchmark": False}
    trtbuild.build(config, out=folder / "out", until=until)
    return folder / "out"


def as_classic(directory, version="10.16.1"):
    """Classic TensorRT cannot build without a GPU, and the layout never opens the plan."""
    report = json.loads((directory / "report.json").read_text())
    report["backend"] |= {"name": "tensorrt", "version": version}
    (directory / "report.json").write_text(json.dumps(report))
    return directory


RELU = "g (float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }"


def test_a_plan_lists_every_profile(tmp_path, parse):
    out = as_classic(build(tmp_path, RELU, [batches(1, 4, 3), batches(5, 16, 3)], until=None))
    config = parse(lay_out(out, tmp_path / "repo"))
    assert (config.name, config.platform, config.max_batch_size) == ("source", "tensorrt_plan", 16)
    assert list(config.instance_group[0].profile) == ["0", "1"]
    assert [list(tensor.dims) for tensor in (*config.input, *config.output)] == [[3], [3]]
    assert (tmp_path / "repo/source/1/model.plan").read_bytes() == (out / "model.engine").read_bytes()

    lay_out(out, tmp_path / "repo", onnx=True)
    left = sorted(path.name for path in (tmp_path / "repo").rglob("*"))
    assert left == ["1", "config.pbtxt", "model.onnx", "source"]


@pytest.mark.parametrize(
    ("body", "spans", "reason", "output"),
    [
        ("y = Relu(x)", [(2, 8)], "a batch of 1 does not run", [-1, 3]),
        ("y = Relu(x)", [(1, 2), (6, 8)], "a batch of 3 does not run", [-1, 3]),
        ("y = Relu(x)", [(1, 1)], "the batch is always 1", [-1, 3]),
        ("y = ReduceMax<axes = [0]>(x)", [(1, 8)], "output 'y' is not the batch", [1, 3]),
        ("y = Transpose(x)", [(1, 8)], "output 'y' is not the batch", [3, -1]),
        ("t = Transpose(x) y = MatMul(x, t)", [(1, 8)], "depends on the batch", [-1, -1]),
        ("y = Softmax<axis = 0>(x)", [(1, 8)], "depends on the rest of its batch", [-1, 3]),
    ],
)
def test_triton_does_not_batch_where_that_is_unsound(tmp_path, parse, body, spans, reason, output):
    graph = f"g (float[N, 3] x) => (float[?, ?] y) {{ {body} }}"
    layout = lay_out(build(tmp_path, graph, [batches(*span, 3) for span in spans]), tmp_path / "r", onnx=True)
    config = parse(layout)
    assert (config.max_batch_size, len(config.input[0].dims), list(config.output[0].dims)) == (0, 2, output)
    assert reason in layout.batching.reason


def test_a_plan_states_the_sizes_that_its_profiles_fix(tmp_path, parse):
    graph = "g (float[N, L] x) => (float[?, ?] y) { y = Concat<axis = 0>(x, x) }"
    profile = {"x": {"min": [3, 1], "opt": [3, 2], "max": [3, 8]}}
    config = parse(lay_out(as_classic(build(tmp_path, graph, [profile], until=None)), tmp_path / "repo"))
    assert [list(tensor.dims) for tensor in (*config.input, *config.output)] == [[3, -1], [6, -1]]


def test_a_scalar_is_served_only_as_onnx(tmp_path, parse):
    graph = "g (float[N, 3] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"
    out = as_classic(build(tmp_path, graph, [batches(1, 8, 3)], until=None))
    with pytest.raises(trtbuild.Error, match="is a scalar"):
        lay_out(out, tmp_path / "repo")
    config = parse(lay_out(out, tmp_path / "repo", onnx=True))
    assert (config.max_batch_size, list(config.output[0].dims)) == (0, [1])


def test_one_number_for_each_sample_is_reshaped(tmp_path, parse):
    graph = "g (float[N, 3] x) => (int64[N] y) { y = ArgMax<axis = 1, keepdims = 0>(x) }"
    out = build(tmp_path, graph, [batches(1, 8, 3)], until=None)
    for version, data_type in (("10.16.1", "TYPE_INT64"), ("8.6.1", "TYPE_INT32")):
        config = parse(lay_out(as_classic(out, version), tmp_path / "repo"))
        (output,) = config.output
        assert (config.max_batch_size, list(output.dims), output.HasField("reshape")) == (8, [1], True)
        assert data_type in str(output)


def test_names_stay_text(oddly_named, tmp_path, parse):
    config = parse(lay_out(oddly_named.engine.parent, tmp_path, onnx=True))
    assert (config.output[0].name, config.max_batch_size) == (ODD_NAME, 4)
    assert list(config.input[0].dims) == [2, -1, -1]


def test_an_rtx_plan_is_refused_with_the_remedy(net, tmp_path, capsys):
    if net.report["backend"]["name"] != "tensorrt-rtx":
        pytest.skip("this machine builds with classic TensorRT")
    command = ["triton", str(net.engine.parent), str(tmp_path / "repo")]
    assert cli.run(command) == 1
    assert "--onnx" in capsys.readouterr().err
    assert not (tmp_path / "repo").exists()
    assert cli.run([*command, "--onnx", "--name", "detector"]) == 0
    assert "up to 4" in capsys.readouterr().out
    assert (tmp_path / "repo/detector/1/model.onnx").read_bytes() == net.onnx.read_bytes()


def test_another_model_of_that_name_is_left_alone(net, tmp_path):
    (tmp_path / "net").mkdir()
    (tmp_path / "net/config.pbtxt").write_text("mine")
    with pytest.raises(trtbuild.Error, match="did not lay out"):
        lay_out(net.engine.parent, tmp_path, onnx=True)
    assert (tmp_path / "net/config.pbtxt").read_text() == "mine"


def test_a_name_is_one_folder(net, tmp_path):
    with pytest.raises(trtbuild.Error, match="cannot be the name"):
        lay_out(net.engine.parent, tmp_path / "repo", onnx=True, name="../elsewhere")


def test_a_failed_build_is_refused(failed, tmp_path):
    with pytest.raises(trtbuild.Error, match="failed"):
        lay_out(failed, tmp_path, onnx=True)


def test_a_graph_that_onnx_runtime_may_not_load_gets_a_warning(tmp_path):
    out = build(tmp_path, RELU, [batches(1, 1, 3)], until="precision")
    assert lay_out(out, tmp_path / "models", onnx=True).warnings == []
    trtbuild.build(
        json.loads((out / "report.json").read_text())["config"] | {"precision": "bf16"}, out, "precision"
    )
    assert "BF16" in lay_out(out, tmp_path / "models", onnx=True).warnings[0]


def test_an_input_that_is_also_an_output_has_the_plans_names(tmp_path, parse):
    body = "g (float[N, 3] x) => (float[N, 3] y, float[N, 3] x) { y = Relu(x) }"
    config = parse(lay_out(as_classic(build(tmp_path, body, [batches(1, 1, 3)], None)), tmp_path / "models"))
    assert [tensor.name for tensor in (*config.input, *config.output)] == ["x", "y", "x_out"]
