"""`trtbuild.load`, on each simulated machine and, where there is one, on the real GPU."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trtbuild
from tests.support.models import random
from trtbuild import engine as engines
from trtbuild.errors import ConfigError, MachineError, ModelError

DOUBLE = "g(float[n,3] x) => (float[n,3] y) { y = Add(x, x) }"


def span(low, usual, high):
    return {"x": {"min": [low, 3], "opt": [usual, 3], "max": [high, 3]}}


@pytest.fixture
def folder(built):
    return lambda text=DOUBLE, **config: built(text, **{"profiles": [span(1, 2, 8)]} | config).engine.parent


def test_it_runs_any_size_and_keeps_its_buffers_and_earlier_results(machine, folder):
    with trtbuild.load(folder()) as engine:
        feeds = [random(n, 3, seed=n) for n in (2, 8, 1, 5)]
        results = [engine({"x": feeds[0]}), engine({"x:0": feeds[1]})]
        calls = len(machine.gpu.calls) if machine.gpu else 0
        results += [engine({"x": x}) for x in feeds[2:]]
        if machine.gpu:
            assert not [call for call in machine.gpu.calls[calls:] if "alloc" in call]
            assert not machine.gpu.contexts
    for x, result in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(result["y"], 2 * x)


def test_the_profile_is_chosen_by_shape_and_nearest_opt(machine, folder):
    with trtbuild.load(folder(profiles=[span(1, 2, 8), span(4, 8, 32)])) as engine:
        for n in (1, 20, 7, 4, 2):
            np.testing.assert_array_equal(engine({"x": random(n, 3)})["y"], 2 * random(n, 3))
    if machine.trt:
        assert machine.trt._profiles_run == [0, 1, 1, 0, 0]


def test_shape_tensors_are_read_on_the_host(machine, folder):
    text = "g(float[1] x, int64[2] size) => (float[?,?] y) { y = Expand(x, size) }"
    values = {"size": {"values": {"min": [1, 1], "opt": [2, 2], "max": [5, 5]}}}
    with trtbuild.load(folder(text, profiles=[values])) as engine:
        for size in ([2, 3], [5, 4]):
            np.testing.assert_array_equal(engine({"x": [7.0], "size": size})["y"], np.full(size, 7))
        with pytest.raises(ConfigError, match="values of 'size'"):
            engine({"x": [7.0], "size": [6, 1]})


def test_outputs_whose_size_depends_on_the_data(machine, folder):
    if machine.is_rtx and not machine.trt:
        pytest.skip("TensorRT-RTX cannot build NonZero")
    with trtbuild.load(
        folder("g(float[n,3] x) => (int64[2,?] y) { y = NonZero(x) }", profiles=[span(1, 2, 64)])
    ) as engine:
        for x in (np.zeros((2, 3)), np.eye(3), np.ones((64, 3)), np.eye(3)):
            got = engine({"x": x})["y"]
            np.testing.assert_array_equal(got, np.nonzero(x))
            assert got.dtype == np.int64


def test_types_scalars_and_strided_arrays(machine, folder):
    text = """g(int64[2] i, float s, bool[2] b, float16[2,2] h) => (int64[2] j, float[2] t, float16[2,2] k) {
        j = Add(i, i)  f = Cast<to=1>(b)  t = Mul(f, s)  k = Neg(h) }"""
    feed = {"i": [1, -2], "s": 2.5, "b": [True, False], "h": np.float16([[1, 2], [3, 4]]).T}
    with trtbuild.load(folder(text, profiles=[])) as engine:
        got = engine(feed)
        assert (got["j"].tolist(), got["j"].dtype, got["t"].tolist()) == ([2, -4], np.int64, [2.5, 0])
        np.testing.assert_array_equal(got["k"], -feed["h"])
        with pytest.raises(ConfigError, match="not float64"):
            engine(feed | {"i": [0.5, 1]})
        with pytest.raises(ConfigError, match="do not fit"):
            engine(feed | {"b": [2, 0]})


def test_bad_inputs_are_refused_before_tensorrt_sees_them(machine, folder):
    text = "g(float[n,3] x) => (float[2,?] y) { y = Reshape(x, to) }"
    engine = trtbuild.load(folder(text, weights={"to": [2, -1]}, profiles=[span(2, 4, 8)]))
    bad = {
        "does not take x=5x3": {"x": random(5, 3)},
        "2x3 to 8x3, not 10x3": {"x": random(10, 3)},
        "not 6": {"x": random(6)},
        "no input 'z'": {"z": random(2, 3)},
        "No value was given for 'x'": {},
        "dict of arrays": random(2, 3),
        "must hold float32": {"x": np.full((2, 3), "a")},
    }
    for words, feed in bad.items():
        with pytest.raises(ConfigError, match=words):
            engine(feed)
    assert engine({"x": random(6, 3)})["y"].shape == (2, 9)
    engine.close()
    engine.close()
    with pytest.raises(ConfigError, match="closed"):
        engine({"x": random(6, 3)})


def test_threads_take_turns_and_a_forgotten_engine_is_freed(machine, folder):
    engine = trtbuild.load(folder())
    feeds = [{"x": random(1 + n % 8, 3, seed=n)} for n in range(24)]
    with ThreadPoolExecutor(4) as threads:
        for feed, got in zip(feeds, threads.map(engine, feeds), strict=True):
            np.testing.assert_array_equal(got["y"], 2 * feed["x"])
    del engine
    gc.collect()
    assert not (machine.gpu and machine.gpu.leaks())


@pytest.mark.parametrize("cuda", ["pycuda", "cuda-bindings"])
def test_whichever_cuda_call_fails_the_error_is_clear_and_nothing_leaks(simulate, folder, cuda):
    gpu = simulate("10.16", cuda).gpu
    directory = folder("g(float[n,3] x) => (int64[2,?] y, float[n,3] z) { y = NonZero(x)  z = Neg(x) }")

    def use():
        with trtbuild.load(directory) as engine:
            return [engine({"x": random(n, 3)}) for n in (1, 8)]

    use()
    for index in range(len(gpu.calls) - 2):  # the last two are waits while closing, whose failure is no news
        gpu.calls, gpu.fail_at = [], index
        with pytest.raises((MachineError, ModelError), match=r"CUDA_ERROR"):
            use()
        assert not gpu.leaks()


def test_rtx_specializes_eagerly_and_keeps_its_kernels(simulate, folder):
    trt = simulate("rtx-1.7").trt
    directory = folder()
    trtbuild.load(directory).close()
    trtbuild.load(directory).close()
    assert trt._loads == [("EAGER", b""), ("EAGER", b"compiled")]
    trt._invalidity = "OLD_CUDA_DRIVER"
    with pytest.raises(MachineError, match="old cuda driver"):
        trtbuild.load(directory)


@pytest.mark.parametrize(
    ("elsewhere", "words"),
    [
        ({"release": "11.4"}, "needs TensorRT 10.16.1.11, and this machine has 11.4"),
        ({"release": "rtx-1.7"}, "needs TensorRT 10.16.1.11, which is not installed"),
        ({"capability": (9, 0)}, "compute capability 8.6, and this machine has"),
    ],
)
def test_an_engine_for_another_runtime_version_or_gpu_is_refused(simulate, folder, elsewhere, words):
    simulate("10.16")
    directory = folder()
    gpu = simulate(**elsewhere).gpu
    with pytest.raises(MachineError, match=words):
        trtbuild.load(directory)
    assert not gpu.calls


def test_compatibility_settings_widen_where_it_loads(simulate, built):
    simulate("10.16")
    settings = {"hardware_compatibility": "ampere_plus", "version_compatible": True}
    result = built(DOUBLE, profiles=[span(1, 2, 8)], engine=settings)
    trtbuild.load(result.engine.parent).close()
    simulate("11.4", capability=(9, 0))
    assert engines.compatibility(result.report) is None
    simulate("11.4", capability=(7, 5))
    assert "8.0 or later" in engines.compatibility(result.report)
    simulate("8.6")
    assert "8.6.1" in engines.compatibility(result.report)


def test_without_a_gpu_or_with_a_changed_plan_it_says_so(see_gpus, folder):
    see_gpus(None)
    directory = folder(engine={"backend": "tensorrt-rtx"})
    with pytest.raises(MachineError, match="no NVIDIA driver"):
        trtbuild.load(directory)
    (directory / "model.engine").write_bytes(b"another")
    with pytest.raises(ModelError, match="from another build"):
        trtbuild.load(directory)


def test_an_output_that_the_engine_renamed_has_the_models_name(simulate, folder):
    simulate()
    directory = folder()
    report = json.loads((directory / "report.json").read_text())
    report["stages"]["engine"]["renamed_outputs"] = {"x": "y"}
    (directory / "report.json").write_text(json.dumps(report))
    with trtbuild.load(directory) as engine:
        assert list(engine({"x": random(2, 3)})) == ["x"]
