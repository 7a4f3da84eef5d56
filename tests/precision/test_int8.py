import re

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.precision.helpers import applied, built, f32, samples, weights
from tests.support import builds
from tests.support.models import model, parse, random, run
from tests.support.passes import Refusing
from trtbuild.errors import ConfigError
from trtbuild.graph import Constant
from trtbuild.precision import watching
from trtbuild.precision import weights as rounding
from trtbuild.precision.formats import INT8
from trtbuild.precision.thresholds import Histogram

X = {"x": random(1, 8, 8, 8, seed=99)}


def network():
    return parse(
        """g (float[1, 8, 8, 8] x) => (float[1, 16] features) {
            a = Conv<pads = [1, 1, 1, 1]>(x, w1, bias)  b = Relu(a)
            c = Conv<pads = [1, 1, 1, 1]>(b, w2, bias)  d = Add(c, b)
            e = Conv<group = 32>(d, depthwise)  f = ConvTranspose<strides = [2, 2]>(e, up)
            g = GlobalMaxPool(f)  h = Flatten(g)  i = Gemm<transB = 1>(h, w3)  features = MatMul(i, w4) }""",
        w1=weights(32, 8, 3, 3), w2=weights(32, 32, 3, 3), bias=random(32) / 10,
        depthwise=weights(32, 1, 3, 3), up=weights(32, 24, 2, 2), w3=weights(20, 24), w4=weights(20, 16),
    )  # fmt: skip


@pytest.fixture
def data(tmp_path):
    return samples(tmp_path, [random(1, 8, 8, 8, seed=seed) for seed in range(16)])


def test_qdq_nodes_have_the_form_that_tensorrt_wants(tmp_path, data):
    result = applied(tmp_path, network(), "INT8", data=data)
    first, second, depthwise = result.nodes("Conv")
    layers = [first, second, *result.nodes("ConvTranspose"), *result.nodes("Gemm"), *result.nodes("MatMul")]
    for layer, axis in zip(layers, (0, 0, 1, 0, 1), strict=True):
        activation, weight = (x.producer for x in layer.inputs[:2])
        assert (activation.op, activation.inputs[1].shape) == ("DequantizeLinear", ())
        assert (weight.op, weight.attrs["axis"], weight.inputs[0].dtype) == (
            "DequantizeLinear",
            axis,
            np.int8,
        )
        assert weight.inputs[1].shape == (weight.inputs[0].shape[axis],)
        assert layer.outputs[0].dtype == np.float16
    for node in (*result.nodes("QuantizeLinear"), *result.nodes("DequantizeLinear")):
        assert node.inputs[2].dtype == np.int8 and not node.inputs[2].values.any()
    assert isinstance(first.inputs[2], Constant) and first.inputs[2].dtype == np.float16
    assert first.outputs[0].consumers == result.nodes("Relu")
    assert result.nodes("Add")[0].inputs == [second.outputs[0], second.inputs[0]]
    assert depthwise.inputs[1].producer.op == "DequantizeLinear"
    details = result.outcome.details
    assert details["not_quantized"] == []
    assert (details["precision"], details["calibration"]["samples"]) == ("int8", 12)
    assert details["size_ratio"] < 0.3 and details["weights"]["int8"] > 0.95
    assert result.error(X) < 0.05


@pytest.mark.parametrize("method", ["min-max", "entropy", "percentile"])
def test_each_method_builds_and_is_verified(tmp_path, data, method):
    stages = built(tmp_path, network(), {"type": "int8", "calibration": method}, data=data)
    assert stages["precision"]["weights"]["int8"] > 0.95
    assert stages["verify"]["outputs"]["features"]["cosine"] > 0.99


def test_tensorrt_8_gets_fp32_scales_and_float_weights(tmp_path, data):
    result = applied(tmp_path, network(), "int8", Refusing((), "tensorrt", (8, 6)), data=data)
    assert result.model.opset == 17
    for node in result.nodes("DequantizeLinear"):
        assert node.inputs[0].producer.op == "QuantizeLinear"
        assert node.inputs[1].dtype == np.float32
    assert result.types("Conv") == ["float32"] * 3
    assert result.outcome.details["weights"]["int8"] > 0.95
    assert result.error(X) < 0.05
    built(tmp_path, onnx.load(result.path), "int8", data=data)


def test_int8_without_data_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"data\.path"):
        applied(tmp_path, network(), "int8")


@pytest.mark.parametrize(("kind", "warns"), [("int8", False), ("fp16", True)])
def test_a_model_with_qdq_nodes_is_kept_and_needs_no_data(tmp_path, kind, warns):
    source = parse(
        """g (float[2, 16] x) => (float[2, 16] y) {
            q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)  y = MatMul(d, w) }""",
        scale=f32(0.01), zero=np.int8(0), w=weights(16, 16),
    )  # fmt: skip
    result = applied(tmp_path, source, kind)
    assert result.error({"x": random(2, 16)}) == 0
    assert (result.outcome.details["precision"], bool(result.outcome.warnings)) == ("int8", warns)


def with_outlier():
    """One huge channel, which the second layer ignores, takes all of that layer's INT8 range."""
    second = weights(32, 32, seed=1)
    second[0] = 0
    return parse(
        """g (float[4, 32] x) => (float[4, 32] features) {
            a = MatMul(x, w1)  b = Add(a, outlier)  c = MatMul(b, w2)  features = MatMul(c, w3) }""",
        w1=weights(32, 32), w2=second, w3=weights(32, 32, seed=2), outlier=f32([500] + [0] * 31),
    )  # fmt: skip


def test_a_sensitive_layer_is_left_out(tmp_path):
    data = samples(tmp_path, [random(4, 32, seed=seed) for seed in range(16)])
    result = applied(tmp_path, with_outlier(), {"type": "int8", "calibration": "minmax"}, data=data)
    assert [entry["node"] for entry in result.outcome.details["not_quantized"]] == ["MatMul_2"]
    assert result.error({"x": random(4, 32, seed=99)}) < 0.05


def test_smoothing_saves_a_sensitive_layer(tmp_path):
    data = samples(tmp_path, [random(4, 32, seed=seed) for seed in range(16)])
    result = applied(tmp_path, with_outlier(), "int8", data=data)
    assert result.outcome.details["not_quantized"] == []
    assert result.error({"x": random(4, 32, seed=99)}) < 0.05


def test_if_no_layer_can_be_quantized_the_report_says_fp16(tmp_path):
    data = samples(tmp_path, [random(4, 32, seed=seed) for seed in range(16)])
    result = applied(tmp_path, with_outlier(), "int8", data=data, verify={"min_cosine": 0.999995})
    assert result.outcome.details["precision"] == "fp16"
    assert any("No node could be made int8" in warning for warning in result.outcome.warnings)


def test_a_pinned_layer_is_neither_quantized_nor_narrowed(tmp_path, data):
    result = applied(tmp_path, network(), {"type": "int8", "keep_ops": ["Gemm"]}, data=data)
    (gemm,) = result.nodes("Gemm")
    assert isinstance(gemm.inputs[1], Constant) and gemm.inputs[1].dtype == np.float32


def test_layers_in_a_subgraph_are_quantized(tmp_path):
    source = parse(
        """g (float[4, 32] x) => (float[4, 32] features) {
            total = ReduceSum<keepdims = 0>(x)  flag = Greater(total, zero)
            features = If(flag) <then_branch = t () => (float[4, 32] p) { p = MatMul(x, w1) },
                                 else_branch = e () => (float[4, 32] q) { q = MatMul(x, w2) }> }""",
        w1=weights(32, 32), w2=weights(32, 32, seed=1), zero=f32(0),
    )  # fmt: skip
    data = samples(tmp_path, [random(4, 32, seed=seed) for seed in range(16)])
    assert built(tmp_path, source, "int8", data=data)["precision"]["weights"]["int8"] > 0.99


def test_calibrating_a_few_layers_at_a_time_gives_as_good_a_model(tmp_path, data, monkeypatch):
    monkeypatch.setattr(watching, "_ELEMENTS_AT_ONCE", 1)
    result = applied(tmp_path, network(), "int8", data=data)
    assert result.outcome.details["weights"]["int8"] > 0.95
    assert result.error(X) < 0.05


@pytest.mark.parametrize("method", ["entropy", "percentile"])
def test_a_rare_outlier_does_not_set_the_range(method):
    values = np.append(random(500_000), 40)
    histogram = Histogram(40)
    histogram.add(values)
    assert histogram.threshold("minmax") == 40
    assert 3 < histogram.threshold(method) < 8


def test_rounding_weights_together_beats_rounding_each():
    rows = random(2000, 8) @ random(8, 300, seed=1) + random(2000, 300, seed=2) / 10
    matrix, seen = weights(300, 16), rounding.Correlations()
    seen.add(rows[:1000])

    def error(correlations):
        rounded = rounding.quantize(matrix, 1, INT8, correlations)
        return np.linalg.norm(rows[1000:] @ (rounding.restored(rounded) - matrix))

    assert error(seen) < error(None) / 2


@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 2), st.integers(1, 2), st.integers(0, 2))
def test_patches_are_what_a_convolution_multiplies(rank, kernel, stride, dilation, pad):
    x, w = random(2, 3, *[6] * rank), random(1, 3, *[kernel] * rank)
    attributes = f"strides = {[stride] * rank}, dilations = {[dilation] * rank}, pads = {[pad] * 2 * rank}"
    subject = model(f"g (float{list(x.shape)} x) => (float[] y) {{ y = Conv<{attributes}>(x, w) }}", w=w)
    rows = rounding.input_rows(subject.graph.nodes[0], x, 10**6, np.random.default_rng(0))
    np.testing.assert_allclose(np.sort(rows @ w.ravel()), np.sort(run(subject, {"x": x})[0], None), atol=1e-4)


@pytest.mark.parametrize("kind", ["int8", "bf16"])
def test_an_fp16_source_is_made_another_type_behind_the_same_interface(tmp_path, data, kind):
    half = onnx.load(applied(tmp_path, network(), {"type": "fp16", "narrow_io": True}).path)
    result = applied(tmp_path, half, kind, data=data)
    assert result.outcome.details["precision"] == kind
    assert [x.dtype for x in (*result.model.graph.inputs, *result.model.graph.outputs)] == [np.float16] * 2
    assert result.error({"x": X["x"].astype(np.float16)}) < 0.05


def test_a_calibration_sample_with_nan_is_named(tmp_path):
    data = samples(tmp_path, [random(4, 32), np.full((4, 32), np.nan)])
    with pytest.raises(ConfigError, match=r"'001\.npz' holds NaN"):
        applied(tmp_path, with_outlier(), "int8", data=data)


def test_scores_beside_boxes_survive(tmp_path):
    text = "g (float[1,50,5] x) => (y) { u = Sigmoid(x) c = Mul(u, scale) y = MatMul(c, w) }"
    np.save(tmp_path / "samples.npy", samples := random(40, 50, 5))
    config = {"precision": "int8", "data": str(tmp_path / "samples.npy")}
    result = builds.built(
        tmp_path, text, config, scale=np.float32([640] * 4 + [1]), w=np.eye(5, dtype=np.float32)
    )
    scores = builds.outputs_of(result, x=samples[:1])[0][..., 4]
    np.testing.assert_allclose(scores, 1 / (1 + np.exp(-samples[:1, :, 4])), atol=0.02)


def test_the_summary_gives_the_top_1_agreement(tmp_path):
    np.save(tmp_path / "samples.npy", random(40, 16))
    config = {"precision": "int8", "data": str(tmp_path / "samples.npy")}
    result = builds.built(
        tmp_path,
        "g (float[1,16] x) => (float[1,4] logits) { logits = MatMul(x, w) }",
        config,
        w=random(16, 4),
    )
    summary = result.report["stages"]["verify"]["summary"]
    assert re.search(r"top-1 agreement (80|90|100)\.0%$", summary)  # of ten samples, two are near ties
