"""Build folders for the layout to read."""

import json
import shutil
from contextlib import contextmanager

import trtbuild
from tests.support import models
from trtbuild import files, graph

RELU = "g (float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }"


def batches(low, high, *rest):
    return {"x": {"min": [low, *rest], "opt": [high, *rest], "max": [high, *rest]}}


def build(folder, body, profiles, until="shapes", **weights):
    config = {"model": models.save(folder, body, **weights), "profiles": profiles, "benchmark": False}
    trtbuild.build(config, out=folder / "out", until=until)
    return folder / "out"


@contextmanager
def edited(directory):
    report = json.loads((directory / "report.json").read_text())
    yield report
    (directory / "report.json").write_text(json.dumps(report))


def as_classic(directory, version="10.16.1"):
    """Classic TensorRT cannot build without a GPU, and the layout never opens the plan."""
    with edited(directory) as report:
        report["backend"] |= {"name": "tensorrt", "version": version}
    return directory


def with_external_weights(folder):
    """A small build, saved as one of over 2 GB is."""
    body = "g (float[N, 256] x) => (float[N, 256] y) { y = MatMul(x, w) }"
    out = build(folder, body, [batches(1, 4, 256)], w=models.random(256, 256))
    whole = shutil.move(out / "model.onnx", folder / "whole.onnx")
    with edited(out) as report:
        for path in graph.save(graph.load(whole), out / "model.onnx", one_file_bytes=0):
            report["files"][path.name] = {"sha256": files.sha256(path), "bytes": path.stat().st_size}
    return out
