"""The chains of the growth benchmark, kept short. Nothing here is timed."""

import numpy as np
import pytest

from benchmarks.growth_chains import CHAINS
from tests.support import models
from tests.support.passes import Refusing
from trtbuild import graph
from trtbuild.config import Config
from trtbuild.passes import driver, table
from trtbuild.passes.lowering import RULE_NAMES

SHORT, LONG = 6, 20
# ONNX Runtime does not run these sources, or the config changes their inputs.
NO_REFERENCE = ("mixed_types", "freeze")


def rewritten(chain, links):
    """The result, and how many times a pass changed the graph."""
    config, steps = chain.settings(links), []
    config["model"]["path"] = "unused.onnx"
    model, target = graph.from_proto(chain.model(links)), Refusing(("NonZero", "Det"))
    result = driver.rewrite(model, Config.model_validate(config), target, lambda name, _: steps.append(name))
    assert chain.fired_throughout(result.outcome.details["rewrites"], links)
    return result, len(steps)


def test_every_pass_has_a_chain():
    tiers = (
        table.AS_CONFIGURED,
        table.SET_UP,
        table.CORRECTIONS,
        table.EXACT,
        table.FOR_THE_BACKEND,
        table.LAST,
        table.FOR_SPEED,
    )
    covered = {"lower" if chain.rule in RULE_NAMES else chain.rule for chain in CHAINS.values()}
    assert {each.name for tier in tiers for each in tier} <= covered


@pytest.mark.parametrize("name", CHAINS)
def test_a_longer_chain_takes_no_more_sweeps(name):
    assert rewritten(CHAINS[name], LONG)[1] <= rewritten(CHAINS[name], SHORT)[1]


@pytest.mark.parametrize("name", [name for name in CHAINS if name not in NO_REFERENCE])
def test_a_chain_keeps_its_result(name):
    chain = CHAINS[name]
    result, source = rewritten(chain, SHORT)[0], chain.model(SHORT)
    at_opt = result.profiles[0].at("opt").shapes
    feed = {
        x.name: models.random(*(d.dim_value or size for d, size in zip(dims, at_opt[x.name], strict=True)))
        for x in source.graph.input
        for dims in [x.type.tensor_type.shape.dim]
    }
    got, (expected,) = models.run(result.model, feed)[-1], models.run(source, feed)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", [name for name in CHAINS if "hidden" in name])
def test_a_hidden_chain_inside_a_branch_takes_no_more_sweeps(name):
    def steps(links):
        chain, seen = CHAINS[name], []
        config = chain.settings(links) | {"model": "unused.onnx"}
        model = graph.from_proto(in_a_branch(chain.model(links)))
        driver.rewrite(model, Config.model_validate(config), Refusing(), lambda name, _: seen.append(name))
        return len(seen)

    assert 0 < steps(LONG) <= steps(SHORT)


def in_a_branch(source):
    outer = models.parse(
        """g () => (float[] chosen) {
            top = ReduceMax(source)
            test = IsNaN(top)
            chosen = If(test) <
                then_branch = t () => (a) { a = Neg(source) }, else_branch = e () => (result) {}>
        }"""
    ).graph
    outer.node[-1].attribute[1].g.node.extend(source.graph.node)
    source.graph.ClearField("node")
    source.graph.node.extend(outer.node)
    source.graph.output[0].name = "chosen"
    return source


def test_a_batch_is_placed_at_each_of_many_open_reshapes():
    chain = CHAINS["free_batch, ambiguous"]
    result, x = rewritten(chain, 150)[0], models.random(3, 4)
    expected = [models.run(chain.model(150), {"source": row[None]})[0][0] for row in x]
    np.testing.assert_allclose(models.run(result.model, {"source": x})[0], expected, rtol=1e-4)
