import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.models import random, run
from tests.support.sources import assert_converts, convert
from trtbuild.errors import ConfigError, ModelError

tf = pytest.importorskip("tensorflow")
from tests.support.tf_families import FAMILIES  # noqa: E402

X = random(3, 4)


def saved(folder, function, shape=(None, 4), dtype=tf.float32):
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape, dtype, "x"))
    tf.saved_model.save(tf.Module(), str(folder / "model"), signatures=traced)
    return folder / "model"


def nodes(converted):
    return onnx.load(converted.onnx).graph.node


def _by_cost(make):
    return pytest.param(
        make, marks=[pytest.mark.slow] * (make.__name__ in ("recurrent", "resizing", "segments"))
    )


@pytest.mark.parametrize("make", [_by_cost(make) for make in FAMILIES])
def test_a_family_matches_tensorflow_at_free_sizes(tmp_path, make):
    family = make()
    family.assert_right(family.build(tmp_path, until="shapes"))


@pytest.mark.slow
@pytest.mark.parametrize("free", [True, False])
@pytest.mark.parametrize("make", FAMILIES)
def test_a_family_verifies_and_builds(tmp_path, make, free):
    family = make()
    result = family.build(tmp_path, free)
    assert result.engine.stat().st_size
    family.assert_right(result, free)


@pytest.mark.parametrize(
    ("low", "bits", "narrow", "is_int8"),
    [(-1.3, 8, True, True), (-0.4, 4, False, True), (-0.4, 8, False, False), (-1.3, 16, True, False)],
)
def test_a_fake_quantizer_is_a_qdq_pair_only_where_its_steps_are_int8(tmp_path, low, bits, narrow, is_int8):
    def rounded(x):
        fake = tf.quantization.fake_quant_with_min_max_args
        return {"y": fake(x, low, 1.3, bits, narrow) @ fake(random(4, 2), low, 1.3, bits, narrow)}

    converted = assert_converts(tmp_path, saved(tmp_path, rounded), {"x": X}, rounded(X))
    assert [node.op_type for node in nodes(converted)].count("DequantizeLinear") == 2 * is_int8


def test_a_loop_that_has_no_counter_of_its_own_keeps_its_first_variables(tmp_path):
    def counting_down(x):
        specs = [tf.TensorSpec((), tf.int32), tf.TensorSpec((), tf.int32), tf.TensorSpec((None, 4))]
        test, step = (
            tf.function(part, autograph=False).get_concrete_function(*specs)
            for part in (
                lambda i, n, y: i > n,
                lambda i, n, y: (i - 1, n, tf.sin(y) + tf.cast(i, tf.float32)),
            )
        )
        return {"y": tf.raw_ops.While(input=[tf.shape(x)[0] + 2, 1, x], cond=test, body=step)[2]}

    expected = np.sin(np.sin(np.sin(np.sin(X) + 5) + 4) + 3) + 2
    assert_converts(tmp_path, saved(tmp_path, counting_down), {"x": X}, {"y": expected})


def test_every_blocker_is_named_at_once_inside_loops_too(tmp_path):
    def blocked(x):
        def step(y):
            return [tf.math.zeta(y, 2.0, name="inner")]

        with tf.name_scope("head"):
            looped = tf.while_loop(lambda y: tf.reduce_sum(y) < 9, step, [x])[0]
            bent = tf.abs(tf.atanh(tf.complex(x, x), name="bend"))
            factor = tf.linalg.cholesky(tf.matmul(x, x, transpose_b=True), name="factor")
        return {"a": looped, "b": bent, "c": factor, "d": tf.linalg.svd(x, compute_uv=False, name="values")}

    with pytest.raises(ModelError, match=r"model\.handlers") as raised:
        convert(tmp_path, saved(tmp_path, blocked))
    bend, factor, values, inner = sorted(raised.value.details)
    assert "at 'head/bend': it has no form for complex numbers" in bend
    assert "at 'head/factor': its matrices need a fixed size" in factor
    assert "tf.linalg.svd" in values and "at 'values'; instead, tf.linalg.qr" in values
    assert "Zeta" in inner and "head/while/inner" in inner


def test_a_complex_output_is_refused_with_the_way_round(tmp_path):
    with pytest.raises(ModelError, match=r"'y' is complex(.|\n)*tf\.math\.real"):
        convert(tmp_path, saved(tmp_path, lambda x: {"y": tf.signal.rfft(x)}))


HANDLERS = """
from tf2onnx.handler import tf_op


@tf_op("Dawsn")  # which nothing else translates
class NearZero:
    @classmethod
    def version_1(cls, graph, node, **options):
        node.type = "Identity"


@tf_op("Erfc", onnx_op="Sin")  # which trtbuild translates
@tf_op("Softsign", onnx_op="Cos")  # which tf2onnx translates
class Renamed:
    @classmethod
    def version_1(cls, graph, node, **options):
        pass
"""


@pytest.mark.slow
def test_a_users_handlers_come_before_ours_and_the_converters(tmp_path):
    def three(x):
        return {"a": tf.math.special.dawsn(x), "b": tf.math.erfc(x), "c": tf.nn.softsign(x)}

    (tmp_path / "mine.py").write_text(HANDLERS)
    model = {"path": saved(tmp_path, three), "handlers": [tmp_path / "mine.py"]}
    with pytest.raises((ConfigError, ModelError), match="trust_code"):
        convert(tmp_path, model)
    converted = convert(tmp_path, model | {"trust_code": True})
    np.testing.assert_allclose(run(converted.onnx, {"x": X}), [X, np.sin(X), np.cos(X)], atol=1e-6)
    with pytest.raises(ModelError, match="it lacks Dawsn"):
        convert(tmp_path, model["path"])


@pytest.mark.slow
def test_the_manuals_formula_builds(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "tensorflow.md").read_text()
    (tmp_path / "mine.py").write_text(re.findall(r"```python\n(.*?)```", manual, re.S)[0])
    path = saved(tmp_path, lambda x: {"y": tf.math.zeta(4.0, x * x + 1)})
    model = {"path": path, "handlers": [tmp_path / "mine.py"], "trust_code": True}
    assert_converts(tmp_path, model, {"x": X}, {"y": tf.math.zeta(4.0, X * X + 1)})
