"""The gamma, error and modified Bessel functions, as series and quadratures that are good to about 1e-5."""

import math
from collections.abc import Callable
from typing import Any

import torch

from trtbuild.sources.pytorch.translations.elementwise import real
from trtbuild.sources.pytorch.translations.kit import Tensor, table

_SHIFT = 6  # from this far up, three or four terms of an asymptotic series suffice
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)  # B2, B4, ...
_NODES = 64
_NEGLIGIBLE = 20  # the exponent at which an integrand is cut off


def _steps_up(x: Tensor) -> Tensor:
    return x[..., None] + torch.arange(_SHIFT).to(x.dtype)


def _half_turns(x: Tensor) -> Tensor:
    """pi*x, less whole multiples of pi, which are taken off where that is exact."""
    return math.pi * (x - x.round())


def log_gamma(x: Tensor) -> Tensor:
    positive = x.where(x > 0, 1 - x)
    z = positive + _SHIFT
    series = sum(b / (2 * k * (2 * k - 1)) * z ** (1 - 2 * k) for k, b in enumerate(_BERNOULLI[:3], 1))
    value = (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2 + series - _steps_up(positive).log().sum(-1)
    reflected = math.log(math.pi) - _half_turns(x).sin().abs().log() - value
    return value.where(x > 0, reflected).masked_fill(x.isinf(), math.inf).masked_fill((x == 1) | (x == 2), 0)


def digamma(x: Tensor) -> Tensor:
    positive = x.where(x >= 0, 1 - x)
    z = positive + _SHIFT
    series = sum(b / (2 * k) * z ** (-2 * k) for k, b in enumerate(_BERNOULLI[:3], 1))
    value = z.log() - 0.5 / z - series - (1 / _steps_up(positive)).sum(-1)
    return value.where(x >= 0, (value - math.pi / _half_turns(x).tan()).masked_fill(x == x.round(), math.nan))


def _zeta(s: int, q: Tensor) -> Tensor:
    """Hurwitz's, for a positive `q`, by the formula of Euler and Maclaurin."""
    z = q + _SHIFT
    total = (_steps_up(q) ** -s).sum(-1) + z ** (1 - s) / (s - 1) + z**-s / 2
    for k, b in enumerate(_BERNOULLI, 1):
        total = total + b / (2 * k) * math.comb(s + 2 * k - 2, 2 * k - 1) * z ** (1 - s - 2 * k)
    return total


def polygamma(n: int, x: Tensor) -> Tensor:
    if n == 0:
        return digamma(x)
    # Below 0 the sum is split at the origin: the terms before it are those from 1 - fraction to -x.
    fraction = x - x.floor()
    before = _zeta(n + 1, 1 - fraction) - _zeta(n + 1, (1 - x).clamp(min=1))
    total = _zeta(n + 1, x.where(x >= 0, fraction)) + before.where(x < 0, 0) * (-1) ** (n + 1)
    return total * float((-1) ** (n + 1) * math.factorial(n))


def _far_erfcx(x: Tensor) -> Tensor:
    """From 1.5 up, by Laplace's continued fraction."""
    tail = x
    for k in range(24, 0, -1):
        tail = x + k / 2 / tail
    return 1 / (math.sqrt(math.pi) * tail)


def scaled_erfc(x: Tensor) -> Tensor:
    return ((x * x).exp() * (1 - x.erf())).where(x < 1.5, _far_erfcx(x.clamp(min=1.5)))


def _log_erfc(x: Tensor) -> Tensor:
    return (1 - x.erf()).log().where(x < 1.5, _far_erfcx(x.clamp(min=1.5)).log() - x * x)


def _inverse_erfc(tail: Tensor) -> Tensor:
    """For `tail` up to 1: Winitzki's estimate, then Newton's steps on the logarithm."""
    log = (tail * (2 - tail)).log()
    middle = 2 / (math.pi * 0.147) + log / 2
    x = ((middle * middle - log / 0.147).sqrt() - middle).clamp(min=0).sqrt()
    for _ in range(2):
        now = _log_erfc(x)
        x = x + (now - tail.log()) * (now + x * x).exp() * (math.sqrt(math.pi) / 2)
    return x.masked_fill(tail == 0, math.inf)


def inverse_erf(y: Tensor) -> Tensor:
    near_zero = math.sqrt(math.pi) / 2 * y * (1 + math.pi / 12 * y * y + 7 * math.pi**2 / 480 * y**4)
    return near_zero.where(y.abs() < 0.1, y.sign() * _inverse_erfc(1 - y.abs()))


def normal_quantile(p: Tensor) -> Tensor:
    return math.sqrt(2) * (p - 0.5).sign() * _inverse_erfc(2 * p.minimum(1 - p))


def _integral(integrand: Callable[[Tensor], Tensor], end: Tensor) -> Tensor:
    """From 0, by the midpoint rule, whose error falls exponentially for these even and smooth integrands."""
    return integrand(end[..., None] * ((torch.arange(_NODES) + 0.5) / _NODES)).mean(-1) * end


def bessel_i(x: Tensor, *, order: int, scaled: bool) -> Tensor:
    size = x.abs()

    def integrand(t: Tensor) -> Tensor:
        weight = (-2 * size[..., None] * (t / 2).sin() ** 2).exp()
        return weight * t.sin() ** 2 * x[..., None] if order else weight

    value = _integral(integrand, 2 * (_NEGLIGIBLE / 2 / size).clamp(max=1).sqrt().asin()) / math.pi
    return value if scaled else value * size.exp()


def bessel_k(x: Tensor, *, order: int, scaled: bool) -> Tensor:
    def integrand(t: Tensor) -> Tensor:
        weight = (-2 * x[..., None] * (t / 2).sinh() ** 2).exp()
        return weight * t.cosh() if order else weight

    value = _integral(integrand, 2 * (_NEGLIGIBLE / 2 / x).sqrt().asinh()).masked_fill(x == 0, math.inf)
    return value if scaled else value * (-x).exp()


def _in_float32(function: Callable[..., Tensor], **settings: Any) -> Callable[..., Tensor]:
    """For a function whose last argument is its tensor."""
    return lambda *args: function(*args[:-1], args[-1].float(), **settings).to(real(args[-1]).dtype)


DECOMPOSITIONS = table(
    {
        "lgamma prims::lgamma": _in_float32(log_gamma),
        "digamma": _in_float32(digamma),
        "polygamma": _in_float32(polygamma),
        "erfinv": _in_float32(inverse_erf),
        "special_erfcx": _in_float32(scaled_erfc),
        "special_ndtri": _in_float32(normal_quantile),
        "i0 special_modified_bessel_i0": _in_float32(bessel_i, order=0, scaled=False),
        "special_i0e": _in_float32(bessel_i, order=0, scaled=True),
        "special_i1 special_modified_bessel_i1": _in_float32(bessel_i, order=1, scaled=False),
        "special_i1e": _in_float32(bessel_i, order=1, scaled=True),
        "special_modified_bessel_k0": _in_float32(bessel_k, order=0, scaled=False),
        "special_modified_bessel_k1": _in_float32(bessel_k, order=1, scaled=False),
        "special_scaled_modified_bessel_k0": _in_float32(bessel_k, order=0, scaled=True),
        "special_scaled_modified_bessel_k1": _in_float32(bessel_k, order=1, scaled=True),
    }
)
