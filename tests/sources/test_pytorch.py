import json
import re
import zipfile
from collections import OrderedDict

import numpy as np
import onnx
import pytest

import trtbuild
from tests.support.models import random, run
from tests.support.sources import assert_converts, convert, operators, span
from trtbuild.errors import ConfigError, ModelError

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
nn = torch.nn
IMAGES, ROWS = random(3, 3, 9, 12), random(3, 4)
VARYING = [{"image": span([1, 3, 8, 8], [4, 3, 32, 32])}]


def network():
    """Its class is local, so that a child cannot import it, as it cannot one of `__main__`."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout())

        def forward(self, image, double: bool = False):
            maps = self.features(image)
            scores = maps.mean((2, 3))
            return {"scores": scores * 2 if double else scores, "maps": maps}

    torch.manual_seed(0)
    return Net()


def results(module, *arguments):
    with torch.no_grad():
        return {
            name: value.numpy() for name, value in module.eval()(torch.tensor(IMAGES), *arguments).items()
        }


def test_a_module_in_memory_is_left_as_it_was(tmp_path):
    module, expected = network(), results(network(), True)
    assert_converts(
        tmp_path, module, {"image": IMAGES}, expected, profiles=VARYING, constants={"double": True}
    )
    assert module.training and module.features[1].num_batches_tracked == 0


def test_integer_inputs_are_found_or_declared(tmp_path):
    module, tokens = nn.Embedding(9, 4), np.array([[1, 8, 2]])
    expected, profiles = {"output": module.weight.detach().numpy()[tokens]}, [{"input": [1, 3]}]
    assert_converts(tmp_path, {"path": module}, {"input": tokens}, expected, profiles=profiles)
    model = {"path": torch.jit.script(module), "input_types": {"input": "int32"}}
    assert_converts(tmp_path, model, {"input": tokens.astype(np.int32)}, expected, profiles=profiles)


def test_the_reference_keeps_equal_values_in_their_order(tmp_path):
    class Order(nn.Module):
        def forward(self, x):
            return x.argsort()

    x = random(200).round()
    assert_converts(
        tmp_path, Order(), {"x": x}, {"output": x.argsort(kind="stable")}, profiles=[{"x": [200]}]
    )


def test_a_wrong_name_or_shape_is_explained(tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'image'") as raised:
        convert(tmp_path, network(), profiles=[{"images": [1, 3, 8, 8]}])
    assert raised.value.key == ("profiles", 0, "images")
    with pytest.raises(ConfigError, match="Did you mean 'scores'"):
        convert(tmp_path, {"path": network(), "outputs": ["score"]}, profiles=VARYING)
    with pytest.raises(ModelError, match="cannot run the model at image=1x5x8x8 float32"):
        convert(tmp_path, network(), profiles=[{"image": [1, 5, 8, 8]}])


def branching():
    class Branching(nn.Module):
        def forward(self, x):
            return x - 1 if bool(x.sum() > 0) else x * 2

    return Branching()


def test_a_branch_on_data_is_refused_unless_scripted(tmp_path):
    with pytest.raises(ModelError, match=r"(?s)branches on the values.*at (line |test_pytorch\.py:)\d+"):
        convert(tmp_path, branching(), profiles=[{"x": [3, 4]}])
    negative, script = -np.abs(ROWS), torch.jit.script(branching())
    converted = assert_converts(
        tmp_path, script, {"x": negative}, {"output": negative * 2}, profiles=[{"x": [3, 4]}]
    )
    assert "If" in operators(converted)


def test_an_operator_that_onnx_lacks_is_named(tmp_path):
    class Spectrum(nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x)

    with pytest.raises(ModelError, match=r"lacks 'aten\._linalg_eigh'"):
        convert(tmp_path, Spectrum(), profiles=[{"x": [3, 3]}])


@pytest.mark.parametrize("traced", [False, True])
def test_torchscript(tmp_path, traced):
    module = network().eval()
    script = (
        torch.jit.trace(module, torch.ones(2, 3, 8, 8), strict=False) if traced else torch.jit.script(module)
    )
    script.save(tmp_path / "m.bin")
    model = {"path": tmp_path / "m.bin", "outputs": ["scores"]}
    assert_converts(
        tmp_path, model, {"image": IMAGES}, {"scores": results(module)["scores"]}, profiles=VARYING
    )
    guessed = convert(tmp_path, model).outcome.warnings
    assert not guessed if traced else "is a guess" in guessed[0]


def test_torchscript_that_writes_a_file_is_not_run(tmp_path):
    class Writing(nn.Module):
        def __init__(self):
            super().__init__()
            self.target = str(tmp_path / "written")

        def forward(self, x):
            torch.save(x, self.target)
            return x

    torch.jit.script(Writing()).save(tmp_path / "m.pt")
    with pytest.raises(ModelError, match=r"torch\.save(.|\n)*trust_code"):
        convert(tmp_path, tmp_path / "m.pt", profiles=[{"x": [1]}])
    assert not (tmp_path / "written").exists()


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    axes = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    exported = torch.export.export(
        network().eval(), (torch.ones(2, 3, 8, 8), True), dynamic_shapes=(axes, None)
    )
    path = tmp_path_factory.mktemp("program") / "m.pt2"
    torch.export.save(exported, path)
    return path


def edited(program, folder, *replacements):
    with zipfile.ZipFile(program) as source, zipfile.ZipFile(folder / "edited", "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            for old, new in replacements if name.endswith(".json") else ():
                data = json.dumps(json.loads(data)).replace(old, new)
            copy.writestr(name, data)
    return folder / "edited"


def test_an_exported_program_from_a_gpu_with_a_librarys_result_class(tmp_path, program):
    on_gpu = ('"type": "cpu", "index": null', '"type": "cuda", "index": 0')
    own_class = (r"\"builtins.dict\", \"context\": \"[\\\"s", r"\"library.Result\", \"context\": \"[\\\"s")
    path = edited(program, tmp_path, on_gpu, own_class)
    assert b'"cuda"' in path.read_bytes() and b"library.Result" in path.read_bytes()
    assert_converts(tmp_path, path, {"image": IMAGES}, results(network(), True))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"use_pickle": false', '"use_pickle": true', "stored as a pickle"),
        ("Symbol('s", "print() or Symbol('s", "more than arithmetic"),
        ('"guards_code": [', '"guards_code": ["print()", ', "more than arithmetic"),
        ("torch.ops.aten.conv2d.default", "torch.load", "calls 'torch.load'"),
        ('"image"', '"image=print()"', "would be read as code"),
    ],
)
def test_a_program_may_hold_no_code(tmp_path, program, old, new, words):
    with pytest.raises(ModelError, match=words):
        convert(tmp_path, edited(program, tmp_path, (old, new), (", ]", "]")))


def test_a_program_reports_the_sizes_that_it_was_exported_for(tmp_path):
    axes = ({0: torch.export.Dim("rows"), 1: torch.export.Dim("width", min=16, max=64)},)
    exported = torch.export.export(nn.ReLU(), (torch.ones(2, 20, 3),), dynamic_shapes=axes)
    assert convert(tmp_path, exported).outcome.details["limits"] == {"input": [[1, None], [16, 64], None]}


def test_a_program_exported_for_training_gets_a_warning(tmp_path):
    exported = torch.export.export(nn.Dropout(), (torch.ones(2),))
    assert "training mode" in convert(tmp_path, exported).outcome.warnings[0]


@pytest.mark.parametrize("zipped", [False, True])
def test_a_state_dict_says_how_to_export(tmp_path, zipped):
    torch.save({"model": network().state_dict()}, tmp_path / "m.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ModelError, match=r"state_dict(.|\n)*torch\.export\.save"):
        convert(tmp_path, tmp_path / "m.pt")


def test_a_pickled_module_needs_trust(tmp_path):
    torch.save(nn.Sequential(OrderedDict(clip=nn.ReLU())), tmp_path / "m.pt")
    with pytest.raises(ModelError, match=r"pickle(.|\n)*trust_code"):
        convert(tmp_path, tmp_path / "m.pt")
    model, expected = {"path": tmp_path / "m.pt", "trust_code": True}, {"output": np.maximum(ROWS, 0)}
    assert_converts(tmp_path, model, {"input": ROWS}, expected, profiles=[{"input": [3, 4]}])


def test_an_epsilon_is_not_taken_for_zero(tmp_path):
    class Guarded(nn.Module):
        def forward(self, x):
            return {"log": (x + 1e-8).log(), "unit": x / (x.norm() + 1e-12), "gain": (x + 1) * 1.000005 - 1}

    silence = torch.zeros(3, 4)
    converted = convert(tmp_path, Guarded(), profiles=[{"x": [3, 4]}])
    got = run(onnx.load(converted.onnx), {"x": silence.numpy()})
    for ours, theirs in zip(got, Guarded()(silence).values(), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-6)


def test_an_input_that_a_trace_never_reads_keeps_its_profile(tmp_path):
    class Untraceable(nn.Module):
        def forward(self, x, mask):
            if torch.compiler.is_exporting():
                raise RuntimeError("only the older exporter gets through")
            return x.relu()

    profiles = [dict.fromkeys(("x", "mask"), span([1, 4], [3, 4]))]
    result = trtbuild.build({"model": Untraceable(), "profiles": profiles}, tmp_path, until="engine")
    assert "so the module was traced" in " ".join(result.report["warnings"])
    assert [each["name"] for each in result.report["inputs"]] == ["x", "mask"]
    assert result.accepts({"x": (3, 4), "mask": (3, 4)})
    assert result.report["stages"]["verify"]["status"] == "ok"


def test_a_node_that_reads_a_size_is_of_no_module(tmp_path):
    class Counting(nn.Module):
        def forward(self, x):
            return x + torch.arange(x.shape[0])

    converted = convert(tmp_path, Counting(), profiles=[{"x": {"min": [2], "opt": [3], "max": [9]}}])
    names = [node.name for node in onnx.load(converted.onnx).graph.node if node.op_type == "Shape"]
    assert names
    assert not any("/" in name for name in names), names


def test_a_node_is_named_after_its_module(tmp_path):
    converted = convert(tmp_path, network(), profiles=[{"image": [1, 3, 8, 8]}])
    names = [node.name for node in onnx.load(converted.onnx).graph.node]
    assert any("features." in name for name in names)
    assert all(re.fullmatch(r"([\w.]+/)?\w+", name) for name in names), names
