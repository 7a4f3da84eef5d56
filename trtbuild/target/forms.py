"""Which nodes a backend refuses, as far as that is known without asking it.

`instead_of_parser` stands in where no builder can start. It errs towards refusing, since a needless exact
rewrite costs less than a build that fails on another machine.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtbuild import graph
from trtbuild.graph import Constant, Model, Node
from trtbuild.ops import QDQ, REDUCTIONS
from trtbuild.target import gaps, misreadings
from trtbuild.target.description import Target
from trtbuild.target.form import Form
from trtbuild.target.refusal import DATA_DEPENDENT, NO_PLUGIN, NOT_IMPLEMENTED, Cause, Refusal

if TYPE_CHECKING:
    from trtbuild.shapes import Analysis


_ATTRIBUTE_VALUES: dict[str, dict[str, tuple[object, ...]]] = {
    "BatchNormalization": {"training_mode": (0,)},
    "GlobalLpPool": {"p": (1, 2)},
    "LSTM": {"input_forget": (0,)},
    "LpNormalization": {"p": (2, 1)},
    "LpPool": {"p": (1, 2)},
    "Resize": {
        "antialias": (0,),
        "keep_aspect_ratio_policy": ("stretch",),
        "coordinate_transformation_mode": (*Target.resize_transforms, "tf_half_pixel_for_nn"),
    },
}
_ONLY_RANK = {"Gemm": 2, "GridSample": 4, "LRN": 4}


def lacks_type(target: Target, dtype: graph.DType | None) -> bool:
    return dtype is not None and graph.type_name(dtype) not in target.types


def missing_type(target: Target, node: Node, analysis: Analysis) -> str | None:
    for tensor in (*node.inputs, *node.outputs):
        if tensor.name and lacks_type(target, dtype := analysis.dtype(tensor)):
            return f"TensorRT has no {graph.type_name(dtype)} type"
        if tensor.name and (analysis.rank(tensor) or 0) > target.most_axes:
            return f"a tensor has {analysis.rank(tensor)} axes, and TensorRT allows {target.most_axes}"
    return None


def beyond_parser(target: Target, model: Model, analysis: Analysis) -> dict[Node, Refusal]:
    """Nodes that parse, and then fail in the builder or are built as something else."""
    found = {}
    for node in graph.all_nodes(model.graph):
        if node.is_op("NonMaxSuppression") and not target.has_data_dependent_sizes:
            found[node] = DATA_DEPENDENT
        elif node.is_op("Attention") and len(set(node.inputs[:3])) < len(node.inputs[:3]):
            found[node] = Refusal(
                "TensorRT's builder can crash when one tensor is more than one of query, key and value"
            )
        elif node.is_op("TopK") and (k := _k(node, analysis)) > target.largest_k:
            found[node] = Refusal(f"K is {k}, and TensorRT allows {target.largest_k}", Cause.LARGE_K)
        elif node.is_op("Cast") and gaps.uint8_cast.test(Form(target, node, model.opset, lambda: analysis)):
            found[node] = Refusal(f"TensorRT {gaps.uint8_cast.effect}")
    return found | misreadings.misread(target, model, analysis)


def _k(node: Node, analysis: Analysis) -> int:
    k = analysis.constant(node.inputs[1]) if len(node.inputs) > 1 else None
    return int(k.item()) if k is not None and k.size == 1 else 0


def instead_of_parser(target: Target, model: Model, analysis: Analysis) -> dict[Node, Refusal]:
    operators, outputs = target.operators, set(model.graph.outputs)
    found = {}
    for node in graph.all_nodes(model.graph):
        form = Form(target, node, model.opset, lambda: analysis)
        if node.op not in operators:
            found[node] = NO_PLUGIN if node.domain else NOT_IMPLEMENTED
        elif reason := (
            missing_type(target, node, analysis)
            or _wrong_type(target, node, analysis, outputs)
            or _wrong_form(target, node)
            or _wrong_sizes(form)
        ):
            found[node] = Refusal(reason)
        elif gap := gaps.found(form, silent=False):
            found[node] = Refusal(f"TensorRT {gap.effect}")
        elif _has_computed_axes(form):
            found[node] = Refusal("its axes must be a constant", Cause.WANTS_CONSTANT)
    return found


def _has_computed_axes(form: Form) -> bool:
    match form.node.op:
        case "Slice":
            return not form.target.takes_computed_slice_axes and form.is_computed(3)
        case "Squeeze" | "Unsqueeze":
            return not form.target.takes_computed_squeeze_axes and form.is_computed(1)
    return (form.node.op in REDUCTIONS or form.node.op == "CumSum") and form.is_computed(1)


def _wrong_sizes(form: Form) -> str | None:
    op, attrs, rank = form.node.op, form.attrs, form.rank()
    if rank is None:
        return None
    if op in ("ArgMax", "ArgMin", "Hardmax", "Softmax") and rank == 1:
        return "TensorRT needs two axes here"
    if rank != _ONLY_RANK.get(op, rank) or (op.endswith("Pool") and "kernel_shape" in attrs and rank > 5):
        return f"TensorRT does not run it on {rank} axes"
    if op == "LpPool" and rank == 3:
        return "TensorRT does not run it on 3 axes"
    if op == "LRN" and attrs.get("size") not in range(1, 16, 2):
        return "TensorRT allows only an odd window of at most 15"
    if op == "EyeLike" and not all(isinstance(size, int) for size in form.shape() or ()):
        return "TensorRT needs fixed sizes here"
    if op in ("AveragePool", "LpPool", "MaxPool") and any(
        pad >= size for pad, size in zip(attrs.get("pads", ()), attrs["kernel_shape"] * 2, strict=False)
    ):
        return "TensorRT allows no padding as long as the window"
    return None


def _wrong_type(target: Target, node: Node, analysis: Analysis, outputs: set[graph.Tensor]) -> str | None:
    read = [dtype for t in node.inputs if t.name and (dtype := analysis.dtype(t)) is not None]
    if any(t.name and t not in outputs and analysis.dtype(t) == "uint8" for t in node.outputs) or (
        "uint8" in read and node.op not in ("Cast", "Identity", "Shape")
    ):
        return "TensorRT allows uint8 only where an input or output is cast"
    if not read:
        return None
    kind = read[0].kind
    refused = (node.op in target.takes_only_floats and kind in "iub") or (
        node.op in target.takes_no_booleans and kind == "b"
    )
    refused |= node.op == "Clip" and read[0] == "int8"
    refused |= node.op == "Range" and read[0].itemsize == 2
    refused |= node.op == "Mod" and kind == "f" and not node.attrs.get("fmod")
    if refused or (node.op == "DequantizeLinear" and read[0] == "int32"):
        return f"TensorRT does not run it on {read[0].name}"
    return None


def _wrong_form(target: Target, node: Node) -> str | None:
    if node.op in target.gives_one_output and any(tensor.name for tensor in node.outputs[1:]):
        return "TensorRT gives only its first output"
    if node.op.endswith("Pool") and any(step != 1 for step in node.attrs.get("dilations", ())):
        return "TensorRT has no dilated pooling"
    if node.op.startswith("Scatter") and node.attrs.get("reduction", "none") != "none":
        return "TensorRT has no scatter with a reduction"
    if node.op == "ScatterND" and "reduction" in node.attrs:
        return "TensorRT before 10.9 refuses the attribute 'reduction', whatever its value"
    if (
        node.op == "Dropout"
        and (flag := node.input(2))
        and (not isinstance(flag, Constant) or flag.values.any())
    ):
        return "TensorRT has no training mode"
    if node.op == "Einsum" and any(c == "." or c.isupper() for c in node.attrs.get("equation", "")):
        return "TensorRT allows only lower-case letters in the equation"
    for name, allowed in _ATTRIBUTE_VALUES.get(node.op, {}).items():
        if node.attrs.get(name, allowed[0]) not in allowed:
            return f"TensorRT does not support {name}={node.attrs[name]}"
    if node.op in QDQ and isinstance(zero := node.input(2), Constant) and zero.values.any():
        return "TensorRT allows only a zero point of zero"
    return None
