"""Try a plan: write it into a copy of the graph, run that with real rounding, and compare with FP32."""

import math
import pickle
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from trtbuild import graph
from trtbuild.compare.choices import Choices
from trtbuild.compare.comparison import Comparison, Tolerance
from trtbuild.cpu import cost, determinism, noise
from trtbuild.cpu.runtime import Feed
from trtbuild.graph import Array, Model, clone
from trtbuild.precision import narrowing, qdq
from trtbuild.precision.checkpoints import Checkpoints
from trtbuild.precision.feeds import Example, TrialRunner
from trtbuild.precision.plan import Plan
from trtbuild.samples.coverage import Variation
from trtbuild.scoring.scorer import Scorer

# A plan has margin m if it would still pass with its errors m times as large, in either direction.
WIDE_MARGIN, NO_MARGIN = 2.0, 1.0
_SAFE_MARGIN = 3.0  # an example with this one is not run again while more nodes are spared
_ALWAYS_RUN = 16  # examples, on which the errors of trials are compared
_EITHER_SIGN_SHOWS = 1 << 20  # among so many values, the errors already go both ways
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
    safe: frozenset[Example] = frozenset()


class Judge:
    """Holds the FP32 outputs of the examples on disk. A trial follows their order at each TopK."""

    def __init__(
        self, model: Model, trial_runner: TrialRunner, variation: Variation, scorer: Scorer | None = None
    ) -> None:
        self.model, self.trial_runner, self.variation = model, trial_runner, variation
        self.choices, self.scorer = Choices.of(model), scorer
        self.unrepeatable = determinism.random_outputs(model, noise.drawing(model))
        self.predicted: dict[Example, list[Any]] = {}
        self.loading = cost.of_loading(model)
        self.expected: dict[Example, Path] = {}

    def learn(self, examples: Sequence[Example], most_work: float = math.inf) -> None:
        """As many examples as `most_work` pays for, and two at least."""
        spent, model = 0.0, clone(self.model)
        self.choices.expose(model)
        with closing(self.trial_runner.run(model, examples[:_MOST_EXAMPLES], "Running in FP32")) as results:
            for example, outputs in results:
                arrays = {
                    k: v for k, v in outputs.items() if hasattr(v, "shape") and k not in self.unrepeatable
                }
                path = self.expected[example] = self.trial_runner.work / f"expected-{len(self.expected)}"
                path.write_bytes(pickle.dumps(arrays))
                if self.scorer:
                    self.predicted[example] = self.scorer.predict(example.read(), arrays)
                if self.variation.constant:
                    self.variation.observe(example.read(), arrays)
                spent += example.work
                if spent > most_work and len(self.expected) > 1:
                    break

    def _load(self, example: Example) -> Feed:
        outputs: Feed = pickle.loads(self.expected[example].read_bytes())
        return outputs

    def _feed(self, example: Example, start: int) -> Feed:
        orders = self.choices.given(self._load(example)) if self.choices else {}
        return example.read() | orders | (self.checkpoints.feed(example, start) if start else {})

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.model, self.trial_runner)

    def probe(self, plan: Plan, tolerance: Tolerance, examples: Sequence[Example]) -> Verdict:
        """For a plan that changes few nodes, on a few examples. Only its error is of use."""
        changed = [*(node.name for node in narrowing.choose(self.model, plan)), *plan.quantized]
        start = 0 if plan.narrow_io else self.checkpoints.start_for(changed, examples)
        tally = _Tally(tolerance, magnifies=0, screens=False)
        self._run(realize(self.model, plan), examples, tally, start=start)
        return self._verdict(tally, examples)

    def verdict(
        self,
        model: Model,
        tolerance: Tolerance,
        title: str,
        safe: Collection[Example] = (),
        most: int | None = None,
        wide: float = WIDE_MARGIN,
    ) -> Verdict:
        """On the first `most` examples. `model` is used up. Those that are `safe` count as right.

        The margin counts as wide if it would pass with errors `wide` times as large.
        """
        examples = list(self.expected)[:most]
        always = examples[:_ALWAYS_RUN]
        tally = _Tally(
            tolerance, magnifies=wide, screens=len(examples) > _ALWAYS_RUN and not tolerance.by_metric
        )
        skipped = [example for example in examples[_ALWAYS_RUN:] if example in safe]
        self._run(model, [example for example in examples if example not in skipped], tally, title)
        for example in (*skipped, *tally.exact):
            tally.add_right(example, self._load(example))
        verdict = self._verdict(tally, always)
        return self._scored(verdict, tally.predicted, wide) if tolerance.by_metric else verdict

    def _scored(self, verdict: Verdict, predicted: dict[Example, list[Any]], wide: float) -> Verdict:
        assert self.scorer
        rows = [
            row
            for example, source in self.predicted.items()
            for row in zip(
                self.scorer.truths(example.sample, source),
                source,
                predicted.get(example, source),
                strict=False,
            )
        ]
        scores, allowed = self.scorer.scores(*zip(*rows, strict=True)), self.scorer.max_drop + 1e-9
        if scores.drop > allowed:
            failure = f"{self.scorer.metric.title} is {scores.result:.4g}, from {scores.source:.4g}"
            return replace(verdict, margin=0, failures=[*verdict.failures, failure])
        return (
            replace(verdict, margin=min(verdict.margin, NO_MARGIN))
            if wide * scores.drop > allowed
            else verdict
        )

    def _run(
        self, model: Model, examples: Sequence[Example], tally: "_Tally", title: str = "", start: int = 0
    ) -> None:
        fed = {replace(example, read=partial(self._feed, example, start)): example for example in examples}
        tally.errors = dict.fromkeys(examples, _RUINED)
        tally.refused = dict.fromkeys(examples)
        self.choices.expose(model, pinned=True)
        if start:
            self.checkpoints.cut(model, start)
        for given, got in self.trial_runner.run(model, list(fed), title):
            expected = self._load(fed[given])
            ranked, ours = self.choices.extras(expected, got, tally.tolerance)
            tally.add(fed[given], self.choices.without_decisions(expected) | ranked, got | ours)
            if self.scorer and tally.magnifies and tally.tolerance.by_metric:
                tally.predicted[fed[given]] = self.scorer.predict(fed[given].read(), got)

    def _verdict(self, tally: "_Tally", measured_on: Sequence[Example]) -> Verdict:
        plain, errors = tally.plain, tally.errors
        failures = plain.failures() + [f"it does not run at {example.name}" for example in tally.refused]
        is_narrow = tally.magnified.failures() or _flips_often(plain, tally.magnifies)
        hidden = sum(part.relative**2 for output in plain.outputs.values() for part in output.parts)
        return Verdict(
            0 if failures else NO_MARGIN if is_narrow else WIDE_MARGIN,
            sum(errors[example] for example in measured_on) / max(len(measured_on), 1) + hidden,
            failures,
            sorted(errors, key=errors.__getitem__, reverse=True),
            self.loading + _ROUNDING * sum(example.work for example in errors),
            frozenset(tally.safe),
        )


class _Tally:
    """One trial's comparisons."""

    def __init__(self, tolerance: Tolerance, *, magnifies: float, screens: bool) -> None:
        self.tolerance, self.magnifies, self.screens = tolerance, magnifies, screens
        self.plain, self.magnified = Comparison(tolerance), Comparison(tolerance)
        self.errors: dict[Example, float] = {}
        self.refused: dict[Example, None] = {}
        self.predicted: dict[Example, list[Any]] = {}
        self.safe: list[Example] = []
        self.exact: list[Example] = []  # not yet compared

    def add(self, example: Example, expected: Feed, got: Feed) -> None:
        del self.refused[example]
        if all(name in got and np.array_equal(values, got[name]) for name, values in expected.items()):
            self.errors[example] = 0.0
            self.safe.append(example)
            self.exact.append(example)
            return
        self.plain.add(expected, got, example.name)
        if self.magnifies:
            _add_magnified(self.magnified, example, expected, got, self.magnifies)
        self.errors[example] = sum(
            _error(expected[k], got[k], self.plain.outputs[k].rows > 0) for k in expected
        )
        if self.screens:
            _add_magnified(alone := Comparison(self.tolerance), example, expected, got, _SAFE_MARGIN)
            if not alone.failures() and not any(each.flipped for each in alone.outputs.values()):
                self.safe.append(example)

    def add_right(self, example: Example, expected: Feed) -> None:
        """It only counts among the rows of which a share must agree."""
        if any(each.rows for each in self.plain.outputs.values()):
            outputs = {name: values for name, values in expected.items() if name in self.plain.outputs}
            for comparison in (self.plain, self.magnified, self.magnified):
                comparison.add(outputs, outputs, example.name)


def _add_magnified(
    comparison: Comparison, example: Example, expected: Feed, got: Feed, margin: float
) -> None:
    is_large = sum(values.size for values in expected.values()) > _EITHER_SIGN_SHOWS
    for factor in (margin,) if is_large else (margin, -margin):
        comparison.add(expected, _magnified(expected, got, factor), example.name)


def _flips_often(comparison: Comparison, margin: float) -> bool:
    """An integer's error cannot be magnified, so its share of misses is."""
    least = comparison.tolerance.min_top1 or 0.0
    integers = (errors for errors in comparison.outputs.values() if errors.integer)
    return any(margin * errors.flipped > (1 - least) * errors.rows for errors in integers)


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
