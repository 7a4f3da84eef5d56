import numpy as np
import pytest

from tests.support.exact import assert_builds
from tests.support.models import model, ops, parse, profile, random
from tests.support.passes import assert_fires, assert_untouched
from trtbuild.passes.control_flow.segments import reduce_segments

WEIGHTS = {"table": random(9, 3), "zero": [0], "one": [1], "end": [2**63 - 1], "first": 0, "go": True}
LOOP = """ends = Slice(offsets, one, end)  count = Size(ends)
    y = Loop(count, go) <body = b (int64 i, bool c) => (bool d, float[] v) {{
        from = Gather(offsets, i)  to = Gather(ends, i)  a = Unsqueeze(from, zero)  z = Unsqueeze(to, zero)
        part = Slice(flat, a, z, zero)  rows = Gather(table, part)  d = Identity(c)  {} }}>"""
BY_OFFSETS = "g(int64[n] flat, int64[m] offsets, float[n] w) => (float[] y) {{ " + LOOP + " }}"
BY_ROWS = (
    """g(int64[n,4] ids) => (float[] y) <int64[1] all = {{-1}}, int64 four = {{4}}> {{
    flat = Reshape(ids, all)  size = Size(ids)  steps = Range(first, size, four)  last = Shape(flat)
    offsets = Concat<axis=0>(steps, last) """
    + LOOP
    + " }}"
)
SUM = "v = ReduceSum<keepdims=0>(rows, zero)"
WEIGHTED = "s = Slice(w, a, z, zero)  u = Unsqueeze(s, one)  p = Mul(rows, u)  v = ReduceSum(p, zero)"
SIZES = {"flat": [(2,), (9,), (20,)], "offsets": [(2,), (4,), (8,)], "w": [(2,), (9,), (20,)]}


def feed(count, *offsets):
    flat = np.random.default_rng(0).integers(-9, 9, count)
    return {"flat": flat, "offsets": np.int64(offsets), "w": random(count)}


@pytest.mark.parametrize(
    "body", [SUM, WEIGHTED, *(f"v = Reduce{op}<axes=[0], keepdims=0>(rows)" for op in ("Mean", "Max", "Min"))]
)
def test_any_offsets_give_what_the_loop_gave(body):
    subject = model(BY_OFFSETS.format(body), **WEIGHTS)
    feeds = feed(20, 0, 20), feed(17, 0, 3, 3, 16, 17, 17), feed(9, 5, 2, -2, 40, -40, 1)
    assert_fires(reduce_segments, subject, *feeds, profiles=[profile(**SIZES)])
    assert "Loop" not in ops(subject)


def test_integers_are_compared_without_max_at_opset_11():
    text = BY_OFFSETS.format("v = ReduceMax<axes=[0], keepdims=0>(rows)").replace("float[]", "int32[]")
    text = text.replace("Unsqueeze(from, zero)", "Reshape(from, one)").replace(
        "Unsqueeze(to, zero)", "Reshape(to, one)"
    )
    subject = model(text, 11, **WEIGHTS | {"table": np.int32(WEIGHTS["table"] * 99)})
    assert_fires(reduce_segments, subject, feed(17, 0, 3, 16, 17), profiles=[profile(**SIZES)])


def test_a_row_outside_every_range_does_not_count():
    given = feed(9, 1, 4, 8)
    given["flat"][8], given["w"][0], given["w"][4] = 1000, np.nan, np.inf
    subject = model(BY_OFFSETS.format(WEIGHTED), **WEIGHTS)
    assert_fires(reduce_segments, subject, given, profiles=[profile(**SIZES)])


def test_bags_of_one_length_are_one_reduction():
    subject, span = model(BY_ROWS.format(SUM), **WEIGHTS), [(1, 4), (3, 4), (9, 4)]
    assert_fires(
        reduce_segments, subject, {"ids": np.arange(12).reshape(3, 4) % 9}, profiles=[profile(ids=span)]
    )
    assert ops(subject)[-2:] == ["Reshape", "ReduceSum"]


def test_it_builds(tmp_path):
    text = BY_OFFSETS.format(WEIGHTED).replace("rows = Gather(table, part)", "rows = Unsqueeze(part, one)")
    assert_builds(tmp_path, parse(text.replace("int64[n] flat", "float[n] flat"), **WEIGHTS), **SIZES)


@pytest.mark.parametrize(
    "body",
    [
        "v = ReduceSum<keepdims=0>(rows)",
        "s = Softmax<axis=0>(rows)  v = ReduceSum(s, zero)",
        "f = Cast<to=1>(i)  p = Mul(rows, f)  v = ReduceSum(p, zero)",
        WEIGHTED.replace("Slice(w, a, z", "Slice(w, z, a"),
    ],
)
def test_another_loop_is_left_alone(body):
    assert_untouched(reduce_segments, model(BY_OFFSETS.format(body), **WEIGHTS), profiles=[profile(**SIZES)])
