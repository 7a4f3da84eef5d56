"""Every config that `init` prints here is then built, as it stands."""

import sys
from contextlib import redirect_stdout
from dataclasses import astuple
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

import trtbuild
from tests.support import models
from tests.support.models import random
from trtbuild import cli
from trtbuild.commands.starter.first_sizes import Wish
from trtbuild.commands.starter.writing import flow

SKIP = """g (float[?, ?, ?, ?] x) => (float[?, ?, ?, ?] y) {
    c = Conv(x, w)
    small = MaxPool<kernel_shape = [6, 6], strides = [6, 6]>(c)
    large = Resize(small, , scales)
    y = Add(c, large)
}"""
SKIP_WEIGHTS = {"w": random(2, 4, 1, 1), "scales": np.float32([1, 1, 6, 6])}


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def init(graph, *options, until=None, **weights):
        onnx.save(models.parse(graph, **weights) if isinstance(graph, str) else graph, "my model.onnx")
        assert cli.run(["init", "my model.onnx", *options]) == 0
        Path("net.yaml").write_text(capsys.readouterr().out, encoding="utf-8")
        arguments = ["--set", "benchmark=false", "--strict"]
        assert cli.run(["build", "net.yaml", *arguments, "--until", until or "engine"]) == 0
        return YAML(typ="safe").load(Path("net.yaml"))

    return init


def test_sides_that_run_and_the_channels_that_the_weights_fix(init):
    config = init(SKIP, **SKIP_WEIGHTS)
    assert config["model"] == "my model.onnx"
    span = {"min": [1, 4, 126, 126], "opt": [1, 4, 258, 258], "max": [4, 4, 510, 510]}
    assert config["profiles"] == [{"x": span}]
    assert "multiple of 6" in Path("net.yaml").read_text()


def test_a_given_shape_is_opt_and_settings_are_kept(init):
    config = init(SKIP, "--shape", "x=2x4x24x36", "--set", "engine.workspace=1GiB", **SKIP_WEIGHTS)
    assert config["profiles"][0]["x"] == {"min": [1, 4, 12, 18], "opt": [2, 4, 24, 36], "max": [4, 4, 48, 72]}
    assert config["engine"] == {"workspace": "1GiB"}


def test_a_position_table_caps_the_sequence(init):
    graph = """g (int64[batch, seq] ids, float[batch, seq, 1] mask) => (float[batch, seq, 4] y) {
        words = Gather(vocabulary, ids)
        length = Shape<start = 1>(ids)
        places = Slice(positions, zero, length)
        sum = Add(words, places)
        y = Mul(sum, mask)
    }"""
    sizes = init(graph, vocabulary=random(50, 4), positions=random(77, 4), zero=[0])["dims"]
    assert (sizes["batch"][2], sizes["sequence"][2]) == (8, 77)


def test_sides_that_a_dense_layer_fixes_come_out_square(init):
    graph = "g (float[N, 1, H, W] x) => (float[N, 2] y) { flat = Flatten(x) y = MatMul(flat, w) }"
    span = init(graph, w=random(784, 2))["profiles"][0]["x"]
    assert (span["min"], span["max"]) == ([1, 1, 28, 28], [4, 1, 28, 28])


def test_a_waveform_gets_seconds_of_sound(init):
    graph = "g (float[?, 1, ?] x) => (float[?, 2, ?] y) { y = Conv<strides = [160]>(x, w) }"
    assert init(graph, w=random(2, 1, 400))["profiles"][0]["x"]["opt"] == [1, 1, 16000]


def test_a_range_that_the_builder_refuses_is_narrowed(init):
    graph = """g (float[N, L, 4] x) => (float[?, ?] y) {
        first = Slice(x, zero, one, one)
        y = Squeeze(first)
    }"""
    assert init(graph, zero=[0], one=[1])["profiles"]


def test_a_static_model_needs_no_profile(init):
    assert "profiles" not in init("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")


def test_a_missing_rank_is_guessed_from_the_weights(init):
    proto = models.parse("g (float[1] x) => (float[?, ?, ?, ?] y) { y = Conv(x, w) }", w=random(2, 1, 3, 3))
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    assert init(proto)["profiles"][0]["x"]["opt"] == [1, 1, 256, 256]
    assert "it is a guess" in Path("net.yaml").read_text()


def test_an_input_that_carries_a_shape_gets_values(init):
    graph = "g (float[1, 1] x, int64[2] size) => (float[?, ?] y) { y = Expand(x, size) }"
    assert init(graph)["profiles"][0]["size"]["values"]["opt"] == [16, 16]


def test_a_training_flag_is_frozen(init):
    graph = "g (float[N, 4] x, bool flag) => (float[N, 4] y) { y = Dropout(x, ratio, flag) }"
    assert init(graph, ratio=np.float32(0.5))["constants"] == {"flag": False}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells where the output goes")
def test_the_path_is_relative_to_the_file_that_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.save(tmp_path, "g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")
    Path("configs").mkdir()
    with Path("configs/net.yaml").open("w") as file, redirect_stdout(file):
        assert cli.run(["init", "source.onnx"]) == 0
    assert "model: ../source.onnx" in Path("configs/net.yaml").read_text()


def test_a_wish_stays_within_the_sources_limits():
    assert astuple(Wish(128, 256, 512).within(16, 64))[:3] == (32, 64, 64)
    assert astuple(Wish(8, 64, 256).within(300, None))[:3] == (300, 300, 600)


def test_names_stay_text(init):
    name = 'x: [1] # "é"\n\x1b\x85\u2028precision: int8'
    proto = models.parse("g (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = name
    config = init(proto, until="shapes")
    assert (list(config["profiles"][0]), config["precision"]) == ([name], "fp32")


def test_a_model_that_will_not_build_gets_a_warning(tmp_path, capsys):
    path = models.save(tmp_path, "g (float[N, 4] x) => (float[N, 4] y) { y = my.Thing(x) }")
    assert cli.run(["init", str(path)]) == 0
    assert "not expected to build" in capsys.readouterr().err
    with pytest.raises(trtbuild.Error, match="Thing"):
        trtbuild.build({"model": path, "profiles": [{"x": "1x4"}]}, out=tmp_path / "out")


@given(
    st.text("a1 .:#-\\\"'é\n\t\x7f\x85\u2028\ufeff\U0001f600")
    | st.sampled_from(["no", "Null", "1e3", ".inf", "0x10", "~", "a:0", "../a", "<<", "_1"])
)
def test_any_name_reads_back(name):
    assert YAML(typ="safe").load(flow({name: [name]})) == {name: [name]}


def test_an_unknown_home_folder_is_a_missing_model(capsys):
    assert cli.run(["init", "~nobody-of-that-name/model.onnx"]) == 2
    assert "does not exist" in capsys.readouterr().err
