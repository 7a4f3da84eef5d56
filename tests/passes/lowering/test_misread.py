"""Forms that the parser takes and misreads. The judge is the network that the real parser makes."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.passes.lowering.support import Case, fixed
from tests.support.builds import built
from tests.support.models import ops, parse, random, run
from tests.support.passes import Refusing, assert_fires, assert_untouched, context_for
from tests.support.simulated.network import run_parsed
from trtbuild import graph
from trtbuild.errors import ModelError
from trtbuild.passes.lowering import lower

X, W, BIAS = random(2, 3, 4, 5), fixed(random(3, 2, 3, 3)), random(2)
Q, K, V = (random(2, 2, steps, 16, seed=seed).astype(np.float16) for seed, steps in enumerate((4, 6, 6)))
OPEN = np.tri(4, 6, dtype=bool)
ONE_ROW_HIDDEN = OPEN & np.array([[True], [False], [True], [True]])
NOTHING = fixed([], np.float32)
CLASSIC = Refusing(name="tensorrt", version=(10, 3))


def transposed(weights=W, bias=None, **attrs):
    return Case("ConvTranspose", X, weights, fixed(BIAS) if bias is None else bias, strides=[2, 2], **attrs)


def attention(*rest, opset=24, **attrs):
    return Case("Attention", Q, K, V, *rest, opset=opset, **attrs)


def resized(mode):
    attrs = {"mode": mode, "coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    return Case("Resize", X, NOTHING, fixed([1, 1, 2, 3], np.float32), opset=11, **attrs)


def blocked(block):
    settings = f"<axis=1, block_size={block}>"
    text = f"""g(float[4,4] x) => (float[4,4] y) {{
        q = QuantizeLinear{settings}(x, s, z)  y = DequantizeLinear{settings}(q, s, z) }}"""
    return Case.of(parse(text, 21, s=abs(random(4, 2)), z=np.zeros((4, 2), np.int8)), x=random(4, 4) * 9)


def group_norm(groups):
    return Case("GroupNormalization", X, fixed(random(3)), fixed(random(3)), num_groups=groups, opset=21)


def masked_by(value):
    text = """g(float16[2,2,4,16] q, float16[2,2,6,16] k, float16[2,2,6,16] v, bool[4,6] keep)
        => (float16[2,2,4,16] y) { m = Where(keep, zero, never)  y = Attention(q, k, v, m) }"""
    proto = parse(text, 23, zero=np.float16(0), never=np.float16(value))
    return Case.of(proto, q=Q, k=K, v=V, keep=ONE_ROW_HIDDEN if np.isinf(value) else OPEN)


def by_heads(x):
    return x.transpose(0, 2, 1, 3).reshape(2, -1, 32)


MISREAD = {
    "key lengths": attention(None, None, None, np.int64([3, 5])),
    "constant key lengths": attention(OPEN, None, None, fixed([2, 3])),
    "hidden row": attention(ONE_ROW_HIDDEN),
    "hidden row of a constant": attention(fixed(ONE_ROW_HIDDEN)),
    "hidden row of floats": attention(np.where(ONE_ROW_HIDDEN, 0, -np.inf).astype(np.float16)),
    "hidden row of a computed mask": masked_by(-np.inf),
    "hidden row in three axes": Case(
        "Attention", *map(by_heads, (Q, K, V)), ONE_ROW_HIDDEN, q_num_heads=2, kv_num_heads=2, opset=23
    ),
    "upper triangle": Case("Trilu", X),
    "mean of halves": Case("Mean", Q, Q * 2, Q + 1),
    "one group": group_norm(1),
    "odd power": Case("GlobalLpPool", X, p=1),
    "overhanging norm": Case("LpPool", X, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    "output shape": transposed(output_shape=[8, 10]),
    "longer output shape": transposed(output_shape=[10, 12], auto_pad="SAME_UPPER"),
    "output padding": transposed(output_padding=[1, 1], auto_pad="VALID"),
    "same with output padding": transposed(output_padding=[1, 1], auto_pad="SAME_UPPER"),
    "computed bias": transposed(bias=BIAS, output_padding=[1, 1]),
    "unused bias": Case("Gemm", random(2, 3), random(3, 2), np.float32([np.inf, 1]), beta=0.0),
    "shifted resize": resized("linear"),
    "computed crop": Case("Pad", X, np.int64([-1, 2]), None, fixed([3]), mode="wrap"),
    "empty axes": Case("Squeeze", random(1, 2, 1), fixed([], np.int64)),
    "short last block": blocked(3),
}
# ONNX Runtime does not run these.
BY_THE_STANDARD = {
    "short mask": attention(np.ones((4, 1), bool)),
    "epsilon": Case("MeanVarianceNormalization", X, epsilon=0.5, opset=29),
    "coefficients": Case("HammingWindow", np.int64(8), alpha=0.7, beta=0.3, opset=29),
}
READ_RIGHTLY = {
    "attention": attention(is_causal=1),
    "open mask": attention(fixed(OPEN)),
    "finite mask": masked_by(-65504),
    "named triangle": Case("Trilu", X, upper=1),
    "three groups": group_norm(3),
    "even power": Case("GlobalLpPool", X, p=2),
    "fitting norm": Case("LpPool", X, kernel_shape=[2, 1], strides=[2, 2], ceil_mode=1),
    "same": transposed(auto_pad="SAME_LOWER"),
    "constant bias": transposed(output_padding=[1, 1]),
    "bias within the pads": transposed(bias=BIAS, output_padding=[1, 1], pads=[1, 1, 1, 1]),
    "scaled bias": Case("Gemm", random(2, 3), random(3, 2), BIAS, beta=0.5),
    "nearest": resized("nearest"),
    "computed mirror": Case("Pad", X, np.int64([-1, 2]), None, fixed([3]), mode="reflect"),
    "whole blocks": blocked(2),
    "old normalization": Case("MeanVarianceNormalization", X),
    "log-sum-exp": Case("ReduceLogSumExp", X * 100, fixed([1])),
}


def parser_agrees(proto, feed, expected):
    for output, wanted in zip(proto.graph.output, expected, strict=True):
        output.type.tensor_type.elem_type = graph.onnx_type(wanted.dtype)
    return all(
        got.shape == wanted.shape and np.allclose(got, wanted, 3e-3, 3e-3)
        for got, wanted in zip(run_parsed(proto, feed), expected, strict=True)
    )


def settled(case):
    """Lowered, with a second run seen to change nothing."""
    model = graph.from_proto(case.proto)
    assert_fires(lower, model, profiles=[case.profile])
    return graph.to_proto(model, inline=True)


@pytest.mark.parametrize("name", [*MISREAD, *BY_THE_STANDARD])
def test_a_misread_form_is_parsed_rightly_once_lowered(name):
    case = MISREAD.get(name) or BY_THE_STANDARD[name]
    if name in MISREAD:
        expected = run(case.proto, case.feed)
    else:
        expected = ReferenceEvaluator(case.proto).run(None, case.feed)
    assert not parser_agrees(case.proto, case.feed, expected)
    assert parser_agrees(settled(case), case.feed, expected)


@pytest.mark.parametrize("name", [name for name in MISREAD if name != "computed crop"])  # it needs a range
def test_a_lowered_form_keeps_its_results_and_builds(name, tmp_path):
    MISREAD[name].built(tmp_path, atol=3e-3)


@pytest.mark.parametrize("name", READ_RIGHTLY)
def test_a_form_that_is_read_rightly_is_left_alone(name):
    case = READ_RIGHTLY[name]
    assert parser_agrees(case.proto, case.feed, run(case.proto, case.feed))
    assert_untouched(lower, graph.from_proto(case.proto), profiles=[case.profile])


def test_a_guarded_attention_keeps_its_kernel(tmp_path):
    assert "Attention" in ops(attention(OPEN).built(tmp_path, atol=3e-3).model)


@pytest.mark.parametrize("mode", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
def test_a_transposed_convolution_to_a_fixed_shape_from_free_sizes(mode):
    case = transposed(output_shape=[8, 12], auto_pad=mode, free=[(0, 2), (0, 3)])
    lowered = settled(case)
    for x in (X, random(2, 3, 6, 7)):
        assert parser_agrees(lowered, {"x0": x}, run(case.proto, {"x0": x}))


def test_a_kernel_that_is_shorter_than_its_stride():
    case = transposed(fixed(random(3, 2, 1, 2)), auto_pad="SAME_UPPER")
    assert parser_agrees(settled(case), case.feed, run(case.proto, case.feed))


BOXES = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]])
ON_CLASSIC = {
    "infinite mask": Case("Trilu", np.full((2, 3, 4), -np.inf, np.float32), np.int64(1), upper=1),
    "lower triangle": Case("Trilu", X, upper=0, free=[(0, 2)]),
    "large exponents": Case("ReduceLogSumExp", X * 100, fixed([1, -1]), keepdims=0),
    "all axes": Case("ReduceLogSumExp", X - 200, opset=13),
    "masked exponents": Case("ReduceLogSumExp", np.float32([[-np.inf] * 2, [0, -np.inf]]), fixed([1])),
    "negative scores": Case("NonMaxSuppression", BOXES, np.float32([[[-1, -2]]]), fixed([2])),
}


@pytest.mark.parametrize("name", ON_CLASSIC)
def test_a_form_that_only_classic_releases_misread(name):
    case = ON_CLASSIC[name]
    assert_untouched(lower, graph.from_proto(case.proto), profiles=[case.profile])
    assert_fires(lower, graph.from_proto(case.proto), case.feed, profiles=[case.profile], target=CLASSIC)


def test_a_dequantized_type_that_is_not_the_scales_is_cast_for_classic_releases():
    case = Case("DequantizeLinear", np.int8([1, 2]), fixed(0.5, np.float32), output_dtype=10, opset=23)
    model = assert_fires(lower, graph.from_proto(case.proto), target=CLASSIC).model
    (result,) = run(model, case.feed)
    assert (result.dtype, result.tolist(), ops(model)) == (np.float16, [0.5, 1], ["DequantizeLinear", "Cast"])


@pytest.mark.parametrize(
    ("case", "name"),
    [
        (Case("RoiAlign", X, np.float32([[0, 0, 3, 3]]), np.int64([0])), "sampling_ratio"),
        (Case("Selu", X, gamma=2.0), "alpha"),
    ],
)
def test_defaults_are_written_out(case, name):
    model = assert_fires(lower, graph.from_proto(case.proto), case.feed, target=CLASSIC).model
    assert name in model.graph.nodes[0].attrs


def test_a_misread_form_that_cannot_be_replaced_stops_the_build():
    case = Case("ReduceLogSumExp", X, np.int64([1]))
    with pytest.raises(ModelError, match=r"subject.*something else.*not a constant"):
        lower(context_for(graph.from_proto(case.proto), target=CLASSIC))


def test_a_form_that_cannot_be_told_is_a_warning(tmp_path):
    text = """g(float[1,2,4,4] x, float[2,2,1,1] w) => (float[] y) {
        u = plugins.Opaque(w)  [up] y = ConvTranspose<auto_pad="SAME_UPPER">(x, u) }"""
    result = built(tmp_path, text, until="rewrite")
    assert any("'up'" in each and "may misread" in each for each in result.report["warnings"])
    known = built(tmp_path, text.replace("plugins.Opaque", "Relu"), until="rewrite")
    assert not known.report["warnings"]
