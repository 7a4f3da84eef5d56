"""Try a plan: write it into a copy of the graph, run that with real rounding, and compare with FP32."""

import math
import pickle
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from trtbuild import graph
from trtbuild.compare import ranking
from trtbuild.compare.comparison import Comparison, Tolerance
from trtbuild.cpu import cost, determinism
from trtbuild.cpu.runtime import Feed
from trtbuild.graph import Array, Model, clone
from trtbuild.precision import narrowing, qdq
from trtbuild.precision.feeds import Example, TrialRunner
from trtbuild.precision.plan import Plan
from trtbuild.samples.coverage import Variation

# A plan has margin m if it would still pass with its errors m times as large, in either direction.
WIDE_MARGIN, NO_MARGIN = 2.0, 1.0
_MOST_EXAMPLES = 192
_RUINED = 1e3
_CONTENDERS = 5
_ROUNDING = 2  # a graph that rounds after every node takes this much longer


def realize(model: Model, plan: Plan) -> Model:
    result = clone(model)
    narrowing.narrow(result, plan)
    qdq.insert(result, plan)
    graph.tidy(result)
    return result


@dataclass(frozen=True)
class Verdict:
    """`margin` is 0 if the tolerance is missed. `error` is a square, so that independent causes add up."""

    margin: float
    error: float
    failures: list[str]
    worst_first: list[Example]
    work: float = 0.0  # what the trial took, as `verify.cost` counts it


class Judge:
    """Holds the FP32 outputs of the examples on disk. A trial follows their order at each TopK."""

    def __init__(self, model: Model, trial_runner: TrialRunner, variation: Variation) -> None:
        self.model, self.trial_runner, self.variation = model, trial_runner, variation
        self.rankings = ranking.rankings(model)
        self.unrepeatable = determinism.random_outputs(model)
        self.loading = cost.of_loading(model)
        self.expected: dict[Example, Path] = {}

    def learn(self, examples: Sequence[Example], most_work: float = math.inf) -> None:
        """As many examples as `most_work` pays for, and two at least."""
        spent, model = 0.0, clone(self.model)
        ranking.expose(model, self.rankings)
        with closing(self.trial_runner.run(model, examples[:_MOST_EXAMPLES], "Running in FP32")) as results:
            for example, outputs in results:
                arrays = {
                    k: v for k, v in outputs.items() if hasattr(v, "shape") and k not in self.unrepeatable
                }
                path = self.expected[example] = self.trial_runner.work / f"expected-{len(self.expected)}"
                path.write_bytes(pickle.dumps(arrays))
                if self.variation.constant:
                    self.variation.observe(example.read(), arrays)
                spent += example.work
                if spent > most_work and len(self.expected) > 1:
                    break

    def _load(self, example: Example) -> Feed:
        outputs: Feed = pickle.loads(self.expected[example].read_bytes())
        return outputs

    def _in_order(self, example: Example) -> Feed:
        return example.read() | ranking.given_orders(self.rankings, self._load(example))

    def verdict(
        self, model: Model, tolerance: Tolerance, examples: Sequence[Example] = (), title: str = ""
    ) -> Verdict:
        """`model` is used up."""
        errors = dict.fromkeys(examples or self.expected, _RUINED)
        fed = {replace(e, read=partial(self._in_order, e)) if self.rankings else e: e for e in errors}
        refused, plain, magnified = dict(fed), Comparison(tolerance), Comparison(tolerance)
        ranking.expose(model, self.rankings, pinned=True)
        for given, got in self.trial_runner.run(model, list(fed), title):
            example = refused.pop(given)
            expected = self._load(example)
            ranked, ours = ranking.extras(self.rankings, expected, got, tolerance)
            expected, got = expected | ranked, got | ours
            plain.add(expected, got, example.name)
            for factor in () if examples else (WIDE_MARGIN, -WIDE_MARGIN):
                magnified.add(expected, _magnified(expected, got, factor), example.name)
            errors[example] = sum(_error(expected[k], got[k], plain.outputs[k].rows > 0) for k in expected)
        failures = plain.failures() + [f"it does not run at {example.name}" for example in refused]
        margin = 0 if failures else NO_MARGIN if magnified.failures() or _flips_often(plain) else WIDE_MARGIN
        hidden = sum(part.relative**2 for output in plain.outputs.values() for part in output.parts)
        mean = sum(errors.values()) / max(len(errors), 1) + hidden
        work = self.loading + _ROUNDING * sum(example.work for example in errors)
        return Verdict(margin, mean, failures, sorted(errors, key=errors.__getitem__, reverse=True), work)


def _flips_often(comparison: Comparison) -> bool:
    """An integer's error cannot be magnified, so its share of misses is."""
    least = comparison.tolerance.min_top1 or 0.0
    integers = (errors for errors in comparison.outputs.values() if errors.integer)
    return any(WIDE_MARGIN * errors.flipped > (1 - least) * errors.rows for errors in integers)


def _magnified(expected: Feed, got: Feed, factor: float) -> Feed:
    result = dict(got)
    for name, wanted in expected.items():
        if wanted.dtype.kind == "f" and wanted.shape == got[name].shape:
            with np.errstate(all="ignore"):
                further = wanted + factor * (got[name].astype(np.float64) - wanted)
            result[name] = np.where(np.isfinite(wanted), further, got[name])
    return result


def _error(wanted: Array, got: Array, ranks_classes: bool) -> float:
    if wanted.shape != got.shape:
        return _RUINED
    if wanted.dtype.kind != "f":
        return float(np.mean(wanted != got)) if wanted.size else 0.0
    finite = np.isfinite(wanted)
    with np.errstate(all="ignore"):
        miss = np.where(finite, got.astype(np.float64) - wanted, 0)
        error = _ratio(miss, wanted[finite])
        if ranks_classes and finite.all():
            error += _ranking_error(wanted, miss)
    return error if math.isfinite(error) and error < _RUINED else _RUINED


def _ranking_error(scores: Array, miss: Array) -> float:
    """Top-1 depends only on how the leading scores move against each other."""
    if not (classes := next((size for size in reversed(scores.shape) if size != 1), 0)) or not scores.size:
        return 0.0  # the output has classes at other sizes, and none at this one
    scores, miss = scores.reshape(-1, classes), miss.reshape(-1, classes)
    leading = np.take_along_axis(miss, np.argsort(scores)[:, -_CONTENDERS:], -1)
    return _ratio(leading - leading.mean(-1, keepdims=True), scores - scores.mean(-1, keepdims=True))


def _ratio(part: Array, whole: Array) -> float:
    if not whole.size:
        return 0.0
    return float(np.mean(np.square(part))) / max(float(np.mean(np.square(whole, dtype=np.float64))), 1e-60)
