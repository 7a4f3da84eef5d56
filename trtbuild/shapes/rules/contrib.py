"""ONNX Runtime's own operators, which its optimizers leave in many published files."""

import numpy as np

from trtbuild.shapes.facts import Fact, Sizes
from trtbuild.shapes.indices.demands import Allowed, into, require_inside
from trtbuild.shapes.reading import UndeterminedError, expect
from trtbuild.shapes.rules import attention, elementwise, layers, quantized, sampling, windows
from trtbuild.shapes.site import CHANNELS, Result, Rule, RuleSite
from trtbuild.shapes.symbolic.expr import Size, product

_FLOAT = np.dtype(np.float32)
_UNSTATED = "is used in a form whose demands are not known"


def _typed(rule: Rule, like: int = 0) -> Rule:
    """These have no schema in onnx, so nothing else gives their outputs a type."""

    def typed(s: RuleSite) -> Result:
        try:
            result = rule(s)
        except UndeterminedError:
            s.run.give_up(s.fact(0).culprit or s.node)
            result = Fact()
        results = result if isinstance(result, list) else [result]
        facts = [each if isinstance(each, Fact) else Fact(None, each) for each in results]
        return [Fact(s.fact(like).dtype if f.dtype is None else f.dtype, f.shape) for f in facts]

    return typed


def _doubt_inputs(s: RuleSite, *indices: int) -> None:
    if any(map(s.has, indices)):
        s.doubt_unless(0, _UNSTATED)


def _partly_known(s: RuleSite) -> Fact:
    s.doubt_unless(0, _UNSTATED)
    return elementwise.same_shape(s)


def biased(s: RuleSite) -> Sizes:
    shape = s.shape(0, least_rank=1)
    s.has_shape(1, shape[-1:], CHANNELS)
    s.has_shape(2, shape)
    return shape


def split_gelu(s: RuleSite) -> Sizes:
    *outer, channels = biased(s)
    return (*outer, s.divide(channels, 2))


def group_norm(s: RuleSite) -> Sizes:
    shape = s.shape(0, 4)
    channels = shape[3 if s.integer("channels_last", 1) else 1]
    s.divide(channels, s.positive("groups"), "divide its channels unevenly")
    s.filled(*shape)
    for index in (1, 2):
        s.has_shape(index, (channels,), CHANNELS)
    return shape


def rescaled(s: RuleSite) -> Fact:
    s.single(1, 2, 3, 4)
    return elementwise.same_shape(s)


def rescaled_pair(s: RuleSite) -> Sizes:
    s.single(1, 2, 4, 5, 6, 7)
    return s.broadcast(s.shape(0), s.shape(3))


def _product(s: RuleSite, by_row: tuple[int, ...], by_column: tuple[int, ...], bias: int) -> Sizes:
    shape = quantized.scaled_product(s, 1, by_row, by_column)
    s.has_count(bias, s.shape(1)[-1], fault=CHANNELS)
    for index in by_column[1:]:
        s.has_count(index, product(s.shape(by_column[0])))
    return shape


def few_bits(s: RuleSite) -> Sizes:
    weights = (size for index in range(1, len(s.inputs)) if s.has(index) for size in s.shape(index))
    s.doubt_unless(int(None not in map(s.algebra.fixed, weights)), _UNSTATED)
    return layers.matrix_product(s, s.shape(0), (s.positive("K"), s.positive("N")))


def fused_conv(s: RuleSite) -> Sizes:
    shape = windows.conv(s)
    s.has_shape(3, shape)
    return shape


def fused_matmul(s: RuleSite) -> Sizes:
    if s.attrs.get("transBatchA") or s.attrs.get("transBatchB"):
        raise UndeterminedError
    a, b = (
        (*shape[:-2], *shape[:-3:-1]) if s.attrs.get(name) else shape
        for name, shape in (("transA", s.shape(0)), ("transB", s.shape(1)))
    )
    return layers.matrix_product(s, a, b)


def skip_layer_norm(s: RuleSite) -> Result:
    shape, skip = s.shape(0, least_rank=2), s.shape(1, least_rank=2)
    s.stretches_to(skip[:-2], shape[:-2])
    s.has_shape(1, (*skip[:-2], *shape[-2:]))
    s.filled(shape[-1])
    for index in (2, 3, 4):
        s.has_shape(index, shape[-1:], CHANNELS)
    return [shape, Fact(_FLOAT, (*shape[:-1], 1)), Fact(_FLOAT, (*shape[:-1], 1)), shape]


def embed_layer_norm(s: RuleSite) -> Result:
    (batch, length), width = s.shape(0, 2), s.shape(2, 2)[1]
    for index in (1, 7):
        if s.has(index):
            other = s.shape(index, 2)
            batch, length = s.agree(batch, other[0]), s.agree(length, other[1])
    for ids, table in ((0, 2), (8, 3), (1, 4)):
        if s.has(table):
            rows, columns = s.shape(table, 2)
            s.agree(width, columns, CHANNELS)
            require_inside(s, ids, into(rows, from_the_end=False))
    for index in (5, 6):
        s.has_shape(index, (width,), CHANNELS)
    if s.has(8):
        s.stretches_to(s.shape(8, 2)[:1], (batch,))
        s.agree(s.shape(8, 2)[1], length)
    else:
        s.at_most(length, s.shape(3, 2)[0], attention.NO_POSITIONS)
    shape = (batch, length, width)
    return [shape, Fact(np.dtype(np.int32), (batch,)), shape]


def _require_masks(s: RuleSite, mask: int, bias: int, scores: Sizes) -> None:
    """`scores` is batch, heads, queries and keys."""
    batch, _, queries, keys = scores
    if s.has(mask):
        rank = len(s.shape(mask))
        if rank == 1:
            s.has_count(mask, batch, 3 * batch + 2, *[2 * batch] * (s.node.op == "Attention"))
        elif rank == 2 and s.node.op == "Attention" and s.shape(mask)[1] == 1:
            s.stretches_to(s.shape(mask), (batch, keys))
        else:
            s.has_shape(mask, (batch, keys) if rank == 2 else (batch, queries, keys))
    if s.has(bias):
        s.stretches_to(s.shape(bias, 4)[:2], scores[:2])
        s.has_shape(bias, (*s.shape(bias, 4)[:2], queries, keys))


def packed_attention(s: RuleSite) -> Sizes:
    (batch, length, features), (rows, columns) = s.shape(0, 3), s.shape(1, 2)
    heads, stated = s.positive("num_heads"), s.integers("qkv_hidden_sizes")
    expect(len(stated) in (0, 3))
    s.agree(features, rows, layers.INNER)
    s.has_shape(2, (columns,))
    s.filled(columns)
    width: Size = stated[2] if stated else columns // 3
    s.agree(
        columns, sum(stated) if stated else columns // (3 * heads) * 3 * heads, "divide its heads unevenly"
    )
    _doubt_inputs(s, 4, 6)
    if not s.has(4):
        _require_masks(s, 3, 5, (batch, heads, length, length))
    return batch, length, width


def multi_head_attention(s: RuleSite) -> Sizes:
    query = s.shape(0, least_rank=3)
    if len(query) == 5:
        s.doubt_unless(0, _UNSTATED)
        return query[0], query[1], query[2] * query[4]
    value = s.shape(2, least_rank=3) if s.has(2) else query
    result = s.agree(query[0], value[0]), query[1], value[2] if len(value) == 3 else value[1] * value[3]
    if not s.has(2) or any(map(s.has, range(6, len(s.inputs)))):
        s.doubt_unless(0, _UNSTATED)
        return result
    q, k, v = (attention.by_head(s, index, "num_heads") for index in range(3))
    for a, b in zip((*k, *v[:3]), (q[0], q[1], k[2], q[3], *k[:3]), strict=True):
        s.agree(a, b)
    s.filled(*q, k[2], v[3])
    s.has_shape(3, (q[1] * (2 * q[3] + v[3]),))
    _require_masks(s, 4, 5, (*q[:3], k[2]))
    return result


def group_query_attention(s: RuleSite) -> Result:
    batch, length, width = s.shape(0, 3)
    heads, shared = s.positive("num_heads"), s.positive("kv_num_heads")
    s.doubt_unless(0, _UNSTATED)
    each = width // (heads if s.has(1) else heads + 2 * shared)
    cache = (batch, shared, s.unknown(), each)
    return [(batch, length, heads * each), cache, cache]


def rotary_embedding(s: RuleSite) -> Sizes:
    source, (rows, half) = s.shape(0), s.shape(2, 2)
    if len(source) == 3 and not s.integer("num_heads", 0):
        shape: Sizes = (source[0], s.divide(source[2], 2 * half), source[1], 2 * half)
    else:
        shape = attention.by_head(s, 0, "num_heads")
    s.filled(shape[1], shape[3])
    attention.require_angles(s, shape, (2, 3))
    if len(s.shape(1)) == 2:
        attention.require_positions(s, shape, 1, rows)
    else:  # the position of the first token
        s.single(1)
        allowed = Allowed(0, rows - shape[2], rows, attention.NO_POSITIONS, "from {} of {}")
        s.at_most(shape[2], rows, attention.NO_POSITIONS)
        require_inside(s, 1, allowed)
    return source


_MICROSOFT: dict[str, Rule] = {
    **dict.fromkeys(("BiasAdd", "BiasDropout", "BiasGelu", "FastGelu"), _typed(biased)),
    **dict.fromkeys(("Gelu", "QuickGelu"), _typed(elementwise.same_shape)),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), _typed(rescaled_pair)),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"), _typed(rescaled)),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _typed(skip_layer_norm)),
    "Attention": _typed(packed_attention),
    "BiasSoftmax": _typed(_partly_known),
    "BiasSplitGelu": _typed(split_gelu),
    "DequantizeLinear": quantized.dequantize,
    "DynamicQuantizeMatMul": _typed(lambda s: _product(s, (), (2, 3), 4)),
    "EmbedLayerNormalization": _typed(embed_layer_norm, 2),
    "FusedConv": _typed(fused_conv),
    "FusedGemm": _typed(layers.gemm),
    "FusedMatMul": _typed(fused_matmul),
    "GridSample": _typed(sampling.grid_sample),
    "GroupNorm": _typed(group_norm),
    "GroupQueryAttention": _typed(group_query_attention),
    "Inverse": _typed(layers.require_square),
    "MatMulIntegerToFloat": _typed(lambda s: _product(s, (2, 4), (3, 5), 6), 2),
    "MatMulNBits": _typed(few_bits),
    "MultiHeadAttention": _typed(multi_head_attention),
    "QuantizeLinear": quantized.quantize,
    "RotaryEmbedding": _typed(rotary_embedding),
    "Trilu": _typed(elementwise.triangle),
}
RULES: dict[str, Rule] = {f"com.microsoft.{op}": rule for op, rule in _MICROSOFT.items()}
