"""Bring an old model up to the opset that the other passes assume."""

from trtbuild.graph import Builder, Constant, Graph, Node, Variable, opset
from trtbuild.rewrite.context import Context

LEAST_OPSET = 11
_BATCHED_SCANS = 8  # the one opset in which Scan has a batch axis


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
    if old == _BATCHED_SCANS:
        _unbatch_scans(context)
    opset.raise_opset(context.model, LEAST_OPSET)
    context.changed([], f"opset {old} is raised to {LEAST_OPSET}")
    if shrinking:
        context.notes["disputed_when_shrinking"] = shrinking
        reason = "samples as TensorFlow and TensorRT do when it shrinks: asymmetric, rounding down"
        context.changed(shrinking, reason, correction=True)


def _unbatch_scans(context: Context) -> None:
    """ONNX's converter drops that axis. Here a second Scan walks it, which makes the model one of opset 9."""
    model, scans = context.model, list(context.nodes("Scan"))
    norms = list(context.nodes("BatchNormalization"))  # all else that opset 9 changed
    if not scans or any(node.input(0) for node in scans) or not all(n.attrs.get("spatial", 1) for n in norms):
        return
    for node in norms:
        node.attrs.pop("spatial", None)
    for node in scans:
        operands, sample = node.inputs[1:], Graph("sample")
        sample.inputs = [Variable(model.fresh_name(x.name), x.dtype) for x in operands]
        attrs = node.attrs | {"directions": None, "scan_input_directions": node.attrs.get("directions")}
        inner = Builder(model, sample, node.name).node("Scan", sample.inputs, len(node.outputs), **attrs)
        sample.outputs = list(inner.outputs)
        node.inputs.clear()
        node.inputs.extend(operands)
        node.attrs = {"body": sample, "num_scan_inputs": len(operands)}
    model.opsets[""] = _BATCHED_SCANS + 1


def _is_disputed(node: Node) -> bool:
    """When they shrink, ONNX Runtime refuses an Upsample, and rounds an old nearest Resize up."""
    scales = node.input(1)
    may_shrink = scales is not None and (not isinstance(scales, Constant) or bool((scales.values < 1).any()))
    return may_shrink and (node.op == "Upsample" or node.attrs.get("mode", "nearest") == "nearest")
