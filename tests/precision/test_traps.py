"""The ways in which public FP16 converters ruin a model."""

import numpy as np
import onnx
import pytest

from tests.precision.helpers import applied, built, f32, weights
from tests.support import builds
from tests.support.models import parse, random

X = {"x": random(1, 4, 8, 8).clip(-1, 1)}
ROW = {"x": random(2, 16).clip(-1, 1)}


def overflowing():
    return parse(
        """g (float[2, 16] x) => (float[2, 16] features) {
            a = MatMul(x, w1)  big = Mul(a, up)  b = Mul(big, down)  c = Tanh(b)
            features = MatMul(c, w2) }""",
        w1=weights(16, 16) * 300, w2=weights(16, 16, seed=1), up=f32(1000), down=f32(1e-4),
    )  # fmt: skip


def test_only_the_nodes_around_an_overflow_stay_fp32(tmp_path):
    result = applied(tmp_path, overflowing())
    assert set(result.kept) == {"Mul_1", "Mul_2"}
    assert "above float16's 65504" in result.kept["Mul_1"]
    assert result.types("MatMul") == ["float16"] * 2
    assert result.error(ROW) < 0.01


def test_a_model_that_overflows_builds_and_is_verified(tmp_path):
    stages = built(tmp_path, overflowing(), "fp16")
    assert stages["precision"]["precision"] == "fp16"
    assert stages["verify"]["outputs"]["features"]["cosine"] > 0.999


def test_no_cast_stands_between_two_nodes_kept_in_fp32(tmp_path):
    first, second = applied(tmp_path, overflowing()).nodes("Mul")
    assert second.inputs[0] is first.outputs[0]


def test_a_huge_variance_is_not_clamped(tmp_path):
    source = parse(
        """g (float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y) {
            a = Conv(x, w)  b = BatchNormalization(a, one, zero, zero, variance)  y = Conv(b, v) }""",
        w=weights(4, 4, 1, 1) * 3000, v=weights(4, 4, 1, 1), one=f32(1, 1, 1, 1), zero=f32(0, 0, 0, 0),
        variance=f32(9.8e7, 1e7, 5e6, 2e7),
    )  # fmt: skip
    result = applied(tmp_path, source, {"type": "fp16", "search_time": 0})
    assert list(result.kept) == ["BatchNormalization_1"]
    assert "'variance' reaches 9.8e+07" in result.kept["BatchNormalization_1"]
    assert result.error(X) < 0.005


ATTENTION = """g (float[2, 16] x, int64[2, 16] mask) => (float[2, 16] features) {
    scores = MatMul(x, w)  seen = Cast<to = 1>(mask)  hidden = Sub(one, seen)  bias = Mul(hidden, lowest)
    masked = Add(scores, bias)  p = %s(masked)  features = MatMul(p, w) }"""


@pytest.mark.parametrize(("kind", "dtype"), [("fp16", "float16"), ("bf16", "bfloat16")])
def test_an_attention_mask_is_clamped(tmp_path, kind, dtype):
    lowest = f32(np.finfo(np.float32).min)
    result = applied(
        tmp_path, parse(ATTENTION % "Softmax", w=weights(16, 16), one=f32(1), lowest=lowest), kind
    )
    assert result.kept == {}
    assert result.outcome.details["clamped_masks"] == ["Mul_3"]
    assert result.types("Softmax") == [dtype]
    assert result.error(ROW | {"mask": np.tril(np.ones((2, 16), np.int64), 5)}) < 0.02
    assert np.isfinite(result.run(ROW | {"mask": np.zeros((2, 16), np.int64)})[0]).all()


def test_a_huge_constant_that_reaches_no_softmax_is_not_a_mask(tmp_path):
    result = applied(tmp_path, parse(ATTENTION % "Softsign", w=weights(16, 16), one=f32(1), lowest=f32(-1e9)))
    assert result.outcome.details["clamped_masks"] == []
    assert "Mul_3" in result.kept


def test_a_huge_factor_before_a_softmax_is_not_clamped_if_the_model_can_tell(tmp_path):
    source = parse(
        """g (float[2, 16] x) => (float[2, 16] y) {
            a = Mul(x, up)  b = Mul(a, down)  c = MatMul(x, w)  d = Add(b, c)  y = Softmax(d) }""",
        up=f32(1e6), down=f32(3e-6), w=weights(16, 16),
    )  # fmt: skip
    result = applied(tmp_path, source)
    assert result.outcome.details["clamped_masks"] == []
    assert result.error(ROW) < 0.005


def test_an_infinite_mask_does_not_hide_an_overflow(tmp_path):
    source = parse(
        """g (float[2, 16] x) => (float[2, 16] y) {
            a = MatMul(x, w)  b = Add(a, mask)  c = Mul(b, up)  d = Div(c, up)  y = Softmax(d) }""",
        w=weights(16, 16) * 4, mask=f32([0] * 8 + [-np.inf] * 8), up=f32(60000),
    )  # fmt: skip
    assert set(applied(tmp_path, source, {"type": "fp16", "search_time": 0}).kept) == {"Mul_2", "Div_3"}


def test_an_epsilon_lasts_until_its_logarithm(tmp_path):
    source = parse(
        """g (float[2, 16] x) => (float[2, 16] features) {
            a = Relu(x)  b = Add(a, epsilon)  c = Log(b)  features = MatMul(c, w) }""",
        epsilon=f32(1e-10), w=weights(16, 16),
    )  # fmt: skip
    # Though the tuning data is never zero.
    result = applied(tmp_path, source, {"type": "fp16", "search_time": 0}, data={"ranges": {"x": [1, 2]}})
    assert set(result.kept) == {"Add_1", "Log_2"}
    assert result.error(ROW) < 0.002


def test_a_tiny_tensor_stays_fp32(tmp_path):
    source = parse(
        """g (float[2, 16] x) => (float[2, 16] features) {
            a = Mul(x, down)  b = Mul(a, down)  c = Div(b, down)  d = Div(c, down)
            features = MatMul(d, w) }""",
        down=f32(3e-4), w=weights(16, 16),
    )  # fmt: skip
    result = applied(tmp_path, source, {"type": "fp16", "search_time": 0})
    assert set(result.kept) == {"Mul_1", "Div_2"}
    assert result.error(ROW) < 0.005


def test_a_probability_that_would_become_zero_keeps_its_logarithm(tmp_path):
    source = parse(
        "g (float[2, 16] x) => (float[2, 16] y) { a = MatMul(x, w)  p = Softmax(a)  y = Log(p) }",
        w=weights(16, 16) * 15,
    )
    result = applied(tmp_path, source, {"type": "fp16", "search_time": 0})
    assert set(result.kept) == {"Softmax_1", "Log_2"}
    assert result.error(ROW) < 0.005


def test_an_existing_cast_to_float_follows_its_readers(tmp_path):
    source = parse(
        """g (int32[2, 16] n, float[2, 16] x) => (float[2, 16] features) {
            a = Cast<to = 1>(n)  b = MatMul(x, w)  c = Cast<to = 1>(b)  features = Add(a, c) }""",
        w=weights(16, 16),
    )
    result = applied(tmp_path, source, data={"ranges": {"n": [1, 9]}})
    assert [x.producer.attrs["to"] for x in result.nodes("Add")[0].inputs] == [onnx.TensorProto.FLOAT16] * 2
    built(tmp_path, source, "fp16")


def test_resize_keeps_its_empty_scales_and_the_nodes_stay_sorted(tmp_path):
    source = parse(
        """g (float[1, 4, 8, 8] x) => (float[1, 4, 32, 32] y) {
            a = Conv(x, w)  b = Resize(a, empty, empty, sizes)  y = Resize(b, empty, scales) }""",
        opset=11, w=weights(4, 4, 1, 1), empty=f32([]),
        sizes=np.array([1, 4, 16, 16]), scales=f32(1, 1, 2, 2),
    )  # fmt: skip
    result = applied(tmp_path, source)
    assert result.types("Resize") == ["float16"] * 2
    for resize in result.nodes("Resize"):
        assert [(x.dtype.name, x.producer) for x in resize.inputs[1:3]] == [("float32", None)] * 2
    assert result.error(X) < 0.002


def test_weights_in_constant_nodes_are_narrowed_and_no_stale_type_is_left(tmp_path):
    source = parse("g (float[2, 16] x) => (float[2, 16] features) { a = MatMul(x, w)  features = Relu(a) }")
    value = onnx.numpy_helper.from_array(weights(16, 16))
    source.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=value))
    result = applied(tmp_path, onnx.shape_inference.infer_shapes(source))
    assert result.outcome.details["weights"] == {"float16": 1.0}
    assert result.outcome.details["size_ratio"] == 0.5
    assert result.error(ROW) < 0.002


def test_normalization_stays_fp32_unless_it_takes_its_sums_in_fp32_itself(tmp_path):
    source = parse(
        """g (float[2, 16] x) => (float[2, 16] features) {
            a = MatMul(x, w)  square = Pow(a, two)  mean = ReduceMean<axes = [-1]>(square)
            safe = Add(mean, epsilon)  root = Sqrt(safe)  b = Div(a, root)
            c = MatMul(b, w)  features = LayerNormalization(c, gain) }""",
        w=weights(16, 16), two=f32(2), epsilon=f32(1e-3), gain=np.ones(16, np.float32),
    )  # fmt: skip
    result = applied(tmp_path, source)
    assert set(result.kept) == {"Pow_1", "ReduceMean_2", "Add_3", "Sqrt_4", "Div_5"}
    assert result.types("LayerNormalization") == ["float16"]
    assert result.types("MatMul") == ["float16"] * 2


def test_conv_transpose_stays_fp32_under_bf16_and_builds(tmp_path):
    source = parse(
        "g (float[1, 4, 8, 8] x) => (float[1, 4, 6, 6] y) { a = Conv(x, w)  y = ConvTranspose(a, v) }",
        w=weights(4, 4, 3, 3), v=weights(4, 4, 1, 1),
    )  # fmt: skip
    stage = built(tmp_path, source, "bf16")["precision"]
    assert stage["precision"] == "bf16"
    assert [entry["node"] for entry in stage["kept_fp32"]] == ["ConvTranspose_1"]
    onnx.checker.check_model(tmp_path / "build" / "model.onnx", full_check=True)


def test_scores_that_have_one_class_at_some_size(tmp_path):
    text = (
        "g (float[6,w] x) => (float[w] y) { s = ReduceSum<axes=[0], keepdims=0>(x) y = Softmax<axis=0>(s) }"
    )
    config = {"precision": "fp16", "profiles": [{"x": builds.span("6x1", "6x3", "6x9")}]}
    assert builds.built(tmp_path, text, config, 11).report["stages"]["verify"]["status"] == "ok"
