"""Python code that branches on a size, and pooling whose windows follow one."""

import itertools

import numpy as np
import onnx
import pytest

import trtbuild
from tests.support.models import parse, random, run
from tests.support.sources import convert, operators
from trtbuild import graph, shapes
from trtbuild.errors import ModelError
from trtbuild.profiles import Profile, Range
from trtbuild.shapes import guards

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
SPAN = {"min": [1, 2, 4, 4], "opt": [2, 2, 16, 24], "max": [2, 2, 32, 32]}
PROFILE = Profile({"x": Range(*map(tuple, SPAN.values()))}, {})
SIDES = list(itertools.product(range(4, 33), repeat=2))


def module(function):
    class Net(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return Net()


def exported(function, width=torch.export.Dim.DYNAMIC):
    axes = {0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC, 3: width}
    return torch.export.export(module(function), (torch.rand(SPAN["opt"]),), dynamic_shapes=(axes,))


def accepted_sides(path):
    accepted = shapes.accepted_by(shapes.infer(graph.load(path), [PROFILE]), [PROFILE])
    return {sides for sides in SIDES if accepted.accepts({"x": (1, 2, *sides)})}, accepted.unproved


@pytest.mark.parametrize("form", [module, exported])
def test_only_sizes_that_take_the_traced_branch_are_accepted(tmp_path, form):
    def branching(x):
        height, width = x.shape[2:]
        return x * 2 if width % 7 == 2 or height == width + 5 or height < 9 else x + 1

    converted = convert(tmp_path, form(branching), profiles=[{"x": SPAN}])
    right = {(h, w) for h, w in SIDES if branching(torch.zeros(1, 2, h, w)).max() == 1}
    assert accepted_sides(converted.onnx) == (right, [])


def test_a_derived_axis_keeps_its_rule_and_an_input_may_be_returned(tmp_path):
    program = exported(lambda x: x, width=4 * torch.export.Dim("quarter", min=3, max=7))
    converted = convert(tmp_path, program, profiles=[{"x": SPAN}])
    assert {width for _, width in accepted_sides(converted.onnx)[0]} == {12, 16, 20, 24, 28}


def test_a_program_without_example_inputs_is_not_proved(tmp_path):
    program = exported(lambda x: x * 2 if x.shape[3] % 7 == 2 else x + 1)
    program.example_inputs = None
    converted = convert(tmp_path, program, profiles=[{"x": SPAN}])
    assert accepted_sides(converted.onnx)[1] == [guards.UNREADABLE]


@pytest.mark.parametrize("pad", [False, True])
def test_a_build_rules_the_other_branch_out_or_pads_past_it(tmp_path, pad):
    def padding(x):
        return torch.nn.functional.pad(x, (0, 8 - x.shape[3] % 8)).relu() if x.shape[3] % 8 else x.relu()

    settings = {"model": module(padding), "profiles": [{"x": SPAN}], "pad": pad}
    result = trtbuild.build(settings, out=tmp_path, until="shapes")
    assert result.accepts({"x": (1, 2, 5, 16)})
    assert result.accepts({"x": (1, 2, 5, 17)}) == pad


@pytest.mark.parametrize(
    ("text", "widths", "proved"),
    [
        (guards.Guards({"x": [None, None, None, "w"]}, soft=["w // 4 != 1"]).to_text(), range(4, 33), True),
        (guards.Guards({"x": [None, None, None, "w"]}, soft=["w // 17 != 1"]).to_text(), range(4, 17), True),
        (guards.Guards({"y": ["w"]}, firm=["w >= 9"]).to_text(), range(4, 33), False),
        ('{"firm": ["open()"]}', range(4, 33), False),
        ("[", range(4, 33), False),
    ],
)
def test_guards_in_a_file(tmp_path, text, widths, proved):
    proto = parse("g (float[n, 2, h, w] x) => (float[n, 2, h, w] y) { y = Relu(x) }")
    proto.metadata_props.add(key=guards.KEY, value=text)
    onnx.save(proto, tmp_path / "model.onnx")
    sides, unproved = accepted_sides(tmp_path / "model.onnx")
    assert ({width for _, width in sides}, not unproved) == (set(widths), proved)


def test_adaptive_pooling_is_right_at_every_size(tmp_path):
    def pooling(x):
        pool = torch.nn.functional.adaptive_avg_pool2d
        fixed = pool(x, (6, 4))
        return fixed, pool(fixed, (3, 2)), pool(x[0], (None, 5)), pool(x, (x.shape[2] // 2, 7))

    converted = convert(tmp_path, module(pooling), profiles=[{"x": SPAN}])
    assert "AveragePool" in operators(converted)
    assert accepted_sides(converted.onnx) == (set(SIDES), [])
    for sides in SIDES[::37]:
        x = random(2, 2, *sides)
        for got, want in zip(run(converted.onnx, {"x": x}), pooling(torch.tensor(x)), strict=True):
            want = np.asarray(want)
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(got, want, atol=1e-5)


def test_an_axis_that_the_export_fixes_is_named_with_the_opset_that_helps(tmp_path):
    def warp(x):
        grid = torch.nn.functional.affine_grid(x[:, :, 0, :3], x.size(), align_corners=False)
        return torch.nn.functional.grid_sample(x, grid, align_corners=False) / sum(range(x.shape[3]))

    with pytest.raises(ModelError, match=r"(?s)axis 3 of 'x' is fixed at 24.*model\.opset: 20"):
        convert(tmp_path, module(warp), profiles=[{"x": SPAN}])


def test_a_transformer_layer_with_a_free_batch_runs_at_one(tmp_path):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval().requires_grad_(False)
    program = torch.export.export(
        layer, (torch.rand(2, 10, 16),), dynamic_shapes=({0: torch.export.Dim("batch")},)
    )
    torch.export.save(program, tmp_path / "layer.pt2")
    config = {
        "model": str(tmp_path / "layer.pt2"),
        "profiles": [{"src": {"min": "1x10x16", "opt": "2x10x16", "max": "4x10x16"}}],
    }
    result = trtbuild.build(config, tmp_path / "out", until="verify", strict=True)
    x = random(1, 10, 16)
    assert result.accepts({"src": x.shape})
    np.testing.assert_allclose(run(result.onnx, {"src": x})[0], layer(torch.tensor(x)), atol=1e-4)


def with_free_width(tmp_path, function):
    torch.export.save(
        torch.export.export(module(function), (torch.rand(1, 2, 8, 8),)), tmp_path / "fixed.pt2"
    )
    profile = {"x": {"min": "1x2x8x4", "opt": "1x2x8x8", "max": "1x2x8x16"}}
    return trtbuild.build(
        {"model": str(tmp_path / "fixed.pt2"), "profiles": [profile]}, tmp_path / "out", until="verify"
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(3) / x.shape[3],
        lambda x: x.var(3),
        lambda x: x[..., x.shape[3] - 1],
        lambda x: x.roll(1, 3),
        lambda x: torch.nn.functional.adaptive_avg_pool2d(x, 2),
        lambda x: torch.nn.functional.adaptive_max_pool2d(x, 2),
        lambda x: torch.nn.functional.adaptive_avg_pool1d(x[0], 2),
        lambda x: torch.nn.functional.avg_pool2d(x, x.shape[2:]),
    ],
)
def test_a_fixed_export_is_right_at_a_freed_size_or_refused(tmp_path, function):
    try:
        result = with_free_width(tmp_path, function)
    except ModelError as error:
        assert "cannot be freed" in error.message
    else:
        x = random(1, 2, 8, 12)
        np.testing.assert_allclose(run(result.onnx, {"x": x})[0], function(torch.tensor(x)), atol=1e-5)


def test_pytorch_is_credited_only_with_the_size_that_it_ran(tmp_path):
    stage = with_free_width(tmp_path, lambda x: x.softmax(3)).report["stages"]["verify"]
    assert {label.partition(",")[0] for label in stage["samples"]} == {"x=1x2x8x8"}
    assert [entry["what"] for entry in stage["unchecked"]] == ["other sizes of 'width'"]
