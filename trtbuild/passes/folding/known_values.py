from trtbuild.graph import Array, Node
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import substitute


def fold_known_values(context: Context) -> None:
    """Replace each value that is computed from shapes, but is the same for every shape in the profiles, by
    a constant. TensorRT needs constants for axes, and folding can then go on from there."""
    derived, candidates = context.from_shapes, []
    for node in context.nodes():
        if node.is_op("Shape", "Size") or any(tensor in derived for tensor in node.inputs):
            derived.update(node.outputs)
            candidates.append(node)
    values = {node: value for node in candidates if (value := _value(context, node)) is not None}
    # Only the last of each chain: its replacement releases the nodes that fed it.
    ends = [
        node
        for node in values
        if context.is_output(node.outputs[0]) or any(r not in values for r in node.outputs[0].outputs)
    ]
    for node in ends:
        context.changed(node, "its value is the same throughout the profiles")
        substitute(context, node, [context.edit(node).const(values[node])])


def _value(context: Context, node: Node) -> Array | None:
    if len(node.outputs) != 1 or node.bodies:
        return None
    dtype = context.shapes.dtype(node.outputs[0])
    return context.shapes.constant(node.outputs[0]) if dtype is not None and dtype.kind in "biu" else None
