"""Scatters. The exporter takes a mean for a plain write, and needs a source that is as large as the index."""

from collections.abc import Callable
from typing import Any

import torch

from trtbuild.sources.pytorch.translations.kit import Tensor, aten, extreme, number, onnx, table

_IN_ONNX = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}
_SYNONYMS = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}
# Takes a table, updates and ONNX's name of the reduction.
Scatter = Callable[[Tensor, Tensor, str], Tensor]


def _reduced(write: Scatter, x: Tensor, updates: Tensor, reduce: str, include_self: bool) -> Tensor:
    reduce = _SYNONYMS.get(reduce, reduce)
    if x.dtype == torch.bool:
        return _reduced(write, x.to(torch.int32), updates.to(torch.int32), reduce, include_self) != 0
    if include_self and reduce != "mean":
        return write(x, updates, _IN_ONNX[reduce])
    # Ones that are written to one place agree, so only a mean has to add them up.
    ones = torch.ones_like(updates, dtype=torch.int32)
    counts = write(torch.zeros_like(x, dtype=torch.int32), ones, "add" if reduce == "mean" else "none")
    neutral = (
        extreme(x.dtype, greatest=reduce == "amin") if reduce in ("amax", "amin") else int(reduce == "prod")
    )
    result = write(x if include_self else x.masked_fill(counts > 0, neutral), updates, _IN_ONNX[reduce])
    if reduce != "mean":
        return result
    counts = (counts + int(include_self)).clamp(min=1).to(x.dtype)
    return result / counts if x.is_floating_point() else result.div(counts, rounding_mode="floor")


def scatter(
    x: Tensor, dim: int, index: Tensor, src: Any, reduce: str | None = None, *, include_self: bool = True
) -> Tensor:
    if not x.ndim:
        return scatter(x[None], 0, index, src, reduce, include_self=include_self)[0]
    index = index if index.ndim else index[None]
    if not torch.is_tensor(src) or not src.ndim:
        src = (src if torch.is_tensor(src) else number(src, x.dtype)).expand(index.shape)
    for axis, size in enumerate(index.shape):
        if not torch.fx.experimental.symbolic_shapes.statically_known_true(src.shape[axis] == size):
            src = src.narrow(axis, 0, size)

    def write(base: Tensor, updates: Tensor, reduction: str) -> Tensor:
        if reduction == "none":
            return aten.scatter.src(base, dim, index, updates)
        return onnx("ScatterElements", base, index, updates, axis=dim, reduction=reduction)

    return write(x, src, "none") if reduce is None else _reduced(write, x, src, reduce, include_self)


def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    if not x.ndim:
        return index_reduce(x[None], 0, index, source.reshape(-1), reduce, include_self=include_self)[0]
    rows = index.long().reshape(-1, 1)

    def write(base: Tensor, updates: Tensor, reduction: str) -> Tensor:
        return onnx(
            "ScatterND", base, rows, updates, **({} if reduction == "none" else {"reduction": reduction})
        )

    return _reduced(write, x.movedim(dim, 0), source.movedim(dim, 0), reduce, include_self).movedim(0, dim)


def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate).reshape(x.shape)


def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Each chosen place counts those before it, so no size depends on the data."""
    x, mask = torch.broadcast_tensors(x, mask)
    values = torch.cat([source.new_zeros(1), source.reshape(-1)])
    ranks = mask.reshape(-1).to(torch.int32).cumsum(0, dtype=torch.int32).clamp(max=source.numel())
    return values.index_select(0, ranks).reshape(x.shape).where(mask, x)


def _into_view(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def write(x: Tensor, source: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return put(x, view(torch.arange(x.numel()).reshape(x.shape), *args, **kwargs), source)

    return write


DECOMPOSITIONS = table(
    {
        "scatter.src scatter.reduce scatter.value_reduce scatter_reduce.two": scatter,
        "scatter_add": lambda x, dim, index, src: scatter(x, dim, index, src, "sum"),
        "index_reduce": index_reduce,
        "put": put,
        "masked_scatter": masked_scatter,
        "as_strided_scatter": _into_view(aten.as_strided.default),
        "diagonal_scatter": _into_view(aten.diagonal.default),
    }
)
