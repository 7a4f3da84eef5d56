"""Apply a precision to a small model, and look at the result."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import trtbuild
from tests.support import models
from tests.support.passes import Refusing
from trtbuild import config as configs
from trtbuild import graph, precision, shapes
from trtbuild.cpu import rounding
from trtbuild.outcome import Outcome
from trtbuild.profiles import Profile, Range


@dataclass
class Applied:
    source: onnx.ModelProto
    model: graph.Model
    outcome: Outcome
    path: Path

    @property
    def kept(self):
        """The reason for each node kept in FP32. An unnamed node is called by its type and position."""
        return {entry["node"]: entry["reason"] for entry in self.outcome.details["kept_fp32"]}

    def nodes(self, op):
        return [node for node in graph.all_nodes(self.model.graph) if node.op == op]

    def types(self, op):
        return [node.outputs[0].dtype.name for node in self.nodes(op)]

    def run(self, feed):
        return models.run(rounding.runnable(self.path, self.path.parent), feed)

    def error(self, feed):
        """The largest relative L2 distance of an output from the source's, with real rounding."""
        pairs = zip(models.run(self.source, feed), self.run(feed), strict=True)
        return max(np.linalg.norm(b.astype(float) - a) / np.linalg.norm(a.astype(float)) for a, b in pairs)


def applied(folder, source, kind="fp16", backend=None, profile=None, **settings):
    """Every result passes the checker's strict type and shape inference."""
    model = graph.from_proto(source)
    fixed = {x.name: Range(*[tuple(x.shape)] * 3) for x in model.graph.inputs}
    profiles = [profile or Profile(fixed)]
    analysis = shapes.infer(model, profiles)
    shapes.annotate(model, analysis)
    proof = shapes.prove(model, analysis, profiles, strict=False)
    path = folder / "result.onnx"
    onnx.save(source, path)
    config = configs.load({"model": str(path), "precision": kind, **settings}).config
    outcome = precision.apply(model, config, profiles, proof.accepted, backend or Refusing(), folder / "work")
    graph.save(model, path)
    onnx.checker.check_model(path, full_check=True)
    return Applied(source, model, outcome, path)


def built(folder, source, kind, **settings):
    """The stages of a whole run, through verification and the real builder."""
    onnx.save(source, folder / "source.onnx")
    config = {"model": str(folder / "source.onnx"), "precision": kind, **settings}
    stages = trtbuild.build(config, out=folder / "build", until="engine").report["stages"]
    assert (stages["verify"]["status"], stages["engine"]["status"]) == ("ok", "ok")
    return stages


def samples(folder, arrays, name="x"):
    (folder / "samples").mkdir()
    for index, array in enumerate(arrays):
        np.savez(folder / "samples" / f"{index:03}.npz", **{name: array})
    return {"path": str(folder / "samples")}


def weights(*shape, seed=0):
    """Scaled so that a layer keeps its input's size."""
    inputs = shape[0] if len(shape) == 2 else np.prod(shape[1:])
    return (models.random(*shape, seed=seed) / np.sqrt(inputs)).astype(np.float32)


def f32(*values):
    return np.array(values[0] if len(values) == 1 else values, np.float32)
