"""Random graphs of Transposes and of operators that work in any layout."""

import random

import numpy as np
import pytest

from tests.support import models
from tests.support.passes import Refusing, context_for
from trtbuild import graph
from trtbuild.passes.cleanup.layout_regions import cancel_transposes
from trtbuild.passes.driver import rewrite

WEIGHTS = {
    "row": models.random(3),
    "plane": models.random(3, 1, seed=1),
    "half": np.float32(0.5),
    "pads": np.array([0, 1, 0, 0, 0, 1]),
    **{f"v{value}": np.array([value]) for value in range(4)},
}
FEED = {"x": models.random(3, 3, 3, seed=2), "w": models.random(3, 3, 3, seed=3), "bias": models.random(3)}
# Each makes a cube from cubes, so a wrong axis changes values and not only shapes.
STEPS = [
    *["{y} = Transpose<perm = {perm}>({a})"] * 7,
    "{y} = Transpose({a})",
    "{y} = Sin({a})",
    "{y} = Relu({a})",
    "{y} = Add({a}, {b})",
    "{y} = Max({a}, {b}, half)",
    "{y} = Mul({a}, row)",
    "{y} = Sub(plane, {a})",
    "{y} = Add({a}, bias)",
    "{y} = Softmax<axis = {axis}>({a})",
    "{y} = CumSum({a}, v{axis})",
    "{y}m = ReduceMean<axes = [{axis}]>({a}) {y} = Sub({b}, {y}m)",
    "{y}m = ReduceMax({a}) {y}t = Transpose<perm = {perm}>({y}m) {y} = Sub({b}, {y}t)",
    "{y}c = Concat<axis = {axis}>({a}, {b}) {y}p, {y}q = Split<axis = {axis}>({y}c) {y} = Sub({y}p, {y}q)",
    "{y}p = Pad({a}, pads) {y}s = Slice({y}p, v0, v3, v1) {y} = Slice({y}s, v0, v3, v2)",
    "{y}m = ReduceMax({a}) {y}c = Less({y}m, half) {y} = If({y}c) <"
    "then_branch = t () => ({y}t) {{ {y}t = Transpose<perm = {perm}>({a}) }}, "
    "else_branch = e () => ({y}e) {{ {y}r = Relu({b}) {y}e = Transpose<perm = {perm}>({y}r) }}>",
]


def random_graph(seed):
    choose, made, lines = random.Random(seed), ["w", "x"], []
    orders = choose.choice(
        [[[0, 2, 1]], [[1, 2, 0], [2, 0, 1]], [[1, 2, 0], [2, 0, 1], [1, 0, 2], [0, 1, 2]]]
    )
    for number in range(choose.randint(4, 50)):
        a, b = choose.choice(made[-2:]), choose.choice(made[-6:])
        step = choose.choice(STEPS)
        lines.append(
            step.format(y=f"t{number}", a=a, b=b, perm=choose.choice(orders), axis=choose.randrange(3))
        )
        made.append(f"t{number}")
    outputs = ", ".join(f"float[] {x}" for x in sorted({*made[-2:], *choose.sample(made[2:], 2)}))
    inputs = "float[3, 3, 3] x, float[3, 3, 3] w, float[3] bias"
    return models.model(f"g ({inputs}) => ({outputs}) {{ {' '.join(lines)} }}", **WEIGHTS)


def transposes(subject):
    return models.ops(subject).count("Transpose")


def assert_outputs(subject, expected):
    for got, wanted in zip(models.run(subject, FEED), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(100))
def test_each_call_that_moves_a_region_leaves_fewer_transposes(seed):
    subject = random_graph(seed)
    graph.tidy(subject)
    expected = models.run(subject, FEED)
    while True:
        before, context = transposes(subject), context_for(subject)
        cancel_transposes(context)
        graph.tidy(subject)
        assert transposes(subject) <= before - len(context.changes)
        if not context.changes:
            break
        assert_outputs(subject, expected)


@pytest.mark.parametrize("seed", range(100, 200))
def test_rewriting_settles_and_never_adds_a_transpose(seed):
    subject = random_graph(seed)
    expected, counts = models.run(subject, FEED), [transposes(subject)]
    rewrite(subject, context_for(subject).config, Refusing(), lambda _, now: counts.append(transposes(now)))
    assert counts == sorted(counts, reverse=True)
    assert len(counts) < 16
    assert_outputs(subject, expected)
