import numpy as np
import pytest

from tests.support import models
from tests.support.passes import apply, assert_fires, assert_untouched, context_for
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
