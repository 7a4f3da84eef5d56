import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.passes.lowering.support import Case, fixed
from tests.support.models import model, ops, profile, random, run
from tests.support.passes import Refusing, assert_fires, assert_untouched
from trtbuild import graph
from trtbuild.engine import Backend
from trtbuild.passes.lowering import lower
from trtbuild.profiles import Range
from trtbuild.rewrite.terms import extremes

REDUCTIONS = st.sampled_from(["add", "mul", "max", "min"])
SHAPES = st.lists(st.integers(1, 4), min_size=1, max_size=3)


@given(SHAPES, st.lists(st.integers(1, 5), max_size=2), st.integers(1, 3), REDUCTIONS, st.booleans())
def test_scatter_nd_matches(shape, listed, depth, reduction, whole):
    depth, rng = min(depth, len(shape)), np.random.default_rng(0)
    indices = np.stack([rng.integers(-size, size, listed) for size in shape[:depth]], -1)
    table, updates = random(*shape), np.asarray(random(*listed, *shape[depth:], seed=1))
    if whole:
        table, updates = (table * 3).astype(np.int64), np.asarray(updates * 3).astype(np.int64)
    Case("ScatterND", table, indices, updates, reduction=reduction, free=[(0, 0)]).lowered()


@given(SHAPES, st.integers(-3, 2), st.integers(1, 9), REDUCTIONS)
def test_scatter_elements_matches(shape, axis, count, reduction):
    axis = axis % len(shape) - (len(shape) if axis < 0 else 0)
    smaller = [max(1, size - 1) for size in shape]
    smaller[axis] = count
    indices = np.random.default_rng(0).integers(-shape[axis], shape[axis], smaller).astype(np.int32)
    Case(
        "ScatterElements", random(*shape), indices, random(*smaller), axis=axis, reduction=reduction
    ).lowered()


def test_an_infinite_update_reaches_only_its_own_row():
    updates = np.float32([[np.inf], [1], [np.nan], [2]])
    Case("ScatterND", random(4, 1), np.array([[0], [1], [2], [1]]), updates, reduction="add").lowered()


@pytest.mark.parametrize("count", [7, 5000])
def test_a_free_number_of_updates_builds(count, tmp_path):
    rows = np.random.default_rng(0).integers(0, 50, (count, 1))
    case = Case("ScatterND", random(50, 3), rows, random(count, 3), reduction="add", free=[(1, 0), (2, 0)])
    case.built(tmp_path, atol=1e-4)


def test_scatter_elements_builds(tmp_path):
    indices = np.array([[1, 1, 0], [2, 0, 2]])
    Case("ScatterElements", random(2, 3), indices, random(2, 3), axis=1, reduction="max").built(tmp_path)


def test_too_many_updates_are_declined():
    case = Case("ScatterND", random(2), np.zeros((3, 1), np.int64), random(3), reduction="add", free=[(1, 0)])
    case.profile.shapes["x1"] = Range((3, 1), (3, 1), (1 << 24, 1))
    assert "can be sorted" in case.declined()


def test_as_many_updates_as_an_image_has_pixels():
    levels = np.random.default_rng(0).integers(0, 256, (1 << 18, 1))
    case = Case("ScatterND", np.zeros(256, np.int32), levels, np.ones(1 << 18, np.int32), reduction="add")
    case.lowered([np.bincount(levels[:, 0]).astype(np.int32)])


@pytest.mark.parametrize(("dtype", "expected"), [(np.float32, [-4 / 3, 3.5, 3]), (np.int32, [-2, 3, 3])])
def test_a_mean_counts_the_table_once(dtype, expected):
    table, updates = np.array([1, 2, 3], dtype), np.array([-2, 5, -3], dtype)
    case = Case("ScatterElements", table, np.int64([0, -2, 0]), updates, reduction="mean", opset=29)
    subject = graph.from_proto(case.proto)
    assert_fires(lower, subject, profiles=[case.profile], target=Backend("tensorrt", "8.6", can_start=False))
    np.testing.assert_allclose(run(subject, case.feed)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("reduction", ["add", "mul"])
def test_booleans_are_combined(reduction):
    indices = np.random.default_rng(0).integers(-4, 4, (5, 6))
    Case(
        "ScatterElements", random(4, 6) > 0, indices, random(5, 6, seed=1) > 0, reduction=reduction
    ).lowered()


def test_more_updates_than_places_build(tmp_path):
    indices = np.int64([[0, -1, 0, 0, 2], [1, 1, 1, -3, 1]])
    Case("ScatterElements", random(2, 3), indices, np.ones((2, 5), np.float32), axis=1).built(tmp_path)
    fitting = Case("ScatterElements", random(2, 3), indices[:, :2], random(2, 2), axis=1)
    assert_untouched(lower, graph.from_proto(fitting.proto))


def test_the_plugin_is_kept_and_gets_no_negative_index():
    indices = np.int32([[1, -1, 0], [2, 0, -3]])
    case = Case("ScatterElements", random(2, 3), indices, random(2, 3), axis=1, reduction="add")
    subject = graph.from_proto(case.proto)
    assert_fires(lower, subject, case.feed, target=Refusing(name="tensorrt", version=(10, 3)))
    assert ops(subject) == ["Cast", "Mod", "ScatterElements"]


@pytest.mark.parametrize(
    ("largest", "axis", "dtype", "length", "release"),
    [(1, 1, np.float32, 70_001, (10, 8)), (0, 0, np.int64, 8000, (8, 6)), (0, 1, np.float32, 3841, (10, 3))],
)
def test_a_long_sort_merges_runs_and_keeps_the_order_of_ties(largest, axis, dtype, length, release):
    x = (random(2, length) * 30).round().astype(dtype)
    x[:, ::3], x[:, 1::7] = extremes(x.dtype)
    text = f"""g({"float" if dtype == np.float32 else "int64"}[{"2,n" if axis else "n,2"}] x) => (v, i) {{
        k = Shape<start={axis}, end={axis + 1}>(x)  v, i = TopK<axis={axis}, largest={largest}>(x, k) }}"""
    feeds = [{"x": x[:, :count] if axis else x[:, :count].T} for count in (1, 777, length)]
    subject, target = model(text), Refusing(name="tensorrt", version=release)
    assert_fires(lower, subject, *feeds, profiles=[profile(x=[f["x"].shape for f in feeds])], target=target)
    assert (ops(subject).count("TopK"), ops(subject).count("CumSum")) == (1, 0)


@pytest.mark.parametrize(("largest", "axis", "free"), [(1, 1, []), (0, 0, [(0, 0), (0, 1)])])
def test_top_k_beyond_one_layer_keeps_the_order_of_ties(largest, axis, free, tmp_path):
    x = (random(2, 8000) * 3).round()
    x[:, ::3], x[:, 1::7] = -np.inf, np.inf
    case = Case("TopK", x if axis else x.T, fixed([7900]), outputs=2, axis=axis, largest=largest, free=free)
    assert ops(case.built(tmp_path).model).count("TopK") == 3


def test_top_k_within_one_layer_is_kept():
    assert_untouched(lower, graph.from_proto(Case("TopK", random(6000), fixed([3840]), outputs=2).proto))
