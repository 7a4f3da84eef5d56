"""Operators that move values, and the arithmetic on shapes that steers them."""

import math

from fuzz.draft import Draft, Value

_END = 2**62


def _order(d: Draft, x: Value) -> list[int]:
    return d.dice.sample(range(x.rank), x.rank)


def transpose(d: Draft):
    x = d.pick(range(2, 6), "fi")
    return d.one(
        f"y = Transpose<perm={_order(d, x)}>({x})",
        f"a = Transpose<perm={_order(d, x)}>({x}) y = Transpose(a)",
    )


def between_transposes(d: Draft):
    x = d.pick(range(2, 6))
    order, axis = _order(d, x), d.axis(x)
    back = [order.index(each) for each in range(x.rank)]
    step = d.one(
        "Relu(a)", "Mul(a, other)", f"Concat<axis={axis}>(a, other)", f"Softmax<axis={axis}>(a)",
        d.over("ReduceMean", "a", [axis]), f"Slice(a, {d.c([0])}, {d.c([2])}, {d.c([axis])})",
        f"Pad(a, {d.c([d.one(0, 1) for _ in range(2 * x.rank)])})",
        f"Add(a, {d.weights(x.fixed(order[-1]) or 1)})",
    )  # fmt: skip
    there = f"a = Transpose<perm={order}>({x}) other = Transpose<perm={order}>({d.like(x)})"
    return f"{there} b = {step} c = Transpose<perm={back}>(b) y = {d.one('Tanh(c)', f'Add(c, {x})')}"


def reshape(d: Draft):
    x = d.pick(kinds="fi")
    kept = d.dice.randint(0, x.rank - 1)
    last = x.fixed(-1) or 1
    target = d.one([0] * kept + [-1], [-1, last], [1, -1], [0] * kept + [-1, 1], [-1, 1, last], [0, -1, last])
    return d.one(f"y = Reshape({x}, {d.c(target)})", f"y = Flatten<axis={d.dice.randint(0, x.rank)}>({x})")


def computed_reshape(d: Draft):
    x = d.pick(range(2, 5))
    cut = d.dice.randint(1, x.rank - 1)
    head = f"s = Shape({x}) h = Slice(s, {d.c([0])}, {d.c([cut])}) t = Slice(s, {d.c([cut])}, {d.c([9])})"
    rest = d.one("r = ReduceProd(t)", f"r = Identity({d.c([-1])})")
    back = d.one("y = Reshape(b, s)", "y = Identity(b)")
    step = f"b = {d.one('Tanh', 'Softmax')}(a)"
    return f"{head} {rest} to = Concat<axis=0>(h, r) a = Reshape({x}, to) {step} {back}"


def split_axis(d: Draft):
    x = d.pick(range(1, 5), where=lambda x: (x.fixed(-1) or 1) % 2 == 0)
    return f"y = Reshape({x}, {d.c([0] * (x.rank - 1) + [2, -1])})"


def squeezes(d: Draft):
    x = d.pick(range(5))
    axis = d.dice.randint(0, x.rank)
    raised = d.over("Unsqueeze", x, [axis])
    return d.one(f"y = {raised}", f"a = {raised} b = Neg(a) y = {d.over('Squeeze', 'b', [axis])}")


def squeeze_all(d: Draft):
    x = d.pick(range(2, 3), where=lambda x: (x.fixed(1) or 0) > 1)
    width = x.fixed(1)
    step = d.one(
        "Relu(q)",
        "Softmax<axis=-1>(q)",
        f"MatMul(q, {d.weights(width, width)})",
        f"RMSNormalization(q, {d.weights(width)})",
    )
    return f"a = {d.over('Unsqueeze', x, [1])} q = Squeeze(a) b = {step} y = Reshape(b, {d.c([-1, width])})"


def slices(d: Draft):
    x = d.pick(kinds="fi")
    start, end, step = d.one(
        (0, _END, 1),
        (1, _END, 1),
        (0, -1, 1),
        (-2, _END, 1),
        (0, 3, 1),
        (0, 5, 1),
        (0, _END, 2),
        (-1, -_END, -1),
        (-1, 0, -2),
    )
    return f"y = Slice({x}, {d.c([start])}, {d.c([end])}, {d.c([d.axis(x)])}, {d.c([step])})"


def computed_slice(d: Draft):
    x = d.pick()
    axis = d.axis(x)
    part = d.one(
        f"Div(n, {d.c(2)})", f"Sub(n, {d.c(1)})", f"Mod(n, {d.c(3)})", f"Min(n, {d.c(3)})", "Identity(n)"
    )
    ends = d.one(f"{d.c([0])}, at", f"at, {d.c([_END])}", f"{d.c([0])}, after")
    marks = f"at = Reshape(p, {d.c([1])}) after = Add(at, {d.c(1)})"
    return f"{d.size('n', x, axis)} p = {part} {marks} y = Slice({x}, {ends}, {d.c([axis])})"


def join(d: Draft):
    x = d.pick(kinds="fi")
    return f"y = Concat<axis={d.axis(x)}>({', '.join(str(d.like(x)) for _ in range(d.one(1, 2, 2, 3)))})"


def split(d: Draft):
    x = d.pick()
    count = "num_outputs=2, " * (d.opset >= 18)
    return f"y, y2 = Split<{count}axis={d.axis(x)}>({x})"


def pad(d: Draft):
    x = d.pick()
    pads = d.c([d.one(0, 0, 0, 1, 2, -1) for _ in range(2 * x.rank)])
    return f'y = Pad<mode="{d.one("constant", "constant", "edge", "reflect", "wrap")}">({x}, {pads})'


def spread(d: Draft):
    x = d.pick()
    return d.one(
        f"y = Tile({x}, {d.c([d.one(1, 1, 2) for _ in range(x.rank)])})",
        f"a = {d.over('ReduceMax', x, [d.axis(x)])} s = Shape({x}) y = Expand(a, s)",
        f"y = Expand({x}, {d.c([d.one(1, 2)] + [1] * (x.rank - d.one(0, 1)))})",
        f"s = Shape({x}) a = ConstantOfShape<value=float[1] {{0.5}}>(s) y = Add({x}, a)",
    )


def gather(d: Draft):
    x = d.pick()
    return f"y = Gather<axis={d.axis(x)}>({x}, {d.c(d.one(0, -1, [0, -1], [[0], [-1]], 1))})"


def positions(d: Draft):
    x = d.pick()
    axis = d.axis(x)
    places = f"{d.size('n', x, axis)} r = Range({d.c(0)}, n, {d.c(1)})"
    moved = d.one(
        "i = Identity(r)",
        f"a = Add(r, {d.c(1)}) i = Mod(a, n)",
        f"a = Sub(n, r) i = Sub(a, {d.c(1)})",
        f"i = Div(r, {d.c(2)})",
    )
    column = d.c([-1] + [1] * (x.rank - 1 - axis % x.rank))
    table = f"a = Gather({d.weights(max(x.sizes(axis)))}, r) b = Reshape(a, {column})"
    return d.one(f"{places} {moved} y = Gather<axis={axis}>({x}, i)", f"{places} {table} y = Add({x}, b)")


def size_as_a_value(d: Draft):
    x = d.pick()
    size = d.one(d.size("n", x, d.axis(x)), f"n = Size({x})")
    return f"{size} f = Cast<to=1>(n) r = {d.one('Sqrt', 'Identity')}(f) y = Div({x}, r)"


def blocks(d: Draft):
    x = d.pick(range(4, 5))
    mode = d.one(
        'DepthToSpace<blocksize=2, mode="CRD">', "DepthToSpace<blocksize=2>", "SpaceToDepth<blocksize=2>"
    )
    return f"a = Tile({x}, {d.c([1, 4, 1, 1] if 'Depth' in mode[:5] else [1, 1, 2, 2])}) y = {mode}(a)"


def triangle(d: Draft):
    return f"y = Trilu{d.one('', '<upper=0>')}({d.pick(range(2, 6))}, {d.c(d.one(-1, 0, 1))})"


def flatten_into_weights(d: Draft):
    x = d.pick(range(3, 5), where=lambda x: all(x.fixed(axis) for axis in range(1, x.rank)))
    order = [0, *d.dice.sample(range(1, x.rank), x.rank - 1)]
    weights = d.weights(math.prod(x.arrays[0].shape[1:]), 3)
    return f"a = Transpose<perm={order}>({x}) b = Flatten(a) y = MatMul(b, {weights})"


MOTIFS = (
    transpose, between_transposes, reshape, computed_reshape, split_axis, squeezes, squeeze_all, slices,
    computed_slice, join, split, pad, spread, gather, positions, size_as_a_value, blocks, triangle,
    flatten_into_weights,
)  # fmt: skip
