import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.exact import assert_builds, exact, fired
from tests.support.models import model, ops, parse, profile, random
from tests.support.passes import assert_fires, assert_untouched
from trtbuild.passes.control_flow.counter_slices import gather_counter_slices
from trtbuild.passes.control_flow.trip_counts import count_loops
from trtbuild.passes.control_flow.unrolling import unroll_short_loops

WEIGHTS = {
    **{f"n{value}": np.int64(value) for value in (0, 1, 2, 3, 5, 40, 1000)},
    **{f"v{value}": np.array([value]) for value in (0, 1, 2, 3)},
    "most": np.int64(np.iinfo(np.int64).max),
    "far": np.array([10**9]),
    "go": np.True_,
    "f0": np.float32(0),
    "f1": np.float32(0.9),
}
SHORT, LONG = [(1, 2), (2, 5), (3, 12)], [(1, 2), (2, 9), (3, 900)]
FEEDS = [{"x": random(*shape)} for shape in SHORT]


def loop(count, body, *, before="", start="x", state="float[] h", results="float[] g", outputs="y", go="go"):
    """A Loop over `x` [N, W], whose width is `w`. A body that does not set `more` runs `count` times."""
    more = "" if "more =" in body else "more = Identity(c)"
    returned = ", ".join(f"float[] {name}" for name in ("y", "z") if name in outputs.split(", "))
    return f"""g (float[N, W] x) => ({returned}) {{
        shape = Shape(x)
        w = Gather(shape, n1)
        {before}
        {outputs} = Loop({count}, {go}, {start}) <
          body = b (int64 i, bool c, {state}) => (bool more, {results}) {{
            {body}
            {more}
        }}>
    }}"""


def counted(count, test, *, step="Add(k, n1)", first="n0", **options):
    body = f"j = {step}\n {test}\n g = Sin(h)\n piece = Cos(h)"
    names = {"state": "int64 k, float[] h", "results": "int64 j, float[] g, float[] piece"}
    return loop(count, body, start=f"{first}, x", outputs="last, y, z", **names, **options)


def window(count, length, use, before=""):
    body = f"""
        from = Mul(i, {length})
        start = Unsqueeze(from, v0)
        end = Add(start, {length})
        part = Slice(x, start, end, v1)
        {use}
        g = Add(h, value)"""
    return loop(count, body, before=f"{before}\n sum = ReduceSum(x, v1)", start="sum")


GROWING = "piece = Sin(x)\n g = Concat<axis=1>(h, piece)"
APPENDS = """g (float[N, W] x) => (float[] y) {
    columns = SplitToSequence<axis=1, keepdims=0>(x)
    count = SequenceLength(columns)
    empty = SequenceEmpty()
    all = Loop(count, go, empty) <body = b (int64 i, bool c, seq(float[]) s) => (bool more, seq(float[]) t) {
        more = Identity(c)
        column = SequenceAt(columns, i)
        piece = Sin(column)
        t = SequenceInsert(s, piece)
    }>
    y = ConcatFromSequence<axis=1, new_axis=1>(all)
}"""
UNROLLED = {
    "trip count": loop("n3", "g = Sin(h)"),
    "no step": loop("n0", "g = Sin(h)"),
    "growing": loop("n3", "g = Concat<axis=1>(h, h)"),
    "long and growing": loop("n40", "s = Sin(h)\n g = Concat<axis=1>(s, x)"),
    "maxint": counted("most", "more = Less(j, n3)"),
    "no trip count": counted('""', "more = Greater(n3, j)"),
    "trip count first": counted("n2", "more = Less(j, n5)"),
    "doubling": counted("most", "more = Less(j, n40)", step="Mul(k, n2)", first="n1"),
    "until equal": counted("most", "same = Equal(j, n5)\n more = Not(same)"),
    "until long enough": loop(
        '""',
        "g = Concat<axis=0>(h, v3)\n s = Shape(g)\n size = Gather(s, n0)\n more = Less(size, n5)",
        start="v1",
        state="int64[] h",
        results="int64[] g",
        outputs="all",
    ).replace("()", "(int64[] all)"),
    "nested": loop(
        "n2",
        "g = Loop(i, go, h) <body = inner (int64 a, bool b, float[] p) => (bool d, float[] q) {"
        " d = Identity(b)\n q = Sin(p) }>",
    ),
}
KEPT = {
    "while": (counted("most", "more = Less(j, w)", before="first = Less(n0, w)", go="first"), "count_loops"),
    "do while": (counted("most", "more = LessOrEqual(j, w)", step="Add(k, n3)", first="n2"), "count_loops"),
    "down": (counted('""', "more = Greater(j, n0)", step="Sub(k, n2)", first="w"), "count_loops"),
    "long maxint": (counted("most", "more = Less(j, n40)"), "count_loops"),
    "appending": (loop("w", GROWING), "stack_accumulators"),
    "sequence": (APPENDS, "stack_accumulators"),
    "proved window": (
        window("half", "n2", "value = ReduceMean<axes=[1]>(part)", "half = Div(w, n2)"),
        "gather_counter_slices",
    ),
    "one column, as tf2onnx writes it": (
        loop(
            "w",
            """start = Sub(v0, i)
            end = Max(start, far)
            part = Slice(x, start, end, v1, far)
            column = Squeeze(part, v1)
            g = Add(h, column)""",
            before="sum = Gather<axis=1>(x, n0)",
            start="sum",
        ),
        "gather_counter_slices",
    ),
    "masked sum": (window("w", "n3", "e = Exp(part)\n value = ReduceSum(e, v1)"), "gather_counter_slices"),
    "masked max": (
        window("w", "n1", "value = ReduceMax(part)").replace("Add(start, n1)", "Add(start, n3)"),
        "gather_counter_slices",
    ),
}


@pytest.mark.parametrize("name", UNROLLED)
def test_a_loop_with_a_fixed_count_is_unrolled(name):
    subject = model(UNROLLED[name], **WEIGHTS)
    fired(subject, *FEEDS, profiles=[profile(x=SHORT)])
    assert "Loop" not in ops(subject)


@pytest.mark.parametrize("name", KEPT)
def test_a_loop_with_a_free_count_becomes_one_that_builds(name, tmp_path):
    text, rule = KEPT[name]
    subject = model(text, **WEIGHTS)
    assert rule in fired(subject, *FEEDS, profiles=[profile(x=LONG)])
    assert ops(subject).count("Loop") == 1
    assert_builds(tmp_path, parse(text, **WEIGHTS), x=LONG)


def test_the_profile_fixes_a_count():
    subject = model(counted("most", "more = Less(j, w)"), **WEIGHTS)
    fired(subject, {"x": random(2, 5)}, profiles=[profile(x=[(1, 5), (2, 5), (3, 5)])])
    assert ops(subject).count("Cos") == 5


@given(st.integers(-4, 8), st.integers(1, 4), st.sampled_from(["Less", "LessOrEqual"]), st.booleans())
def test_the_count_is_the_runtimes(first, step, test, tested_first):
    options = {"before": f"enter = {test}(first, w)", "go": "enter"} if tested_first else {}
    text = counted('""', f"more = {test}(j, w)", step="Add(k, step)", first="first", **options)
    subject = model(text.replace(", float[] z", ""), first=np.int64(first), step=np.int64(step), **WEIGHTS)
    assert_fires(count_loops, subject, *FEEDS, profiles=[profile(x=SHORT)])


def test_a_long_loop_that_tensorrt_takes_stays():
    assert_untouched(exact, model(loop("n1000", "g = Sin(h)"), **WEIGHTS), profiles=[profile(x=SHORT)])


def test_a_loop_with_seeded_noise_stays():
    text = loop("n3", "noise = RandomNormalLike<seed=1.0>(h)\n g = Add(h, noise)")
    assert_untouched(exact, model(text, **WEIGHTS), profiles=[profile(x=SHORT)])


def test_a_condition_on_the_data_stays():
    text = loop("n3", "g = Sin(h)\n top = ReduceMax<keepdims=0>(g)\n more = Greater(top, f0)")
    context = assert_untouched(exact, model(text, **WEIGHTS), profiles=[profile(x=SHORT)])
    assert "depends on the data" in next(iter(context.refused)).reason


ON_DATA = "top = ReduceMax<keepdims=0>(h)\n high = Greater(top, f1)\n"


@pytest.mark.parametrize(
    "text",
    [
        counted("n5", ON_DATA + "more = Identity(high)"),
        counted("most", ON_DATA + "early = Less(j, w)\n more = And(high, early)"),
        counted("n5", ON_DATA + "more = Identity(high)", go='""'),
    ],
)
def test_a_loop_that_may_stop_early_cuts_its_stacked_outputs(text, tmp_path):
    subject = model(text, **WEIGHTS)
    assert "trim_stacked_outputs" in fired(subject, *FEEDS, profiles=[profile(x=SHORT)])
    assert subject.graph.outputs[1].producer.op == "Slice"
    assert_builds(tmp_path, parse(text, **WEIGHTS), x=SHORT)


def test_a_window_that_may_leave_its_axis_stays_a_slice():
    subject = model(window("w", "n3", "value = ReduceMean<axes=[1]>(part)"), **WEIGHTS)
    context = assert_untouched(gather_counter_slices, subject, profiles=[profile(x=LONG)])
    assert "past the end" in next(iter(context.refused)).reason


def test_a_bounded_count_is_unrolled_under_guards(tmp_path):
    body = (
        "start = Unsqueeze(i, v0)\n part = Slice(x, v0, start, v1)\n s = ReduceSum(part, v1)\n g = Add(h, s)"
    )
    subject = model(loop("w", body), **WEIGHTS)
    assert "unroll_refused_loops" in fired(subject, *FEEDS, profiles=[profile(x=SHORT)])
    assert ops(subject).count("If") == 10
    assert_builds(tmp_path, parse(loop("w", body), **WEIGHTS), x=SHORT)


def test_values_that_never_change_or_that_nothing_reads_are_not_carried():
    names = {
        "state": "float[] h, float[] same, float[] idle",
        "results": "float[] g, float[] still, float[] more_idle",
    }
    body = "g = Add(h, same)\n still = Identity(same)\n more_idle = Sin(idle)"
    subject = model(loop("w", body, start="x, x, x", outputs="y, z, unused", **names), **WEIGHTS)
    assert "simplify_loops" in fired(subject, *FEEDS, profiles=[profile(x=LONG)])
    assert [len(node.outputs) for node in subject.graph.nodes if node.op == "Loop"] == [1]


SCAN = """g (float[N, W] x, float[N] start) => (float[] y, float[] z) {
    y, z = Scan(start, x) <
        num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[N] h, float[N] column) => (float[N] g, float[N] piece) {
            g = Add(h, column)
            piece = Sin(g)
        }>
}"""


def test_a_short_scan_is_unrolled_and_a_long_one_is_not():
    feed = {"x": random(2, 5), "start": random(2)}
    assert_fires(unroll_short_loops, model(SCAN), feed, profiles=[profile(x=(2, 5), start=(2,))])
    assert_untouched(unroll_short_loops, model(SCAN), profiles=[profile(x=(2, 500), start=(2,))])
