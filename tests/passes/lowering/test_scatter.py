import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.passes.lowering.support import Case, fixed
from tests.support.models import ops, random
from tests.support.passes import assert_untouched
from trtbuild import graph
from trtbuild.passes.lowering import lower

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
    rows = np.zeros((300_000, 1), np.int64)
    assert "can be sorted" in Case("ScatterND", random(2), rows, random(300_000), reduction="add").declined()


@pytest.mark.parametrize(("largest", "axis", "free"), [(1, 1, []), (0, 0, [(0, 0), (0, 1)])])
def test_top_k_beyond_one_layer_keeps_the_order_of_ties(largest, axis, free, tmp_path):
    x = (random(2, 8000) * 3).round()
    x[:, ::3], x[:, 1::7] = -np.inf, np.inf
    case = Case("TopK", x if axis else x.T, fixed([7900]), outputs=2, axis=axis, largest=largest, free=free)
    assert ops(case.built(tmp_path).model).count("TopK") == 3


def test_top_k_within_one_layer_is_kept():
    assert_untouched(lower, graph.from_proto(Case("TopK", random(6000), fixed([3840]), outputs=2).proto))
