"""Try a plan: write it into a copy of the graph, run that with real rounding, and compare with FP32."""

import math
import pickle
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtbuild import graph
from trtbuild.graph import Array, Model
from trtbuild.precision import narrowing, qdq
from trtbuild.precision.feeds import Example, Lab
from trtbuild.precision.plan import Plan, clone
from trtbuild.verify import determinism
from trtbuild.verify.compare import Comparison, Tolerance
from trtbuild.verify.runtime import Feed

# A plan has margin m if it would still pass with its errors m times as large, in either direction.
WIDE_MARGIN, NO_MARGIN = 2.0, 1.0
_MOST_EXAMPLES = 192
_RUINED = 1e3
_CONTENDERS = 5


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


class Judge:
    """Holds the FP32 outputs, on disk, of as many examples as run in `seconds`."""

    def __init__(self, model: Model, lab: Lab, examples: Sequence[Example], seconds: float) -> None:
        self.lab = lab
        self.expected: dict[Example, Path] = {}
        unrepeatable = determinism.random_outputs(model)
        started = None
        with closing(lab.run(clone(model), examples[:_MOST_EXAMPLES], "Running in FP32")) as results:
            for example, outputs in results:
                arrays = {k: v for k, v in outputs.items() if hasattr(v, "shape") and k not in unrepeatable}
                path = self.expected[example] = lab.work / f"expected-{len(self.expected)}"
                path.write_bytes(pickle.dumps(arrays))
                started = started or time.monotonic()
                if time.monotonic() - started > seconds:
                    break

    def verdict(
        self, model: Model, tolerance: Tolerance, examples: Sequence[Example] = (), title: str = ""
    ) -> Verdict:
        """`model` is used up."""
        plain, magnified = Comparison(tolerance), Comparison(tolerance)
        errors = dict.fromkeys(examples or self.expected, _RUINED)
        refused = set(errors)
        for example, got in self.lab.run(model, list(errors), title):
            refused.remove(example)
            expected = pickle.loads(self.expected[example].read_bytes())
            plain.add(expected, got, example.name)
            for factor in () if examples else (WIDE_MARGIN, -WIDE_MARGIN):
                magnified.add(expected, _magnified(expected, got, factor), example.name)
            errors[example] = sum(_error(expected[k], got[k], plain.outputs[k].rows > 0) for k in expected)
        failures = plain.failures() + [f"it does not run at {example.name}" for example in refused]
        margin = 0 if failures else NO_MARGIN if magnified.failures() else WIDE_MARGIN
        mean = sum(errors.values()) / max(len(errors), 1)
        return Verdict(margin, mean, failures, sorted(errors, key=errors.__getitem__, reverse=True))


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
    classes = scores.shape[-1] if scores.shape[-1] > 1 else scores.shape[1]
    scores, miss = scores.reshape(-1, classes), miss.reshape(-1, classes)
    leading = np.take_along_axis(miss, np.argsort(scores)[:, -_CONTENDERS:], -1)
    return _ratio(leading - leading.mean(-1, keepdims=True), scores - scores.mean(-1, keepdims=True))


def _ratio(part: Array, whole: Array) -> float:
    if not whole.size:
        return 0.0
    return float(np.mean(np.square(part))) / max(float(np.mean(np.square(whole, dtype=np.float64))), 1e-60)
