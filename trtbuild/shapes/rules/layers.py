"""Matrix products, normalizations, attention, recurrent layers and quantization."""

import collections

import numpy as np

from trtbuild.shapes.facts import Fact, Sizes
from trtbuild.shapes.rules.elementwise import element_type, same_shape
from trtbuild.shapes.site import Result, Rule, Site
from trtbuild.shapes.symbolic.expr import Size, ceil_div, product

_INNER = "multiply matrices whose inner sizes differ"


def matrix_product(s: Site, a: Sizes, b: Sizes) -> Sizes:
    s.agree(a[-1], b[-2] if len(b) > 1 else b[0], _INNER)
    return (*s.broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def gemm(s: Site) -> Sizes:
    a, b = (s.shape(i, 2)[:: -1 if s.attrs.get(name) else 1] for i, name in enumerate(("transA", "transB")))
    shape = matrix_product(s, a, b)
    if s.has(2):
        s.stretches_to(s.shape(2), shape)
    return shape


def einsum(s: Site) -> Sizes:
    terms, arrow, output = s.attrs["equation"].replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, Sizes] = {}
    for index, term in enumerate(terms.split(",")):
        shape = s.shape(index, None if "." in term else len(term))
        spare = len(shape) - len(term) + 1
        for letter in term:
            width = spare if letter == "." else 1
            part, shape = shape[:width], shape[width:]
            sizes[letter] = s.broadcast(sizes.get(letter, part), part)
    if not arrow:
        counts = collections.Counter(terms.replace(",", ""))
        output = "." + "".join(sorted(letter for letter, n in counts.items() if n == 1 and letter != "."))
    return tuple(size for letter in output for size in ({".": ()} | sizes)[letter])


def per_channel_norm(s: Site) -> Result:
    source, scale = s.fact(0).shape, s.shape(1)
    if source is None:
        s.run.give_up(s.fact(0).culprit or s.node)
    elif len(source) > 1 and len(scale) == 1:
        channels = s.agree(source[1], scale[0], "get another number of channels than its weights have")
        source = (source[0], channels, *source[2:])
    return [Fact(None, source), *[scale] * (len(s.node.outputs) - 1)]


def layer_norm(s: Site) -> Result:
    shape = s.shape(0)
    axis = s.axis(len(shape), -1)
    for weights in s.shapes()[1:]:
        if product(weights) != product(shape[axis:]):
            s.stretches_to(weights, shape)
    statistics = (*shape[:axis], *[1] * (len(shape) - axis))
    stash = element_type(s.attrs.get("stash_type", 1))
    own = s.fact(0).dtype if s.node.op == "LayerNormalization" else s.fact(1).dtype
    return [Fact(own, shape), Fact(stash, statistics), Fact(stash, statistics)]


def recurrent(s: Site) -> Result:
    batch_first = s.attrs.get("layout")
    steps, batch, features = s.shape(0, 3)
    steps, batch = (batch, steps) if batch_first else (steps, batch)
    s.agree(features, s.shape(1, 3)[2], "get another number of features than its weights have")
    directions = 2 if s.attrs.get("direction") == "bidirectional" else 1
    hidden = s.attrs.get("hidden_size") or s.shape(2, 3)[2]
    for index, axis, rank in ((4, 0, 1), (5, int(not batch_first), 3), (6, int(not batch_first), 3)):
        if s.has(index):
            batch = s.agree(batch, s.shape(index, rank)[axis], "get a state for another batch size")
    if batch_first:
        return [(batch, steps, directions, hidden), *[(batch, directions, hidden)] * 2]
    return [(steps, directions, batch, hidden), *[(directions, batch, hidden)] * 2]


def _by_head(s: Site, index: int, heads: str) -> Sizes:
    shape = s.shape(index)
    if len(shape) == 4:
        return shape
    return shape[0], s.attrs[heads], shape[1], s.divide(shape[2], s.attrs[heads])


def attention(s: Site) -> Result:
    q, k, v = _by_head(s, 0, "q_num_heads"), _by_head(s, 1, "kv_num_heads"), _by_head(s, 2, "kv_num_heads")
    batch, total = s.agree(s.agree(q[0], k[0]), v[0]), s.agree(k[2], v[2])
    s.agree(q[3], k[3], _INNER)
    if s.has(4):
        past = s.shape(4, 4)
        batch, total = s.agree(batch, past[0]), total + s.agree(past[2], s.shape(5, 4)[2])
    if s.has(3):
        mask = s.shape(3)
        s.stretches_to(mask[:-1], (batch, q[1], q[2]))
        s.require(
            s.algebra.at_least(total, mask[-1]),
            "get a mask longer than its keys",
            "{} and {}",
            mask[-1],
            total,
        )
    output = (batch, q[1], q[2], v[3]) if len(s.shape(0)) == 4 else (batch, q[2], q[1] * v[3])
    return [output, (batch, k[1], total, k[3]), (batch, v[1], total, v[3]), (batch, q[1], q[2], total)]


def rotary_embedding(s: Site) -> Sizes:
    shape = s.shape(0)
    positions = s.shape(3, 2) if s.has(3) else s.shape(1, 3)[:2]
    s.stretches_to(positions, (shape[0], shape[-2]))
    return shape


def _require_scales(s: Site) -> None:
    shape, scales = s.fact(0).shape, s.fact(1).shape
    if shape and scales and scales != (1,):
        axis, block = s.axis(len(shape), 1), s.attrs.get("block_size")
        wanted: Size = ceil_div(shape[axis], block) if block else shape[axis]
        s.agree(wanted, scales[axis if block else 0], "get another number of channels than it has scales")


def quantize(s: Site) -> Fact:
    _require_scales(s)
    dtype = s.fact(2).dtype if s.has(2) else element_type(s.attrs.get("output_dtype") or 2)
    return Fact(dtype, s.fact(0).shape)


def dequantize(s: Site) -> Fact:
    _require_scales(s)
    asked = s.attrs.get("output_dtype")
    return Fact(element_type(asked) if asked else s.fact(1).dtype, s.fact(0).shape)


def loss(s: Site) -> Result:
    return [s.shape(1) if s.attrs.get("reduction") == "none" else (), s.shape(0)]


RULES: dict[str, Rule] = {
    **dict.fromkeys(("GRU", "LSTM", "RNN"), recurrent),
    **dict.fromkeys(("MatMul", "MatMulInteger"), lambda s: matrix_product(s, s.shape(0), s.shape(1))),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), loss),
    "Attention": attention,
    "BatchNormalization": per_channel_norm,
    "DequantizeLinear": dequantize,
    "Det": lambda s: s.shape(0)[:-2],
    "DynamicQuantizeLinear": lambda s: [Fact(np.dtype(np.uint8), s.fact(0).shape), (), ()],
    "Einsum": einsum,
    "Gemm": gemm,
    "GroupNormalization": same_shape,
    "InstanceNormalization": per_channel_norm,
    "LayerNormalization": layer_norm,
    "QLinearMatMul": lambda s: matrix_product(s, s.shape(0), s.shape(3)),
    "QuantizeLinear": quantize,
    "RMSNormalization": layer_norm,
    "RotaryEmbedding": rotary_embedding,
}
