"""The `benchmark` stage and `trtbuild bench`. Timings from the simulated GPU are its own clock's."""

import itertools
import json
import shutil
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from typer.testing import CliRunner

import trtbuild
from tests.support.machines import QUICK
from tests.support.models import random
from trtbuild import child, cli
from trtbuild.cli import output
from trtbuild.errors import CheckError, ConfigError, MachineError

MODEL = "g(float[n,3] x) => (float[n,3] y) { [sum] a = Add(x, x)  [squash] y = Tanh(a) }"
PROFILES = [{"x": {"min": [1, 3], "opt": [2, 3], "max": [8, 3]}}, {"x": [16, 3]}]


@pytest.fixture
def timed(built):
    def build(text=MODEL, benchmark=None, **config):
        result = built(text, benchmark=QUICK | (benchmark or {}), **{"profiles": PROFILES} | config)
        return result.report["stages"]["benchmark"]

    return build


@pytest.fixture
def folder(built):
    return lambda **config: built(MODEL, profiles=PROFILES, **config).engine.parent


def bench(*arguments):
    quick = [part for key, value in QUICK.items() for part in ("--set", f"benchmark.{key}={value}")]
    output.begin_command()
    return CliRunner().invoke(cli.app, ["bench", *map(str, arguments), *quick])


def test_the_engine_is_checked_and_then_timed_at_every_corner(machine, timed):
    stage = timed(benchmark={"layers": True})
    assert (stage["status"], stage["check"]["passed"], len(stage["check"]["samples"]) >= 4) == (
        "ok",
        True,
        True,
    )
    places = [(run["shapes"]["x"][0], run["profile"], run["corners"]) for run in stage["runs"]]
    assert places == [(1, 0, ["min"]), (2, 0, ["opt"]), (8, 0, ["max"]), (16, 1, ["min", "opt", "max"])]
    for run in stage["runs"]:
        assert run["queries"] >= 10
        assert run["latency_ms"]["median"] > run["compute_ms"]["median"] > 0
        assert run["layers"]
    assert stage["memory_bytes"]["buffers"] == 2 * 16 * 3 * 4
    if machine.gpu:
        run = stage["runs"][1]
        assert [run[f"{part}_ms"]["median"] for part in ("h2d", "compute", "d2h", "latency")] == [
            0.1,
            1,
            0.1,
            1.2,
        ]
        assert 900 < run["throughput"] <= 1000  # 833 if the copies did not overlap the compute
        assert machine.gpu.most_in_flight == 2
        assert run["cuda_graph"] == (machine.cuda == "cuda-bindings")
        assert run["layers"] == [{"name": "squash", "mean_ms": 0.5}, {"name": "sum", "mean_ms": 0.25}]


def test_chosen_shapes_without_transfers_or_a_graph(machine, timed):
    stage = timed(
        benchmark={"shapes": [{"x": "5x3"}, {"x:0": [16, 3]}], "transfers": False, "cuda_graph": False}
    )
    assert [(run["shapes"], run["profile"]) for run in stage["runs"]] == [
        ({"x": [5, 3]}, 0),
        ({"x": [16, 3]}, 1),
    ]
    assert stage["runs"][0]["latency_ms"] == stage["runs"][0]["compute_ms"]
    assert not stage["runs"][0]["cuda_graph"]


def test_the_latency_gate(machine, timed):
    assert timed(benchmark={"max_latency": "10s"})["status"] == "ok"
    with pytest.raises(CheckError, match="max_latency") as caught:
        timed(benchmark={"max_latency": "0.0001ms"})
    assert len(caught.value.details) == 4


def test_a_capture_that_fails_or_cannot_work_falls_back(simulate, timed):
    gpu = simulate("11.4").gpu
    assert not timed("g(float[n,3] x) => (int64[2,?] y) { y = NonZero(x) }")["runs"][0]["cuda_graph"]
    assert "capture" not in gpu.calls
    gpu.capturable = False
    assert not timed()["runs"][0]["cuda_graph"]
    assert "capture" in gpu.calls


def test_a_mismatch_at_any_corner_fails_before_any_timing(simulate, timed):
    machine = simulate()
    machine.trt._distort = lambda array: -array if len(array) == 8 else array
    with pytest.raises(CheckError, match=r"output 'y' .* at x=8x3"):
        timed()
    assert "record" not in machine.gpu.calls


def test_tf32_is_allowed_its_rounding_only_where_it_is_in_use(simulate, timed):
    simulate().trt._distort = lambda array: array * 1.002
    assert timed()["check"]["passed"]
    with pytest.raises(CheckError):
        timed(engine={"tf32": False})


def test_an_engine_that_was_not_checked_says_so(simulate, timed):
    simulate()
    stage = timed(verify=False)
    assert stage["check"]["passed"] is None
    assert "were not checked" in stage["warnings"][0]


def test_trtexecs_two_warnings(simulate, timed):
    simulate().gpu.kernel_ms = itertools.cycle([1e-4, 2e-4]).__next__
    warnings = " ".join(timed(benchmark={"duration": "0.001ms", "warm_up": 0})["warnings"])
    assert "unstable" in warnings
    assert "enqueue time" in warnings


def test_without_a_gpu_it_is_skipped_with_a_labelled_cpu_baseline(see_gpus, timed):
    see_gpus(None)
    rtx = {"backend": "tensorrt-rtx"}
    stage = timed(engine=rtx)
    assert (stage["status"], "runs" in stage) == ("skipped", False)
    assert stage["reason"].startswith("engine not run: no NVIDIA driver")
    assert "not the engine" in stage["cpu_baseline"]["label"]
    [run] = stage["cpu_baseline"]["runs"]
    assert (run["shapes"], run["throughput"] > 0) == ({"x": [2, 3]}, True)
    with pytest.raises(MachineError, match="max_latency cannot be checked"):
        timed(engine=rtx, benchmark={"max_latency": "5ms"})
    for shapes, words in (({"x": [9, 3]}, "does not take"), ({"z": [1, 3]}, "no input 'z'")):
        with pytest.raises(ConfigError, match=words):
            timed(engine=rtx, benchmark={"shapes": [shapes]})


def test_bench_exits_3_without_a_gpu(see_gpus, folder):
    see_gpus(None)
    result = bench(folder(engine={"backend": "tensorrt-rtx"}), "--json")
    assert result.exit_code == 3
    assert json.loads(result.stdout)["stages"]["benchmark"]["status"] == "failed"


def test_bench_needs_only_the_folder_and_changes_nothing(machine, folder, tmp_path):
    np.savez(tmp_path / "sample.npz", x=random(2, 3))
    original = folder(data={"path": str(tmp_path / "sample.npz")})
    copy = shutil.copytree(original, tmp_path / "copy")
    shutil.rmtree(original.parent)
    (tmp_path / "sample.npz").unlink()
    before = {path: path.read_bytes() for path in copy.iterdir()}
    result = bench(copy)
    assert result.exit_code == 0, result.output
    printed = " ".join(result.stdout.split())
    assert all(words in printed for words in ("median", "outputs match", "checked on random data"))
    assert {path: path.read_bytes() for path in copy.iterdir()} == before


def test_bench_against_a_baseline_folder_or_saved_output(simulate, folder, tmp_path):
    gpu = simulate().gpu
    directory, saved = folder(), tmp_path / "baseline.json"
    assert "+0.0% against the baseline" in bench(directory, "--baseline", folder()).stdout
    saved.write_text(bench(directory, "--json").stdout)
    gpu.kernel_ms = lambda: 1.2
    slower = bench(directory, "--baseline", saved, "--json")
    assert slower.exit_code == 1
    assert not json.loads(slower.stdout)["stages"]["benchmark"]["baseline"][0]["passed"]
    assert "slower than the baseline" in slower.stderr
    assert bench(directory, "--baseline", saved, "--tolerance", "20%").exit_code == 0
    gated = bench(directory, "--set", "benchmark.max_latency=1ms")
    assert (gated.exit_code, "median" in gated.stdout) == (1, True)


def test_bench_refuses_bad_arguments(simulate, folder, tmp_path):
    simulate()
    directory = folder()
    trtbuild.build(
        json.loads((directory / "report.json").read_text())["config"], tmp_path / "half", until="shapes"
    )
    with pytest.raises(ConfigError):
        trtbuild.build(tmp_path / "absent.onnx", tmp_path / "half")
    for arguments, words in [
        ((tmp_path / "nowhere",), "no finished build"),
        ((tmp_path / "half",), "holds no engine"),
        ((tmp_path / "half" / "failed",), "holds a failed run"),
        ((directory / "model.engine",), f"Give {directory}."),
        ((directory, "--tolerance", "0.05"), "not a percentage"),
        ((directory, "--set", "precision=fp16"), "`precision` cannot be changed now"),
        ((directory, "--set", "engine.tf32=false"), "`engine.tf32` cannot be changed now"),
        ((directory, "--baseline", directory / "report.json"), "no timings from a GPU"),
    ]:
        result = bench(*arguments)
        assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("fault", ["refused", "crash", "no bindings"])
def test_an_engine_that_does_not_load_here_is_delivered_unless_a_run_is_demanded(
    simulate, built, monkeypatch, fault
):
    machine = simulate("rtx-1.7")
    if fault == "refused":
        machine.trt._invalidity = "OLD_CUDA_DRIVER"
    elif fault == "crash":
        monkeypatch.setattr(
            machine.trt, "Runtime", Mock(side_effect=child.ChildError("The builder crashed."))
        )
    else:
        monkeypatch.setitem(sys.modules, "cuda.bindings", None)
        monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    result = built(MODEL, profiles=PROFILES, benchmark=QUICK)
    assert result.engine.is_file()
    assert result.report["stages"]["benchmark"]["status"] == "skipped"
    assert "built, but does not load" in result.report["warnings"][-1]
    with pytest.raises(MachineError):
        built(MODEL, profiles=PROFILES, benchmark=QUICK | {"max_latency": "1s"})
    assert bench(result.engine.parent).exit_code == 3


def test_a_dla_engine_is_timed_without_cuda_graphs(simulate, timed):
    simulate("10.16", dla_cores=1)
    stage = timed(precision="fp16", engine={"dla_core": 0})
    assert {run["cuda_graph"] for run in stage["runs"]} == {False}
    with pytest.raises(ConfigError, match="precision: fp16"):
        timed(engine={"dla_core": 0})


def test_with_a_gpu_the_engine_itself_lists_its_kernels(machine, built):
    plan = built(MODEL, profiles=PROFILES, benchmark=False).report["stages"]["engine"]["plan"]
    assert plan["origin"] == "inspector"
    assert any(layer["nodes"] for layer in plan["layers"])
