import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import model, ops, profile, random, save
from tests.support.passes import apply, assert_fires, assert_untouched, context_for
from trtbuild import graph
from trtbuild.graph.weights import Stored
from trtbuild.passes.folding.constants import fold_constants
from trtbuild.passes.folding.known_values import fold_known_values


def ints(*values):
    return np.array(values, np.int64)


A, SIGNED = random(2, 3, 4), ints(7, -7, 7, -7)
CASES = [
    ("int64", "Div(a, b)", {"a": SIGNED, "b": ints(2, 2, -2, -2)}),
    ("int64", "Mod(a, b)", {"a": SIGNED, "b": ints(2, 2, -2, -2)}),
    ("int64", "Mod<fmod=1>(a, b)", {"a": SIGNED, "b": ints(2, 2, -2, -2)}),
    ("int32", "Cast<to=6>(a)", {"a": A * 5}),
    ("float", "CastLike(a, b)", {"a": SIGNED, "b": A}),
    ("float", "Pow(a, b)", {"a": A, "b": ints(2)}),
    ("float", "Reshape(a, b)", {"a": A, "b": ints(0, -1)}),
    ("float", "Flatten<axis=-1>(a)", {"a": A}),
    ("float", "Unsqueeze(a, b)", {"a": A, "b": ints(-1, 1)}),
    ("float", "Gather<axis=-1>(a, b)", {"a": A, "b": ints(-1, 0)}),
    ("float", "Expand(a, b)", {"a": A, "b": ints(2, 1, 1, 1)}),
    ("float", "Tile(a, b)", {"a": A, "b": ints(1, 2, 1)}),
    ("float", "Range(a, b, c)", {"a": np.float32(0.5), "b": np.float32(3), "c": np.float32(0.3)}),
    ("int64", "Range(a, b, c)", {"a": np.int64(9), "b": np.int64(-1), "c": np.int64(-3)}),
    ("int64", "NonZero(a)", {"a": A > 0}),
    ("int64", "Shape<start=-2>(a)", {"a": A}),
    ("float", "ReduceSum<keepdims=0>(a, b)", {"a": A, "b": ints(0, -1)}),
    ("float", "ReduceMean<axes=[1]>(a)", {"a": A}),
    ("float", "Trilu<upper=0>(a)", {"a": A}),
    ("float", 'Clip(a, "", b)', {"a": A, "b": np.float32(0.1)}),
    ("float", "MatMul(a, b)", {"a": A, "b": random(4, 2)}),
    ("float", "Pad(a, b)", {"a": A, "b": ints(0, 1, 0, 0, 0, 2)}),
]


@pytest.mark.parametrize(("kind", "call", "weights"), CASES, ids=[case[1] for case in CASES])
def test_a_folded_operator_agrees_with_the_runtime(kind, call, weights):
    subject = model(f"g () => ({kind}[] y) {{ y = {call} }}", **weights)
    assert_fires(fold_constants, subject, {})
    assert ops(subject) == ["Identity"]


@given(st.integers(-9, 9), st.integers(-9, 9), st.sampled_from([-3, -1, 1, 2]))
def test_slices_clamp_as_the_runtime_does(start, end, step):
    bounds = {"s": ints(start), "e": ints(end), "axis": ints(0), "step": ints(step)}
    subject = model("g () => (float[] y) { y = Slice(a, s, e, axis, step) }", a=random(5), **bounds)
    assert_fires(fold_constants, subject, {})


@pytest.mark.parametrize(
    ("call", "weights"),
    [
        ("RandomUniformLike(a)", {"a": A}),
        ("RandomNormal<shape=[2]>()", {}),
        ("Bernoulli(a)", {"a": abs(A) % 1}),
        ("DequantizeLinear(a, b)", {"a": np.ones(4, np.int8), "b": np.float32(0.5)}),
        ("QuantizeLinear(a, b)", {"a": A, "b": np.float32(0.5)}),
        ("ConstantOfShape(a)", {"a": ints(1 << 20, 1 << 20)}),
        ("ConstantOfShape(a)", {"a": ints(1 << 19)}),
        ("Expand(a, b)", {"a": random(1), "b": ints(1 << 40)}),
        ("Range(a, b, c)", {"a": np.int64(0), "b": np.int64(1 << 60), "c": np.int64(1)}),
        ("Pad(a, b)", {"a": random(1), "b": ints(0, 1 << 40)}),
        ("Add(a, b)", {"a": random(1000, 1), "b": random(1, 1000)}),
        ("Div(a, b)", {"a": ints(1), "b": ints(0)}),
        ("Gather(a, b)", {"a": A, "b": ints(5)}),
        ("Concat<axis=0>(a, b)", {"a": ints(1), "b": np.ones(1, np.int32)}),
    ],
)
def test_random_quantized_huge_and_invalid_nodes_stay(call, weights):
    assert_untouched(fold_constants, model(f"g () => (float[] y) {{ y = {call} }}", **weights))


def test_the_limit_holds_for_all_folded_constants_together():
    fills = "\n".join(f"f{i} = ConstantOfShape(n)\n x{i + 1} = Add(x{i}, f{i})" for i in range(8))
    subject = model(f"g (float[1] x0) => (float[] x8) {{ {fills} }}", n=ints(1000))
    apply(fold_constants, context_for(subject, limits={"folded_constant": 10_000}))
    assert ops(subject).count("ConstantOfShape") == 6


def test_a_large_weight_is_reshaped_without_being_read(tmp_path, monkeypatch):
    text = (
        "g (float[64] x) => (float[] y, int64[] s) { r = Reshape(w, to)\n s = Shape(w)\n y = MatMul(x, r) }"
    )
    subject = graph.load(save(tmp_path, text, w=random(8, 8, 64), to=ints(64, 64)))
    monkeypatch.setattr(Stored, "read", None)
    apply(fold_constants, context_for(subject))
    assert sorted(ops(subject)) == ["Identity", "MatMul"]


AXES_FROM_A_SHAPE = """g (float[N, C, 4] x) => (float[] y) {
    s = Shape<start=1, end=2>(x)
    axes = Sub(s, one)
    y = ReduceSum(x, axes)
}"""


def test_a_value_that_the_profile_fixes_becomes_a_constant():
    subject = model(AXES_FROM_A_SHAPE, one=ints(1))
    profiles = [profile(x=[(1, 3, 4), (2, 3, 4), (8, 3, 4)])]
    assert_fires(fold_known_values, subject, {"x": A}, profiles=profiles)
    assert ops(subject) == ["ReduceSum"]


def test_a_value_that_differs_between_profiles_stays():
    profiles = [profile(x=(1, 3, 4)), profile(x=(1, 2, 4))]
    assert_untouched(fold_known_values, model(AXES_FROM_A_SHAPE, one=ints(1)), profiles=profiles)
