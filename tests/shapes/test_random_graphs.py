import contextlib
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.shapes.random_graphs import RandomGraph
from tests.shapes.support import RUN_FAILURES, STRICTER, Witness
from tests.support.models import profile, run
from trtbuild import shapes
from trtbuild.errors import ConfigError, ModelError
from trtbuild.shapes.rules import RULES


def check_graph(seed):
    """How many of the sizes tried ran."""
    rng = random.Random(seed)
    model = RandomGraph(rng, rng.randint(1, 6)).model
    low, high = rng.choice([(1, 12), (2, 40), (16, 48), (8, 100_000)])
    profiles = [profile(x=[(1, 2, low, low), (1, 2, low + 4, low + 4), (3, 2, high, high)])]
    try:
        witness = Witness(model, profiles)
    except RUN_FAILURES:  # sizes that are fixed, and clash
        assert not shapes.accepted_by(shapes.infer(model, profiles), profiles).draw(0, 1, 0)
        return 0
    sides = range(low, min(high, 48) + 1)
    points = [{"x": (rng.randint(1, 3), 2, rng.choice(sides), rng.choice(sides))} for _ in range(8)]
    if high < 100:
        drawn = [point.shapes for point in witness.accepted.draw(0, 3, seed)]
        assert all(map(witness.accepted.accepts, drawn))
        points += drawn
    try:
        proof = shapes.prove(model, witness.analysis, profiles, strict=False)
    except (ConfigError, ModelError):
        assert not witness.accepted.accepts(profiles[0].at("opt").shapes)
    else:
        stored = shapes.Accepted.from_json(proof.accepted.to_json())
        assert all(stored.accepts(proof.profiles[0].at(corner).shapes) for corner in ("min", "opt", "max"))
        assert [stored.accepts(point) for point in points] == [
            proof.accepted.accepts(point) for point in points
        ]
    ran = [point for point in points if witness.check(point, stricter=STRICTER)]
    if ran:  # what is written into the file must not mislead a runtime
        shapes.annotate(model, witness.analysis)
        for point in ran[:2]:
            run(model, witness.feed(point))
    return len(ran)


@given(st.integers(0, 1 << 32))
def test_a_damaged_graph_is_never_an_error(seed):
    rng = random.Random(seed)
    model = RandomGraph(rng, 4).model
    tensors = [tensor for node in model.graph.nodes for tensor in node.inputs]
    for node in rng.choices(model.graph.nodes, k=3):
        damage = rng.randrange(4)
        if damage == 0:
            node.op = rng.choice(sorted(op for op in RULES if "." not in op))
        elif damage == 1 and node.inputs:
            node.inputs[rng.randrange(len(node.inputs))] = rng.choice(tensors)
        elif damage == 2 and node.inputs:
            node.inputs.pop()
        else:
            node.attrs[rng.choice([*node.attrs, "axis"])] = rng.choice([0, -9, 1 << 40, [], [0, 0], 1.5, "x"])
    profiles = [profile(x=[(1, 2, 4, 4), (1, 2, 8, 8), (3, 2, 20, 20)])]
    analysis = shapes.infer(model, profiles)
    for tensor in tensors:
        assert all(dim is None or isinstance(dim, int | shapes.Expr) for dim in analysis.shape(tensor) or ())
        analysis.constant(tensor)
    shapes.annotate(model, analysis)
    with contextlib.suppress(ConfigError, ModelError):
        shapes.Accepted.from_json(shapes.prove(model, analysis, profiles, strict=False).accepted.to_json())


@settings(max_examples=120)
@given(st.integers(0, 1 << 32))
def test_shapes_values_and_acceptance_agree_with_real_runs(seed):
    check_graph(seed)


def test_the_random_graphs_often_run():
    assert sum(check_graph(seed) > 0 for seed in range(20)) >= 10
