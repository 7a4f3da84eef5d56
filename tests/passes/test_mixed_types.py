import numpy as np
import pytest

from tests.support import models
from tests.support.passes import apply, assert_fires, assert_untouched, context_for
from trtbuild import shapes
from trtbuild.passes.mixed_types import mixed_types

X = {"x": models.random(2, 3)}


def of(nodes, **weights):
    return models.model(f"g (float[2,3] x) => (float[a,b] y) {{ {nodes} }}", **weights)


@pytest.mark.parametrize(
    ("nodes", "wrong", "right"),
    [
        ("s = Shape<end=1>(x) t = Concat<axis=0>(s, k) y = Reshape(x, t)", np.int32([-1]), np.int64([-1])),
        ("y = Reshape(x, k)", np.int32([3, 2]), np.int64([3, 2])),
        ("y = Mul(x, k)", np.float64(0.1), np.float32(0.1)),
        ("y = Add(k, x)", np.int64(3), np.float32(3)),
    ],
)
def test_types_are_made_to_agree(nodes, wrong, right):
    context = assert_fires(mixed_types, of(nodes, k=wrong), X, reference=of(nodes, k=right))
    assert context.changes[0].correction


def test_a_constant_that_would_not_fit_widens_the_other_input():
    nodes = "i = Cast<to=%d>(x) s = Add(i, k) y = Cast<to=1>(s)"
    assert_fires(
        mixed_types, of(nodes % 6, k=np.int64(1 << 40)), X, reference=of(nodes % 7, k=np.int64(1 << 40))
    )


@pytest.mark.parametrize(
    ("nodes", "k"), [("y = Pow(x, k)", np.int64(2)), ("y = Gather(x, k)", np.int32([0]))]
)
def test_types_that_may_differ_stay(nodes, k):
    assert_untouched(mixed_types, of(nodes, k=k))


@pytest.mark.parametrize(
    ("nodes", "given", "shape"),
    [
        ("s = Shape(x) t = Cast<to=6>(s) y = ConstantOfShape(t)", np.int64(0), (2, 3)),
        ("y = Where(k, x, x)", np.uint8([1, 0, 2]), (2, 3)),
        ("y = Reshape(x, k)", np.float32([3, 2]), (3, 2)),
        ("y = Resize(x, , k)", np.float16([1, 2]), (2, 6)),
    ],
)
def test_an_input_that_can_have_only_one_type_gets_it(nodes, given, shape):
    model = models.model(f"g (float[2,3] x) => (float[a,b] y) {{ {nodes} }}", k=given)
    assert apply(mixed_types, context_for(model)) == 1
    assert models.run(model, {"x": models.random(2, 3)})[0].shape == shape


def mended(signature, nodes, feed, opset=17, **weights):
    model = models.model(f"g {signature} {{ {nodes} }}", opset, **weights)
    context = context_for(model)
    assert apply(mixed_types, context)
    shapes.annotate(model, context.shapes)
    return models.run(model, feed)[0]


@pytest.mark.parametrize(
    ("dtype", "nodes", "k", "expected"),
    [
        ("int32", "p = Mul(x, k)", np.int64(10**6), 6e10),
        ("int32", "m = Max(x, k) p = Mul(m, m)", np.int64(0), 3.6e9),
        ("float16", "p = Mul(x, k)", np.float32(4), 2.4e5),
        ("float16", "p = Add(x, k)", np.int64(100_000), 1.6e5),
    ],
)
def test_arithmetic_is_never_narrowed(dtype, nodes, k, expected):
    feed = {"x": np.array([60_000], dtype)}
    assert mended(f"({dtype}[1] x) => (float[1] y)", f"{nodes} y = Cast<to=1>(p)", feed, k=k) == np.float32(
        expected
    )


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("top", [2.0, 2.5, np.inf])
def test_an_integer_clip_with_float_bounds_stays_integer(opset, top):
    x = np.int64([-3, 1, 2**40 + 1])
    bounds = {"low": np.float32(0), "high": np.float32(top)}
    y = mended("(int64[3] x) => (int64[3] y)", "y = Clip(x, low, high)", {"x": x}, opset, **bounds)
    assert y.tolist() == [0, 1, 2**40 + 1 if top == np.inf else 2]


def test_a_chain_is_mended_in_one_call():
    nodes = " ".join(f"t{i + 1} = Add(t{i}, {'k' if i == 0 else 't0'})" for i in range(5))
    context = context_for(models.model(f"g (int32[1] t0) => (t5) {{ {nodes} }}", k=np.int64(1)))
    mixed_types(context)
    assert len(context.changes) == 5
