import numpy as np
import pytest

from tests.support.models import model, ops, random
from tests.support.passes import assert_fires, assert_untouched
from trtbuild.passes.cleanup.duplicates import merge_duplicates
from trtbuild.passes.cleanup.identities import remove_identities
from trtbuild.passes.cleanup.no_ops import remove_no_ops
from trtbuild.passes.cleanup.reshape_targets import constant_reshapes

FEED = {"x": random(2, 3, 4)}
WEIGHTS = {
    **{
        k: np.array(v, np.int64) for k, v in {"zero": [0], "one": [1], "back": [-1], "far": [1 << 62]}.items()
    },
    "before": np.array([-(1 << 62)]),
    "same": np.array([0, 3, 4]),
    "flat": np.array([-1]),
    "none": np.zeros(6, np.int64),
    "unit": np.float32(1),
    "units": np.ones((1, 1, 1, 1), np.float32),
    "half": np.float32(0.5),
    "yes": np.True_,
    "no": np.False_,
}


def around(body, outputs="float[] y"):
    return model(f"g (float[N, 3, 4] x) => ({outputs}) {{ {body} }}", **WEIGHTS)


def test_identities_go_and_the_output_keeps_its_name():
    subject = around("a = Identity(x)\n b = Relu(a)\n c = Identity(b)\n y = Identity(c)")
    assert_fires(remove_identities, subject, FEED)
    assert (ops(subject), subject.graph.outputs[0].name) == (["Relu"], "y")


@pytest.mark.parametrize("body", ["y = Identity(x)\n z = Relu(x)", "y = Relu(x)\n z = Identity(y)"])
def test_an_identity_that_names_an_output_stays(body):
    assert_untouched(remove_identities, around(body, "float[] y, float[] z"))


def test_dropout_goes_with_its_mask():
    subject = around('a, "" = Dropout(x)\n y, m = Dropout(a, half, no)', "float[] y, bool[] m")
    assert_fires(remove_identities, subject, FEED)
    assert "Dropout" not in ops(subject)


def test_a_training_dropout_stays():
    assert assert_untouched(remove_identities, around("y = Dropout(x, half, yes)")).refused


@pytest.mark.parametrize(
    "body",
    [
        "a = Cast<to=1>(x)",
        "d = Cast<to=11>(x)\n a = Cast<to=1>(d)",
        "a = Reshape(x, same)",
        "u = Unsqueeze(x, one)\n a = Squeeze(u, one)",
        "s = Shape(x)\n a = Expand(x, s)",
        "a = Slice(x, zero, far, zero)",
        "a = Pad(x, none)",
        "a = Concat<axis=0>(x)",
        "a = Mul(unit, x)",
    ],
)
def test_a_node_that_changes_nothing_goes(body):
    subject = around(f"{body}\n y = Relu(a)")
    assert_fires(remove_no_ops, subject, FEED)
    assert ops(subject) == ["Relu"]


@pytest.mark.parametrize(
    "body",
    [
        "h = Cast<to=10>(x)\n y = Cast<to=1>(h)",
        "h = Cast<to=7>(x)\n y = Cast<to=1>(h)",
        "y = Slice(x, back, before, one, back)",
        "y = Slice(x, zero, one, zero)",
        "y = Mul(x, units)",
        "y = Div(unit, x)",
    ],
)
def test_a_node_that_changes_something_stays(body):
    assert_untouched(remove_no_ops, around(body))


def test_a_reshape_skips_the_one_before():
    subject = around("a = Flatten(x)\n y = Reshape(a, flat)")
    assert_fires(remove_no_ops, subject, FEED)
    assert ops(subject) == ["Reshape"]


def reshaped(order, *fixed):
    text = f"""g (float[N, T, 4] x) => (float[] y) {{
        n = Shape<end=1>(x)
        t = Shape<start=1, end=2>(x)
        rows = Mul(n, t)
        target = Concat<axis=0>({order}, fixed)
        y = Reshape(x, target)
    }}"""
    return model(text, fixed=np.array(fixed))


@pytest.mark.parametrize(("order", "target"), [("n, t", [0, 0, 2, 2]), ("rows", [-1, 2, 2])])
def test_a_computed_target_becomes_a_constant(order, target):
    subject = reshaped(order, 2, 2)
    assert_fires(constant_reshapes, subject, FEED)
    assert [node.inputs[1].values.tolist() for node in subject.graph.nodes] == [target]


@pytest.mark.parametrize("order", ["t, n", "t"])
def test_a_target_that_swaps_sizes_or_only_fits_some_stays(order):
    assert_untouched(constant_reshapes, reshaped(order, 4))


def test_repeated_chains_merge_in_one_sweep():
    subject = around("a = Mul(x, half)\n b = Mul(x, half)\n c = Elu(a)\n d = Elu(b)\n y = Add(c, d)")
    assert_fires(merge_duplicates, subject, FEED)
    assert ops(subject) == ["Mul", "Elu", "Add"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("RandomNormalLike(x)", "RandomNormalLike(x)"),
        ("Elu<alpha=1.0>(x)", "Elu<alpha=2.0>(x)"),
        ("Sub(x, half)", "Sub(half, x)"),
        ("QuantizeLinear(x, half)", "QuantizeLinear(x, half)"),
    ],
)
def test_lookalikes_do_not_merge(first, second):
    assert_untouched(merge_duplicates, around(f"a = {first}\n b = {second}\n y = Add(a, b)"))
