import subprocess
import sys
from pathlib import Path

import pytest

from tests.shapes.support import Witness
from tests.support.models import profile
from tests.support.passes import Refusing
from tests.support.sources import convert, settings
from trtbuild import graph, shapes
from trtbuild.passes.driver import rewrite

SIDES = range(320, 1201)
WRITE = "import sys, pathlib; from cases import east; east.write(pathlib.Path(sys.argv[1]), width=1 / 32)"
OUTPUTS = [f"feature_fusion/Conv_{n}/Sigmoid" for n in (7, 8, 9)]


@pytest.fixture(scope="module")
def east(tmp_path_factory):
    """A narrow EAST with seeded weights, as tf2onnx writes it at opset 10."""
    pytest.importorskip("tf2onnx")
    work = tmp_path_factory.mktemp("east")
    cases = Path(__file__).parents[2] / "examples"
    subprocess.run(
        [sys.executable, "-c", WRITE, work / "east.pb"], cwd=cases, check=True, capture_output=True
    )
    return convert(work, {"path": str(work / "east.pb"), "outputs": OUTPUTS, "opset": 10}).onnx


def runnable(path):
    model = graph.load(path)
    for node in model.graph.nodes:  # ONNX Runtime fails on a 1x1 SAME pool unless it may optimize
        if node.op == "MaxPool" and node.attrs["kernel_shape"] == [1, 1]:
            node.attrs["auto_pad"] = "VALID"
    return model


def proved(model, profiles):
    return shapes.prove(model, shapes.infer(model, profiles), profiles, strict=False)


def test_accepts_agrees_with_running_every_side(east):
    model = runnable(east)
    (image,) = model.graph.inputs
    image.shape = ["batch", "height", "width", 3]
    profiles = [profile(**{image.name: [(1, 32, 32, 3), (1, 640, 640, 3), (1, 1200, 1200, 3)]})]
    outcome = proved(model, profiles).outcome
    assert outcome.summary == "height and width must be a multiple of 32, or up to 3 below one"
    assert "Concat 'feature_fusion/concat'" in outcome.details["sentences"][0]
    assert "1x1184x1184x3" in outcome.warnings[0]
    witness = Witness(model, profiles)
    tall = [side for side in SIDES if witness.check({image.name: (1, side, 32, 3)})]
    wide = [side for side in SIDES if witness.check({image.name: (1, 32, side, 3)})]
    assert tall == wide
    assert len(tall) == 109


def test_padded_east_takes_every_side(east):
    model = runnable(east)
    name = model.graph.inputs[0].name
    span = {"min": [1, 1, 1, 3], "opt": [1, 650, 650, 3], "max": [1, 1200, 1200, 3]}
    rewritten = rewrite(model, settings(str(east), profiles=[{name: span}], pad=True), Refusing())
    proof = proved(model, rewritten.profiles)
    assert (proof.outcome.summary, proof.outcome.warnings) == ("every size in the profile runs", [])
    assert model.graph.outputs[0].shape[1:] == ["(height + 3)//4", "(width + 3)//4", 1]
    witness = Witness(model, rewritten.profiles, every_tensor=False)
    assert all(witness.check({name: (1, side, 1 + side % 32, 3)}) for side in SIDES)
