"""Cut the graph at `model.inputs` and `model.outputs`."""

import numpy as np

from trtbuild.errors import ConfigError, suggest
from trtbuild.graph import Graph, Tensor, Variable, all_constants, graph_outputs, tidy
from trtbuild.profiles import match_name
from trtbuild.rewrite.context import Context


def cut(context: Context) -> None:
    """Make the named tensors the graph's inputs and outputs, and drop what is then unused."""
    graph, asked = context.model.graph, context.config.model
    if not asked.inputs and not asked.outputs:
        return
    outputs = _find(graph, "outputs", asked.outputs) if asked.outputs else graph.outputs
    inputs = [_as_input(context, tensor) for tensor in _find(graph, "inputs", asked.inputs or [])]
    old, named = set(graph.inputs), set(inputs)
    new = [tensor for tensor in inputs if tensor not in old]
    if not new and outputs == graph.outputs:
        return
    for tensor in outputs:
        _declare(context, tensor)
    for tensor in new:
        if producer := tensor.producer:
            producer.outputs[producer.outputs.index(tensor)] = Variable(context.model.fresh_name(tensor.name))
    graph.outputs = outputs
    tidy(context.model)
    returned = graph_outputs(graph)
    still_needed = [x for x in graph.inputs if x not in named and (x.outputs or x in returned)]
    graph.inputs = [*inputs, *still_needed]
    context.changed([tensor.name for tensor in (*new, *outputs)], "the graph is cut at these tensors")


def _find(graph: Graph, section: str, names: list[str]) -> list[Tensor]:
    tensors: list[Tensor] = [*graph.inputs, *(x for node in graph.nodes for x in node.outputs if x.name)]
    known = {tensor.name: tensor for tensor in (*tensors, *all_constants(graph))}
    found = []
    for index, name in enumerate(names):
        if not (match := match_name(name, known)):
            ends = graph.inputs if section == "inputs" else graph.outputs
            hint = suggest(name, dict.fromkeys([*(tensor.name for tensor in ends), *known]))
            raise ConfigError(f"The model has no tensor named '{name}'.", hint, key=("model", section, index))
        found.append(known[match])
    return list(dict.fromkeys(found))


def _as_input(context: Context, tensor: Tensor) -> Variable:
    if not isinstance(tensor, Variable):
        raise ConfigError(
            f"'{tensor.name}' is a constant of the model, so it cannot be an input.",
            "Take it out of model.inputs.",
            key=("model", "inputs"),
        )
    if tensor.producer:
        _declare(context, tensor)
    return tensor


def _declare(context: Context, tensor: Tensor) -> None:
    if not isinstance(tensor, Variable):
        return
    if (dtype := context.shapes.dtype(tensor)) is not None:
        tensor.dtype = dtype
    if (shape := context.shapes.shape(tensor)) is not None:
        tensor.shape = [size if isinstance(size, int) else None for size in shape]
    if tensor.dtype is None and not tensor.other_type:
        # Past an operator that ONNX does not know, such as the one that the cut is meant to leave out.
        tensor.dtype = np.dtype(np.float32)
        context.warn(
            f"The model does not say what type '{tensor.name}' has, so it is taken as {tensor.dtype}."
        )
