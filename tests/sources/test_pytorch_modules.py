"""What only a module or a script can hold: packed sequences, fake quantizers, Python's own branches."""

import numpy as np
import pytest

import trtbuild
from tests.support.models import random, run
from tests.support.sources import convert, operators
from trtbuild.errors import ModelError

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")
nn, rnn, quantization = torch.nn, torch.nn.utils.rnn, torch.ao.quantization
SEQUENCES = {
    "x": {"min": "1x2x3", "opt": "3x6x3", "max": "4x20x3"},
    "lengths": {"min": "1", "opt": "3", "max": "4"},
}


def built(folder, model, profile):
    config = {
        "model": model,
        "profiles": [profile],
        "benchmark": False,
        "engine": {"backend": "tensorrt-rtx"},
    }
    return trtbuild.build(config, folder / "out")


def assert_same(onnx, module, **feed):
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(module(*map(torch.tensor, feed.values())))
    for got, want in zip(run(onnx, feed), expected, strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, atol=1e-4)


def packing(layer, *, whole=True):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x, lengths):
            packed = rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
            outputs, state = self.layer(packed)
            return rnn.pad_packed_sequence(outputs, True, -1.0, x.shape[1] if whole else None), state

    return Encoder().eval()


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(3, 4, 2, bidirectional=True),
        pytest.param(lambda: nn.GRU(3, 4, bidirectional=True), marks=pytest.mark.slow),
        pytest.param(lambda: nn.RNN(3, 4, 2, nonlinearity="relu", bias=False), marks=pytest.mark.slow),
    ],
)
def test_packed_sequences(tmp_path, layer):
    module = packing(layer())
    result = built(tmp_path, module, SEQUENCES)
    assert_same(result.onnx, module, x=random(4, 9, 3), lengths=np.array([3, 7, 1, 7]))
    assert_same(result.onnx, module, x=random(1, 2, 3), lengths=np.array([2]))


@pytest.mark.slow
def test_a_result_that_pytorch_would_trim_gets_a_warning(tmp_path):
    module = packing(nn.GRU(3, 4), whole=False)
    converted = convert(tmp_path, module, profiles=[SEQUENCES])
    assert "total_length" in converted.outcome.warnings[0]
    assert_same(converted.onnx, module, x=random(2, 9, 3), lengths=np.array([3, 9]))


@pytest.mark.slow
@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_recurrent_layer_takes_any_length(tmp_path, layer):
    module = layer(3, 4, 2, batch_first=True, bidirectional=True).eval()
    assert_same(built(tmp_path, module, {"input": SEQUENCES["x"]}).onnx, module, input=random(2, 11, 3))


def trained_for_quantization(version):
    torch.manual_seed(0)
    module = nn.Sequential(quantization.QuantStub(), nn.Conv2d(3, 4, 3), nn.ReLU())
    module.qconfig = quantization.get_default_qat_qconfig(version=version)
    module = quantization.prepare_qat(module)
    module(torch.randn(2, 3, 8, 8))
    return module.eval()


@pytest.mark.slow
@pytest.mark.parametrize(("version", "form"), [(0, "module"), (1, "module"), (1, "program"), (1, "trace")])
def test_fake_quantizers_become_qdq(tmp_path, version, form):
    module, example = trained_for_quantization(version), (torch.randn(2, 3, 8, 8),)
    module.apply(quantization.disable_observer)
    forms = {"module": lambda m, _: m, "program": torch.export.export, "trace": torch.jit.trace}
    converted = convert(tmp_path, forms[form](module, example), profiles=[{"input": "2x3x8x8"}])
    assert {"QuantizeLinear", "DequantizeLinear"} <= operators(converted)
    assert_same(converted.onnx, module, input=random(2, 3, 8, 8))


def test_fake_quantizers_that_still_observe_are_named(tmp_path):
    with pytest.raises(ModelError, match=r"(?s)1\.weight_fake_quant.*disable_observer"):
        convert(tmp_path, trained_for_quantization(0), profiles=[{"input": "2x3x8x8"}])


@pytest.mark.slow
def test_a_script_keeps_its_loops_and_size_branches_when_it_is_replayed(tmp_path):
    class Scripted(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)])

        def forward(self, x, rounds: int = 2):
            maps = []
            for block in self.blocks:
                x = block(x)
            for axis in range(rounds):
                maps.append(x.cummax(axis + 2)[0])
            y = torch.cat(maps, 1) if x.size(3) > 5 else -x
            return nn.functional.interpolate(y, size=[x.size(2) // 2, 3], mode="bilinear", antialias=True)

    module = Scripted().eval()
    result = built(
        tmp_path, torch.jit.script(module), {"x": {"min": "1x2x4x4", "opt": "1x2x8x8", "max": "1x2x20x20"}}
    )
    assert_same(result.onnx, module, x=random(1, 2, 13, 6))
    assert not result.accepts({"x": (1, 2, 13, 5)})


@pytest.mark.parametrize(
    "form",
    [
        lambda module, example: module,
        pytest.param(torch.export.export, marks=pytest.mark.slow),
        pytest.param(torch.jit.trace, marks=pytest.mark.slow),
    ],
)
def test_all_blockers_are_named_with_their_modules_and_what_builds(tmp_path, form):
    class Whitening(nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x) + torch.linalg.pinv(x)

    model = form(nn.Sequential(nn.ReLU(), Whitening()), (torch.eye(3),))
    with pytest.raises(ModelError) as raised:
        convert(tmp_path, model, profiles=[{"input": [3, 3]}])
    values, inverse = raised.value.details
    assert values.startswith("linalg_eigvalsh in '1'") and "power iteration" in values
    assert inverse.startswith("linalg_pinv in '1'") and "linalg.solve" in inverse
    assert " at " in values, values
