"""Choose the magnitude at which an activation saturates in INT8, from a histogram of its magnitudes."""

import numpy as np

from trtbuild.graph import Array

_BINS = 2048
_LEVELS = 128
_PERCENTILE = 99.999
_KEPT_BY_ENTROPY = 99.9
_FEAR_OF_CUTS = 4
_MOST_VALUES = 1 << 20


class Histogram:
    def __init__(self, largest: float) -> None:
        self.largest = largest
        self.counts: Array = np.zeros(_BINS)

    def add(self, values: Array) -> None:
        """Zeros are left out: INT8 holds them exactly, and after a Relu they would drown the rest."""
        sizes = np.abs(values.ravel()[:: (values.size // _MOST_VALUES) | 1])
        sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
        bins = np.minimum(sizes / self.largest * _BINS, _BINS - 1).astype(np.intp)
        self.counts += np.bincount(bins, minlength=_BINS)

    def threshold(self, method: str) -> float:
        if method == "minmax" or not self.counts.any():
            return self.largest
        if method == "percentile":
            return self.largest * self._bins_holding(_PERCENTILE) / _BINS
        return (
            self.largest
            * (self._closest_in_entropy() if method == "entropy" else self._least_error())
            / _BINS
        )

    def _least_error(self) -> int:
        """What is cut off counts several times, since other samples will go further."""
        centres = np.arange(_BINS) + 0.5

        def error(bins: int) -> float:
            rounding = self.counts[:bins].sum() * (bins / _LEVELS) ** 2 / 12
            return float(rounding + _FEAR_OF_CUTS * self.counts[bins:] @ (centres[bins:] - bins) ** 2)

        return min(range(_BINS, _BINS // 4, -16), key=error)

    def _bins_holding(self, percent: float) -> int:
        return int(np.searchsorted(np.cumsum(self.counts), self.counts.sum() * percent / 100)) + 1

    def _closest_in_entropy(self) -> int:
        """Bounded below, since on a spiky histogram the divergence is least where nearly all is cut off."""
        fewest = max(_LEVELS, self._bins_holding(_KEPT_BY_ENTROPY))
        return min(range(_BINS, fewest - 1, -8), key=self._divergence)

    def _divergence(self, bins: int) -> float:
        inside = self.counts[:bins]
        clipped = inside.copy()
        clipped[-1] += self.counts[bins:].sum()
        used = clipped > 0
        level = (np.arange(bins) * _LEVELS // bins)[used]
        merged = np.bincount(level, inside[used])[level] / np.bincount(level)[level]
        real, coarse = clipped[used] / clipped.sum(), np.maximum(merged, 1e-4) / max(merged.sum(), 1e-4)
        return float(np.sum(real * np.log(real / coarse)))
