import importlib.util
import json
from pathlib import Path

import onnx
import pytest
from google.protobuf import text_format

import trtbuild
from tests.serving.builds import RELU, as_classic, batches, build, edited, with_external_weights
from tests.support import models
from tests.support.reports import ODD_NAME
from trtbuild import cli, graph
from trtbuild.graph import versions
from trtbuild.serving.triton import lay_out, publishing, releases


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
        ("y = Relu(x)", [(1, 1), (6, 8)], "a batch of 2 does not run", [-1, 3]),
        ("n = Size(x) f = Cast<to = 1>(n) y = Div(x, f)", [(1, 8)], "depends on the rest", [-1, 3]),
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
    assert not config.HasField("dynamic_batching")


def sized(*corners):
    return [{"x": {"min": low, "opt": low, "max": high}} for low, high in corners]


@pytest.mark.parametrize(
    ("profiles", "largest", "limit"),
    [
        (sized(("1x8", "16x32"), ("1x33", "2x512")), 2, "a batch of 3 does not run at L = 33"),
        (sized(("1x8", "2x8"), ("6x8", "8x8")), 2, "a batch of 3 does not run"),
        (sized(("1x1", "4x64"), ("5x1", "9x32"), ("3x33", "9x64")), 9, ""),
        (sized(("1x1", "4x64"), ("5x1", "9x32"), ("3x34", "9x64")), 4, "a batch of 5 does not run at L = 33"),
        (sized(("1x1", "16x32"), ("1x33", "1x512")), 0, "a batch of 2 does not run at L = 33"),
    ],
)
def test_every_joined_batch_lies_in_a_profile(tmp_path, parse, profiles, largest, limit):
    out = build(tmp_path, "g (float[N, L] x) => (float[N, L] y) { y = Relu(x) }", profiles)
    layout = lay_out(out, tmp_path / "repo", onnx=True)
    config = parse(layout)
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (largest, largest > 0)
    assert layout.batching.reason.startswith(limit)
    assert len(layout.warnings) == bool(largest and limit)


def test_a_joined_batch_meets_the_graphs_conditions_at_every_size(tmp_path):
    out = build(tmp_path, "g (float[N, L] x) => (float[N, L] y) { y = Relu(x) }", sized(("1x1", "5x10")))
    assert lay_out(out, tmp_path / "repo", onnx=True).batching.size == 5
    with edited(out) as report:
        condition = {"holds": "35 >= N * L", "node": "n", "fault": "fail", "detail": "", "sizes": []}
        report["stages"]["shapes"]["accepted"]["conditions"].append(condition)
    batching = lay_out(out, tmp_path / "repo", onnx=True).batching
    assert (batching.size, batching.reason) == (3, "a batch of 4 does not run at L = 9")


def test_a_static_plan_has_one_profile(tmp_path, parse):
    body = "g (float[2, 4] x) => (float[2, 4] y) { y = Relu(x) }"
    out = as_classic(build(tmp_path, body, [{"x": "2x4"}, {"x": "2x4"}], until=None))
    assert list(parse(lay_out(out, tmp_path / "repo")).instance_group[0].profile) == ["0"]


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
    assert onnx.load(tmp_path / "repo/detector/1/model.onnx").graph == onnx.load(net.onnx).graph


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


@pytest.mark.parametrize(
    ("body", "opset", "lowest"),
    [
        ("y = Relu(x)", 13, (7, 13)),
        ("y = Relu(x)", 17, (8, 17)),
        ("t = Transpose(x) u = Cast<to = 10>(t) v = Cast<to = 1>(u) y = Gemm(x, v)", 29, (9, 19)),
        ("y = Gelu(x)", 29, (9, 20)),
        ("y = Swish(x)", 29, (12, 24)),
        ("t = Cast<to = 22>(x) y = Cast<to = 1>(t)", 21, (10, 21)),
        ("t = Cast<to = 17>(x) y = Cast<to = 1>(t)", 25, (13, 25)),
        ("t = Cast<to = 16>(x) u = Cos(t) y = Cast<to = 1>(u)", 25, (10, 22)),
        ("i = Constant<value = int32[1, 1] {1}>() y = GatherND(x, i)", 29, (14, 29)),
        ("a = Constant<value = int64[1] {0}>() t = Unsqueeze(x, a) m = MaxPool<kernel_shape = [2], "
         "ceil_mode = 1>(t) y = Squeeze(m, a)", 25, (10, 22)),
    ],
)  # fmt: skip
def test_the_graph_gets_the_lowest_versions_that_keep_its_meaning(tmp_path, body, opset, lowest):
    proto = models.parse(f"g (float[2, 3] x) => (float[?, ?] y) {{ {body} }}", opset)
    proto.ir_version = onnx.IR_VERSION
    proto.opset_import.add(domain="ai.onnx.ml", version=5)
    onnx.save(proto, path := tmp_path / "model.onnx")
    versions.stamp(path, versions.lowest(graph.load(path)))
    stamped = onnx.load(path)
    assert (stamped.ir_version, stamped.opset_import[0].version) == lowest
    assert stamped.graph == proto.graph
    onnx.checker.check_model(stamped, full_check=True)


def test_an_output_that_is_always_empty_is_refused(tmp_path):
    body = "g (float[N, 3] x) => (float[N, 3] y, float[N, 0] z) { y = Relu(x) z = Slice(x, at, at, at) }"
    with pytest.raises(trtbuild.Error, match="always empty"):
        lay_out(build(tmp_path, body, [batches(1, 1, 3)], at=[1]), tmp_path / "repo", onnx=True)


def test_no_folder_appears_until_every_file_is_finished(tmp_path, monkeypatch):
    out, repository = with_external_weights(tmp_path), tmp_path / "repo"
    repository.mkdir()
    (repository / ".trtbuild-triton-abandoned").touch()
    seen = []

    def disk_is_full(*_):
        seen.extend(path.is_dir() for path in repository.iterdir())
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(publishing, "place", disk_is_full)
        lay_out(out, repository, onnx=True)
    assert (seen, list(repository.iterdir())) == ([False] * 3, [])


def test_one_layout_replaces_another(tmp_path):
    (tmp_path / "small").mkdir()
    several, single = with_external_weights(tmp_path), build(tmp_path / "small", RELU, [batches(1, 4, 3)])
    for out in (single, several, several, single):
        version = lay_out(out, tmp_path / "repo", onnx=True).model.parent
        left = sorted(str(path.relative_to(version)) for path in version.rglob("*") if path.is_file())
        in_a_folder = ["model.onnx/model.onnx", "model.onnx/model.onnx.data"]
        assert left == (["model.onnx"] if out is single else in_a_folder)


def test_the_server_loads_only_the_plugins_that_the_plan_lacks(tmp_path):
    out = as_classic(build(tmp_path, RELU, [batches(1, 1, 3)], until=None))
    with edited(out) as report:
        report["config"]["engine"] |= {"plugins": ["/a.so", "/my libs/b.so"], "version_compatible": True}
    plugins, compatible = lay_out(out, tmp_path / "repo").server_options
    assert plugins == "--backend-config=tensorrt,plugins='/a.so;/my libs/b.so'"
    with edited(out) as report:
        report["stages"]["engine"]["embedded_plugins"] = report["config"]["engine"]["plugins"]
    assert lay_out(out, tmp_path / "repo").server_options == [compatible]


def test_the_matching_release_is_named_only_where_it_is_known():
    assert "Triton 24.08" in releases.for_plan("10.3.0.26")[0]
    assert "no Triton release" in releases.for_plan("10.3.1")[0]
    assert "Triton 25.03 and later" in releases.for_graph(versions.Versions(10, {"": 22}))[0]
    assert "older opset" in releases.for_graph(versions.Versions(14, {"": 29}))[0]
