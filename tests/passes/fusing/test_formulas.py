"""Normalizations and GELU that an exporter wrote out."""

import numpy as np
import pytest

from tests.support import builds, models
from tests.support.passes import Refusing, assert_fires, assert_untouched
from trtbuild.passes.fusing.gelu import fuse_gelu
from trtbuild.passes.fusing.late_norms import move_before_norms
from trtbuild.passes.fusing.norms import fuse_norms

NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "root": 2**0.5, "eps": 1e-5, "minus_half": -0.5}
CONSTANTS = {name: np.float32(value) for name, value in NUMBERS.items()} | {
    "slope": np.float32(0.7978845608), "cubic": np.float32(0.044715), "last": np.array([-1]),
    "rows": np.array([1]),
    "gamma": models.random(8, seed=1), "beta": models.random(1, 1, 8, seed=2), "by_row": models.random(3, 1),
}  # fmt: skip
FEED = {"x": 3 * models.random(2, 3, 8) + 1}
CENTRED = "m = ReduceMean(x, last) c = Sub(x, m) p = Pow(c, two) v = ReduceMean(p, last) e = Add(v, eps) "
LAYER_NORM = CENTRED + "s = Sqrt(e) n = Div(c, s) g = Mul(n, gamma) y = Add(g, beta)"
KERAS = CENTRED + "s = Sqrt(e) r = Reciprocal(s) f = Mul(r, gamma) a = Mul(x, f) "
RMS = "p = Mul(x, x) v = ReduceMean(p, last) e = Add(eps, v) "
ERF = "a = Div(x, root) t = Erf(a) u = Add(t, one) "
TANH = "p = Pow(x, three) q = Mul(p, cubic) r = Add(x, q) a = Mul(r, slope) t = Tanh(a) u = Add(one, t) "


def graph_text(body, outputs="y"):
    return (
        f"g (float[2, 3, 8] x) => ({', '.join(f'float[?, ?, ?] {y}' for y in outputs.split())}) {{ {body} }}"
    )


def model(body, opset=23, outputs="y"):
    return models.model(graph_text(body, outputs), opset, **CONSTANTS)


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        (LAYER_NORM, "LayerNormalization"),
        (CENTRED + "r = Pow(e, minus_half) y = Mul(r, c)", "LayerNormalization"),
        (CENTRED + "s = Sqrt(e) n = Div(c, s) y = Mul(n, by_row)", "LayerNormalization Mul"),
        (KERAS + "b = Mul(m, f) d = Sub(beta, b) y = Add(a, d)", "LayerNormalization"),
        (KERAS + "n = Neg(m) b = Mul(n, f) d = Add(b, beta) y = Add(a, d)", "LayerNormalization"),
        (RMS + "s = Sqrt(e) r = Div(one, s) n = Mul(x, r) y = Mul(gamma, n)", "RMSNormalization"),
        (RMS + "s = Sqrt(e) n = Div(x, s) y = Add(n, beta)", "RMSNormalization Add"),
    ],
)
def test_a_norm_becomes_its_operator(body, ops):
    assert_fires(fuse_norms, subject := model(body), FEED)
    assert models.ops(subject) == ops.split()


@pytest.mark.parametrize(
    "body",
    [
        LAYER_NORM.replace("last", "rows"),
        LAYER_NORM.replace("Pow(c, two)", "Pow(c, three)"),
        LAYER_NORM.replace("Div(c, s)", "Div(s, c)"),
        LAYER_NORM.replace("Div(c, s)", "Div(x, s)"),
        KERAS + "b = Mul(m, f) d = Sub(b, beta) y = Add(a, d)",
    ],
)
def test_a_near_norm_stays(body):
    assert_untouched(fuse_norms, model(body))


def test_a_norm_stays_if_its_parts_are_used_or_pinned_or_the_backend_lacks_it():
    assert_untouched(fuse_norms, model(LAYER_NORM, outputs="y c"))
    context = assert_untouched(fuse_norms, model(LAYER_NORM), precision={"keep_nodes": ["v"]})
    assert "precision.keep_nodes" in next(iter(context.refused)).reason
    classic = Refusing(name="tensorrt", version=(10, 3))
    assert_untouched(fuse_norms, model(RMS + "s = Sqrt(e) y = Div(x, s)"), target=classic)


@pytest.mark.parametrize(
    "body",
    [
        ERF + "h = Mul(x, u) y = Mul(h, half)",
        ERF + "h = Mul(half, x) y = Mul(u, h)",
        ERF + "h = Div(u, two) y = Mul(x, h)",
        TANH + "h = Mul(x, half) y = Mul(h, u)",
        TANH.replace("p = Pow(x, three)", "o = Mul(x, x) p = Mul(o, x)") + "h = Mul(u, half) y = Mul(x, h)",
    ],
)
def test_gelu_becomes_its_operator(body):
    assert_fires(fuse_gelu, subject := model(body), FEED)
    assert models.ops(subject) == ["Gelu"]


@pytest.mark.parametrize(
    "body",
    [
        ERF + "y = Mul(x, u)",
        ERF + "h = Mul(a, u) y = Mul(h, half)",
        ERF + "h = Div(two, u) y = Mul(x, h)",
        ERF.replace("root", "two") + "h = Mul(x, u) y = Mul(h, half)",
        TANH.replace("cubic", "half") + "h = Mul(x, half) y = Mul(h, u)",
    ],
)
def test_a_near_gelu_stays(body):
    assert_untouched(fuse_gelu, model(body))


def test_the_opset_is_raised_only_for_16_bits_and_only_if_all_still_builds():
    body = ERF + "h = Mul(x, u) g = Mul(h, half) y = Sin(g)"
    assert_untouched(fuse_gelu, model(body, 13))
    assert_untouched(fuse_gelu, model(body, 13), precision="fp16", target=Refusing(("Sin",)))
    assert_fires(fuse_gelu, subject := model(body, 13), FEED, precision="fp16")
    assert (subject.opset, models.ops(subject)) == (20, ["Gelu", "Sin"])


def test_a_written_out_norm_needs_no_fp32_though_its_squares_overflow(tmp_path):
    config = {"precision": "fp16", "data": {"ranges": {"x": [-2000, 2000]}}}
    result = builds.built(tmp_path, graph_text(LAYER_NORM), config, 18, None, **CONSTANTS)
    stages = result.report["stages"]
    assert stages["precision"]["kept_fp32"] == stages["engine"]["plan"]["advice"] == []
    assert stages["verify"]["outputs"]["y"]["cosine"] > 0.99999


MOVED = "n = LayerNormalization(x, gamma) a = Slice(n, rows, far, rows) b = Slice(n, none, rows, rows) "


def moved(body, outputs="y"):
    sizes = {"far": np.array([9]), "none": np.array([0])}
    return models.model(graph_text(body, outputs), 17, **CONSTANTS, **sizes)


def test_rows_are_reordered_before_their_norm():
    subject = moved(MOVED + "c = Concat<axis=1>(a, b) y = Transpose<perm=[1, 0, 2]>(c)")
    assert_fires(move_before_norms, subject, FEED)
    assert models.ops(subject)[-2:] == ["Transpose", "LayerNormalization"]


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("n = LayerNormalization(x, gamma) y = Transpose<perm=[0, 2, 1]>(n)", "y"),
        ("n = LayerNormalization<axis=1>(x, gamma) y = Transpose<perm=[1, 0, 2]>(n)", "y"),
        ("n = LayerNormalization(x, gamma) y = Transpose<perm=[1, 0, 2]>(n)", "y n"),
        (MOVED + "y = Transpose<perm=[1, 0, 2]>(a)", "y b"),
        (MOVED + "c = Concat<axis=1>(a, x) y = Transpose<perm=[1, 0, 2]>(c)", "y"),
    ],
)
def test_a_norm_stays_first_where_rows_are_mixed_or_shared(body, outputs):
    assert_untouched(move_before_norms, moved(body, outputs))
