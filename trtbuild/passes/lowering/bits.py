"""Bitwise operators, in integer arithmetic. Narrow results are wrapped when their type is widened."""

import numpy as np

from trtbuild.graph import Array, DType, numpy_type
from trtbuild.passes.lowering.carriers import TOP_BIT, UINT64, carried
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, INT32, Term, extremes

_MANTISSA = 1 << 23
_SPECIAL_EXPONENT = 255


def _width(site: Site) -> int:
    if site.dtype().kind not in "iu":
        raise DeclinedError("its input is not known to be an integer")
    return 8 * site.dtype().itemsize


def _powers(exponents: range, dtype: DType) -> Array:
    return np.array([1 << exponent for exponent in exponents], np.uint64).astype(dtype)


def is_wider_than_the_backend(site: Site) -> bool:
    return not site.target.has_int64 and site.dtype().name in ("int64", "uint32", "uint64")


def in_int32(site: Site) -> Results:
    """computed in int32, as TensorRT 8 computes every int64"""
    site.warn("exact while its operands and its result are within ±2^31")
    return site.again([site.input(0).to(INT32), site.input(1).to(INT32)])[0].to(site.dtype())


def bitwise_not(site: Site) -> Results:
    """written as -1 - x"""
    _width(site)
    return (-1 - carried(site.input())).to(site.dtype())


def bitwise(site: Site) -> Results:
    """written as arithmetic on each bit"""
    width = _width(site)
    if site.node.op == "BitwiseAnd" and (masked := _low_bits(site)) is not None:
        return masked.to(site.dtype())
    a, b = carried(site.input(0)), carried(site.input(1))
    both = _common_bits(a, b, width)
    results = {"BitwiseAnd": both, "BitwiseOr": a + (b - both), "BitwiseXor": (a - both) + (b - both)}
    return results[site.node.op].to(site.dtype())


def _low_bits(site: Site) -> Term | None:
    """x & (2**n - 1) is x mod 2**n."""
    for index in (0, 1):
        mask, x = site.known(index), carried(site.input(1 - index))
        if mask is not None and mask.size == 1 and 0 <= (value := mask.item()) < extremes(x.dtype)[1]:
            return None if value & (value + 1) else x % np.full(mask.shape, value + 1)
    return None


def _common_bits(a: Term, b: Term, width: int) -> Term:
    # A signed value's top bit is its sign; the bits below are those of the value with that bit cleared.
    top = -(1 << (min(width, 8 * a.dtype.itemsize) - 1))
    low_a, low_b = ((x - top).where(x < 0, x) for x in (a, b))
    total = ((a < 0) & (b < 0)).to(a.dtype) * top
    bits = min(width, 8 * a.dtype.itemsize - 1)
    # In groups, since runtimes may sum integers in floating point.
    for start in range(0, bits, 16):
        powers = _powers(range(min(16, bits - start)), a.dtype)
        planes = [(x / (1 << start)).trailing(1) / powers % 2 for x in (low_a, low_b)]
        total = total + (planes[0] * planes[1] * powers).reduce("Sum", [-1]) * (1 << start)
    return total


def shift(site: Site) -> Results:
    """written as a product with, or a quotient by, a power of two"""
    width, x, amount = _width(site), carried(site.input(0)), carried(site.input(1))
    amount = amount.where(amount.indexes(width), width)

    def looked_up(exponents: range, beyond: int) -> Term:
        return x.like(np.append(_powers(exponents, x.dtype), np.array(beyond, x.dtype))).take(amount)

    if site.attrs["direction"] == "LEFT":
        return (x * looked_up(range(width), 0)).to(site.dtype())
    # Dividing a value that is not negative by the least integer gives 0, as shifting all bits out does.
    divisor = looked_up(range(width), int(extremes(x.dtype)[0]))
    result = x / divisor
    if site.dtype() == UINT64:
        result = ((x - TOP_BIT) / divisor + looked_up(range(63, -1, -1), 0)).where(x < 0, result)
    elif site.dtype().kind == "i":
        result = (-1 - (-1 - x) / divisor).where(x < 0, result)
    return result.to(site.dtype())


def bit_cast(site: Site) -> Results:
    """the same bits are worked out by arithmetic"""
    x, target = site.input(), numpy_type(site.attrs["to"])
    if x.dtype == target or {x.dtype.kind, target.kind} <= {"i", "u"}:
        return x.to(target)
    if target == FLOAT and x.dtype.kind in "iu":
        return _float_from_bits(site, x.to(INT32))
    if x.dtype == FLOAT and target.kind in "iu":
        return _bits_of_float(site, x).to(target)
    raise DeclinedError("only the bits of integers and of float32 can be worked out")


def _units(site: Site) -> Term:
    """For each exponent field, the value of a significand of 1."""
    return site.term(2.0 ** (np.arange(_SPECIAL_EXPONENT + 1).clip(1, 254) - 127), FLOAT)


def _float_from_bits(site: Site, bits: Term) -> Term:
    site.warn("exact for zeros, infinities and normal numbers; a GPU may flush those below 1.2e-38 to zero")
    low = (bits - np.iinfo(np.int32).min).where(bits < 0, bits)
    exponent, mantissa = low / _MANTISSA, low % _MANTISSA
    significand = mantissa.to(FLOAT) / _MANTISSA + (exponent > 0).to(FLOAT)
    special = site.term(np.inf, FLOAT).where(mantissa.equals(0), np.nan)
    size = (significand * _units(site).take(exponent)).where(exponent < _SPECIAL_EXPONENT, special)
    return size * size.like(-1).where(bits < 0, 1)


def _bits_of_float(site: Site, x: Term) -> Term:
    site.warn("exact for zeros, infinities and normal numbers; every NaN gives the same bits")
    size, units = x.op("Abs"), _units(site)
    exponent = site.term(0, INT32)
    for step in (128, 64, 32, 16, 8, 4, 2, 1):
        exponent = exponent.where(size < units.take(exponent + step), exponent + step)
    exponent = exponent.at_most(254)
    significand = ((size / units.take(exponent)).at_most(2) * _MANTISSA).to(INT32)
    low = ((exponent - 1).at_least(0) * _MANTISSA + significand).where(x.equals(x), 0x7FC00000)
    return (low + np.iinfo(np.int32).min).where((x < 0) | (1 / x < 0), low)
