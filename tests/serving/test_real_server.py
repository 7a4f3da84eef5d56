"""NVIDIA's tritonserver loads what we lay out, and answers tritonclient. The backends are stand-ins."""

import itertools
import shutil
import sys
import sysconfig
import time

import numpy as np
import onnx
import pytest

import trtbuild
from tests.serving.builds import RELU, as_classic, batches, build, with_external_weights
from tests.serving.server import running
from tests.support import models
from tests.support.builds import span
from trtbuild import graph
from trtbuild.graph import versions
from trtbuild.serving.triton import lay_out

pytestmark = [pytest.mark.triton, pytest.mark.slow]
both = pytest.mark.parametrize("kind", ["plan", "onnx"])
_numbers = itertools.count()


@pytest.fixture(scope="module")
def installed():
    if sys.platform != "linux" or sys.version_info >= (3, 13):
        pytest.skip("the server needs Linux, and numpy 1, which has no wheel for Python 3.13")
    if not sysconfig.get_config_var("Py_ENABLE_SHARED"):
        pytest.skip("Triton's Python backend needs a Python that has libpython")
    running.install()


@pytest.fixture(scope="module")
def server(installed, tmp_path_factory):
    """It fills nothing in, so each config must be complete."""
    options = ("--model-control-mode=explicit", "--disable-auto-complete-config")
    with running.serve(tmp_path_factory.mktemp("triton"), *options) as started:
        yield started


@pytest.fixture
def load(server):
    """Lays a build out, has the server load it, and returns the model's name."""
    loaded = []

    def load(out, kind, name=None):
        name = name or f"model{next(_numbers)}"
        layout = lay_out(
            out if kind == "onnx" else as_classic(out), server.repository, onnx=kind == "onnx", name=name
        )
        if kind == "plan":
            with pytest.raises(running.RefusedError):
                server.ask("load_model", name)
            # The last of the server's checks, so the config as it was written has passed the others.
            assert f"of model {name} has kind KIND_GPU but no GPUs" in server.log.read_text(errors="replace")
            layout.config.write_text(layout.config.read_text().replace("KIND_GPU", "KIND_CPU"))
            final = shutil.copytree(out, server.plans / name) / "model.onnx"
            versions.stamp(final, versions.lowest(graph.load(final)))
        server.ask("load_model", name)
        loaded.append(name)
        return name

    yield load
    for name in loaded:
        server.ask("unload_model", name)


def assert_answers(server, name, source, *feeds):
    """The judge is the untouched source, run on each request alone."""
    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in onnx.load(source).graph.input}
    order = [each["name"] for each in server.ask("get_model_config", name)["output"]]
    for feed, answer in zip(feeds, server.ask("infer", name, feeds), strict=True):
        expected = models.run(source, {key: x if ranks[key] else x.reshape(()) for key, x in feed.items()})
        for key, wanted in zip(order, expected, strict=True):
            assert (answer[key].dtype, answer[key].size) == (wanted.dtype, wanted.size)
            np.testing.assert_allclose(answer[key].reshape(wanted.shape), wanted, 1e-4, 1e-4)


def largest_batch_run(server, name):
    (statistics,) = server.ask("get_inference_statistics", name)["model_stats"]
    return max(each["batch_size"] for each in statistics["batch_stats"])


@both
def test_concurrent_requests_are_joined_and_each_gets_its_own_answer(server, load, tmp_path, kind):
    body = """g (float[N, 3] x) => (float[N, 5] y, int64[N] best) {
        scores = MatMul(x, w)  y = Softmax(scores)  best = ArgMax<axis = 1, keepdims = 0>(scores)
    }"""
    name = load(
        build(tmp_path, body, [batches(1, 4, 3), batches(5, 8, 3)], None, w=models.random(3, 5)), kind
    )
    feeds = [{"x": models.random(1 + seed % 2, 3, seed=seed)} for seed in range(24)]
    assert_answers(server, name, tmp_path / "source.onnx", *feeds)
    assert 4 < largest_batch_run(server, name) <= 8


@both
def test_no_joined_batch_leaves_the_profiles(server, load, tmp_path, kind):
    profiles = [{"x": span("1x8", "8x16", "16x32")}, {"x": span("1x33", "1x256", "2x512")}]
    name = load(build(tmp_path, "g (float[N, L] x) => (float[N, L] y) { y = Relu(x) }", profiles, None), kind)
    feeds = [{"x": models.random(1, 512 if seed < 8 else 8, seed=seed)} for seed in range(12)]
    assert_answers(server, name, tmp_path / "source.onnx", *feeds)
    assert largest_batch_run(server, name) == 2


@both
def test_requests_stay_apart_where_samples_mix(server, load, tmp_path, kind):
    body = "g (float[N, 3] x) => (float[N, 3] y) { y = Softmax<axis = 0>(x) }"
    name = load(build(tmp_path, body, [batches(1, 8, 3)], None), kind)
    assert_answers(
        server, name, tmp_path / "source.onnx", *({"x": models.random(2, 3, seed=n)} for n in range(6))
    )
    assert largest_batch_run(server, name) == 1


X = {"x": models.random(2, 3)}
KINDS = {
    "static, with two profiles": (
        "g (float[2, 3] x) => (float[2, 3] y) { y = Relu(x) }",
        [{"x": "2x3"}] * 2,
        X,
    ),
    "sizes that the profile fixes": (
        "g (float[N, L] x) => (float[?, ?] y) { y = Concat<axis = 0>(x, x) }",
        [{"x": span("2x1", "2x2", "2x8")}],
        X,
    ),
    "an input that is an output": (
        "g (float[N, 3] x) => (float[N, 3] y, float[N, 3] x) { y = Relu(x) }",
        [batches(1, 4, 3)],
        X,
    ),
    "one number for each sample": (
        "g (float[N] x) => (float[N] y) { y = Neg(x) }",
        [batches(1, 4)],
        {"x": models.random(2)},
    ),
    "a shape tensor": (
        "g (float[1, 3] x, int64[2] size) => (float[?, ?] y) { y = Expand(x, size) }",
        [{"size": {"values": span([1, 3], [2, 3], [6, 3])}}],
        {"x": models.random(1, 3), "size": np.array([5, 3])},
    ),
}


@both
@pytest.mark.parametrize("case", KINDS)
def test_each_kind_of_config_is_served(server, load, tmp_path, kind, case):
    body, profiles, feed = KINDS[case]
    name = load(build(tmp_path, body, profiles, None), kind)
    if case == "one number for each sample":
        (answer,) = server.ask("infer", name, [{"x": feed["x"][:, None]}])
        np.testing.assert_array_equal(answer["y"], -feed["x"][:, None])
    else:
        assert_answers(server, name, tmp_path / "source.onnx", feed)


def test_scalars(server, load, tmp_path):
    body = "g (float[N, 3] x, float gain) => (float y) { z = Mul(x, gain) y = ReduceSum<keepdims = 0>(z) }"
    name = load(build(tmp_path, body, [batches(1, 4, 3)]), "onnx")
    assert_answers(server, name, tmp_path / "source.onnx", X | {"gain": np.float32([2.5])})


@both
def test_odd_names(server, load, oddly_named, tmp_path, kind):
    out = shutil.copytree(oddly_named.onnx.parent, tmp_path / "out")
    name = load(out, kind, name=f"my-{kind}.v2_")
    assert_answers(
        server, name, oddly_named.onnx.parent.parent / "net.onnx", {"x": models.random(2, 2, 8, 12)}
    )


def test_external_weights(server, load, tmp_path):
    name = load(with_external_weights(tmp_path), "onnx")
    assert_answers(server, name, tmp_path / "source.onnx", {"x": models.random(3, 256)})


def passing_on(types):
    inputs, outputs = (", ".join(f"{each}[N, 2] {side}_{each}" for each in types) for side in "xy")
    nodes = " ".join(f"y_{each} = Identity(x_{each})" for each in types)
    return f"g ({inputs}) => ({outputs}) {{ {nodes} }}", [
        {f"x_{t}": span("1x2", "2x2", "4x2") for t in types}
    ]


IN_A_PLAN = ["bool", "uint8", "int8", "int32", "int64", "float16", "float"]


@both
def test_every_type(server, load, tmp_path, kind):
    types = IN_A_PLAN + ["uint16", "int16", "uint32", "uint64", "double"] * (kind == "onnx")
    name = load(build(tmp_path, *passing_on(types), None if kind == "plan" else "shapes"), kind)
    stated = {each["name"]: each["datatype"] for each in server.ask("get_model_metadata", name)["inputs"]}
    sent = np.array([[0, 1], [100, 7]])
    feed = {key: sent.astype(each.lower().replace("fp", "float")) for key, each in stated.items()}
    (answer,) = server.ask("infer", name, [feed])
    for each in types:
        np.testing.assert_array_equal(answer[f"y_{each}"], feed[f"x_{each}"], strict=True)


@both
def test_bfloat16_loads(server, load, tmp_path, kind):
    """The Python backend cannot hand such a tensor to numpy, so none is sent."""
    name = load(build(tmp_path, *passing_on(["bfloat16"]), None), kind)
    assert server.ask("get_model_metadata", name)["outputs"][0]["datatype"] == "BF16"


def test_a_graph_of_the_newest_onnx_loads_in_an_older_runtime(server, load, tmp_path):
    body = """g (float[N, 2, 4, 4] x) => (float[N, 8] y) {
        c = Conv(x, w)  p = MaxPool<kernel_shape = [2, 2]>(c)  f = Flatten(p)  y = Tanh(f)
    }"""
    proto = models.parse(body, 26, w=models.random(2, 2, 2, 2))
    proto.ir_version = onnx.IR_VERSION
    onnx.save(proto, source := tmp_path / "source.onnx")
    built = trtbuild.build(
        {"model": source, "profiles": [batches(1, 4, 2, 4, 4)]}, tmp_path / "out", "shapes"
    )
    name = load(tmp_path / "out", "onnx")
    assert_answers(server, name, source, {"x": models.random(2, 2, 4, 4)})

    shutil.copyfile(
        built.onnx, lay_out(tmp_path / "out", server.repository, onnx=True, name="as_built").model
    )
    with pytest.raises(running.RefusedError, match="Unsupported model IR version"):
        server.ask("load_model", "as_built")


def test_a_polling_server_sees_nothing_of_a_slow_copy(installed, tmp_path, monkeypatch):
    out, copy = build(tmp_path, RELU, [batches(1, 4, 3)]), shutil.copyfile
    with running.serve(
        tmp_path / "triton", "--model-control-mode=poll", "--repository-poll-secs=1"
    ) as server:
        seen = []

        def slowly(source, target):
            copy(source, target)
            time.sleep(2.5)
            seen.extend(server.ask("get_model_repository_index"))
            return target

        monkeypatch.setattr(shutil, "copyfile", slowly)
        lay_out(out, server.repository, onnx=True, name="late")
        server.wait_until("is_model_ready", "late")
        assert_answers(server, "late", tmp_path / "source.onnx", X)
        assert not seen
        assert ".trtbuild" not in server.log.read_text()
