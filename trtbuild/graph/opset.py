"""Raise a model's opset, and inline its local functions, through onnx's own tools."""

from collections.abc import Callable

import numpy as np
import onnx

from trtbuild.errors import Error, ModelError
from trtbuild.graph.editing import Builder
from trtbuild.graph.exporting import to_proto
from trtbuild.graph.importing import from_proto
from trtbuild.graph.ir import Model, Node, Variable
from trtbuild.graph.walk import all_nodes, tidy

_ASIDE = "trtbuild.aside"  # the version converter steps over other domains


def raise_opset(model: Model, version: int) -> None:
    """Rebuilds `model.graph`, so nodes and tensors from before the call are no longer in it."""
    if model.opset >= version:
        return
    tidy(model)
    for node in all_nodes(model.graph):
        if node.is_op("Upsample", "Resize") and model.opset < 11:
            _respell_resize(model, node, version)
            node.domain = _ASIDE
        elif not node.domain and not onnx.defs.has(node.op, model.opset):
            node.domain = _ASIDE
    model.opsets[_ASIDE] = 1
    try:
        task = f"raised from opset {model.opset} to {version}"
        _through(model, lambda proto: onnx.version_converter.convert_version(proto, version), task)
    finally:
        model.opsets.pop(_ASIDE, None)
        for node in all_nodes(model.graph):
            if node.domain == _ASIDE:
                node.domain = ""


def inline_functions(model: Model) -> list[str]:
    """Replace calls of the model's own functions by their bodies, and return the functions' names."""
    names = [function.name for function in model.header.functions]
    if names:
        from onnx.inliner import inline_local_functions

        for function in model.header.functions:
            for entry in function.opset_import:
                model.opsets.setdefault(entry.domain, entry.version)
        _through(model, lambda proto: inline_local_functions(proto, convert_version=True), "inlined")
        del model.header.functions[:]
    return names


def _through(model: Model, tool: Callable[[onnx.ModelProto], onnx.ModelProto], task: str) -> None:
    # Both tools run shape inference, which stale shapes would stop or mislead.
    kept = set(model.graph.outputs)
    for node in all_nodes(model.graph):
        for tensor in node.outputs:
            if not node.domain and tensor not in kept:
                tensor.shape = None
    declared = [tensor.shape for tensor in model.graph.outputs]
    try:
        result = from_proto(tool(to_proto(model)))
    except Error:
        raise
    except Exception as error:  # onnx's C++ raises many unrelated classes
        reason = " ".join(str(error).split()).rpartition("failed: ")[2][:400]
        raise ModelError(f"The model cannot be {task}: {reason}", "Export it at a newer opset.") from error
    for output, shape in zip(result.graph.outputs, declared, strict=True):
        if isinstance(output, Variable):
            output.shape = shape
    model.graph, model.opsets = result.graph, result.opsets
    model.names |= result.names


def _respell_resize(model: Model, node: Node, version: int) -> None:
    """Before opset 11 the sampling rule was implicit, and the converter does not write it out."""
    build = Builder.at(model, node)
    if len(node.inputs) > 1:
        scales = node.inputs[1]
    else:
        by_side = [1, 1, node.attrs.get("height_scale", 1), node.attrs.get("width_scale", 1)]
        scales = build.const(node.attrs.get("scales", by_side), np.float32)
    region = Variable("") if version >= 13 else build.const([], np.float32)
    mode = "nearest" if node.attrs.get("mode", "nearest") == "nearest" else "linear"
    node.op, node.inputs = "Resize", [node.inputs[0], region, scales]
    node.attrs = {"mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
