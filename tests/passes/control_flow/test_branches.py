import numpy as np

from tests.support.exact import assert_builds
from tests.support.models import model, ops, parse, profile, random
from tests.support.passes import assert_fires, assert_untouched
from trtbuild.passes.control_flow.branches import inline_branches

SQUEEZE_IF_ONE = """g (float[N, C] x) => (float[] y) {
    size = Shape<start=1>(x)
    single = Equal(size, one)
    z = If(single) <
        then_branch = a () => (float[] t) { t = Squeeze(x, one) },
        else_branch = b () => (float[] e) {
            e = If(no) <
                then_branch = c () => (float[] n) { n = Neg(x) },
                else_branch = d () => (float[] m) { m = Abs(x) }
            >
        }
    >
    y = Relu(z)
}"""
WEIGHTS = {"one": np.array([1]), "no": np.False_}


def test_nested_branches_are_decided_by_the_profile_and_by_constants():
    subject = model(SQUEEZE_IF_ONE, **WEIGHTS)
    assert_fires(
        inline_branches, subject, {"x": random(2, 3)}, profiles=[profile(x=[(1, 2), (2, 3), (4, 9)])]
    )
    assert ops(subject) == ["Abs", "Relu"]


def test_a_branch_that_is_not_taken_is_not_reported():
    subject = model(SQUEEZE_IF_ONE, **WEIGHTS)
    context = assert_fires(inline_branches, subject, {"x": random(2, 1)}, profiles=[profile(x=(2, 1))])
    assert (ops(subject), len(context.changes)) == (["Squeeze", "Relu"], 1)


def test_a_condition_that_varies_in_the_profile_stays_and_is_explained():
    subject = model(SQUEEZE_IF_ONE.replace("If(no)", "If(single)"), **WEIGHTS)
    context = assert_untouched(inline_branches, subject, profiles=[profile(x=[(1, 1), (2, 3), (4, 9)])])
    assert "differ in rank" in next(iter(context.refused)).reason


def test_it_builds(tmp_path):
    assert_builds(tmp_path, parse(SQUEEZE_IF_ONE, **WEIGHTS), x=[(1, 2), (2, 3), (4, 9)])
