import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from tests.support import models
from trtbuild import Error, graph

DENSE = "g (float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }"


def test_large_weights_stay_on_disk_and_are_written_back_unchanged(tmp_path):
    weight = models.random(64, 64)
    model = graph.load(models.save(tmp_path, DENSE, w=weight))
    assert graph.all_constants(model.graph)[0].stored
    graph.save(model, tmp_path / "copy.onnx")
    onnx.checker.check_model(tmp_path / "copy.onnx", full_check=True)
    written = onnx.load(tmp_path / "copy.onnx").graph.initializer[0]
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(written), weight)


def test_weights_too_large_for_one_file_go_beside_it(tmp_path):
    model, feed = models.model(DENSE, w=models.random(64, 64)), {"x": models.random(2, 64)}
    written = graph.save(model, tmp_path / "model.onnx", one_file_bytes=1000)
    assert [path.name for path in written] == ["model.onnx", "model.onnx.data"]
    assert graph.weight_files(written[0]) == [written[1]]
    np.testing.assert_array_equal(models.run(written[0], feed), models.run(graph.load(written[0]), feed))


@given(
    dtype=st.sampled_from([np.float16, np.int8, np.bool_, np.int64, ml_dtypes.bfloat16, ml_dtypes.int4]),
    shape=st.sampled_from([(), (0,), (3,), (9001,), (101, 99)]),
)
def test_every_type_and_size_survives_two_round_trips(tmp_path_factory, dtype, shape):
    folder = tmp_path_factory.mktemp("trip")
    values = (np.arange(int(np.prod(shape))) % 7).astype(dtype).reshape(shape)
    graph.save(models.model("g () => (float y) { y = Cast<to=1>(w) }", w=values), folder / "a.onnx")
    graph.save(graph.load(folder / "a.onnx"), folder / "b.onnx")
    (constant,) = graph.all_constants(graph.load(folder / "b.onnx").graph)
    assert constant.dtype == values.dtype
    np.testing.assert_array_equal(constant.values.astype(np.float32), values.astype(np.float32))


def test_metadata_and_awkward_attributes_are_kept():
    proto = models.parse("g (float[2] x) => (float[2] y) { y = LeakyRelu(x) }")
    proto.doc_string, proto.model_version, proto.graph.node[0].doc_string = "about", 7, "a node"
    helper.set_model_props(proto, {"labels": "cat,dog"})
    model = graph.from_proto(proto)
    model.graph.nodes[0].attrs["alpha"] = 1
    again = graph.to_proto(model)
    onnx.checker.check_model(again)
    assert (again.doc_string, again.model_version, again.graph.node[0].doc_string) == ("about", 7, "a node")
    assert again.metadata_props[0].value == "cat,dog"


def test_a_long_reversed_chain_is_sorted():
    proto = models.parse("g (float[1] t0) => (float[1] t5000) { t5000 = Relu(t4999) }")
    proto.graph.node.extend(helper.make_node("Relu", [f"t{i - 1}"], [f"t{i}"]) for i in range(4999, 0, -1))
    assert [node.outputs[0].name for node in graph.from_proto(proto).graph.nodes[:2]] == ["t1", "t2"]


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("[first] a = Add(x, y) [second] y = Relu(a)", ["first", "cycle"]),
        ("[reader] y = Add(x, ghost)", ["reader", "ghost", "dangling"]),
        ("y = Relu(x) [again] y = Abs(x)", ["again", "'y'", "duplicate"]),
    ],
)
def test_a_malformed_graph_names_the_node_and_still_loads_leniently(tmp_path, nodes, words):
    path = models.save(tmp_path, f"g (float[1] x) => (float[1] y) {{ {nodes} }}")
    with pytest.raises(Error) as raised:
        graph.load(path)
    assert all(word in str(raised.value) for word in words)
    assert graph.load(path, lenient=True).faults


@pytest.mark.parametrize("location", ["../outside.bin", "link.bin", "ABSOLUTE"])
def test_external_data_may_not_leave_the_models_folder(tmp_path, location):
    outside, home = tmp_path / "outside.bin", tmp_path / "home"
    outside.write_bytes(bytes(64 * 64 * 4))
    home.mkdir()
    (home / "link.bin").symlink_to(outside)
    proto = models.parse(DENSE)
    weight = proto.graph.initializer.add(name="w", data_type=1, dims=[64, 64], data_location=1)
    weight.external_data.add(key="location", value=location.replace("ABSOLUTE", str(outside)))
    (home / "model.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(Error, match="outside the model's folder"):
        graph.load(home / "model.onnx")


def test_a_truncated_file_is_refused(tmp_path):
    path = models.save(tmp_path, DENSE, w=models.random(64, 64))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(Error, match="cut short"):
        graph.load(path)


def test_tidy_keeps_what_only_a_subgraph_reads():
    model = models.model("""g (float[1] x, bool c) => (float[1] y) {
        dead = Abs(x)
        kept = Relu(x)
        y = If(c) <then_branch = a () => (float[1] r) { unused = Neg(dead) r = Exp(kept) },
                   else_branch = b () => (float[1] r) { r = Identity(x) }>
    }""")
    assert graph.tidy(model) == 2
    assert models.ops(model) == ["Relu", "If", "Exp", "Identity"]
    onnx.checker.check_model(graph.to_proto(model))
