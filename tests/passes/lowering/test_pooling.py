import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from tests.passes.lowering.support import Case, fixed
from tests.support.models import model, ops, random
from tests.support.passes import assert_untouched
from trtbuild.passes.lowering import lower


@st.composite
def geometry(draw):
    rank = draw(st.integers(1, 3))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    kernel, dilations = each(2, 3), [2, *each(1, 2)[1:]]
    sizes = [(k - 1) * d + 1 + extra for k, d, extra in zip(kernel, dilations, each(0, 4), strict=True)]
    return sizes, kernel, {"dilations": dilations, "strides": each(1, 3), "pads": each(0, 1) + each(0, 1)}


@given(geometry(), st.sampled_from(["MaxPool", "AveragePool", "LpPool"]), *[st.booleans()] * 3)
def test_dilated_pooling_matches(shape, op, ceil, variant, free):
    sizes, kernel, attrs = shape
    extra = {
        "MaxPool": {"outputs": 2, "storage_order": int(variant)},
        "AveragePool": {"count_include_pad": int(variant)},
        "LpPool": {"p": 3 if variant else 1},
    }[op]
    x = random(2, 2, *sizes).round()  # ties, to test which index wins
    axes = [(0, 0), (0, 2)] if free else []
    Case(op, x, kernel_shape=kernel, ceil_mode=int(ceil), free=axes, **attrs, **extra).lowered()


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("free", [[], [(0, 2), (0, 3)]])
def test_automatic_padding(mode, free):
    x = random(1, 2, 7, 8)
    Case("MaxPool", x, outputs=2, kernel_shape=[2, 3], strides=[2, 2], auto_pad=mode, free=free).lowered()


def test_a_last_window_in_the_padding_is_dropped_although_the_parser_takes_it(tmp_path):
    case = Case("MaxPool", random(1, 1, 2, 2), kernel_shape=[1, 1], strides=[2, 2], ceil_mode=1)
    assert "MaxPool" not in ops(case.built(tmp_path).model)


def test_the_usual_rounded_up_pooling_keeps_its_kernel():
    text = "g (float[N,1,H,W] x) => (y) { y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x) }"
    assert_untouched(lower, model(text))


def test_dilated_pooling_with_indices_builds_for_free_sizes(tmp_path):
    free = [(0, 0), (0, 2), (0, 3)]
    Case("MaxPool", random(1, 2, 7, 8), outputs=2, kernel_shape=[2, 2], dilations=[2, 3], free=free).built(
        tmp_path
    )


@given(geometry(), st.booleans())
def test_col2im_matches(shape, free):
    sizes, kernel, attrs = shape
    counts = [
        (
            size
            + attrs["pads"][i]
            + attrs["pads"][i + len(sizes)]
            - (kernel[i] - 1) * attrs["dilations"][i]
            - 1
        )
        // attrs["strides"][i]
        + 1
        for i, size in enumerate(sizes)
    ]
    x = random(2, 2 * np.prod(kernel), np.prod(counts))
    case = Case("Col2Im", x, np.array(sizes) if free else fixed(sizes), fixed(kernel), **attrs)
    # ONNX Runtime misplaces the channels of an image that is not two-dimensional.
    case.lowered(ReferenceEvaluator(case.proto).run(None, case.feed) if len(sizes) != 2 else None)


def test_col2im_needs_a_constant_block():
    assert "not a constant" in Case("Col2Im", random(1, 4, 4), fixed([3, 3]), np.array([2, 2])).declined()


def test_unpool(tmp_path):
    indices = np.array([5, 7, 13, 15, 16, 19, 24, 31]).reshape(2, 1, 2, 2)
    Case("MaxUnpool", random(2, 1, 2, 2), indices, kernel_shape=[2, 2], strides=[2, 2]).built(tmp_path)
