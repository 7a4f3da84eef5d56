import numpy as np
import onnx
import pytest

from tests.support.exact import assert_builds
from tests.support.models import model, parse, random, run
from tests.support.passes import apply, assert_fires, assert_untouched, context_for
from trtbuild import graph
from trtbuild.passes.fused import expand_fused


def int32(values):
    return np.array(values, np.int32)


SHAPES = {
    "x": (2, 5, 16), "x2": (2, 5, 16), "x3": (2, 5, 16), "token": (2, 1, 16), "memory": (2, 7, 16),
    "narrow": (2, 5, 8), "narrow2": (2, 5, 8), "small": (2, 1, 8), "packed": (2, 5, 32), "wide": (2, 5, 64),
    "heads": (2, 2, 5, 8), "cached": (2, 2, 7, 8), "cached2": (2, 2, 7, 8), "past": (2, 2, 2, 3, 8),
    "one_head": (2, 1, 4, 8), "wide_past": (2, 1, 4, 16),
    "query": (2, 1, 32), "scores": (1, 2, 5, 5),
    "image": (2, 3, 5, 5), "residual": (2, 4, 3, 3), "rows": (3, 16), "grid": (2, 4, 4, 2),
}  # fmt: skip
INPUTS = {name: random(*shape, seed=seed) for seed, (name, shape) in enumerate(SHAPES.items())} | {
    "ids": int32([[1, 2, 3, 4, 0], [5, 4, 3, 0, 0]]),
    "mask": int32([[1, 1, 1, 1, 0], [1, 1, 1, 0, 0]]),
    "mask3": int32(np.tril(np.ones((2, 5, 5)))),
    "ends": int32([4, 3]),
    "spans": int32([5, 4, 1, 2]),
    "full": int32([4, 4]),
    "ragged": int32([4, 2]),
    "positions": np.array([[0, 1, 2, 3, 4], [2, 4, 6, 8, 9]]),
    "offset": np.array([3]),
}
WEIGHTS = {
    name: random(*shape, seed=50 + seed) / 2
    for seed, (name, shape) in enumerate({
        "gamma": (16,), "beta": (16,), "bias": (16,), "square": (16, 16), "kernel": (4, 3, 3, 3), "b4": (4,),
        "qkv": (16, 48), "b48": (48,), "table": (9, 16), "cos": (12, 4), "sin": (12, 4), "cos2": (12, 2),
        "sin2": (12, 2), "cos8": (12, 8), "sin8": (12, 8), "b8": (8,),
    }.items())
} | {"five": np.array(5, np.int32)}  # fmt: skip
GROUPED = "GroupQueryAttention<num_heads=2, kv_num_heads=1"
CASES = [
    "y = Gelu(x)",
    "y = BiasGelu(x, bias)",
    "y = FastGelu(x, bias)",
    "y = QuickGelu<alpha=1.5>(x)",
    'y = FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>(image, kernel, b4, residual)',
    'y = FusedConv<activation="Clip", activation_params=[0.0, 0.5], pads=[1, 1, 1, 1]>(image, kernel)',
    'y = FusedGemm<activation="LeakyRelu", activation_alpha=0.2, transB=1, alpha=0.5>(rows, square, bias)',
    "y = FusedMatMul<transB=1, alpha=0.25>(x, x2)",
    "y = FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(heads, heads)",
    "y = SkipLayerNormalization(x, x2, gamma)",
    'y, "", "", z = SkipLayerNormalization<epsilon=0.1>(x, x2, gamma, beta, bias)',
    'y, "", "", z = SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x2, gamma, bias)',
    "y, n, z = EmbedLayerNormalization(ids, mask, table, table, table, gamma, beta, mask)",
    'y, n = EmbedLayerNormalization(ids, "", table, table, "", gamma, beta, "", ids)',
    *(
        f"y = Attention<num_heads=2>(x, qkv, b48, {mask})"
        for mask in ('""', "mask", "mask3", "ends", "spans")
    ),
    'y = Attention<num_heads=2, scale=0.1, qkv_hidden_sizes=[12, 12, 24]>(x, qkv, b48, mask, "", scores)',
    'y, z = Attention<num_heads=2, unidirectional=1>(x, qkv, b48, "", past)',
    "y = Attention<num_heads=2, unidirectional=1, mask_filter_value=-2.0>(x, qkv, b48, mask)",
    "y = MultiHeadAttention<num_heads=2>(x, x2, x3, b48, mask, scores)",
    "y = MultiHeadAttention<num_heads=2, unidirectional=1>(x, x2, x3)",
    "y = MultiHeadAttention<num_heads=2>(x, memory, memory)",
    "y = MultiHeadAttention<num_heads=2>(x, cached, cached2, b48)",
    'y, z, w = MultiHeadAttention<num_heads=2, unidirectional=1>(x, x2, x3, "", "", "", cached, cached2)',
    "y = RotaryEmbedding(x, positions, cos, sin)",
    "y = RotaryEmbedding<interleaved=1>(heads, offset, cos, sin)",
    "y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(x, positions, cos2, sin2)",
    "y = Trilu<upper=0>(x)",
    'y = GridSample<mode="bicubic", align_corners=1>(image, grid)',
    f'y, z, w = {GROUPED}>(x, narrow, narrow2, "", "", full, five)',
    f'y, z, w = {GROUPED}, local_window_size=2, softcap=1.5>(packed, "", "", "", "", full, five)',
    f"y, z, w = {GROUPED}>(token, small, small, one_head, one_head, ragged, five)",
    f"y, z, w = {GROUPED}, do_rotary=1>(query, token, token, wide_past, wide_past, full, five, cos8, sin8)",
]
_TYPES = {"float32": "float", "int32": "int32", "int64": "int64"}


def case(line, opset=17, domain="com.microsoft."):
    results, call = line.split(" = ", 1)
    feed = {name: INPUTS[name] for name in call[call.index("(") + 1 : -1].split(", ") if name in INPUTS}
    inputs = ", ".join(f"{_TYPES[x.dtype.name]}{list(x.shape)} {name}" for name, x in feed.items())
    outputs = ", ".join(f"{'int32' if r == 'n' else 'float'}[] {r}" for r in results.split(", ") if r != '""')
    return parse(f"g ({inputs}) => ({outputs}) {{ {results} = {domain}{call} }}", opset, **WEIGHTS), feed


def assert_expands(proto, feed):
    subject = graph.from_proto(proto)
    assert_fires(expand_fused, subject, feed, atol=2e-5)
    assert all(onnx.defs.has(n.op, subject.opset) and not n.domain for n in graph.all_nodes(subject.graph))


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize("line", CASES)
def test_the_expansion_agrees_with_the_runtimes_kernel(line, opset):
    assert_expands(*case(line, opset))


@pytest.mark.parametrize(
    "line",
    [
        "y = LayerNormalization<axis=-1, epsilon=0.1>(x, gamma, beta)",
        "y, z, w = LayerNormalization<axis=2>(x, gamma)",
        "y = SimplifiedLayerNormalization<epsilon=0.1>(x, gamma)",
    ],
)
def test_the_runtimes_normalizations_in_the_standard_domain(line):
    assert_expands(*case(line, 12, domain=""))


def test_the_standard_normalization_stays():
    assert_untouched(expand_fused, graph.from_proto(case("y = LayerNormalization(x, gamma)", domain="")[0]))


@pytest.mark.parametrize(
    "line",
    [
        'y = FusedConv<activation="Unheard">(image, kernel)',
        "y = Attention<num_heads=2, past_present_share_buffer=1>(x, qkv, b48)",
        "y = Attention(x, qkv, b48)",
    ],
)
def test_a_form_without_a_rule_stays_and_is_explained(line):
    assert assert_untouched(expand_fused, graph.from_proto(case(line)[0])).refused


def _gelu(x):
    return run(model("g (float[] x) => (float[] y) { y = Gelu(x) }", 20), {"x": x})[0]


def _group_norm(x, scale, shift):
    groups = x.reshape(2, -1, 2, 4)
    groups = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    x = groups.reshape(x.shape) * scale + shift
    return x / (1 + np.exp(-x))


@pytest.mark.parametrize(
    ("line", "definition"),
    [
        ("y = BiasAdd(x, bias, x2)", lambda x, bias, x2: x + bias + x2),
        ("y = BiasSplitGelu(x, bias)", lambda x, bias: (x + bias)[..., :8] * _gelu((x + bias)[..., 8:])),
        ("y = GroupNorm<groups=2, activation=1>(heads, b8, b8)", _group_norm),
    ],
)
def test_operators_without_a_cpu_kernel_follow_their_definitions(line, definition):
    proto, feed = case(line)
    subject = graph.from_proto(proto)
    apply(expand_fused, context_for(subject))
    operands = [(INPUTS | WEIGHTS)[name] for name in proto.graph.node[0].input]
    np.testing.assert_allclose(run(subject, feed)[0], definition(*operands), atol=1e-5)


@pytest.mark.parametrize("line", [CASES[18], CASES[26], CASES[28]])
def test_it_builds(line, tmp_path):
    proto, feed = case(line)
    for index in reversed(range(len(proto.graph.input))):
        if (value := feed[name := proto.graph.input[index].name]).dtype.kind == "i":
            proto.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
            del proto.graph.input[index]
    assert_builds(tmp_path, proto)
