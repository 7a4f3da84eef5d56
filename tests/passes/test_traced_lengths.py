import numpy as np
import pytest

from tests.support import models
from tests.support.builds import built, outputs_of, span, unchecked
from tests.support.passes import assert_fires, assert_untouched
from trtbuild.passes.traced_lengths import free_traced_lengths

ATTENTION = """g (float[{shape}] x) => (float[a,b,c] y) {{ {head}
    h = Reshape(t, heads)  q = Transpose<perm=[0,2,1,3]>(h)  k = Transpose<perm=[0,2,3,1]>(h)
    s = MatMul(q, k)  {mask}  p = Softmax(m)  v = MatMul(p, q)  u = Transpose<perm=[0,2,1,3]>(v)
    o = Reshape(u, merged)  {tail} }}"""
PROFILES = [models.profile(x=[(1, 1, 6), (2, 7, 6), (4, 12, 6)])]


def text(head="t = Sin(x)", mask="m = Identity(s)", tail="y = Add(o, t)", shape="n,l,6"):
    return ATTENTION.format(head=head, mask=mask, tail=tail, shape=shape)


def targets(length, batch=0):
    return {"heads": [batch, length, 2, 3], "merged": [batch, length, 6]}


def feeds(*lengths):
    return [{"x": models.random(3, length, 6)} for length in lengths]


@pytest.mark.parametrize(("length", "batch"), [(5, 0), (6, 0), (5, -1), (40, 0)])
def test_the_length_follows_the_input(length, batch):
    subject, meant = models.model(text(), **targets(length, batch)), models.parse(text(), **targets(0))
    context = assert_fires(free_traced_lengths, subject, *feeds(1, 5, 12), reference=meant, profiles=PROFILES)
    assert context.notes == {"traced": {"l": length}}
    assert all(change.correction for change in context.changes)


def test_a_length_that_the_graph_computes_is_followed():
    source = text("t = Concat<axis=1>(x, x)")
    meant, subject = models.parse(source, **targets(0)), models.model(source, **targets(10))
    assert_fires(free_traced_lengths, subject, *feeds(2, 5, 9), reference=meant, profiles=PROFILES)


@pytest.mark.parametrize(
    ("parts", "weights", "words"),
    [
        ({"tail": "[table] y = Add(o, w)"}, {"w": models.random(5, 6)}, "Add 'table' needs that length"),
        ({"tail": "[last] y = Gather<axis=1>(o, w)"}, {"w": [4]}, "Gather 'last' names position 4"),
        ({"tail": "z = ReduceSum(o, i)  y = Div(z, w)"}, {"i": [1], "w": np.float32(5)}, "computes with 5"),
    ],
)
def test_a_length_that_is_also_in_a_value_stays(parts, weights, words):
    subject = models.model(text(**parts), **targets(5), **weights)
    (warning,) = assert_untouched(free_traced_lengths, subject, profiles=PROFILES).warnings
    assert words in warning


def test_a_mask_of_the_traced_size_keeps_the_length():
    subject = models.model(text(mask="m = Add(s, w)"), w=models.random(5, 5), **targets(5))
    assert_untouched(free_traced_lengths, subject, profiles=PROFILES)


def test_attention_within_windows_stays():
    subject = models.model(text(tail="y = Neg(o)"), **targets(4, -1))
    assert_untouched(free_traced_lengths, subject, profiles=PROFILES)


def test_a_size_that_is_not_attended_over_stays():
    subject = models.model("g (float[n,l,6] x) => (y) { h = Reshape(x, heads) y = Softmax(h) }", **targets(5))
    assert_untouched(free_traced_lengths, subject, profiles=PROFILES)


@pytest.mark.parametrize(("shape", "batch"), [("n,l,6", 0), ("2,l,6", 2), ("1,l,6", 1)])
def test_other_lengths_are_right_and_listed_as_unchecked(tmp_path, shape, batch):
    config = {"profiles": [{"x": span("1x2x6", "2x7x6", "4x12x6")}]}
    result = built(tmp_path, text(shape=shape), config, **targets(5, batch))
    assert unchecked(result) == ["other sizes of 'l'"]
    assert result.report["stages"]["verify"]["reference"] == "the source ONNX"
    (feed,) = feeds(9)
    expected = models.run(models.parse(text(), **targets(0)), feed)
    np.testing.assert_allclose(outputs_of(result, **feed), expected, atol=1e-5)
