"""What a search does not run again: the start of the graph, and the examples that are safe."""

import math
from functools import partial

import pytest

from tests.support import models
from trtbuild import shapes
from trtbuild.compare.comparison import Tolerance
from trtbuild.cpu.rounding import FP16
from trtbuild.precision.feeds import Example, TrialRunner
from trtbuild.precision.plan import Plan
from trtbuild.precision.screening import screened
from trtbuild.precision.search import Limits, search
from trtbuild.precision.trials import WIDE_MARGIN, Judge, Verdict, realize


@pytest.mark.parametrize("step", [0, 5, 11])
def test_a_trial_from_a_checkpoint_has_the_error_of_a_whole_one(tmp_path, step):
    steps = " ".join(
        f"[n{i}] m{i} = MatMul(t{i}, w) s{i} = Sin(m{i}) t{i + 1} = Add(s{i}, t0)" for i in range(12)
    )
    head = "g (float[N, 8] t0) => (float[N, 8] t2, float[N, 8] y)"
    text = f"{head} {{ z = Shape(t0) {steps} y = Reshape(t12, z) }}"
    model = models.model(text, w=models.random(8, 8) / 4)
    shapes.annotate(model, shapes.infer(model))
    examples = [Example(str(n), partial(dict, t0=models.random(n, 8, seed=n)), 0.0) for n in (2, 3)]
    judge = Judge(model, TrialRunner(tmp_path, 60), type("Unwatched", (), {"constant": ()}))
    judge.learn(examples)
    plan = Plan(FP16, {node.name: "" for node in model.graph.nodes if node.name != f"n{step}"})
    whole = judge.verdict(realize(model, plan), Tolerance(min_cosine=0.9), "")
    assert judge.probe(plan, Tolerance(min_cosine=0.9), examples).error == pytest.approx(whole.error)
    assert whole.error > 0
    assert bool(judge.checkpoints.start_for([f"n{step}"], examples)) == bool(step)


def searched(misses):
    """`misses(example, spared)` says whether that example fails. Returns what was found, and the runs."""
    runs = []

    def trial(spared, examples, safe):
        run = [example for example in examples or range(100) if example not in safe]
        runs.extend(run)
        failing = [example for example in run if misses(example, spared)]
        margin, passing = 0 if failing else WIDE_MARGIN, frozenset(run).difference(failing)
        return Verdict(margin, len(failing), list(map(str, failing)), [*failing, *passing], 1, passing)

    limits = Limits(math.inf, math.inf, 1.0, 1.0, prune=False)
    return screened(trial, lambda each: search(dict.fromkeys("abcdefgh", 0), each, limits)), len(runs)


def test_safe_examples_run_only_first_and_last():
    found, runs = searched(lambda example, spared: example == 0 and not spared >= set("cdef"))
    assert found.verdict.margin
    assert set(found.spared) >= set("cdef")
    assert runs < 400


def test_an_example_that_was_wrongly_thought_safe_is_not_overlooked():
    def misses(example, spared):
        return "a" not in spared if example == 0 else example == 1 and spared == {"a"}

    found, _ = searched(misses)
    assert found.verdict.margin
    assert not any(misses(example, frozenset(found.spared)) for example in range(100))
