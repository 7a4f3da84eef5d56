import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.exact import exact, fired
from tests.support.models import model, ops, random
from tests.support.passes import assert_fires, assert_untouched
from trtbuild.passes.cleanup.layout_regions import cancel_transposes
from trtbuild.passes.cleanup.transposes import merge_transposes

FEED = {"x": random(2, 3, 4, 5)}
LAST, FIRST = "Transpose<perm=[0, 2, 3, 1]>", "Transpose<perm=[0, 3, 1, 2]>"
WEIGHTS = {
    "c": random(3),
    "k": np.float32(0.5),
    "pads": np.array([0, 1, 2, 0, 0, 3, 0, 1]),
    "one": np.array([1]),
    "three": np.array([3]),
    "flat": np.array([-1, 60]),
    "rest": np.array([-1]),
    "rows": np.array([-1, 20]),
    "w": random(60, 7),
    "wt": random(7, 60),
    "short": random(20, 7),
}


def graph_of(body, outputs="float[] y"):
    return model(f"g (float[N, 3, 4, 5] x) => ({outputs}) {{ {body} }}", **WEIGHTS)


@given(st.permutations(range(4)), st.permutations(range(4)))
def test_two_transposes_are_at_most_one(first, second):
    subject = graph_of(f"a = Transpose<perm={first}>(x)\n b = Transpose<perm={second}>(a)\n y = Relu(b)")
    assert_fires(merge_transposes, subject, FEED)
    assert ops(subject).count("Transpose") == ([first[axis] for axis in second] != [0, 1, 2, 3])


@pytest.mark.parametrize(
    "between",
    [
        "b = Relu(a)",
        "d = Add(a, c)\n e = Sigmoid(d)\n b = Mul(d, e)",
        f"r = Relu(x)\n t = {LAST}(r)\n b = Add(a, t)",
        "r = Neg(a)\n b = Concat<axis=-1>(a, r)",
        "m = ReduceMean<axes=[1, 2]>(a)\n b = Mul(a, m)",
        "m = ReduceSum(a, three)\n b = Sub(a, m)",
        "p = Pad(a, pads)\n s = Slice(p, one, three, one)\n b = Softmax(s)",
        "p, q = Split<axis=1>(a)\n b = Max(p, q, k)",
    ],
)
def test_a_pair_cancels_across_operators_that_ignore_the_layout(between):
    subject = graph_of(f"a = {LAST}(x)\n {between}\n y = {FIRST}(b)")
    assert "cancel_transposes" in fired(subject, FEED)
    assert "Transpose" not in ops(subject)


def test_a_result_that_is_also_read_in_the_old_layout_keeps_one_transpose():
    subject = graph_of(f"a = {LAST}(x)\n z = Relu(a)\n y = {FIRST}(z)", "float[] y, float[] z")
    fired(subject, FEED)
    assert ops(subject).count("Transpose") == 1


@pytest.mark.parametrize(
    "between",
    [
        "r = Relu(a)\n q = QuantizeLinear(r, k)\n d = DequantizeLinear(q, k)\n b = Relu(d)",
        "r = Relu(a)\n l = LRN<size=3>(r)\n b = Relu(l)",
    ],
)
def test_a_pair_stays_around_a_quantizer_or_an_operator_with_a_layout(between):
    assert_untouched(cancel_transposes, graph_of(f"a = {LAST}(x)\n {between}\n y = {FIRST}(b)"))


@pytest.mark.parametrize(
    "flatten",
    [
        "f = Flatten(a)",
        "f = Reshape(a, flat)",
        "n = Shape<end=1>(a)\n s = Concat<axis=0>(n, rest)\n f = Reshape(a, s)",
    ],
)
@pytest.mark.parametrize("product", ["MatMul(f, w)", "Gemm<transB=1>(f, wt)"])
def test_a_transpose_before_a_flatten_goes_into_the_weights(flatten, product):
    subject = graph_of(f"a = {LAST}(x)\n {flatten}\n y = {product}")
    assert_fires(merge_transposes, subject, FEED)
    assert "Transpose" not in ops(subject)


def test_a_flatten_whose_rows_are_not_samples_keeps_its_transpose():
    assert_untouched(exact, graph_of(f"a = {LAST}(x)\n f = Reshape(a, rows)\n y = MatMul(f, short)"))
