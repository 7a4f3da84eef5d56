"""float64, which TensorRT lacks, becomes float32 throughout."""

import numpy as np
import onnx

from trtbuild.graph import Constant, DType, Node, Tensor, all_constants, all_graphs, all_nodes, redirect
from trtbuild.passes.lowering.double_sizes import keep_double_sizes
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.terms import FLOAT

_DOUBLE = np.dtype(np.float64)
_STANDARD = ("", "ai.onnx.ml")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "stash_type", "softmax_precision")


def note_retyped(context: Context, name: str, old: DType, new: DType, remark: str = "") -> None:
    """Report that an input or output of the model has another type than in the source."""
    kind = "input" if any(tensor.name == name for tensor in context.model.graph.inputs) else "output"
    context.warn(f"The {kind} '{name}' is {new.name}, since TensorRT cannot make it {old.name}{remark}.")
    context.notes.setdefault("retyped", {}).setdefault(name, {"from": old.name})["to"] = new.name


def narrow_doubles(context: Context) -> None:
    graph = context.model.graph
    constants = [constant for constant in all_constants(graph) if constant.dtype == _DOUBLE]
    makers = [
        node
        for node in all_nodes(graph)
        if node.attrs and node.domain in _STANDARD and _double_attributes(node)
    ]
    inputs = [tensor for tensor in graph.inputs if _is_double(context, tensor)]
    if not (constants or makers or inputs):
        return
    for node in context.nodes("BitCast"):
        if any(_is_double(context, tensor) for tensor in (*node.inputs, *node.outputs)):
            context.declined(node, "it needs the very bits of a float64, which TensorRT lacks")
            return
    changes = len(context.changes)
    keep_double_sizes(context)
    if len(context.changes) > changes:  # the next round sees what float64 is left
        return
    for tensor in (*inputs, *graph.outputs):
        if _is_double(context, tensor):
            note_retyped(context, tensor.name, _DOUBLE, FLOAT)
    narrowed = {constant: _narrowed(constant) for constant in constants}
    for old, new in narrowed.items():
        redirect(old, new)
    for node in makers:
        for name in _double_attributes(node):
            value = node.attrs[name]
            node.attrs[name] = _narrowed(value) if isinstance(value, Constant) else onnx.TensorProto.FLOAT
    for each in all_graphs(graph):
        each.outputs = [narrowed.get(t, t) if isinstance(t, Constant) else t for t in each.outputs]
        for variable in (*each.inputs, *(output for node in each.nodes for output in node.outputs)):
            if variable.dtype is not None and variable.dtype == _DOUBLE:
                variable.dtype = FLOAT
    context.warn(
        "float64 is computed in float32: about 7 significant digits, magnitudes from 1.2e-38 to 3.4e38, "
        "and whole numbers exact within ±16,777,216 (2^24)."
    )
    context.changed([*(t.name for t in (*inputs, *constants)), *makers], "TensorRT has no float64")


def _is_double(context: Context, tensor: Tensor) -> bool:
    # Not `in`: numpy takes None to mean float64.
    return any(d is not None and d == _DOUBLE for d in (tensor.dtype, context.shapes.dtype(tensor)))


def _double_attributes(node: Node) -> list[str]:
    return [
        name
        for name, value in node.attrs.items()
        if (isinstance(value, Constant) and value.dtype == _DOUBLE)
        or (name in _TYPE_ATTRIBUTES and value == onnx.TensorProto.DOUBLE)
    ]


def _narrowed(constant: Constant) -> Constant:
    values, most = constant.values, np.finfo(FLOAT).max
    # A huge finite number, such as a mask's, stays finite.
    return Constant(constant.name, np.where(np.isinf(values), values, values.clip(-most, most)).astype(FLOAT))
