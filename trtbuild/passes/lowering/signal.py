"""Fourier transforms, as products with matrices of sines and cosines."""

import numpy as np

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, Size, Term

_LONGEST = 8192  # the two matrices then take 512 MiB


def _waves(site: Site, rows: Size, columns: Size, length: Size) -> tuple[Term, Term]:
    if isinstance(length, int) and length > _LONGEST:
        raise DeclinedError(f"a transform of {length:,} points is too long for a matrix; the limit is 8,192")
    # Whole turns are removed in integers, where that is exact.
    steps = site.arange(rows).unsqueeze(1) * site.arange(columns) % length
    angle = steps.to(FLOAT) * (2 * np.pi / site.term(length, FLOAT))
    return angle.op("Cos"), angle.op("Sin")


def _parts(site: Site, x: Term, axis: int) -> tuple[Term, Term | None]:
    if (count := site.fixed(-1)) not in (1, 2):
        raise DeclinedError("its last axis must have a fixed size of 1 (real) or 2 (complex)")
    return x.take(0, axis), x.take(1, axis) if count == 2 else None


def _transform(real: Term, imaginary: Term | None, cosines: Term, sines: Term) -> tuple[Term, Term]:
    """(real + i imaginary) @ (cosines + i sines)"""
    first, second = real.op("MatMul", cosines), real.op("MatMul", sines)
    if imaginary is None:
        return first, second
    return first - imaginary.op("MatMul", sines), second + imaginary.op("MatMul", cosines)


def _joined(real: Term, imaginary: Term) -> Term:
    return real.trailing(1).op("Concat", imaginary.trailing(1), axis=-1)


def dft(site: Site) -> Results:
    """written as products with matrices of sines and cosines"""
    default = -2 if site.context.model.opset >= 20 else site.attrs.get("axis", 1)
    rank, axis = site.rank(), site.axis(int(site.constant(2).item()) if site.has(2) else default)
    inverse, onesided = site.attrs.get("inverse"), site.attrs.get("onesided")
    order = list(range(rank))
    order[axis], order[-2] = order[-2], order[axis]
    real, imaginary = _parts(site, site.input().to(FLOAT).transpose(*order), rank - 1)
    given = site.size(axis)
    length = site.entry(1) if site.has(1) else 2 * (given - 1) if inverse and onesided else given
    bins = length // 2 + 1 if onesided else length
    cosines, sines = _waves(site, given, length if inverse else bins, length)
    at = site.arange(given).unsqueeze(1)
    # Values beyond the transform's length count for nothing, and a one-sided bin stands for two.
    weights = (at < (bins if inverse else length)).to(FLOAT)
    if inverse:
        weights = weights / site.term(length, FLOAT)
    if inverse and onesided:
        weights = weights.where((at * 2 % length).equals(0), weights * 2)
    real, imaginary = _transform(
        real, imaginary, cosines * weights, sines * (weights if inverse else -weights)
    )
    result = real.trailing(1) if inverse and onesided else _joined(real, imaginary)
    return result.transpose(*order).to(site.dtype())


def stft(site: Site) -> Results:
    """its frames are gathered, and multiplied by matrices of sines and cosines"""
    step, total = site.entry(1), site.size(1)
    length = site.entry(3) if site.has(3) else site.size(0, 2) if site.has(2) else total
    positions = (site.arange((total - length) // step + 1) * step).unsqueeze(1) + site.arange(length)
    x = site.input().to(FLOAT)
    real, imaginary = (x, None) if site.rank() == 2 else _parts(site, x, 2)
    bins = length // 2 + 1 if site.attrs.get("onesided", 1) else length
    cosines, sines = _waves(site, length, bins, length)
    if site.has(2):
        window = site.input(2).to(FLOAT).unsqueeze(1)
        cosines, sines = cosines * window, sines * window
    imaginary = None if imaginary is None else imaginary.take(positions, 1)
    return _joined(*_transform(real.take(positions, 1), imaginary, cosines, -sines)).to(site.dtype())
