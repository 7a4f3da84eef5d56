"""Normalizations and losses, in the forms that the exporter gets wrong."""

from typing import Any

import torch

from trtbuild.sources.pytorch.translations.kit import Tensor, aten, number, places, table, trailing

_MEAN, _SUM = 1, 2


def batch_norm(*args: Any) -> Any:
    """The exporter takes the running statistics even where the batch's own are asked for."""
    *_, training, _momentum, _epsilon = args
    pytorchs = torch._decomp.decomposition_table[aten._native_batch_norm_legit_functional.default]
    return pytorchs(*args) if training else NotImplemented


def cross_entropy(
    scores: Tensor,
    target: Tensor,
    weight: Tensor = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    """ONNX's operator knows neither probabilities as targets nor label smoothing."""
    if not target.is_floating_point() and not label_smoothing:
        return NotImplemented
    axis = min(1, scores.ndim - 1)
    classes = scores.shape[axis]
    weights = trailing(scores.new_ones(classes) if weight is None else weight, scores.ndim - 1 - axis)
    if target.is_floating_point():
        counted = shares = torch.ones_like(scores.sum(axis))
    else:
        counted = (target != ignore_index).to(scores.dtype)
        target = (target.unsqueeze(axis) == places(classes, scores, axis)).to(scores.dtype)
        shares = (target * weights).sum(axis) * counted
    smoothed = target * (1 - label_smoothing) + label_smoothing / number(classes, scores.dtype)
    losses = -(scores.log_softmax(axis) * smoothed * weights).sum(axis) * counted
    return (
        losses.sum() / shares.sum() if reduction == _MEAN else losses.sum() if reduction == _SUM else losses
    )


DECOMPOSITIONS = table(
    {"_native_batch_norm_legit_functional": batch_norm, "cross_entropy_loss": cross_entropy}
)
