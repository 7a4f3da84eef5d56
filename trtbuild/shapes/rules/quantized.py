"""Quantization, and the operators that work on quantized tensors."""

import ml_dtypes
import numpy as np

from trtbuild.shapes.facts import Fact, Sizes
from trtbuild.shapes.reading import expect, position
from trtbuild.shapes.rules.elementwise import element_type
from trtbuild.shapes.rules.layers import matrix_product
from trtbuild.shapes.rules.windows import conv
from trtbuild.shapes.site import Result, Rule, RuleSite, replaced
from trtbuild.shapes.symbolic.expr import ceil_div, product

_SCALES = "get another number of channels than it has scales"


def _require_scales(s: RuleSite) -> None:
    shape, scales = s.fact(0).shape, s.fact(1).shape
    if scales is None or (shape is None and product(scales) != 1):
        s.run.give_up(s.fact(1 if scales is None else 0).culprit or s.node)
        return
    s.has_count(2, product(scales))
    if not shape or product(scales) == 1:
        return
    axis, block = s.axis(len(shape), 1), s.integer("block_size", 0)
    expect(block >= 0)
    if block:
        s.has_shape(1, replaced(shape, axis, ceil_div(shape[axis], block)), _SCALES)
        s.has_shape(2, scales)
    else:
        s.has_count(1, shape[axis], 1, fault=_SCALES)


def quantize(s: RuleSite) -> Fact:
    _require_scales(s)
    dtype = s.fact(2).dtype if s.has(2) else element_type(s.integer("output_dtype", 0) or 2)
    return Fact(dtype, s.fact(0).shape)


def dequantize(s: RuleSite) -> Fact:
    _require_scales(s)
    asked = s.integer("output_dtype", 0)
    return Fact(element_type(asked) if asked else s.fact(1).dtype, s.fact(0).shape)


def scaled_product(s: RuleSite, right: int, by_row: tuple[int, ...], by_column: tuple[int, ...]) -> Sizes:
    """`by_row` and `by_column` are the inputs that hold the scales and zero points of each operand."""
    a, b = s.shape(0), s.shape(right)
    result = matrix_product(s, a, b)
    rows, columns = a[-2] if len(a) > 1 else 1, b[-1] if len(b) > 1 else 1
    for indices, count, matrix in ((by_row, rows, (*a[:-1], 1)), (by_column, columns, (*b[:-2], 1, columns))):
        for index in filter(s.has, indices):
            if len(s.shape(index)) > 1:
                s.stretches_to(s.shape(index), matrix)
            else:
                s.has_count(index, count, 1, fault=_SCALES)
    for index in filter(s.has, by_row):
        s.doubt_unless(
            s.algebra.equal(product(s.shape(index)), 1),
            "may get a scale for each row, which not every runtime takes",
        )
    return result


def linear_matmul(s: RuleSite) -> Sizes:
    s.single(6, 7)
    return scaled_product(s, 3, (1, 2), (4, 5))


def integer_conv(s: RuleSite) -> Sizes:
    shape = conv(s, bias=None)
    s.single(2)
    s.has_count(3, shape[1], 1, fault=_SCALES)
    if s.has(3):
        s.doubt_unless(
            s.algebra.equal(product(s.shape(3)), 1),
            "may get a zero point for each channel, which not every runtime takes",
        )
    return shape


def linear_conv(s: RuleSite) -> Sizes:
    shape = conv(s, weights=3, bias=8)
    s.single(1, 2, 6, 7)
    for index in (4, 5):
        s.has_count(index, shape[1], 1, fault=_SCALES)
    return shape


def dynamic_fp4(s: RuleSite) -> Result:
    shape = s.shape(0)
    axis = position(s.integer("axis", -1), len(shape))
    blocks = replaced(shape, axis, s.divide(shape[axis], s.positive("block_size")))
    return [Fact(np.dtype(ml_dtypes.float4_e2m1fn), shape), Fact(np.dtype(ml_dtypes.float8_e4m3fn), blocks)]


RULES: dict[str, Rule] = {
    "trt.TRT_FP4DynamicQuantize": dynamic_fp4,
    "trt.TRT_FP8QuantizeLinear": lambda s: Fact(np.dtype(ml_dtypes.float8_e4m3fn), s.fact(0).shape),
    "trt.TRT_FP8DequantizeLinear": lambda s: Fact(s.fact(1).dtype, s.fact(0).shape),
    "ConvInteger": integer_conv,
    "DequantizeLinear": dequantize,
    "DynamicQuantizeLinear": lambda s: [Fact(np.dtype(np.uint8), s.fact(0).shape), (), ()],
    "MatMulInteger": lambda s: scaled_product(s, 1, (2,), (3,)),
    "QLinearConv": linear_conv,
    "QLinearMatMul": linear_matmul,
    "QuantizeLinear": quantize,
}
