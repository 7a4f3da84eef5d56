"""Give a converted model's inputs and outputs the names that the user knows."""

from trtbuild import graph


def set_interface(
    model: graph.Model, inputs: dict[str, graph.Variable], outputs: dict[str, graph.Tensor]
) -> None:
    """Any other tensor that has one of these names gives it up."""
    top = model.graph
    made = [tensor for node in graph.all_nodes(top) for tensor in node.outputs]
    for tensor in (*graph.all_constants(top), *made):
        if tensor.name in inputs or tensor.name in outputs:
            tensor.name = model.fresh_name(tensor.name)
    for name, variable in inputs.items():
        variable.name = name
    top.inputs, top.outputs = list(inputs.values()), []
    for name, tensor in outputs.items():
        if isinstance(tensor, graph.Constant) or tensor.producer is None or tensor in top.outputs:
            copy = graph.Variable(name, tensor.dtype, tensor.shape)
            graph.Builder(model, top, name).define(copy, "Identity", tensor)
            tensor = copy
        tensor.name = name
        top.outputs.append(tensor)
    model.names.update(inputs, outputs)
    graph.tidy(model)
