"""Stands in for Triton's ONNX Runtime and TensorRT backends, which the wheel lacks. Runs in the server.

It holds the config to the rules in those backends' sources, joins requests as they do, and runs the graph in
ONNX Runtime. Where a plan cannot run, `$STAND_IN_PLANS/NAME` is the build folder that it came from.
"""

import json
import os
import time
from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

_BUSY_SECONDS = 0.1  # long enough for concurrent requests to queue up
_TYPES = {"float": "FP32", "float16": "FP16", "bfloat16": "BF16", "double": "FP64"}


def require(holds, fault):
    if not holds:
        raise triton.TritonModelException(fault)


class TritonPythonModel:
    def initialize(self, arguments):
        self.config = json.loads(arguments["model_config"])
        self.batched = self.config["max_batch_size"] > 0
        self.profiles, self.renamed = None, {}
        path = Path(arguments["model_repository"], arguments["model_version"])
        if self.config["platform"] == "tensorrt_plan":
            require((path / "model.plan").is_file(), "there is no model.plan")
            path = Path(os.environ["STAND_IN_PLANS"], self.config["name"])
            self.read_plan(json.loads((path / "report.json").read_text()))
        path /= "model.onnx"
        self.session = onnxruntime.InferenceSession(str(path / "model.onnx" if path.is_dir() else path))
        self.ranks = {each.name: len(each.shape) for each in self.session.get_inputs()}
        self.check("input", {each.name: each for each in self.session.get_inputs()})
        self.check("output", {self.renamed.get(x.name, x.name): x for x in self.session.get_outputs()})

    def read_plan(self, report):
        engine = report["stages"]["engine"]
        marked = [each["name"] for each in self.config["input"] if each["is_shape_tensor"]]
        require(marked == engine["shape_inputs"], "the shape tensors are not the plan's")
        is_static = not marked and all(isinstance(d, int) for x in report["inputs"] for d in x["shape"])
        in_plan = report["profiles"][: 1 if is_static else None]
        self.profiles = [in_plan[int(index)] for index in self.config["instance_group"][0]["profile"] or "0"]
        self.renamed = engine["renamed_outputs"]

    def check(self, role, tensors):
        require([each["name"] for each in self.config[role]] == list(tensors), f"the {role}s differ")
        for stated in self.config[role]:
            tensor = tensors[stated["name"]]
            kind = tensor.type.removeprefix("tensor(").removesuffix(")")
            require(stated["data_type"] == f"TYPE_{_TYPES.get(kind, kind.upper())}", f"{stated} is {kind}")
            dims = [-1] * self.batched + (
                stated["reshape"]["shape"] if "reshape" in stated else stated["dims"]
            )
            shape = [dim if isinstance(dim, int) else -1 for dim in tensor.shape] or [1]
            exact = role == "output" and not self.profiles
            fits = len(dims) == len(shape) and all(
                given == own or (own == -1 and not exact) for given, own in zip(dims, shape, strict=True)
            )
            require(fits, f"{stated} has the shape {shape}")

    def execute(self, requests):
        time.sleep(_BUSY_SECONDS)
        sent = [{each.name(): each.as_numpy() for each in request.inputs()} for request in requests]
        if not self.batched:
            return [self.answer(self.run(feed)) for feed in sent]
        outputs = self.run({name: np.concatenate([feed[name] for feed in sent]) for name in self.ranks})
        ends = np.cumsum([len(next(iter(feed.values()))) for feed in sent])
        return [
            self.answer({name: array[start:end] for name, array in outputs.items()})
            for start, end in zip([0, *ends[:-1]], ends, strict=True)
        ]

    def run(self, feed):
        if self.profiles:
            require(any(holds(profile, feed) for profile in self.profiles), "no profile holds the batch")
        shaped = {name: array if self.ranks[name] else array.reshape(()) for name, array in feed.items()}
        names = [each["name"] for each in self.config["output"]]
        return dict(zip(names, map(np.atleast_1d, self.session.run(None, shaped)), strict=True))

    def answer(self, outputs):
        return triton.InferenceResponse([triton.Tensor(name, array) for name, array in outputs.items()])


def holds(profile, feed):
    def within(span, sizes):
        return np.all((np.array(span["min"]) <= sizes) & (sizes <= np.array(span["max"])))

    return all(
        within(span["values"], feed[name]) if "values" in span else within(span, feed[name].shape)
        for name, span in profile.items()
    )
