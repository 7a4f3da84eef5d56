"""Many inputs, each with sizes of its own."""

import random

import numpy as np
import pytest

from tests.shapes.test_proof import documented_checker, proved
from tests.support.models import model, profile, run
from trtbuild import shapes
from trtbuild.profiles import Point


def joining(kind, count, least=1):
    names = [f"x{i}" for i in range(count)]
    if kind in ("Sum", "Concat<axis=1>"):
        nodes = f"y = {kind}({', '.join(names)})"
    else:
        step = {
            "Add": "a{i} = Add(a{j}, x{i})",
            "Where": "c{i} = IsNaN(x{i}) a{i} = Where(c{i}, a{j}, x{i})",
        }[kind]
        nodes = "a0 = Relu(x0) " + " ".join(step.format(i=i, j=i - 1) for i in range(1, count))
        nodes += f" y = Relu(a{count - 1})"
    subject = model(f"g ({', '.join(f'float[?,?] {x}' for x in names)}) => (y) {{ {nodes} }}")
    return subject, profile(**{x: [(1, least), (2, 4), (4, 8)] for x in names})


@pytest.mark.parametrize("kind", ["Sum", "Add", "Where", "Concat<axis=1>"])
def test_the_proof_grows_as_the_inputs_do(kind):
    def length(count):
        subject, ranges = joining(kind, count)
        return sum(len(demand.text) for demand in shapes.infer(subject, [ranges]).demands)

    assert length(400) < 13 * length(40)


@pytest.mark.parametrize(("kind", "least"), [("Sum", 1), ("Add", 0), ("Where", 1)])
def test_a_wide_broadcast_is_proved_exactly(kind, least):
    subject, ranges = joining(kind, 40, least)
    proof = proved(subject, ranges)
    assert proof.outcome.details["proved"]
    assert "and 34 more must be equal or 1" in proof.outcome.details["sentences"][-1]
    record = proof.accepted.to_json()
    stored, by_the_manual, rng = shapes.Accepted.from_json(record), documented_checker(), random.Random(0)
    for _ in range(40):
        widths = [1] * 40
        for place in rng.sample(range(40), 3):
            widths[place] = rng.choice([least, 3, 3, 5])
        sizes = {f"x{i}": (2, width) for i, width in enumerate(widths)}
        assert stored.accepts(sizes) == by_the_manual(record, sizes) == (len(set(widths) - {1}) < 2)
    drawn = stored.draw(0, 3, 0)
    assert len(drawn) == 3
    for point in (*drawn, stored.round_down(Point({f"x{i}": (3, 5 + i % 2) for i in range(40)}))):
        run(subject, {x: np.ones(shape, np.float32) for x, shape in point.shapes.items()})


def test_the_ends_of_a_wide_broadcast_move_to_what_all_inputs_allow():
    subject, _ = joining("Sum", 30)
    proof = proved(subject, profile(**{f"x{i}": [(2, 1), (2, 2), (2, 40 - i)] for i in range(30)}))
    assert set(proof.profiles[0].at("max").shapes.values()) == {(2, 11)}


def test_more_tied_names_than_python_can_recurse_over():
    subject, ranges = joining("Concat<axis=1>", 1100)
    assert shapes.accepted_by(shapes.infer(subject, [ranges]), [ranges]).draw(0, 1, 0)
