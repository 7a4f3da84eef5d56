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


DECOMPOSITIONS = table({"roll": roll})
