"""Runs of rows that are given by their lengths or offsets: embedding bags, segments and repeats."""

import math
from typing import Any

import torch

from trtbuild.sources.pytorch.translations.kit import Size, Tensor, aten, number, table, trailing
from trtbuild.sources.pytorch.translations.scatters import index_reduce, scatter
from trtbuild.sources.pytorch.translations.sorting import search

_BAG_MODES = ("sum", "mean", "max")
_EMPTY_SEGMENT = {"sum": 0, "mean": 0, "prod": 1, "max": -math.inf, "min": math.inf}


def _run_of_each(ends: Tensor, count: Size) -> Tensor:
    """For each of `count` rows, how many of the runs end at or before it."""
    return search(ends, torch.arange(count).expand(*ends.shape[:-1], count), right=True)


def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, None, None, None]:
    """Row 0 of the totals, and the last, take what belongs to no bag. The other results serve gradients."""
    rows = torch.embedding(weight, indices)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    bags = _run_of_each(offsets, indices.shape[0])
    if padding_idx is not None:
        bags = bags.masked_fill(indices == padding_idx % weight.shape[0], 0)
    totals = weight.new_zeros(offsets.shape[0] + 1, weight.shape[1])
    totals = index_reduce(totals, 0, bags, rows, _BAG_MODES[mode], include_self=mode == 0)
    return totals[1:-1] if include_last_offset else totals[1:], None, None, None


def _inner_bag(*args: Any) -> tuple[Tensor, None, None, None]:
    """Here -1 means that there is no padding."""
    return embedding_bag(*(args[:8] if args[8:] == (-1,) else args))


def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor = None,
    indices: Tensor = None,
    offsets: Tensor = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    axis, reduce = axis % data.ndim, reduce.removeprefix("a")
    if offsets is None:
        offsets = torch.constant_pad_nd(lengths.cumsum(-1), [1, 0])
    inner = data.ndim - 1 - axis
    runs = trailing(_run_of_each(offsets, data.shape[axis]), inner).expand(data.shape)
    shape = [*data.shape[:axis], offsets.shape[-1] + 1, *data.shape[axis + 1 :]]
    totals = data.new_full(shape, _EMPTY_SEGMENT[reduce] if initial is None else initial)
    totals = scatter(totals, axis, runs, data, "sum" if reduce == "mean" else reduce)
    totals = aten.slice(totals, axis, 1, -1)
    if reduce != "mean":
        return totals
    counts = trailing(offsets[..., 1:] - offsets[..., :-1], inner)
    return totals / (counts if initial is None else counts.clamp(min=1))


def repeat_interleave(repeats: Tensor, *, output_size: Size = None) -> Tensor:
    if output_size is None:
        return NotImplemented
    runs = _run_of_each(repeats.cumsum(0), output_size)
    return runs.clamp(max=repeats.shape[0] - 1).to(repeats.dtype)


def first_nonzero(x: Tensor, *, size: Size, fill_value: int = -1) -> Tensor:
    """A run ends at each entry that is not zero."""
    flat = _run_of_each((x != 0).reshape(-1).cumsum(0), size)
    strides = [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]
    columns = [
        flat // number(step, flat.dtype) % number(n, flat.dtype)
        for step, n in zip(strides, x.shape, strict=True)
    ]
    return torch.stack(columns, 1).where(flat[:, None] < x.numel(), fill_value)


DECOMPOSITIONS = table(
    {
        "embedding_bag embedding_bag.padding_idx": embedding_bag,
        "_embedding_bag _embedding_bag_forward_only": _inner_bag,
        "nonzero_static": first_nonzero,
        "segment_reduce": segment_reduce,
        "repeat_interleave.Tensor": repeat_interleave,
    }
)
