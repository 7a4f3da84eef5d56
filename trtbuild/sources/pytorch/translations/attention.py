"""Attention of any rank, and with queries that may see no key. PyTorch gives those zeros."""

import math

import torch

from trtbuild.sources.pytorch.translations.kit import Tensor, aten, number, onnx, table


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    is_usual = query.ndim == key.ndim == value.ndim == 4 and not (isinstance(scale, float) and scale < 0)
    if attn_mask is None and is_usual:
        return NotImplemented
    blind = None
    if is_causal:
        causal = torch.arange(query.shape[-2])[:, None] >= torch.arange(key.shape[-2])
        attn_mask = causal if attn_mask is None else _both(attn_mask, causal)
    if attn_mask is not None:
        blind = _hidden(attn_mask).to(torch.int32).amin(-1, keepdim=True) > 0
        if attn_mask.is_floating_point():
            attn_mask = attn_mask.masked_fill(blind, 0)  # or the softmax would be NaN
    if is_usual:
        result = aten.scaled_dot_product_attention.default(
            query, key, value, attn_mask, dropout_p, scale=scale, enable_gqa=enable_gqa
        )
    else:
        if enable_gqa:
            key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
        factor = number(query.shape[-1], query.dtype).rsqrt() if scale is None else scale
        scores = (query * factor) @ key.transpose(-2, -1)
        if attn_mask is not None:
            is_bias = attn_mask.is_floating_point()
            scores = scores + attn_mask if is_bias else scores.where(attn_mask | blind, -math.inf)
        result = torch.dropout(scores.softmax(-1), dropout_p, dropout_p > 0) @ value
    return result if blind is None else result.masked_fill(blind, 0)


def _both(mask: Tensor, seen: Tensor) -> Tensor:
    return mask.where(seen, -math.inf) if mask.is_floating_point() else mask & seen


def _hidden(mask: Tensor) -> Tensor:
    """IsInf, and no comparison, so that `precision` still knows a huge constant for a mask."""
    return (
        onnx("IsInf", mask.float(), dtype=torch.bool, detect_positive=0)
        if mask.is_floating_point()
        else ~mask
    )


DECOMPOSITIONS = table({"scaled_dot_product_attention": attention})
