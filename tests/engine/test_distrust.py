"""A model that parses is still not built if the parser has misread it."""

import numpy as np
import pytest

from tests.support.builds import built, span
from tests.support.models import model, profile, random, save
from trtbuild import engine, graph, shapes
from trtbuild.config.engine import EngineSection
from trtbuild.engine.build import building, settings
from trtbuild.engine.library import open_library
from trtbuild.errors import ModelError
from trtbuild.target import CLASSIC, RTX, Target, misreadings

HEADS = "float16[1,2,4,16]"
QKV = f"{HEADS} q, {HEADS} k, {HEADS} v"
ATTEND = 'Attention(q, k, v, "", "", "", n)'
IGNORING = {
    "an input": f"g({QKV}, int64[1] n) => ({HEADS} y) {{ y = {ATTEND} }}",
    "a computed tensor": f"g({QKV}, int32[1] m) => ({HEADS} y) {{ n = Cast<to=7>(m)  y = {ATTEND} }}",
    "a shared input": f"g({QKV}, int64[1] n) => ({HEADS} y, int64[1] z) {{ y = {ATTEND} z = Neg(n) }}",
    "in a branch": f"""g({QKV}, int64[1] n, bool c) => ({HEADS} z) {{ z = If(c) <
        then_branch = a() => ({HEADS} y) {{ y = {ATTEND} }},
        else_branch = b() => ({HEADS} w) {{ w = Neg(q) }}> }}""",
}
LOOP = """g(int64 n, bool c, float s) => (float e, float[?] y) {{ e, y = Loop({count}, c, s) <
    body = b(int64 i, bool go, float a) => (bool on, float o, float p) {{
        o = Add(a, a)  on = Less(o, s)  p = Neg(o) }}> }}"""
NEEDING_NO_VALUES = [
    "g(float[3] x, float[3] unused) => (float[3] y) { y = Neg(x) }",
    "g(float[3] x) => (int64[1] y, int64 z) { y = Shape(x)  z = Size(x) }",
    "g(float[3,3] x, int32[1] t) => (float[3,3] y, int32[3,3] z) { y = EyeLike(x)  z = CastLike(y, t) }",
    "g(float[6] x, float[2,3] t) => (float[2,3] y) { s = Shape(t)  y = Reshape(x, s) }",
    "g(float[3] x, float r) => (float[3] y) { y = Dropout(x, r) }",
    """g(float[3] x, float v) => (float[5] y) {
        p = Constant<value_ints=[1,1]>()  y = Pad<mode="edge">(x, p, v) }""",
    "g(float[3] x, float v) => (float[3] y) { p = Constant<value_ints=[0,0]>()  y = Pad(x, p, v) }",
    'g(float[3] x, float[2] r) => (float[6] y) { s = Constant<value_ints=[6]>()  y = Resize(x, r, "", s) }',
    "g(float[3] x) => (float[3] x, float[3] y) { y = Neg(x) }",
    LOOP.format(count="n"),
]


def refused(subject, backend=None):
    backend = backend or engine.select(EngineSection(backend=RTX), must_build=False)
    found = backend.refusals(subject, shapes.infer(subject), [])
    return {node.outputs[0].name: why.reason for node, why in found.items()}


def build(folder, text, opset=24, backend=RTX, **weights):
    source, config = save(folder, text, opset, **weights), EngineSection(backend=backend)
    sizes = profile(**{x.name: tuple(x.shape) for x in graph.load(source).graph.inputs})
    chosen = engine.select(config, must_build=True)
    return engine.build(source, [sizes], config, chosen, folder / "plan", folder)


@pytest.mark.parametrize("name", IGNORING)
def test_a_node_whose_input_is_ignored_counts_as_refused(name):
    found = refused(model(IGNORING[name], 24))
    assert list(found) == ["y"]
    assert "ignores its input 'n'" in found["y"]


@pytest.mark.parametrize("release", [None, "8.6", "10.16", "11.4"])
def test_a_build_that_ignores_an_input_fails_and_leaves_no_plan(release, simulate, tmp_path):
    if release:
        simulate(release)
    with pytest.raises(ModelError) as caught:
        build(tmp_path, IGNORING["a shared input"], backend=CLASSIC if release else RTX)
    (line,) = caught.value.details
    assert line.startswith("Attention")
    assert "ignores its input 'n'" in line
    assert "simpler operators" in line
    assert not (tmp_path / "plan").exists()


@pytest.mark.parametrize("text", NEEDING_NO_VALUES)
def test_an_input_whose_values_are_not_needed_may_be_ignored(text):
    assert refused(model(text, 19)) == {}


def test_an_input_keeps_its_name_as_a_loops_condition(tmp_path):
    text = """g(bool c, float s) => (float e) { e = Loop("", c, s) <
        body = b(int64 i, bool go, float a) => (bool on, float o) { o = Add(a, a)  on = Less(o, s) }> }"""
    chosen = settings.Settings.of(EngineSection(), engine.Backend(RTX, "1.7", can_start=True))
    request = building.BuildOrder(save(tmp_path, text), [], chosen, input_names=["c", "s"])
    built = building.attempt(open_library(RTX), request)
    assert built.size
    assert built.wiring.inputs == ["c", "s"]


def recurrent(op, gates, attributes):
    text = f"g(float[4,1,3] x) => (float[4,1,1,2] y) {{ y = {op}<hidden_size=2, {attributes}>(x, w, r) }}"
    return model(text, w=random(1, 2 * gates, 3), r=random(1, 2 * gates, 2))


LATE_ALPHA = recurrent("GRU", 3, 'activations=["Sigmoid", "Elu"], activation_alpha=[0.3]')
TO_FLOAT8 = "g(float[3] x) => (float8e4m3fn[3] y) {{ y = Cast<to=17, saturate={}>(x) }}"


@pytest.mark.parametrize(
    ("subject", "backend", "reason"),
    [
        (recurrent("RNN", 1, 'activations=["Softplus"]'), RTX, misreadings.SOFTPLUS),
        (recurrent("RNN", 1, 'activations=["Softsign"]'), RTX, None),
        (recurrent("LSTM", 4, "clip=3.0"), RTX, misreadings.CLIPS_CELL),
        (recurrent("LSTM", 4, "clip=50.0"), RTX, None),
        (recurrent("GRU", 3, "clip=3.0"), RTX, None),
        (LATE_ALPHA, CLASSIC, misreadings.MISPLACES),
        (LATE_ALPHA, RTX, None),
        (recurrent("GRU", 3, 'activations=["Elu", "Tanh"], activation_alpha=[0.3]'), CLASSIC, None),
        (model(LOOP.format(count='""')), RTX, misreadings.OPEN_ENDED),
        (model(LOOP.format(count="most"), most=np.int64(2**63 - 1)), RTX, misreadings.OPEN_ENDED),
        (model(LOOP.format(count="n")), RTX, None),
        (model(TO_FLOAT8.format(0), 19), RTX, misreadings.SATURATES),
        (model(TO_FLOAT8.format(1), 19), RTX, None),
    ],
)
def test_a_misread_form_with_no_rewrite_is_refused(subject, backend, reason):
    found = misreadings.misread(Target.named(backend, None), subject)
    assert list(found.values()) == ([reason] if reason else [])


def test_a_misread_form_fails_the_build_with_its_remedy(tmp_path):
    with pytest.raises(ModelError) as caught:
        build(tmp_path, LOOP.format(count='""'), 17)
    assert "1,024" in caught.value.details[0]
    assert "greatest number of steps" in caught.value.details[0]
    assert not (tmp_path / "plan").exists()


def test_a_seed_that_is_ignored_gets_a_warning(tmp_path):
    text = "g(float[3] x) => (float[3] y) { r = RandomUniformLike<seed=1.0>(x)  y = Add(x, r) }"
    assert any("ignores its seed" in line for line in build(tmp_path, text, 17).warnings)


def test_an_operator_that_is_newer_than_the_audit_gets_a_warning(monkeypatch):
    subject = model("g(float[3] x) => (float[3] y) { r = Abs(x)  y = Elu(r) }", 22)
    assert misreadings.caveats(subject) == []
    monkeypatch.setattr(misreadings.Target, "audited_opset", 21)
    assert [line.split()[0] for line in misreadings.caveats(subject)] == ["Elu"]


@pytest.mark.parametrize("rows", [(1, 1, 9), (8, 8, 9)])
def test_a_loop_that_grows_is_named_and_the_profile_is_not_blamed(tmp_path, rows):
    text = """g(float[N,4] x, int64 n) => (float[1,1] y) {
        [doubling] h = Loop(n, go, x) <body = b (int64 i, bool c, float[?,4] s) => (bool d, float[?,4] t) {
            d = Identity(c)  t = Concat<axis=0>(s, s) }>
        y = ReduceSum(h) }"""
    profile = {"x": span(*([size, 4] for size in rows)), "n": {"values": span([1], [2], [5])}}
    with pytest.raises(ModelError, match=r"'doubling': it changes the shape of 'x'.*constants: \{n"):
        built(tmp_path, text, {"profiles": [profile], "verify": False}, until="engine", go=np.True_)
