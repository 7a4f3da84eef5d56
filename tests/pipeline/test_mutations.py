"""Seeded damage to small models: each ends in a build or in a clear error, never a crash or a hang."""

import contextlib
import json
import random
from unittest import mock

import onnx
import pytest

import trtbuild
from tests.support.builds import DATA
from trtbuild import child

CASES = [
    (path.with_suffix(".onnx"), case)
    for path in sorted((DATA / "corpus").glob("*.json"))
    if (case := json.loads(path.read_text()))["expect"] == "builds"
]
NUMBERS = [-(2**63), -99, -2, -1, 0, 1, 2, 3, 7, 2**31, 2**62]
OPERATORS = [
    "Add",
    "Concat",
    "Conv",
    "Expand",
    "Gather",
    "If",
    "Loop",
    "MatMul",
    "Reshape",
    "Resize",
    "Slice",
    "Nope",
]


def flip_bytes(dice, data):
    damaged = bytearray(data)
    for _ in range(dice.randint(1, 3)):
        damaged[dice.randrange(len(damaged))] = dice.randrange(256)
    return bytes(damaged)


def change_structure(dice, data):
    model = onnx.load_from_string(data)
    graph = model.graph
    bodies = [attribute.g for node in graph.node for attribute in node.attribute if attribute.g.node]
    node = dice.choice(dice.choice([graph, *bodies]).node)
    names = [
        "",
        *(x.name for x in (*graph.input, *graph.initializer)),
        *(x for n in graph.node for x in n.output),
    ]
    number = dice.choice(NUMBERS)
    dims = dice.choice(graph.input).type.tensor_type.shape.dim
    changes = [
        lambda: setattr(node, "op_type", dice.choice(OPERATORS)),
        lambda: node.input.__setitem__(dice.randrange(len(node.input)), dice.choice(names)),
        lambda: node.output.__setitem__(0, dice.choice(names)),
        lambda: node.input.__delitem__(-1),
        lambda: node.input.append(dice.choice(names)),
        lambda: node.attribute.__delitem__(-1),
        lambda: setattr(dice.choice(node.attribute), "i", number),
        lambda: dice.choice(node.attribute).ints.insert(0, number),
        lambda: dice.choice(node.attribute).ints.__setitem__(0, number),
        lambda: setattr(dice.choice(node.attribute), "type", dice.randint(1, 8)),
        lambda: setattr(dice.choice(dims), "dim_value", number),
        lambda: setattr(dice.choice(graph.input).type.tensor_type, "elem_type", dice.randint(0, 30)),
        lambda: setattr(model.opset_import[0], "version", dice.choice([1, 6, 9, 10, 12, 18, 23, 99])),
        lambda: setattr(dice.choice(graph.initializer), "data_type", dice.randint(0, 30)),
        lambda: dice.choice(graph.initializer).dims.append(number),
        lambda: set_first_value(dice.choice(graph.initializer), number),
    ]
    for change in dice.sample(changes, 2):
        with contextlib.suppress(IndexError, ValueError, OverflowError, TypeError, KeyError):
            change()
    return model.SerializeToString()


def set_first_value(weight, number):
    values = onnx.numpy_helper.to_array(weight).copy()
    values.flat[0] = number
    weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))


def outcome(seed, folder):
    """None if the build ended as it should, and otherwise the error."""
    dice = random.Random(seed)
    path, case = dice.choice(CASES)
    damage = dice.choice([flip_bytes, change_structure, change_structure])
    (folder / "damaged.onnx").write_bytes(damage(dice, path.read_bytes()))
    config = {
        "model": str(folder / "damaged.onnx"),
        "profiles": [case["profile"]] if case["profile"] else [],
        "data": {"ranges": case.get("ranges", {})},
        "limits": {"run_time": "5s", "verify_memory": "256MiB"},
        "engine": {"timeout": "20s"},
        "benchmark": False,
    }
    ends, ended_error = [], child.Pending._ended_error

    def noting_the_end(*arguments):
        """A child that died or hung counts, whatever is made of that afterwards."""
        ends.append(ended_error(*arguments))
        return ends[-1]

    try:
        with mock.patch.object(child.Pending, "_ended_error", noting_the_end):
            trtbuild.build(config, folder / "out", cache=False)
    except trtbuild.Error as error:
        if "a bug in trtbuild" in error.message or isinstance(error.__cause__, MemoryError):
            return error
        if isinstance(error, child.ChildError):
            return error
    return ends[0] if ends else None


@pytest.mark.parametrize("seeds", [range(80), pytest.param(range(80, 3000), marks=pytest.mark.slow)], ids=str)
def test_no_mutation_ends_in_a_crash(seeds, tmp_path, capfd):
    assert {seed: error.message for seed in seeds if (error := outcome(seed, tmp_path))} == {}
    assert capfd.readouterr() == ("", "")


def test_damage_that_once_got_through(tmp_path):
    """Loops whose inputs do not fit their bodies, a Gather at float indices, a Resize with too few scales."""
    assert [outcome(seed, tmp_path) for seed in (1240, 2037, 2260, 2809, 2886)] == [None] * 5
