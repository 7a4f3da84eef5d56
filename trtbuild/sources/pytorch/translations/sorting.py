"""Stable sorts, order statistics and sorted searches. ONNX's TopK keeps equal values in their order."""

import math
from functools import partial

import torch

from trtbuild.sources.pytorch.translations.kit import (
    Size,
    Tensor,
    as_vector_if_scalar,
    aten,
    number,
    own,
    table,
)

Pair = tuple[Tensor, Tensor]


def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Pair:
    values, indices = aten.sort.default(x.to(torch.int32) if x.dtype == torch.bool else x, dim, descending)
    return values.to(x.dtype), indices


def _kept(dim: int, keepdim: bool, values: Tensor, indices: Tensor) -> Pair:
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def kth_value(x: Tensor, k: Size, dim: int = -1, keepdim: bool = False) -> Pair:
    indices = _nan_last(x).topk(k, dim, largest=False)[1].select(dim, -1).unsqueeze(dim)
    return _kept(dim, keepdim, x.gather(dim, indices), indices)


def _nan_last(x: Tensor) -> Tensor:
    return x.masked_fill(x.isnan(), math.inf) if x.is_floating_point() else x


def _count_numbers(x: Tensor, dim: int) -> Tensor:
    return (x == x).sum(dim, keepdim=True)


def median(x: Tensor, dim: int, keepdim: bool = False, *, skips_nan: bool) -> Pair:
    """The lower of the two middle values."""
    count = _count_numbers(x, dim)
    indices = sort(_nan_last(x), dim)[1].gather(dim, (count - 1).clamp(min=0) // 2)
    if x.is_floating_point() and not skips_nan:
        indices = indices.where(count == x.shape[dim], x.isnan().float().argmax(dim, keepdim=True))
    return _kept(dim, keepdim, x.gather(dim, indices), indices)


def median_of_all(x: Tensor, *, skips_nan: bool) -> Tensor:
    return median(x.reshape(-1), 0, skips_nan=skips_nan)[0]


def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    """The least of the commonest values, and its last place."""
    values, indices = sort(x.movedim(dim, -1))
    ends = search(values, values, right=True)
    last = ends.gather(-1, (ends - search(values, values)).float().argmax(-1, keepdim=True)) - 1
    return _kept(dim, keepdim, *(each.gather(-1, last).movedim(-1, dim) for each in (values, indices)))


def quantile(
    x: Tensor,
    q: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    skips_nan: bool,
) -> Tensor:
    q = q if torch.is_tensor(q) else number(q, x.dtype)
    rows = x.reshape(-1) if dim is None or not x.ndim else x.movedim(dim, -1)
    ordered, count = sort(_nan_last(rows))[0], _count_numbers(rows, -1)
    ranks = q.reshape(-1) * (count - 1).clamp(min=0)
    low, high = (ordered.gather(-1, each.long()) for each in (ranks.floor(), ranks.ceil()))
    if interpolation in ("linear", "midpoint"):
        result = low + (high - low) * (ranks - ranks.floor() if interpolation == "linear" else 0.5)
    else:
        result = {"lower": low, "higher": high, "nearest": ordered.gather(-1, ranks.round().long())}[
            interpolation
        ]
    result = result.where(count > 0 if skips_nan else count == rows.shape[-1], math.nan).movedim(-1, 0)
    for axis in (range(x.ndim) if dim is None or not x.ndim else [dim % x.ndim]) if keepdim else ():
        result = result.unsqueeze(axis + 1)
    return result if q.ndim else result.squeeze(0)


def search(
    ordered: Tensor,
    values: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor = None,
) -> Tensor:
    dtype = torch.result_type(ordered, values)
    values = values.to(dtype) if torch.is_tensor(values) else number(values, dtype)
    ordered = (ordered if sorter is None else ordered.gather(-1, sorter)).to(dtype)
    is_right = int(right or side == "right")
    found = own("SearchSorted", ordered, values, shape=values.shape, dtype=torch.int64, right=is_right)
    return found.to(torch.int32) if out_int32 else found


DECOMPOSITIONS = table(
    {
        "sort sort.stable": as_vector_if_scalar(sort),
        "kthvalue": as_vector_if_scalar(kth_value),
        "median": partial(median_of_all, skips_nan=False),
        "median.dim": as_vector_if_scalar(partial(median, skips_nan=False)),
        "nanmedian": partial(median_of_all, skips_nan=True),
        "nanmedian.dim": as_vector_if_scalar(partial(median, skips_nan=True)),
        "mode": as_vector_if_scalar(mode),
        "quantile quantile.scalar": partial(quantile, skips_nan=False),
        "nanquantile nanquantile.scalar": partial(quantile, skips_nan=True),
        "searchsorted.Tensor searchsorted.Scalar": search,
        "bucketize.Tensor bucketize.Scalar": lambda values, bounds, **how: search(bounds, values, **how),
    }
)
