"""Find the parts of an output that have a scale of their own, such as scores beside boxes in pixels.

One figure over the whole output sees only its largest part. Sums are kept for each slice along each axis, and
for each power of two, over all samples. A wide gap between the scales of those separates two parts.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trtbuild.graph import Array

# A slice of few values has a small scale by chance, so it takes a wider gap to set it apart.
_GAP, _GAP_AMONG_FEW, _MANY_VALUES, _FEWEST_VALUES = 4, 16, 32, 4
_LONGEST_AXIS = 1 << 16
_LARGE, _SMALLEST_BESIDE_LARGE = 32, 1e-3  # for values that are mixed in no fixed order, as under a mask
_EXPONENTS = 320
_CHUNK = 1 << 20
_ROUNDING_NOISE, _IMPROBABLE = 1e-6, 0.05


@dataclass(frozen=True)
class Part:
    """The lengths are those of the reference, the result, and their difference."""

    label: str
    count: int
    wanted: float
    got: float
    distance: float

    @property
    def cosine(self) -> float:
        product = (self.wanted**2 + self.got**2 - self.distance**2) / 2
        return min(1.0, product / (self.wanted * self.got)) if self.got else 0.0

    @property
    def relative(self) -> float:
        return self.distance / max(self.wanted, self.got)


class _Sums:
    """One entry for each slice."""

    def __init__(self, length: int) -> None:
        self.count, self.nonzero, self.wanted, self.got, self.missed = np.zeros((5, length))
        self.low, self.high = np.full(length, np.inf), np.full(length, -np.inf)

    def scale(self, chosen: Array) -> float:
        return math.sqrt(self.wanted[chosen].sum() / self.count[chosen].sum())

    def peak(self, chosen: Array) -> float:
        return float(max(self.high[chosen].max(), -self.low[chosen].min()))

    def groups(self) -> list[Array]:
        """The slices between the gaps, largest first. One that is all zero has no scale."""
        live = np.flatnonzero(self.wanted > 0)
        scales = np.sqrt(self.wanted[live] / self.count[live])
        order = np.argsort(-scales, kind="stable")
        gap = _GAP if live.size and self.count[live].min() >= _MANY_VALUES else _GAP_AMONG_FEW
        return np.split(live[order], np.flatnonzero(scales[order][:-1] >= gap * scales[order][1:]) + 1)

    def part(self, label: str, chosen: Array) -> Part:
        lengths = (math.sqrt(sums[chosen].sum()) for sums in (self.wanted, self.got, self.missed))
        return Part(label, int(self.count[chosen].sum()), *lengths)


class Parts:
    def __init__(self) -> None:
        self._by_axis: dict[tuple[int, int], _Sums] = {}
        self._by_size: _Sums | None = None

    def add(self, wanted: Array, got: Array, missed: Array) -> None:
        """All three are finite, in float64, and of the output's shape."""
        for axis, length in enumerate(wanted.shape):
            if 1 < length <= _LONGEST_AXIS:
                sums = self._by_axis.setdefault((axis, length), _Sums(length))
                blocks = [x.reshape(math.prod(x.shape[:axis]), length, -1) for x in (wanted, got, missed)]
                for total, block in zip((sums.wanted, sums.got, sums.missed), blocks, strict=True):
                    total += np.einsum("aib,aib->i", block, block)
                sums.count += wanted.size // length
                sums.nonzero += np.count_nonzero(blocks[0], axis=(0, 2))
                sums.low = np.minimum(sums.low, blocks[0].min((0, 2)))
                sums.high = np.maximum(sums.high, blocks[0].max((0, 2)))
        if max(wanted.max(), -wanted.min()) >= _LARGE:
            self._by_size = self._by_size or _Sums(_EXPONENTS)
            for start in range(0, wanted.size, _CHUNK):
                _add_by_size(self._by_size, *(x.flat[start : start + _CHUNK] for x in (wanted, got, missed)))

    def found(self) -> list[Part]:
        """Empty for an output of one scale."""
        parts = [
            sums.part(f"{_spelt(chosen)} of axis {axis}", chosen)
            for (axis, _), sums in self._by_axis.items()
            for chosen in _own_scales(sums)
        ]
        if sums := self._by_size:
            parts += [
                sums.part(f"the values below {bound:.3g}", chosen) for bound, chosen in _small_values(sums)
            ]
        return [part for part in parts if part.count >= _FEWEST_VALUES]


def _add_by_size(sums: _Sums, wanted: Array, got: Array, missed: Array) -> None:
    bins = np.clip(np.frexp(wanted)[1] + _EXPONENTS // 2, 0, _EXPONENTS - 1)
    bins[wanted == 0] = 0
    sums.count += np.bincount(bins, minlength=_EXPONENTS)
    for total, values in ((sums.wanted, wanted), (sums.got, got), (sums.missed, missed)):
        total += np.bincount(bins, values * values, _EXPONENTS)


def _small_values(sums: _Sums) -> Iterator[tuple[float, Array]]:
    present = np.flatnonzero(sums.wanted > 0)
    for position in np.flatnonzero(np.diff(present) > math.log2(_GAP_AMONG_FEW)):
        bound, below = 2.0 ** (present[position + 1] - _EXPONENTS // 2 - 1), present[: position + 1]
        if bound >= _LARGE and sums.scale(below) >= _SMALLEST_BESIDE_LARGE:
            yield bound, below


def _own_scales(sums: _Sums) -> list[Array]:
    largest, *others = sums.groups()
    kept = [largest]
    for group in others:
        is_noise = sums.peak(group) <= _ROUNDING_NOISE * min(sums.scale(largest), 1e3)
        is_dead = (
            16 * group.size < sums.count.size and 2 * sums.nonzero[group].sum() < sums.count[group].sum()
        )
        if _both_say_no(sums, kept[-1], group):
            kept[-1] = np.concatenate([kept[-1], group])
        elif not (is_noise or is_dead):
            kept.append(group)
    return kept if len(kept) > 1 else []


def _both_say_no(sums: _Sums, larger: Array, smaller: Array) -> bool:
    """Scores of classes that never occur are on the scale of those that seldom do."""
    are_scores = min(sums.low[larger].min(), sums.low[smaller].min()) >= 0 and sums.peak(larger) <= 1
    seldom = sums.peak(larger) < _IMPROBABLE or 3 * sums.scale(larger) < sums.peak(larger)
    return bool(are_scores and seldom and sums.peak(smaller) < _IMPROBABLE)


def _spelt(indices: Array) -> str:
    ordered = np.sort(indices)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    texts = [str(run[0]) if run.size == 1 else f"{run[0]} to {run[-1]}" for run in runs[:3]]
    return f"{'entry' if indices.size == 1 else 'entries'} {', '.join(texts)}{' and more' * (len(runs) > 3)}"
