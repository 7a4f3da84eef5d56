import numpy as np

from trtbuild.graph import Builder, Tensor, graph_outputs
from trtbuild.passes.nonzero.uniform import coordinates
from trtbuild.rewrite.context import Context
from trtbuild.walk import reach


def compact_nonzero(context: Context) -> None:
    """Where the backend lacks NonZero and the selection is used up inside the graph, find the positions with
    a running sum and cut them to their number. Selections whose length reaches an output stay."""
    candidates = [
        node
        for node in context.nodes("NonZero")
        if node.owner is context.model.graph and context.shapes.rank(node.inputs[0])
    ]
    reaching = _reaching_outputs(context) if candidates else set()
    candidates = [node for node in candidates if node.outputs[0] not in reaching]
    if not candidates:
        return
    refused = context.refused_nodes()
    for node in candidates:
        if node in refused:
            edit, x = context.edit(node), node.inputs[0]
            edit.replace(node, coordinates(edit, _flat_positions(edit, x), x, context.shapes.rank(x) or 0))
            context.changed(node, "the backend lacks NonZero, and its result stays inside the graph")


def _reaching_outputs(context: Context) -> set[Tensor]:
    """The tensors that lead to an output through tensors of unknown size, and shapes taken from those."""

    def sources(tensor: Tensor) -> list[Tensor]:
        shape, value = context.shapes.shape(tensor), context.shapes.value(tensor)
        is_unknown = shape is None or None in shape or (value is not None and None in value.flat)
        return tensor.producer.inputs if tensor.producer and is_unknown else []

    return set(reach(graph_outputs(context.model.graph), sources))


def _flat_positions(edit: Builder, x: Tensor) -> Tensor:
    hits = edit.op("Reshape", edit.cast(edit.cast(x, np.bool_), np.int64), [-1])
    turn = edit.op("Mul", edit.op("CumSum", hits, 0), hits)  # the zeros all go to place 0, which is cut off
    places = edit.op("Expand", [0], edit.op("Add", edit.op("Shape", hits), 1))
    packed = edit.op("ScatterElements", places, turn, edit.op("Range", 0, edit.dims(hits, 0), 1))
    return edit.op("Slice", packed, [1], edit.op("Add", edit.op("ReduceSum", hits), 1), [0])
