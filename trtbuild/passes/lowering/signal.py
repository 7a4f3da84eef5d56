"""Fourier transforms, as products with matrices of sines and cosines. A long one takes two short ones."""

import math

import numpy as np

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, Size, Term

_WIDEST = 2048  # of a matrix; its sines and cosines then take 32 MiB
_LONGEST = _WIDEST**2 // 2

_Pair = tuple[Term, Term]  # the real and the imaginary part


def _turned(site: Site, steps: Term, length: Size, sign: int) -> _Pair:
    """exp(sign 2 pi i steps / length). Whole turns are removed in integers, where that is exact."""
    angle = (steps % length).to(FLOAT) * (sign * 2 * np.pi / site.term(length, FLOAT))
    return angle.op("Cos"), angle.op("Sin")


def _waves(site: Site, rows: Size, columns: Size, length: Size, sign: int) -> _Pair:
    return _turned(site, site.arange(rows).unsqueeze(1) * site.arange(columns), length, sign)


def _parts(site: Site, x: Term, axis: int) -> tuple[Term, Term | None]:
    if (count := site.fixed(-1)) not in (1, 2):
        raise DeclinedError("its last axis must have a fixed size of 1 (real) or 2 (complex)")
    return x.take(0, axis), x.take(1, axis) if count == 2 else None


def _times(real: Term, imaginary: Term | None, factor: _Pair, op: str = "MatMul") -> _Pair:
    first, second = real.op(op, factor[0]), real.op(op, factor[1])
    if imaginary is None:
        return first, second
    return first - imaginary.op(op, factor[1]), second + imaginary.op(op, factor[0])


def _joined(real: Term, imaginary: Term) -> Term:
    return real.trailing(1).op("Concat", imaginary.trailing(1), axis=-1)


def _factor(length: int) -> int:
    return next(each for each in range(math.isqrt(length), 0, -1) if length % each == 0)


def _in_two_steps(site: Site, rows: _Pair, length: int, sign: int) -> _Pair:
    """Cooley and Tukey's transform of rows of at most `length` values, which are laid out as matrices."""
    short = _factor(length)
    long = length // short

    def flipped(pair: _Pair) -> _Pair:
        return pair[0].transpose(0, 2, 1), pair[1].transpose(0, 2, 1)

    real, imaginary = (x.pad(2, 1, 0, length - x.dims(1)).reshape(0, short, long) for x in rows)
    half_way = _times(*flipped((real, imaginary)), _waves(site, short, short, short, sign))
    half_way = _times(*half_way, _waves(site, long, short, length, sign), "Mul")
    real, imaginary = flipped(_times(*flipped(half_way), _waves(site, long, long, long, sign)))
    return real.reshape(0, length), imaginary.reshape(0, length)


def _by_convolving(site: Site, rows: _Pair, length: Size, most: int, sign: int) -> _Pair:
    """Bluestein's transform, for a length that is free or has no good factors. It gives `most` values."""
    size = 1 << (2 * most - 1).bit_length()

    def chirp(places: Term, sign: int) -> _Pair:
        return _turned(site, places * places, length * 2, sign)

    places = site.arange(size).unsqueeze(0)
    signal = _in_two_steps(site, _times(*rows, chirp(site.arange(rows[0].dims(1)), sign), "Mul"), size, -1)
    response = _in_two_steps(site, chirp(places.at_most(size - places), -sign), size, -1)
    real, imaginary = (
        x.slice(1, 0, most) / size for x in _in_two_steps(site, _times(*signal, response, "Mul"), size, 1)
    )
    return _times(real, imaginary, chirp(site.arange(most), sign), "Mul")


def _transform(
    site: Site, x: tuple[Term, Term | None], weights: Term, count: Size, length: Size, most: int, sign: int
) -> _Pair:
    """The first `count` bins over the last axis of `x * weights`. `most` bounds `length`, or is 0."""
    real, imaginary = x
    if most <= _WIDEST:
        cosines, sines = _waves(site, weights.dims(0), count, length, sign)
        return _times(real, imaginary, (cosines * weights.unsqueeze(1), sines * weights.unsqueeze(1)))
    if most > _LONGEST:
        raise DeclinedError(f"a transform of {most:,} points is too long; the limit is {_LONGEST:,}")
    shape = real.shape().slice(0, 0, -1).op("Concat", site.term(count).unsqueeze(0), axis=0)
    imaginary = real.like(0).op("Expand", real.shape()) if imaginary is None else imaginary
    real, imaginary = (
        (part * weights).op("Flatten", axis=-1).slice(1, 0, length) for part in (real, imaginary)
    )
    if isinstance(length, int) and length // _factor(length) <= _WIDEST:
        bins = _in_two_steps(site, (real, imaginary), length, sign)
    else:
        bins = _by_convolving(site, (real, imaginary), length, most, sign)
    real, imaginary = (part.slice(1, 0, count).op("Reshape", shape) for part in bins)
    return real, imaginary


def _most(site: Site, length: Size, axis: int, is_halved: bool) -> int:
    """A bound on a transform's length, from the size of its result. 0 if there is none."""
    if isinstance(length, int):
        return length
    shape = site.context.shapes.shape(site.node.outputs[0])
    size = None if shape is None else shape[axis]
    high = None if size is None else site.context.shapes.bounds(size)[1]
    return 0 if high is None else 2 * high - 1 if is_halved else high


def dft(site: Site) -> Results:
    """written as products with matrices of sines and cosines"""
    default = -2 if site.context.model.opset >= 20 else site.attrs.get("axis", 1)
    rank, axis = site.rank(), site.axis(int(site.constant(2).item()) if site.has(2) else default)
    inverse, onesided = site.attrs.get("inverse"), site.attrs.get("onesided")
    order = list(range(rank))
    order[axis], order[-2] = order[-2], order[axis]
    x = _parts(site, site.input().to(FLOAT).transpose(*order), rank - 1)
    given = site.size(axis)
    length = site.entry(1) if site.has(1) else 2 * (given - 1) if inverse and onesided else given
    bins = length // 2 + 1 if onesided else length
    at = site.arange(given)
    # Values beyond the transform's length count for nothing, and a one-sided bin stands for two.
    weights = (at < (bins if inverse else length)).to(FLOAT)
    if inverse:
        weights = weights / site.term(length, FLOAT)
    if inverse and onesided:
        weights = weights.where((at * 2 % length).equals(0), weights * 2)
    most = _most(site, length, axis, bool(onesided and not inverse))
    real, imaginary = _transform(
        site, x, weights, length if inverse else bins, length, most, 1 if inverse else -1
    )
    result = real.trailing(1) if inverse and onesided else _joined(real, imaginary)
    return result.transpose(*order).to(site.dtype())


def stft(site: Site) -> Results:
    """its frames are gathered, and multiplied by matrices of sines and cosines"""
    step, total, onesided = site.entry(1), site.size(1), bool(site.attrs.get("onesided", 1))
    length = site.entry(3) if site.has(3) else site.size(0, 2) if site.has(2) else total
    positions = (site.arange((total - length) // step + 1) * step).unsqueeze(1) + site.arange(length)
    x = site.input().to(FLOAT)
    real, imaginary = (x, None) if site.rank() == 2 else _parts(site, x, 2)
    frames = real.take(positions, 1), None if imaginary is None else imaginary.take(positions, 1)
    window = site.input(2).to(FLOAT) if site.has(2) else site.term(1, FLOAT).expand(length)
    bins, most = length // 2 + 1 if onesided else length, _most(site, length, 2, onesided)
    return _joined(*_transform(site, frames, window, bins, length, most, -1)).to(site.dtype())
