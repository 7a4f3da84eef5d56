"""Projections, tied weights, flattened Transposes and dilated Convs."""

import numpy as np
import pytest

from tests.support import builds, models
from tests.support.passes import Refusing, assert_fires, assert_untouched
from trtbuild import graph
from trtbuild.passes.fusing.dilations import dilate_convs
from trtbuild.passes.fusing.flat_transposes import unflatten_transposes
from trtbuild.passes.fusing.projections import merge_projections
from trtbuild.passes.fusing.tied_weights import share_tied_weights

LAYERS = "a = MatMul(x, wq) q = Add(a, bias) k = MatMul(x, wk) b = MatMul(x, wv) v = Add(bias, b) "
SPLIT = "a = MatMul(x, wide) b = Add(a, biases) q, k, v = Split<axis=2>(b) "
ATTENDS = """q1 = Reshape(q, heads) k1 = Reshape(k, heads) v1 = Reshape(v, heads)
    q2 = Transpose<perm=[0, 2, 1, 3]>(q1) k2 = Transpose<perm=[0, 2, 3, 1]>(k1)
    v2 = Transpose<perm=[0, 2, 1, 3]>(v1)
    k3 = Mul(k2, scale) s = MatMul(q2, k3) w = Softmax(s) y = MatMul(w, v2)"""
WEIGHTS = {name: models.random(64, 64, seed=seed) / 8 for seed, name in enumerate(("wq", "wk", "wv"))} | {
    "bias": models.random(64), "wide": models.random(64, 192) / 8, "biases": models.random(192),
    "heads": np.array([0, 0, 2, 32]), "scale": np.float32(0.2),
}  # fmt: skip
TOKENS = {"x": models.random(2, 5, 64)}


def attention_text(layers, outputs="float[?, ?, ?, ?] y"):
    return f"g (float[2, 5, 64] x) => ({outputs}) {{ {layers} {ATTENDS} }}"


def attention(layers, **changes):
    return models.model(attention_text(layers), **WEIGHTS | changes)


@pytest.mark.parametrize("layers", [LAYERS, SPLIT], ids=["apart", "split"])
def test_one_layer_makes_all_heads(layers):
    assert_fires(merge_projections, subject := attention(layers), TOKENS)
    ops = models.ops(subject)
    assert (ops.count("MatMul"), ops.count("Reshape"), ops.count("Slice")) == (3, 1, 3)


@pytest.mark.parametrize(
    ("scale", "precision", "muls"), [(0.2, "fp32", 1), (0.25, "fp32", 0), (0.2, "fp16", 0)]
)
def test_a_scale_goes_into_the_weights_where_its_rounding_cannot_show(scale, precision, muls):
    subject = attention(LAYERS, scale=np.float32(scale))
    assert_fires(merge_projections, subject, TOKENS, precision=precision)
    assert models.ops(subject).count("Mul") == muls


def test_projections_stay_without_biases_or_heads_or_a_builder_that_gains():
    assert_untouched(merge_projections, attention("q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)"))
    assert_untouched(merge_projections, attention(LAYERS, heads=np.array([0, 10, 1, 32])))
    assert_untouched(merge_projections, attention(LAYERS), target=Refusing(name="tensorrt", version=(10, 3)))
    assert_untouched(merge_projections, attention(LAYERS), precision={"keep_nodes": ["k"]})


def test_merged_projections_take_fewer_kernels_and_the_attention_still_fuses(tmp_path):
    def plan(*skip):
        config = {"precision": "fp16", "rewrite": {"skip": list(skip)}}
        result = builds.built(tmp_path, attention_text(LAYERS), config, until=None, **WEIGHTS)
        return result.report["stages"]["engine"]["plan"]

    merged, apart = plan(), plan("merge_projections")
    assert merged["kernels"] < apart["kernels"]
    assert merged["fused_attention"] == apart["fused_attention"] == 1


TIED = "g (int64[2, 3] i) => (float[2, 3, ?] y) { e = Gather(table, i) t = Tanh(e) y = MatMul(t, copy) }"


@pytest.mark.parametrize("words", [512, 513])
def test_a_tied_table_is_stored_once(tmp_path, words):
    table = models.random(words, 64)
    weights = {"table": table, "copy": table.T.copy()}
    feed = {"i": np.array([[0, 1, words - 1], [-1, -2, -words]])}
    assert_fires(share_tied_weights, subject := models.model(TIED, **weights), feed)
    assert sum(each.size for each in graph.all_constants(subject.graph)) < 1.1 * table.size
    stages = builds.built(tmp_path, TIED, until=None, **weights).report["stages"]
    assert stages["engine"]["plan"]["weight_bytes"] < 1.1 * table.nbytes


def test_a_layer_that_only_resembles_the_table_keeps_its_weights():
    table = models.random(512, 64)
    copy = table.T.copy()
    copy[-1, -1] += 1e-3
    assert_untouched(share_tied_weights, models.model(TIED, table=table, copy=copy))


def flattened(back):
    text = "a = Reshape(x, flat) b = Transpose<perm=[0, 2, 1]>(a) y = Reshape(b, back)"
    return models.model(
        f"g (float[2, 3, 4, 5] x) => (float[?, ?, ?, ?] y) {{ {text} }}", flat=[6, 4, 5], back=back
    )


def test_a_flattened_transpose_is_made_in_place():
    assert_fires(unflatten_transposes, subject := flattened([2, 3, 5, 4]), {"x": models.random(2, 3, 4, 5)})
    assert models.ops(subject) == ["Transpose", "Identity"]
    assert_untouched(unflatten_transposes, flattened([3, 2, 5, 4]))


# As tf2onnx writes an atrous convolution with SAME padding, at sizes that vary.
ATROUS = """g (float[N, H, W, 4] x) => (float[?, ?, ?, ?] y) {
    s = Shape(x) sides = Gather(s, spatial) less = Neg(sides) extra = Mod(less, block)
    ends = Add(extra, block)
    pads = Concat<axis=0>(starts, ends, zero) p = Pad(x, pads, fill) a = Transpose<perm=[3, 0, 1, 2]>(p)
    b = SpaceToDepth<blocksize=3>(a) c = Transpose<perm=[1, 0, 2, 3]>(b) d = Conv(c, w, bias) e = Relu(d)
    f = Transpose<perm=[1, 0, 2, 3]>(e) j = DepthToSpace<blocksize=3>(f) t = Transpose<perm=[1, 2, 3, 0]>(j)
    y = Slice(t, origin, sides, spatial)
}"""
SIDES = {"profiles": [models.profile(x=[(1, 5, 5, 4), (2, 8, 8, 4), (2, 20, 20, 4)])]}
PICTURES = [{"x": models.random(*shape, 4)} for shape in ((1, 5, 6), (2, 7, 9), (2, 20, 11))]


def atrous(text=ATROUS, **changes):
    sizes = {"spatial": [1, 2], "block": 3, "starts": [0, 3, 3, 0, 0], "zero": [0], "origin": [0, 0]}
    weights = {"fill": np.float32(0), "w": models.random(5, 4, 3, 3), "bias": models.random(5)}
    return models.model(text, **sizes | weights | changes)


def test_space_to_batch_becomes_a_dilated_conv():
    assert_fires(dilate_convs, subject := atrous(), *PICTURES, **SIDES)
    assert [op for op in models.ops(subject) if op not in ("Transpose", "Identity")] == ["Conv", "Relu"]


@pytest.mark.parametrize(
    ("changes", "kept"), [({"fill": np.float32(1)}, "Pad"), ({"origin": [0, 1]}, "Slice")]
)
def test_an_unusual_border_stays_around_the_dilated_conv(changes, kept):
    assert_fires(dilate_convs, subject := atrous(**changes), *PICTURES, **SIDES)
    assert kept in models.ops(subject)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Conv(", "Conv<pads=[1, 1, 1, 1]>("),
        ("Conv(", "Conv<strides=[2, 1]>("),
        ("Relu(", "Softmax("),
        ("DepthToSpace<", 'DepthToSpace<mode="CRD", '),
    ],
)
def test_another_use_of_space_to_depth_stays(old, new):
    assert_untouched(dilate_convs, atrous(ATROUS.replace(old, new)), **SIDES)
