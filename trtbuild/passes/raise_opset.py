"""Bring an old model up to the opset that the other passes assume."""

from trtbuild.graph import Constant, Node, opset
from trtbuild.rewrite.context import Context

LEAST_OPSET = 11


def inline_functions(context: Context) -> None:
    """Replace each call of one of the model's own functions by its body."""
    if names := opset.inline_functions(context.model):
        context.changed(names, "local functions are inlined")


def raise_opset(context: Context) -> None:
    """Raise the opset to 11, where Resize takes sizes and states its sampling rule."""
    old = context.model.opset
    if old >= LEAST_OPSET:
        return
    shrinking = [node.source_name for node in context.nodes("Upsample", "Resize") if _is_disputed(node)]
    opset.raise_opset(context.model, LEAST_OPSET)
    context.changed([], f"opset {old} is raised to {LEAST_OPSET}")
    if shrinking:
        context.notes["disputed_when_shrinking"] = shrinking
        reason = "samples as TensorFlow and TensorRT do when it shrinks: asymmetric, rounding down"
        context.changed(shrinking, reason, correction=True)


def _is_disputed(node: Node) -> bool:
    """When they shrink, ONNX Runtime refuses an Upsample, and rounds an old nearest Resize up."""
    scales = node.input(1)
    may_shrink = scales is not None and (not isinstance(scales, Constant) or bool((scales.values < 1).any()))
    return may_shrink and (node.op == "Upsample" or node.attrs.get("mode", "nearest") == "nearest")
