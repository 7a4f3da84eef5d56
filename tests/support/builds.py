"""Whole builds of small models, and how their results are compared."""

from pathlib import Path

import numpy as np

import trtbuild
from tests.support import models
from trtbuild.compare.comparison import Comparison, Tolerance
from trtbuild.config.schema import VerifySection
from trtbuild.cpu import rounding

DATA = Path(__file__).parents[1] / "data"
DENSE = "g (float[n,64] x) => (float[n,64] y) { a = MatMul(x, w) y = Relu(a) }"


def dense_config(folder, seed=0, most=8, **settings):
    """A config for a small dense model, which is written to `folder`."""
    path = models.save(folder, DENSE, w=models.random(64, 64, seed=seed))
    profile = {"x": {"min": [1, 64], "opt": [2, 64], "max": [most, 64]}}
    return {"model": str(path), "profiles": [profile], "benchmark": False, **settings}


def statuses(report):
    return {name: stage["status"] for name, stage in report["stages"].items()}


def span(low, usual, high):
    return {"min": low, "opt": usual, "max": high}


def built(folder, text, config=None, opset=17, until="verify", strict=False, **weights):
    """A build of the graph in `text`, whose source is `folder/source.onnx`."""
    settings = {
        "model": str(models.save(folder, text, opset, **weights)),
        "benchmark": False,
        **(config or {}),
    }
    return trtbuild.build(settings, folder / "out", until=until, strict=strict)


def unchecked(result):
    return [entry["what"] for entry in result.report["stages"]["verify"]["unchecked"]]


def outputs_of(result, **feed):
    """With real rounding, where the graph is narrow."""
    return models.run(rounding.runnable(result.onnx, result.onnx.parent.parent), feed)


def compare(expected, got, precision="fp32", name="y", **limits):
    comparison = Comparison(Tolerance.of(VerifySection(**limits), precision))
    comparison.add({name: np.asarray(expected)}, {name: np.asarray(got)}, "here")
    return comparison
