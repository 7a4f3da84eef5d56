"""Compute, on the CPU, the network that TensorRT-RTX's real parser makes of a model.

This shows what the parser understood. It says nothing of the builder or its kernels.
"""

import itertools
from collections import defaultdict

import numpy as np

from tests.support.simulated import layers
from trtbuild.engine.library import open_library
from trtbuild.target import RTX


class RefusedError(Exception):
    pass


def run_parsed(proto, feed):
    """The outputs, as a list. A layer that is not covered raises NotImplementedError."""
    library = open_library(RTX)
    network = library.new_network()
    parser = library.new_parser(network)
    if not parser.parse(proto.SerializeToString()):
        raise RefusedError(parser.get_error(0).desc())
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    known = {x: _typed(feed[info.name], x) for x, info in zip(inputs, proto.graph.input, strict=False)}
    evaluation = _Evaluation(library.trt, network)
    with np.errstate(all="ignore"):
        return [evaluation.value(network.get_output(index), known) for index in range(network.num_outputs)]


def _typed(values, tensor):
    values = np.asarray(values)
    assert all(size in (-1, got) for size, got in zip(tensor.shape, values.shape, strict=True)), tensor.shape
    return values.astype(layers.TYPES.get(tensor.dtype.name, np.float32))


def _inputs(layer):
    return [layer.get_input(index) for index in range(layer.num_inputs)]


class _Evaluation:
    def __init__(self, trt, network):
        classes = {name[1:-5].upper(): getattr(trt, name) for name in dir(trt) if name.endswith("Layer")}
        classes["CONDITIONALOUTPUT"] = trt.IIfConditionalOutputLayer
        self.makers, self.parts = {}, defaultdict(list)
        for layer in map(network.get_layer, range(network.num_layers)):
            kind = trt.ILayer.type.fget(layer).name
            layer.__class__ = classes.get(kind.replace("_", ""), trt.ILayer)
            self.makers |= {layer.get_output(index): (kind, layer) for index in range(layer.num_outputs)}
            if owner := getattr(layer, "loop", None) or getattr(layer, "conditional", None):
                self.parts[owner, kind].append(layer)

    def value(self, tensor, known):
        if tensor is not None and tensor not in known:
            kind, layer = self.makers[tensor]
            results = self._compute(kind, layer, known)
            for index, result in enumerate(results if isinstance(results, tuple) else [results]):
                known[layer.get_output(index)] = _typed(result, layer.get_output(index))
        return known.get(tensor)

    def _compute(self, kind, layer, known):
        if kind == "LOOP_OUTPUT":
            return self._loop_output(layer, known)
        if kind == "CONDITIONAL_OUTPUT":
            (condition,) = self.parts[layer.conditional, "CONDITION"]
            return self.value(layer.get_input(0 if self.value(condition.get_input(0), known) else 1), known)
        if kind == "ATTENTION_OUTPUT":
            fused = layer.attention
            read = [*map(fused.get_input, range(3)), fused.mask]
            return layers.attention(fused, *(self.value(tensor, known) for tensor in read))
        function = getattr(layers, "slice_" if kind == "SLICE" else kind.lower(), None)
        if function is None:
            raise NotImplementedError(kind)
        subtype = [layer.type.name] if kind in ("ACTIVATION", "POOLING") else []
        return function(layer, *(self.value(tensor, known) for tensor in _inputs(layer)), *subtype)

    def _loop_output(self, output, known):
        limits = {each.kind.name: each.get_input(0) for each in self.parts[output.loop, "TRIP_LIMIT"]}
        count, recurrences = self.value(limits.get("COUNT"), known), self.parts[output.loop, "RECURRENCE"]
        state = {each.get_output(0): self.value(each.get_input(0), known) for each in recurrences}
        stacked = []
        for step in itertools.count() if count is None else range(count):
            inside = known | state
            for each in self.parts[output.loop, "ITERATOR"]:
                whole = self.value(each.get_input(0), known)
                inside[each.get_output(0)] = whole.take(-1 - step if each.reverse else step, each.axis)
            if "WHILE" in limits and not self.value(limits["WHILE"], inside):
                break
            stacked.append(self.value(output.get_input(0), inside))
            state = {each.get_output(0): self.value(each.get_input(1), inside) for each in recurrences}
        if output.kind.name == "LAST_VALUE":
            return state[output.get_input(0)]
        stacked += [np.zeros_like(stacked[0])] * (self.value(output.get_input(1), known) - len(stacked))
        return np.stack(stacked[:: -1 if output.kind.name == "REVERSE" else 1], output.axis)
