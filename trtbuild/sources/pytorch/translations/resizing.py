"""Resizes with antialiasing, and by a scale that is not the ratio of the sizes, which the exporter drops."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from trtbuild.sources.pytorch.translations.kit import Size, Tensor, are_fixed, aten, number, table
from trtbuild.sources.pytorch.translations.pooling import along


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: Tensor) -> Tensor:
    """Keys' kernel with a = -0.5."""
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return near.where(distance < 1, far.where(distance < 2, 0))


def _lanczos(distance: Tensor) -> Tensor:
    return (distance.sinc() * (distance / 3).sinc()).where(distance < 3, 0)


def antialiased(
    kernel: Callable[[Tensor], Tensor],
    x: Tensor,
    sizes: Sequence[Size],
    align_corners: bool,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Tensor:
    if not x.is_floating_point():
        raise NotImplementedError("PyTorch resizes integers in fixed point; convert the image to float first")
    for dim, count, scale in ((-1, sizes[1], scales_w), (-2, sizes[0], scales_h)):
        given, wanted = number(x.shape[dim]), number(count)
        if align_corners:
            step = ((given - 1) / (wanted - 1).clamp(min=1)).where(wanted > 1, 0)
        else:
            step = number(1 / scale) if scale else given / wanted
        step = step.where(given != wanted, 1)
        centres = (torch.arange(count)[:, None] + 0.5) * step
        weights = kernel((torch.arange(x.shape[dim]) + 0.5 - centres).abs() / step.clamp(min=1))
        x = along(x, dim, weights / weights.sum(1, keepdim=True))
    return x


def linear(x: Tensor, sizes: Sequence[Size], align_corners: bool, scales: float | None = None) -> Tensor:
    if scales is None or align_corners:
        return NotImplemented
    return aten.upsample_bilinear2d.vec(x.unsqueeze(2), None, False, [1.0, scales]).squeeze(2)


def _gathered(offset: float, x: Tensor, sizes: Sequence[Size], *scales: float | None) -> Tensor:
    """In float32, as PyTorch's kernels, since the rounding decides which pixel is taken."""
    for axis, count in enumerate(sizes):
        size, scale = x.shape[axis + 2], scales[axis] if axis < len(scales) else None
        step = number(1 / scale) if scale else number(size) / number(count)
        x = x.index_select(
            axis + 2, ((torch.arange(count).float() + offset) * step).long().clamp(max=size - 1)
        )
    return x


def _resize_agrees(size: Size, count: Size, scale: float | None) -> bool:
    """Resize divides by the scale where PyTorch multiplies by its reciprocal."""
    if scale:
        return float(scale).is_integer()
    if not are_fixed(size, count):
        return True
    at = np.arange(count, dtype=np.float32)
    theirs, ours = at * np.float32(size / count), at / np.float32(count / size)
    return bool((theirs.astype(int) == ours.astype(int)).all())


def nearest(x: Tensor, sizes: Sequence[Size], *scales: float | None) -> Tensor:
    if all(map(_resize_agrees, x.shape[2:], sizes, [*scales, None, None, None])):
        return NotImplemented
    return _gathered(0, x, sizes, *scales)


def _by_size_or_scale(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def resize(x: Tensor, sizes: Sequence[Size] | None, scales: Sequence[float] | None) -> Tensor:
        sizes = sizes or [torch.sym_int(a * b) for a, b in zip(x.shape[2:], scales or (), strict=True)]
        return function(x, sizes, *scales or ())

    return resize


DECOMPOSITIONS = table(
    {
        "_upsample_bilinear2d_aa": partial(antialiased, _triangle),
        "_upsample_bicubic2d_aa": partial(antialiased, _cubic),
        "_upsample_lanczos2d_aa": partial(antialiased, _lanczos),
        "upsample_linear1d": linear,
        "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": partial(
            _gathered, 0.5
        ),
        " ".join(f"_upsample_nearest_exact{n}d.vec" for n in "123"): _by_size_or_scale(
            partial(_gathered, 0.5)
        ),
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d": nearest,
        " ".join(f"upsample_nearest{n}d.vec" for n in "123"): _by_size_or_scale(nearest),
    }
)
