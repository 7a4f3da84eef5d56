"""A size that the data decides, through each kind of operator, against the untouched graph."""

import numpy as np
import pytest

from tests.support import models
from tests.support.passes import Refusing, apply, assert_untouched, context_for
from trtbuild import graph, shapes
from trtbuild.around import counts
from trtbuild.errors import CheckError, ConfigError, ModelError
from trtbuild.passes.bounding import bound_sizes
from trtbuild.rewrite.context import Pass

BOUND = Pass("bound_sizes", bound_sizes)
CLASSIC = Refusing(name="tensorrt", version=(10, 3))
# `a` and `b` are some rows of `x`, `i` and `j` their numbers, and `n` how many `a` has.
START = """
first = Gather<axis = 1>(x, zero) second = Gather<axis = 1>(x, one)
m = Greater(first, nought) k = Greater(second, nought)
a = Compress<axis = 0>(x, m) b = Compress<axis = 0>(x, k)
im = NonZero(m) i = Squeeze(im, v0) jm = NonZero(k) j = Squeeze(jm, v0)
s = Shape(a) n = Slice(s, v0, v1) count = Squeeze(n)
"""
NUMBERS = {
    "zero": 0, "one": 1, "nought": np.float32(0), "half": np.float32(0.5),
    "far": [1 << 62], "back": [-(1 << 62)],
    **{f"v{n}": [n] for n in range(7)}, "m1": [-1], "m2": [-2], "v01": [0, 1],
    "w": models.random(4, 3), "kernel": models.random(2, 4, 3), "flipped": models.random(4, 2, 3),
    "each": models.random(4), "twice": np.float32([1, 1, 2]), "off_on": np.float32([0, 1]),
}  # fmt: skip
LINE = "t = Transpose(a) line = Unsqueeze(t, v0) "
ANY_COUNT = {
    "elementwise": "e = Exp(a) y = Add(e, each)",
    "outer": "u = Unsqueeze(a, v1) y = Sub(u, b)",
    "division": "p = Add(i, one) q = Div(i, p) r = Mod(p, p) z = Add(q, r) y = Cast<to = 1>(z)",
    "coordinates": "g = Greater(a, nought) z = NonZero(g) y = Cast<to = 1>(z)",
    "inner coordinates": """t = Transpose(a) g = Greater(t, nought) z = NonZero(g) p = Transpose(z)
        y = GatherND(t, p)""",
    "concat": "y = Concat<axis = 0>(a, x, b, a)",
    "concat across": "y = Concat<axis = 1>(a, a)",
    "flat": "y = Reshape(a, m1)",
    "flat inner": "t = Transpose(a) y = Reshape(t, m1)",
    "halves": "to = Concat<axis = 0>(m1, v2) y = Reshape(a, to)",
    "regrouped": "to = Concat<axis = 0>(v2, m1) y = Reshape(a, to)",
    "flatten": "u = Unsqueeze(a, v1) d = Sub(u, b) y = Flatten<axis = 2>(d)",
    "head": "y = Slice(a, v0, v3)",
    "tail": "y = Slice(a, m2, far)",
    "middle": "y = Slice(a, v1, m1, v0, v2)",
    "reversed": "y = Slice(a, m1, back, v0, m1)",
    "sliced by count": "y = Slice(x, n, far)",
    "sum": "y = ReduceSum(a, v0)",
    "mean of rows": "y = ReduceMean<axes = [1]>(a)",
    "cumsum": "y = CumSum<reverse = 1>(a, zero)",
    "sorted": "y, order = TopK<axis = 0>(a, n)",
    "matmul": "y = MatMul(a, w)",
    "gram": "t = Transpose(b) y = MatMul(a, t)",
    "contracted": "t = Transpose(a) y = MatMul(t, a)",
    "gemm": "y = Gemm<transB = 1>(a, b)",
    "range": "r = Range(count, zero, minus) y = Cast<to = 1>(r)",
    "filled": "to = Concat<axis = 0>(v2, n) y = ConstantOfShape<value = float[1] {3}>(to)",
    "expanded": "y = Expand(each, s)",
    "tiled": "by = Concat<axis = 0>(v2, v1) y = Tile(a, by)",
    "tiled by count": "by = Concat<axis = 0>(n, v1) y = Tile(w, by)",
    "padded": "by = Concat<axis = 0>(v1, v0, v2, v1) y = Pad(a, by, half)",
    "padded to a size": "more = Sub(v6, n) by = Concat<axis = 0>(v0, v0, more, v0) y = Pad(a, by)",
    "scattered": "p = Unsqueeze(j, v1) d = Neg(b) y = ScatterND(x, p, d)",
    "scattered by element": 'd = Gather(first, j) y = ScatterElements<reduction = "add">(second, j, d)',
    "one hot": "y = OneHot(i, v6, off_on)",
    "split across": "y, rest = Split<axis = 1>(a)",
    "split along": """all = Concat<axis = 0>(a, b) sb = Shape(j) by = Concat<axis = 0>(n, sb)
        rest, y = Split(all, by)""",
    "size": "z = Size(a) y = Cast<to = 1>(z)",
    "unique": "r = Round(a) y = Unique(r)",
    "unique rows": "r = Sign(a) h = Slice(r, v0, v2, v1) y = Unique<axis = 0, sorted = 0>(h)",
    "unique counts": """r = Round(a) u, at, inverse, c = Unique<sorted = 0>(r)
        z = Concat<axis = 0>(at, inverse, c) y = Cast<to = 1>(z)""",
    "branch": """none = Equal(count, zero) y = If(none) <
        then_branch = t () => (float[?, 4] e) { e = Identity(x) },
        else_branch = f () => (float[?, 4] d) { d = Neg(a) }>""",
}
NOT_EMPTY = {
    "max": "y = ReduceMax<axes = [0], keepdims = 0>(a)",
    "mean": "y = ReduceMean(a)",
    "softmax": "y = Softmax<axis = 0>(a)",
    "argmin": "z = ArgMin<axis = 0>(a) y = Cast<to = 1>(z)",
    "last": "y = Gather(a, m1)",
    "by element": "z = ArgMax<axis = 0>(a) y = GatherElements<axis = 0>(a, z)",
    "einsum": 'y = Einsum<equation = "nc,nd->cd">(a, a)',
    "layer norm": "y = LayerNormalization(a, each)",
    "edge": 'by = Concat<axis = 0>(v2, v0, v2, v0) y = Pad<mode = "edge">(a, by)',
    "conv": LINE + "y = Conv<pads = [1, 1], strides = [2]>(line, kernel)",
    "transposed conv": LINE + "y = ConvTranspose<pads = [1, 1], strides = [2]>(line, flipped)",
    "max pool": LINE + "y = MaxPool<kernel_shape = [3], pads = [1, 1]>(line)",
    "global pool": LINE + "y = GlobalAveragePool(line)",
    "instance norm": LINE + "y = InstanceNormalization<epsilon = 0.1>(line, each, each)",
    "repeated": LINE
    + 'y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(line, , twice)',
}


def following(tail, rows="6"):
    return models.model(f"g (float[{rows},4] x) => (y) {{ {START} {tail} }}", **NUMBERS, minus=-1)


def results(context, feed):
    names = [y.name for y in context.model.graph.outputs]
    outputs = dict(zip(names, models.run(context.model, feed), strict=True))
    return counts.trimmed(context.notes["bounded"], outputs) if "bounded" in context.notes else outputs


def bounded(model, **options):
    graph.tidy(model)
    shapes.annotate(model, shapes.infer(model))
    context = context_for(model, **options)
    assert apply(BOUND, context), list(context.refused)
    shapes.annotate(model, context.shapes)
    return context


@pytest.mark.parametrize("name", [*ANY_COUNT, *NOT_EMPTY])
@pytest.mark.parametrize("rows", ["6", "rows"])
def test_each_operator_gives_what_the_source_does(name, rows):
    source, model = (following((ANY_COUNT | NOT_EMPTY)[name], rows) for _ in range(2))
    shapes.annotate(source, shapes.infer(source))
    context = bounded(model, profiles=[models.profile(x=[(6 if rows == "6" else 2, 4), (6, 4), (6, 4)])])
    assert all(None not in context.shapes.shape(y) for node in model.graph.nodes for y in node.outputs)
    assert not apply(BOUND, context)
    for seed in range(8):
        x = models.random(6 if rows == "6" else 2 + seed % 5, 4, seed=seed)
        x = [-np.abs(x), np.abs(x), x][min(seed, 2)]
        x[0, 0] = 1 if name in NOT_EMPTY else x[0, 0]
        (expected,) = models.run(source, {"x": x})
        got = results(context, {"x": x})["y"]
        assert got.shape == expected.shape
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_a_bound_shows_in_the_count_when_it_is_reached():
    context = bounded(following("y = Neg(a)"), bounds=3)
    x = np.arange(1, 25, dtype=np.float32).reshape(6, 4)
    y, count = models.run(context.model, {"x": x})
    assert count.tolist() == [6] and np.array_equal(y, -x[:3])
    with pytest.raises(CheckError, match="room for 3 entries, and its count is 6"):
        results(context, {"x": x})


def test_a_bound_reached_earlier_raises_a_later_count():
    context = bounded(following("y = Slice(a, m2, far)"), bounds=3)
    y, count = models.run(context.model, {"x": np.ones((6, 4), np.float32)})
    assert count[0] > len(y)


def test_with_no_count_to_show_it_a_flag_does():
    context = bounded(following("y = ReduceSum(a, v0)"), bounds=3)
    x = np.ones((6, 4), np.float32)
    with pytest.raises(CheckError, match="'a' went past its bound"):
        results(context, {"x": x})
    x[3:] = -1
    assert results(context, {"x": x})["y"].tolist() == [[3] * 4]


LENGTH = """g (float[3] x) => (float[?] y) {
    c = Ceil(x) total = ReduceSum<keepdims = 0>(c) n = Cast<to = 7>(total) r = Range(zero, n, one)
    f = Cast<to = 1>(r) y = Concat<axis = 0>(f, f) }"""


def test_a_predicted_length_needs_a_bound():
    context = assert_untouched(BOUND, models.model(LENGTH, zero=0, one=1))
    assert "set `bounds`" in next(iter(context.refused)).reason


@pytest.mark.parametrize(("bounds", "room"), [(10, 20), ({"r": 10}, 20), ({"y": 21}, 21)])
def test_a_bound_may_name_the_tensor_or_an_output_after_it(bounds, room):
    context = bounded(models.model(LENGTH, zero=0, one=1), bounds=bounds)
    assert context.shapes.static(context.model.graph.outputs[0]) == (room,)
    assert results(context, {"x": np.float32([2.5, 3, 3.5])})["y"].tolist() == [*range(10)] * 2
    with pytest.raises(CheckError):
        results(context, {"x": np.float32([2.5, 3, 4.5])})


@pytest.mark.parametrize(("name", "fault"), [("c", "does not decide"), ("why", "is not there")])
def test_a_wrong_name_is_refused(name, fault):
    with pytest.raises(ConfigError, match=fault):
        bounded(models.model(LENGTH, zero=0, one=1), bounds={name: 5})


def test_classic_tensorrt_keeps_its_outputs_without_bounds():
    assert_untouched(BOUND, following("y = Neg(a)"), target=CLASSIC)
    assert bounded(following("y = Neg(a)"), target=CLASSIC, bounds=4).notes["bounded"]["outputs"]


def test_an_operator_with_no_rule_leaves_the_whole_graph():
    tail = "t = Transpose(a) g = MatMul(a, t) y = Det(g)"
    assert "Det" in next(iter(assert_untouched(BOUND, following(tail)).refused)).reason
    with pytest.raises(ModelError, match="`bounds` cannot be applied"):
        bounded(following(tail), target=CLASSIC, bounds=4)
