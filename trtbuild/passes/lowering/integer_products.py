"""Integer and QLinear convolutions and matrix products, as whole numbers in float32.

Scales are applied after the sum, as in integer hardware, so results round to the same step. Each sum
is rounded: that mends kernels that transform their inputs, and keeps the scale out of the weights.
"""

from typing import Any

import numpy as np

from trtbuild.graph import Constant
from trtbuild.passes.lowering.quantize import as_float, dynamic_steps, is_zero, rounded
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, INT32, Term

_EXACT = 1 << 24
_WIDEST_STEP = 255


def centred(site: Site, data: int, zero: int, trailing: int = 0) -> Term:
    """An integer input less its zero point, which, if it is a vector, lies `trailing` axes from the end."""
    x = as_float(site, data)
    return x if is_zero(site, zero) else x - parameter(site, zero, trailing)


def parameter(site: Site, index: int, trailing: int = 0) -> Term:
    value = as_float(site, index)
    if site.context.shapes.rank(site.tensor(index)) != 1:
        return value
    return value.squeeze(0) if site.fixed(0, index) == 1 else value.trailing(trailing)


def requantized(site: Site, steps: Term, zero: int, trailing: int = 0) -> Term:
    dtype = site.dtype(zero) if site.has(zero) else site.dtype()
    return rounded(steps, 0 if is_zero(site, zero) else parameter(site, zero, trailing), dtype)


def _check_range(site: Site, weights: int, summed: slice) -> None:
    tensor = site.tensor(weights)
    shape = tensor.shape if isinstance(tensor, Constant) else site.context.shapes.static(tensor)
    if shape is None or np.prod(shape[summed] or shape) * _WIDEST_STEP**2 > _EXACT:
        site.warn("integer sums are computed in float32: exact within ±16,777,216 (2^24), and rounded beyond")


def _convolve(site: Site, x: Term, weights: int, zero: int) -> Term:
    _check_range(site, weights, slice(1, None))
    attrs: dict[str, Any] = site.attrs | {"channels_last": None}
    return x.op("Conv", centred(site, weights, zero, site.rank(weights) - 1), **attrs).op("Round")


def _multiply(site: Site, a: Term, weights: int, zero: int) -> Term:
    _check_range(site, weights, slice(-2, -1))
    return a.op("MatMul", centred(site, weights, zero)).op("Round")


def conv_integer(site: Site) -> Results:
    """computed on whole numbers in float32"""
    return _convolve(site, centred(site, 0, 2), 1, 3).to(INT32)


def matmul_integer(site: Site) -> Results:
    """computed on whole numbers in float32"""
    return _multiply(site, centred(site, 0, 2, 1), 1, 3).to(INT32)


def qlinear_conv(site: Site) -> Results:
    """computed on whole numbers in float32"""
    x, rank = centred(site, 0, 2), site.rank(3)
    if channels_last := site.attrs.get("channels_last"):
        x = x.transpose(0, rank - 1, *range(1, rank - 1))
    total = _convolve(site, x, 3, 5)
    if site.has(8):
        total = total + as_float(site, 8).trailing(rank - 2)
    steps = total * (parameter(site, 1) * parameter(site, 4, rank - 2) / parameter(site, 6))
    return requantized(site, steps.transpose(0, *range(2, rank), 1) if channels_last else steps, 7)


def qlinear_matmul(site: Site) -> Results:
    """computed on whole numbers in float32"""
    total = _multiply(site, centred(site, 0, 2, 1), 3, 5)
    return requantized(
        site, total * (parameter(site, 1, 1) * parameter(site, 4) / parameter(site, 6, 1)), 7, 1
    )


def qgemm(site: Site) -> Results:
    """computed on whole numbers in float32"""
    a, transposed = centred(site, 0, 2), site.attrs.get("transB", 0)
    _check_range(site, 3, slice(transposed, transposed + 1))
    total = a.op("Gemm", centred(site, 3, 5, transposed), transA=site.attrs.get("transA"), transB=transposed)
    total = total.op("Round")
    if site.has(6):
        total = total + as_float(site, 6)
    scale = parameter(site, 1) * site.attrs.get("alpha", 1.0) * parameter(site, 4)
    return requantized(site, total * (scale / parameter(site, 7)), 8) if site.has(7) else total * scale


def dynamic_quantize_matmul(site: Site) -> Results:
    """computed on whole numbers in float32"""
    steps, scale, zero = dynamic_steps(site.input().to(FLOAT))
    a = (steps.op("Round") + zero).clip(0, 255) - zero
    y = _multiply(site, a, 1, 3) * (scale * parameter(site, 2))
    return y + site.input(4) if site.has(4) else y


def matmul_integer_to_float(site: Site) -> Results:
    """computed on whole numbers in float32"""
    y = _multiply(site, centred(site, 0, 4), 1, 5) * (parameter(site, 2) * parameter(site, 3))
    dtype = site.dtype(3)
    return y.to(dtype) + site.input(6) if site.has(6) else y.to(dtype)


def qattention(site: Site) -> Results:
    """its projection is computed on whole numbers in float32"""
    if site.has(8) or site.used(1) or site.attrs.get("do_rotary"):
        raise DeclinedError("quantized attention with a cache or rotary positions is not covered")
    total = _multiply(site, centred(site, 0, 6), 1, 7) * (parameter(site, 3) * parameter(site, 4))
    packed, width = total.to(site.dtype(2)) + site.input(2), site.size(1, 1) // 3
    parts = [packed.slice(2, width * index, width * (index + 1)) for index in range(3)]
    attrs = {
        name: site.attrs.get(name) for name in ("num_heads", "scale", "mask_filter_value", "unidirectional")
    }
    return site.fused("MultiHeadAttention", [*parts, None, site.optional(5)], 1, **attrs)
