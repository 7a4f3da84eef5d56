"""Elementwise operators and reductions that the exporter lacks, or gets wrong at zeros and infinities."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from trtbuild.sources.pytorch.translations.kit import Tensor, number, table


def real(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.float()


def is_negative(x: Tensor) -> Tensor:
    """Also of -0, whose reciprocal tells."""
    return (x < 0) | (1 / x < 0) if x.is_floating_point() else x < 0


def copysign(x: Tensor, sign: Any) -> Tensor:
    size = real(x).abs()
    return (-size).where(is_negative(sign if torch.is_tensor(sign) else number(sign)), size)


def atan2(y: Tensor, x: Tensor) -> Tensor:
    y, x = real(y), real(x)
    acute = (y / x).abs().masked_fill(y.abs() == x.abs(), 1).masked_fill(y == 0, 0).atan()
    return copysign((math.pi - acute).where(is_negative(x), acute), y)


def _skipping_nan(choose: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    return choose(a.where(a == a, b), b.where(b == b, a))


def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithm may be off by one, which the mantissa then shows."""
    is_plain = x.isfinite() & (x != 0)
    exponent = x.abs().where(is_plain, 0.5).log2().floor() + 1
    half = (exponent / 2).floor()  # in two steps, since 2**exponent may overflow
    mantissa = x * 2**-half * 2 ** (half - exponent)
    shift = (is_plain & (mantissa.abs() >= 1)).to(x.dtype) - (is_plain & (mantissa.abs() < 0.5)).to(x.dtype)
    return mantissa * 2**-shift, (exponent + shift).to(torch.int32)


def product(x: Tensor, dims: Sequence[int] | None, *, output_dtype: Any = None) -> Tensor:
    for dim in sorted(range(x.ndim) if dims is None else dims, reverse=True):
        x = x.prod(dim)
    return x


def extremes(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    dims = list(range(x.ndim)) if dim is None else [dim]
    return (x.amin(dims, keepdim), x.amax(dims, keepdim)) if x.ndim else (x, x)


def _over_all_axes(op: Any, x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor:
    return NotImplemented if dim else op(x, list(range(x.ndim)), keepdim) if x.ndim else x


DECOMPOSITIONS = table(
    {
        "signbit prims::signbit": is_negative,
        "copysign.Tensor copysign.Scalar": copysign,
        "atan2 prims::atan2": atan2,
        "fmax": partial(_skipping_nan, torch.maximum),
        "fmin": partial(_skipping_nan, torch.minimum),
        "hypot": lambda a, b: (a * a + b * b).sqrt(),
        "frexp.Tensor": frexp,
        "_neg_view": torch.neg,
        "prims::prod": product,
        "amax": partial(_over_all_axes, torch.amax),
        "amin": partial(_over_all_axes, torch.amin),
        "aminmax": extremes,
    }
)
