import numpy as np
import pytest

from tests.shapes.support import Witness, spelt
from tests.support.models import model, parse, profile
from trtbuild import graph, shapes
from trtbuild.profiles import Profile, Range


def ints(*values):
    return np.array(values, np.int64)


def test_a_lost_dimension_comes_back_and_stale_shapes_are_ignored():
    subject = model(
        """g (float[batch,12,12,15] x) => (float[other,?,5] y) <float[1,7] flat> {
            size = Shape(x)  first = Slice(size, zero, one)  narrow = Cast<to=6>(first)
            wanted = Concat<axis=0>(narrow, tail)  wide = Cast<to=7>(wanted)
            flat = Relu(x)  y = Reshape(flat, wide) }""",
        zero=ints(0), one=ints(1), tail=np.int32([-1, 5]),
    )  # fmt: skip
    shapes.annotate(subject, shapes.infer(subject))
    written = graph.to_proto(subject).graph
    declared = {
        info.name: [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]
        for info in (*written.value_info, *written.output)
    }
    assert declared["y"] == ["batch", 432, 5]
    assert declared["flat"] == ["batch", 12, 12, 15]


@pytest.mark.parametrize(("whole", "expected"), [(2**31 - 1, "n"), (2, None)])
def test_a_size_that_is_padded_and_cropped_again_comes_back(whole, expected):
    """As tf2onnx writes a dilated convolution. With a wrong end for "crop nothing", it is not the size."""
    subject = model(
        """g (float[n] x) => (y) {
            size = Shape(x)  minus = Neg(size)  extra = Mod(minus, three)  pads = Concat<axis=0>(zero, extra)
            padded = Pad(x, pads)  none = Equal(extra, zero)  back = Neg(extra)
            end = Where(none, whole, back)  y = Slice(padded, zero, end) }""",
        zero=ints(0), three=ints(3), whole=ints(whole),
    )  # fmt: skip
    profiles = [profile(x=[(4,), (50,), (9000,)])]
    (size,) = spelt(subject, profiles)
    assert size == expected if expected else size != "n"
    witness = Witness(subject, profiles)
    assert all(witness.check({"x": (n,)}) for n in range(4, 12))


def test_placeholders_are_not_one_size():
    proto = parse("g (float[a,b,c,d,?] x) => (y) { y = Relu(x) }")
    for dim, name in zip(
        proto.graph.input[0].type.tensor_type.shape.dim, ["?", "?", "2*n + 1", "in"], strict=False
    ):
        dim.dim_param = name
    assert spelt(graph.from_proto(proto)) == ["x_dim0", "x_dim1", "n_2_n_1", "n_in", "x_dim4"]


def test_a_slice_is_simplified_by_the_profile():
    subject = model("g (float[n] x) => (y) { y = Slice(x, start, end) }", start=ints(0), end=ints(512))
    assert spelt(subject) == ["min(n, 512)"]
    assert spelt(subject, [profile(x=[(1,), (8,), (512,)])]) == ["n"]
    assert spelt(subject, [profile(x=[(1,), (8,), (512,)]), profile(x=(600,))]) == ["min(n, 512)"]
    analysis = shapes.infer(subject)
    assert analysis.bounds(analysis.shape(subject.graph.outputs[0])[0]) == (1, 512)
    assert analysis.bounds(analysis.shape(subject.graph.inputs[0])[0] // 2) == (0, None)


def test_a_size_that_may_be_one_broadcasts():
    subject = model("g (float[a] x, float[b] z) => (y) { y = Add(x, z) }")
    witness = Witness(subject, [profile(x=[(0,), (2,), (4,)], z=[(0,), (2,), (4,)])])
    ran = {(a, b) for a in range(5) for b in range(5) if witness.check({"x": (a,), "z": (b,)})}
    assert ran == {(a, b) for a in range(5) for b in range(5) if a == b or 1 in (a, b)}


@pytest.mark.parametrize("scale", [0.7, 0.6, 1 / 3, 1.1, 1.5, 2.2])
def test_resize_scales_round_as_float32_does(scale):
    subject = model("g (float[1,n] x) => (y) { y = Resize(x, , scales) }", scales=np.float32([1, scale]))
    witness = Witness(subject, [profile(x=[(1, 4), (1, 8), (1, 700)])])
    assert all(witness.check({"x": (1, n)}) for n in range(4, 701))


def test_scales_made_by_division_keep_their_error():
    subject = model(
        """g (float[h,w] x) => (y) {
            old = Shape(x)  swapped = Gather(old, order)  new = Div(swapped, two)
            a = Cast<to=1>(new)  b = Cast<to=1>(old)  scales = Div(a, b)  y = Resize(x, , scales) }""",
        order=ints(1, 0), two=ints(2),
    )  # fmt: skip
    profiles = [profile(x=[(320, 320), (640, 640), (1200, 1200)])]
    assert Witness(subject, profiles).check({"x": (895, 489)})
    assert [shapes.evaluate(dim, {"h": 895, "w": 489}) for dim in spelt(subject, profiles)] == [243, 447]


def test_a_detectors_resize_to_a_shortest_side():
    subject = model(
        """g (float[h,w] x) => (y) {
            size = Shape(x)  real = Cast<to=1>(size)  short = ReduceMin(real)  long = ReduceMax(real)
            a = Div(least, short)  b = Div(most, long)  scale = Min(a, b)  scaled = Mul(real, scale)
            down = Floor(scaled)  sizes = Cast<to=7>(down)  y = Resize(x, , , sizes) }""",
        least=np.float32(80), most=np.float32(133),
    )  # fmt: skip
    witness = Witness(subject, [profile(x=[(20, 20), (40, 40), (300, 300)])])
    assert None not in witness.analysis.shape(subject.graph.outputs[0])
    assert all(witness.check({"x": (h, w)}) for h in range(20, 300, 23) for w in range(21, 300, 17))


def test_an_input_that_carries_a_shape():
    subject = model("g (float[n] x, int64[2] size) => (y) { y = Reshape(x, size) }")
    ranges = profile(x=[(1,), (6,), (36,)], size=(2,)).shapes
    profiles = [Profile(ranges, {"size": Range((1, 1), (2, 3), (6, 6))})]
    assert spelt(subject, profiles) == ["size_0", "size_1"]
    assert spelt(subject) == [None, None]
    witness = Witness(subject, profiles)
    assert witness.check({"x": (12,)}, {"size": ints(3, 4)})
    assert not witness.check({"x": (12,)}, {"size": ints(3, 5)})


BRANCHES = """g (float[n] x) => (y) {
    size = Size(x)  long = Greater(size, eight)
    y = If(long) <
        then_branch = a () => (pairs) {
            two = Reshape(x, halves)  pairs = ReduceMax<axes=[1], keepdims=0>(two) },
        else_branch = b () => (same) { same = Identity(x) }> }"""


def test_a_branch_makes_its_demands_only_where_it_is_taken():
    subject = model(BRANCHES, eight=np.int64(8), halves=ints(-1, 2))
    witness = Witness(subject, [profile(x=[(1,), (4,), (14,)])])
    assert [n for n in range(1, 15) if not witness.check({"x": (n,)})] == [9, 11, 13]
    assert spelt(subject) == ["n//2 if n >= 9 else n"]


def test_a_condition_that_the_profile_settles_is_constant():
    subject = model(BRANCHES, eight=np.int64(8), halves=ints(-1, 2))
    analysis = shapes.infer(subject, [profile(x=[(1,), (4,), (8,)])])
    assert analysis.constant(subject.graph.nodes[-1].inputs[0]) == np.False_
    assert not analysis.demands


def test_a_loop_keeps_what_is_invariant_and_forgets_what_is_not():
    subject = model(
        """g (float[t,n] x) => (total, grown, rows, count) {
            size = Shape(x)  steps = Gather(size, zero)  first = Slice(x, front, one)
            total, grown, count, rows = Loop(steps, , first, first, zero) <
                body = b (int64 i, bool go, float[?,?] sum, float[?,?] all, int64 k) =>
                         (bool on, float[?,?] sum2, float[?,?] all2, int64 k2, float[?,?] row) {
                    on = Identity(go)  start = Unsqueeze(i, front)  end = Add(start, one)
                    row = Slice(x, start, end)  sum2 = Add(sum, row)
                    all2 = Concat<axis=0>(all, row)  k2 = Add(k, i) }> }""",
        zero=np.int64(0), front=ints(0), one=ints(1),
    )  # fmt: skip
    witness = Witness(subject, [profile(x=[(1, 1), (2, 2), (9, 9)])])
    found = [str(witness.analysis.shape(output)) for output in subject.graph.outputs]
    assert found == ["(1, n)", "(None, n)", "(t, 1, n)", "()"]
    assert witness.analysis.constant(subject.graph.nodes[-1].bodies[0].inputs[-1]) is None
    assert not witness.analysis.unproved
    assert all(witness.check({"x": (t, 3)}) for t in (1, 2, 7))


def test_a_size_that_changes_only_after_some_iterations_is_unknown():
    subject = model(
        """g (float[2] x, int64 steps) => (a, b) {
            a, b = Loop(steps, , x, x) <body = s (int64 i, bool go, float[?] p, float[?] q) =>
                (bool on, float[?] p2, float[?] q2) {
                    on = Identity(go)  p2 = Identity(q)  q2 = Concat<axis=0>(q, x) }> }"""
    )
    assert spelt(subject) == [None]


def test_lists_of_tensors_are_followed():
    subject = model(
        """g (float[n,6] x) => (y) {
            parts = SplitToSequence<axis=1>(x, two)  last = SequenceAt(parts, two)
            more = SequenceInsert(parts, last)  y = ConcatFromSequence<axis=0, new_axis=1>(more) }""",
        two=np.int64(2),
    )
    assert spelt(subject) == [4, "n", 2]
    assert Witness(subject, [profile(x=[(1, 6), (2, 6), (4, 6)])]).check({"x": (3, 6)})


def test_positions_made_from_sizes_must_fit_what_they_index():
    subject = model(
        """g (float[a,n] x, float[b,m] mask) => (y) {
            size = Shape(x)  rows = Gather(size, zero)  columns = Gather(size, one)
            r = Range(zero, rows, one)  c = Range(zero, columns, one)  r2 = Unsqueeze(r, second)
            r3 = Expand(r2, size)  c3 = Expand(c, size)  r4 = Unsqueeze(r3, last)  c4 = Unsqueeze(c3, last)
            where = Concat<axis=-1>(r4, c4)  y = GatherND(mask, where) }""",
        zero=np.int64(0), one=np.int64(1), second=ints(1), last=ints(-1),
    )  # fmt: skip
    span = [(1, 1), (2, 2), (4, 4)]
    witness = Witness(subject, [profile(x=span, mask=span)])
    assert witness.check({"x": (2, 3), "mask": (3, 3)})
    assert not witness.check({"x": (3, 3), "mask": (2, 3)})
    assert not witness.check({"x": (3, 4), "mask": (3, 3)})


def test_sizes_from_the_data_stay_unknown():
    subject = model("g (float[n,3] x) => (y) { found = NonZero(x)  y = Add(found, found) }")
    assert spelt(subject) == [2, None]
    assert not shapes.infer(subject).unproved


@pytest.mark.parametrize("rows", ["n", 2])
def test_an_unknown_operator_gives_no_sizes_and_is_not_proved(rows):
    subject = model(f"g (float[{rows},3] x) => (float[n,3] y) {{ y = my.Thing(x) }}")
    analysis = shapes.infer(subject)
    assert spelt(subject) == [None, None]
    assert analysis.dtype(subject.graph.outputs[0]) == np.float32
    assert analysis.unproved == ["Thing 'Thing_0' has no shape rule"]


def test_onnx_fills_in_for_an_operator_without_a_rule():
    proto = parse("g (float[n,3] x) => (y) { y = ai.onnx.ml.Binarizer(x) }")
    assert spelt(graph.from_proto(proto)) == [None, 3]


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Concat<axis=7>(x, x)",
        "y = Conv(x)",
        "y = Transpose<perm=[5,1]>(x)",
        "y = Cast<to=999>(x)",
        "y = Add(x, missing)",
        "y = MaxPool<kernel_shape=[2], strides=[0]>(x)",
        'y = Flatten<axis="one">(x)',
        "y = Reshape(x, x)",
        "y = If(x)",
        "a = Relu(y)  y = Relu(a)",
    ],
)
def test_a_broken_node_is_no_error(nodes):
    subject = graph.from_proto(parse(f"g (float[n,3,w] x) => (y) {{ {nodes} }}"), lenient=True)
    assert spelt(subject) is None


def test_expressions_stay_short_in_a_deep_network():
    blocks = " ".join(
        f"d{i} = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1]>(x{i})"
        f" u{i} = Resize(d{i}, , double)  x{i + 1} = Add(u{i}, x{i})"
        for i in range(200)
    )
    subject = model(f"g (float[1,1,n] x0) => (x200) {{ {blocks} }}", double=np.float32([1, 1, 2]))
    profiles = [profile(x0=[(1, 1, 8), (1, 1, 8), (1, 1, 64)])]
    assert spelt(subject, profiles) == [1, 1, "n"]
    assert [demand.text for demand in shapes.infer(subject, profiles).demands] == ["n % 2 == 0"]


def test_an_expression_that_cannot_stay_short_is_given_up():
    blocks = " ".join(
        f"a{i} = Div(s{i}, three)  b{i} = Mod(s{i}, seven)  c{i} = Mul(a{i}, b{i}) s{i + 1} = Max(c{i}, a{i})"
        for i in range(60)
    )
    text = f"g (float[n] x) => (y) {{ s0 = Shape(x)  {blocks}  y = ConstantOfShape(s60) }}"
    assert spelt(model(text, three=ints(3), seven=ints(7))) == [None]


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("most", ["", "steps"])
def test_a_while_loop_that_counts_has_a_known_length(stride, most):
    subject = model(
        """g (float[t,n] x) => (end, rows) {
            size = Shape(x)  steps = Gather(size, zero)  begin = Less(zero, steps)
            end, rows = Loop(, begin, zero) <body = b (int64 i, bool go, int64 k) => (bool on, k2, row) {
                row = Gather(x, k)  k2 = Add(k, stride)  a = Cast<to=1>(k2)  b = Cast<to=1>(steps)
                on = Less(a, b) }> }""".replace("Loop(", f"Loop({most}"),
        zero=np.int64(0), stride=np.int64(stride),
    )  # fmt: skip
    witness = Witness(subject, [profile(x=[(1, 1), (2, 2), (9, 9)])])
    assert (
        str(witness.analysis.shape(subject.graph.outputs[1])) == {1: "(t, n)", 3: "((t + 2)//3, n)"}[stride]
    )
    assert all(witness.check({"x": (t, 3)}) for t in range(1, 10))


def test_deeply_nested_loops_are_quick():
    body = "y0 = Concat<axis=0>(x0, x0)"
    for level in range(20):
        inner = f"b (int64 i{level}, bool c{level}, float[?] x{level}) => (bool c{level}, float[?] y{level})"
        body = f"y{level + 1} = Loop(count, , x{level + 1}) <body = {inner} {{ {body} }}>"
    subject = model(f"g (float[n] x20, int64 count) => (y20) {{ {body} }}")
    assert spelt(subject) in (None, [None])
