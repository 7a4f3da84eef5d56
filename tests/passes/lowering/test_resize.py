import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.passes.lowering.support import Case, fixed, integers
from tests.support.models import model, ops, random
from tests.support.passes import assert_untouched
from trtbuild.passes.lowering import lower

SIDES = st.tuples(st.integers(2, 14), st.integers(2, 14))
MODES = st.sampled_from(["linear", "cubic"])
TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
FREE = [(0, 0), (0, 2), (0, 3)]


@given(SIDES, SIDES, MODES, st.sampled_from(TRANSFORMS[:2]), st.booleans(), st.booleans())
def test_antialiasing_matches(before, after, mode, transform, exclude, free):
    attrs = {"mode": mode, "coordinate_transformation_mode": transform, "exclude_outside": int(exclude)}
    x, axes = random(1, 2, *before), FREE if free else []
    Case("Resize", x, None, None, fixed(after), axes=[2, 3], antialias=1, free=axes, **attrs).lowered()


@given(
    SIDES,
    st.sampled_from([0.6, 0.75, 1.3, 2.5]),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from([*TRANSFORMS[:3], "half_pixel_symmetric"]),
    st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
)
def test_a_fractional_scale_is_sampled_as_given(sides, scale, mode, transform, rounding):
    attrs = {"mode": mode, "coordinate_transformation_mode": transform, "nearest_mode": rounding}
    scales = fixed([1, 1, scale, scale], np.float32)
    context = Case("Resize", random(1, 2, *sides), None, scales, free=FREE, **attrs).lowered()
    assert "Resize" not in ops(context.model)


@pytest.mark.parametrize(("sides", "scale"), [("H,W", 2), ("8,6", 0.5)])
def test_a_scale_that_is_the_ratio_keeps_its_kernel(sides, scale):
    text = f'g (float[N,3,{sides}] x) => (y) {{ y = Resize<mode="linear">(x, "", s) }}'
    assert_untouched(lower, model(text, s=np.float32([1, 1, scale, scale])))


def test_halving_a_length_that_is_always_even_keeps_its_kernel():
    text = 'g (float[1,3,L] x) => (y) { d = Concat<axis=2>(x, x)  y = Resize<mode="linear">(d, "", s) }'
    assert_untouched(lower, model(text, s=np.float32([1, 1, 0.5])))


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_kept_aspect_ratio(policy, tmp_path):
    attrs = {"axes": [2, 3], "keep_aspect_ratio_policy": policy, "mode": "linear"}
    Case("Resize", random(1, 1, 5, 8), None, None, fixed([7, 7]), **attrs).built(tmp_path)


def test_crop_and_resize_extrapolates(tmp_path):
    attrs = {
        "mode": "linear",
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "extrapolation_value": 9.0,
    }
    roi = np.float32([0, 0, 0.3, -0.2, 1, 1, 1.3, 0.9])
    Case("Resize", random(1, 2, 5, 6), roi, None, fixed([1, 2, 4, 4]), **attrs).built(tmp_path)


def test_antialiasing_builds_for_free_sizes(tmp_path):
    attrs = {"axes": [2, 3], "mode": "cubic", "antialias": 1}
    Case("Resize", random(1, 3, 20, 17), None, None, fixed([6, 6]), free=FREE, **attrs).built(tmp_path)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_nearest_integers_stay_exact(dtype, tmp_path):
    Case("Resize", integers(dtype, 1, 1, 3, 3), None, fixed([1, 1, 2, 2], np.float32)).built(tmp_path)


def test_infinities_reach_only_their_neighbours():
    x = random(1, 1, 12, 12)
    x[..., 0, 0] = np.inf
    Case("Resize", x, None, None, fixed([1, 1, 5, 5]), mode="linear", antialias=1).lowered()
