"""Choose a tensor's smoothing and range by the error that they cause at the outputs of its layers.

Smoothing moves a channel's size from the activations, which share one scale, into the weights (Xiao and
others' SmoothQuant). Its strength is tried for each tensor, since the best one differs from layer to layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtbuild.graph import Array
from trtbuild.precision.formats import Format

_STRENGTHS = (0.3, 0.45, 0.6, 0.75, 0.9)
_CUTS = (0.85, 0.7, 0.55, 0.42, 0.3)
_MOST_ROWS, _MOST_OUTPUTS = 384, 192
_WIDEST_SPREAD = 256  # between the factors of two channels
_WORTH_IT = 0.9  # of the error without it


@dataclass(frozen=True)
class Reader:
    """Some vectors that a layer multiplies, and its weights, [inputs, outputs]. Channels are outermost."""

    rows: Array
    matrix: Array


def spread(factors: Array, inputs: int) -> Array:
    """From each channel to each of a layer's inputs."""
    return np.repeat(factors, inputs // len(factors))


def choose(
    readers: Sequence[Reader], peaks: Array, form: Format, *, smooths: bool
) -> tuple[float, Array | None]:
    """The range, and the factor for each channel. `peaks` are their largest values."""
    small = [_thinned(reader) for reader in readers]
    exact = [reader.rows @ reader.matrix for reader in small]

    def error(factors: Array, most: float) -> float:
        total, step = 0.0, most / form.highest
        for reader, wanted in zip(small, exact, strict=True):
            each = spread(factors, len(reader.matrix))
            matrix = reader.matrix / each[:, None]
            scales = form.scales_for(np.abs(matrix).max(0))
            got = form.rounded(reader.rows * (each / step)) @ (
                form.rounded(matrix / scales) * (scales * step)
            )
            total += float(np.square(got - wanted).sum() / max(np.square(wanted).sum(), 1e-30))
        return total

    plain = np.ones_like(peaks)
    best, least = plain, error(plain, float(peaks.max()))
    tried = [(error(f, float((peaks * f).max())), f) for f in (_factors(readers, peaks) if smooths else ())]
    if tried and min(each for each, _ in tried) < _WORTH_IT * least:
        least, best = min(tried, key=lambda each: each[0])
    most = whole = float((peaks * best).max())
    for cut in _CUTS:
        if (found := error(best, whole * cut)) >= least:
            break
        most, least = whole * cut, found
    return most, None if best is plain else best


def _thinned(reader: Reader) -> Reader:
    """The rows with the largest values stay, since those are what a shorter range costs."""
    rows, order = reader.rows, np.argsort(-np.abs(reader.rows).max(1), kind="stable")
    rows = rows[order[:: -(-len(rows) // _MOST_ROWS)]]
    return Reader(
        rows, np.ascontiguousarray(reader.matrix[:, :: -(-reader.matrix.shape[1] // _MOST_OUTPUTS)])
    )


def _factors(readers: Sequence[Reader], peaks: Array) -> list[Array]:
    """The largest value stays as it is, so that no 16-bit range is exceeded."""
    sizes = np.max([np.abs(reader.matrix).reshape(len(peaks), -1).max(1) for reader in readers], 0)
    if not sizes.any():
        return []
    peaks, sizes = (np.maximum(each, 1e-4 * each.max()) for each in (peaks, sizes))
    options = []
    for strength in _STRENGTHS:
        factors = sizes ** (1 - strength) / peaks**strength
        factors = np.minimum(factors, factors.min() * _WIDEST_SPREAD)
        options.append(
            (factors * (peaks.max() / (peaks * factors).max())).astype(np.float16).astype(np.float32)
        )
    return options
