"""The four users' cases in configs/, from a generated model to a real engine."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from ruamel.yaml import YAML

import trtbuild
from tests.support.models import run

ROOT = Path(__file__).parents[1]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A copy of configs/ and examples/, with no models beside them."""
    for name in ("configs", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.syspath_prepend(ROOT / "examples")
    return tmp_path


def generate(project, config):
    command = [
        sys.executable,
        "-X",
        "importtime",
        project / "examples/generate.py",
        project / "configs" / config,
    ]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def built(project, case, **options):
    pytest.importorskip("tensorflow")
    config = project / "configs" / f"{case}.yaml"
    target = importlib.import_module("generate").CASES
    name = next(name for name, module in target.items() if module == case)
    (project / "models").mkdir()
    importlib.import_module(f"cases.{case}").write(project / "models" / name, **options)
    settings = YAML(typ="safe").load(config)
    YAML().dump({**settings, "benchmark": False, "verify": {"extra_sizes": 0}}, config)
    result = trtbuild.build(config, out=project / "build")
    assert result.engine.stat().st_size > 0
    assert result.report["stages"]["verify"]["status"] == "ok"
    model = onnx.load(result.onnx)
    onnx.checker.check_model(model, full_check=True)
    return result, model


def dims(value):
    assert value.type.tensor_type.HasField("shape"), value.name
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def test_east(project):
    result, model = built(project, "east", width=0.05)
    assert result.report["profiles"][0]["input_images"]["max"] == [1, 1184, 1184, 3]
    assert result.accepts({"input_images": (1, 352, 640, 3)})
    assert len(model.graph.output) == 3


def test_the_point_cloud_output_keeps_its_size(project):
    _, model = built(project, "pointcloud")
    assert [(value.name, dims(value)) for value in model.graph.output] == [("labels", ["batch", 432, 5])]


def test_the_loop_builds_with_a_scalar_output(project):
    _, model = built(project, "loop")
    assert dims(model.graph.output[0]) == []
    x = np.arange(36, dtype=np.float32).reshape(3, 12)
    assert run(model, {"x": x})[0] == x[0].sum()


def test_mnist_comes_out_clean_with_a_free_batch(project):
    _, model = built(project, "mnist")
    top = model.graph
    assert [(value.name, dims(value)) for value in (*top.input, *top.output)] == [
        ("inputs/X", ["batch", 784]),
        ("output/logits", ["batch", 10]),
    ]
    described = {value.name: dims(value) for value in (*top.value_info, *top.output)}
    assert all(all(described[name]) for node in top.node for name in node.output)
    operators = [node.op_type for node in top.node]
    assert "Add" not in operators and operators.count("Transpose") <= 1


def test_the_generator_writes_a_missing_example_once_and_says_that_it_is_seeded(project):
    pytest.importorskip("tensorflow")
    first = generate(project, "mnist.yaml")
    assert first.returncode == 0 and "seeded random numbers, not trained" in first.stderr
    assert [path.name for path in (project / "models").iterdir()] == ["mnist-seeded"]
    assert (project / "models/mnist-seeded/graph.pbtxt").is_file()
    assert "Generating" not in generate(project, "mnist.yaml").stderr


@pytest.mark.parametrize("text", ["model: ../models/mine.pb", "model: east-seeded.pb", "model: [", "", None])
def test_the_generator_leaves_every_other_config_alone(project, text):
    if text is not None:
        (project / "configs/other.yaml").write_text(text)
    done = generate(project, "other.yaml")
    assert done.returncode == 0 and not (project / "models").exists()
    assert not any(word in done.stderr for word in ("Generating", "numpy", "tensorflow"))
