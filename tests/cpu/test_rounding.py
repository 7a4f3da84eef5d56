import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.support.models import parse, random, run, save
from trtbuild.cpu.rounding import runnable
from trtbuild.cpu.runtime import OnnxRunner

CHAIN = "g (float16[1] x) => (float16[1] y) { big = Mul(x, up)  y = Mul(big, down) }"


def test_a_value_above_65504_becomes_infinite_though_onnx_runtime_hides_that(tmp_path):
    path = save(tmp_path, CHAIN, up=np.float16(1000), down=np.float16(0.001))
    feed = {"x": np.array([300], np.float16)}
    assert np.isfinite(run(path, feed)[0]).all()
    with OnnxRunner(runnable(path, tmp_path)) as runner:
        result = runner(feed)["y"]
    assert result.dtype == np.float16 and np.isinf(result).all()


def test_an_fp32_file_is_run_as_it_is(tmp_path):
    path = save(tmp_path, "g (float[1] x) => (float[1] y) { y = Relu(x) }")
    assert runnable(path, tmp_path) == path


@pytest.mark.parametrize(("code", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
def test_each_node_is_rounded_as_numpy_rounds_it(tmp_path, code, dtype):
    x, w = random(5000) * 9, random(5000, seed=1).astype(dtype)
    text = f"""g (float[5000] x) => (float[5000] y) {{
        a = Cast<to = {code}>(x)  b = Mul(a, w)  c = Add(b, a)  d = Abs(c)  y = Cast<to = 1>(d) }}"""
    expected = np.abs(x.astype(dtype) * w + x.astype(dtype)).astype(np.float32)
    np.testing.assert_array_equal(run(runnable(save(tmp_path, text, w=w), tmp_path), {"x": x})[0], expected)


def test_bf16_inputs_and_outputs_become_fp32_and_are_rounded(tmp_path):
    path = save(tmp_path, "g (bfloat16[1] x) => (bfloat16[1] y) { y = Identity(x) }")
    (y,) = run(runnable(path, tmp_path), {"x": np.array([257], np.float32)})
    assert (y.dtype, y[0]) == (np.float32, 256)


def test_overflow_in_a_loop_is_seen(tmp_path):
    text = """g (float16[1] x) => (float16[1] y) {
        y = Loop(two, "", x) <body = b (int64 i, bool go, float16[1] s) => (bool on, float16[1] t) {
            on = Identity(go)  big = Mul(s, up)  t = Div(big, up) }> }"""
    path = runnable(save(tmp_path, text, up=np.float16(1000), two=np.array(2)), tmp_path)
    assert [run(path, {"x": np.array([x], np.float16)})[0][0] for x in (3, 300)] == [3, np.inf]


def test_qdq_with_fp16_scales(tmp_path):
    text = """g (float16[3] x) => (float16[3] y) {
        q = QuantizeLinear(x, scale, zero)  y = DequantizeLinear(q, scale, zero) }"""
    path = runnable(save(tmp_path, text, 19, scale=np.float16(0.5), zero=np.int8(0)), tmp_path)
    assert run(path, {"x": np.array([0.3, 1.2, 900], np.float16)})[0].tolist() == [0.5, 1, 63.5]


def test_types_in_attributes_and_sequences_are_widened(tmp_path):
    source = parse(
        """g (float16[2] x) => (float16[4] y, float16[2] x) {
            size = Shape(x)  ones = ConstantOfShape<value = float16[1] {15360}>(size)
            none = SequenceEmpty<dtype = 10>()  one = SequenceInsert(none, x)
            both = SequenceInsert(one, ones)  y = ConcatFromSequence<axis = 0>(both) }"""
    )
    onnx.save(source, tmp_path / "source.onnx")
    y, x = run(runnable(tmp_path / "source.onnx", tmp_path), {"x": np.array([2, 3], np.float16)})
    assert (y.tolist(), x.tolist()) == ([2, 3, 1, 1], [2, 3])
