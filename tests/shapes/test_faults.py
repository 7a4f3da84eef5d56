"""A malformed node is not proved. A bug of our own is an exception."""

import contextlib
import random

import numpy as np
import pytest

from tests.shapes.random_indices import RandomIndices
from tests.shapes.sweep import Case
from tests.shapes.sweep_cases import CASES
from tests.support.models import model, profile
from trtbuild import graph, shapes
from trtbuild.errors import ConfigError, ModelError
from trtbuild.shapes import guards, schemas
from trtbuild.shapes.rules import RULES

NUMBERS = [-(2**63), -9, -2, -1, 0, 0, 1, 1, 2, 3, 4, 2**31, 2**62, 2**63 - 1]
ATTRIBUTES = """
    axes axis batch_dims block_size blocksize body broadcast dilations end equation fmod group k keepdims
    kernel_shape max min mode num_heads num_outputs output_shape pads perm scales shape split start strides
    to value
"""
TYPES = [np.float32, np.float32, np.int64, np.int64, np.int32, np.uint8, np.float16, np.uint64, bool]


@pytest.mark.parametrize(
    "bug", [AttributeError, TypeError, KeyError, IndexError, ValueError, ZeroDivisionError]
)
def test_a_bug_in_a_rule_is_not_blamed_on_the_model(bug, monkeypatch):
    def rule(site):
        raise bug

    monkeypatch.setitem(RULES, "Relu", rule)
    with pytest.raises(bug):
        shapes.infer(model("g (float[n] x) => (y) { y = Relu(x) }"))


@pytest.mark.parametrize(("module", "name"), [(schemas, "node_proto"), (guards, "parse")])
def test_nor_is_a_bug_beside_the_rules(module, name, monkeypatch):
    subject = model("g (float[n] x) => (y) { y = ai.onnx.ml.Binarizer(x) }")
    subject.header.metadata_props.add(key=guards.KEY, value='{"firm": ["n >= 2"]}')
    monkeypatch.setattr(module, name, None)
    with pytest.raises(TypeError):
        shapes.infer(subject)


def test_a_node_that_onnx_refuses_is_not_proved():
    subject = model("g (float[3] x) => (y) { y = ai.onnx.ml.Binarizer(x, x) }")
    assert shapes.infer(subject).unproved == ["Binarizer 'Binarizer_0' has no shape rule"]


def constant(rng):
    shape = [rng.choice([0, 1, 1, 2, 2, 4]) for _ in range(rng.choice([0, 0, 1, 1, 1, 2, 3]))]
    values = np.array(rng.choices(NUMBERS, k=int(np.prod(shape))), np.int64).reshape(shape)
    with np.errstate(all="ignore"):
        values = values.astype(rng.choice(TYPES))
        if values.dtype.kind == "f":
            values = np.asarray(values * rng.choice([1, 1, 0.5, np.inf]), values.dtype)
    return graph.Constant("c", values)


def damage(rng, subject):
    nodes = list(graph.all_nodes(subject.graph))
    node, tensor = rng.choice(nodes), rng.choice(subject.graph.inputs)
    others = [*subject.graph.inputs, *(x for each in nodes for x in (*each.inputs, *each.outputs))]
    operand = rng.choice([constant(rng), constant(rng), rng.choice(others), graph.Variable("")])
    numbers = rng.choices(NUMBERS, k=rng.randrange(5))
    match rng.randrange(10):
        case 0:
            node.domain, _, node.op = rng.choice(sorted(RULES)).rpartition(".")
        case 1 | 2 if node.inputs:
            node.inputs[rng.randrange(len(node.inputs))] = operand
        case 3 if node.inputs:
            node.inputs.pop()
        case 4:
            node.inputs.append(operand)
        case 5:
            tensor.shape = rng.choice(
                [None, [rng.choice([0, 1, 2, "n", "m"]) for _ in range(rng.randrange(6))]]
            )
        case 6:
            tensor.dtype = rng.choice([None, *map(np.dtype, TYPES)])
        case 7:
            subject.opsets[""] = rng.choice([1, 6, 9, 11, 18, 24, 2**40])
        case _:
            name = rng.choice([*node.attrs] if node.attrs and rng.random() < 0.5 else ATTRIBUTES.split())
            node.attrs[name] = rng.choice(
                [rng.choice(NUMBERS), numbers, 1.5, [0.5], "x", "a..b->", constant(rng)]
            )


def check_damage(seed):
    rng = random.Random(seed)
    subject = RandomIndices(rng).model if seed % 3 == 0 else Case(rng.choice(CASES)).model
    if rng.random() < 0.3:  # so that the values of the result are followed, and traced as indices
        edit = graph.Builder(subject, subject.graph, "use")
        edit.op("Gather", [1, 2], edit.cast(subject.graph.outputs[0], np.int64))
        for x in subject.graph.inputs:
            for reader in x.consumers if rng.random() < 0.7 else ():
                reader.inputs[reader.inputs.index(x)] = constant(rng)
    for _ in range(rng.randint(1, 4)):
        damage(rng, subject)
    ranges = {
        x.name: [tuple(n if isinstance(n, int) else free for n in x.shape or ()) for free in (seed % 2, 4, 9)]
        for x in subject.graph.inputs
    }
    for profiles in ([], [profile(**ranges)]):
        analysis = shapes.infer(subject, profiles)
        for tensor in (x for node in subject.graph.nodes for x in node.outputs):
            analysis.constant(tensor)
    with contextlib.suppress(ConfigError, ModelError):
        shapes.Accepted.from_json(shapes.prove(subject, analysis, profiles, strict=False).accepted.to_json())
    shapes.annotate(subject, analysis)


@pytest.mark.parametrize(
    "seeds", [range(600), pytest.param(range(600, 30_000), marks=pytest.mark.slow)], ids=str
)
def test_no_damage_to_a_node_is_taken_for_a_bug(seeds):
    for seed in seeds:
        check_damage(seed)
