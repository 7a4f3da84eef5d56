"""What the builder made of a graph: the readers, the figures, the advice and the gates."""

import json

import numpy as np
import pytest

import trtbuild
from tests.support import builds, models
from trtbuild import engine
from trtbuild.config.engine import EngineSection
from trtbuild.engine.plan import inspector, log
from trtbuild.engine.plan.describing import describe
from trtbuild.engine.plan.listing import UnreadableError

NET = """g (float[N, 8, H, W] x) => (float[N, ?, 16] y) {
    [first] a = Conv<pads=[1, 1, 1, 1]>(x, kernel) [bend] b = Relu(a) [rows] c = Reshape(b, rows)
    [turn] d = Transpose<perm=[0, 2, 1]>(c) [left] e = MatMul(d, w) [right] f = MatMul(d, v)
    [gate] y = Mul(e, f)
}"""
WEIGHTS = {
    "kernel": models.random(20, 8, 3, 3), "rows": np.array([0, 0, -1]), "w": models.random(20, 16),
    "v": models.random(20, 16, seed=1),
}  # fmt: skip
USUAL = [2, 8, 16, 24]


def plan_of(folder, text=NET, config=None, opset=17, **weights):
    config = {"verify": False} | (config or {})
    return builds.built(folder, text, config, opset, None, **(WEIGHTS if text == NET else weights)).report[
        "stages"
    ]["engine"]["plan"]


def profiles(*spans):
    return {"profiles": [{"x": builds.span(*span)} for span in spans]}


def advice(plan, topic):
    return [entry for entry in plan["advice"] if entry["topic"] == topic]


def test_sizes_that_vary_are_counted_at_opt_and_only_for_the_first_profile(tmp_path):
    fixed = plan_of(tmp_path, config=profiles([USUAL] * 3))
    free = [[1, 8, 8, 8], USUAL, [4, 8, 32, 32]]
    one, two = (plan_of(tmp_path, config=profiles(*spans)) for spans in ([free], [free, [[8, 8, 8, 8]] * 3]))
    assert (one["kernels"], one["bytes_moved"]) == (two["kernels"], two["bytes_moved"])
    moved = [
        [each["bytes_moved"] for each in plan["layers"] if each["kind"] != "copy"] for plan in (one, fixed)
    ]
    assert moved[0] == pytest.approx(moved[1], rel=0.01)
    assert fixed["kernels"] == len(fixed["layers"])
    assert fixed["bytes_moved"] == sum(layer["bytes_moved"] for layer in fixed["layers"])
    conv = next(layer for layer in fixed["layers"] if layer["kind"] == "convolution")
    assert (conv["nodes"][:2], conv["dtype"]) == (["first", "bend"], "float32")
    assert conv["bytes_moved"] == pytest.approx(4 * (2 * (8 + 20) * 16 * 24 + 20 * 8 * 9), abs=64)


def test_only_the_rows_that_are_looked_up_count(tmp_path):
    text = "g (int64[4] i) => (float[4, 64] y) { y = Gather(table, i) }"
    plan = plan_of(tmp_path, text, table=models.random(1000, 64))
    assert (plan["bytes_moved"], plan["weight_bytes"]) == (4 * 8 + 2 * 4 * 64 * 4, 256_000)


def test_advice_on_an_island_odd_channels_and_a_wasteful_profile(tmp_path):
    config = profiles([[1, 8, 8, 8], USUAL, [4, 8, 512, 512]])
    config["precision"] = {"type": "fp16", "keep_nodes": ["gate"], "search_effort": 0.01}
    plan = plan_of(tmp_path, config=config)
    assert [entry["nodes"] for entry in advice(plan, "fp32")] == [["gate"]]
    (channels,) = advice(plan, "channels")
    assert channels["nodes"] == ["first", "left", "right"]
    assert "24 for 20" in channels["message"]
    assert "Lower the max" in advice(plan, "profile")[0]["message"]
    assert "float32 to float16" in plan["layers"][0]["changes"]


def attention(width, between="t = Identity(s)", outputs=""):
    operand = f"float[2, 2, 64, {width}]"
    return f"""g ({operand} q, {operand} k, {operand} v) => ({operand} y {outputs}) {{
        kt = Transpose<perm=[0, 1, 3, 2]>(k) [scores] s = MatMul(q, kt) {between} [softmax] w = Softmax(t)
        [mix] y = MatMul(w, v)
    }}"""


@pytest.mark.parametrize(
    ("text", "precision", "reason"),
    [
        (attention(32), "fp16", None),
        (attention(32), "fp32", "it is in FP32"),
        (attention(32), {"type": "fp16", "keep_nodes": ["scores"]}, "its MatMul is in FP32"),
        (attention(32, outputs=", float[2, 2, 64, 64] w"), "fp16", "also used elsewhere"),
        (attention(300), "fp16", "its heads are 300 wide"),
    ],
    ids=["fused", "fp32", "partly-fp32", "weights-returned", "wide"],
)
def test_an_attention_fuses_or_the_advice_says_why(tmp_path, text, precision, reason):
    plan = plan_of(tmp_path, text, {"precision": precision})
    assert plan["fused_attention"] == (reason is None)
    assert [(entry["nodes"], reason in entry["message"]) for entry in advice(plan, "attention")] == (
        [(["scores", "softmax", "mix"], True)] if reason else []
    )


def test_advice_on_a_layer_that_does_not_run_in_int8(tmp_path):
    text = """g (float[1, 16, 32, 32] x) => (float[1, 16, 32, 32] y) {
        q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)
        w = DequantizeLinear(whole, step, zero)
        [layer] y = Conv<pads=[1, 1, 1, 1]>(d, w)
    }"""
    whole = (20 * models.random(16, 16, 3, 3)).astype(np.int8)
    plan = plan_of(tmp_path, text, step=np.float32(0.1), zero=np.int8(0), whole=whole)
    assert [entry["nodes"] for entry in advice(plan, "int8")] == [["layer"]]


def logged(activations=64, dims="2,4"):
    port = f"{{ Name: x, Dimensions: [{dims}], Strides: [4,1], Datatype: Half, Format: Row }}"
    layer = (
        f"Name: __myl_Relu_myl0_0, LayerType: kgen, Inputs: [ {port}], Constants: [], Outputs: [ {port}], "
        "TacticName: t, StreamId: 0, Metadata: [ONNX Layer: a[0]]\x1f[ONNX Layer: other]_suffix"
    )
    return [f"Layers:\n{layer}\n\nI/O Tensors:\n Name: x", f"Total Activation Memory: {activations} bytes"]


def described(messages):
    model = models.model("g (float16[2, 4] x) => (float16[2, 4] y) { y = Relu(x) }")
    model.graph.nodes[0].name = "a[0]"
    return describe(log.read(messages), model, [], 1000)


def test_a_figure_that_is_missing_or_senseless_is_dropped_with_its_reason():
    plan = described(logged())
    assert (plan["activation_bytes"], plan["bytes_moved"], plan["layers"][0]["nodes"]) == (64, 32, ["a[0]"])
    assert list(plan["dropped"]) == ["weight_bytes"]
    senseless = described(logged(17 << 30))
    assert "activation_bytes" not in senseless
    assert "makes no sense" in senseless["dropped"]["activation_bytes"]
    with pytest.raises(trtbuild.Error, match="max_memory cannot be checked"):
        engine.hold_to_gates({"bytes": 1, "plan": senseless}, EngineSection(max_memory="1TiB"))


@pytest.mark.parametrize(
    "messages",
    [[], ["Layers: {}"], ["Layers:\nName: only a name"], logged(dims="n,4")],
    ids=["none", "json", "names", "symbols"],
)
def test_a_log_in_another_form_is_not_guessed_at(messages):
    with pytest.raises(UnreadableError, match="the builder's log"):
        log.read(messages)


def test_the_inspector_of_classic_tensorrt():
    """In the form that its users have published."""

    def port(name, kind):
        return {"Name": name, "Location": "Device", "Dimensions": [1, 8, 4, 4], "Format/Datatype": kind}

    wide, narrow = (
        port("x", "Row major linear FP32"),
        port("h", "Channel major FP16 format where channel % 8 == 0"),
    )
    conv = {"Name": "c", "LayerType": "CaskConvolution", "Inputs": [narrow], "Outputs": [narrow]}
    conv |= {"Weights": {"Type": "Half", "Count": 64}, "Bias": {"Type": "Half", "Count": 0}}
    layers = [{"Name": "copy", "LayerType": "Reformat", "Inputs": [wide], "Outputs": [narrow]}, conv]
    layers += [conv | {"LayerType": "NoOp"}, conv | {"Name": "c [profile 1]"}]
    model = models.model("g (float[1, 8, 4, 4] x) => (float[1, 8, 4, 4] y) { y = Relu(x) }")
    plan = describe(inspector.parse(json.dumps({"Layers": layers}), 256, 128), model, [], 1000)
    assert [(each["kind"], each["bytes_moved"], each["changes"]) for each in plan["layers"]] == [
        ("copy", 768, ["float32 to float16", "linear to channels last"]),
        ("convolution", 640, []),
    ]
    with pytest.raises(UnreadableError):
        inspector.parse('{"Layers": ["only", "names"]}', 0, 0)


def test_gates_pass_at_the_limit_and_fail_beyond_it_from_the_cache_too(tmp_path):
    def build(out, **gates):
        limits = {key: limit if key == "max_kernels" else f"{limit}B" for key, limit in gates.items()}
        return trtbuild.build(builds.dense_config(tmp_path, engine=limits), tmp_path / out)

    built = build("free").report["stages"]["engine"]
    memory = built["plan"]["activation_bytes"] + built["plan"]["weight_bytes"]
    limits = {"max_size": built["bytes"], "max_memory": memory, "max_kernels": built["plan"]["kernels"]}
    assert build("within", **limits).report["stages"]["engine"]["status"] == "cached"
    for key, limit in limits.items():
        with pytest.raises(trtbuild.Error, match=f"engine.{key} is") as failed:
            build(key, **{key: limit - 1})
        assert failed.value.exit_status == 1
        assert failed.value.report["stages"]["engine"]["plan"]["kernels"] == limits["max_kernels"]
        assert not list((tmp_path / key).rglob("*.engine"))


def test_without_a_listing_the_build_goes_on_but_no_gate_passes(tmp_path):
    config = builds.dense_config(tmp_path, engine={"list_kernels": False})
    stage = trtbuild.build(config, tmp_path / "out").report["stages"]["engine"]
    assert ("plan" in stage, stage["no_plan"]) == (False, "engine.list_kernels is false")
    config["engine"]["max_kernels"] = 1000
    with pytest.raises(trtbuild.Error, match="max_kernels cannot be checked"):
        trtbuild.build(config, tmp_path / "gated")
