import numpy as np
import pytest

from tests.support import models
from tests.support.passes import apply, assert_untouched, context_for
from trtbuild.passes.raise_opset import raise_opset
from trtbuild.passes.resize_sizes import resize_sizes

PROFILES = [models.profile(x=[(1, 1, 1, 1), (1, 1, 8, 8), (1, 1, 99, 99)], size=(2,))]
OLD_SIZE = "s = Shape(x) old = Gather(s, hw) oldf = Cast<to=1>(old) newf = Cast<to=1>(size)"
WEIGHTS = {"hw": np.array([2, 3]), "ones": np.ones(2, np.float32), "none": np.empty(0, np.float32)}


def resizing(opset, mode, ratio="r = Div(newf, oldf)", size_type="int32"):
    call = {9: "Upsample", 10: "Resize"}.get(opset)
    modern = f'Resize<mode="{mode}", coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
    node = f'{call}<mode="{mode}">(x, scales)' if call else f"{modern}(x, none, scales)"
    body = f"{OLD_SIZE} {ratio} scales = Concat<axis=0>(ones, r) y = {node}"
    return models.model(
        f"g (float[1,1,h,w] x, {size_type}[2] size) => (float[1,1,a,b] y) {{ {body} }}", opset, **WEIGHTS
    )


def asymmetric(image, size, mode):
    for axis, new in zip((2, 3), size, strict=True):
        old = image.shape[axis]
        at = np.arange(new) * old / new
        low = np.floor(at).astype(int)
        share = (at - low).reshape([-1] + [1] * (3 - axis)) * (mode == "linear")
        image = image.take(low, axis) * (1 - share) + image.take(np.minimum(low + 1, old - 1), axis) * share
    return image


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("opset", [9, 10, 11, 13])
def test_sizes_replace_a_ratio_and_keep_the_sampling_rule(opset, mode):
    context = context_for(resizing(opset, mode), PROFILES)
    apply(raise_opset, context)
    assert apply(resize_sizes, context) == 1
    assert "Div" not in models.ops(context.model)
    assert np.floor(np.float32(26) * (np.float32(53) / np.float32(26))) == 52  # the float scale loses a row
    for old, new in [((26, 5), (53, 7)), ((11, 13), (3, 5))]:
        image = models.random(1, 1, *old)
        (got,) = models.run(context.model, {"x": image, "size": np.array(new, np.int32)})
        np.testing.assert_allclose(got, asymmetric(image, new, mode), atol=1e-4)
    assert not apply(resize_sizes, context)


@pytest.mark.parametrize(
    "ratio",
    [
        "i = Reciprocal(oldf) r = Mul(i, newf)",
        "m = Neg(ones) i = Pow(oldf, m) r = Mul(i, newf)",
        "i = Div(oldf, newf) r = Reciprocal(i)",
        "a = CastLike(size, x) b = CastLike(old, x) r = Div(a, b)",
        "a = Cast<to=10>(size) b = Cast<to=10>(old) q = Div(a, b) r = Cast<to=1>(q)",
        "q = Div(newf, oldf) r = Mul(q, ones)",
        "q = Div(newf, oldf) a, b = Split(q) r = Concat<axis=0>(a, b)",
        "a = Add(oldf, ones) b = Sub(a, ones) r = Div(newf, b)",
        "q = Div(newf, oldf) k = Equal(hw, hw) r = Where(k, q, ones)",
        "a = Concat<axis=0>(ones, newf) b = Concat<axis=0>(ones, oldf) "
        "q = Div(a, b) r = GatherElements(q, hw)",
    ],
)
def test_a_ratio_is_seen_in_other_spellings(ratio):
    context = context_for(resizing(17, "linear", ratio), PROFILES)
    assert apply(resize_sizes, context) == 1
    feed = {"x": models.random(1, 1, 26, 5), "size": np.array([53, 7], np.int32)}
    assert models.run(context.model, feed)[0].shape == (1, 1, 53, 7)


def test_it_fires_inside_a_subgraph():
    inner = f"{OLD_SIZE} r = Div(newf, oldf) scales = Concat<axis=0>(ones, r) t = Resize(x, scales)"
    model = models.model(
        f"""g (float[1,1,h,w] x, int32[2] size, bool c) => (float[1,1,a,b] y) {{
        y = If(c) <then_branch = a () => (float[1,1,a,b] t) {{ {inner} }},
                   else_branch = b () => (float[1,1,a,b] e) {{ e = Relu(x) }}> }}""",
        10,
        **WEIGHTS,
    )
    context = context_for(model, PROFILES)
    apply(raise_opset, context)
    assert apply(resize_sizes, context) == 1
    feed = {"x": models.random(1, 1, 26, 5), "size": np.array([53, 7], np.int32), "c": np.array(True)}
    assert models.run(model, feed)[0].shape == (1, 1, 53, 7)


@pytest.mark.parametrize(
    ("ratio", "size_type", "why"),
    [
        ("r = Div(newf, oldf)", "float", "is data"),
        ("r = Div(oldf, newf)", "int32", "own size"),
        ("r = Identity(newf)", "int32", None),
        ("r = Identity(ones)", "int32", None),
    ],
)
def test_other_scales_stay(ratio, size_type, why):
    context = assert_untouched(resize_sizes, resizing(13, "linear", ratio, size_type), profiles=PROFILES)
    assert [why in record.reason for record in context.refused] == ([True] if why else [])
