"""Layers with weights or windows, standard and fused."""

import numpy as np

from fuzz.draft import Draft, Value


def _image(d: Draft) -> Value:
    return d.pick(range(3, 5), where=lambda x: x.fixed(1))


def _features(d: Draft, ranks: range = range(1, 5)) -> Value:
    return d.pick(ranks, where=lambda x: x.fixed(-1))


def convolution(d: Draft):
    x = _image(d)
    sides, channels, width = x.rank - 2, x.fixed(1), d.one(1, 2, 3)
    op, groups = d.one("Conv", "Conv", "ConvTranspose"), d.one(1, 1, channels)
    made = groups * d.one(1, 2)
    shape = (made, channels // groups) if op == "Conv" else (channels, made // groups)
    padding = d.one(f"pads={[width // 2] * 2 * sides}", 'auto_pad="SAME_UPPER"')
    bias = d.one("", f", {d.weights(made)}")
    layer = f"{op}<group={groups}, strides={[d.one(1, 2)] * sides}, {padding}>"
    each = d.weights(made, *[1] * sides, low=0.3)
    statistics = ", ".join(d.weights(made, low=0.3) for _ in range(4))
    follower = d.one(
        "Relu(a)",
        f"BatchNormalization(a, {statistics})",
        f"Sub({each}, a)",
        f"{d.one('Add', 'Mul', 'Div')}(a, {each})",
    )
    return f"a = {layer}({x}, {d.weights(*shape, *[width] * sides)}{bias}) y = {follower}"


def pool(d: Draft):
    x = d.pick(range(3, 5))
    sides, width, op = x.rank - 2, d.one(1, 2, 3), d.one("MaxPool", "AveragePool")
    padding = d.one(f"pads={[width // 2] * 2 * sides}, ceil_mode={d.one(0, 1)}", 'auto_pad="SAME_UPPER"')
    counting = f", count_include_pad={d.one(0, 1)}" * (op == "AveragePool")
    window = f"{op}<kernel_shape={[width] * sides}, strides={[d.one(1, 2)] * sides}, {padding}{counting}>"
    return f"y = {d.one(window, window, f'Global{op}')}({x})"


def resize(d: Draft):
    x = d.pick(range(4, 5))
    how = d.one('mode="nearest"', 'mode="linear"', 'mode="nearest", nearest_mode="floor"', 'mode="cubic"')
    grid = d.one("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    none = d.c([], np.float32)
    scales = d.c([1.0, 1.0, d.one(1.0, 2.0, 1.5), d.one(2.0, 3.0)])
    return f'y = Resize<{how}, coordinate_transformation_mode="{grid}">({x}, {none}, {scales})'


def dense(d: Draft):
    x = _features(d)
    width = d.one(1, 2, 4, 6)
    bias = d.weights(*d.one((width,), (1, width)))
    product = f"a = MatMul({x}, {d.weights(x.fixed(-1), width)}) y = Add({bias}, a)"
    scaled = f"Gemm<transB=1, alpha=0.5, beta={d.one(0.0, 1.0, 2.0)}>"
    gemm = f"y = {scaled}({x}, {d.weights(width, x.fixed(-1))}, {bias})"
    return d.one(product, product, gemm, f"y = MatMul({x}, {d.weights(x.fixed(-1))})")


def attention(d: Draft):
    x = d.pick(range(2, 5))
    swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    scores = d.one(
        f"k = Transpose<perm={swap}>({x}) s = MatMul({x}, k)",
        f's = Einsum<equation="...id,...jd->...ij">({x}, {x})',
    )
    whole = f"y = Attention<is_causal={d.one(0, 1)}>({x}, {x}, {d.like(x)})"
    return whole if x.rank == 4 and d.opset >= 23 else f"{scores} p = Softmax<axis=-1>(s) y = MatMul(p, {x})"


def normalization(d: Draft):
    if d.one(0, 0, 1):
        x = _image(d)
        each = f"{x}, {d.weights(x.fixed(1))}, {d.weights(x.fixed(1))}"
        op = d.one("InstanceNormalization<epsilon=0.1>", "GroupNormalization<epsilon=0.1, num_groups=1>")
        return f"y = {op}({each})"
    x = _features(d)
    return (
        f"y = {d.one('LayerNormalization', 'RMSNormalization')}<epsilon=0.1>({x}, {d.weights(x.fixed(-1))})"
    )


def recurrent(d: Draft):
    x = _features(d, range(3, 4))
    (op, gates), (direction, ways) = (
        d.one(("RNN", 1), ("GRU", 3), ("LSTM", 4)),
        d.one(("forward", 1), ("reverse", 1), ("bidirectional", 2)),
    )
    weights = f"{d.weights(ways, 2 * gates, x.fixed(-1))}, {d.weights(ways, 2 * gates, 2)}"
    return f'{d.one("y", "all, y")} = {op}<hidden_size=2, direction="{direction}">({x}, {weights})'


def fused(d: Draft):
    x = _features(d, range(2, 4))
    width = x.fixed(-1)
    call = d.one(
        f"Gelu({x})", f"BiasGelu({x}, {d.weights(width)})", f"FastGelu({x})", f"QuickGelu({x})",
        f"FusedMatMul<alpha=0.5, transB=1>({x}, {d.weights(3, width)})",
        f"SkipLayerNormalization<epsilon=0.1>({x}, {d.like(x)}, {d.weights(width)}, {d.weights(width)})",
    )  # fmt: skip
    return f"y = com.microsoft.{call}"


def quantized(d: Draft):
    parameters = f"{d.c(0.03125)}, {d.one(d.c(0, np.int8), d.c(128, np.uint8), d.c(3, np.uint8))}"
    return f"q = QuantizeLinear({d.pick()}, {parameters}) y = DequantizeLinear(q, {parameters})"


def embedding(d: Draft):
    x = d.pick(range(4), "i", where=lambda x: x.dtype.itemsize >= 4)
    return f"i = Mod({x}, {d.c(5, x.dtype)}) y = Gather({d.weights(5, 4)}, i)"


MOTIFS = (convolution, pool, resize, dense, attention, normalization, recurrent, fused, quantized, embedding)
