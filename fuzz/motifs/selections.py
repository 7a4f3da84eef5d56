"""Operators whose positions come from the data."""

from fuzz.draft import Draft


def _selected(d: Draft, x: object) -> str:
    return f"m = Less({x}, {d.c(d.one(0.0, 0.5))}) z = NonZero(m) at = Transpose(z)"


def masked_update(d: Draft):
    x = d.pick()
    update = d.one("Sin(g)", "Mul(g, g)")
    return f"{_selected(d, x)} g = GatherND({x}, at) u = {update} y = ScatterND({x}, at, u)"


def masked_sum(d: Draft):
    x = d.pick()
    between = d.one("h = Identity(g)", "h = Cos(g)", f"h = CumSum(g, {d.c(0)})")
    return f"{_selected(d, x)} g = GatherND({x}, at) {between} y = ReduceSum(h)"


def masked_by_place(d: Draft):
    """The mask follows from a size, and not from the data."""
    x = d.pick()
    places = f"{d.size('n', x, -1)} r = Range({d.c(0)}, n, {d.c(1)}) odd = Mod(r, {d.c(2)}) z = NonZero(odd)"
    return f"{places} f = Cast<to=1>(z) h = CumSum(f, {d.c(1)}) t = ReduceSum<keepdims=0>(h) y = Add({x}, t)"


def selected_then_moved(d: Draft):
    x = d.pick()
    between = d.one(
        "h = Concat<axis=0>(g, g)",
        f"h = Slice(g, {d.c([-1])}, {d.c([-99])}, {d.c([0])}, {d.c([-2])})",
        f"h = Pad(g, {d.c([1, 2])}, {d.c(1.0)})",
        f"h = Tile(g, {d.c([2])})",
        "k = Shape(g) h, order = TopK(g, k)",
    )
    return f"{_selected(d, x)} g = GatherND({x}, at) {between} c = CumSum(h, {d.c(0)}) y = ReduceSum(c)"


def masked_rows(d: Draft):
    """As exporters write `x[rows] = f(x[rows])`: the mask is spread over each row."""
    x = d.pick(range(2, 3), where=lambda x: x.fixed(1))
    rows = f"s = {d.over('ReduceSum', x, [1], 'keepdims=0')} {_selected(d, 's')}"
    rows += f" g = GatherND({x}, at) u = Tanh(g)"
    spread = f"c = {d.over('Unsqueeze', 'm', [1])} all = Shape({x}) e = Expand(c, all)"
    spread += " ze = NonZero(e) each = Transpose(ze)"
    count = f"sz = Shape(each) n = Slice(sz, {d.c([0])}, {d.c([1])})"
    flat = f"l = Reshape(u, {d.c([-1])}) v = Slice(l, {d.c([0])}, n, {d.c([0])})"
    return f"{rows} {spread} {count} {flat} y = ScatterND({x}, each, v)"


def nonzero_of_ones(d: Draft):
    x = d.pick()
    ones = f"{d.size('n', x, -1)} s = Reshape(n, {d.c([1])}) o = ConstantOfShape<value=int64[1] {{1}}>(s)"
    return f"{ones} z = NonZero(o) r = Reshape(z, {d.c([-1])}) f = Cast<to=1>(r) y = Add({x}, f)"


def top_k(d: Draft):
    x = d.pick()
    axis = d.axis(x)
    ranked = f"TopK<axis={axis}, largest={d.one(0, 1)}>({x}, {d.c([min(d.one(1, 2, 3), *x.sizes(axis))])})"
    return d.one(f"y, i = {ranked}", f"v, i = {ranked} y = GatherElements<axis={axis}>({d.like(x)}, i)")


def scatter(d: Draft):
    x = d.pick()
    axis, how = d.axis(x), d.one("", ', reduction="add"', ', reduction="max"')
    best = f"i = ArgMax<axis={axis}>({x}) u = {d.over('ReduceMean', x, [axis])}"
    return f"{best} y = ScatterElements<axis={axis}{how}>({x}, i, u)"


def one_hot(d: Draft):
    x = d.pick(range(4), "i", where=lambda x: x.dtype.itemsize == 8)
    return f"i = Mod({x}, {d.c(4)}) y = OneHot<axis={d.one(0, -1)}>(i, {d.c(4)}, {d.c([0.0, 1.0])})"


MOTIFS = (
    masked_update,
    masked_sum,
    masked_by_place,
    selected_then_moved,
    masked_rows,
    nonzero_of_ones,
    top_k,
    scatter,
    one_hot,
)
