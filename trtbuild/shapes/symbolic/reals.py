"""Floating-point arithmetic on sizes, with its real rounding.

A value is a float, an `Expr` (a whole number, held exactly) or an `Atom` (anything else). Where rounding
cannot change the result, the result is plain integer arithmetic.
"""

import math
from fractions import Fraction

import numpy as np

from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbolic.evaluation import OPERATIONS
from trtbuild.shapes.symbolic.expr import Argument, Atom, Expr, Size, call, ceil_div, content, exact_quotient

Ratio = tuple[Size, Size]
_EXACT_BELOW = {32: 1 << 24, 64: 1 << 53}
_MOST_TRIED = 1 << 16


def narrowed(algebra: Algebra, x: Argument, bits: int) -> Argument:
    """`x` as a float of that many bits."""
    if isinstance(x, int | float):
        with np.errstate(all="ignore"):
            return float(np.float32(x) if bits == 32 else x)
    exact = _exactly(x)
    if bits == 64 or (isinstance(x, Atom) and x.op == "f32") or (exact and _fits(algebra, exact[0], bits)):
        return x
    return Atom("f32", (x,))


def compute(algebra: Algebra, op: str, args: tuple[Argument, ...], bits: int) -> Argument | None:
    """One of + - * / and sqrt."""
    if all(isinstance(arg, int | float) for arg in args):
        with np.errstate(all="ignore"):
            return narrowed(algebra, float(OPERATIONS[op](*args)), bits)
    if any(isinstance(arg, float) and not math.isfinite(arg) for arg in args):
        return None
    if op != "sqrt" and (a := _exactly(args[0])) and (b := _exactly(args[1])):
        top, bottom = _lowest_terms(*_combine(op, a, b))
        if op == "/" and bottom != 1 and (whole := algebra.quotient(top, bottom)) is not None:
            top, bottom = whole, 1
        if isinstance(bottom, int) and bottom > 0:
            if isinstance(top, int):
                return narrowed(algebra, top / bottom, bits)
            if bottom.bit_count() == 1 and _fits(algebra, top, bits):
                return top if bottom == 1 else Atom("/", (top, bottom))
    return narrowed(algebra, Atom(op, args), bits)


def rounded(algebra: Algebra, how: str, x: Argument) -> Size | None:
    """`how` is floor, ceil, round (halves to even) or trunc."""
    if isinstance(x, int | Expr):
        return x
    if isinstance(x, float):
        return int(round(x) if how == "round" else getattr(math, how)(x)) if math.isfinite(x) else None
    if how == "trunc":
        if algebra.real_bounds(x)[0] >= 0:
            return rounded(algebra, "floor", x)
        down, up = rounded(algebra, "floor", x), rounded(algebra, "ceil", x)
        return None if down is None or up is None else algebra.maximum(down, 0) + algebra.minimum(up, 0)
    literal = call(how, x)
    meant = _as_meant(x)
    if how == "round" or meant is None or meant[1] == 0:
        return literal
    plain = meant[0] // meant[1] if how == "floor" else ceil_div(*meant)
    if _exactly(x) or _is_safe_quotient(algebra, x):
        return plain
    gap = literal - plain
    return plain if isinstance(gap, Expr) and algebra.tried(gap, _MOST_TRIED) == (0, 0) else literal


def _fits(algebra: Algebra, size: Size, bits: int) -> bool:
    """Whether a float holds `size` exactly. A size that no profile limits is taken to be below 2**24."""
    if isinstance(size, Expr) and any(algebra.ranges[name][1] == LARGEST_SIZE for name in size.symbols):
        return bits == 64 or (content(size) < (1 << 10) and all(len(monomial) < 2 for monomial in size.terms))
    twos, (low, high) = content(size) & -content(size) or 1, algebra.bounds(size)
    return max(-low, high) // twos < _EXACT_BELOW[bits]


def _exactly(x: Argument) -> Ratio | None:
    if isinstance(x, float):
        return x.as_integer_ratio() if math.isfinite(x) else None
    if not isinstance(x, Atom):
        return x, 1
    if x.op == "/" and isinstance(x.args[0], Expr) and isinstance(x.args[1], int):
        return x.args[0], x.args[1]
    return None


def _is_safe_quotient(algebra: Algebra, x: Atom) -> bool:
    """A quotient of small whole numbers is never close enough to a whole number to be rounded onto it."""
    inner, bits = (x.args[0], 32) if x.op == "f32" else (x, 64)
    if not isinstance(inner, Atom) or inner.op != "/":
        return False
    a, b = map(_exactly, inner.args)
    if a is None or b is None or not isinstance(b[1], int) or b[1] > 1 << 10:
        return False
    return _fits(algebra, 2 * _combine("/", a, b)[0] + 1, bits)


def _as_meant(x: Argument) -> Ratio | None:
    """The fraction that the author had in mind: no rounding, and 0.699999988 read as 7/10."""
    if isinstance(x, float):
        exact = Fraction(x)
        return (exact if exact.denominator <= 1 << 10 else exact.limit_denominator(10_000)).as_integer_ratio()
    if not isinstance(x, Atom):
        return x, 1
    if x.op in ("f32", "sqrt", "min", "max"):
        return _as_meant(x.args[0]) if x.op == "f32" else None
    a, b = map(_as_meant, x.args)
    return a and b and _lowest_terms(*_combine(x.op, a, b))


def _combine(op: str, a: Ratio, b: Ratio) -> Ratio:
    if op in "*/":
        return (a[0] * b[0], a[1] * b[1]) if op == "*" else (a[0] * b[1], a[1] * b[0])
    return a[0] * b[1] + b[0] * a[1] * (1 if op == "+" else -1), a[1] * b[1]


def _lowest_terms(top: Size, bottom: Size) -> Ratio:
    if isinstance(bottom, Expr):
        scale = content(bottom)
        if (quotient := exact_quotient(top, bottom // scale)) is not None:
            top, bottom = quotient, scale
    common = math.gcd(content(top), content(bottom)) or 1
    return top // common, bottom // common
