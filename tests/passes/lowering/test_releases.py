"""Graphs prepared for a classic release that is not installed. The judge is that parser's source."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import trtbuild
from fuzz.cases import generate
from fuzz.judging import FAULTS, judge
from fuzz.parsers import objections
from tests.passes.lowering.support import Case, fixed
from tests.support.models import ops, parse, random, run
from trtbuild import graph, shapes
from trtbuild.config import Config
from trtbuild.engine import Backend
from trtbuild.errors import ModelError
from trtbuild.passes.driver import rewrite

X, INTEGERS = random(2, 4, 5, 7), np.arange(-6, 6).reshape(3, 4)
FREE, HALF = [(0, 0), (0, 3)], X.astype(np.float16)
GRID = 1.4 * random(2, 3, 6, 2)
NO_AXES = fixed([], np.int64)


def text(body, opset=18, weights=None, **feed):
    return Case.of(parse(body, opset, **(weights or {})), **feed)


def pair(scale, opset, settings="", zero=", z"):
    x = X.astype(scale.dtype)
    kind = "float16" if scale.dtype == np.float16 else "float"
    body = f"""g({kind}[2,4,5,7] x) => ({kind}[] y) {{
        q = QuantizeLinear{settings}(x, s{zero})  y = DequantizeLinear(q, s{zero}) }}"""
    return text(body, opset, {"s": scale, "z": np.int8(0)}, x=x)


def group_norm(opset, count):
    scale, bias = fixed(random(count)), fixed(random(count, seed=1))
    return Case("GroupNormalization", X, scale, bias, num_groups=2, opset=opset, free=FREE)


IN_A_BRANCH = """g(bool c, float[2,4,5,7] x) => (float[] y) { y = If(c) <
    then_branch = t () => (float[] a) { a = ReduceMean(x, axes) },
    else_branch = e () => (float[] b) { b = ReduceMax(x, axes) }> }"""
SCAN = """g(float[3] s, float[3,70] x) => (float[] last, float[] y) {
    last, y = Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_output_axes=[-1],
    body = b (float[3] t, float[3] v) => (float[3] u, float[3] w) { u = Add(t, v)  w = Neg(u) }>(s, x) }"""
WHILE = """g(float x) => (float y) { y = Loop("", go, x) <
    body = b (int64 i, bool c, float t) => (bool d, float u) {
        f = Cast<to=1>(i)  r = Add(f, t)  u = Exp(r)  d = Less(u, limit) }> }"""
COUNTED = """g(int64 n, float[3] x) => (float[3] y) { y = Loop(n, "", x) <
    body = b (int64 i, bool c, float[3] t) => (bool d, float[3] u) { d = Identity(c)  u = Sin(t) }> }"""

# What 8.6 misreads or refuses, and the first release that reads it, if one does.
FORMS = {
    **{
        op: (Case(op, abs(X), fixed([1, -1]), keepdims=0, opset=18), "10.0")
        for op in ("ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2")
    },
    "in a branch": (text(IN_A_BRANCH, weights={"axes": [2]}, c=np.array(True), x=X), "10.0"),
    "no axes": (Case("ReduceSum", X, noop_with_empty_axes=1, opset=13), "10.0"),
    "empty axes": (Case("ReduceSum", X, NO_AXES, opset=13), "10.0"),
    "idle norm": (Case("ReduceL1", X, NO_AXES, noop_with_empty_axes=1), None),
    "part of a shape": (Case("Shape", X, start=1, end=-1, opset=15, free=[(0, 1)]), "10.0"),
    "end of a shape": (Case("Shape", X, start=-20, end=20, opset=15, free=FREE), "10.0"),
    "uneven split": (Case("Split", X, outputs=3, axis=3, num_outputs=3), "10.0"),
    "split of a free size": (Case("Split", X, outputs=2, axis=-1, num_outputs=2, free=FREE), "10.0"),
    "antialias": (Case("Resize", X, None, None, fixed([2, 4, 3, 3]), mode="linear", antialias=1), None),
    "aspect": (
        Case("Resize", X, None, None, fixed([9, 9]), axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
        None,
    ),
    "sized axes": (Case("Resize", X, None, None, fixed([9, 8]), axes=[3, 2], free=FREE), None),
    "scaled axes": (Case("Resize", X, None, fixed([2], np.float32), axes=[-2], mode="linear"), None),
    "padded axes": (Case("Pad", X, fixed([1, 2, 3, 0]), None, fixed([-1, 1])), "10.0"),
    "wrap": (Case("Pad", X, fixed([0, 0, 1, 9, 0, 0, 2, 0]), mode="wrap", free=FREE), "10.0"),
    "crop": (Case("Pad", X, fixed([0, 0, 1, -2, 0, -1, 2, 0]), mode="edge"), None),
    "dilated norm": (Case("LpPool", X, kernel_shape=[2, 2], dilations=[2, 1]), None),
    "rounded norm": (Case("LpPool", X, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1), None),
    "scatter": (Case("ScatterND", X, np.int64([[1], [1]]), X, reduction="max"), None),
    "elements": (
        Case("ScatterElements", X[0, 0], np.int64([[-1], [0], [4]]), X[1, 1, :3, :1], reduction="add"),
        None,
    ),
    "linear grid": (Case("GridSample", X, GRID, mode="linear", opset=20), None),
    "cubic grid": (Case("GridSample", X, GRID, mode="cubic", opset=20), None),
    "groups": (group_norm(21, 4), "10.9"),
    "half instances": (Case("InstanceNormalization", HALF, *[fixed(random(4), np.float16)] * 2), "9.0"),
    "half scale": (pair(np.float16(0.25), 19), "9.0"),
    "no zero point": (pair(np.float32(0.25), 21, "<output_dtype=3>", ""), "10.0"),
    "cast like": (Case("CastLike", X, HALF), "9.1"),
    "hardmax": (Case("Hardmax", X, axis=1), "9.2"),
    "old hardmax": (Case("Hardmax", X, axis=2, opset=11), "9.2"),
    "sign": (Case("Sign", INTEGERS), "10.0"),
    "cube": (Case("Pow", INTEGERS, fixed(3)), "10.12"),
    "powers": (Case("Pow", INTEGERS, INTEGERS % 5 - 1 + 70 * (abs(INTEGERS) < 2)), "10.12"),
    "integer exponent": (Case("Pow", X, fixed(3)), "10.12"),
    "three operands": (Case("Einsum", X[0, 0], X[1, 0], X[0, 1], equation="ab,cb,cd->da"), "10.0"),
    "diagonal": (Case("Einsum", X[:, :, :4], X[0, :1, 0], equation="aiik,ik->ai"), "10.12"),
    "vector by batch": (Case("MatMul", X[0, 0, :, 0], X[:1]), None),
    "computed kernel": (Case("Conv", X, random(3, 4, 2, 2)), "10.4"),
    "empty bias": (Case("Gemm", X[0, 0], X[0, 1].T, None), None),
    "steps alone": (Case("Slice", X[0, 0], fixed([0, 1]), fixed([4, 6]), None, fixed([2, 2])), None),
    "triangle of bool": (Case("Trilu", X > 0, upper=0), None),
    "negative scan axes": (text(SCAN, s=random(3), x=random(3, 70)), None),
    "step number": (text(WHILE, weights={"go": True, "limit": np.float32(1e3)}, x=np.array(-1, "f")), None),
    "condition": (text(COUNTED, n=np.array(3), x=random(3)), None),
}  # fmt: skip
# 8.6 reads these, but in an opset that is written down they need another spelling.
RESPELT = {
    "even split": Case("Split", X, outputs=2, axis=1, num_outputs=2),
    "saturating cast": Case("Cast", X, to=6, saturate=1, opset=25),
    "plain pool": Case("AveragePool", X, kernel_shape=[2, 2], dilations=[1, 1], opset=22),
    "half infinity": Case("IsInf", HALF, opset=20),
    "volume": Case("GridSample", random(2, 2, 3, 4, 5), random(2, 2, 1, 3, 3), opset=20),
    "bits": Case("BitwiseXor", INTEGERS, INTEGERS[::-1] * 1000),
    "unsigned": Case("Max", *[(INTEGERS + 6).astype(np.uint64)[::step] for step in (1, -1)]),
    "function body": Case("RMSNormalization", X, fixed(random(7)), opset=23),
}


def backend(release):
    return Backend("tensorrt", release, can_start=False)


class TakingAll:
    """A real parser at hand, which has no objection to what it misreads."""

    def __init__(self, release):
        self.target = backend(release).target

    def refusals(self, model, analysis, profiles):
        return {}


def prepared(case, parser, **settings):
    spans = {name: span.to_json() for name, span in case.profile.shapes.items() if span.min != span.max}
    config = {"model": {"path": "unused.onnx"}, "profiles": [spans] if spans else []} | settings
    return rewrite(graph.from_proto(case.proto), Config.model_validate(config), parser)


def refused(model, release):
    return backend(release).refusals(model, shapes.infer(model), [])


def assert_read_rightly(case, release):
    model = prepared(case, backend(release)).model
    proto = graph.to_proto(model, inline=True)
    onnx.checker.check_model(proto, full_check=True)
    assert objections(proto, release) == []
    assert refused(model, release) == {}
    feed = {x.name: case.feed[x.name].astype(x.dtype) for x in model.graph.inputs}
    for got, wanted in zip(run(proto, feed), run(case.proto, case.feed), strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, *[2e-3 if wanted.dtype == np.float16 else 1e-5] * 2)
    return model


@pytest.mark.parametrize("release", ["8.6", "9.3", "10.3"])
@pytest.mark.parametrize("name", [*FORMS, *RESPELT])
def test_only_what_the_release_reads_is_left(name, release):
    model = assert_read_rightly(RESPELT.get(name) or FORMS[name][0], release)
    assert release == "10.3" or (model.opset <= 17 and graph.to_proto(model).ir_version <= 10)


@pytest.mark.parametrize("name", FORMS)
def test_a_release_refuses_the_forms_that_it_does_not_read(name):
    case, read_from = FORMS[name]
    model = graph.from_proto(case.proto)
    assert refused(model, "8.6")
    assert not read_from or not refused(model, read_from)


@pytest.mark.parametrize("name", ["ReduceMean", "part of a shape", "uneven split", "wrap", "padded axes"])
def test_a_release_that_reads_a_form_keeps_it(name):
    case = FORMS[name][0]
    assert objections(case.proto, "8.6")
    model = prepared(case, backend("10.3")).model
    assert (ops(model), model.opset) == (
        [case.proto.graph.node[0].op_type],
        case.proto.opset_import[0].version,
    )


@pytest.mark.parametrize(
    "name", ["ReduceMean", "in a branch", "part of a shape", "uneven split", "antialias", "groups", "scatter"]
)
def test_a_form_is_replaced_although_the_parser_takes_it(name):
    model = prepared(FORMS[name][0], TakingAll("8.6")).model
    assert objections(graph.to_proto(model, inline=True), "8.6") == []


@pytest.mark.parametrize("name", FORMS)
def test_a_second_run_changes_nothing(name):
    case = FORMS[name][0]
    again = Case.of(graph.to_proto(prepared(case, backend("8.6")).model, inline=True))
    again.profile = case.profile
    assert prepared(again, backend("8.6")).outcome.details["rewrites"] == []


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample_in_every_mode(mode, padding, corners):
    x, grid = (X, GRID) if mode == "cubic" else (random(2, 2, 1, 4, 5), 1.4 * random(2, 2, 3, 3, 3))
    case = Case("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners, opset=20)
    assert "GridSample" not in ops(assert_read_rightly(case, "11.0"))


@pytest.mark.parametrize(
    ("name", "rule"),
    [("ReduceMean", "older-opset"), ("ReduceMean", "lower"), ("part of a shape", "spelling")],
)
def test_skipping_a_rule_does_not_let_a_misread_form_through(name, rule):
    with pytest.raises(ModelError, match=r"TensorRT 8\.6 would build 1 node") as caught:
        prepared(FORMS[name][0], TakingAll("8.6"), rewrite={"skip": [rule]})
    assert "'subject'" in caught.value.details[0]
    assert rule in caught.value.remedy


def test_skipping_a_rule_for_every_release_is_a_warning():
    case = Case("SpaceToDepth", random(1, 2, 4, 4), blocksize=2, mode="CRD", opset=28)
    (warning,) = prepared(case, backend("10.3"), rewrite={"skip": ["space-to-depth"]}).outcome.warnings
    assert "'subject'" in warning
    assert "space-to-depth" in warning


def test_what_keeps_the_opset_high_is_named():
    body = """g(float[2,4] x, float[1,4,4] c, int64[2] block) => (float[] y, float[] z) {
        [mean] y = ReduceMean(x, axes)  [fold] z = Col2Im(c, image, block) }"""
    with pytest.raises(ModelError) as caught:
        prepared(text(body, weights={"axes": [1], "image": [3, 3]}), backend("8.6"))
    assert "ReduceMean 'mean': TensorRT would ignore its axes" in caught.value.details[0]
    assert "'fold'" in caught.value.details[1]


HUGE = {"most": [2**63 - 1], "large": 2**40, "table": [2**40, 2**41, 0], "one": [1]}


@pytest.mark.parametrize(
    ("nodes", "is_harmless"),
    [
        ("y = Slice(x, one, most)", True),
        ("y = Min(x, large)", True),
        ("p = Less(x, one)  w = Where(p, most, x)  y = ReduceMin(w)", True),
        ("y = Mul(x, large)", False),
        ("y = Max(x, large)", False),
        ("y = Gather(table, x)", False),
        ("g = Gather(table, x)  y = ArgMax(g)", False),
    ],
)
def test_a_constant_beyond_int32_stops_release_8_unless_it_means_no_limit(nodes, is_harmless):
    case = text(f"g(int64[3] x) => (int64[] y) {{ {nodes} }}", 17, HUGE, x=np.int64([0, 1, 2]))
    prepared(case, backend("9.3"))
    if is_harmless:
        prepared(case, backend("8.6"))
    else:
        with pytest.raises(ModelError, match="would clamp the constant"):
            prepared(case, backend("8.6"))


NETWORK = """g(float[N,3,8,8] x) => (float[] y, int64[] size) {
    c = Conv(x, w)  a, b = Split<axis=1, num_outputs=2>(c)  n = InstanceNormalization(a, s, s)
    r = Resize<axes=[2,3], mode="linear", antialias=1>(n, "", "", sizes)
    m = ReduceMean(r, axes)  p = ReduceMax(b, axes)  y = Concat<axis=1>(m, p)  size = Shape<end=2>(y) }"""


@pytest.mark.parametrize(
    ("release", "precision"),
    [("8.6", "fp32"), ("8.6", "fp16"), ("8.6", "int8"), ("9.3", "int8"), ("9.3", "bf16"), ("10.3", "int8")],
)
def test_a_whole_build_has_only_what_the_release_reads(tmp_path, release, precision):
    weights = {"w": random(5, 3, 3, 3), "s": 2 + random(3), "sizes": [4, 4], "axes": [2, 3]}
    onnx.save(parse(NETWORK, 18, **weights), tmp_path / "source.onnx")
    np.savez(tmp_path / "data.npz", x=random(4, 3, 8, 8))
    config = {
        "model": str(tmp_path / "source.onnx"),
        "profiles": [{"x": {"min": [1, 3, 8, 8], "opt": [2, 3, 8, 8], "max": [4, 3, 8, 8]}}],
        "engine": {"backend": "tensorrt", "version": release},
        "precision": precision,
        "data": {"path": str(tmp_path / "data.npz")},
    }
    result = trtbuild.build(config, tmp_path / "out", until="verify", cache=False)
    proto = onnx.load(result.onnx)
    onnx.checker.check_model(proto, full_check=True)
    assert objections(proto, release) == []
    assert result.report["stages"]["precision"]["precision"] == precision
    assert release != "8.6" or (proto.opset_import[0].version, proto.ir_version) == (17, 8)


def test_random_graphs_are_prepared_rightly_for_release_8(tmp_path):
    outcomes = {seed: judge(replace(generate(seed), release="8.6"), tmp_path / "case") for seed in range(30)}
    assert {seed: each.why for seed, each in outcomes.items() if each.verdict in FAULTS} == {}
    assert sum(each.verdict == "right" for each in outcomes.values()) >= 24
