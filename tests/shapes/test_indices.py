"""Indices that follow the sizes get an exact demand, or a bound, or leave the proof incomplete."""

import itertools
import random

import numpy as np
import pytest

from tests.shapes.random_indices import RandomIndices
from tests.shapes.support import RUN_FAILURES, Witness
from tests.shapes.sweep import Case, Sweep
from tests.support.models import profile
from trtbuild import shapes

STEPS = "x:f[n] -> k = Size(x) p = Range(#0, k, #1) "
GAPS = STEPS + "column = Unsqueeze(p, {1}) g = Sub(column, p) "
TABLE = "{1.,2.,3.,4.,5.,6.,7.,8.}"
LOOKUP = f" y = Gather({TABLE}, i)"
ONES = "x:f[n] -> s = Shape(x) ones = ConstantOfShape<value = int64[1] {1}>(s) "
BUCKETS = (
    GAPS
    + """a = Abs(g) near = Less(a, #2) f = Cast<to=1>(a) r = Div(f, #2.) l = Log(r) m = Mul(l, #1.7)
    c = Cast<to=7>(m) far = Add(c, #2) most = Min(far, #3) half = Where(near, a, most)
    ahead = Greater(g, #0) one = Cast<to=7>(ahead) side = Mul(one, #4) i = Add(half, side)"""
)


def loop(body, limit="k", inputs="x:f[n]"):
    return f"""{inputs} -> k = Size(x) y = Loop({limit}, , #0.) <body =
        b (int64 t, bool go, float sum) => (bool on, float more) {{ {body} more = Add(sum, row) }}>"""


def verdicts(text, most=12):
    sweep = Sweep(text)
    accepted = sweep.case.accepted(sweep.case.profile(1, most))
    sizes = [{"x": [n]} for n in range(1, most + 1)]
    ran = [sweep.failure(size) is None for size in sizes]
    return accepted.unproved, [accepted.accepts(size) for size in sizes], ran


@pytest.mark.parametrize(
    ("text", "longest"),
    [
        (ONES + "i = CumSum(ones, #0)" + LOOKUP, 7),
        (ONES + "i = CumSum<exclusive=1, reverse=1>(ones, #0)" + LOOKUP, 8),
        (ONES + "i = ReduceSum(ones)" + LOOKUP, 7),
        (GAPS + "i = Abs(g)" + LOOKUP, 8),
        (GAPS + "i = Add(g, #3)" + LOOKUP, 5),
        (GAPS + "i = Clip(g, #-4, #9)" + LOOKUP, 8),
        (STEPS + "i = Neg(p)" + LOOKUP, 9),
        (STEPS + "i = Mod(p, #10)" + LOOKUP, 8),
        (STEPS + "t = Mul(p, #3) i = Div(t, #2)" + LOOKUP, 6),
        (STEPS + "f = Cast<to=1>(p) t = Mul(f, #0.9) i = Cast<to=7>(t)" + LOOKUP, 9),
        (STEPS + "i = Slice(p, {0}, {-1})" + LOOKUP, 9),
        (STEPS + "d = Cast<to=7>(x) i = Concat<axis=0>(d, p)" + LOOKUP, 8),
        (STEPS + "d = Sub(p, #5) y = Div(#7, d)", 5),
        (loop(f"on = Identity(go) row = Gather({TABLE}, t)"), 8),
        (loop(f"on = Identity(go) back = Sub(k, t) row = Gather({TABLE}, back)"), 7),
        (STEPS + """ids = Unsqueeze(p, {0}) c = Unsqueeze(x, {0,1,3}) v = Tile(c, {1,1,1,2})
            turn = Unsqueeze({1.,1.,1.,1.}, {1}) y = RotaryEmbedding(v, turn, turn, ids)""", 4),
    ],
)  # fmt: skip
def test_an_exact_demand(text, longest):
    expected = [n <= longest for n in range(1, 13)]
    assert verdicts(text) == ([], expected, expected)


@pytest.mark.parametrize(
    "text",
    [
        BUCKETS + LOOKUP,
        GAPS + "c = Clip(g, #-3, #4) i = Add(c, #3)" + LOOKUP,
        GAPS + "i = Mod(g, #8)" + LOOKUP,
        STEPS + "q = Div(p, #8) w = Mul(q, #8) i = Sub(p, w)" + LOOKUP,
        GAPS + "t = Trilu(g) i = Abs(t) y = Gather(x, i)",
        STEPS + "t = Add(p, #1) over = Less(t, k) i = Where(over, t, #0) y = Gather(x, i)",
        "x:f[n] -> found = NonZero(x) i = Add(found, #0) y = Gather(x, i)",
        loop("on = Identity(go) row = Gather(x, t)"),
        loop("on = Identity(go) u = Add(t, #1) c = Less(u, k) i = Where(c, u, #0) row = Gather(x, i)"),
        STEPS
        + """c = Unsqueeze(p, {1}) own = Cast<to=9>({1,0}) i = Where(own, c, {0,2})
            wide = Unsqueeze(x, {1}) rows = Tile(wide, {1,3}) y = GatherND(rows, i)""",
        loop("on = Less(sum, #5.) row = Gather(x, t)"),
    ],
)
def test_a_bound_that_is_enough(text):
    assert verdicts(text, 40) == ([], [True] * 40, [True] * 40)


@pytest.mark.parametrize(
    "text",
    [
        STEPS + "i = BitwiseXor(p, #1)" + LOOKUP,
        STEPS + "d = Cast<to=7>(x) late = Greater(p, #2) i = Where(late, p, d)" + LOOKUP,
        GAPS + "i = Trilu<upper=0>(g)" + LOOKUP,
        STEPS + "f = Cast<to=1>(p) t = Softplus(f) i = Cast<to=7>(t)" + LOOKUP,
        loop(f"on = Less(sum, #99.) row = Gather({TABLE}, t)"),
    ],
)
def test_what_cannot_be_followed_is_not_proved(text):
    (reason,), accepted, ran = verdicts(text)
    assert reason.startswith("Gather")
    assert not all(ran)
    assert all(accepted)


def test_positions_that_are_counted_along_a_mask_are_the_datas_business():
    case = Case("mask:i[n] -> sums = CumSum(mask, #0) kept = Mul(sums, mask) i = Add(kept, #1)" + LOOKUP)
    accepted = case.accepted(case.profile(1))
    assert (accepted.unproved, accepted.conditions) == ([], [])


def test_a_long_chain_of_index_arithmetic():
    chain = " ".join(f"p{i + 1} = Abs(p{i})" for i in range(3000))
    case = Case(STEPS + f"p0 = Identity(p) {chain} i = Identity(p3000)" + LOOKUP)
    assert [str(c.holds) for c in case.accepted(case.profile(1)).conditions] == ["8 >= x_0"]


def check_indices(seed):
    """Whether the graph was proved."""
    rng = random.Random(seed)
    model = RandomIndices(rng).model
    low, high = rng.choice([(0, 6), (1, 4), (1, 11), (3, 11)])
    profiles = [profile(**{x.name: [(low,), (low,), (high,)] for x in model.graph.inputs})]
    try:
        session = Witness(model, profiles, every_tensor=False).session
    except RUN_FAILURES:  # sizes that are fixed, and clash
        return False
    accepted = shapes.accepted_by(shapes.infer(model, profiles), profiles)
    for n, m in itertools.product(range(low, high + 1), repeat=2):
        refusal = accepted.why_not({"x": (n,), "z": (m,)})
        try:
            session.run(None, {"x": np.ones(n, np.float32), "z": np.ones(m, np.float32)})
        except RUN_FAILURES as failure:
            assert refusal or accepted.unproved, f"{n} and {m} are accepted, but: {failure}"
        else:
            assert refusal is None, f"{n} and {m} run, but: {refusal}"
    return not accepted.unproved


@pytest.mark.parametrize(
    "seeds", [range(150), pytest.param(range(150, 6000), marks=pytest.mark.slow)], ids=str
)
def test_random_indices_agree_with_real_runs(seeds):
    assert sum(map(check_indices, seeds)) > len(seeds) // 2
