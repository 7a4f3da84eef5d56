import json
import zipfile

import numpy as np
import onnx
import pytest

import trtbuild
from tests.support.models import random
from tests.support.sources import assert_converts, convert, span
from trtbuild.errors import CheckError, ConfigError, ModelError

h5py = pytest.importorskip("h5py")
IMAGES, ROWS = random(3, 8, 8, 3), random(3, 4)
LAYER = """
from tensorflow.keras.layers import Layer

class Triple(Layer):
    def call(self, x):
        return x * 3
"""


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    package = pytest.importorskip(request.param)
    package.utils.set_random_seed(0)
    return package


def classifier(keras):
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((8, 8, 3), name="image"),
            layers.Conv2D(4, 3, activation="gelu", name="features"),
            layers.BatchNormalization(moving_mean_initializer="uniform"),
            layers.Dropout(0.5),
            layers.Reshape((-1, 4)),
            layers.Dense(2, name="scores"),
        ]
    )


def one_layer(keras, layer):
    rows = keras.Input((4,), name="rows")
    return keras.Model(rows, layer(rows))


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_a_file_keeps_its_names_and_sizes_whatever_it_is_called(tmp_path, keras, suffix):
    model = classifier(keras)
    model.save(tmp_path / f"m.{suffix}")
    path = (tmp_path / f"m.{suffix}").rename(tmp_path / "model.bin")
    converted = assert_converts(tmp_path, path, {"image": IMAGES}, {"scores": model(IMAGES).numpy()})
    dims = onnx.load(converted.onnx).graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_value for dim in dims] == [0, 36, 2]


def test_layer_names_cut_the_model(tmp_path, keras):
    model = classifier(keras)
    model.save(tmp_path / "m.keras")
    features, scores = model.get_layer("features")(IMAGES).numpy(), model(IMAGES).numpy()
    source = {"path": tmp_path / "m.keras"}
    assert_converts(tmp_path, {**source, "outputs": ["features"]}, {"image": IMAGES}, {"features": features})
    assert_converts(tmp_path, {**source, "inputs": ["features"]}, {"features": features}, {"scores": scores})
    with pytest.raises(ConfigError, match="Did you mean 'scores'"):
        convert(tmp_path, {**source, "outputs": ["score"]})


def test_a_recurrent_model_in_memory_with_dictionaries(tmp_path, keras):
    tokens, rows = keras.Input((None,), dtype="int32", name="tokens"), keras.Input((4,), name="rows")
    state = keras.layers.LSTM(4)(keras.layers.Embedding(9, 4)(tokens))
    model = keras.Model({"tokens": tokens, "rows": rows}, {"sum": state + rows, "state": state})
    feed = {"tokens": np.arange(6, dtype=np.int32).reshape(3, 2), "rows": ROWS}
    assert_converts(tmp_path, model, feed, model(feed))


def test_time_distributed_takes_every_step_of_a_free_time_axis(tmp_path, keras):
    frames = keras.Input((None, 4), name="frames")
    model = keras.Model(frames, keras.layers.TimeDistributed(keras.layers.Dense(2), name="y")(frames))
    model.save(tmp_path / "m.keras")
    clip = random(2, 5, 4)
    assert_converts(tmp_path, tmp_path / "m.keras", {"frames": clip}, {"y": model(clip).numpy()})


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_adaptive_pooling_takes_free_sizes(tmp_path, layout):
    keras = pytest.importorskip("keras")
    image = keras.Input((None, None, None), name="image")
    mean = keras.layers.AdaptiveAveragePooling2D((3, 2), layout, name="mean")
    most = keras.layers.AdaptiveMaxPooling2D((2, 4), layout, name="most")
    keras.Model(image, [mean(image), most(image)]).save(tmp_path / "m.keras")
    x = random(2, 7, 11, 6)
    assert_converts(tmp_path, tmp_path / "m.keras", {"image": x}, {"mean": mean(x), "most": most(x)})


def test_a_layer_that_cannot_be_traced_is_named_with_its_reason(tmp_path, keras):
    class Counting(keras.layers.Layer):
        is_strict = False

        def call(self, x):
            if self.is_strict:
                raise ValueError("the rows must be counted")
            return x

    model = one_layer(keras, layer := Counting())
    layer.is_strict = True
    with pytest.raises(ModelError, match=r"in .*Counting.*the rows must be counted"):
        convert(tmp_path, model)


def test_a_layer_that_traces_wrongly_fails_verification(tmp_path):
    keras = pytest.importorskip("keras")
    code = LAYER.replace("x * 3", "x * (3 if x.shape[0] is not None else 4)")
    (tmp_path / "layers.py").write_text(code)
    exec(code, namespace := {})
    one_layer(keras, namespace["Triple"](name="y")).save(tmp_path / "m.keras")
    model = {"path": tmp_path / "m.keras", "custom_objects": {"Triple": f"{tmp_path}/layers.py:Triple"}}
    config = {"model": model, "profiles": [{"rows": span([1, 4], [8, 4])}]}
    with pytest.raises(CheckError, match="output 'y' differs"):
        trtbuild.build(config, tmp_path / "out", until="verify")


def test_the_layers_of_keras_applications_need_no_config(tmp_path):
    keras = pytest.importorskip("keras")
    from keras.src.applications.convnext import LayerScale

    one_layer(keras, LayerScale(0.5, 4, name="y")).save(tmp_path / "m.keras")
    assert_converts(tmp_path, tmp_path / "m.keras", {"rows": ROWS}, {"y": ROWS * 0.5})


def test_a_subclassed_model_in_memory(tmp_path, keras):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.dropout = keras.layers.Dense(2), keras.layers.Dropout(0.5)

        def call(self, rows, training=False):
            return self.dropout(self.dense(rows), training=training)

    model = Net()
    expected = {"output": model(ROWS).numpy()}
    assert_converts(tmp_path, model, {"rows": ROWS}, expected, profiles=[{"rows": span([1, 4], [8, 4])}])


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_a_custom_layer_comes_from_the_config(tmp_path, keras, suffix):
    class Triple(keras.layers.Layer):
        def call(self, x):
            return x * 3

    path = tmp_path / f"m.{suffix}"
    one_layer(keras, Triple(name="y")).save(path)
    with pytest.raises(ConfigError, match=r"'Triple'(.|\n)*custom_objects"):
        convert(tmp_path, path)
    (tmp_path / "layers.py").write_text(LAYER)
    model = {"path": path, "custom_objects": {"Triple": f"{tmp_path}/layers.py:Triple"}}
    assert_converts(tmp_path, model, {"rows": ROWS}, {"y": ROWS * 3})


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_lambda_bytecode_needs_trust(tmp_path, keras, suffix):
    path = tmp_path / f"m.{suffix}"
    one_layer(keras, keras.layers.Lambda(lambda x: x * 2, output_shape=(4,), name="y")).save(path)
    with pytest.raises(ModelError, match=r"'y' is a Lambda(.|\n)*trust_code"):
        convert(tmp_path, path)
    assert_converts(tmp_path, {"path": path, "trust_code": True}, {"rows": ROWS}, {"y": ROWS * 2})


def test_a_module_that_the_file_names_is_not_imported(tmp_path, keras, monkeypatch):
    (tmp_path / "marker.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    one_layer(keras, keras.layers.Dense(1)).save(tmp_path / "good.keras")
    with (
        zipfile.ZipFile(tmp_path / "good.keras") as good,
        zipfile.ZipFile(tmp_path / "m.keras", "w") as edited,
    ):
        config = json.loads(good.read("config.json"))
        config["config"]["layers"][1]["module"] = "marker"
        for name in good.namelist():
            edited.writestr(name, json.dumps(config) if name == "config.json" else good.read(name))
    with pytest.raises(ConfigError, match="custom_objects"):
        convert(tmp_path, tmp_path / "m.keras")
    assert not (tmp_path / "imported").exists()


def test_an_operator_layer_may_only_do_arithmetic(tmp_path):
    keras = pytest.importorskip("tf_keras")
    one_layer(keras, lambda rows: rows * 2).save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"math.multiply"', '"io.write_file"')
    with pytest.raises(ModelError, match=r"calls tf\.io\.write_file"):
        convert(tmp_path, tmp_path / "m.h5")


def test_weights_may_not_come_from_another_file(tmp_path, keras):
    one_layer(keras, keras.layers.Dense(1)).save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file["model_weights/link"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
    with pytest.raises(ModelError, match="read from another file"):
        convert(tmp_path, tmp_path / "m.h5")


def test_a_weights_only_file_says_so(tmp_path, keras):
    one_layer(keras, keras.layers.Dense(1)).save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(ModelError, match="weights-only"):
        convert(tmp_path, tmp_path / "m.weights.h5")


def test_a_freed_size_is_checked_against_the_layers(tmp_path, keras):
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((8, 4), name="steps"), layers.Conv1D(3, 3), layers.GlobalAveragePooling1D()]
    )
    model.save(tmp_path / "model.keras")
    profile = {"steps": {"min": "1x4x4", "opt": "1x8x4", "max": "2x16x4"}}
    result = trtbuild.build(
        {"model": str(tmp_path / "model.keras"), "profiles": [profile]}, tmp_path / "out", until="verify"
    )
    assert "steps=2x16x4" in result.report["stages"]["verify"]["samples"]
    assert result.report["stages"]["verify"]["unchecked"] == []
