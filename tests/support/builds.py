"""Whole builds of small models."""

from pathlib import Path

from tests.support import models

DATA = Path(__file__).parents[1] / "data"
DENSE = "g (float[n,64] x) => (float[n,64] y) { a = MatMul(x, w) y = Relu(a) }"


def dense_config(folder, seed=0, most=8, **settings):
    """A config for a small dense model, which is written to `folder`."""
    path = models.save(folder, DENSE, w=models.random(64, 64, seed=seed))
    profile = {"x": {"min": [1, 64], "opt": [2, 64], "max": [most, 64]}}
    return {"model": str(path), "profiles": [profile], "benchmark": False, **settings}


def statuses(report):
    return {name: stage["status"] for name, stage in report["stages"].items()}
