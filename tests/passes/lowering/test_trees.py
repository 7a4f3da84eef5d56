import numpy as np
import pytest

from tests.passes.lowering.support import Case, fixed


def forest(**attrs):
    """Three trees of depth 3, numbered level by level, with every kind of split."""
    rng, inner = np.random.default_rng(0), 21
    children = [[7 * (node // 7) + 2 * (node % 7) + side for node in range(inner)] for side in (1, 2)]
    is_last = [int(node % 7 > 2) for node in range(inner)]
    true, false = (
        [child - 7 if last else child for child, last in zip(side, is_last, strict=True)] for side in children
    )
    x = rng.integers(0, 4, (60, 3)).astype(np.float32)
    x[::7, 1] = np.nan
    settings = {
        "n_targets": 3, "tree_roots": [0, 7, 14],
        "nodes_modes": fixed(np.arange(inner) % 7, np.uint8),
        "nodes_featureids": rng.integers(0, 3, inner).tolist(),
        "nodes_splits": fixed(rng.integers(0, 4, inner), np.float32),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, inner).tolist(),
        "nodes_truenodeids": true, "nodes_falsenodeids": false,
        "nodes_trueleafs": is_last, "nodes_falseleafs": is_last,
        "membership_values": fixed([1, 3, np.nan, 0, np.nan, 0, 1, 2, np.nan], np.float32),
        "leaf_targetids": rng.integers(0, 3, 22).tolist(),
        "leaf_weights": fixed(rng.standard_normal(22), np.float32),
    }  # fmt: skip
    case = Case("TreeEnsemble", x, domain="ai.onnx.ml", free=[(0, 0)], **settings | attrs)
    case.proto.opset_import[1].version = 5
    return case


@pytest.mark.parametrize("function", range(4))
def test_every_split_and_aggregate(function):
    forest(aggregate_function=function).lowered()


def test_a_post_transform_is_declined():
    assert "post_transform" in forest(post_transform=1).declined()


def test_a_forest_builds(tmp_path):
    forest().built(tmp_path)


def test_a_tree_with_a_cycle_is_declined():
    assert "deeper" in forest(nodes_trueleafs=[0] * 21, nodes_truenodeids=[0] * 21).declined()
