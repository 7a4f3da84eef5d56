"""Forms from opset 15 on, and others that some releases of TensorRT misread or refuse."""

from fuzz.draft import Draft


def part_of_a_shape(d: Draft):
    x = d.pick(range(2, 6))
    part = f"s = Shape<start={d.axis(x)}, end={d.one(-1, 1, 2, 9)}>({x})"
    return f"{part} f = Cast<to=1>(s) t = ReduceSum<keepdims=0>(f) y = Mul({x}, t)"


def uneven_split(d: Draft):
    x = d.pick()
    return f"y, y2, y3 = Split<axis={d.axis(x)}, num_outputs=3>({x})"


def named_axes(d: Draft):
    x = d.pick(range(3, 5))
    axis, mode = d.one(-1, -2, x.rank - 1), d.one("constant", "edge", "wrap")
    resize = f'Resize<axes=[{axis}], mode="linear", antialias={d.one(0, 1)}>'
    return d.one(
        f'y = Pad<mode="{mode}">({x}, {d.c([d.one(0, 1, 2), d.one(-1, 1)])}, "", {d.c([axis])})',
        f'y = {resize}({x}, "", {d.c([2.0])})',
        f'y = {resize}({x}, "", "", {d.c([d.one(2, 3, 5)])})',
    )


def sampled(d: Draft):
    x = d.pick(range(4, 5))
    mode = "bi" * (d.opset < 20) + d.one("linear", "cubic")
    how = (
        f'mode="{mode}", padding_mode="{d.one("zeros", "border", "reflection")}", align_corners={d.one(0, 1)}'
    )
    batch = f"s = Shape<end=1>({x}) t = Concat<axis=0>(s, {d.c([1, 1, 1])})"
    return f"{batch} g = Expand({d.weights(1, 2, 3, 2)}, t) y = GridSample<{how}>({x}, g)"


def three_operands(d: Draft):
    x = d.pick(range(2, 3))
    return f'y = Einsum<equation="ab,cb,{d.one("cd->ad", "cc->a")}">({x}, {x}, {d.one(x, d.weights(1, 1))})'


def integer_powers(d: Draft):
    x = d.pick()
    whole = (
        f"m = Mul({x}, {d.c(3.0)}) n = Cast<to=7>(m) s = Sign(n) e = Abs(s) k = Add(e, {d.c(d.one(0, 2))})"
    )
    return f"{whole} p = Pow(n, k) y = Cast<to=1>(p)"


def unusual_cell(d: Draft):
    x = d.pick(range(3, 4), where=lambda x: x.fixed(2))
    op, gates, how = d.one(
        ("LSTM", 4, "clip=0.5"),
        ("LSTM", 4, "input_forget=1"),
        ("GRU", 3, 'activations=["Sigmoid", "Softplus"]'),
        ("RNN", 1, 'activations=["Softplus"]'),
    )
    weights = (
        f"{d.weights(1, 2 * gates, x.fixed(2))}, {d.weights(1, 2 * gates, 2)}, {d.weights(1, 4 * gates)}"
    )
    return f'y, y2 = {op}<hidden_size=2, direction="{d.one("forward", "reverse")}", {how}>({x}, {weights})'


MOTIFS = (part_of_a_shape, uneven_split, named_axes, sampled, three_operands, integer_powers, unusual_cell)
