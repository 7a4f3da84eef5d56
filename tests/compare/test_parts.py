import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.builds import compare

DICE = np.random.default_rng(0)
BOXES = DICE.uniform(0, 640, (1, 4, 300))
SCORES = DICE.uniform(0, 1, (1, 20, 300)) ** 12
LOGITS = DICE.standard_normal((8, 50))
MASK = np.add.outer(np.arange(8), np.arange(50)) % 3 == 0

# Each puts small values beside large ones.
LAYOUTS = {
    "rows": lambda small: np.concatenate([BOXES, small], 1),
    "columns": lambda small: np.concatenate([BOXES, small], 1).transpose(0, 2, 1),
    "between": lambda small: np.concatenate([BOXES, small[:, :1], *[BOXES] * 8], 1),
    "interleaved": lambda small: (
        np.stack([BOXES[0, 0], BOXES[0, 1], small[0, 0]], 1).ravel() + 64 * (np.arange(900) % 3 < 2)
    ),
    "normalized boxes": lambda small: np.concatenate([BOXES / 640, small / 50], 1),
    "a third scale": lambda small: np.concatenate([BOXES, small / 10, 20 * (BOXES / 640 - 0.5)], 1),
}


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_ruined_scores_are_seen_beside_boxes(layout, precision):
    right = LAYOUTS[layout](SCORES)
    assert compare(right, LAYOUTS[layout](0 * SCORES), precision, "boxes").failures()
    assert not compare(right, right.astype(np.float16), precision, "boxes").failures()


def test_the_failure_names_the_part():
    right = LAYOUTS["rows"](SCORES)
    comparison = compare(right, LAYOUTS["rows"](SCORES[:, ::-1]), "int8")
    assert "in entries 4 to 23 of axis 1" in comparison.failures()[0]
    assert comparison.to_json()["y"]["cosine"] > 0.9999


@pytest.mark.parametrize("mask", [-1e9, -1e4, np.finfo(np.float32).min, -100])
def test_ruined_logits_are_seen_beside_a_mask(mask):
    right, noisy = (np.where(MASK, mask, x) for x in (LOGITS, LOGITS + 0.3 * LOGITS[::-1]))
    assert "the values below" in compare(right, noisy, "fp16", "features").failures()[0]


def test_one_wrong_score_is_no_rounding_noise_in_fp32():
    wrong = SCORES.copy()
    wrong[0, 3, 7] += 0.5
    assert "small beside the rest" in compare(LAYOUTS["rows"](SCORES), LAYOUTS["rows"](wrong)).failures()[0]


@given(st.integers(0, 1 << 30), st.sampled_from(["normal", "relu", "softmax", "sigmoid"]))
def test_an_output_of_one_scale_passes_with_noise_of_one_size(seed, kind):
    dice = np.random.default_rng(seed)
    x = dice.standard_normal(dice.integers(8, 40, dice.integers(1, 4)))
    bend = {
        "normal": lambda x: x,
        "relu": lambda x: np.maximum(x, 0),
        "softmax": lambda x: np.exp(3 * x) / np.exp(3 * x).sum(-1, keepdims=True),
        "sigmoid": lambda x: 1 / (1 + np.exp(6 - x)),
    }[kind]
    assert not compare(
        bend(x), bend(x + 0.003 * dice.standard_normal(x.shape)), "int8", min_top1=0
    ).failures()


def test_scattered_values_are_a_part_only_beside_ones_of_32_or_more():
    for large, count in ((16, 0), (64, 1)):
        right = np.where(MASK, large, 0.3 + 0.01 * LOGITS)
        assert len(compare(right, 1.001 * right, "fp16", "f").to_json()["f"]["parts"]) == count
