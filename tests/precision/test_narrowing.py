import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.precision.helpers import applied, built, f32, samples, weights
from tests.support.models import parse, profile, random, run
from tests.support.passes import Refusing
from trtbuild import graph, shapes
from trtbuild.cpu import rounding
from trtbuild.errors import CheckError, ConfigError, MachineError
from trtbuild.precision.plan import Plan
from trtbuild.precision.trials import realize

ROW = {"x": random(2, 16).clip(-1, 1)}
NO_SEARCH = {"type": "fp16", "search_time": 0}


def plain():
    return parse(
        """g (float[2, 16] x) => (float[2, 16] features) {
            a = MatMul(x, w1)  b = Sigmoid(a)  features = MatMul(b, w2) }""",
        w1=weights(16, 16), w2=weights(16, 16, seed=1),
    )  # fmt: skip


def interface(result):
    return [(x.name, x.dtype.name) for x in (*result.model.graph.inputs, *result.model.graph.outputs)]


def test_inputs_and_outputs_keep_their_names_and_types(tmp_path):
    result = applied(tmp_path, plain())
    assert interface(result) == [("x", "float32"), ("features", "float32")]
    assert len(result.nodes("Cast")) == 2
    assert 0 < result.error(ROW) < 0.002


@pytest.mark.parametrize(("kind", "dtype"), [("fp16", "float16"), ("bf16", "bfloat16")])
def test_narrow_inputs_and_outputs(tmp_path, kind, dtype):
    section = {"type": kind, "narrow_io": True}
    result = applied(tmp_path, plain(), section)
    assert interface(result) == [("x", dtype), ("features", dtype)]
    assert not result.nodes("Cast")
    built(tmp_path, plain(), section)


def test_an_input_too_large_for_fp16_stays_fp32_with_a_warning(tmp_path):
    source = parse(
        "g (float[2, 16] x) => (float[2, 16] features) { a = Mul(x, down)  features = MatMul(a, w) }",
        down=f32(1e-4), w=weights(16, 16),
    )  # fmt: skip
    result = applied(tmp_path, source, {"type": "fp16", "narrow_io": True}, data={"ranges": {"x": [0, 1e6]}})
    assert interface(result) == [("x", "float32"), ("features", "float16")]
    assert "'x' stayed FP32" in result.outcome.warnings[0]


def test_fp32_changes_nothing_and_reports_what_the_graph_has(tmp_path):
    assert applied(tmp_path, plain(), "fp32").outcome.details["precision"] == "fp32"
    half = onnx.load(applied(tmp_path, plain()).path)
    assert applied(tmp_path, half, "fp32").outcome.details["precision"] == "fp16"


def test_a_second_run_changes_nothing(tmp_path):
    once = applied(tmp_path, plain())
    twice = applied(tmp_path, onnx.load(once.path))
    assert [node.op for node in twice.model.graph.nodes] == [node.op for node in once.model.graph.nodes]


def test_pins(tmp_path):
    result = applied(
        tmp_path, plain(), {"type": "half", "keep_nodes": "*_2", "keep_ops": ["sigmoid", "Conv"]}
    )
    assert result.kept == {
        "Sigmoid_1": "pinned by precision.keep_ops",
        "MatMul_2": "pinned by precision.keep_nodes",
    }
    assert result.types("MatMul") == ["float16", "float32"]
    assert "Conv" in result.outcome.warnings[0]


@pytest.mark.parametrize(
    ("key", "word", "meant"), [("keep_nodes", "MatMul2", "MatMul_2"), ("keep_ops", "Sigmod", "Sigmoid")]
)
def test_a_misspelt_pin_is_refused(tmp_path, key, word, meant):
    with pytest.raises(ConfigError, match=f"Did you mean '{meant}'") as caught:
        applied(tmp_path, plain(), {"type": "fp16", key: [word]})
    assert caught.value.key == ("precision", key, 0)


def test_a_graph_that_stays_fp32_is_reported_so(tmp_path):
    result = applied(tmp_path, plain(), {"type": "fp16", "keep_nodes": ["*"]})
    assert result.outcome.details["precision"] == "fp32"
    assert "No node could be made fp16" in result.outcome.warnings[0]


def test_tensorrt_8_has_no_bf16(tmp_path):
    with pytest.raises(MachineError, match=r"8\.6 has no BF16"):
        applied(tmp_path, plain(), "bfloat16", Refusing((), "tensorrt", (8, 6, 1)))


def test_what_the_backend_refuses_stays_fp32(tmp_path):
    assert list(applied(tmp_path, plain(), backend=Refusing(("Sigmoid",))).kept) == ["Sigmoid_1"]


def test_shape_arithmetic_and_indices_are_not_narrowed(tmp_path):
    source = parse(
        """g (float[n] x, float[1] at) => (float[m] part, float[1] picked) {
            a = Tanh(x)  size = Shape(a)  real = Cast<to = 1>(size)  less = Mul(real, share)
            end = Cast<to = 7>(less)  part = Slice(a, start, end)
            scaled = Mul(at, far)  index = Cast<to = 7>(scaled)  picked = Gather(a, index) }""",
        share=f32(0.7), far=f32(2999), start=np.array([0]),
    )  # fmt: skip
    result = applied(tmp_path, source, NO_SEARCH, profile=profile(x=[(3000,), (3001,), (5000,)], at=(1,)))
    assert result.types("Mul") == ["float32"] * 2
    assert result.types("Tanh") == ["float16"]
    assert result.error({"x": random(4099), "at": f32([0.9123])}) < 0.001


def test_a_threshold_is_not_rounded_and_a_bound_stays_finite(tmp_path):
    source = parse(
        """g (float[2, 16] x) => (bool[2, 16] over, float[2, 16] features) {
            a = MatMul(x, w)  over = Greater(a, threshold)  features = Clip(a, zero, most) }""",
        w=weights(16, 16), threshold=f32(0.1), zero=f32(0), most=f32(3.4e38),
    )  # fmt: skip
    result = applied(tmp_path, source, NO_SEARCH)
    assert result.nodes("Greater")[0].inputs[1].dtype == np.float32
    assert result.nodes("Clip")[0].inputs[2].values == 65504


CONTROL_FLOW = {
    "If": """y = If(flag) <
        then_branch = t () => (float[2, 16] p) { BODY(x, p) },
        else_branch = e () => (float[2, 16] q) { q = MatMul(x, w) }>""",
    "Loop": """y = Loop(three, "", x) <
        body = b (int64 i, bool go, float[2, 16] s) => (bool on, float[2, 16] p) {
            on = Identity(go)  BODY(s, p) }>""",
    "Scan": "y = Scan(x) <num_scan_inputs = 1, body = b (float[16] s) => (float[16] p) { BODY(s, p) }>",
}


@pytest.mark.parametrize("op", CONTROL_FLOW)
def test_subgraphs_are_measured_and_narrowed(tmp_path, op):
    text = CONTROL_FLOW[op]
    for read in "xs":
        body = f"a = MatMul({read}, w)  big = Mul(a, up)  huge = Mul(big, up)"
        text = text.replace(f"BODY({read}, p)", f"{body}  c = Div(huge, up)  d = Div(c, up)  p = Tanh(d)")
    source = parse(
        f"g (float[2, 16] x, bool flag) => (float[2, 16] y) {{ {text} }}",
        w=weights(16, 16), up=f32(1000), three=np.array(3),
    )  # fmt: skip
    result = applied(tmp_path, source, NO_SEARCH, data={"ranges": {"flag": [1, 1]}})
    assert (result.types("Mul"), result.types("Div")) == (["float16", "float32"], ["float32", "float16"])
    assert sorted(result.types("MatMul")) == ["float16"] + ["float32"] * (op == "If")  # a branch never taken
    assert 0 < result.error(ROW | {"flag": np.array(True)}) < 0.005


def test_ranges_are_measured_at_the_largest_size_too(tmp_path):
    source = parse(
        "g (float[n] x) => (float[1] y) { a = Relu(x)  b = ReduceSum(a)  y = Sqrt(b) }",
    )
    data = samples(tmp_path, [np.full(8, 100, np.float32)])
    result = applied(tmp_path, source, NO_SEARCH, profile=profile(x=[(1,), (8,), (4000,)]), data=data)
    assert set(result.kept) == {"ReduceSum_1", "Sqrt_2"}


def test_held_out_samples_are_not_tuned_on(tmp_path):
    arrays = [random(2, 16, seed=seed) * (1e6 if seed % 4 == 3 else 1) for seed in range(8)]
    assert applied(tmp_path, plain(), data=samples(tmp_path, arrays)).kept == {}


def cancelling():
    """Every range is fine, but FP16 steps by 4 near 5,000."""
    before = " ".join(f"a{i + 1} = Tanh(a{i})" for i in range(10))
    after = " ".join(f"b{i + 1} = Sin(b{i})" for i in range(10))
    return parse(
        f"""g (float[2, 16] x) => (float[2, 16] features) {{
            a0 = MatMul(x, w) {before} high = Add(a10, offset)  flat = Identity(high)  b0 = Sub(flat, offset)
            {after} features = MatMul(b10, w) }}""",
        w=weights(16, 16), offset=f32(5000),
    )  # fmt: skip


def test_the_search_finds_the_two_nodes_that_cancel(tmp_path):
    result = applied(tmp_path, cancelling())
    assert set(result.kept) == {"Add_11", "Sub_13"}
    assert "alone" in result.kept["Add_11"]
    assert result.error(ROW) < 0.005


def test_the_search_stops_at_its_time_limit_and_says_so(tmp_path):
    result = applied(tmp_path, cancelling(), {"type": "fp16", "search_time": "1ms"})
    assert "search_time ran out" in result.outcome.warnings[0]


def test_a_tolerance_out_of_reach_fails_the_run(tmp_path):
    with pytest.raises(CheckError):
        built(tmp_path, plain(), "fp16", verify={"min_cosine": 1 - 1e-13})


def test_a_model_that_onnx_runtime_cannot_load_is_narrowed_with_a_warning(tmp_path):
    source = parse(
        "g (float[2, 16] x) => (float[2, 16] y) { a = MatMul(x, w)  y = plugins.Mystery(a) }",
        w=weights(16, 16),
    )
    result = applied(tmp_path, source)
    assert result.types("MatMul") == ["float16"]
    assert result.nodes("Mystery")[0].inputs[0].dtype == np.float32
    assert "Ranges could not be measured" in result.outcome.warnings[0]


STEPS = [
    "Tanh({0})",
    "Add({0}, {1})",
    "MatMul({0}, w)",
    "Transpose({0})",
    "Max({0}, {1}, w)",
    "Cast<to = 1>({0})",
]


@given(
    st.lists(
        st.tuples(st.sampled_from(STEPS), *[st.integers(0, 99)] * 2, st.booleans()), min_size=1, max_size=8
    ),
    st.data(),
)
def test_any_mix_of_kept_nodes_is_well_typed_and_close(steps, data):
    lines = [
        f"t{i + 1} = " + op.format(f"t{a % (i + 1)}", f"t{b % (i + 1)}")
        for i, (op, a, b, _) in enumerate(steps)
    ]
    outputs = sorted(data.draw(st.sets(st.integers(1, len(steps)), min_size=1)))
    returns = ", ".join(f"float[4, 4] t{index}" for index in outputs)
    source = parse(f"g (float[4, 4] t0) => ({returns}) {{ {' '.join(lines)} }}", w=weights(4, 4))
    model = graph.from_proto(source)
    shapes.annotate(model, shapes.infer(model))
    kept = {node.name: "" for node, step in zip(model.graph.nodes, steps, strict=True) if step[3]}
    ends = data.draw(st.frozensets(st.sampled_from([f"t{index}" for index in (0, *outputs)])))
    result = realize(model, Plan(rounding.FP16, kept, narrow_io=ends))
    onnx.checker.check_model(graph.to_proto(result), full_check=True)
    interface = [*result.graph.inputs, *result.graph.outputs]
    assert [x.name for x in interface] == [f"t{index}" for index in (0, *outputs)]
    assert {x.name for x in interface if x.dtype == np.float16} == ends
    rounding.make_twin(result)
    x = random(4, 4)
    for got, expected in zip(
        run(result, {"t0": x.astype(result.graph.inputs[0].dtype)}), run(source, {"t0": x}), strict=True
    ):
        np.testing.assert_allclose(got, expected, atol=0.02, rtol=0.02)


def test_a_graph_without_weights_can_spare_most_of_its_nodes(tmp_path):
    source = parse(
        "g (float[32] x) => (float[32] y) { a = Add(x, far)  b = Sub(a, far)  y = Tanh(b) }",
        far=f32(5000),
    )
    assert set(applied(tmp_path, source).kept) == {"Add_0", "Sub_1"}


def test_an_empty_tensor_does_not_stop_the_measuring(tmp_path):
    source = parse(
        """g (float[2, 16] x) => (float[2, 16] features) {
            none = Slice(x, zero, zero)  a = Log(none)  b = Concat<axis = 0>(a, x)
            big = Mul(b, up)  huge = Mul(big, up)  features = Softsign(huge) }""",
        zero=np.array([0]), up=f32(1000),
    )  # fmt: skip
    assert set(applied(tmp_path, source, NO_SEARCH).kept) == {"Slice_0", "Log_1", "Mul_4", "Softsign_5"}
