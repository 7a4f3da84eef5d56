"""The span of an elementwise operator's result, from the spans of its operands."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

from trtbuild.graph import DType
from trtbuild.shapes.span import Span
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.values import ON_INTEGERS, combine, converted, stored

_RISING = ("Floor", "Ceil", "Round", "Relu", "Sign")
# Rising functions that runtimes only approximate, each with the least operand that it takes.
_APPROXIMATED: dict[str, tuple[Callable[[float], float], float]] = {
    "Exp": (lambda x: math.exp(x) if x < 80 else math.inf, -math.inf),
    "Log": (math.log, 1e-37),
    "Sqrt": (math.sqrt, 0.0),
    "Tanh": (math.tanh, -math.inf),
}
_TOLERANCE = 1e-5
_LONGEST_END = 400


class Arithmetic:
    """On tensors of one type. None is a span that is not known; a float there may be NaN."""

    def __init__(self, algebra: Algebra, dtype: DType) -> None:
        self.algebra, self.dtype, self.whole = algebra, dtype, dtype.kind != "f"

    def end(self, op: str, *ends: Any) -> Any:
        if None in ends:
            return None
        if op in ("Min", "Max") and len(set(ends)) == 1:
            return ends[0]
        return (
            ON_INTEGERS[op](self.algebra, *ends)
            if self.whole
            else combine(self.algebra, op, self.dtype, *ends)
        )

    def limits(self, span: Span) -> tuple[Any, Any]:
        """Plain numbers that hold throughout the profiles."""
        return self.algebra.real_bounds(span.low)[0], self.algebra.real_bounds(span.high)[1]

    def checked(self, span: Span | None) -> Span | None:
        """None where the type may overflow."""
        if span is None or span.low is None or span.high is None:
            return None
        if max(len(str(span.low)), len(str(span.high))) > _LONGEST_END:
            least, most = self.limits(span)
            span = Span(least, most) if self.whole else Span(float(least), float(most))
        if self.whole and any(stored(self.algebra, end, self.dtype) != end for end in (span.low, span.high)):
            return None
        if not self.whole and not all(map(math.isfinite, self.limits(span))):
            return None
        return Span.exact(span.low, span.high) if span.is_uniform else span

    def hull(self, *spans: Span) -> Span | None:
        """Of all their elements together; an end is reached only if no tensor is empty."""
        if len(spans) == 1:
            return dataclasses.replace(spans[0], step=0)
        low = self.end("Min", *(span.low for span in spans))
        high = self.end("Max", *(span.high for span in spans))
        reached = all(span.reaches_low for span in spans), all(span.reaches_high for span in spans)
        return self.checked(Span(low, high, *reached))

    def cast(self, source: DType, a: Span) -> Span | None:
        if self.dtype.kind == "b":
            return None
        ends = [converted(self.algebra, source, self.dtype, end) for end in (a.low, a.high)]
        wraps = self.whole and source.kind != "f" and ends != [a.low, a.high]
        return None if wraps else Span(ends[0], ends[1], a.reaches_low, a.reaches_high, a.step * self.whole)

    def unary(self, op: str, a: Span) -> Span | None:
        if op == "Neg":
            return Span(self.end(op, a.high), self.end(op, a.low), a.reaches_high, a.reaches_low, -a.step)
        if op == "Abs":
            return self._absolute(a)
        if op == "Reciprocal" and not self.whole:
            return self.binary("Div", Span.exact(1.0, 1.0), a, crossed=True)
        if op in _RISING and (op in ON_INTEGERS or not self.whole):
            return Span(self.end(op, a.low), self.end(op, a.high), a.reaches_low, a.reaches_high)
        return self._approximated(op, a) if op in _APPROXIMATED and not self.whole else None

    def _absolute(self, a: Span) -> Span | None:
        least, most = self.limits(a)
        if least >= 0 or most <= 0:
            return a if least >= 0 else self.unary("Neg", a)
        high = self.end("Max", a.high, self.end("Neg", a.low))
        return Span(high if a.is_uniform else 0 if self.whole else 0.0, high, False, a.is_exact)

    def _approximated(self, op: str, a: Span) -> Span | None:
        (function, start), (least, most) = _APPROXIMATED[op], self.limits(a)
        if least < start:
            return None
        low, high = function(least), function(max(least, most))
        return Span(low - _TOLERANCE * abs(low), high + _TOLERANCE * abs(high))

    def binary(self, op: str, a: Span, b: Span, *, crossed: bool) -> Span | None:
        """`crossed` says that every element of one operand meets every element of the other."""
        meet = crossed or a.is_uniform or b.is_uniform
        if op == "Sub":
            b = Span(b.high, b.low, b.reaches_high, b.reaches_low, -b.step)
        if op in ("Add", "Sub", "Min", "Max"):
            shifted = op in ("Add", "Sub") and (a.is_uniform or b.is_uniform)
            return Span(
                self.end(op, a.low, b.low),
                self.end(op, a.high, b.high),
                meet and a.reaches_low and b.reaches_low,
                meet and a.reaches_high and b.reaches_high,
                (a.step + b.step) * shifted,
            )
        if op in ("Mul", "Div"):
            return self._scaled(op, *((b, a) if op == "Mul" and a.is_uniform else (a, b)), meet=meet)
        if op in ("Mod", "FMod"):
            return self.remainder(a, b, truncating=op == "FMod")
        return None

    def _scaled(self, op: str, a: Span, b: Span, *, meet: bool) -> Span | None:
        least, most = self.limits(b)
        if op == "Div" and least <= 0 <= most:
            # Integer division has its own demand that the divisor not be 0.
            if not (self.whole and least == 0 and b.is_uniform):
                return None
            divisor = self.algebra.maximum(b.low, 1)
            b = Span.exact(divisor, divisor)
        if b.is_uniform and (least >= 0 or most <= 0):
            low, high = self.end(op, a.low, b.low), self.end(op, a.high, b.low)
            step = a.step * b.low if op == "Mul" and isinstance(b.low, int) else 0
            if least >= 0:
                return Span(low, high, a.reaches_low, a.reaches_high, step)
            return Span(high, low, a.reaches_high, a.reaches_low, step)
        corners = [self.end(op, x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
        span = None if None in corners else self.hull(*(Span.exact(x, x) for x in dict.fromkeys(corners)))
        return span if span is None or (meet and a.is_exact and b.is_exact) else span.loose

    def remainder(self, a: Span, b: Span, *, truncating: bool) -> Span | None:
        if not self.whole:
            positive = self.limits(b)[0] > 0 and self.limits(a)[0] >= 0
            return Span(0.0, self.end("Min", a.high, b.high)) if positive else None
        algebra = self.algebra
        if algebra.high(b.high) < 0:
            return Span(b.low + 1, -1 - b.low if truncating else 0)
        if algebra.low(b.low) < 0:
            return None
        if algebra.low(a.low) < 0:
            return Span(1 - b.high if truncating else 0, b.high - 1)
        if algebra.at_least(b.low - 1, a.high) == 1:
            return dataclasses.replace(a, step=a.step * b.is_uniform)
        counts_up = abs(a.step) == 1 and a.low == 0 and b.is_uniform
        return Span(0, algebra.minimum(a.high, b.high - 1), counts_up, counts_up)

    def power(self, a: Span, exponent: Span) -> Span | None:
        if not exponent.is_uniform or exponent.low not in (1, 2, 3) or not (size := self._absolute(a)):
            return None
        base = size if exponent.low == 2 else a
        low, high = (
            functools.reduce(functools.partial(self.end, "Mul"), [end] * int(exponent.low))
            for end in (base.low, base.high)
        )
        if low is None or high is None:
            return None
        if self.whole:
            return Span(low, high, base.reaches_low, base.reaches_high)
        least, most = self.limits(Span(low, high))
        return Span(least - _TOLERANCE * abs(least), most + _TOLERANCE * abs(most))

    def below(self, a: Span, b: Span, *, strictly: bool) -> tuple[Span, Span]:
        """The spans of the elements of each at which `a` is less than `b`."""
        gap = int(strictly and self.whole)
        high = self.end("Min", a.high, b.high - gap if gap else b.high)
        low = self.end("Max", b.low, a.low + gap if gap else a.low)
        return Span(a.low, a.high if high is None else high), Span(b.low if low is None else low, b.high)
