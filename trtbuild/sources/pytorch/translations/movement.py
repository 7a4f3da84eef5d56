"""Operators that only move values, in the forms that the exporter lacks."""

from collections.abc import Sequence

import torch

from trtbuild.sources.pytorch.translations.kit import Size, Tensor, are_fixed, number, table


def roll(x: Tensor, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Tensor:
    """By a number of places that follows a size, as in fftshift."""
    if are_fixed(*shifts):
        return NotImplemented
    if not dims:
        return roll(x.reshape(-1), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = x.index_select(dim, (torch.arange(x.shape[dim]) - shift) % number(x.shape[dim], torch.int64))
    return x


def repeat_each(x: Tensor, repeats: Size, dim: int | None = None, *, output_size: Size = None) -> Tensor:
    """As often as a size says, which the exporter takes for once."""
    if are_fixed(repeats):
        return NotImplemented
    x, dim = (x.reshape(-1), 0) if dim is None else (x, dim % x.ndim)
    return (
        x.unsqueeze(dim + 1).expand(*x.shape[: dim + 1], repeats, *x.shape[dim + 1 :]).flatten(dim, dim + 1)
    )


DECOMPOSITIONS = table({"roll": roll, "repeat_interleave.self_int": repeat_each})
