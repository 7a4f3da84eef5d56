"""Fold the smoothing of a convolution's input into the convolution before it, where it costs nothing."""

import numpy as np

from trtbuild import graph
from trtbuild.graph import Array, Builder, Constant, Model, Node
from trtbuild.precision.placement import scaled_by


def fold_smoothing(model: Model) -> None:
    for node in [node for node in graph.all_nodes(model.graph) if node.is_op("Mul")]:
        source, factors = node.inputs
        is_smoothing = all(reader.is_op("QuantizeLinear") for reader in node.outputs[0].consumers)
        if not (is_smoothing and node.outputs[0].consumers and isinstance(factors, Constant)):
            continue
        conv = scaled_by(source)
        if conv and _fits(conv, factors) and (found := _scaled_constants(conv)):
            edit = Builder.at(model, conv)
            scaled = [_times(holder.inputs[port], factors.values.ravel()) for holder, port in found]
            if all(np.isfinite(values).all() for values in scaled):
                for (holder, port), values in zip(found, scaled, strict=True):
                    holder.inputs[port] = edit.const(values)
                graph.redirect(node.outputs[0], source)
    graph.tidy(model)


def _fits(conv: Node, factors: Constant) -> bool:
    shape = conv.inputs[1].shape or ()
    return factors.shape == (shape[0], *[1] * (len(shape) - 2)) and bool((factors.values > 0).all())


def _scaled_constants(conv: Node) -> list[tuple[Node, int]]:
    """Each has one entry, or one filter, for each output channel."""
    found = [(conv, 2)] if conv.input(2) else []
    if (dequantize := conv.inputs[1].producer) is None:
        found.append((conv, 1))
    elif not dequantize.is_op("DequantizeLinear"):
        return []
    else:
        quantize = dequantize.inputs[0].producer
        found += [(dequantize, 1), *([(quantize, 0), (quantize, 1)] if quantize else [])]
    return found if all(isinstance(holder.inputs[port], Constant) for holder, port in found) else []


def _times(constant: graph.Tensor, factors: Array) -> Array:
    assert isinstance(constant, Constant)
    along = factors.astype(np.float32).reshape(-1, *[1] * (len(constant.shape) - 1))
    with np.errstate(over="ignore"):
        return np.asarray((constant.values.astype(np.float32) * along).astype(constant.dtype))
