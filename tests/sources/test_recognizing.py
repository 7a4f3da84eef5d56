import io
import os
import pickle
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtbuild
from tests.support.builds import dense_config
from tests.support.models import parse, random
from tests.support.sources import convert, settings
from trtbuild import sources, wire
from trtbuild.errors import ConfigError, MachineError, ModelError

TABLE = bytes(40) + bytes.fromhex("57fb808b247547db")


def field(number, payload):
    return wire.prefix(number, len(payload)) + payload


def graph_of(*ops):
    return b"".join(field(1, field(1, b"node%d" % i) + field(2, op)) for i, op in enumerate(ops))


def onnx_model():
    return parse("g (float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }", w=random(64, 64))


def zipped(**entries):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(mode):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as archive:
        archive.addfile(tarfile.TarInfo("model.pb"))
    return data.getvalue()


def identify(path, **model):
    return sources.identify(settings({"path": path, **model}).model)


def checkpoint(folder, stem, shards=1, graph=True):
    (folder / f"{stem}.index").write_bytes(TABLE)
    for number in range(shards):
        (folder / f"{stem}.data-{number:05}-of-{shards:05}").write_bytes(b"\1\2")
    if graph:
        meta = field(1, field(5, b"1.15")) + field(2, graph_of(b"VariableV2"))
        (folder / f"{stem}.meta").write_bytes(meta)


WRONG = {
    "empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML page": b"\n\n<!DOCTYPE html><html><body>Sign in</body></html>",
    "zip archive": zipped(**{"model.onnx": b"x"}),
    "tar archive or a": tarred("w"),
    "tar archive": tarred("w:gz"),
    "TFLite": b"\x1c\0\0\0TFL3" + bytes(40),
    "Caffe model": field(1, b"LeNet") + field(100, field(1, b"conv1") + field(2, b"Convolution")),
    "Caffe": b'name: "LeNet"\nlayer {\n  name: "data"\n  top: "data"\n}\n',
    "safetensors": (56).to_bytes(8, "little") + b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}',
    "state_dict": zipped(**{"archive/data.pkl": pickle.dumps({"weight": 1}, 2)}),
    "Python pickle": pickle.dumps([1]),
    "TensorRT engine": b"ftrt" + bytes(60),
    "NumPy": zipped(**{"x.npy": b""}),
    "single ONNX tensor": onnx.numpy_helper.from_array(np.ones((2, 2)), "x").SerializeToString(),
    "text file": b"see the wiki\n",
    "zero bytes": bytes(999),
    "ONNX model, but is truncated": onnx_model().SerializeToString()[:9000],
    "TensorFlow graph, but is truncated": graph_of(b"Placeholder", b"Relu", b"Relu")[:-3],
    "zip archive .* but is truncated": zipped(**{"config.json": b"{}"})[:40],
    "HDF5 file, but is truncated": b"\x89HDF\r\n\x1a\n" + bytes(32) + (9999).to_bytes(8, "little"),
}


@pytest.mark.parametrize("words", WRONG)
def test_a_wrong_file_is_named_for_what_it_is(tmp_path, words):
    (tmp_path / "model.onnx").write_bytes(WRONG[words])
    with pytest.raises(ModelError, match=words) as raised:
        identify(tmp_path / "model.onnx")
    assert "model.onnx" in raised.value.message and raised.value.remedy


def test_the_suffix_does_not_matter(tmp_path):
    (tmp_path / "a.pb").write_bytes(onnx_model().SerializeToString())
    (tmp_path / "b.onnx").write_bytes(graph_of(b"Placeholder", b"Relu"))
    assert identify(tmp_path / "a.pb").is_onnx
    assert identify(tmp_path / "b.onnx").kind == "frozen-graph"


def test_onnx_passes_through_with_its_weight_files(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx_model(), path, save_as_external_data=True, location="w.bin")
    source = identify(path)
    assert source.files == [path, tmp_path / "w.bin"]
    assert convert(tmp_path, path).onnx == path
    with sources.reference(source, settings(path), tmp_path) as reference:
        assert reference is None


def test_a_missing_path_is_a_config_error_with_the_nearest_file(tmp_path):
    (tmp_path / "model.onnx").touch()
    with pytest.raises(ConfigError, match=r"Did you mean 'model\.onnx'") as raised:
        identify(tmp_path / "modle.onnx")
    assert raised.value.key == ("model", "path")


@given(st.data())
def test_damage_never_escapes_as_another_exception(tmp_path, data):
    whole = data.draw(st.sampled_from([onnx_model().SerializeToString(), *filter(None, WRONG.values())]))
    damaged = bytearray(whole[: data.draw(st.integers(1, len(whole)))])
    damaged[data.draw(st.integers(0, min(len(damaged), 64) - 1))] = data.draw(st.integers(0, 255))
    (tmp_path / "model").write_bytes(damaged)
    try:
        assert identify(tmp_path / "model").files
    except ModelError as error:
        assert error.remedy


@pytest.mark.parametrize("stem", ["model.ckpt-9", ""])
@pytest.mark.parametrize("given_as", ["folder", ".meta", ".index", ".data-00000-of-00001", "state"])
def test_a_checkpoint_is_found_from_any_of_its_parts(tmp_path, stem, given_as):
    checkpoint(tmp_path, stem)
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "/on/another/machine/{stem}"\n')
    path = {"folder": tmp_path, "state": tmp_path / "checkpoint"}.get(
        given_as, tmp_path / f"{stem}{given_as}"
    )
    source = identify(path)
    assert (source.kind, source.checkpoint, len(source.files)) == ("checkpoint", f"{tmp_path}/{stem}", 3)


def test_the_last_step_is_taken_unless_another_is_named(tmp_path):
    for step in (9, 10):
        checkpoint(tmp_path, f"m-{step}")
    assert identify(tmp_path).checkpoint.endswith("m-10")
    assert identify(tmp_path / "m-9").checkpoint.endswith("m-9")
    assert identify(tmp_path, checkpoint=tmp_path / "m-9").checkpoint.endswith("m-9")
    checkpoint(tmp_path, "other")
    with pytest.raises(ConfigError, match="several checkpoints"):
        identify(tmp_path)


def test_a_missing_shard_is_named(tmp_path):
    checkpoint(tmp_path, "m", shards=2)
    (tmp_path / "m.data-00001-of-00002").unlink()
    with pytest.raises(ModelError, match=r"missing a shard: 'm\.data-00001-of-00002'"):
        identify(tmp_path)


def test_a_checkpoint_without_a_graph_is_weights_only(tmp_path):
    checkpoint(tmp_path, "m", graph=False)
    with pytest.raises(ModelError, match="weights-only"):
        identify(tmp_path)


def test_a_frozen_graph_ignores_a_broken_checkpoint_beside_it(tmp_path):
    (tmp_path / "m.index").touch()
    (tmp_path / "frozen.pb").write_bytes(graph_of(b"Placeholder", b"Relu"))
    assert identify(tmp_path / "frozen.pb").files == [tmp_path / "frozen.pb"]


def test_a_key_for_another_kind_of_model_is_refused(tmp_path):
    (tmp_path / "m").write_bytes(graph_of(b"Placeholder"))
    with pytest.raises(ConfigError, match="is for a SavedModel") as raised:
        identify(tmp_path / "m", signature="serve")
    assert raised.value.key == ("model", "signature")


def test_a_missing_framework_names_its_extra(tmp_path, monkeypatch):
    (tmp_path / "m").write_bytes(graph_of(b"Placeholder"))
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(MachineError, match=r"\[tf\]"):
        convert(tmp_path, tmp_path / "m")


def test_importing_sources_is_light():
    check = "import sys, trtbuild.sources; assert not {'numpy', 'onnx', 'tensorflow'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_the_engine_that_a_build_wrote_is_named_for_what_it_is(tmp_path):
    engine = trtbuild.build(dense_config(tmp_path), tmp_path / "out").engine
    with pytest.raises(ModelError, match="TensorRT engine"):
        identify(engine)


def test_a_path_that_is_not_utf8_is_refused(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.onnx")
    path.write_bytes(onnx_model().SerializeToString())
    with pytest.raises(ConfigError, match=r"caf\\xe9.onnx cannot be read as UTF-8"):
        identify(path)


@pytest.mark.parametrize(
    ("path", "words"), [("s3://bucket/m.onnx", "URL"), ("${MODELS}/m.onnx", "not expanded")]
)
def test_a_path_that_only_another_tool_would_follow(path, words):
    with pytest.raises(ConfigError, match=words):
        identify(path)
