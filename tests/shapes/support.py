"""Hold the analysis and the proof against real runs on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native

from trtbuild import graph, shapes
from trtbuild.profiles import Point

RUN_FAILURES = (native.Fail, native.InvalidArgument, native.RuntimeException)
# ONNX Runtime answers some of these with an empty or partly filled tensor. TensorRT refuses them.
STRICTER = ("smaller than its kernel", "empty", "to nothing", "mirror", "than it can fill")


def at(dim, env):
    return shapes.evaluate(str(dim), env)


def spelt(model, profiles=()):
    """The first output's shape, as text."""
    shape = shapes.infer(model, profiles).shape(model.graph.outputs[0])
    return shape and [dim if dim is None or isinstance(dim, int) else str(dim) for dim in shape]


class Witness:
    """Runs a model with every tensor as an output."""

    def __init__(self, model, profiles, every_tensor=True):
        self.model, self.analysis = model, shapes.infer(model, profiles)
        self.accepted = shapes.accepted_by(self.analysis, profiles)
        made = [x for node in model.graph.nodes for x in node.outputs if x.name]
        self.tensors = made if every_tensor else model.graph.outputs
        proto = graph.to_proto(model, inline=True)
        del proto.graph.value_info[:], proto.graph.output[:]
        proto.graph.output.extend(onnx.ValueInfoProto(name=tensor.name) for tensor in self.tensors)
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.enable_mem_reuse = options.enable_mem_pattern = False
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = onnxruntime.InferenceSession(proto.SerializeToString(), options)

    def feed(self, sizes):
        return {x.name: np.ones(sizes[x.name], x.dtype) for x in self.model.graph.inputs if x.name in sizes}

    def check(self, sizes, given=None, stricter=()):
        """Whether the model runs, after checking that the proof and every shape, type and value agree."""
        given = given or {}
        feed = self.feed(sizes) | given
        carried = {name: feed[name].ravel().tolist() for name in self.analysis.signature.values}
        point = Point({name: array.shape for name, array in feed.items()}, carried)
        refusal = self.accepted.why_not(point.shapes, carried)
        if refusal and any(words in refusal for words in stricter):
            return False
        try:
            results = self.session.run(None, feed)
        except RUN_FAILURES as failure:
            assert refusal or self.analysis.unproved, f"{point} is accepted, but: {failure}"
            return False
        if stricter and refusal and "Concat" in refusal and any(result.size == 0 for result in results):
            return False  # ONNX Runtime skips an empty tensor without checking its other sizes
        assert refusal is None, f"{point} runs, but: {refusal}"
        for tensor, result in zip(self.tensors, results, strict=True):
            if isinstance(result, np.ndarray):
                self._compare(tensor, result, self.accepted.env(point))
        return True

    def _compare(self, tensor, result, env):
        analysis, where = self.analysis, f"{tensor.producer.label} at {env}"
        assert analysis.dtype(tensor) in (None, result.dtype), where
        if (shape := analysis.shape(tensor)) is not None:
            self._same(shape, result.shape, env, where)
        if (value := analysis.value(tensor)) is not None:
            self._same(value.ravel(), result.ravel(), env, where)
        if (constant := analysis.constant(tensor)) is not None:
            np.testing.assert_array_equal(constant, result, where, strict=True)

    def _same(self, dims, sizes, env, where):
        assert len(dims) == len(sizes), where
        for dim, size in zip(dims, sizes, strict=True):
            if dim is not None:
                low, high = self.analysis.bounds(dim)
                assert at(dim, env) == size, f"{where}: {dim} is not {size}"
                assert low <= size <= (size if high is None else high), f"{where}: {dim} is out of bounds"
