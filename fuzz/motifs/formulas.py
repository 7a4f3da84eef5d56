"""Layers as exporters write them out, and near misses of each."""

import numpy as np

from fuzz.draft import Draft


def _rows(d: Draft, ranks=range(2, 5)):
    x = d.pick(ranks, where=lambda x: (x.fixed(-1) or 0) > 1)
    return x, x.fixed(-1)


def written_norm(d: Draft):
    x, width = _rows(d)
    axis, other = d.one((-1, -1), (-1, -1), (x.rank - 1, -1), (0, 0), (-1, 0))
    centred = d.one(f"m = {d.over('ReduceMean', x, [other])} c = Sub({x}, m)", f"c = Identity({x})")
    square = d.one("Mul(c, c)", f"Pow(c, {d.c(2.0)})")
    spread = f"p = {square} v = {d.over('ReduceMean', 'p', [axis])} e = Add(v, {d.c(0.1)})"
    divided = d.one(
        "s = Sqrt(e) n = Div(c, s)",
        "s = Sqrt(e) r = Reciprocal(s) n = Mul(r, c)",
        f"r = Pow(e, {d.c(d.one(-0.5, 0.5))}) n = Mul(c, r)",
    )
    affine = d.one(f"g = Mul(n, {d.weights(width)}) y = Add(g, {d.weights(d.one(1, width))})", "y = Sin(n)")
    return f"{centred} {spread} {divided} {affine}"


def written_gelu(d: Draft):
    x = d.pick()
    cubic = f"p = Pow({x}, {d.c(3.0)}) q = Mul(p, {d.c(d.one(0.044715, 0.044715, 0.04))}) r = Add({x}, q)"
    curve = d.one(
        f"a = Div({x}, {d.c(2**0.5)}) t = Erf(a)", f"{cubic} a = Mul(r, {d.c(0.7978845608)}) t = Tanh(a)"
    )
    half = d.c(d.one(0.5, 0.5, 0.25))
    product = d.one(
        f"h = Mul({x}, {half}) y = Mul(h, u)", f"h = Mul(u, {d.one(x, d.like(x))}) y = Mul({half}, h)"
    )
    return f"{curve} u = Add(t, {d.c(1.0)}) {product}"


def norm_then_moves(d: Draft):
    x, width = _rows(d, range(3, 5))
    order = [*d.dice.sample(range(x.rank - 1), x.rank - 1), x.rank - 1][:: d.one(1, 1, -1)]
    norm = f"n = LayerNormalization<epsilon=0.1, axis={d.one(-1, -1, -2)}>({x}, {d.weights(width)})"
    axis = d.c([d.axis(x)])
    ends = f"a = Slice(n, {d.c([1])}, {d.c([99])}, {axis}) b = Slice(n, {d.c([0])}, {d.c([1])}, {axis})"
    roll = d.one(f"{ends} r = Concat<axis={d.constants[axis][0]}>(a, b)", "r = Identity(n)")
    return f"{norm} {roll} y = Transpose<perm={order}>(r) {d.one('', '', 'y2 = Neg(n)')}"


def projected_heads(d: Draft):
    x, width = _rows(d, range(3, 4))
    heads, merged = d.c([0, 0, -1, 2]), f"l = MatMul({x}, {d.weights(width, 12)}) b = Add(l, {d.weights(12)})"

    def layer(name):
        last = d.one(f"Add({name}0, {d.weights(4)})", f"Mul({name}0, {d.c(0.5)})", f"Identity({name}0)")
        return f"{name}0 = MatMul({x}, {d.weights(width, 4)}) {name}1 = {last}"

    parts = "<axis=-1, num_outputs=3>" if d.opset >= 18 else "<axis=-1>"
    made = d.one(" ".join(map(layer, "qcv")), f"{merged} q1, c1, v1 = Split{parts}(b)")
    orders = {"q": [0, 2, 1, 3], "c": [0, 2, 3, 1], "v": [0, 2, 1, 3]}
    turned = " ".join(
        f"{n}2 = Reshape({n}1, {heads}) {n} = Transpose<perm={p}>({n}2)" for n, p in orders.items()
    )
    return f"{made} {turned} m = Div(c, {d.c(2.0)}) s = MatMul(q, m) w = Softmax<axis=3>(s) y = MatMul(w, v)"


def flattened_transpose(d: Draft):
    x = d.pick(range(4, 5))
    sizes = f"s = Shape({x}) t = Gather(s, {d.c([2, 3])}) f = Concat<axis=0>({d.c([-1])}, t)"
    back = f"u = Gather(s, {d.c(d.one([0, 1, 3, 2], [0, 1, 3, 2], [1, 0, 3, 2], [0, 1, 2, 3]))})"
    return f"{sizes} {back} a = Reshape({x}, f) b = Transpose<perm=[0, 2, 1]>(a) y = Reshape(b, u)"


def tied_table(d: Draft):
    x, width = _rows(d)
    count = 4096 // width + d.one(1, 2)
    table = d.generator.uniform(-1, 1, (count, width))
    copy = table.T * d.one(1, 1, np.linspace(1, 2, count))
    indices = f"s = Sign({x}) m = ReduceMax<keepdims=0>(s) n = Cast<to=7>(m) i = Mul(n, {d.c([-1, 2])})"
    return (
        f"{indices} y = Gather({d.c(table)}, i) p = MatMul({x}, {d.c(copy)}) y2 ="
        f" {d.over('ReduceMax', 'p', [-1])}"
    )


def space_to_batch(d: Draft):
    x = d.pick(range(4, 5), where=lambda x: x.fixed(1))
    block, swap = d.one(2, 3), "Transpose<perm=[1, 0, 2, 3]>"
    border = d.one(0, block)
    rounding = f"s = Shape({x}) h = Gather(s, {d.c([2, 3])}) g = Neg(h) extra = Mod(g, {d.c(block)})"
    pads = f"e = Add(extra, {d.c(border)}) pads = Concat<axis=0>({d.c([0, 0, border, border, 0, 0])}, e)"
    split = (
        f"p = Pad({x}, pads, {d.c(d.one(0.0, 0.0, 1.0))}) a = {swap}(p) b ="
        f" SpaceToDepth<blocksize={block}>(a)"
    )
    side = 3 if border else 1
    conv = (
        f"c = {swap}(b) k = Conv(c, {d.weights(2, x.fixed(1), side, side)}) r = {d.one('Relu', 'Softmax')}(k)"
    )
    join = f't = {swap}(r) j = DepthToSpace<blocksize={block}, mode="{d.one("DCR", "DCR", "CRD")}">(t)'
    crop = f"l = Slice(j, {d.c([0, d.one(0, 0, 1)])}, h, {d.c([2, 3])}) y = {swap}(l)"
    return f"{rounding} {pads} {split} {conv} {join} {crop}"


MOTIFS = (
    written_norm, written_gelu, norm_then_moves, projected_heads, flattened_transpose, tied_table,
    space_to_batch,
)  # fmt: skip
