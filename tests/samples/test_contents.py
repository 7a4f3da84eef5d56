"""No input here has a telling name."""

import numpy as np
import pytest

from tests.support import models
from tests.support.builds import built, span, unchecked
from trtbuild import shapes
from trtbuild.config import Config
from trtbuild.config.precision import DataSection
from trtbuild.samples import contents, roles
from trtbuild.samples.sampling import Sampling
from trtbuild.samples.seeded import random_feed
from trtbuild.samples.steering import Steering

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "first": [0], "second": [1], "end": [1 << 40]}
LIST = {"x": [(8, 2), (40, 2), (90, 2)], "v": [(2,), (6,), (9,)]}
PADDED = {"x": [(2, 4, 2), (6, 40, 2), (9, 90, 2)], "v": [(2,), (6,), (9,)]}
ALIKE = {"x": [(2, 2), (40, 2), (90, 2)], "v": [(2,), (40,), (90,)]}


def counter(axis):
    which = ("zero", "one")[axis]
    return f"s = Shape(x) n = Gather(s, {which}) r = Range(zero, n, one) c = Unsqueeze(v, second)"


def prepared(nodes, sizes, kind="int64", **weights):
    x, v = (", ".join(f"{name}{axis}" for axis in range(len(sizes[name][0]))) for name in "xv")
    text = f"g (float[{x}] x, {kind}[{v}] v) => (float[?] y) {{ {nodes} }}"
    model, profile = models.model(text, **NUMBERS, **weights), models.profile(**sizes)
    analysis = shapes.infer(model, [profile])
    roles.remember(model, lambda: analysis)
    return model, profile, shapes.accepted_by(analysis, [profile])


def values(nodes, sizes, kind="int64", corner="opt", ranges=None, **weights):
    model, profile, _ = prepared(nodes, sizes, kind, **weights)
    return random_feed(model, profile.at(corner), DataSection(ranges=ranges or {}), 0)["v"]


def rises(array):
    return bool((np.diff(array) >= 0).all())


@pytest.mark.parametrize(("corner", "rows"), [("min", 3), ("max", 20)])
def test_indices_follow_the_size_of_the_input_that_they_index(corner, rows):
    sizes = {"x": [(3, 2), (5, 2), (20, 2)], "v": [(500,)] * 3}
    assert set(values("y = Gather(x, v)", sizes, corner=corner)) == set(range(rows))
    assert values("y = Gather(x, v)", sizes, corner=corner, ranges={"v": (0, 19)}).max() == rows - 1


def test_indices_that_are_shifted_on_their_way_stay_at_zero():
    assert not values("i = Add(v, one) y = Gather(x, i)", LIST).any()


SEGMENTS = """t = Less(v, count) i = Where(t, v, count) c = Unsqueeze(i, second)
    y = ScatterND<reduction = "add">(table, c, x)"""
TABLE = {"count": np.int64(5), "table": np.zeros((6, 2), np.float32)}


def test_segment_ids_rise_and_keep_out_of_a_spare_row():
    ids = values(SEGMENTS, ALIKE, **TABLE)
    assert rises(ids)
    assert set(ids) == set(range(5))


@pytest.mark.parametrize(
    "nodes",
    [
        counter(0) + " m = GreaterOrEqual(r, c) y = Cast<to = 1>(m)",
        counter(0) + " y = trtbuild.SearchSorted<right = 1>(v, r)",
        "a = Slice(v, first, second) b = Gather(v, second) y = Slice(x, a, b)",
        """s = Shape<end = 1>(x) n = Add(s, second) z = Expand(zero, n) k = Shape(v) u = Expand(one, k)
        m = ScatterElements<reduction = "add">(z, v, u) y = CumSum(m, zero)""",
    ],
)
def test_offsets_rise_from_zero_within_their_list(nodes):
    offsets = values(nodes, LIST)
    assert rises(offsets)
    assert offsets[0] == 0 < offsets[-1] <= 40


def test_a_last_offset_that_starts_no_part_ends_the_list():
    nodes = " m = Less(r, c) f = Cast<to = 1>(m) p = MatMul(f, x) y = Slice(p, second, end)"
    assert values(counter(0) + nodes, LIST)[[0, -1]].tolist() == [0, 40]


@pytest.mark.parametrize(
    "nodes",
    [
        counter(1) + " m = Less(r, c) y = Cast<to = 1>(m)",
        "y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, v)",
        """n = ReduceMax<keepdims = 0>(v) r = Range(zero, n, one) c = Unsqueeze(v, second) m = Less(r, c)
        last = Add(second, second) u = Unsqueeze(m, last) y = Where(u, x, x)""",
        "l = Sub(v, one) y = Gather<axis = 1>(x, l)",
        """s = Shape(x) k = Gather(s, one) two = Add(one, one) n = Div(k, two) r = Range(zero, n, one)
        h = Div(v, two) c = Unsqueeze(h, second) m = Less(r, c) y = Cast<to = 1>(m)""",
    ],
)
def test_lengths_fall_from_the_padded_length(nodes):
    lengths = values(nodes, PADDED)
    assert rises(lengths[::-1])
    assert lengths[0] == 40 > lengths[-1] >= 1


def test_counts_add_up_to_the_positions_that_they_share_out():
    nodes = "e = CumSum(v, zero) s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one)"
    counts = values(nodes + " y = trtbuild.SearchSorted<right = 1>(e, r)", LIST)
    assert (counts.sum(), counts.min() > 0) == (40, True)


def test_a_searched_table_is_sorted_and_what_is_sought_is_not():
    sizes = {"x": [(3, 20)] * 3, "v": [(3, 20)] * 3}
    assert rises(values("y = trtbuild.SearchSorted(v, x)", sizes, "float"))
    assert not rises(values("y = trtbuild.SearchSorted(x, v)", sizes, "float"))


@pytest.mark.parametrize("ends", [(-1, 1), (0, 1000), (-5, -4)])
def test_matrices_are_far_from_singular_within_their_range(ends):
    sizes = {"x": [(300, 4, 1)] * 3, "v": [(300, 4, 4)] * 3}
    matrices = values("y = trtbuild.Solve(v, x)", sizes, "float", ranges={"v": ends})
    assert np.linalg.cond(matrices).max() < 50
    assert ends[0] <= matrices.min() < matrices.max() <= ends[1]


def test_a_matrix_whose_cells_have_their_roots_taken_is_positive_definite():
    nodes = """a = Slice(v, origin, ones, axes) b = Slice(v, ones, twos, axes) p = Sqrt(a) d = Sub(b, p)
        y = Sqrt(d)"""
    corners = {"origin": [0, 0], "ones": [1, 1], "twos": [2, 2], "axes": [1, 2]}
    model = models.model(f"g (float[50, 2, 2] v) => (float[?] y) {{ {nodes} }}", **corners)
    roles.remember(model, lambda: shapes.infer(model))
    matrices = random_feed(model, models.profile(v=(50, 2, 2)).at("opt"), DataSection(), 0)["v"]
    np.testing.assert_array_equal(matrices, matrices.swapaxes(1, 2))
    assert np.linalg.eigvalsh(matrices).min() > 0.1


@pytest.mark.parametrize(
    "nodes", ["y = Add(v, v)", counter(1) + " o = Range(one, n, one) m = Less(o, c) y = Cast<to = 1>(m)"]
)
def test_other_integers_are_left_to_the_guess(nodes):
    assert not contents.noted(prepared(nodes, PADDED)[0])


def test_inputs_that_range_alike_are_sampled_alike_and_then_apart():
    model, profile, accepted = prepared("f = Cast<to = 1>(v) a = ReduceSum(f) y = Add(x, a)", ALIKE)
    plan = Sampling(model, Config(model="m.onnx"), [profile], accepted)
    assert len(plan.points) > 3
    assert all(len(case.feed["x"]) == len(case.feed["v"]) for case in plan)
    assert any(len(each.feed["x"]) != len(each.feed["v"]) for each in Steering(plan).less_orderly())


def test_unsorted_segments_are_tried_too():
    model, profile, accepted = prepared(SEGMENTS, ALIKE, **TABLE)
    (sample,) = Steering(Sampling(model, Config(model="m.onnx"), [profile], accepted)).less_orderly()
    assert not rises(sample.feed["v"])


def test_a_build_with_lengths_leaves_nothing_unchecked(tmp_path):
    text = """g (float[T, N, 2] x, int32[N] v) => (float[1, N, 3] y) {
        steps, y = GRU<hidden_size = 3>(x, w, r, , v)
    }"""
    config = {"profiles": [{"x": span("2x1x2", "5x3x2", "12x4x2"), "v": span("1", "3", "4")}]}
    assert unchecked(built(tmp_path, text, config, w=models.random(1, 9, 2), r=models.random(1, 9, 3))) == []


def test_given_offsets_are_not_stretched_out_of_order(tmp_path):
    model, profile, accepted = prepared(counter(0) + " m = Less(r, c) y = Cast<to = 1>(m)", LIST)
    np.savez(tmp_path / "sample.npz", x=models.random(40, 2), v=np.array([0, 3, 9, 20, 31, 38]))
    plan = Sampling(model, Config(model="m.onnx", data={"path": tmp_path}), [profile], accepted)
    for case in plan:
        assert rises(case.feed["v"])
        assert case.feed["v"][-1] <= len(case.feed["x"])
