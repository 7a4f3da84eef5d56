"""The real cuda-bindings and TensorRT-RTX, in processes that find a stand-in for a CUDA 12.2 driver."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import models
from trtbuild.engine import cuda_builds

ROOT = Path(__file__).parents[2]


def python(*arguments, env, status=0):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_the_device_layer_passes_with_no_tensorrt_and_no_onnx(driver):
    absent = ["onnx", "onnxruntime", "tensorrt", "tensorrt_rtx", "pydantic", "pycuda"]
    code = f"import sys, pytest; sys.modules.update(dict.fromkeys({absent})); sys.exit(pytest.main())"
    tests = ["--noconftest", "-m", "gpu", "tests/device/test_layer.py"]
    assert "6 passed, 6 skipped" in python("-c", code, *tests, env=driver(12020))


@pytest.mark.skipif(cuda_builds.cuda_of("tensorrt-rtx") != 13, reason="needs TensorRT-RTX for CUDA 13")
def test_doctor_gives_the_command_that_fits_and_the_engine_is_delivered(driver, tmp_path):
    env = driver(12020)
    findings = json.loads(python("-m", "trtbuild", "doctor", "--json", env=env))
    assert (findings["driver_cuda"], findings["benchmark"]["ready"]) == ("12.2", False)
    assert "pip install 'tensorrt-rtx-cu12==" in findings["misfits"][0]["remedy"]

    source = models.save(tmp_path, "g (float[2, 4] x) => (float[2, 4] y) { y = Relu(x) }")
    build = [
        "-m",
        "trtbuild",
        "build",
        source,
        "--set",
        "engine=tensorrt-rtx",
        "-o",
        tmp_path / "out",
        "--json",
    ]
    benchmark = json.loads(python(*build, env=env))["stages"]["benchmark"]
    assert benchmark["status"] == "skipped"
    assert "tensorrt-rtx-cu12" in benchmark["reason"]
    assert (tmp_path / "out/model.engine").stat().st_size
