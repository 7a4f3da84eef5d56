"""TensorFlow 1 graphs and checkpoints."""

from contextlib import contextmanager

import numpy as np
import pytest

from tests.support.models import random
from tests.support.sources import assert_converts, convert, operators, settings
from trtbuild import sources
from trtbuild.errors import ConfigError, ModelError

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1
X = random(3, 40)


@contextmanager
def new_session():
    with tf.Graph().as_default(), v1.Session() as session:
        yield session


@contextmanager
def old_control_flow():
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def variable(name, *shape, **options):
    return v1.get_variable(
        name, shape, initializer=v1.random_normal_initializer(0, 0.3, seed=len(name)), **options
    )


def frozen(folder, session):
    (folder / "frozen.pb").write_bytes(session.graph_def.SerializeToString())
    return folder / "frozen.pb"


def saved(folder, session, **options):
    session.run(v1.global_variables_initializer())
    v1.train.Saver(**options).save(session, str(folder / "model"))
    return folder / "model.meta"


@pytest.fixture
def two_layers(tmp_path):
    with new_session() as session:
        x = v1.placeholder(tf.float32, (None, 40), "x")
        hidden = tf.nn.relu(x @ random(40, 40), name="hidden")
        y = tf.add(hidden @ tf.transpose(tf.constant(random(30, 40, seed=1)) * 2), 1, name="y")
        return frozen(tmp_path, session), *session.run([hidden, y], {x: X})


def test_a_frozen_graph_needs_no_names(tmp_path, two_layers):
    path, _, y = two_layers
    assert operators(assert_converts(tmp_path, path, {"x": X}, {"y": y})) == {"MatMul", "Relu", "Add"}


def test_a_cut_keeps_the_names_as_spelt(tmp_path, two_layers):
    path, hidden, y = two_layers
    model = {"path": path, "inputs": ["hidden:0"], "outputs": ["y:0"]}
    assert_converts(tmp_path, model, {"hidden:0": hidden}, {"y:0": y})


@pytest.mark.parametrize("key", ["inputs", "outputs"])
def test_an_unknown_tensor_gets_the_nearest_name(tmp_path, two_layers, key):
    with pytest.raises(ConfigError, match="Did you mean 'hidden'") as raised:
        convert(tmp_path, {"path": two_layers[0], key: ["hiden"]})
    assert raised.value.key == ("model", key, 0)


def test_the_reference_works_without_convert_and_refuses_a_wrong_shape(tmp_path, two_layers):
    path, _, y = two_layers
    config = settings(path)
    with sources.reference(sources.identify(config.model), config, tmp_path) as reference:
        assert reference.title.startswith("TensorFlow 2")
        np.testing.assert_allclose(reference({"x": X})["y"], y, atol=1e-4)
        with pytest.raises(ModelError, match="cannot run the model at x=3x7"):
            reference({"x": random(3, 7)})


def training_graph(folder, resource):
    """Dropout behind a flag, statistics that update in place, a keep probability, labels and an optimizer."""
    with new_session() as session:
        x = v1.placeholder(tf.float32, (None, 40), "x")
        labels, flag = v1.placeholder(tf.float32, (None, 4)), v1.placeholder(tf.bool)
        keep = v1.placeholder(tf.float32, name="keep")
        hidden = x @ variable("w", 40, 40, use_resource=resource)
        mean = variable("mean", 40, use_resource=resource, trainable=False)

        def train():
            with tf.control_dependencies([v1.assign_sub(mean, 0.1 * tf.reduce_mean(hidden, 0))]):
                return tf.nn.dropout(hidden, 0.5)

        normal = v1.nn.dropout(tf.cond(flag, train, lambda: hidden - mean), rate=1 - keep)
        logits = tf.matmul(normal, variable("out", 40, 4, use_resource=resource), name="logits")
        v1.train.AdamOptimizer().minimize(tf.nn.softmax_cross_entropy_with_logits(labels, logits))
        return saved(folder, session), session.run(logits, {x: X, flag: False, keep: 1})


@pytest.mark.parametrize(("resource", "old"), [(False, True), (True, True), (True, False)])
def test_training_leftovers_go_with_the_constants(tmp_path, resource, old):
    with old_control_flow() if old else tf.name_scope(""):
        path, logits = training_graph(tmp_path, resource)
    constants = {"Placeholder_1": False, "keep": 1.0}
    converted = assert_converts(tmp_path, path, {"x": X}, {"logits": logits}, constants=constants)
    assert operators(converted) <= {"MatMul", "Sub", "Add", "Gemm"}
    assert not converted.outcome.warnings


def test_a_flag_left_as_an_input_gets_a_warning(tmp_path):
    with old_control_flow():
        path, _ = training_graph(tmp_path, False)
    warnings = " ".join(convert(tmp_path, {"path": path, "inputs": ["x"]}).outcome.warnings)
    assert "constants: {Placeholder_1: false}" in warnings and "constants: {keep: 1.0}" in warnings


def test_ambiguous_outputs_are_listed(tmp_path):
    with new_session() as session:
        x, labels = v1.placeholder(tf.float32, (None, 40)), v1.placeholder(tf.int32, (None,))
        logits = tf.matmul(x, variable("w", 40, 4), name="logits")
        tf.nn.softmax(logits, name="probabilities")
        v1.train.AdamOptimizer().minimize(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        path = saved(tmp_path, session)
    with pytest.raises(ConfigError, match=r"Candidates: 'logits', 'probabilities'\.") as raised:
        convert(tmp_path, path)
    assert raised.value.key == ("model", "outputs")


def test_variables_come_from_the_keys_that_the_saver_gave_them(tmp_path):
    with new_session() as session:
        x = v1.placeholder(tf.float32, (None, 40), "x")
        first, second = variable("a", 40, 40), variable("bb", 40, 40)
        parts = variable("split", 40, 6, partitioner=v1.fixed_size_partitioner(2))
        y = tf.matmul(x @ first @ second, parts, name="y")
        path = saved(tmp_path, session, var_list={"bb": first, "a": second, "split": parts})
        assert_converts(tmp_path, path, {"x": X}, {"y": session.run(y, {x: X})})


@pytest.mark.parametrize("old", [False, True])
def test_a_loop_may_read_variables(tmp_path, old):
    with old_control_flow() if old else tf.name_scope(""), new_session() as session:
        x, w = v1.placeholder(tf.float32, (None, 40), "x"), variable("w", 40, 40)
        loop = tf.while_loop(lambda i, _: i < tf.shape(x)[0], lambda i, h: (i + 1, tf.tanh(h @ w)), (0, x))
        y = tf.identity(loop[1], name="y")
        assert_converts(tmp_path, saved(tmp_path, session), {"x": X}, {"y": session.run(y, {x: X})})


def test_a_tensor_array_of_an_old_loop_is_concatenated(tmp_path):
    with old_control_flow(), new_session() as session:
        x = v1.placeholder(tf.float32, (None, 40), "x")
        steps = tf.shape(x)[0]
        start = (0, tf.TensorArray(tf.float32, steps))
        _, rows = tf.while_loop(lambda i, _: i < steps, lambda i, a: (i + 1, a.write(i, tf.sin(x[i]))), start)
        y = tf.identity(rows.concat(), name="y")
        assert_converts(tmp_path, frozen(tmp_path, session), {"x": X}, {"y": session.run(y, {x: X})})


def test_a_checkpoint_that_is_cut_short_or_absent_is_explained(tmp_path):
    with new_session() as session:
        tf.matmul(v1.placeholder(tf.float32, (None, 40)), variable("w", 40, 4))
        path = saved(tmp_path, session)
        (tmp_path / "alone").mkdir()
        alone = frozen(tmp_path / "alone", session)
    with pytest.raises(ModelError, match="is not frozen"):
        convert(tmp_path, alone)
    (tmp_path / "model.data-00000-of-00001").write_bytes(b"\1" * 9)
    with pytest.raises(ModelError, match="truncated or damaged"):
        convert(tmp_path, path)


def test_an_input_without_a_rank_takes_the_profiles(tmp_path):
    image = random(1, 5, 5, 2)
    with new_session() as session:
        x = v1.placeholder(tf.float32, None, "x")
        y = tf.nn.conv2d(x, random(3, 3, 2, 4), 1, "SAME", name="y")
        path, expected = frozen(tmp_path, session), session.run(y, {x: image})
    assert_converts(tmp_path, path, {"x": image}, {"y": expected}, profiles=[{"x": [1, 5, 5, 2]}])
    assert "4 is a guess" in convert(tmp_path, path).outcome.warnings[0]
    with pytest.raises(ConfigError, match="do not fit") as raised:
        convert(tmp_path, path, profiles=[{"x": [5, 5]}])
    assert raised.value.key == ("profiles", 0, "x")


def test_a_channels_first_graph_has_a_reference(tmp_path):
    image, kernel = random(1, 2, 6, 6), random(3, 3, 2, 4)
    with new_session() as session:
        x = v1.placeholder(tf.float32, (None, 2, 6, 6), "x")
        maps = tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME", "NCHW"), random(4), "NCHW")
        tf.nn.max_pool2d(maps, 2, 2, "VALID", "NCHW", name="y")
        path = frozen(tmp_path, session)
    expected = tf.nn.max_pool2d(
        tf.nn.conv2d(image.transpose(0, 2, 3, 1), kernel, 1, "SAME") + random(4), 2, 2, "VALID"
    )
    assert_converts(tmp_path, path, {"x": image}, {"y": expected.numpy().transpose(0, 3, 1, 2)})


def test_formulas_match_tensorflow(tmp_path):
    numbers = np.array([-7, -3, 0, 1, 8], np.int32)
    with new_session() as session:
        n = v1.placeholder(tf.int32, (None,), "n")
        x = tf.cast(n, tf.float32)
        size = tf.abs(x)
        made = [n // 2, n % 3, n // -2, -tf.size(n) % 4, x // 2, x % 3, tf.math.erfc(x), tf.math.log1p(size)]
        made += [tf.math.expm1(x), tf.math.xlogy(x, size), tf.math.xdivy(x, size), tf.math.xlog1py(x, size)]
        made += [tf.math.multiply_no_nan(1 / x, x), tf.where(x > 0, tf.math.log(x), 0.0)]
        expected = session.run({tensor.op.name: tensor for tensor in made}, {n: numbers})
        model = {"path": frozen(tmp_path, session), "outputs": list(expected)}
        assert_converts(tmp_path, model, {"n": numbers}, expected)


def test_operators_that_the_converter_lacks_are_named_with_a_cut(tmp_path):
    with new_session() as session:
        hidden = tf.nn.relu(v1.placeholder(tf.float32, (3, 3)), name="hidden")
        tf.math.zeta(tf.linalg.sqrtm(hidden, name="root"), 2.0, name="y")
        path = frozen(tmp_path, session)
    with pytest.raises(ModelError, match=r"model.outputs: \[hidden\]") as raised:
        convert(tmp_path, path)
    root, zeta = sorted(raised.value.details)
    assert root.startswith("it lacks MatrixSquareRoot (tf.linalg.sqrtm, logm), at 'root'; instead, tf.linalg")
    assert zeta.startswith("it lacks Zeta (a special function of tf.math), at 'y'; instead, a table")


@pytest.mark.parametrize("batched", [False, True])
def test_a_string_input_gets_a_tensor_to_cut_at_and_that_cut_converts(tmp_path, batched):
    image, kernel = random(1, 8, 8, 3), random(3, 3, 3, 2)

    def decode(text):
        return tf.image.resize(tf.io.decode_jpeg(text, 3), (8, 8))

    with old_control_flow(), new_session() as session:
        text = v1.placeholder(tf.string, (None,) if batched else (), "jpeg")
        pixels = tf.map_fn(decode, text, fn_output_signature=tf.float32) if batched else decode(text)[None]
        tf.nn.conv2d(tf.identity(pixels, name="pixels"), kernel, 1, "SAME", name="y")
        path = frozen(tmp_path, session)
    with pytest.raises(ModelError, match=r"'jpeg' is a string(.|\n)*model.inputs: \[pixels\]"):
        convert(tmp_path, path)
    expected = {"y": tf.nn.conv2d(image, kernel, 1, "SAME").numpy()}
    assert_converts(tmp_path, {"path": path, "inputs": ["pixels"]}, {"pixels": image}, expected)


def test_a_dataset_input_gets_candidates(tmp_path):
    with new_session() as session:
        batch = v1.data.make_one_shot_iterator(tf.data.Dataset.from_tensors(X)).get_next(name="batch")
        y = tf.nn.relu(batch, name="y")
        path, expected = frozen(tmp_path, session), session.run(y)
    with pytest.raises(ConfigError, match="Candidates: 'batch'"):
        convert(tmp_path, path)
    assert_converts(tmp_path, {"path": path, "inputs": ["batch"]}, {"batch": X}, {"y": expected})


def test_a_graph_that_writes_a_file_is_not_run(tmp_path):
    with new_session() as session:
        x = v1.placeholder(tf.float32, (1,))
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "written"), "text", name="write")]):
            tf.identity(x)
        path = frozen(tmp_path, session)
    with pytest.raises(ModelError, match=r"WriteFile at 'write'(.|\n)*trust_code"):
        convert(tmp_path, path)
    assert not (tmp_path / "written").exists()


def test_a_checkpoint_whose_path_looks_like_a_pattern(tmp_path):
    (tmp_path / "plain").mkdir()
    with new_session() as session:
        x = v1.placeholder(tf.float32, (None, 40), "x")
        y = tf.matmul(x, variable("w", 40, 4), name="y")
        saved(tmp_path / "plain", session)
        expected = session.run(y, {x: X})
    folder = (tmp_path / "plain").rename(tmp_path / "lr[0.1]*")
    assert_converts(tmp_path, folder / "model.meta", {"x": X}, {"y": expected})
