import numpy as np
import pytest

from tests.passes.lowering.support import Case, fixed, integers
from tests.support.models import model, ops, parse, random
from tests.support.passes import assert_untouched
from trtbuild.passes.lowering import lower

PAIR = "g (float[4,8] x) => (y) { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"
MICROSOFT = {"domain": "com.microsoft"}
U8, I8 = np.uint8, np.int8


def scaled(values, scale, zero):
    return (
        values,
        fixed(scale, np.float32),
        fixed(zero, values.dtype if isinstance(values, np.ndarray) else U8),
    )


def output(scale, zero):
    return fixed(scale, np.float32), fixed(zero, U8)


def test_a_symmetric_pair_keeps_its_kernels():
    assert_untouched(lower, model(PAIR, s=np.float32(0.1), z=I8(0)))


@pytest.mark.parametrize("zero", [I8(-7), U8(0), U8(200), np.uint16(300), np.int16(0)])
def test_other_pairs_become_arithmetic(zero, tmp_path):
    case = Case.of(parse(PAIR, 21, s=np.float32(0.013), z=zero), x=random(4, 8) * 3)
    assert "QuantizeLinear" not in ops(case.built(tmp_path, atol=0).model)


def test_uint8_around_128_becomes_symmetric_int8(tmp_path):
    case = Case.of(parse(PAIR, s=np.float32(0.013), z=U8(128)), x=random(4, 8) * 3)
    assert ops(case.built(tmp_path, atol=0).model) == ["QuantizeLinear", "DequantizeLinear"]


def test_the_default_axis_is_written_out(tmp_path):
    case = Case.of(parse(PAIR, s=np.linspace(0.1, 1, 8, dtype=np.float32), z=np.zeros(8, I8)), x=random(4, 8))
    assert [node.attrs["axis"] for node in case.built(tmp_path).model.graph.nodes] == [1, 1]


def test_scales_by_axis_and_by_block():
    scales, zeros = np.abs(random(3, 3)) + 0.1, integers(U8, 3, 3)
    Case("QuantizeLinear", random(3, 5) * 50, fixed(scales[0]), fixed(zeros[0]), axis=-2).lowered()
    Case(
        "DequantizeLinear", integers(U8, 3, 5), fixed(scales), fixed(zeros), block_size=2, opset=21
    ).lowered()


@pytest.mark.parametrize("x", [random(3, 7), np.abs(random(5)), np.zeros(4, np.float32)])
def test_dynamic_quantization(x):
    Case("DynamicQuantizeLinear", x, outputs=3, opset=11).lowered()


def test_integer_products(tmp_path):
    a, b = integers(U8, 2, 3, 8), integers(U8, 8, 4)
    Case("MatMulInteger", a, fixed(b), fixed(9, U8), fixed(b[0]), free=[(0, 0)]).built(tmp_path)
    x, w = integers(U8, 1, 4, 5, 5), integers(U8, 6, 2, 3, 3)
    Case("ConvInteger", x, fixed(w), fixed(9, U8), fixed(3, U8), group=2, pads=[1, 0, 1, 2]).built(tmp_path)


def test_only_sums_that_may_be_inexact_are_warned_of():
    def warnings(depth):
        return list(
            Case("MatMulInteger", np.ones((1, depth), U8), fixed(np.ones((depth, 2), U8))).lowered().warnings
        )

    assert not warnings(200)
    assert "16,777,216" in warnings(2000)[0]


def test_qlinear_conv_per_channel_rounds_to_the_same_step(tmp_path):
    weights = (
        fixed(integers(U8, 4, 3, 3, 3)),
        fixed([0.01, 0.02, 0.005, 0.03], np.float32),
        fixed([120] * 4, U8),
    )
    x, bias = scaled(integers(U8, 2, 3, 9, 9), 0.05, 100), fixed([5, -900, 70, 0], np.int32)
    Case("QLinearConv", *x, *weights, *output(0.7, 110), bias, pads=[1] * 4, free=[(0, 0)]).built(tmp_path)


A, B = scaled(integers(U8, 2, 3, 4, 4), 0.0513, 100), scaled(integers(U8, 2, 3, 4, 4, seed=1), 0.0271, 7)
Y = output(0.0737, 90)
MATRIX, WEIGHTS = scaled(integers(U8, 5, 8), 0.05, 100), scaled(fixed(integers(U8, 8, 8)), 0.003, 120)
CONTRIB = [
    ("QLinearAdd", [*A, *B, *Y], {}),
    ("QLinearMul", [*A, *B, *Y], {}),
    ("QLinearSigmoid", [*A, *output(1 / 256, 0)], {}),
    ("QLinearLeakyRelu", [*A, *Y], {"alpha": 0.2}),
    ("QLinearAveragePool", [*A, *Y], {"kernel_shape": [2, 2], "channels_last": 1}),
    ("QLinearGlobalAveragePool", [*A, *Y], {"channels_last": 0}),
    ("QLinearSoftmax", [*A, *output(1 / 256, 0)], {"axis": 1}),
    ("QLinearConcat", [*Y, *A, *B], {"axis": 1}),
    ("QLinearWhere", [random(2, 3, 4, 4) > 0, *A, *B, *Y], {}),
    ("QGemm", [*MATRIX, *WEIGHTS, fixed(np.arange(8) * 99, np.int32), *Y], {"transB": 1, "alpha": 0.5}),
    ("QGemm", [*MATRIX, *WEIGHTS], {}),
    ("DynamicQuantizeMatMul", [random(5, 8), *WEIGHTS, fixed(random(8))], {}),
    ("MatMulIntegerToFloat", [MATRIX[0], WEIGHTS[0], MATRIX[1], WEIGHTS[1], MATRIX[2], WEIGHTS[2]], {}),
    ("DequantizeLinear", [*A], {}),
]


@pytest.mark.parametrize(("op", "operands", "attrs"), CONTRIB, ids=[entry[0] for entry in CONTRIB])
def test_onnx_runtimes_quantized_operators(op, operands, attrs, tmp_path):
    case = Case(op, *operands, **attrs, **MICROSOFT)
    if op == "QLinearSoftmax":
        case.proto.graph.node[0].attribute.add(name="opset", i=13, type="INT")
    case.built(tmp_path)


@pytest.mark.parametrize("causal", [0, 1])
def test_quantized_attention(causal, tmp_path):
    x, weights, mask = integers(U8, 2, 3, 8), fixed(integers(U8, 8, 24)), np.int32([[1, 1, 0], [1, 1, 1]])
    scales, zeros = [fixed(0.01, np.float32), fixed(0.003, np.float32)], [fixed(100, U8), fixed(120, U8)]
    operands = [x, weights, fixed(random(24)), *scales, mask, *zeros]
    Case("QAttention", *operands, num_heads=2, unidirectional=causal, **MICROSOFT).built(tmp_path)


def test_quantized_embeddings(tmp_path):
    ids, mask = np.int32([[1, 4, 0]]), np.int32([[1, 1, 0]])
    tables = [fixed(integers(U8, *shape, seed=len(shape))) for shape in [(5, 8), (4, 8), (2, 8), (8,), (8,)]]
    scales, zeros = [fixed(n / 99, np.float32) for n in range(1, 6)], [fixed(n, U8) for n in range(90, 95)]
    operands = [ids, mask, *tables, mask, *scales, *zeros]
    Case("QEmbedLayerNormalization", *operands, outputs=2, epsilon=1e-5, **MICROSOFT).built(tmp_path)


@pytest.mark.parametrize(("depth", "zeros"), [(64, False), (64, True), (40, False)])
def test_four_bit_weights(depth, zeros, tmp_path):
    operands = [random(3, depth), fixed(integers(U8, 6, 2, 16)), fixed(np.abs(random(12)) + 0.1)]
    operands += [fixed(integers(U8, 6))] if zeros else []
    case = Case("MatMulNBits", *operands, K=depth, N=6, bits=4, block_size=32, free=[(0, 0)], **MICROSOFT)
    result = case.built(tmp_path, atol=1e-4)
    assert ("DequantizeLinear" in ops(result.model)) == (depth == 64 and not zeros)
