import numpy as np
import pytest

from tests.support.models import random
from tests.support.sources import assert_converts, convert, operators
from trtbuild.errors import ConfigError, ModelError

tf = pytest.importorskip("tensorflow")
X = random(3, 40)
ROWS = tf.TensorSpec([None, 40], name="rows")


class Layers(tf.Module):
    def __init__(self):
        # Variables of one name and shape can only be told apart by the keys that restore them.
        self.weights = [tf.Variable(random(40, 40, seed=seed) / 6, name="w") for seed in range(2)]

    @tf.function(input_signature=[ROWS])
    def embed(self, x):
        return {"embedding": tf.nn.relu(x @ self.weights[0], name="hidden") @ self.weights[1]}

    @tf.function(input_signature=[ROWS, tf.TensorSpec([], tf.bool, name="training")])
    def repeat(self, x, training):
        for _ in tf.range(tf.shape(x)[0]):
            x = tf.tanh(x @ self.weights[1])
        return {"state": tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x @ self.weights[0])}


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    model, path = Layers(), tmp_path_factory.mktemp("saved")
    tf.saved_model.save(model, str(path), signatures={"embed": model.embed, "repeat": model.repeat})
    return model, path


def test_a_signature_gives_the_names(tmp_path, layers):
    model, path = layers
    assert_converts(tmp_path, {"path": path, "signature": "embed"}, {"rows": X}, model.embed(X))


def test_a_loop_stays_and_a_constant_picks_its_branch(tmp_path, layers):
    model, path = layers
    source = {"path": path / "saved_model.pb", "signature": "repeat"}
    converted = assert_converts(
        tmp_path, source, {"rows": X}, model.repeat(X, False), constants={"training": False}
    )
    assert "Loop" in operators(converted) and "If" not in operators(converted)


def test_a_tensor_inside_a_function_can_be_an_output(tmp_path, layers):
    model, path = layers
    expected = {"hidden": np.maximum(X @ model.weights[0].numpy(), 0)}
    assert_converts(
        tmp_path, {"path": path, "signature": "embed", "outputs": ["hidden"]}, {"rows": X}, expected
    )


@pytest.mark.parametrize(
    ("signature", "words"), [(None, "'embed', 'repeat'"), ("embd", "Did you mean 'embed'")]
)
def test_the_signature_must_be_clear(tmp_path, layers, signature, words):
    with pytest.raises(ConfigError, match=words) as raised:
        convert(tmp_path, {"path": layers[1], "signature": signature})
    assert raised.value.key == ("model", "signature")


def save(folder, function, *specs):
    tf.saved_model.save(
        tf.Module(), str(folder / "m"), signatures=tf.function(function, input_signature=specs)
    )
    return folder / "m"


def test_a_signature_without_a_rank_takes_the_profiles(tmp_path):
    path = save(tmp_path, lambda x: {"y": tf.reduce_sum(x, -1)}, tf.TensorSpec(None, name="x"))
    assert_converts(tmp_path, path, {"x": X}, {"y": X.sum(-1)}, profiles=[{"x": [3, 40]}])


def test_a_string_head_gets_a_cut_that_converts(tmp_path):
    def serve(text):
        return {"y": tf.nn.relu(tf.strings.to_number(text, name="numbers"))}

    path = save(tmp_path, serve, tf.TensorSpec([None], tf.string, name="text"))
    with pytest.raises(ModelError, match="'text' is a string") as raised:
        convert(tmp_path, path)
    cut = raised.value.remedy.rpartition("[")[2].rstrip("]")
    assert_converts(tmp_path, {"path": path, "inputs": [cut]}, {cut: X[0]}, {"y": np.maximum(X[0], 0)})


def test_python_in_a_function_is_refused(tmp_path):
    path = save(tmp_path, lambda x: tf.numpy_function(np.abs, [x], tf.float32), ROWS)
    with pytest.raises(ModelError, match=r"PyFunc(.|\n)*trust_code"):
        convert(tmp_path, path)


def test_a_tensorflow_1_saved_model(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 40))
        y = x @ v1.get_variable("w", initializer=random(40, 3))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"features": x}, {"scores": y})
    assert_converts(tmp_path, tmp_path / "m", {"features": X}, {"scores": X @ random(40, 3)})
