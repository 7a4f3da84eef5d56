"""Builds by the real TensorRT-RTX, and by simulated classic releases."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import faults
from tests.support.models import model, profile, random, save
from trtbuild import cache, engine, graph, progress
from trtbuild.config.engine import EngineSection
from trtbuild.engine import job, plugins
from trtbuild.engine.diagnose import bisecting
from trtbuild.errors import ConfigError, Error, MachineError, ModelError
from trtbuild.profiles import Profile, Range

RELU = "g(float[n,3] x) => (float[n,3] y) { y = Relu(x) }"
SMALL, LARGE = profile(x=[(1, 3), (2, 3), (4, 3)]), profile(x=[(5, 3), (8, 3), (9, 3)])
EXPAND = "g(float[1] x, int64[2] size) => (float[?,?] y) { y = Expand(x, size) }"
CLASSIC = ["8.6", "10.16", "11.4"]


@pytest.fixture
def build(tmp_path):
    def run(text, *profiles, opset=17, weights=None, backend="tensorrt-rtx", **settings):
        config = EngineSection(backend=backend, **settings)
        source = save(tmp_path, text, opset, **(weights or {}))
        chosen = engine.select(config, must_build=True)
        return engine.build(source, profiles or [SMALL], config, chosen, tmp_path / "plan", tmp_path)

    return run


def failure(build, *arguments, kind=ModelError, **options):
    with pytest.raises(kind) as caught:
        build(*arguments, **options)
    return caught.value


def test_a_real_plan_is_written_with_progress_and_its_runtime_is_named(build, tmp_path):
    steps = []
    with progress.listening(steps.append):
        outcome = build(RELU, SMALL, LARGE, workspace=1 << 30, optimization_level=1, tf32=False)
    assert (tmp_path / "plan").stat().st_size == outcome.details["bytes"] > 1000
    assert "TensorRT-RTX" in outcome.details["runtime"]
    assert "8.6" in outcome.details["gpus"]
    assert "2 profiles" in outcome.summary
    assert len(steps) > 2
    assert json.loads(json.dumps(outcome.details)) == outcome.details


def test_external_weights_are_found_in_a_folder_of_any_name(tmp_path):
    folder = tmp_path / "modèles 模型"
    folder.mkdir()
    subject = model("g(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=random(64, 64))
    source, _ = graph.save(subject, folder / "model.onnx", one_file_bytes=0)
    config = EngineSection(backend="tensorrt-rtx")
    backend = engine.select(config, must_build=True)
    assert engine.build(source, [profile(x=(2, 64))], config, backend, folder / "plan", folder).details[
        "bytes"
    ]


def test_target_gpus_are_built_for_and_an_ignored_setting_is_a_warning(build):
    outcome = build(RELU, target_gpus=[7.5], hardware_compatibility="ampere_plus")
    assert outcome.details["requires"]["capabilities"] == ["7.5"]
    assert "ignores engine.hardware_compatibility" in outcome.warnings[0]
    with pytest.raises(ConfigError, match=r"BF16 needs .* 8\.0 or later, and not 7\.5"):
        build(RELU.replace("float", "bfloat16"), target_gpus=[7.5])


def test_an_input_that_carries_a_shape_needs_its_values(build):
    static = profile(x=(1,), size=(2,))
    assert "'size'" in failure(build, EXPAND, static, kind=ConfigError).message
    outcome = build(EXPAND, Profile(static.shapes, {"size": Range((1, 1), (2, 2), (4, 4))}))
    assert outcome.details["shape_inputs"] == ["size"]


def test_attention_builds_where_it_has_no_fused_kernel(build):
    text = "g(float[2,3,4,8] x) => (float[2,3,4,8] y) { k = Neg(x)  v = Abs(x)  y = Attention(x, k, v) }"
    assert build(text, profile(x=(2, 3, 4, 8)), opset=23).details["bytes"]


@pytest.mark.parametrize("sizes", [[(4,), (6,), (7,)], [(4,), (5,), (6,)]], ids=["max", "opt"])
def test_a_profile_that_is_not_self_consistent_is_an_error(build, tmp_path, sizes):
    text = "g(float[n] x) => (float[2,?] y) { [fold] y = Reshape(x, s) }"
    error = failure(build, text, profile(x=sizes), weights={"s": [2, -1]})
    assert "not self-consistent" in error.message
    assert "fold" in error.details[0]
    assert not (tmp_path / "plan").exists()


def test_all_blockers_are_listed_with_source_names_and_remedies(build):
    error = failure(
        build,
        """g(string[1] text, float[4] x, int64[1] axes)
            => (float[1] n, int64[1,?] z, float[?] u, float[1] r) {
            n = Cast<to=1>(text)  a = Relu(x)  ["warp~7"] w = vendor.FlowWarp(a)  b = Neg(w)
            [hits] z = NonZero(a)  [distinct] u = Unique(b)  [total] r = ReduceSum(x, axes) }""",
        profile(text=(1,), x=(4,), axes=(1,)),
    )

    def line(*words):
        return any(all(word in detail for word in words) for detail in error.details)

    assert line("'text'", "string", "model.inputs")
    assert line("FlowWarp 'warp'", "engine.plugins", "model.outputs: [a]", "model.inputs: [w]")
    assert line("NonZero 'hits'", "engine.backend: tensorrt")
    assert line("Unique 'distinct'", "depends on the data")
    assert line("ReduceSum 'total'", "constants: {axes: VALUE}")
    assert not line("false")


def test_a_node_that_only_the_builder_refuses_is_named(build):
    error = failure(
        build,
        """g(bool c, float[3] x) => (float[3] y) { [choose] y = If(c) <
            then_branch = a() => (float[1,3] p) { p = Unsqueeze(x, zero) },
            else_branch = b() => (float[3] q) { q = Neg(x) }> }""",
        profile(c=(), x=(3,)),
        weights={"zero": [0]},
    )
    assert error.details[0].startswith("If 'choose': Must have inputs with equal ranks")
    assert "constants: {c: VALUE}" in error.details[0]


def test_an_operator_that_would_be_mistaken_for_a_standard_one_fails_though_it_builds(build, tmp_path):
    assert "'vendor'" in failure(build, RELU.replace("Relu", "vendor.Relu")).details[0]
    assert not (tmp_path / "plan").exists()


DURATIONS = """g(float[4] x) => (float[?] y) { e = Exp(x)  t = ReduceSum<keepdims=0>(e)  n = Cast<to=7>(t)
    [frames] r = Range(zero, n, one)  f = Cast<to=1>(r)  y = Sin(f) }"""


def test_a_length_computed_from_the_data_is_traced_to_where_it_begins(build):
    error = failure(build, DURATIONS, profile(x=(4,)), weights={"zero": 0, "one": 1})
    [line] = error.details
    assert line.startswith("Range 'frames': the data decides")
    assert "model.outputs: [n]" in line


def test_a_float_input_that_decides_a_shape_is_to_be_frozen(build):
    text = "g(float[1,1,4,4] x, float[4] scales) => (float[?,?,?,?] y) { y = Resize(x, , scales) }"
    error = failure(build, text, profile(x=(1, 1, 4, 4), scales=(4,)), kind=Error)
    assert "constants: {scales: VALUE}" in str(error)


def test_too_small_a_workspace_is_named(build):
    text = """g(float[n,m] x) => (float[n,m] y) {
        t = Transpose(x)  z = MatMul(x, t)  w = Softmax(z)  y = MatMul(w, x) }"""
    error = failure(build, text, profile(x=[(1, 1), (600, 600), (7000, 7000)]), workspace=1024)
    assert "engine.workspace" in error.remedy


def chain(*middle):
    before = " ".join(f"a{i + 1} = Tanh(a{i})" for i in range(6))
    after = " ".join(f"b{i + 1} = Tanh(b{i})" for i in range(5))
    return f"g(float[n,3] a0) => (float[?,3] b5) {{ {before} {' '.join(middle)} {after} }}"


def test_a_real_internal_error_is_bisected(build):
    text = chain("i = Cast<to=3>(a6)", "[clamp] m = Max(i, floor)", "b0 = Cast<to=1>(m)")
    error = failure(build, text, profile(a0=(2, 3)), weights={"floor": np.int8([1, 2, 3])})
    assert "Max" in [node.op_type for node in onnx.load(error.files[0]).graph.node]
    assert len(onnx.load(error.files[0]).graph.node) <= 3
    assert "Max 'clamp'" in str(error)


def test_a_crash_is_bisected_to_a_model_of_its_own_with_profiles(build, monkeypatch):
    monkeypatch.setattr(job, "attempt", faults.crashing_builder)
    monkeypatch.setattr(bisecting, "attempt", faults.crashing_builder)
    text = chain("twice = Concat<axis=0>(a6, a6)", "[culprit] b0 = Softsign(twice)")
    error = failure(build, text, profile(a0=[(1, 3), (2, 3), (4, 3)]))
    assert "crashed" in error.message
    assert "Softsign 'culprit'" in error.details[0]
    onnx.checker.check_model(error.files[0])
    assert [node.name for node in onnx.load(error.files[0]).graph.node] == ["culprit"]
    assert json.loads(error.files[1].read_text()) == [
        {"twice": {"min": [2, 3], "opt": [4, 3], "max": [8, 3]}}
    ]

    out_of_time = failure(build, text, profile(a0=(1, 3)), bisect_time=0)
    assert "engine.bisect_time" in out_of_time.remedy


@pytest.mark.parametrize("needed", [{0}, {63}, {5, 40}, {7, 8, 9}])
def test_shrinking_finds_exactly_the_nodes_at_fault(needed):
    assert (
        set(bisecting.shrink(list(range(64)), lambda some: some if needed <= set(some) else None)) == needed
    )


def test_a_builder_that_hangs_meets_its_timeout(build, monkeypatch):
    monkeypatch.setattr(job, "attempt", faults.hanging_builder)
    error = failure(build, RELU, timeout=0.2)
    assert "0.2 s" in error.message
    assert "engine.timeout" in error.remedy


def test_a_builder_that_is_killed_is_said_to_lack_memory(build, monkeypatch):
    monkeypatch.setattr(job, "attempt", faults.killed_builder)
    assert "three times" in failure(build, RELU, kind=MachineError).remedy


def test_plugin_libraries_are_loaded_and_a_bad_one_is_named(build, tmp_path):
    (tmp_path / "bad.so").write_text("not a library")
    assert (
        "bad.so does not load"
        in failure(build, RELU, plugins=[tmp_path / "bad.so"], kind=MachineError).message
    )
    assert build(RELU, plugins=[np._core._multiarray_umath.__file__]).details["plugins"]


@pytest.mark.parametrize("release", CLASSIC)
def test_classic_releases_get_every_setting_and_profile(build, simulate, release):
    machine = simulate(release)
    settings = {"hardware_compatibility": "ampere_plus", "version_compatible": True, "tf32": False}
    outcome = build(RELU, SMALL, LARGE, backend="auto", workspace=1 << 20, optimization_level=5, **settings)
    config = machine.trt._builds[0].config
    assert [shapes["x"][2] for shapes, _ in config._profiles] == [(4, 3), (9, 3)]
    assert (config._pools, config._flags) == ({"WORKSPACE": 1 << 20}, {"VERSION_COMPATIBLE"})
    assert (config.builder_optimization_level, config.hardware_compatibility_level.name) == (5, "AMPERE_PLUS")
    assert "Ampere" in outcome.details["gpus"]
    later = {"8.6": "8.x or 10.x", "10.16": "10.x or 11.x", "11.4": "11.x"}[release]
    assert f"or a later {later} that allows host code" in outcome.details["runtime"]


def test_a_version_compatible_plan_carries_the_plugins_that_it_can(build, simulate, monkeypatch):
    machine = simulate("10.16")
    machine.trt._vc_plugins.append("libnvinfer_vc_plugin.so.10")
    ours, static = Path(np._core._multiarray_umath.__file__), Path(np.fft._pocketfft_umath.__file__)
    monkeypatch.setattr(plugins, "_loaded", {ours: True, static: False})
    outcome = build(RELU, backend="auto", version_compatible=True, plugins=[ours, static])
    carried = ["libnvinfer_vc_plugin.so.10", str(ours)]
    assert (
        machine.trt._builds[0].config.plugins_to_serialize == outcome.details["embedded_plugins"] == carried
    )
    assert machine.trt._registered == carried[:1]
    assert plugins.still_needed([ours, static], outcome.details) == (static,)
    assert [static.name in warning for warning in outcome.warnings] == [True]
    assert build(RELU, backend="auto", plugins=[ours]).details["embedded_plugins"] == []


@pytest.mark.parametrize("release", CLASSIC)
def test_a_dla_is_built_for_with_the_typing_that_the_release_allows(build, simulate, release):
    machine = simulate(release, dla_cores=2)
    text = "g(float[n,3] x) => (float[n,3] y) { h = Cast<to=10>(x)  r = Relu(h)  y = Cast<to=1>(r) }"
    outcome = build(text, backend="auto", dla_core=1)
    config = machine.trt._builds[0].config
    assert (config.default_device_type, config.DLA_core, "GPU_FALLBACK" in config._flags) == ("DLA", 1, True)
    assert ("FP16" in config._flags) == (release != "11.4")
    assert "DLA core 1" in outcome.details["gpus"]
    assert "only fixed sizes" in outcome.warnings[0]
    assert "finds 2 DLA cores" in failure(build, text, backend="auto", dla_core=2, kind=MachineError).message


def test_an_fp32_product_on_turing_is_told_to_be_fp16(build):
    text = "g(float[64,64] x) => (float[64,64] y) { [square] y = MatMul(x, x) }"
    error = failure(build, text, profile(x=[(64, 64)] * 3), target_gpus=[7.5])
    assert error.details == ["'square': FP32 GEMM is not supported."]
    assert "precision: fp16" in error.remedy
    assert build(text.replace("float", "float16"), profile(x=[(64, 64)] * 3), target_gpus=[7.5]).details[
        "bytes"
    ]


def test_tensorrts_own_caches_are_within_the_size_limit(build, simulate, monkeypatch):
    simulate("10.16")
    stale = cache.root() / "kernels/stale.bin"
    stale.parent.mkdir()
    stale.write_bytes(bytes(5000))
    os.utime(stale, (0, 0))
    monkeypatch.setenv("TRTBUILD_CACHE_SIZE", "4000")
    build(RELU, backend="auto")
    assert [file.parent.name for file in cache.root().glob("*/*.bin")] == ["timing"]


@pytest.mark.parametrize("release", CLASSIC)
def test_only_8_6_needs_flags_to_follow_the_types_in_the_graph(build, simulate, release):
    machine = simulate(release)
    text = """g(float[n,3] x) => (float[n,3] y) { q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        h = Cast<to=10>(d)  r = Relu(h)  f = Cast<to=1>(r)  [wide] y = Exp(f) }"""
    build(text, backend="auto", weights={"s": np.float32(1), "z": np.int8(0)})
    made = machine.trt._builds[0]
    held = [layer.name for layer in made.network._layers if layer.precision is not None]
    expected = (
        ({"INT8", "FP16", "PREFER_PRECISION_CONSTRAINTS"}, ["wide"]) if release == "8.6" else (set(), [])
    )
    assert (made.config._flags - {"TF32"}, held) == expected


@pytest.mark.parametrize("release", CLASSIC)
def test_the_timing_cache_is_kept_and_a_damaged_one_is_replaced(build, simulate, release):
    machine = simulate(release)
    for text in (RELU, RELU.replace("Relu", "Neg"), RELU):
        build(text, backend="auto")
    [saved] = (cache.root() / "timing").glob("*.bin")
    saved.write_bytes(b"\xff damaged")
    build(RELU, backend="auto")
    build(RELU, backend="auto")
    assert [made.timed for made in machine.trt._builds] == [{"Relu"}, {"Neg"}, set(), {"Relu"}, set()]


def test_an_input_that_is_also_an_output_keeps_its_name(build):
    text = "g(float[n,3] x) => (float[n,3] x_out, float[n,3] x) { x_out = Relu(x) }"
    outcome = build(text)
    assert outcome.details["renamed_outputs"] == {"x": "x_out_"}
    assert "calls the output 'x_out_'" in outcome.warnings[0]
    assert build(RELU.replace("x", "__y"), profile(__y=[(1, 3)] * 3)).details["renamed_outputs"] == {}
