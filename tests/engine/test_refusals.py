import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import faults
from tests.support.models import model
from trtbuild import engine, graph, shapes
from trtbuild.config.engine import EngineSection
from trtbuild.engine import wording
from trtbuild.engine.parser import refusals
from trtbuild.target import CLASSIC, RTX
from trtbuild.target.refusal import NO_PLUGIN, NOT_IMPLEMENTED


def real():
    return engine.select(EngineSection(backend=RTX), must_build=False)


def refused(subject, backend=None):
    found = (backend or real()).refusals(subject, shapes.infer(subject), [])
    return {node.outputs[0].name: why.reason for node, why in found.items()}


def test_a_graph_that_parses_has_no_refusals():
    assert refused(model("g(float[n,3] x) => (float[n,3] y) { y = Relu(x) }")) == {}


def test_every_refused_node_is_found_though_the_parser_stops_at_the_first():
    subject = model("""g(int32[3,3] x, bool[3] b, float[3,3] f) => (int32[3,3] m2, bool[1] r, float d) {
        m1 = MatMul(x, x)  n = Neg(m1)  m2 = MatMul(n, x)  r = ReduceMax(b)
        e = MatMul(f, f)  d = Det(e) }""")
    found = refused(subject)
    assert list(found) == ["m1", "m2", "r", "d"]
    assert "INT32" in found["m2"]
    assert found["d"] == NOT_IMPLEMENTED.reason


def test_nodes_in_subgraphs_are_found_and_their_holder_is_not_blamed():
    subject = model("""g(bool c, int32[3,3] x) => (int32[3,3] y) { y = If(c) <
        then_branch = a() => (int32[3,3] p) { p = MatMul(x, x) },
        else_branch = b() => (int32[3,3] r) { q = Neg(x)  r = MatMul(q, q) }> }""")
    assert set(refused(subject)) == {"p", "r"}


def test_nodes_that_parse_only_in_context_are_not_refused():
    subject = model(
        """g(float[3,3] f, float[n,4,8,8] x, uint8[4] u) => (float d, float[?,?,?] y, uint8[4] o) {
            d = Det(f)
            q = QuantizeLinear(x, scale, zero)  back = DequantizeLinear(q, scale, zero)
            w = DequantizeLinear(w8, scale, zero)  c = Conv(back, w)
            s = Shape(c)  same = Reshape(c, s)
            axes = Identity(one)  y = ReduceSum<keepdims=0>(same, axes)
            wide = Cast<to=1>(u)  o = Cast<to=2>(wide) }""",
        scale=np.float32(0.1),
        zero=np.int8(0),
        w8=np.ones((256, 4, 3, 3), np.int8),
        one=np.array([1]),
    )
    assert set(refused(subject)) == {"d"}


def test_a_node_behind_a_refused_quantizer_is_still_judged():
    subject = model(
        """g(float[3,3] f, float[4] x) => (float d, float[4] y) { d = Det(f)
            q = QuantizeLinear(x, scale, zero)  y = DequantizeLinear(q, scale, zero) }""",
        scale=np.float32(0.1),
        zero=np.int8(3),
    )
    assert set(refused(subject)) == {"d", "q", "y"}


def test_a_complaint_that_names_no_node_is_traced_to_it():
    text = """g(float[4] x, int64[2] i, float[2] u) => (float[4] y) {
        r = Relu(x)  s = ScatterElements<reduction="add">(r, i, u)  y = Neg(s) }"""
    assert refused(model(text, 18)) == {"s": "Unsupported reduction type"}


def test_a_type_that_tensorrt_lacks_is_blamed_on_the_nodes_that_touch_it():
    found = refused(model("g(uint16[3] x) => (float[3] y) { a = Add(x, x)  f = Cast<to=1>(a)  y = Relu(f) }"))
    assert found == dict.fromkeys("af", "TensorRT has no uint16 type")


def test_nodes_that_parse_but_would_not_build_as_meant_are_refused():
    subject = model(
        """g(float[1,4,4] b, float[1,1,4] s, float[2,5000] x)
            => (int64[?,3] n, float[2,4000] t, float[2,5000] r) {
            n = NonMaxSuppression(b, s)  t, i = TopK(x, k)  r = vendor.Relu(x) }""",
        k=np.array([4000]),
    )
    assert set(refused(subject)) == {"n", "t", "r"}
    assert refused(model("g(float[2,3,4,8] x) => (float[2,3,4,8] y) { y = Attention(x, x, x) }", 23))


def test_large_weights_are_never_read(tmp_path, monkeypatch):
    text = "g(float[n,64] x) => (float d) { y = MatMul(x, w)  z = Relu(y)  d = Det(z) }"
    graph.save(model(text, w=np.ones((64, 64), np.float32)), tmp_path / "m.onnx")
    subject = graph.load(tmp_path / "m.onnx")
    monkeypatch.setattr(graph.weights.Stored, "read", lambda self: pytest.fail("a weight was read"))
    assert set(refused(subject)) == {"d"}


def test_weights_that_are_left_unread_are_not_taken_for_each_other():
    text = "g(float[n,64] x) => (float[n,32] y) { h = MatMul(x, a)  y = MatMul(h, b) }"
    assert refused(model(text, a=np.ones((64, 64), np.float32), b=np.ones((64, 32), np.float32))) == {}


def test_equal_nodes_are_asked_about_once_and_answers_are_remembered(monkeypatch):
    steps = " ".join(f"t{i + 1} = MatMul(t{i}, t0)" for i in range(300))
    subject, backend = model(f"g(int32[3,3] t0) => (int32[3,3] t300) {{ {steps} }}"), real()
    sent, parse = [], refusals._Batch.parse
    monkeypatch.setattr(refusals._Batch, "parse", lambda self: sent.extend(self.models) or parse(self))
    assert len(refused(subject, backend)) == 300
    assert len(sent) <= 4
    sent.clear()
    assert len(refused(subject, backend)) == 300
    assert not sent


def test_a_node_that_crashes_the_parser_is_refused(monkeypatch):
    monkeypatch.setattr(refusals, "parse_each", faults.crashing_parser)
    found = refused(model("g(float[3,3] x) => (float d) { a = Softsign(x)  d = Det(a) }"))
    assert found == {"a": refusals.CRASH.reason, "d": NOT_IMPLEMENTED.reason}


STEPS = {
    "{y} = Relu({x})": False,
    "{y} = MatMul({x}, {x})": False,
    "{y}s = Shape({x})  {y} = Reshape({x}, {y}s)": False,
    "{y} = MaxPool<kernel_shape=[2,2], dilations=[2,2], pads=[1,1,1,1]>({x})": True,
    '{y} = Einsum<equation="ABCD->ABDC">({x})': True,
    "{y}i = Cast<to=6>({x})  {y} = MatMul({y}i, {y}i)  {y}f = Cast<to=1>({y})": True,
}


@given(st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=6))
def test_the_parser_and_the_table_find_exactly_the_faulty_steps_of_any_chain(steps):
    lines, last = [], "x"
    for index, step in enumerate(steps):
        lines.append(step.format(x=last, y=f"t{index}"))
        last = f"t{index}f" if "{y}f" in step else f"t{index}"
    subject = model(f"g(float[n,2,4,4] x) => (float[n,2,4,4] {last}) {{ {' '.join(lines)} }}")
    expected = {f"t{index}" for index, step in enumerate(steps) if STEPS[step]}
    assert set(refused(subject)) == expected
    assert set(refused(subject, engine.Backend(RTX, None, can_start=False))) == expected


@pytest.mark.parametrize(
    ("name", "release", "expected"),
    [
        (RTX, None, {"n"}),
        (CLASSIC, "8.6.1", {"h", "b"}),
        (CLASSIC, "10.3.0", set()),
        (CLASSIC, "11.4", set()),
    ],
)
def test_the_table_follows_the_backend_and_its_release(name, release, expected):
    subject = model("""g(float[2,3] x) => (int64[2,?] n, float[2,3] h, bfloat16[2,3] b) {
        n = NonZero(x)  h = Hardmax(x)  b = Cast<to=16>(x) }""")
    assert set(refused(subject, engine.Backend(name, release, can_start=False))) == expected


@pytest.mark.parametrize("release", ["8.6", "11.4"])
def test_classic_parsers_are_asked_too_even_where_they_name_no_node(simulate, release):
    simulate(release)
    subject = model("g(float[3] x) => (float[3] y) { r = Relu(x)  a = my.A(r)  y = my.B(a) }")
    backend = engine.select(EngineSection(), must_build=True)
    assert refused(subject, backend) == dict.fromkeys("ay", NO_PLUGIN.reason)


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        ("false", NOT_IMPLEMENTED.reason),
        ('(a == 0) && "Antialiasing is not supported."', "Antialiasing is not supported"),
        ("Assertion failed: std::max(a) > 1: Axis must be a constant!", "Axis must be a constant"),
        (
            "Invalid Node - c~3\nITensor::getDimensions: Error Code 4:"
            " API Usage Error (c~3: bad. In f at /a/b.cpp:7)",
            "c: bad",
        ),
    ],
)
def test_reasons_are_readable(said, reason):
    assert wording.parser_refusal(said).reason == reason
