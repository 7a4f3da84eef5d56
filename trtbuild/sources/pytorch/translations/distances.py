"""Distances between the rows of matrices."""

import math

import torch

from trtbuild.sources.pytorch.translations.kit import Tensor, are_fixed, table
from trtbuild.sources.pytorch.translations.segments import repeat_interleave

_FEW_ROWS = 25
_ALWAYS_PRODUCT = 1


def _norm(differences: Tensor, p: float) -> Tensor:
    sizes = differences.abs()
    if p == 0:
        return (sizes != 0).to(sizes.dtype).sum(-1)
    if p == 2:
        return (differences * differences).sum(-1).sqrt()
    return sizes.amax(-1) if p == math.inf else sizes.sum(-1) if p == 1 else (sizes**p).sum(-1) ** (1 / p)


def cdist(x1: Tensor, x2: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    """PyTorch takes a product for many rows, which needs far less memory."""
    is_many = any(are_fixed(x.shape[-2]) and x.shape[-2] > _FEW_ROWS for x in (x1, x2))
    if p == 2 and (compute_mode == _ALWAYS_PRODUCT or (is_many and not compute_mode)):
        squares = (x1 * x1).sum(-1, keepdim=True) + (x2 * x2).sum(-1).unsqueeze(-2)
        return (squares - 2 * (x1 @ x2.mT)).clamp(min=0).sqrt()
    return _norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p)


def within(x: Tensor, p: float = 2) -> Tensor:
    """The pairs above the diagonal, row by row."""
    count = x.shape[0]
    pairs, partners = count * (count - 1) // 2, count - 1 - torch.arange(count)
    first = repeat_interleave(partners, output_size=pairs)
    second = torch.arange(pairs) + count - partners.cumsum(0).index_select(0, first)
    return _norm(x.index_select(0, first) - x.index_select(0, second), p)


DECOMPOSITIONS = table({"cdist _cdist_forward": cdist, "_pdist_forward": within})
