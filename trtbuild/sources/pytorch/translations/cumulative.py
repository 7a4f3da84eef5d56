"""Running products, extremes and sums of exponentials."""

from functools import partial
from typing import Any

import torch

from trtbuild.sources.pytorch.translations.kit import Tensor, as_vector_if_scalar, own, places, table


def running(combine: str, x: Tensor, dim: int) -> Tensor:
    return own("Running", x, axis=dim % x.ndim, combine=combine)


def product(x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    return running("Mul", x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64)), dim)


def extremes(x: Tensor, dim: int, *, combine: str) -> tuple[Tensor, Tensor]:
    """Of equal values, PyTorch points at the last."""
    numbers = x.to(torch.int32) if x.dtype == torch.bool else x
    values = running(combine, numbers, dim)
    is_record = (values == numbers) | x.isnan() if x.is_floating_point() else values == numbers
    records = places(x.shape[dim], x, dim).to(torch.int32).where(is_record, 0)
    return values.to(x.dtype), running("Max", records, dim).long()


DECOMPOSITIONS = table(
    {
        "cumprod": as_vector_if_scalar(product),
        "cummax": as_vector_if_scalar(partial(extremes, combine="Max")),
        "cummin": as_vector_if_scalar(partial(extremes, combine="Min")),
        "logcumsumexp": as_vector_if_scalar(partial(running, "LogAddExp")),
    }
)
