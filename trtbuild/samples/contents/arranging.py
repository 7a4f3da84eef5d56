"""Bring drawn values into the order or the form that an input needs, within its range."""

import numpy as np

from trtbuild.graph import Array
from trtbuild.samples.contents.kinds import Kind


def arranged(values: Array, kind: Kind, extent: int, low: float, high: float, strictly: bool = True) -> Array:
    """Not `strictly`, it keeps only what every model of the kind needs, so some will refuse the result."""
    if not values.size or kind in (Kind.CLASSES, Kind.ROWS):
        return values
    rows = np.array(values, np.float64 if values.dtype.kind not in "iu" else None, ndmin=1)
    if kind.is_of_matrices:
        rows = _invertible((rows + rows.swapaxes(-1, -2)) / 2 if kind is Kind.DEFINITE else rows, low, high)
        if kind is Kind.MATRICES and not strictly:
            rows = np.roll(rows, 1, -2)  # now it needs pivoting
    elif kind is Kind.LENGTHS:
        rows = _lengths(rows.ravel(), min(extent, int(high)), strictly)
    elif kind is Kind.COUNTS:
        rows = _adding_up(rows.astype(np.int64), extent)
    elif kind is Kind.SEGMENTS:
        rows = np.sort(rows, None) if strictly else rows
    else:
        rows.sort(-1)
        if kind is not Kind.SORTED:
            rows[..., -1] = min(extent, high) if kind is Kind.BOUNDARIES else rows[..., -1]
            rows[..., 0] = 0
    return np.asarray(np.clip(rows, low, high) if kind is not Kind.SORTED else rows, values.dtype).reshape(
        values.shape
    )


def _lengths(drawn: Array, longest: int, strictly: bool) -> Array:
    """One is as long as can be: a packed sequence is padded back to its longest."""
    if strictly:
        lengths = np.sort(drawn + (longest - drawn) // 2)[::-1]
        lengths[0] = longest
    else:
        lengths = drawn
        lengths[-1], lengths[0] = longest, max(longest // 3, 1)
    return lengths


def _adding_up(weights: Array, total: int) -> Array:
    """None is 0, if the total allows."""
    least = int(total >= weights.shape[-1])
    shares = np.cumsum(np.maximum(weights, 0) + 1, -1)
    ends = shares * (total - least * weights.shape[-1]) // shares[..., -1:]
    return np.asarray(np.diff(ends, axis=-1, prepend=0) + least)


def _invertible(drawn: Array, low: float, high: float) -> Array:
    """A diagonal that outweighs the rest of its row. Symmetry would hide a transposition."""
    rest, peak = min(max(0.0, low), high), max(high, low, key=abs)
    shares = (drawn - low) / ((high - low) or 1)
    diagonal = peak + (rest - peak) * shares / 4
    others = rest + (drawn - rest) / (2 * drawn.shape[-1])
    return np.where(np.eye(drawn.shape[-2], drawn.shape[-1]) > 0, diagonal, others)
