"""Samples must reach what they are meant to check."""

import numpy as np
import pytest

import trtbuild
from tests.support import models
from tests.support.builds import built, outputs_of, span, unchecked
from tests.support.passes import changing
from trtbuild.passes import table

FP16 = {"precision": "fp16"}
NUMBERS = {"gain": np.float32(500), "down": np.float32(0.001), "one": 1, "go": True}
BRANCHES = """g (float[1,{size}] x) => (float[1,{size}] y) {{ {test} [choice] y = If(c) <
    then_branch = loud () => (float[1,{size}] a) {{
        l = Mul(x, gain) p = Mul(l, l) q = Sin(x) s = Add(p, q) a = Mul(s, down) }},
    else_branch = plain () => (float[1,{size}] b) {{ b = Tanh(x) }}> }}"""
TESTS = {
    "all positive": ("m = ReduceMin<keepdims=0>(x) c = Greater(m, at)", 0.0, 0.9),
    "all negative": ("m = ReduceMax<keepdims=0>(x) c = Less(m, at)", -0.5, -0.9),
    "bright": ("m = ReduceMean<keepdims=0>(x) c = Greater(m, at)", 100.0, 200.0),
    "one value": ("m = ReduceMax<keepdims=0>(x) c = Equal(m, at)", 7.0, 7.0),
}


def assert_right(folder, result, **feed):
    for got, wanted in zip(outputs_of(result, **feed), models.run(folder / "source.onnx", feed), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("name", TESTS)
def test_a_rare_branch_is_reached_and_does_not_overflow(tmp_path, name):
    test, at, value = TESTS[name]
    result = built(tmp_path, BRANCHES.format(size=32, test=test), FP16, at=np.float32(at), **NUMBERS)
    assert unchecked(result) == []
    assert_right(tmp_path, result, x=np.full((1, 32), value, np.float32))


@pytest.mark.parametrize(
    ("size", "test", "at"),
    [
        (32, TESTS["all positive"][0], np.float32(0)),
        ("n", "all = Shape(x) n = Gather(all, one) c = Equal(n, at)", 77),
    ],
)
def test_a_fault_in_a_rare_branch_is_found(tmp_path, monkeypatch, size, test, at):
    def spoil(context, node):
        node.op = "Reciprocal"

    monkeypatch.setattr(table, "EXACT", (*table.EXACT, changing("Sin", spoil)))
    config = {"profiles": [{"x": span("1x2", "1x8", "1x900")}]} if size == "n" else {}
    with pytest.raises(trtbuild.Error, match="changed the result is sabotage"):
        built(
            tmp_path,
            BRANCHES.format(size=size, test=test),
            config,
            at=at,
            **NUMBERS | {"gain": np.float32(1)},
        )


def test_a_branch_outside_the_given_range_is_unchecked_and_stays_wide(tmp_path):
    config = FP16 | {"data": {"ranges": {"x": [-1, 1]}}}
    result = built(
        tmp_path, BRANCHES.format(size=32, test=TESTS["bright"][0]), config, at=np.float32(100), **NUMBERS
    )
    assert unchecked(result) == ["the then branch of If 'choice'"]
    assert_right(tmp_path, result, x=np.full((1, 32), 200, np.float32))


GLARE = """g (float[1,64] x) => (float[1,64] y) { a = Sub(x, at) b = Relu(a) s = Mul(b, gain) q = Mul(s, s)
    glare = Mul(q, down) %s }"""


@pytest.mark.parametrize("end", ["y = Identity(glare)", "t = Tanh(x) y = Add(glare, t)"])
def test_what_is_zero_on_the_usual_samples_is_not_narrowed_blindly(tmp_path, end):
    result = built(tmp_path, GLARE % end, FP16, at=np.float32(20), **NUMBERS | {"gain": np.float32(4)})
    assert unchecked(result) == []
    assert_right(tmp_path, result, x=np.linspace(0, 255, 64, dtype=np.float32)[None])


def test_an_output_that_never_varies_is_unchecked(tmp_path):
    config = {"data": {"ranges": {"x": [0, 1]}}}
    result = built(
        tmp_path, GLARE % "y = Add(glare, w)", config, at=np.float32(20), w=models.random(64), **NUMBERS
    )
    assert unchecked(result) == ["the output 'y'"]


def test_an_output_that_depends_on_no_value_may_be_constant(tmp_path):
    assert (
        unchecked(
            built(tmp_path, "g (float[2,3] x) => (int64[2] s, float[2,3] y) { s = Shape(x) y = Neg(x) }")
        )
        == []
    )


TIMESTEP = "g (int64[2,1] t) => (float[2,4] y) { r = Cast<to=1>(t) a = Mul(r, f) s = Sin(a) y = Tanh(s) }"
FREQUENCIES = np.float32([0.93, 0.87, 0.75, 0.65])


@pytest.mark.parametrize(
    ("ranges", "listed"), [({}, ["other values of the input 't'"]), ({"t": [0, 999]}, [])]
)
def test_a_timestep_of_999_is_right_in_fp16(tmp_path, ranges, listed):
    result = built(tmp_path, TIMESTEP, FP16 | {"data": {"ranges": ranges}}, f=FREQUENCIES)
    assert unchecked(result) == listed
    assert_right(tmp_path, result, t=np.int64([[999], [761]]))


COUNTED = """g (int64 n, float[8] x) => (float[8] y) { y = Loop(n, go, x) <
    body = b (int64 i, bool c, float[8] h) => (bool d, float[8] k) { d = Identity(c) k = Add(h, down) }> }"""


def test_a_loop_is_run_for_none_and_for_many_steps_and_stays_wide(tmp_path):
    result = built(tmp_path, COUNTED, FP16, **NUMBERS)
    samples = " ".join(result.report["stages"]["verify"]["samples"])
    assert "n at 0" in samples and "n from 750 to 1000" in samples
    assert_right(tmp_path, result, n=np.array(5000), x=3 + models.random(8))


def test_a_made_up_sample_cannot_hang_a_loop(tmp_path):
    text = """g (float[4] x) => (float[4] y) { a = Abs(x) grown = Loop(, go, a) <
        body = b (int64 i, bool c, float[4] h) => (bool d, float[4] k) {
            k = Add(h, h) m = ReduceMax<keepdims=0>(k) d = Less(m, gain) }>
        y = Sub(grown, grown) }"""
    assert unchecked(built(tmp_path, text, {"limits": {"run_time": "20s"}}, **NUMBERS)) == ["the output 'y'"]


def test_a_length_that_was_only_guessed_is_unchecked(tmp_path):
    text = "g (float[5,5] x, int64 steps) => (float[5,5] y) { y = Trilu(x, steps) }"
    assert unchecked(built(tmp_path, text)) == ["other values of the input 'steps'"]


def test_the_lengths_of_a_recurrent_layer_are_not_guessed(tmp_path):
    text = (
        "g (float[5,2,2] x, int32[2] lens) => (float[5,1,2,2] y) { y = RNN<hidden_size=2>(x, w, w, , lens) }"
    )
    assert unchecked(built(tmp_path, text, w=models.random(1, 2, 2))) == []


def test_a_fault_on_large_integers_is_not_silent(tmp_path, monkeypatch):
    def through_floats(context, node):
        edit = context.edit(node)
        edit.replace(
            node, edit.cast(edit.op("Sub", np.float32(0), edit.cast(node.inputs[0], np.float32)), np.int64)
        )

    monkeypatch.setattr(table, "EXACT", (*table.EXACT, changing("Neg", through_floats)))
    (what,) = unchecked(built(tmp_path, "g (int64[8] n) => (int64[8] y) { y = Neg(n) }"))
    assert "above 1,000" in what


@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_an_8_bit_divisor_is_never_zero(tmp_path, kind):
    result = built(tmp_path, f"g ({kind}[900] a, {kind}[900] b) => ({kind}[900] y) {{ y = Div(a, b) }}")
    assert unchecked(result) == []
