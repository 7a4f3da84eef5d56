"""Window functions. ONNX's Hamming window has other coefficients, and the exporter ignores `periodic`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from trtbuild.sources.pytorch.translations.kit import Size, Tensor, number, table


def _turns(length: Size, periodic: bool) -> Tensor:
    """Each sample's place in the window, from 0 to 1. A lone sample is the middle."""
    span = number(length if periodic else length - 1)
    return (torch.arange(length) / span).where(number(length) > 1, 0.5)


def _cosines(weights: Sequence[float], length: Size, periodic: bool, dtype: Any) -> Tensor:
    angles = 2 * math.pi * _turns(length, periodic)
    window: Tensor = sum(weight * (k * angles).cos() for k, weight in enumerate(weights))
    return window.to(dtype or torch.float32)


def hann(window_length: Size, periodic: bool = True, *, dtype: Any = None, **_: Any) -> Tensor:
    return _cosines((0.5, -0.5), window_length, periodic, dtype)


def hamming(
    window_length: Size,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: Any = None,
    **_: Any,
) -> Tensor:
    return _cosines((alpha, -beta), window_length, periodic, dtype).where(number(window_length) > 1, 1)


def blackman(window_length: Size, periodic: bool = True, *, dtype: Any = None, **_: Any) -> Tensor:
    return _cosines((0.42, -0.5, 0.08), window_length, periodic, dtype)


def bartlett(window_length: Size, periodic: bool = True, *, dtype: Any = None, **_: Any) -> Tensor:
    return (1 - (2 * _turns(window_length, periodic) - 1).abs()).to(dtype or torch.float32)


def kaiser(
    window_length: Size, periodic: bool = True, beta: float = 12.0, *, dtype: Any = None, **_: Any
) -> Tensor:
    heights = (1 - (2 * _turns(window_length, periodic) - 1) ** 2).clamp(min=0).sqrt()
    return ((beta * heights).i0() / number(beta).i0()).to(dtype or torch.float32)


BY_NAME: dict[str, Callable[..., Tensor]] = {
    f"{window.__name__}_window": window for window in (hann, hamming, blackman, bartlett, kaiser)
}
DECOMPOSITIONS = table(
    {
        f"{name} {name}.periodic {name}.periodic_alpha {name}.periodic_alpha_beta {name}.beta": window
        for name, window in BY_NAME.items()
    }
)
