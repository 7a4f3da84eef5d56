import numpy as np

from trtbuild.graph import Constant, Node, absorb, redirect
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import origin, substitute


def remove_identities(context: Context) -> None:
    """Remove Identity nodes, and Dropout nodes that are not training. An Identity stays only where an
    output has no other node to give it its name."""
    for node in context.nodes("Identity", "Dropout"):
        if node.op == "Dropout":
            _remove_dropout(context, node)
        elif not context.is_output(node.outputs[0]):
            context.changed(node, "it only copies its input")
            substitute(context, node, [node.inputs[0]])
        elif _hand_over_output(context, node):
            context.changed(node, "it only copies its input")


def _hand_over_output(context: Context, node: Node) -> bool:
    source, output = node.inputs[0], node.outputs[0]
    maker = source.producer
    if maker is None or maker.owner is not node.owner or context.is_output(source):
        return False
    absorb(node, source)
    redirect(source, output)
    return True


def _is_zero(node: Node, index: int) -> bool:
    tensor = origin(node.inputs[index])
    return isinstance(tensor, Constant) and not tensor.values.any()


def _remove_dropout(context: Context, node: Node) -> None:
    if node.input(2) and not _is_zero(node, 2) and not (node.input(1) and _is_zero(node, 1)):
        context.declined(node, "it may be training, and then drops values at random")
        return
    x, mask, edit = node.inputs[0], None, context.edit(node)
    if context.is_used(node.output(1)):
        mask = edit.op("Expand", np.array(True), edit.op("Shape", x))
    context.changed(node, "outside training, Dropout only copies its input")
    substitute(context, node, [x, mask])
