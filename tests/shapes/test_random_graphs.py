import random

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.shapes.random_graphs import RandomGraph
from tests.shapes.support import RUN_FAILURES, STRICTER, Witness
from tests.support.models import profile
from trtbuild import shapes
from trtbuild.errors import ConfigError, ModelError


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
    return sum(witness.check(point, stricter=STRICTER) for point in points)


@settings(max_examples=120)
@given(st.integers(0, 1 << 32))
def test_shapes_values_and_acceptance_agree_with_real_runs(seed):
    check_graph(seed)


def test_the_random_graphs_often_run():
    assert sum(check_graph(seed) > 0 for seed in range(20)) >= 10
