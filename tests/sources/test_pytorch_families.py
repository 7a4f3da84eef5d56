"""Each family of translations, from each form of a model to a real engine, against PyTorch itself."""

import io

import numpy as np
import pytest

import trtbuild
from tests.support.models import random, run

torch = pytest.importorskip("torch")
import cloudpickle  # noqa: E402

from tests.sources import pytorch_families  # noqa: E402
from tests.sources.pytorch_families import CASES, NO_FREE_PROGRAM, SIZES, Function  # noqa: E402
from trtbuild.sources.pytorch.loaded import to_numpy  # noqa: E402

cloudpickle.register_pickle_by_value(pytorch_families)
pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = {("istft", "program"), ("affine warp", "module"), ("cumulative", "trace")}


def shapes_at(spelt, corner):
    return [[SIZES[a][corner] if a in SIZES else int(a) for a in each.split(",")] for each in spelt.split()]


def sample(spelt, corner):
    return [torch.tensor(random(*shape, seed=i)) for i, shape in enumerate(shapes_at(spelt, corner))]


def in_form(form, module, spelt):
    """The model, and the names of its inputs."""
    example = tuple(sample(spelt, 1))
    if form == "module":
        return module, [f"x{i}" for i in range(len(example))]
    if form == "trace":
        saved = torch.jit.trace(module, example, check_trace=False).save_to_buffer()
        trace = torch.jit.load(io.BytesIO(saved))  # which gives its arguments distinct names
        return trace, [argument.name for argument in trace.forward.schema.arguments[1:]]
    axes = tuple(
        {i: torch.export.Dim.DYNAMIC for i, axis in enumerate(each.split(",")) if axis in SIZES}
        for each in spelt.split()
    )
    program = torch.export.export(module, example, dynamic_shapes=None if form == "fixed" else (axes,))
    return program, program.graph_signature.user_inputs


@pytest.mark.parametrize(
    ("name", "form"),
    [
        pytest.param(name, form, marks=() if (name, form) in QUICK else pytest.mark.slow)
        for name in CASES
        for form in ("module" if name in NO_FREE_PROGRAM else "program", "fixed", "trace")
    ],
)
def test_it_builds_and_is_right(tmp_path, name, form):
    spelt, function = CASES[name]
    module, corners = Function(function), (1, 1, 1) if form == "fixed" else (0, 1, 2)
    model, names = in_form(form, module, spelt)
    judge = model if form == "trace" else module  # a trace may have fixed a size
    spans = zip(names, *(shapes_at(spelt, corner) for corner in corners), strict=True)
    profile = {name: {"min": low, "opt": usual, "max": high} for name, low, usual, high in spans}
    config = {"model": model, "profiles": [profile], "benchmark": False}
    result = trtbuild.build(config | {"engine": {"backend": "tensorrt-rtx", "timeout": 60}}, tmp_path / "out")
    for corner in set(corners):
        feed = dict(zip(names, map(to_numpy, sample(spelt, corner)), strict=True))
        assert result.accepts({name: value.shape for name, value in feed.items()})
        for got, want in zip(run(result.onnx, feed), judge(*sample(spelt, corner)), strict=True):
            assert got.shape == to_numpy(want).shape
            np.testing.assert_allclose(got, to_numpy(want), rtol=1e-3, atol=1e-3)
