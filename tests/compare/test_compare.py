import numpy as np
import pytest

from tests.support.builds import compare
from tests.support.models import random

X = random(100, 10)


@pytest.mark.parametrize(
    ("expected", "got", "precision"),
    [
        (X, X + 1e-5, "fp32"),
        (X * 1000, X * 1000 + 0.005, "fp32"),
        (X, X.astype(np.float16), "fp16"),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], "fp32"),
        (np.zeros(3), np.zeros(3), "fp16"),
        (np.empty((0, 4)), np.empty((0, 4)), "fp32"),
    ],
)
def test_noise_passes(expected, got, precision):
    assert compare(expected, got, precision).failures() == []


@pytest.mark.parametrize(
    ("expected", "got", "precision", "words"),
    [
        (X, X + 0.01, "fp32", "differs by up to"),
        (X * 1e-5, -X * 1e-5, "fp32", "differs by up to"),
        (np.where(X > 0, X, -1e9), np.where(X > 0, X + 0.01, -1e9), "fp32", "differs by up to"),
        (X, X[:-1], "fp32", "99x10 where the reference has 100x10"),
        ([1.0, 2.0], [1.0, np.nan], "fp16", "NaN or infinite"),
        ([np.inf], [-np.inf], "fp32", "NaN or infinite"),
        ([1, 2], [1, 3], "fp32", "1 of 2 values"),
        (X, 2 * X, "fp16", "off by"),
        (X, X + random(100, 10, seed=1) / 5, "fp16", "cosine"),
    ],
)
def test_a_wrong_result_fails_and_names_the_output(expected, got, precision, words):
    (failure,) = compare(expected, got, precision).failures()
    assert "'y'" in failure
    assert words in failure


def test_top1_is_judged_for_class_scores_only():
    scores = X + 100
    swapped = np.roll(scores, 1, axis=1)
    assert "top-1" in compare(scores, swapped, "int8", "logits").failures()[0]
    assert compare(scores, swapped, "int8", "embedding").to_json()["embedding"]["top1"] is None


def test_a_pass_that_rests_on_forgiven_near_ties_says_so():
    scores = np.tile(np.float32([0, 9.99, 10]), (10, 1))
    tipped = scores.copy()
    tipped[0, 1] = 10.01
    lenient = compare(scores, tipped, "int8", "logits")
    assert not lenient.failures()
    assert "top-1 agreement of 90.0%" in lenient.forgiven()[0]
    literal = compare(scores, tipped, "int8", "logits", min_top1=0.98)
    assert literal.failures() and not literal.forgiven()
    assert not compare(scores, scores, "int8", "logits").forgiven()


def test_a_tolerance_from_the_config_is_taken_literally():
    assert compare(X * 1000, X * 1000 + 0.005, atol=1e-4, rtol=0).failures()
    assert not compare(X, X + 0.01, atol=0.1).failures()


def test_integers_are_compared_exactly_and_a_narrow_type_may_flip_a_few():
    large = np.array([1 << 60, 5])
    assert "1 of 2 values" in compare(large, large + np.array([1, 0])).failures()[0]
    labels = np.arange(1000)
    assert not compare(labels, labels + (labels < 10), "fp16").failures()
    assert "top-1" in compare(labels, labels + (labels < 100), "fp16").failures()[0]


def test_a_matrix_of_no_telling_name_counts_as_class_scores():
    assert "top-1" in compare(X + 100, np.roll(X + 100, 1, axis=1), "int8").failures()[0]


def test_a_looser_tolerance_replaces_the_comparisons_own():
    comparison = compare(X, X * 1.005)
    assert comparison.failures()
    assert not comparison.failures(compare(X, X, "fp16").tolerance)
