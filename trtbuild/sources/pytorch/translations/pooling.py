"""Adaptive pooling for any input size, and the forms of pooling that the exporter gets wrong."""

import math
from collections.abc import Sequence
from functools import partial

import torch

from trtbuild.sources.pytorch.translations.kit import Size, Tensor, are_fixed, aten, table, trailing


def _even_windows(x: Tensor, counts: Sequence[Size]) -> list[int] | None:
    pairs = list(zip(x.shape[-len(counts) :], counts, strict=True))
    is_even = all(are_fixed(size, count) and count and size % count == 0 for size, count in pairs)
    return [size // count for size, count in pairs] if is_even else None


def _spans(size: Size, count: Size) -> tuple[Tensor, Tensor]:
    """Window i reaches from floor(i*size/count) up to ceil((i + 1)*size/count). Both are columns."""
    starts = torch.arange(count)[:, None] * size
    return starts.div(count, rounding_mode="trunc"), (starts + (size + count - 1)).div(
        count, rounding_mode="trunc"
    )


def along(x: Tensor, dim: int, weights: Tensor) -> Tensor:
    """Row i of `weights` makes entry i of a negative axis."""
    weights = weights.to(x.dtype)
    if dim == -2:
        return weights @ x
    return x @ weights.mT if dim == -1 else (x.transpose(dim, -1) @ weights.mT).transpose(dim, -1)


def adaptive_average(x: Tensor, counts: Sequence[Size]) -> Tensor:
    if window := _even_windows(x, counts):
        return (aten.avg_pool2d if len(counts) == 2 else aten.avg_pool3d)(x, window, window)
    real = torch.promote_types(x.dtype, torch.float32)
    for dim, count in enumerate(counts, -len(counts)):
        (first, end), at = _spans(x.shape[dim], count), torch.arange(x.shape[dim])
        x = along(x, dim, ((at >= first) & (at < end)).to(real) / (end - first).to(real))
    return x


def adaptive_max(x: Tensor, counts: Sequence[Size]) -> tuple[Tensor, Tensor]:
    """One axis at a time, from the last, so that the index is that of the first maximum."""
    if window := _even_windows(x, counts):
        pool = aten.max_pool2d_with_indices if len(counts) == 2 else aten.max_pool3d_with_indices
        return tuple(pool(x, window, window))
    indices, stride = torch.zeros_like(x, dtype=torch.int64), 1
    for back, count in enumerate(reversed(counts)):
        dim = x.ndim - 1 - back
        size = x.shape[dim]
        first, end = _spans(size, count)
        members = torch.minimum(first + torch.arange(size // count + 2), end - 1)
        windows = aten.index(x, [*[None] * dim, members])
        x = windows.amax(dim + 1)
        chosen = trailing(first[:, 0], back) + windows.argmax(dim + 1)
        indices, stride = indices.gather(dim, chosen) + chosen * stride, stride * size
    return x, indices


def average(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    axes: int,
) -> Tensor:
    """The exporter ignores `divisor_override`. Zeros are padded here, so that every window is whole."""
    if divisor_override is None:
        return NotImplemented
    kernel, stride, padding = ([*each] * (axes // len(each)) for each in (kernel, stride or kernel, padding))
    pool = aten.avg_pool2d if axes == 2 else aten.avg_pool3d
    counts = pool(x, kernel, stride, padding, ceil_mode).shape[-axes:]
    pads = [size for pad, step in zip(padding[::-1], stride[::-1], strict=True) for size in (pad, pad + step)]
    means = pool(torch.constant_pad_nd(x, pads), kernel, stride)
    return means[(..., *map(slice, counts))] * (math.prod(kernel) / divisor_override)


DECOMPOSITIONS = table(
    {
        "_adaptive_avg_pool2d _adaptive_avg_pool3d": adaptive_average,
        "adaptive_max_pool2d adaptive_max_pool3d": adaptive_max,
        "avg_pool2d": partial(average, axes=2),
        "avg_pool3d": partial(average, axes=3),
    }
)
