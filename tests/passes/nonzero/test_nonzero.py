import numpy as np
import pytest

from tests.support.exact import assert_builds, fired
from tests.support.models import model, ops, parse, profile, random
from tests.support.passes import Refusing, assert_fires, assert_untouched
from trtbuild.passes.nonzero.compaction import compact_nonzero
from trtbuild.passes.nonzero.uniform import nonzero_to_range
from trtbuild.passes.nonzero.where import nonzero_to_where

WEIGHTS = {
    **{f"n{value}": np.int64(value) for value in range(3)},
    **{f"v{value}": np.array([value]) for value in range(5)},
    **{f"f{value}": np.float32(value) for value in range(3)},
    "flat": np.array([-1]),
    "row": random(4),
    "square": random(4, 4),
    "table": random(3, 4),
    "source": random(64, seed=1),
    "picks": np.array([True, False, True]),
}
SHAPES = [(1, 4), (3, 4), (8, 4)]
FEEDS = [{"x": x} for x in (*(random(*shape) for shape in SHAPES), abs(random(2, 4)) + 1)]
EACH = "m = Less(x, f0)\n z = NonZero(m)\n k = Transpose(z)\n"
ROWS = "s = ReduceSum<keepdims=0>(x, v1)\n m = Less(s, f0)\n z = NonZero(m)\n"
COUNT = "size = Shape(k)\n n = Gather(size, n0)\n count = Unsqueeze(n, v0)\n"
MASKS = {
    "update": EACH + "g = GatherND(x, k)\n u = Mul(g, f2)\n y = ScatterND(x, k, u)",
    "two tensors": EACH
    + "e = Exp(x)\n a = GatherND(x, k)\n b = GatherND(e, k)\n u = Add(a, b)\n"
    + 'y = ScatterND<reduction="add">(e, k, u)',
    "fill": EACH + COUNT + "u = Expand(f2, count)\n y = ScatterND(x, k, u)",
    "filled like the selection": EACH
    + "g = GatherND(x, k)\n s = Shape(g)\n u = ConstantOfShape(s)\n y = ScatterND(x, k, u)",
    "masked_scatter": EACH + COUNT + "u = Slice(source, v0, count, v0)\n y = ScatterND(x, k, u)",
    "torch's index_put": EACH
    + COUNT
    + """g = GatherND(x, k)
        e = Exp(g)
        l = Reshape(e, flat)
        u = Slice(l, v0, count, v0)
        y = ScatterND(x, k, u)""",
    "coordinates one by one": """m = Less(x, f0)
        z = NonZero(m)
        a, b = Split(z)
        p = Squeeze(a, v0)
        q = Gather(b, n0)
        s = Unsqueeze(p, flat)
        t = Unsqueeze(q, v1)
        k = Concat<axis=1>(s, t)
        g = GatherND(x, k)
        y = ReduceSum(g)""",
    "rows": ROWS
    + """k = Transpose(z)
        i = Squeeze(k, v1)
        g = Gather(x, i)
        top = ReduceMax<axes=[1]>(g)
        d = Sub(g, top)
        u = Mul(d, row)
        y = ScatterND(x, k, u)""",
    "sized by the mask's sum": EACH
    + """g = GatherND(x, k)
        l = Reshape(m, flat)
        c = Cast<to=7>(l)
        n = ReduceSum(c)
        e = Expand(g, n)
        u = Neg(e)
        y = ScatterND(x, k, u)""",
    "rows through a layer, scattered flat": ROWS
    + """k = Transpose(z)
        g = GatherND(x, k)
        h = Gemm<transB=1>(g, square, row)
        p = Softmax(h)
        u = Reshape(p, flat)
        column = Unsqueeze(m, flat)
        size = Shape(x)
        spread = Expand(column, size)
        z2 = NonZero(spread)
        k2 = Transpose(z2)
        y = ScatterND(x, k2, u)""",
    "flat positions": EACH
    + """a = Slice(k, v0, v1, v1)
        p = Squeeze(a, v1)
        q = Gather(z, n1)
        r = Mul(p, v4)
        at = Add(r, q)
        l = Reshape(x, flat)
        g = Gather(l, at)
        size = Shape(at)
        unset = Equal(size, flat)
        sizes = Where(unset, v1, size)
        e = Expand(g, sizes)
        u = Exp(e)
        y = ScatterND(x, k, u)""",
    "look-up of valid ids": """i = Cast<to=7>(x)
        ids = Mul(i, v4)
        m = Equal(ids, n0)
        z = NonZero(m)
        k = Transpose(z)
        valid = GatherND(ids, k)
        g = Gather(table, valid)
        y = ReduceSum(g, v0)""",
    "sum of rows": ROWS + "i = Reshape(z, flat)\n g = Gather(x, i)\n y = ReduceSum<keepdims=0>(g, v0)",
    "mean": EACH + "g = GatherND(x, k)\n e = Exp(g)\n y = ReduceMean(e)",
    "largest": EACH + "g = GatherND(x, k)\n y = ReduceMax(g)",
    "compress": ROWS + "g = Compress<axis=0>(x, m)\n y = ReduceSumSquare(g)",
    "flat compress": "m = Less(x, f0)\n l = Reshape(m, flat)\n g = Compress(x, l)\n y = ReduceSum(g)",
    "compress and scatter": ROWS
    + "g = Compress<axis=0>(x, m)\n u = Neg(g)\n k = Transpose(z)\n y = ScatterND(x, k, u)",
    "count": EACH + COUNT + "c = Cast<to=1>(n)\n y = Mul(x, c)",
}
ONES = "s = Shape(x)\n o = ConstantOfShape<value=int64[1] {1}>(s)\n"
RANGES = {
    "ones": ONES + "z = NonZero(o)",
    "zeros": "s = Shape(x)\n o = ConstantOfShape(s)\n z = NonZero(o)",
    "zeros plus one": "s = Shape<end=1>(x)\n o = ConstantOfShape(s)\n p = Add(o, f1)\n"
    + "b = Cast<to=9>(p)\n z = NonZero(b)",
    "three axes": "s = Shape(x)\n t = Concat<axis=0>(v2, s)\n o = Expand(f2, t)\n z = NonZero(o)",
    "constant condition": "z = Compress<axis=1>(x, picks)",
}


def text(body):
    return f"g (float[N, 4] x) => (float[] y) {{ {body} }}"


@pytest.mark.parametrize("name", MASKS)
def test_a_selection_that_stands_for_a_mask_becomes_one(name):
    subject = model(text(MASKS[name]), **WEIGHTS)
    assert "nonzero_to_where" in fired(subject, *FEEDS, profiles=[profile(x=SHAPES)])
    assert not {"NonZero", "Compress"} & set(ops(subject))


@pytest.mark.parametrize("name", RANGES)
def test_positions_that_follow_from_shapes_are_computed(name):
    subject = model(text(RANGES[name] + "\n y = Cast<to=1>(z)"), **WEIGHTS)
    assert "nonzero_to_range" in fired(subject, *FEEDS, profiles=[profile(x=SHAPES)])
    assert not {"NonZero", "Compress"} & set(ops(subject))


@pytest.mark.parametrize(
    "body",
    [
        EACH + "y = GatherND(x, k)",
        EACH + "g = GatherND(x, k)\n u = Softmax(g)\n y = ScatterND(x, k, u)",
        EACH + "t = Transpose(x)\n u = GatherND(t, k)\n y = ScatterND(x, k, u)",
        EACH + "g = GatherND(x, k)\n u = Mul(g, row)\n y = ScatterND(x, k, u)",
        EACH
        + "i = Cast<to=7>(x)\n g = GatherND(i, k)\n q = Div(n2, g)\n u = Cast<to=1>(q)\n y = ReduceSum(u)",
    ],
)
def test_a_selection_that_is_needed_stays_and_is_explained(body):
    subject, profiles = model(text(body), **WEIGHTS), [profile(x=SHAPES)]
    assert_untouched(nonzero_to_range, subject, profiles=profiles)
    assert (
        "reaches" in next(iter(assert_untouched(nonzero_to_where, subject, profiles=profiles).refused)).reason
    )


@pytest.mark.parametrize("name", ["masked_scatter", "mean", "rows"])
def test_it_builds(name, tmp_path):
    assert_builds(tmp_path, parse(text(MASKS[name]), **WEIGHTS), x=SHAPES)


RUNNING_SUM = text(EACH + "g = GatherND(x, k)\n u = CumSum(g, n0)\n y = ScatterND(x, k, u)")


def test_a_selection_that_stays_inside_is_compacted_for_a_backend_without_nonzero(tmp_path):
    subject, options = model(RUNNING_SUM, **WEIGHTS), {"profiles": [profile(x=SHAPES)]}
    assert_untouched(compact_nonzero, subject, **options)
    assert_fires(compact_nonzero, subject, *FEEDS, target=Refusing(("NonZero",)), **options)
    assert_builds(tmp_path, parse(RUNNING_SUM, **WEIGHTS), x=SHAPES)


@pytest.mark.parametrize("use", ["y = GatherND(x, k)", COUNT + "y = Expand(f1, count)"])
def test_a_selection_whose_length_reaches_an_output_is_not_compacted(use):
    subject = model(text(EACH + use), **WEIGHTS)
    assert_untouched(compact_nonzero, subject, target=Refusing(("NonZero",)), profiles=[profile(x=SHAPES)])


def test_one_value_needs_no_count_of_the_mask():
    nodes = EACH + "c = Cast<to=7>(m) f = Reshape(c, flat) n = ReduceSum(f) "
    nodes += "u = Expand(f2, n) y = ScatterND(x, k, u)"
    subject = model(f"g (float[n,4] x) => (float[n,4] y) {{ {nodes} }}", **WEIGHTS)
    assert_fires(nonzero_to_where, subject, *FEEDS, profiles=[profile(x=SHAPES)])
    assert "ReduceSum" not in ops(subject)
