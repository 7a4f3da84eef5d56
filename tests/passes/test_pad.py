import random as chance

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtbuild
from tests.shapes.random_graphs import RandomGraph
from tests.support.models import model, ops, profile, random, run
from tests.support.passes import apply, assert_fires, assert_untouched, context_for
from trtbuild import engine, graph, shapes
from trtbuild.errors import ConfigError
from trtbuild.passes.pad import pad
from trtbuild.profiles import Point

POOL = "MaxPool<kernel_shape=[{0},{0}], strides=[{0},{0}], ceil_mode=1>"


def network(tail="y = Identity(both)", head="image = Identity(x)", dtype="float", opset=17, **weights):
    """Runs where the sides are a multiple of 8, or one below."""
    return model(
        f"""g ({dtype}[n,1,h,w] x) => (float y) {{ {head}
            fine = {POOL.format(2)}(image)  coarse = {POOL.format(4)}(fine)
            up = Resize(coarse, none, scales)  both = Concat<axis=1>(up, fine)  {tail} }}""",
        opset, scales=np.float32([1, 1, 4, 4]), none=np.float32([]), **weights,
    )  # fmt: skip


def sides(low, high):
    return [profile(x=[(1, 1, low, low), (1, 1, low, low), (2, 1, high, high)])]


def padded(subject, profiles):
    context = context_for(subject, profiles, pad=True)
    assert apply(pad, context)
    shapes.annotate(subject, context.shapes)
    proof = shapes.prove(subject, context.shapes, profiles, strict=True)
    return context, proof


def reference(subject):
    shapes.annotate(subject, shapes.infer(subject))
    return graph.to_proto(subject, inline=True)


def test_sizes_that_ran_give_the_same_results():
    feeds = [{"x": random(2, 1, h, w)} for h, w in [(8, 15), (23, 16), (24, 24)]]
    subject = network()
    subject.graph.outputs[0].shape = None
    assert_fires(pad, subject, *feeds, profiles=sides(3, 30), pad=True, atol=0)


@pytest.mark.parametrize("opset", [11, 17])
def test_every_size_runs_and_matches_padding_by_hand(opset):
    subject, source = network(opset=opset), reference(network(opset=opset))
    context, proof = padded(subject, sides(1, 26))
    assert proof.outcome.summary == "every size in the profile runs"
    assert subject.graph.outputs[0].shape == ["n", 2, "(h + 1)//2", "(w + 1)//2"]
    unpadded = shapes.Accepted.from_json(context.notes["pad"])
    for h in range(1, 27):
        x = random(1, 1, h, 27 - h)
        valid = unpadded.round_up(Point({"x": x.shape})).shapes["x"]
        assert valid[2] == next(side for side in range(h, 40) if side % 8 in (0, 7))
        (whole,) = run(
            source, {"x": np.pad(x, [(0, new - old) for new, old in zip(valid, x.shape, strict=True)])}
        )
        np.testing.assert_array_equal(run(subject, {"x": x})[0], whole[:, :, : (h + 1) // 2, : (28 - h) // 2])


def test_nothing_is_done_unless_asked_and_needed():
    assert_untouched(pad, network(), profiles=sides(3, 30))
    assert_untouched(pad, network(), profiles=sides(15, 16), pad=True)


def test_a_profile_of_one_invalid_size():
    subject = network()
    padded(subject, [profile(x=(1, 1, 10, 16))])
    assert run(subject, {"x": random(1, 1, 10, 16)})[0].shape == (1, 2, 5, 8)


def test_an_output_without_spatial_axes_is_not_cropped():
    subject = network("y = GlobalMaxPool(both)")
    padded(subject, sides(3, 30))
    assert "Slice" not in ops(subject)


def test_an_output_that_other_nodes_read_is_cropped_only_as_an_output():
    subject = network("y = Concat<axis=1>(both, up)")
    subject.graph.outputs.append(subject.graph.outputs[0].producer.inputs[0])
    padded(subject, sides(3, 30))
    assert [out.shape for out in run(subject, {"x": random(1, 1, 9, 3)})] == [(1, 3, 5, 2), (1, 2, 5, 2)]


def test_a_short_input_is_padded_to_the_kernel():
    subject = model("g (float[1,1,t] x) => (y) { y = MaxPool<kernel_shape=[10], strides=[5]>(x) }")
    padded(subject, [profile(x=[(1, 1, 1), (1, 1, 1), (1, 1, 40)])])
    assert [run(subject, {"x": random(1, 1, t)})[0].shape[2] for t in (1, 9, 10, 14, 15)] == [1, 1, 1, 1, 2]


def test_inputs_that_must_agree_are_padded_alike():
    subject = model(
        """g (int64[a] ids, bool[b] mask) => (y) {
            kept = Where(mask, ids, zero)  blocks = Reshape(kept, fours)  y = Reshape(blocks, flat) }""",
        zero=np.int64(0), fours=np.array([-1, 4]), flat=np.array([-1]),
    )  # fmt: skip
    span = [(2,), (5,), (11,)]
    _, proof = padded(subject, [profile(ids=span, mask=span)])
    assert proof.accepted.accepts({"ids": (5,), "mask": (5,)})
    assert not proof.accepted.accepts({"ids": (5,), "mask": (6,)})
    assert run(subject, {"ids": np.arange(5), "mask": np.ones(5, bool)})[0].tolist() == [0, 1, 2, 3, 4]


def test_rows_that_are_flattened_and_restored_can_be_cropped():
    subject = network(
        "size = Shape(both)  flat = Reshape(both, rows)  y = Reshape(flat, size)", rows=[0, 2, -1]
    )
    padded(subject, sides(3, 30))
    assert run(subject, {"x": random(1, 1, 9, 3)})[0].shape == (1, 2, 5, 2)


def flat(x):
    return x.reshape(*x.shape[:2], -1)


HEADS = "a = Reshape(both, rows)  two = Concat<axis=1>(coarse, coarse)  b = Reshape(two, rows)"
BY_CELL = "p = Transpose<perm=[0,2,3,1]>(both)  a = Flatten(p)  b = Flatten(coarse)  j = Concat<axis=1>(a, b)"
# Each with what it makes of a fine and a coarse grid.
LISTS = {
    "one grid": ("y = Reshape(both, rows)", lambda both, _: flat(both)),
    "two heads": (
        f"{HEADS}  j = Concat<axis=2>(a, b)  s = Slice(j, one, far, one)  t = Neg(s) "
        "y = Transpose<perm=[0,2,1]>(t)",
        lambda both, coarse: -np.concatenate([flat(both)[:, 1:], flat(coarse)], 2).transpose(0, 2, 1),
    ),
    "channels within and around the cells": (
        f"{BY_CELL}  c = Flatten(both)  y = Concat<axis=-1>(j, c)",
        lambda both, coarse: np.concatenate(
            [x.reshape(len(x), -1) for x in (both.transpose(0, 2, 3, 1), coarse, both)], 1
        ),
    ),
    "parted again": (
        "p = Transpose<perm=[0,2,3,1]>(both)  a = Flatten(p)  j = Concat<axis=1>(a, a) y = Reshape(j, pairs)",
        lambda both, _: np.tile(flat(both).transpose(0, 2, 1), (1, 2, 1)),
    ),
}
LISTING = {"rows": [0, 2, -1], "pairs": [0, -1, 2], "one": [1], "far": [2**62]}


@pytest.mark.parametrize(("name", "opset"), [*((name, 17) for name in LISTS), ("two heads", 11)])
def test_a_list_of_grids_keeps_the_cells_of_the_real_input(name, opset):
    tail, listed = LISTS[name]
    subject, grids = network(tail, opset=opset, **LISTING), network(opset=opset)
    grids.graph.outputs.append(next(n for n in grids.graph.nodes if n.op == "Resize").inputs[0])
    padded(grids, sides(1, 26))
    _, proof = padded(subject, sides(1, 26))
    assert proof.outcome.summary == "every size in the profile runs"
    for x in (random(2, 1, h, w) for h, w in [(1, 26), (9, 3), (16, 23), (18, 11)]):
        np.testing.assert_array_equal(run(subject, {"x": x})[0], listed(*run(grids, {"x": x})), strict=True)


@pytest.mark.parametrize(
    ("tail", "listed"),
    [("y = Flatten(t)", lambda t: t.reshape(1, -1)), ("y = Concat<axis=2>(t, t)", lambda t: np.tile(t, 2))],
)
def test_groups_that_were_joined_again_are_no_cells(tail, listed):
    subject = model(
        f"""g (float[1,2,w] x) => (float y) {{
            size = Shape(x)  a = Reshape(x, threes)  b = Cos(a)  t = Reshape(b, size)  {tail} }}""",
        threes=[0, 0, -1, 3],
    )
    padded(subject, [profile(x=[(1, 2, 3), (1, 2, 6), (1, 2, 12)])])
    for x in (random(1, 2, width) for width in (6, 7, 8)):
        np.testing.assert_allclose(run(subject, {"x": x})[0], listed(np.cos(x)), atol=1e-6)


@pytest.mark.parametrize(
    "tail",
    [
        "t = Transpose<perm=[0,1,3,2]>(both)  a = Reshape(both, rows)  b = Reshape(t, rows)  y = Add(a, b)",
        "a = Reshape(both, rows)  y = Slice(a, one, far, last)",
        "a = Reshape(both, rows)  t = ReduceMax<axes=[2]>(a)  y = Concat<axis=2>(a, t)",
    ],
)
def test_a_list_whose_cells_cannot_be_followed_is_refused(tail):
    with pytest.raises(ConfigError, match="output 'y'"):
        pad(context_for(network(tail, last=[-1], **LISTING), sides(3, 30), pad=True))


def test_a_bound_follows_the_padded_sizes_and_not_the_room_for_them(tmp_path):
    subject = model(
        """g (float[1,w] x) => (int64 y) { a = Reshape(x, threes)  y = NonZero(a) }""", threes=[0, -1, 3]
    )
    graph.save(subject, tmp_path / "m.onnx")
    sizes = [{"x": {"min": [1, 3], "opt": [1, 6], "max": [1, 11]}}]
    config = {"model": str(tmp_path / "m.onnx"), "profiles": sizes, "pad": True}
    result = trtbuild.build(config, tmp_path / "out", until="engine")
    assert result.report["outputs"][0]["shape"] == [3, 12]
    assert result.accepts({"x": (1, 11)})


def test_a_list_of_grids_is_verified_and_builds(tmp_path):
    graph.save(network(LISTS["two heads"][0], **LISTING), tmp_path / "source.onnx")
    profiles = [{"x": {"min": "1x1x3x5", "opt": "1x1x18x11", "max": "2x1x30x27"}}]
    config = {"model": str(tmp_path / "source.onnx"), "profiles": profiles, "pad": True, "benchmark": False}
    stages = trtbuild.build(config, tmp_path / "out", strict=True).report["stages"]
    assert stages["verify"]["corrections"] == ["pad: checked against the source on zero-padded inputs"]
    assert "y" in stages["verify"]["padding"]["outputs"]


@pytest.mark.parametrize(
    ("tail", "words"),
    [
        (
            "[rows] f = Flatten<axis=2>(both)  y = CumSum(f, last)",
            "after Flatten 'rows', the padding is not at the end",
        ),
        ("[twice] y = Concat<axis=3>(both, both)", "after Concat 'twice'"),
        ("[flip] y = Slice(both, last, front, last, last)", "after Slice 'flip'"),
        ("odd = my.Op(both)  y = Relu(odd)", "the shape of the output 'y' is not known"),
        ("y = Gather<axis=3>(both, far)  z = Concat<axis=2>(both, fixed)", "no larger size runs"),
    ],
)
def test_what_cannot_be_done_is_refused(tail, words):
    subject = network(tail, last=[-1], front=[-(2**62)], far=[0], fixed=np.ones((1, 2, 1, 8), np.float32))
    before = ops(subject)
    with pytest.raises(ConfigError, match=words) as caught:
        pad(context_for(subject, [profile(x=[(1, 1, 16, 3), (1, 1, 16, 16), (1, 1, 16, 30)])], pad=True))
    assert caught.value.key == ("pad",)
    assert ops(subject) == before


def test_sizes_that_are_tied_together_are_refused():
    subject = model("g (float[h,w] x) => (y) { y = Reshape(x, sevens) }", sevens=[-1, 7])
    with pytest.raises(ConfigError, match="ties h and w together"):
        pad(context_for(subject, [profile(x=[(1, 1), (7, 7), (20, 20)])], pad=True))


@pytest.mark.parametrize(
    ("dtype", "head"), [("float", "image = Relu(x)"), ("uint8", "image = Cast<to=1>(x)")]
)
def test_the_padded_graph_builds(tmp_path, dtype, head):
    subject, profiles = network(head=head, dtype=dtype), sides(3, 30)
    context, _ = padded(subject, profiles)
    graph.save(subject, tmp_path / "model.onnx")
    backend = engine.select(context.config.engine, must_build=True)
    plan = tmp_path / "model.engine"
    outcome = engine.build(tmp_path / "model.onnx", profiles, context.config.engine, backend, plan, tmp_path)
    assert plan.stat().st_size > 0
    assert not outcome.warnings


def test_a_range_too_wide_to_try_is_still_proved():
    subject = model("g (float[samples] x) => (y) { y = Reshape(x, frames) }", frames=[-1, 160])
    _, proof = padded(subject, [profile(x=[(1,), (1000,), (50_000_001,)])])
    assert proof.outcome.summary == "every size in the profile runs"
    assert run(subject, {"x": random(161)})[0].shape == (2, 160)


def test_irregular_sizes_are_padded_too():
    subject = model(
        "g (float[n] x) => (y) { rows = Reshape(x, sixes)  y = Add(rows, table) }",
        sixes=[-1, 6], table=np.ones((4, 1), np.float32),
    )  # fmt: skip
    padded(subject, [profile(x=[(1,), (6,), (24,)])])
    assert [run(subject, {"x": np.ones(n, np.float32)})[0].sum() for n in (5, 6, 7)] == [44, 48, 31]


def test_a_size_beyond_the_last_that_runs_is_refused():
    subject = model("g (float[n] x) => (y) { y = Reshape(x, whole) }", whole=[24])
    with pytest.raises(ConfigError, match="Lower the profile's max for n to 24"):
        pad(context_for(subject, [profile(x=[(1,), (6,), (30,)])], pad=True))


def check_padded(seed):
    """Whether the graph was padded."""
    rng = chance.Random(seed)
    subject = RandomGraph(rng, rng.randint(1, 4)).model
    subject.graph.outputs = subject.graph.outputs[-1:]
    graph.tidy(subject)
    profiles = [profile(x=[(1, 2, 3, 3), (1, 2, 8, 8), (2, 2, 24, 24)])]
    before, source = shapes.accepted_by(shapes.infer(subject, profiles), profiles), reference(subject)
    context = context_for(subject, profiles, pad=True)
    try:
        if before.unproved or not apply(pad, context):
            return False
    except ConfigError:
        return False
    shapes.annotate(subject, context.shapes)
    sentences = shapes.prove(subject, context.shapes, profiles, strict=True).outcome.details["sentences"]
    assert not sentences or any(" must equal " in sentence for sentence in sentences)
    for _ in range(0 if sentences else 6):
        feed = {"x": random(2, 2, rng.randint(3, 24), rng.randint(3, 24))}
        (result,) = run(subject, feed)
        if before.accepts({"x": feed["x"].shape}):
            np.testing.assert_array_equal(result, run(source, feed)[0], strict=True)
    return True


@given(st.integers(0, 1 << 32))
def test_random_graphs_are_refused_or_run_at_every_size(seed):
    check_padded(seed)


def sequence(tail, **weights):
    """Runs where the length is a multiple of 4."""
    numbers = {"zero": 0, "one": 1, "back": -1, "front": [0], "last": [-1], "axis": [1], "far": [2**62]}
    return model(
        f"""g (float[1,n] x) => (y) {{ rows = Reshape(x, fours)  bent = Cos(rows)  t = Reshape(bent, flat)
            shape = Shape(t)  size = Gather(shape, one)  places = Range(zero, size, one)  {tail} }}""",
        fours=[1, -1, 4], flat=[1, -1], before=[-(2**62)], **numbers, **weights,
    )  # fmt: skip


LENGTHS = [profile(x=[(1, 4), (1, 8), (1, 15)])]
FLIP = "Slice({}, last, before, axis, last)"
CELL = np.ones((1, 1, 1), np.float32)


@pytest.mark.parametrize(
    ("tail", "weights"),
    [
        ("[at] y = Gather<axis=1>(t, back)", {}),
        ("end = Sub(size, one)  [at] y = Gather<axis=1>(t, end)", {}),
        ("[at] a = Slice(t, last, far, axis)  b = Slice(t, front, last, axis)  y = Concat<axis=1>(a, b)", {}),
        ("a = Slice(t, axis, far, axis)  b = Slice(t, front, axis, axis)  [at] y = Concat<axis=1>(a, b)", {}),
        ("[at] y = Concat<axis=1>(t, token)", {"token": np.ones((1, 1), np.float32)}),
        ("[at] y = Pad(t, pads)", {"pads": [0, 0, 0, 1]}),
        (f"f = {FLIP.format('t')}  [at] s = Add(f, t)  y = {FLIP.format('s')}", {}),
        (f"f = {FLIP.format('t')}  [at] y = Gather<axis=1>(f, zero)", {}),
        (
            "end = Sub(size, one)  [at] flipped = Sub(end, places)  y = Gather<axis=1>(t, flipped)",
            {},
        ),
        ("earlier = Sub(places, one)  [at] y = Gather<axis=1>(t, earlier)", {}),
        ("[at] a, y = Split<axis=1>(t)", {}),
        ("k = Unsqueeze(size, front)  [at] y, i = TopK(t, k)", {}),
        ("s = Reshape(t, steps)  [at] a, y = RNN<hidden_size=1>(s, w, w)", {"steps": [-1, 1, 1], "w": CELL}),
        ("[at] y = Cast<to=1>(size)", {}),
        ("[at] y = Slice(t, axis, far, axis, two)", {"two": [2]}),
    ],
)
def test_what_goes_by_the_end_of_a_padded_axis_is_refused(tail, weights):
    with pytest.raises(ConfigError, match="'at'"):
        pad(context_for(sequence(tail, **weights), LENGTHS, pad=True))


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        ("y = Gather<axis=1>(t, zero)", lambda t: t[:, 0]),
        ("y = Slice(t, axis, last, axis)", lambda t: t[:, 1:-1]),
        ("y = Concat<axis=1>(token, t)", lambda t: np.pad(t, [(0, 0), (1, 0)], constant_values=1)),
        (f"f = {FLIP.format('t')}  s = Neg(f)  y = {FLIP.format('s')}", lambda t: -t),
        ("y = Slice(t, front, far, axis, two)", lambda t: t[:, ::2]),
        ("y = CumSum(t, one)", lambda t: t.cumsum(1)),
        ("y = Gather<axis=1>(t, places)", lambda t: t),
    ],
)
def test_what_goes_by_the_start_is_right_on_the_callers_part(tail, expected):
    subject = sequence(tail, token=np.ones((1, 1), np.float32), two=[2])
    context, _ = padded(subject, LENGTHS)
    for x in (random(1, length) for length in (5, 6, 7, 8)):
        np.testing.assert_allclose(run(subject, {"x": x})[0], expected(np.cos(x)), atol=1e-6)
    assert context.notes["pad_blends"] == {}


def test_the_node_that_lets_the_zeros_count_is_noted():
    context, _ = padded(sequence("[mean] m = ReduceMean(t)  y = Sub(t, m)"), LENGTHS)
    assert context.notes["pad_blends"] == {"y": "ReduceMean 'mean'"}
