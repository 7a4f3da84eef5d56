from trtbuild.graph import Constant, Node, Tensor
from trtbuild.passes.context import Context
from trtbuild.passes.rewiring import substitute


def fold_known_values(context: Context) -> None:
    """Replace each value that is computed from shapes, but is the same for every shape in the profiles, by
    a constant. TensorRT needs constants for axes, and folding can then go on from there."""
    derived: set[Tensor] = set()
    candidates = []
    for node in context.nodes():
        if node.is_op("Shape", "Size") or any(tensor in derived for tensor in node.inputs):
            derived.update(node.outputs)
            candidates.append(node)
    # Last first: a replacement releases the nodes that fed it, which then need no record of their own.
    for node in reversed(candidates):
        if len(node.outputs) == 1 and not _is_settled(node):
            output = node.outputs[0]
            value, dtype = context.shapes.constant(output), context.shapes.dtype(output)
            if value is not None and dtype is not None and dtype.kind in "biu":
                context.changed(node, "its value is the same throughout the profiles")
                substitute(context, node, [context.edit(node).const(value, dtype)])


def _is_settled(node: Node) -> bool:
    return bool(node.bodies) or (node.is_op("Identity") and isinstance(node.inputs[0], Constant))
