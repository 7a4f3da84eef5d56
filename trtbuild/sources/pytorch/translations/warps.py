"""Affine grids of any size, and the sampling of volumes, which ONNX has only from opset 20."""

import itertools
from collections.abc import Sequence

import torch

from trtbuild.sources.pytorch.translations.kit import Size, Tensor, aten, number, table, trailing

_NEAREST = 1
_ZEROS, _REFLECTION = 0, 2


def affine_grid(theta: Tensor, size: Sequence[Size], align_corners: bool) -> Tensor:
    sides = size[:1:-1]  # x comes first, and belongs to the last axis
    columns = theta[(slice(None), *[None] * len(sides))]
    grid = columns[..., -1]
    for axis, count in enumerate(sides):
        length = number(count, theta.dtype)
        steps = (2 * torch.arange(count).to(theta.dtype) + 1 - length) / (length - int(align_corners)).clamp(
            min=1
        )
        grid = grid + columns[..., axis] * trailing(steps, axis + 1)
    return grid


def _pixels(coordinates: Tensor, size: Size, padding: int, align_corners: bool) -> Tensor:
    length = number(size, coordinates.dtype)
    span, start = (length - 1, 0.0) if align_corners else (length, -0.5)
    at = (coordinates + 1) / 2 * span
    if padding == _REFLECTION:
        at = span - (at.abs() % (2 * span).clamp(min=1) - span).abs()
    at = at + start
    return at if padding == _ZEROS else at.clamp(min=0).minimum(length - 1)


def sample_volume(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    sides, values, choices = x.shape[2:], x.flatten(2), []
    for axis, size in enumerate(sides):
        at = _pixels(grid[..., 2 - axis].flatten(1)[:, None], size, padding, align_corners)
        low = at.round() if mode == _NEAREST else at.floor()
        corners = (
            [(low, torch.ones_like(at))] if mode == _NEAREST else [(low, low + 1 - at), (low + 1, at - low)]
        )
        choices.append([(c.long().clamp(0, size - 1), w.where((c >= 0) & (c < size), 0)) for c, w in corners])
    total = 0
    for (d, by_depth), (h, by_height), (w, by_width) in itertools.product(*choices):
        flat = ((d * sides[1] + h) * sides[2] + w).expand(-1, x.shape[1], -1)
        total = total + values.gather(2, flat) * (by_depth * by_height * by_width)
    return aten.reshape(total, [*x.shape[:2], *grid.shape[1:4]])


DECOMPOSITIONS = table(
    {
        "affine_grid_generator": affine_grid,
        "grid_sampler": lambda x, *rest: sample_volume(x, *rest) if x.ndim == 5 else NotImplemented,
        "grid_sampler_3d": sample_volume,
    }
)
