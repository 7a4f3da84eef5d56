"""Cutting, freezing, matching profiles and naming dimensions."""

import numpy as np
import onnx
import pytest

from tests.support import models
from tests.support.passes import Refusing
from trtbuild import Error, config, graph
from trtbuild.passes import driver

CHAIN = "g (float[n,4] x, float[n,4] z) => (float[n,4] y) { a = Relu(x) b = Neg(a) y = Add(b, z) }"
SPAN = {"min": [1, 4], "opt": [2, 4], "max": [8, 4]}


def rewritten(model, cut=None, **settings):
    settings = config.load({"model": {"path": "m.onnx", **(cut or {})}, **settings}).config
    return driver.rewrite(model, settings, Refusing()).model


def signature(model):
    return {tensor.name: list(tensor.shape) for tensor in model.graph.inputs}


def test_the_graph_is_cut_at_both_ends():
    model = rewritten(models.model(CHAIN), {"inputs": ["a"], "outputs": ["b:0"]}, profiles=[{"a": SPAN}])
    assert (signature(model), models.ops(model)) == ({"a": ["batch", 4]}, ["Neg"])
    onnx.checker.check_model(graph.to_proto(model), full_check=True)


def test_a_frozen_input_leaves_the_signature():
    model = rewritten(models.model(CHAIN), constants={"z": 2}, profiles=[{"x": SPAN}])
    assert models.run(model, {"x": np.ones((3, 4), np.float32)})[0].tolist() == [[1] * 4] * 3


def test_initializers_leave_the_inputs_and_can_be_given_another_value():
    text = "g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }"
    model = rewritten(models.model(text, w=np.ones(2, np.float32)), constants={"w": [2, 3]})
    assert [tensor.name for tensor in graph.to_proto(model).graph.input] == ["x"]
    assert models.run(model, {"x": np.ones(2, np.float32)})[0].tolist() == [2, 3]


def test_the_rank_comes_from_the_profile_and_varying_axes_get_names():
    proto = models.parse("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    span = {"min": [1, 8, 8, 3], "opt": [1, 9, 9, 3], "max": [2, 16, 16, 3]}
    assert signature(rewritten(graph.from_proto(proto), profiles=[{"x": span}])) == {
        "x": ["batch", "height", "width", 3]
    }


@pytest.mark.parametrize(
    ("name", "other", "shared"),
    [("n", SPAN, True), ("n", SPAN | {"max": [9, 4]}, False), ("unk", SPAN, False)],
)
def test_a_name_is_shared_only_where_it_means_equal_sizes(name, other, shared):
    text = f"g (float[{name},4] x, float[{name},4] z) => (float[m,4] y) {{ y = Concat<axis=0>(x, z) }}"
    sizes = signature(rewritten(models.model(text), profiles=[{"x": SPAN, "z": other}]))
    assert (sizes["x"][0] == sizes["z"][0]) == shared


def test_local_functions_are_inlined():
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "mine" : 1]>
        g (float[2] x) => (float[2] y) { y = mine.Twice(x) }
        <domain: "mine", opset_import: ["" : 17]> Twice (a) => (b) { b = Add(a, a) }""")
    assert models.ops(rewritten(graph.from_proto(proto))) == ["Add"]


@pytest.mark.parametrize(
    ("settings", "words", "key"),
    [
        ({}, "no profile", ("profiles", 0)),
        ({"profiles": [{"xx": SPAN}]}, "Did you mean 'x'", ("profiles", 0, "xx")),
        ({"profiles": [{"x": "1x2x3"}]}, "rank 2", ("profiles", 0, "x")),
        ({"cut": {"outputs": ["bb"]}}, "Did you mean 'b'", ("model", "outputs", 0)),
        ({"constants": {"z": [1, 2, 3]}}, "does not fit", ("constants", "z")),
        ({"rewrite": {"skip": ["fold_constant"]}}, "fold_constants", ("rewrite", "skip", 0)),
    ],
)
def test_a_config_that_does_not_fit_the_model_names_its_key(settings, words, key):
    with pytest.raises(Error, match=words) as raised:
        rewritten(models.model(CHAIN), **settings)
    assert (raised.value.exit_status, raised.value.key) == (2, key)
