"""Adaptive average pooling for any input size. PyTorch's own export holds only for the example's size."""

from typing import Any

import torch
from onnx import TensorProto
from onnxscript import opset18

op: Any = opset18  # its operators take Python numbers too, which its annotations do not say


def _adaptive_average(image: Any, output_size: Any) -> Any:
    sides = list(image.shape)[-2:]
    pairs = list(zip(sides, output_size, strict=True))
    if len(image.shape) == 4 and all(type(a) is type(b) is int and a % b == 0 for a, b in pairs):
        window = [side // count for side, count in pairs]
        return op.AveragePool(image, kernel_shape=window, strides=window)
    rows, columns = (_weights(image, axis, output_size[axis]) for axis in (-2, -1))
    return op.MatMul(op.MatMul(rows, image), op.Transpose(columns, perm=[1, 0]))


def _weights(image: Any, axis: int, count: Any) -> Any:
    """Row i averages the entries from floor(i*size/count) up to ceil((i + 1)*size/count)."""
    zero, one = op.Constant(value_int=0), op.Constant(value_int=1)
    size = op.Gather(op.Shape(image), op.Constant(value_int=len(image.shape) + axis))
    count = op.Constant(value_int=count) if isinstance(count, int) else op.Squeeze(count)
    starts = op.Unsqueeze(op.Mul(op.Range(zero, count, one), size), [1])
    first = op.Div(starts, count)
    end = op.Div(op.Add(op.Add(starts, size), op.Sub(count, one)), count)
    places = op.Range(zero, size, one)
    inside = op.And(op.GreaterOrEqual(places, first), op.Less(places, end))
    real = TensorProto.DOUBLE if image.dtype == TensorProto.DOUBLE else TensorProto.FLOAT
    return op.CastLike(op.Div(op.Cast(inside, to=real), op.Cast(op.Sub(end, first), to=real)), image)


TRANSLATIONS = {torch.ops.aten._adaptive_avg_pool2d.default: _adaptive_average}
