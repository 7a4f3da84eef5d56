"""A fixed batch that the model squeezes away, or lays end to end with others."""

import itertools

import numpy as np
import pytest

from tests.support import models
from tests.support.builds import built, outputs_of, span, unchecked
from tests.support.passes import apply, context_for
from trtbuild import Error
from trtbuild.passes.batch import free_batch
from trtbuild.passes.explicit_batch import explicit_batch

NUMBERS = {
    "v0": [0], "v1": [1], "v2": [2], "last": [-1], "far": [2**62], "n0": 0, "n1": 1,
    "w": models.random(6, 6), "row": models.random(6), "rows": models.random(4, 6, seed=1),
    "kernel": models.random(4, 4, 1), "step": np.float32([0.1, 0.2, 0.3, 0.4]), "zero": np.zeros(4, np.int8),
}  # fmt: skip


def source(nodes, size, opset=17, length=4, **given):
    text = f"g (float[{size},{length},6] x) => (float[] y) {{ {nodes} }}"
    return models.model(text, opset, **NUMBERS | given)


def assert_equals_separate_runs(nodes, size, length=4, **given):
    x, original = models.random(6, 4, 6), source(nodes, size, length=length, **given)
    expected = np.concatenate([models.run(original, {"x": part})[0] for part in np.split(x, 6 // size)])
    context = freed(source(nodes, size, length=length, **given), 4 if length == 4 else 2)
    for count in (1, 3, 6):
        (got,) = models.run(context.model, {"x": x[:count]})
        np.testing.assert_allclose(got, expected[:count], atol=1e-5, rtol=1e-5, strict=True)
    context.memory.batch_is_settled = False
    assert not apply(free_batch, context)
    return context.model


def freed(model, shortest=4):
    context = context_for(model, [models.profile(x=[(1, shortest, 6), (3, 4, 6), (8, 4, 6)])])
    apply(explicit_batch, context)
    assert apply(free_batch, context)
    return context


def joined(size):
    both, whole = "n = Neg(x) j = Concat<axis=0>(x, n) c = Conv(j, kernel) s = Softmax(c)", [size]
    pair = f"{both} {{}} y = Sub(a, b)".format
    return {
        "equal parts": (pair("a, b = Split(s)"), {}),
        "given parts": (pair("a, b = Split(s, parts)"), {"parts": [size, size]}),
        "slices": (pair("a = Slice(s, v0, half) b = Slice(s, half, far)"), {"half": whole}),
        "from the end": (
            pair("a = Slice(s, first, half) b = Slice(s, half, end)"),
            {"first": np.int32([-2 * size]), "half": np.int32([-size]), "end": np.int32([2 * size])},
        ),
        "a chunk": (
            pair("d = Shape(s) e = Gather(d, v0) h = Div(e, v2) a = Slice(s, v0, h) b = Slice(s, h, e)"),
            {},
        ),
        "a new axis": (
            f"{both} r = Reshape(s, t) y = ReduceMean<axes=[0], keepdims=0>(r)",
            {"t": [2, size, 24]},
        ),
        "repeated": ("j = Tile(x, t) s = Sin(j) a, b, c = Split(s) y = Sum(a, b, c)", {"t": [3, 1, 1]}),
        "with a constant": (
            "j = Concat<axis=0>(idle, x, x) s = Conv(j, kernel) a, r = Split(s, parts) b, c = Split(r) "
            "y = Sum(a, b, c)",
            {"idle": np.tile(models.random(1, 4, 6), (size, 1, 1)), "parts": [size, 2 * size]},
        ),
    }


@pytest.mark.parametrize(("case", "size"), [*itertools.product(joined(1), [1, 2])])
def test_batches_that_are_laid_end_to_end_are_parted_again(case, size):
    nodes, given = joined(size)[case]
    assert "Unsqueeze" not in models.ops(assert_equals_separate_runs(nodes, size, **given))


SQUEEZED = {
    "attention": "t = Transpose(q) s = MatMul(q, t) p = Softmax(s) r = MatMul(p, q)",
    "along the rows": "m = ReduceMean<axes=[0]>(q) c = Sub(q, m) s = Softmax<axis=0>(c) r = CumSum(s, n0)",
    "a scalar": "m = ReduceMax<keepdims=0>(q) n = ReduceL2<keepdims=0>(m) r = Div(q, n)",
    "vectors": "v = MatMul(q, row) u = MatMul(v, q) k = MatMul(w, u) d = MatMul(row, k) r = Mul(u, d)",
    "picked": "a = Gather(q, n1) b = Slice(q, v1, last) c, i = TopK<axis=0>(b, v2) r = Add(a, c)",
    "sorted": "c, i = TopK<axis=0>(q, v2) r = GatherElements(q, i)",
    "joined": "j = Concat<axis=0>(rows, q) a, b = Split(j) r = Mul(a, b)",
    "einsum": 'r = Einsum<equation="ab,cb,ad->cd">(q, q, rows)',
    "a layer that cannot be lifted": "g = Gemm(q, w, row) r = Softmax<axis=0>(g)",
    "its shape": "d = Shape(q) f = Reshape(q, last) s = Softmax(f) n = Size(q) c = Cast<to=1>(n) "
    "m = Mul(s, c) r = Reshape(m, d)",
    "normalized": "t = Transpose(q) n = LayerNormalization(t, step) r = Clip(n)",
    "quantized": "t = QuantizeLinear<axis=0>(q, step, zero) r = DequantizeLinear<axis=0>(t, step, zero)",
    "padded": "k = Concat<axis=0>(v1, v0, v2, v1) p = Pad(q, k) t = Concat<axis=0>(v2, v1) r = Tile(p, t)",
    "a convolution": "u = Unsqueeze(q, v0) c = Conv(u, kernel) b = Gather(c, n0) r = Add(q, b)",
}
DROPS = ["q = Squeeze(x, v0)", "q = Gather(x, n0)", "d0 = Shape<start=1>(x) q = Reshape(x, d0)"]


@pytest.mark.parametrize(("drop", "case"), [*itertools.product(DROPS, SQUEEZED)])
def test_a_batch_that_is_squeezed_away_gets_its_axis_back(drop, case):
    assert_equals_separate_runs(f"{drop} {SQUEEZED[case]} y = Unsqueeze(r, v0)", 1)


@pytest.mark.parametrize("case", ["attention", "along the rows", "its shape"])
def test_so_it_does_beside_a_free_length(case):
    assert_equals_separate_runs(f"{DROPS[0]} {SQUEEZED[case]} y = Unsqueeze(r, v0)", 1, "t")


def test_so_it_does_at_an_old_opset():
    nodes = "q = Squeeze<axes=[0]>(x) a, b = Split<split=[1,3]>(q) s = Softmax<axis=0>(b) r = Add(a, s)"
    assert_equals_separate_runs(f"{nodes} y = Unsqueeze<axes=[0]>(r)", 1, opset=11)


@pytest.mark.parametrize(
    "tail",
    [
        "y = ReduceMean<axes=[0]>(c)",
        "a = Gather(c, n0) b = Gather(c, n1) d = Sub(a, b) y = Unsqueeze(d, v0)",
        "f = Reshape(c, flat) y = Softmax(f)",
    ],
)
def test_views_of_one_sample_are_combined(tail):
    nodes = f"n = Neg(x) j = Concat<axis=0>(x, n) k = Conv(j, kernel) c = Relu(k) {tail}"
    assert_equals_separate_runs(nodes, 1, flat=[1, -1])


@pytest.mark.parametrize(
    ("nodes", "size"),
    [
        ("[at] q = Squeeze(x, v0) y = Softmax<axis=0>(q)", 1),
        ("[at] q = Squeeze(x, v0) y = ReduceMax<axes=[1]>(q)", 1),
        ("[at] j = Concat<axis=0>(x, x) y = Conv(j, kernel)", 1),
        ("[at] j = Concat<axis=0>(x, x) y = Conv(j, kernel)", 2),
        ("[at] first = Gather(x, n0) y = Sub(x, first)", 1),
        ("j = Concat<axis=0>(x, x) [at] y = Slice(j, v1, last)", 2),
        ("j = Concat<axis=0>(x, x) [at] y = ReduceMean<axes=[0]>(j)", 2),
    ],
)
def test_what_has_no_evident_meaning_for_more_samples_is_refused(nodes, size):
    with pytest.raises(Error, match=r"cannot be freed: \w+ 'at'"):
        freed(source(nodes, size))


@pytest.mark.parametrize("first", ["1", "n"])
def test_both_build_and_match_separate_runs_of_the_source(tmp_path, first):
    nodes = f"""n = Neg(x) j = Concat<axis=0>(x, n) c = Conv(j, kernel) a, b = Split(c, parts) m = Max(a, b)
        q = Squeeze(m, v0) {SQUEEZED["attention"]} y = Unsqueeze(r, v0)"""
    text, config = f"g (float[{first},4,6] x) => (float[] y) {{ {nodes} }}", span("1x4x6", "2x4x6", "5x4x6")
    result = built(tmp_path, text, {"profiles": [{"x": config}]}, until="engine", parts=[1, 1], **NUMBERS)
    assert not unchecked(result)
    assert outputs_of(result, x=models.random(5, 4, 6))[0].shape == (5, 4, 6)
