"""Fourier transforms, as ONNX's DFT and STFT on pairs of reals."""

from collections.abc import Sequence
from typing import Any

import torch

from trtbuild.sources.pytorch.translations.kit import Size, Tensor, aten, number, onnx, table

_UNSCALED, _BY_ROOT, _BY_LENGTH = range(3)


def _pairs(x: Tensor) -> Tensor:
    return torch.view_as_real(x) if x.is_complex() else x[..., None]


def _transform(
    pairs: Tensor, dim: int, length: Size, normalization: int, *, inverse: bool, onesided: bool = False
) -> Tensor:
    """ONNX wants a batch in front, and divides an inverse by its length. From opset 20 the axis is an input,
    so it is always the default one: axis 1 of three."""
    moved = pairs.movedim(dim, -2)
    rows = moved.reshape(-1, *moved.shape[-2:]) if moved.ndim != 3 else moved
    tail = (length, 1) if inverse and onesided else (length // 2 + 1 if onesided else length, 2)
    settings: dict[str, Any] = {
        "inverse": int(inverse),
        "onesided": int(onesided),
        "shape": (rows.shape[0], *tail),
    }
    result = onnx("DFT", rows, number(length, torch.int64), **settings).reshape(*moved.shape[:-2], *tail)
    if pairs.shape[-1] == 1:
        result = _with_real_ends(result, length)
    if power := int(inverse) - normalization / 2:
        result = result * (number(length) ** power).to(result.dtype)
    return result.movedim(-2, dim)


def _with_real_ends(bins: Tensor, length: Size) -> Tensor:
    """A real signal's first and middle bins are real. Noise there would turn a phase of pi into -pi."""
    is_real = torch.arange(bins.shape[-2])[:, None] * 2 % number(length, torch.int64) == 0
    return bins.masked_fill(is_real & (torch.arange(2) == 1), 0)


def from_real(x: Tensor, dim: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    last = dim[-1] % x.ndim
    first = _transform(_pairs(x), last, x.shape[last], normalization, inverse=False, onesided=onesided)
    return from_complex(torch.view_as_complex(first.contiguous()), dim[:-1], normalization, True)


def from_complex(x: Tensor, dim: Sequence[int], normalization: int, forward: bool) -> Tensor:
    pairs = _pairs(x)
    for axis in dim:
        pairs = _transform(pairs, axis % x.ndim, x.shape[axis], normalization, inverse=not forward)
    return torch.view_as_complex(pairs.contiguous())


def to_real(x: Tensor, dim: Sequence[int], normalization: int, last_dim_size: Size) -> Tensor:
    pairs = _pairs(from_complex(x, dim[:-1], normalization, False))
    return _transform(pairs, dim[-1] % x.ndim, last_dim_size, normalization, inverse=True, onesided=True)[
        ..., 0
    ]


def _centred(window: Tensor, win_length: int | None, n_fft: int, dtype: object) -> Tensor:
    window = torch.ones(win_length or n_fft, dtype=dtype) if window is None else window
    spare = n_fft - window.shape[0]
    return torch.constant_pad_nd(window, [spare // 2, spare - spare // 2]) if spare else window


def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    hop, window = hop_length or n_fft // 4, _centred(window, win_length, n_fft, x.dtype.to_real())
    if align_to_window:
        x = torch.constant_pad_nd(x, [(n_fft - (win_length or n_fft)) // 2] * 2)
    signals, is_complex = x if x.ndim == 2 else x[None], x.is_complex() or window.is_complex()
    if is_complex:
        pairs = _pairs(from_complex(signals.unfold(1, n_fft, hop) * window, [2], _UNSCALED, True))
    else:
        halved = onesided is not False
        shape = (signals.shape[0], (x.shape[-1] - n_fft) // hop + 1, n_fft // 2 + 1 if halved else n_fft, 2)
        step, length = number(hop, torch.int64), number(n_fft, torch.int64)
        pairs = onnx(
            "STFT", _pairs(signals), step, window.to(x.dtype), length, shape=shape, onesided=int(halved)
        )
        pairs = _with_real_ends(pairs, n_fft)
    pairs = (pairs * n_fft**-0.5 if normalized else pairs).transpose(1, 2)
    pairs = pairs if x.ndim == 2 else pairs[0]
    gives_complex = is_complex if return_complex is None else return_complex
    return torch.view_as_complex(pairs.contiguous()) if gives_complex else pairs


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    """From [batch, frames, samples]. A frame is cut into hops, and hop k is added k frames later."""
    if frames.is_complex():
        return torch.complex(_overlap_add(frames.real, hop), _overlap_add(frames.imag, hop))
    hops = -(-frames.shape[2] // hop)
    pieces = torch.constant_pad_nd(frames, [0, hops * hop - frames.shape[2]]).unflatten(2, (hops, hop))
    delays = (torch.arange(hops)[:, None] == torch.arange(hops)).to(frames.dtype)[:, None, :, None]
    return aten.convolution(
        pieces.transpose(1, 2), delays, None, [1, 1], [0, 0], [1, 1], True, [0, 0], 1
    ).flatten(1)


def inverse_stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Size = None,
    return_complex: bool = False,
) -> Tensor:
    hop, window = hop_length or n_fft // 4, _centred(window, win_length, n_fft, x.dtype.to_real())
    spectra, scaling = (x if x.ndim == 3 else x[None]).transpose(1, 2), _BY_ROOT if normalized else _BY_LENGTH
    if return_complex:
        frames = from_complex(spectra, [2], scaling, False)
    else:
        frames = to_real(spectra[..., : n_fft // 2 + 1], [2], scaling, n_fft)
    count, start = x.shape[-1], n_fft // 2 if center else 0
    envelope = _overlap_add((window * window).expand(1, count, n_fft), hop)
    signals = _overlap_add(frames * window, hop) / envelope.masked_fill(envelope == 0, 1)
    end = n_fft + hop * (count - 1) - start if length is None else start + length
    signals = torch.constant_pad_nd(signals, [0, 0 if length is None else length])
    signals = signals.index_select(1, torch.arange(start, end))
    return signals if x.ndim == 3 else signals[0]


DECOMPOSITIONS = table(
    {
        "_fft_r2c": from_real,
        "_fft_c2c": from_complex,
        "_fft_c2r": to_real,
        "stft": stft,
        "istft": inverse_stft,
    }
)
