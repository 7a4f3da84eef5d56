"""ONNX Runtime's own operators, which its optimizers leave in many published files."""

import numpy as np

from trtbuild.shapes.facts import Fact, Sizes
from trtbuild.shapes.rules import layers, windows
from trtbuild.shapes.site import Result, Rule, Site, UndeterminedError

_KEEP_SHAPE = """
    BiasAdd BiasDropout BiasGelu BiasSoftmax FastGelu Gelu GroupNorm Inverse QLinearLeakyRelu QLinearSigmoid
    QLinearSoftmax QuickGelu RotaryEmbedding Trilu
"""
_FLOAT = np.dtype(np.float32)


def _typed(rule: Rule, like: int = 0) -> Rule:
    """These have no schema in onnx, so nothing else gives their outputs a type."""

    def typed(s: Site) -> Result:
        try:
            result = rule(s)
        except UndeterminedError:
            s.run.give_up(s.fact(0).culprit or s.node)
            result = Fact()
        results = result if isinstance(result, list) else [result]
        facts = [each if isinstance(each, Fact) else Fact(None, each) for each in results]
        return [Fact(s.fact(like).dtype if f.dtype is None else f.dtype, f.shape) for f in facts]

    return typed


def _product(s: Site) -> Sizes:
    return layers.matrix_product(s, s.shape(0), s.shape(1))


def fused_matmul(s: Site) -> Sizes:
    if s.attrs.get("transBatchA") or s.attrs.get("transBatchB"):
        raise UndeterminedError
    a, b = (
        (*shape[:-2], *shape[:-3:-1]) if s.attrs.get(name) else shape
        for name, shape in (("transA", s.shape(0)), ("transB", s.shape(1)))
    )
    return layers.matrix_product(s, a, b)


def skip_layer_norm(s: Site) -> Result:
    shape = s.shape(0)
    s.stretches_to(s.shape(1), shape)
    return [shape, Fact(_FLOAT, (*shape[:-1], 1)), Fact(_FLOAT, (*shape[:-1], 1)), shape]


def embed_layer_norm(s: Site) -> Result:
    batch, length = s.shape(0, 2)
    for index in (1, 7):
        if s.has(index):
            other = s.shape(index, 2)
            batch, length = s.agree(batch, other[0]), s.agree(length, other[1])
    if not s.has(8):
        rows = s.shape(3, 2)[0]
        s.require(s.algebra.at_least(rows, length), "run out of positions", "{} of {}", length, rows)
    shape = (batch, length, s.shape(2, 2)[1])
    return [shape, Fact(np.dtype(np.int32), (batch,)), shape]


def attention(s: Site) -> Sizes:
    batch, length, _ = s.shape(0, 3)
    if s.has(3) and len(s.shape(3)) == 2 and not s.has(4):
        s.stretches_to(s.shape(3), (batch, length))
    widths = s.attrs.get("qkv_hidden_sizes")
    return batch, length, widths[2] if widths else s.shape(1, 2)[1] // 3


def multi_head_attention(s: Site) -> Sizes:
    query = s.shape(0)
    if len(query) == 5:
        return query[0], query[1], query[2] * query[4]
    value = s.shape(2) if s.has(2) else query
    return s.agree(query[0], value[0]), query[1], value[2] if len(value) == 3 else value[1] * value[3]


def group_query_attention(s: Site) -> Result:
    batch, length, width = s.shape(0, 3)
    heads, shared = s.attrs["num_heads"], s.attrs["kv_num_heads"]
    each = width // (heads if s.has(1) else heads + 2 * shared)
    cache = (batch, shared, s.unknown(), each)
    return [(batch, length, heads * each), cache, cache]


_MICROSOFT: dict[str, Rule] = {
    **dict.fromkeys(_KEEP_SHAPE.split(), _typed(lambda s: Fact(None, s.fact(0).shape))),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), _typed(lambda s: s.broadcast(s.shape(0), s.shape(3)))),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _typed(skip_layer_norm)),
    "Attention": _typed(attention),
    "BiasSplitGelu": _typed(lambda s: (*s.shape(0)[:-1], s.shape(0)[-1] // 2)),
    "DequantizeLinear": layers.dequantize,
    "DynamicQuantizeMatMul": _typed(_product),
    "EmbedLayerNormalization": _typed(embed_layer_norm, 2),
    "FusedConv": _typed(windows.conv),
    "FusedGemm": _typed(layers.gemm),
    "FusedMatMul": _typed(fused_matmul),
    "GridSample": _typed(windows.grid_sample),
    "GroupQueryAttention": _typed(group_query_attention),
    "MatMulIntegerToFloat": _typed(_product, 2),
    "MatMulNBits": _typed(lambda s: layers.matrix_product(s, s.shape(0), (s.attrs["K"], s.attrs["N"]))),
    "MultiHeadAttention": _typed(multi_head_attention),
    "QuantizeLinear": layers.quantize,
}
RULES: dict[str, Rule] = {
    **{f"com.microsoft.{op}": rule for op, rule in _MICROSOFT.items()},
    "SimplifiedLayerNormalization": layers.layer_norm,
}
