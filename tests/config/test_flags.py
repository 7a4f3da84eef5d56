"""`--set`, and trtexec's flags."""

import copy

import pytest

from trtbuild import config
from trtbuild.errors import ConfigError

BASE = {
    "model": "m.onnx",
    "profiles": {"input.1:0": "2x3"},
    "precision": {"type": "bf16", "keep_ops": ["Softmax"]},
    "verify": False,
}


@pytest.mark.parametrize(
    ("setting", "changed"),
    [
        ("model.opset=13", {"model": {"path": "m.onnx", "opset": 13}}),
        ("precision=half", {"precision": {"type": "fp16", "keep_ops": ["Softmax"]}}),
        ("precision.keep-ops[1]=Exp", {"precision": {"type": "bf16", "keep_ops": ["Softmax", "Exp"]}}),
        ("precision.keep_ops=*Norm", {"precision": {"type": "bf16", "keep_ops": ["*Norm"]}}),
        ("precision={type: fp32}", {"precision": "fp32"}),
        ("verify=true", {"verify": True}),
        ("verify=", {"verify": True}),
        ("verify.atol=1e-2", {"verify": {"enabled": False, "atol": 0.01}}),
        ("constants.a.b=false", {"constants": {"a.b": False}}),
        ("data.ranges.x=0,1", {"data": {"ranges": {"x": [0, 1]}}}),
        ("profiles.input.1.max=8x3", {"profiles": {"input.1:0": ["2x3", "2x3", "8x3"]}}),
        ("profiles[1].y=4", {"profiles": [{"input.1:0": "2x3"}, {"y": [4]}]}),
        ("profiles.0.s.values=[1, 2]", {"profiles": {"input.1:0": "2x3", "s": {"values": [1, 2]}}}),
    ],
)
def test_set(setting, changed):
    before = copy.deepcopy(BASE)
    assert config.load(BASE, [setting]).config == config.load(BASE | changed).config
    assert before == BASE


def test_set_leaves_other_uses_of_an_anchor_alone(write):
    text = "model: m\nprofiles:\n  a: &r {min: 1, opt: 1, max: 2}\n  b: *r"
    profile = config.load(write(text), ["profiles.a.max=9"]).config.profiles[0]
    assert (profile["a"].max, profile["b"].max) == ((9,), (2,))


def test_a_path_from_the_shell_starts_at_the_current_folder(write, tmp_path):
    path = write("model: m", "configs/c.yaml")
    for name in ("both", "configs/both", "configs/beside"):
        write("", name)
    found = [config.load(path, [f"model={name}"]).config.model.path for name in ("both", "beside", "absent")]
    assert found == [tmp_path / "both", tmp_path / "configs/beside", tmp_path / "absent"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("precision", "KEY=VALUE"),
        ("verify.atoll=1", "Did you mean 'atol'?"),
        ("pad.x=1", "one value"),
        ("pad=[", "YAML"),
        ("profiles.3.x=1", "no entry 3"),
        ("profiles.x=-1x3", "Axis 0 is -1"),
        ("profiles.input.1.max=1x3", "above max"),
    ],
)
def test_bad_set(setting, words):
    with pytest.raises(ConfigError) as caught:
        config.load(BASE, [setting])
    assert f"--set {setting}" in caught.value.location
    assert words in str(caught.value)


def test_trtexec_flags():
    loaded = config.for_model(
        "net.onnx",
        min_shapes="'a:0':1x3,b:1,2",
        opt_shapes="a:2x3,b:1x2",
        max_shapes="a:0:4x3,b:1x2",
        shapes="a:3x3,b:1x2",
        precision="fp16",
        overrides=["pad=true"],
    )
    expected = {
        "model": "net.onnx",
        "profiles": {"a:0": ["1x3", "2x3", "4x3"], "b": "1x2"},
        "benchmark": {"shapes": {"a": "3x3", "b": "1x2"}},
        "precision": "fp16",
        "pad": True,
    }
    assert (loaded.name, loaded.config) == ("net", config.load(expected).config)
    assert loaded.locate(ConfigError("No.", key=("profiles", 0, "a", "max"))).location == "--maxShapes a:0"


@pytest.mark.parametrize("flag", ["shapes", "opt_shapes"])
def test_one_flag_is_a_fixed_shape(flag):
    expected = config.load({"model": "m", "profiles": {"x": [1, 3]}})
    assert config.for_model("m", **{flag: "x:1x3"}).config == expected.config


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"shapes": "1x3"}, "names no input"),
        ({"shapes": "x:1,x:2"}, "twice"),
        ({"max_shapes": "x:-1x3"}, "--maxShapes x: Axis 0 is -1"),
        ({"min_shapes": "x:1", "max_shapes": "x:2"}, "missing from --optShapes"),
        ({"min_shapes": "x:5", "opt_shapes": "x:2", "max_shapes": "x:2"}, "--minShapes x: On axis 0"),
    ],
)
def test_bad_trtexec_flags(flags, words):
    with pytest.raises(ConfigError, match=words):
        config.for_model("m", **flags)
