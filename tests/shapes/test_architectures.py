import pytest

from tests.shapes.support import Witness
from tests.support.models import profile, random, run
from tests.support.passes import apply, context_for
from trtbuild import shapes
from trtbuild.errors import ConfigError
from trtbuild.passes.pad import pad

nets = pytest.importorskip("tests.shapes.architectures")
IMAGE = {0: "batch", 2: "height", 3: "width"}
PICTURES = [profile(x=[(1, 2, 16, 16), (1, 2, 48, 48), (3, 2, 66, 66)])]


def rules(subject, profiles):
    proof = shapes.prove(subject, shapes.infer(subject, profiles), profiles, strict=False)
    assert proof.outcome.details["proved"]
    return [sentence.partition(", because")[0] for sentence in proof.outcome.details["sentences"]]


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        ("UNet", "height and width must be a multiple of 8"),
        ("FPN", "height and width must be a multiple of 16, or up to 3 below one"),
        ("Swin", "height and width must be a multiple of 6, or 1 above one"),
    ],
)
def test_image_networks(kind, rule):
    subject = nets.exported(getattr(nets, kind), (1, 2, 48, 48), IMAGE)
    assert rules(subject, PICTURES) == [rule]
    witness = Witness(subject, PICTURES)
    sizes = [size for n in range(16, 67) for size in ((1, 2, n, 48), (3, 2, 48, n), (2, 2, n, 82 - n))]
    assert {witness.check({"x": size}) for size in sizes} == {True, False}


def test_shifted_windows_cannot_be_padded():
    with pytest.raises(ConfigError, match="after Concat"):
        pad(context_for(nets.exported(nets.Swin, (1, 2, 48, 48), IMAGE), PICTURES, pad=True))


@pytest.mark.parametrize(("kind", "shape"), [("UNet", (2, 2, 21, 35)), ("FPN", (2, 2, 11, 18))])
def test_padded_image_networks(kind, shape):
    subject = nets.exported(getattr(nets, kind), (1, 2, 48, 48), IMAGE)
    assert apply(pad, context_for(subject, PICTURES, pad=True))
    assert rules(subject, PICTURES) == []
    shapes.annotate(subject, shapes.infer(subject, PICTURES))
    assert run(subject, {"x": random(2, 2, 21, 35)})[0].shape == shape


def test_a_vision_transformer():
    subject = nets.exported(nets.ViT, (1, 2, 24, 24), IMAGE)
    profiles = [profile(x=[(1, 2, 12, 12), (1, 2, 24, 24), (3, 2, 50, 50)])]
    witness = Witness(subject, profiles)
    ran = {
        (h // 4, w // 4)
        for h in range(12, 51, 2)
        for w in range(13, 51, 2)
        if witness.check({"x": (2, 2, h, w)})
    }
    assert ran == {(3, 12), (4, 9), (6, 6), (9, 4), (12, 3)}


def test_a_text_encoder():
    subject = nets.exported(nets.TextEncoder, (1, 5), {0: "batch", 1: "tokens"})
    witness = Witness(subject, [profile(x=[(1, 1), (1, 8), (3, 40)])])
    assert [n for n in range(1, 41) if witness.check({"x": (1 + n % 3, n)})] == list(range(1, 31))


def test_a_recurrent_network():
    subject = nets.exported(nets.SpeechRNN, (1, 2, 9), {0: "batch", 2: "frames"})
    profiles = [profile(x=[(1, 2, 1), (1, 2, 9), (3, 2, 60)])]
    witness = Witness(subject, profiles)
    ran = [n for n in range(1, 61) if witness.check({"x": (1 + n % 3, 2, n)}, stricter=["smaller than"])]
    assert ran == [n for n in range(9, 61) if n % 6 in (3, 4)]
    assert rules(subject, profiles) == ["frames must be 3 to 4 more than a multiple of 6"]
