import numpy as np
import pytest

from tests.support.exact import fired
from tests.support.models import model, ops, profile, random
from tests.support.passes import assert_untouched
from trtbuild.passes.control_flow.optionals import lower_optionals
from trtbuild.passes.control_flow.sequences import lower_sequences

WEIGHTS = {
    **{f"n{value}": np.int64(value) for value in range(5)},
    "last": np.int64(-1),
    "sizes": np.array([1, 5]),
    "go": np.True_,
    "f0": np.float32(0),
}
SHAPES = [(3, 6), (4, 6), (7, 6)]
PAIR = "r = Relu(x)\n s = SequenceConstruct(x, r)\n"
ON_DATA = "top = ReduceMin<keepdims=0>(x)\n sign = Less(top, f0)\n at = Cast<to=7>(sign)\n"
CASES = {
    "concat": PAIR + "y = ConcatFromSequence<axis=1>(s)",
    "stack": PAIR + "y = ConcatFromSequence<axis=-1, new_axis=1>(s)",
    "edits": PAIR
    + """n = Neg(x)
        t = SequenceInsert(s, n, last)
        u = SequenceErase(t, n0)
        v = SequenceInsert(u, x)
        a = ConcatFromSequence<axis=0>(v)
        b = ConcatFromSequence<axis=0>(t)
        y = Sub(a, b)""",
    "length": PAIR + "n = SequenceLength(s)\n at = Sub(n, n1)\n y = SequenceAt(s, at)",
    "computed position": PAIR + ON_DATA + "y = SequenceAt(s, at)",
    "uneven chunks": "s = SplitToSequence<axis=1>(x, n4)\n y = SequenceAt(s, last)",
    "sizes": "s = SplitToSequence<axis=-1>(x, sizes)\n y = SequenceAt(s, n1)",
    "unbind": "s = SplitToSequence<axis=1, keepdims=0>(x)\n y = SequenceAt(s, n2)",
    "unbind by one": "s = SplitToSequence<axis=1, keepdims=0>(x, n1)\n y = SequenceAt(s, n2)",
    "free chunks": "s = SplitToSequence(x, n2)\n y = SequenceAt(s, last)",
    "free rows": "s = SplitToSequence(x)\n y = SequenceAt(s, last)",
    "free rows joined": "s = SplitToSequence(x)\n y = ConcatFromSequence<axis=1>(s)",
    "free rows stacked": "s = SplitToSequence(x)\n y = ConcatFromSequence<axis=2, new_axis=1>(s)",
    "free vectors joined": "s = SplitToSequence<keepdims=0>(x)\n y = ConcatFromSequence<axis=0>(s)",
    "map": PAIR
    + """t = SequenceMap(s, r) <body = b (float[] p, float[] q) => (float[] o) { o = Add(p, q) }>
        y = ConcatFromSequence<axis=0>(t)""",
    "branches": PAIR
    + ON_DATA
    + """t = If(sign) <
            then_branch = a () => (seq(float[]) p) { p = SequenceInsert(s, x) },
            else_branch = b () => (seq(float[]) q) { q = SequenceInsert(s, r, n0) }>
        y = ConcatFromSequence<axis=0>(t)""",
    "through a loop": PAIR
    + """t = Loop(n4, go, s) <body = b (int64 i, bool c, seq(float[]) p) => (bool d, seq(float[]) q) {
            d = Identity(c)
            e = SequenceAt(p, i)
            f = Sin(e)
            q = SequenceInsert(p, f)
        }>
        y = ConcatFromSequence<axis=0>(t)""",
    "optional": "o = Optional(x)\n r = OptionalGetElement(o)\n y = Relu(r)",
    "optional sequence": PAIR + "o = Optional(s)\n t = OptionalGetElement(o)\n y = SequenceAt(t, n1)",
    "plain tensor": "has = OptionalHasElement(x)\n y = Where(has, x, f0)",
}


@pytest.mark.parametrize("name", CASES)
def test_sequences_and_optionals_become_tensors(name):
    opset = 18 if name == "plain tensor" else 17
    subject = model(f"g (float[N, 6] x) => (float[] y) {{ {CASES[name]} }}", opset, **WEIGHTS)
    fired(subject, *({"x": random(*shape)} for shape in SHAPES), profiles=[profile(x=SHAPES)])
    assert not [op for op in ops(subject) if "Sequence" in op or "Optional" in op]


def test_a_computed_position_among_different_shapes_stays():
    body = ON_DATA + "t = Transpose(x)\n s = SequenceConstruct(x, t)\n y = SequenceAt(s, at)"
    subject = model(f"g (float[2, 6] x) => (float[] y) {{ {body} }}", **WEIGHTS)
    assert assert_untouched(lower_sequences, subject).refused


def test_an_optional_input_stays():
    subject = model("g (optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }")
    assert assert_untouched(lower_optionals, subject).refused
