"""Quantization that ONNX Runtime lacks, as float arithmetic: FP4, and TensorRT's own operators."""

import ml_dtypes
import numpy as np

from trtbuild import graph, shapes
from trtbuild.graph import Array, Builder, Constant, Model, Node, Tensor
from trtbuild.graph.opset import raise_opset

_FP4, _FP8, _FP32 = np.dtype(ml_dtypes.float4_e2m1fn), np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(np.float32)
_CASTS_TO_FP8 = 19
_LARGEST_FP4 = np.float32(6)


def dequantized(node: Node) -> Array | None:
    """The result of a DequantizeLinear of constants, in its own type, if its zero point is zero."""
    constants = [x for x in node.inputs if isinstance(x, Constant)]
    if len(constants) < len(node.inputs) or node.attrs.keys() - {"axis", "block_size"}:
        return None
    steps, scales, *zeros = (constant.values for constant in constants)
    if scales.dtype.kind != "f" or any(zero.astype(_FP32).any() for zero in zeros):
        return None
    axis, spread = node.attrs.get("axis", 1), scales.astype(_FP32)
    if block := node.attrs.get("block_size"):
        spread = spread.take(np.arange(steps.shape[axis]) // block, axis)
    elif scales.size > 1:
        spread = np.expand_dims(spread, [each for each in range(steps.ndim) if each != axis % steps.ndim])
    return np.asarray((steps.astype(_FP32) * spread).astype(scales.dtype))


def simulate(model: Model) -> bool:
    """Whether there was anything to write out."""
    nodes = list(graph.all_nodes(model.graph))
    is_fp4 = (isinstance(x, Constant) and x.dtype == _FP4 for node in nodes for x in node.inputs)
    asks_fp4 = (node.attrs.get("output_dtype") == graph.onnx_type(_FP4) for node in nodes if node.attrs)
    if not (any(node.domain == "trt" and node.op in _OWN for node in nodes) or any(is_fp4) or any(asks_fp4)):
        return False
    raise_opset(model, _CASTS_TO_FP8)
    analysis = shapes.infer(model)
    for node in list(graph.all_nodes(model.graph)):
        edit, made = Builder.at(model, node), [analysis.dtype(y) for y in node.outputs]
        if node.domain == "trt" and node.op in _OWN:
            edit.replace(node, *_OWN[node.op](edit, node, analysis))
        elif node.is_op("QuantizeLinear") and made[0] == _FP4:
            edit.replace(
                node,
                _to_fp4(
                    edit, edit.op("Div", edit.cast(node.inputs[0], _FP32), _scales(edit, node, analysis))
                ),
            )
        elif node.is_op("DequantizeLinear") and analysis.dtype(node.inputs[0]) == _FP4:
            steps = node.inputs[0]
            steps = edit.const(steps.values, _FP32) if isinstance(steps, Constant) else steps
            edit.replace(
                node, edit.cast(edit.op("Mul", steps, _scales(edit, node, analysis)), made[0] or _FP32)
            )
    for y in (y for node in graph.all_nodes(model.graph) for y in node.outputs if y.dtype == _FP4):
        y.dtype = _FP32
    graph.tidy(model)
    return True


def _scales(edit: Builder, node: Node, analysis: shapes.Analysis) -> Tensor:
    """In FP32, and shaped to broadcast against the data."""
    scales, axis = edit.cast(node.inputs[1], _FP32), node.attrs.get("axis", 1)
    if block := node.attrs.get("block_size"):
        return _for_each(edit, scales, axis, block)
    rank = analysis.rank(node.inputs[0]) or 1
    return (
        edit.op("Reshape", scales, [-1] + [1] * (rank - 1 - axis % rank))
        if analysis.rank(node.inputs[1])
        else scales
    )


def _for_each(edit: Builder, of_blocks: Tensor, axis: int, block: int) -> Tensor:
    places = edit.op("Range", 0, edit.op("Mul", edit.dims(of_blocks, axis), block), 1)
    return edit.op("Gather", of_blocks, edit.op("Div", places, block), axis=axis)


def _to_fp4(edit: Builder, x: Tensor) -> Tensor:
    """Its steps are 0.5 up to 2, 1 up to 4, and then 2. Halves go to the even one."""
    size = edit.op("Abs", x)
    step = edit.op("Where", edit.op("Less", size, np.float32(4)), np.float32(1), np.float32(2))
    step = edit.op("Where", edit.op("Less", size, np.float32(2)), np.float32(0.5), step)
    return edit.op(
        "Clip", edit.op("Mul", edit.op("Round", edit.op("Div", x, step)), step), -_LARGEST_FP4, _LARGEST_FP4
    )


def _dynamic_fp4(edit: Builder, node: Node, analysis: shapes.Analysis) -> list[Tensor]:
    """A block's scale is its largest value over 6, held in FP8 as a multiple of the tensor's scale."""
    x, overall = (edit.cast(each, _FP32) for each in node.inputs)
    block, axis = node.attrs["block_size"], node.attrs.get("axis", -1) % (analysis.rank(node.inputs[0]) or 1)
    sizes = edit.op("Shape", x)
    split = edit.vector(
        edit.op("Slice", sizes, [0], [axis]), -1, block, edit.op("Slice", sizes, [axis + 1], [1 << 30])
    )
    largest = edit.over_axes(
        "ReduceMax", edit.op("Abs", edit.op("Reshape", x, split)), [axis + 1], keepdims=0
    )
    scales = edit.cast(edit.op("Div", largest, edit.op("Mul", overall, _LARGEST_FP4)), _FP8)
    each = _for_each(edit, edit.op("Mul", edit.cast(scales, _FP32), overall), axis, block)
    return [_to_fp4(edit, edit.op("Div", x, edit.op("Max", each, np.finfo(_FP32).tiny))), scales]


def _standard_fp8(edit: Builder, node: Node, analysis: shapes.Analysis) -> list[Tensor]:
    x, scale = edit.cast(node.inputs[0], _FP32), _scales(edit, node, analysis)
    if "Dequantize" in node.op:
        return [edit.cast(edit.op("Mul", x, scale), analysis.dtype(node.outputs[0]) or _FP32)]
    return [edit.cast(edit.op("Div", x, scale), _FP8)]


_OWN = {
    "TRT_FP4DynamicQuantize": _dynamic_fp4,
    "TRT_FP8QuantizeLinear": _standard_fp8,
    "TRT_FP8DequantizeLinear": _standard_fp8,
}
