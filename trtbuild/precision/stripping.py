"""A quantized graph's twin with no Q/DQ nodes, to see what they cost. It is built, and never run."""

from trtbuild import graph
from trtbuild.cpu.simulation import dequantized
from trtbuild.graph import Builder, Constant, Model


def without_quantization(model: Model) -> Model:
    for node in [node for node in graph.all_nodes(model.graph) if node.is_op("DequantizeLinear")]:
        edit, quantize = Builder.at(model, node), node.inputs[0].producer
        if quantize and quantize.is_op("QuantizeLinear"):
            source = quantize.inputs[0]
            smoothing = source.producer
            is_smoothed = smoothing and smoothing.is_op("Mul") and smoothing.source_name == node.source_name
            graph.redirect(node.outputs[0], smoothing.inputs[0] if smoothing and is_smoothed else source)
        elif isinstance(node.inputs[0], Constant) and (values := dequantized(node)) is not None:
            graph.redirect(node.outputs[0], edit.const(values))
    graph.tidy(model)
    return model
