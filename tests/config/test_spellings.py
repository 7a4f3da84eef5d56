"""Configs as people type them mean the same as the clean one."""

import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtbuild import config

CLEAN = """\
model:
  path: modèle à moi.onnx
  outputs: [résultat]
constants: {training: false, keep: 0.5}
profiles:
  - x: {min: [1, 3, 224, 224], opt: [2, 3, 224, 224], max: [8, 3, 224, 224]}
precision: fp16
data:
  ranges: {x: [0, 255]}
verify: {atol: 0.0001, min_top1: 0.99}
engine: {workspace: 4294967296}
benchmark: {max_latency: 5ms}
"""
PROFILE = "  - x: {min: [1, 3, 224, 224], opt: [2, 3, 224, 224], max: [8, 3, 224, 224]}\n"


@pytest.fixture
def clean(write):
    return config.load(write(CLEAN, "clean.yaml")).config


def test_the_clean_file(clean, tmp_path):
    assert clean.model.path == tmp_path / "modèle à moi.onnx"
    assert clean.constants == {"training": False, "keep": 0.5}
    assert clean.profiles[0]["x"].opt == (2, 3, 224, 224)
    assert (clean.precision.type, clean.verify.atol) == ("fp16", 1e-4)
    assert (clean.engine.workspace, clean.benchmark.max_latency) == (4 << 30, 0.005)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings_and_line_endings(write, clean, encoding, ending):
    assert config.load(write(CLEAN.replace("\n", ending).encode(encoding))).config == clean


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("name", ["ÄÖÜé", "éмодель", "µ한글", "€°", "模型", "🙂"])
def test_a_name_in_a_short_file_is_not_misread(write, encoding, name):
    assert config.load(write(f"model: {name}.onnx".encode(encoding))).config.model.path.stem == name


@pytest.mark.parametrize("content", [b"model: gr\xf6\xdfe.onnx", "model: größe.onnx\r\n\x1a".encode()])
def test_files_from_old_editors(write, content):
    assert config.load(write(content)).config.model.path.stem == "größe"


@pytest.mark.parametrize(
    ("usual", "typed"),
    [
        *[("fp16", word) for word in ("FP16", "half", "Float16", "{type: HALF}")],
        *[("0.0001", number) for number in ("1e-4", "1E-04", "'1e-4'", ".0001")],
        *[("4294967296", amount) for amount in ("4GiB", "4096M", "4 GB", "4g", "4096 MiB")],
        *[("5ms", time) for time in ("5 ms", "0.005s", "5000us", "5000µs")],
        *[
            ("[1, 3, 224, 224]", shape)
            for shape in (
                "1x3x224x224",
                "1 X 3 X 224 X 224",
                "1\u00d73\u00d7224\u00d7224",
                "(1, 3, 224, 224)",
                "(1, 3, 224, 224,)",
                "1,3,224,224",
                "'1, 3, 224, 224'",
                "1 3 224 224",
                "[1x3x224x224]",
                "[1.0, 3, '224', 224]",
            )
        ],
        *[("min:", key) for key in ("min_shape:", "minShapes:", "MIN:", "minimum:")],
        ("min_top1: 0.99", "min-top1: 99%"),
        ("  - x:", "  x:"),
        ("[résultat]", "résultat"),
        ("[0, 255]", "(0, 255)"),
        ("false", "no"),
        ("0.5", "'5e-1'"),
        ("precision: ", "precision:\t"),
        ("precision: ", "precision:\u00a0"),
        ("  path", "\u00a0\u00a0path"),
        ("data:\n", "\t\n\t# a note\ndata:\t# another\n"),
        ("model:\n", "---\nModel:\n"),
        ("model:\n", "```yaml\nmodel:\n"),
        ("5ms}\n", "5ms}\nrewrite:\nlimits: {run_time: }\n---\n"),
        (PROFILE, "  minShapes: x:1x3x224x224\n  optShapes: x:2x3x224x224\n  maxShapes: x:8x3x224x224\n"),
        (PROFILE, "  - {min: {x: 1x3x224x224}, opt: {x: 2x3x224x224}, max: {x: 8x3x224x224}}\n"),
        (PROFILE, "  - x: [1x3x224x224, 2x3x224x224, 8x3x224x224]\n"),
        (PROFILE, "  x:\n    min: 1,3,224,224\n    opt: (2, 3, 224, 224)\n    max: 8x3x224x224\n"),
        *[
            (
                "profiles:\n" + PROFILE,
                f"{home}: &r {{min: &a 1x3x224x224, opt: *a, max: 8x3x224x224}}\n"
                "profiles:\n  - x:\n      opt: 2x3x224x224\n      <<: [*r, {max: *a}]\n",
            )
            for home in ("x-common", ".common", "defaults")
        ],
    ],
)
def test_one_thing_typed_differently(write, clean, usual, typed):
    assert usual in CLEAN
    assert config.load(write(CLEAN.replace(usual, typed))).config == clean


@pytest.mark.parametrize("layout", [{"indent": "\t"}, {"separators": (",", ":")}])
def test_json(write, clean, layout):
    document = {"$schema": "config.schema.json", **clean.model_dump(mode="json")}
    assert config.load(write("// a note\n" + json.dumps(document, **layout), "c.json")).config == clean


def test_json_escapes_beyond_the_basic_plane(write):
    assert config.load(write(json.dumps({"model": "🙂.onnx"}))).config.model.path.name == "🙂.onnx"


def test_the_dump_loads_again(clean):
    assert config.load(json.loads(clean.model_dump_json())).config == clean


def test_names_stay_as_typed(write):
    text = "model: {path: m, outputs: [495, 007]}\nprofiles: {0: 1, 1.10: 2, on: 3, null: 0x10}"
    loaded = config.load(write(text)).config
    assert loaded.model.outputs == ["495", "007"]
    shapes = {name: entry.opt for name, entry in loaded.profiles[0].items()}
    assert shapes == {"0": (1,), "1.10": (2,), "on": (3,), "null": (0, 10)}


@pytest.mark.parametrize("word", ["false", "off", "No"])
def test_turning_stages_off(write, word):
    loaded = config.load(write(f"model: m\nverify: {word}\nbenchmark: {word}")).config
    assert (loaded.verify.enabled, loaded.benchmark.enabled) == (False, False)


def test_profile_shorthands():
    typed = {"a": "1x3", "b": {"opt": []}, "c": {"values": [2, -1]}, "d": {"values": ["1,1", "2,2", "3,3"]}}
    a, b, c, d = config.load({"model": "m", "profiles": typed}).config.profiles[0].values()
    assert (a.min, a.opt, a.max, a.values) == ((1, 3), (1, 3), (1, 3), None)
    assert (b.min, b.opt, b.max) == ((), (), ())
    assert (c.min, c.values.min, c.values.max) == (None, (2, -1), (2, -1))
    assert (d.values.min, d.values.opt, d.values.max) == ((1, 1), (2, 2), (3, 3))


@given(st.lists(st.integers(0, 2**31 - 1), min_size=1, max_size=8), st.sampled_from(["x", ",", ", ", " x "]))
def test_any_shape_in_any_spelling(shape, between):
    typed = between.join(map(str, shape))
    loaded = config.load({"model": "m"}, [f"profiles={{x: {{min: {typed}, opt: ({typed}), max: {shape}}}}}"])
    entry = loaded.config.profiles[0]["x"]
    assert entry.min == entry.opt == entry.max == tuple(shape)


def test_paths(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    decomposed = write("", unicodedata.normalize("NFD", "models/é.onnx"))

    def path_of(typed):
        return config.load(write(f"model: {typed}", "a b/c.yaml")).config.model.path

    assert path_of("m.onnx") == tmp_path / "a b/m.onnx"
    assert path_of("~/m.onnx") == tmp_path / "home/m.onnx"
    assert path_of(r"..\models\é.onnx").samefile(decomposed)


def test_parent_of_a_linked_folder(write, tmp_path):
    write("model: ../m.onnx", "real/configs/c.yaml")
    (tmp_path / "link").symlink_to("real/configs")
    assert config.load("link/c.yaml").config.model.path == tmp_path / "real/m.onnx"


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: {"path": model}])
def test_a_model_in_memory(wrap):
    model = object()
    loaded = config.load({"model": wrap(model)}, ["model.opset=18"])
    assert loaded.config.model.instance is model
    assert (loaded.config.model.path, loaded.name) == (None, "model")
    assert config.load(loaded.config.model_dump(mode="json")).config.model.opset == 18


def test_values_from_python(tmp_path):
    given = {
        "model": tmp_path / "n.onnx",
        "constants": {"k": np.ones(2)},
        "profiles": {"x": np.array([1, 3])},
    }
    loaded = config.load(given)
    assert (loaded.name, loaded.path) == ("n", None)
    assert (loaded.config.constants, loaded.config.profiles[0]["x"].max) == ({"k": [1.0, 1.0]}, (1, 3))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("c.YML", "", True),
        ("c.txt", "# note\nmodel: m".encode("utf-16"), True),
        ("c", '{"model": "m"}', True),
        ("m.onnx", b"\x08\x0a\x00\nmodel: m", False),
        ("g.pbtxt", 'node { name: "model" }', False),
    ],
)
def test_telling_a_config_from_a_model(write, name, content, expected):
    assert config.is_config(write(content, name)) is expected
    assert not config.is_config(".")
    assert not config.is_config("absent.onnx")
