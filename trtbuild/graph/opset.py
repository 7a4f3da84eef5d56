"""Raise a model's opset, and inline its local functions, through onnx's own tools."""

import graphlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import onnx

from trtbuild.errors import Error, ModelError
from trtbuild.graph.editing import Builder
from trtbuild.graph.exporting import to_proto
from trtbuild.graph.importing import from_proto
from trtbuild.graph.ir import Model, Node, Variable
from trtbuild.graph.walk import all_nodes, tidy

_ASIDE = "trtbuild.aside"  # the version converter steps over other domains
MOST_INLINED_NODES = 500_000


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

        _check_inlined_size(model)
        for function in model.header.functions:
            for entry in function.opset_import:
                model.opsets.setdefault(entry.domain, entry.version)
        _through(model, lambda proto: inline_local_functions(proto, convert_version=True), "inlined")
        del model.header.functions[:]
    return names


def _check_inlined_size(model: Model) -> None:
    """Functions that each call the next twice double the graph at every level."""
    calls = {
        (each.domain, each.name, each.overload): list(_calls(each.node)) for each in model.header.functions
    }
    sizes: dict[tuple[str, str, str], int] = {}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            sizes[key] = sum(sizes[called] for called in calls[key]) if key in calls else 1
    except graphlib.CycleError as cycle:
        raise ModelError(
            f"The model's function '{cycle.args[1][0][1]}' calls itself, which ONNX forbids.",
            "Export the model again, with a Loop in place of the recursion.",
        ) from None
    used = [
        (node.domain, node.op, node.extras.overload if node.extras else "") for node in all_nodes(model.graph)
    ]
    inlined = {key: sizes[key] for key in used if key in calls}
    if sum(inlined.get(key, 0) for key in used) > MOST_INLINED_NODES:
        raise ModelError(
            f"The model's functions would inline to more than the limit of {MOST_INLINED_NODES:,} nodes. "
            f"The largest is '{max(inlined, key=inlined.__getitem__)[1]}'.",
            "Export the repeated part as a Loop, or build a part of the model with model.outputs.",
        )


def _calls(nodes: Iterable[onnx.NodeProto]) -> Iterator[tuple[str, str, str]]:
    for node in nodes:
        yield node.domain, node.op_type, node.overload
        for attribute in node.attribute:
            yield from _calls(attribute.g.node)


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
