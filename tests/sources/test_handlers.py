import re
from pathlib import Path

import numpy as np
import pytest

import trtbuild
from tests.support.models import run
from tests.support.sources import convert, operators, settings
from trtbuild import sources
from trtbuild.errors import ConfigError

torch = pytest.importorskip("torch")
RELU_AS = """
import torch
from onnxscript import opset18 as op
TRANSLATIONS = {{torch.ops.aten.relu.default: lambda x: op.{}(x)}}
torch.ops.aten.relu.marks = getattr(torch.ops.aten.relu, "marks", 0) + 1
assert torch.ops.aten.relu.marks == 1
"""


@pytest.fixture
def model(tmp_path):
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), tmp_path / "m.pt2")
    (tmp_path / "own.py").write_text(RELU_AS.format("Abs"))
    return {"path": tmp_path / "m.pt2", "handlers": [tmp_path / "own.py"], "trust_code": True}


@pytest.mark.slow
def test_handlers_apply_to_their_own_build_only(tmp_path, model):
    assert operators(convert(tmp_path, model)) == {"Abs"}
    assert operators(convert(tmp_path, model["path"])) == {"Relu"}
    model["handlers"][0].write_text(RELU_AS.format("Neg"))
    assert operators(convert(tmp_path, model)) == {"Neg"}
    model["handlers"][0].write_text("import no_such_module")
    with pytest.raises(ConfigError, match=r"own\.py cannot be imported: ModuleNotFoundError"):
        convert(tmp_path, model)


def test_handlers_are_among_the_files_that_key_the_cache(model):
    assert sources.identify(settings(model).model).files == [model["path"], *model["handlers"]]


@pytest.mark.parametrize(
    ("change", "words"), [({"trust_code": False}, "trust_code"), ({"handlers": "gone.py"}, "not a file")]
)
def test_handlers_must_be_trusted_and_present(model, change, words):
    with pytest.raises(ConfigError, match=words):
        sources.identify(settings(model | change).model)


@pytest.mark.slow
def test_a_decomposition_in_pytorchs_own_operators_serves_a_program_and_a_trace(tmp_path, model):
    text = "import torch\nDECOMPOSITIONS = {torch.ops.aten.relu: lambda x: (x + x.abs()) / 2}"
    model["handlers"][0].write_text(text)
    torch.jit.trace(torch.nn.ReLU(), torch.ones(2)).save(tmp_path / "m.pt")
    for path in (model["path"], tmp_path / "m.pt"):
        assert operators(convert(tmp_path, model | {"path": path})) == {"Abs", "Add", "Div"}


@pytest.mark.slow
def test_the_manuals_example(tmp_path, model):
    class Fit(torch.nn.Module):
        def forward(self, a):
            return torch.nn.functional.silu(torch.linalg.pinv(a))

    page = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text(encoding="utf-8")
    model["handlers"][0].write_text(re.search(r"(?s)```python\n(.*?)```", page)[1])
    a = torch.eye(4, 3) + torch.arange(12).reshape(4, 3) / 20
    torch.export.save(torch.export.export(Fit(), (a,)), model["path"])
    result = trtbuild.build({"model": model}, tmp_path / "out", until="verify")
    np.testing.assert_allclose(run(result.onnx, {"a": a.numpy()})[0], Fit()(a), atol=1e-4)
