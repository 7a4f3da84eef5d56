"""Operations that simplify by what is known of the sizes. A condition is an expression that is 0 or 1."""

import math
from collections.abc import Callable, Mapping

from trtbuild.shapes.symbolic.bounds import Bounds, Interval
from trtbuild.shapes.symbolic.evaluation import OPERATIONS, at
from trtbuild.shapes.symbolic.expr import (
    CONDITIONS,
    Argument,
    Atom,
    Expr,
    Size,
    atom_of,
    call,
    exact_quotient,
    from_terms,
    product,
    symbol,
    symbols_of,
    terms_of,
    total,
)

_MOST_REWRITES = 8
_MOST_COMPARED = 32  # every pair of them is
_MOST_TRIED_FOR_A_LINE = 1 << 20


class Algebra(Bounds):
    def __init__(self, ranges: Mapping[str, Interval]) -> None:
        super().__init__(ranges)
        self._multiples: dict[str, Size] = {}
        self._straightened: dict[Expr, Size] = {}

    def learn(self, condition: Size) -> None:
        """Remember a condition that is known to hold, if it says that something is a multiple."""
        equality = atom_of(condition, "==")
        gap = equality.sizes[0] - equality.sizes[1] if equality else 0
        terms = sorted(
            ((abs(factor), m) for m, factor in terms_of(gap).items() if m), key=lambda term: term[0]
        )
        if len(terms) == 2 and len(symbols_of(gap)) == 1 and terms[0][0] == 1 < terms[1][0]:
            (_, fine), (_, coarse) = terms
            if len(fine) == len(coarse) == 1 and coarse[0].divisor:
                self._multiples.setdefault(fine[0].text, Expr({fine: 1}) - gap * terms_of(gap)[fine])

    def factored(self, size: Size) -> Size:
        """With `h` written `8*(h//8)` if it is known to be a multiple of 8, so that factors can cancel."""
        for _ in range(_MOST_REWRITES if self._multiples else 0):
            size, before = self.substitute(size, self._multiples), size
            if size == before:
                break
        return size

    def straightened(self, size: Size) -> Size:
        """`a*name + b` for a choice that equals it throughout, as when a size is padded and cropped again."""
        if isinstance(size, int) or len(size.symbols) != 1 or " if " not in size.text:
            return size
        if size not in self._straightened:
            (name,) = size.symbols
            low, high = self.ranges[name]
            first, second = (at(size, {name: min(end, high)}) for end in (low, low + 1))
            line = (symbol(name) - low) * (second - first) + first
            gap = size - line
            equal = isinstance(gap, int) or self.tried(gap, _MOST_TRIED_FOR_A_LINE) == (0, 0)
            self._straightened[size] = line if equal else size
        return self._straightened[size]

    def quotient(self, a: Size, b: Size) -> Size | None:
        """`a / b`, if that is known to be whole."""
        exact = exact_quotient(a, b)
        return exact_quotient(self.factored(a), self.factored(b)) if exact is None else exact

    def minimum(self, *sizes: Size) -> Size:
        return self._extreme("min", sizes, lambda a, b: self._never_below(b, a))

    def maximum(self, *sizes: Size) -> Size:
        return self._extreme("max", sizes, self._never_below)

    def _never_below(self, a: Size, b: Size) -> bool:
        related = isinstance(a, Expr) and isinstance(b, Expr) and not a.symbols.isdisjoint(b.symbols)
        return self.low(a - b) >= 0 if related else self.low(a) >= self.high(b)

    def _extreme(self, op: str, sizes: tuple[Size, ...], beats: Callable[[Size, Size], bool]) -> Size:
        ordered = sorted(_flattened(op, sizes), key=simplicity)
        kept: list[Size] = []
        for size in ordered:
            if len(kept) > _MOST_COMPARED:
                kept.append(size)
            elif not any(beats(other, size) for other in kept):
                kept = [*(other for other in kept if not beats(size, other)), size]
        return kept[0] if len(kept) == 1 else call(op, *sorted(kept, key=_names_first))

    def clamp(self, size: Size, low: Size, high: Size) -> Size:
        return self.minimum(self.maximum(size, low), high)

    def equal(self, a: Size, b: Size) -> Size:
        gap = a - b
        if isinstance(gap, int):
            return int(gap == 0)
        if b in (0, 1) and atom_of(a, *CONDITIONS):
            return a if b else self.negate(a)
        step = math.gcd(*(factor for monomial, factor in gap.terms.items() if monomial))
        if gap.terms.get((), 0) % step:
            return 0
        for whole, other in ((a, b), (b, a)):
            if (choice := atom_of(whole, "min", "max")) and other in choice.args:
                sign = 1 if choice.op == "min" else -1
                return self.all_of(*(self.at_least((arg - other) * sign, 0) for arg in choice.sizes))
            if choice and isinstance(other, int) and len(choice.args) == 2:
                free, limit = choice.sizes
                if isinstance(limit, int) and (other < limit) == (choice.op == "min"):
                    return self.equal(free, other)
        gap = gap // (step if next(iter(gap.terms.values())) > 0 else -step)
        return self._settled(call("==", *_sides(_as_remainder(gap))))

    def at_least(self, a: Size, b: Size) -> Size:
        gap = a - b
        if isinstance(gap, int):
            return int(gap >= 0)
        low, high = self.bounds(gap)
        if low >= 0 or high < 0:
            return int(low >= 0)
        gap = gap // math.gcd(*(factor for monomial, factor in gap.terms.items() if monomial))
        left, right = _sides(gap)
        if isinstance(right, int) and (quotient := atom_of(left, "//")) and quotient.divisor:
            return self.at_least(quotient.sizes[0], right * quotient.divisor)
        return call(">=", left, right)

    def negate(self, test: Size) -> Size:
        atom = atom_of(test, *CONDITIONS)
        if atom is None:
            return self.equal(test, 0)
        if atom.op == ">=":
            return self.at_least(atom.sizes[1] - 1, atom.sizes[0])
        if atom.op in ("==", "!="):
            return call("!=" if atom.op == "==" else "==", *atom.args)
        return (self.any_of if atom.op == "and" else self.all_of)(*map(self.negate, atom.sizes))

    def all_of(self, *tests: Size) -> Size:
        return self._joined("and", tests, 0)

    def any_of(self, *tests: Size) -> Size:
        return self._joined("or", tests, 1)

    def _joined(self, op: str, tests: tuple[Size, ...], decisive: int) -> Size:
        if decisive in tests:
            return decisive
        kept = [test for test in _flattened(op, tests) if isinstance(test, Expr)]
        if any(self.negate(test) in kept for test in kept if atom_of(test, "!=", ">=")):
            return decisive
        if op == "or" and len(kept) > 1:
            kept = [test for test in kept if not self._is_covered(test, kept)]
        if len(kept) < 2:
            return kept[0] if kept else 1 - decisive
        return self._settled(call(op, *kept))

    def _is_covered(self, test: Expr, tests: list[Expr]) -> bool:
        """Whether `test` is `name == number`, and that number passes another test of the same name."""
        equality = atom_of(test, "==")
        if not equality or str(equality.args[0]) not in test.symbols or not isinstance(equality.args[1], int):
            return False
        env = {str(equality.args[0]): equality.args[1]}
        return any(other != test and other.symbols == test.symbols and at(other, env) for other in tests)

    def _settled(self, test: Expr) -> Size:
        known = self.fixed(test)
        return test if known is None else known

    def select(self, test: Size, then: Size, otherwise: Size) -> Size:
        known = self.fixed(test)
        if known is not None or then == otherwise:
            return otherwise if known == 0 else then
        if (equality := atom_of(test, "==", "!=")) and then - otherwise in _gaps(equality):
            return otherwise if equality.op == "==" else then
        if order := atom_of(test, ">="):
            margin = order.sizes[0] - order.sizes[1]
            if then - otherwise - margin in (0, 1):
                return self.maximum(then, otherwise)
            if otherwise - then - margin in (0, 1):
                return self.minimum(then, otherwise)
        return call("if", test, then, otherwise)

    def truncated(self, a: Size, b: Size) -> Size:
        """Division that rounds towards zero."""
        if isinstance(b, Expr) and (exact := self.quotient(a, b)) is not None:
            return exact
        if self.low(b) >= 0:
            return self.maximum(a, 0) // b - self.maximum(-a, 0) // b
        if self.high(b) < 0:
            return -self.truncated(a, -b)
        return self.select(self.at_least(a * b, 0), a // b, -(-a // b))

    def substitute(self, size: Size, names: Mapping[str, Size]) -> Size:
        """`size` with some names replaced, and simplified anew."""
        if isinstance(size, int):
            return size
        return total(
            product([factor, *(self._rebuilt(atom, names) for atom in monomial)])
            for monomial, factor in size.terms.items()
        )

    def _rebuilt(self, atom: Atom, names: Mapping[str, Size]) -> Size:
        if not atom.op or atom.text in names:
            return names.get(atom.text, Expr({(atom,): 1}))
        if atom.op in ("floor", "ceil", "round"):
            return self._settled(call(atom.op, self._rebuilt_real(atom.args[0], names)))
        steps: dict[str, Callable[..., Size]] = {
            "min": self.minimum,
            "max": self.maximum,
            "==": self.equal,
            "!=": lambda a, b: self.negate(self.equal(a, b)),
            ">=": self.at_least,
            "and": self.all_of,
            "or": self.any_of,
            "if": self.select,
            "//": lambda a, b: a // b if b != 0 else 0,
            "%": lambda a, b: a % b if b != 0 else 0,
        }
        args = [self.substitute(arg, names) for arg in atom.sizes]
        return (steps if any(isinstance(arg, Expr) for arg in args) else OPERATIONS)[atom.op](*args)

    def _rebuilt_real(self, arg: Argument, names: Mapping[str, Size]) -> Argument:
        if isinstance(arg, Atom):
            return Atom(arg.op, tuple(self._rebuilt_real(part, names) for part in arg.args))
        return arg if isinstance(arg, float) else self.substitute(arg, names)


def simplicity(size: Size) -> tuple[int, str]:
    """A sort key that puts the easiest to read first."""
    return (0, "") if isinstance(size, int) else (len(size.text), size.text)


def _names_first(size: Size) -> tuple[bool, tuple[int, str]]:
    return isinstance(size, int), simplicity(size)


def _flattened(op: str, sizes: tuple[Size, ...]) -> list[Size]:
    parts = (inner.sizes if (inner := atom_of(size, op)) else (size,) for size in sizes)
    return list(dict.fromkeys(part for group in parts for part in group))


def _gaps(equality: Atom) -> tuple[Size, Size]:
    gap = equality.sizes[0] - equality.sizes[1]
    return gap, -gap


def _as_remainder(gap: Size) -> Size:
    """`n == 8*((n + 7)//8)` says `n % 8 == 0`."""
    for monomial, factor in terms_of(gap).items():
        if len(monomial) == 1 and monomial[0].divisor == abs(factor):
            dividend, divisor = monomial[0].sizes[0], abs(factor)
            wanted = dividend % divisor - (gap if factor < 0 else -gap)
            if isinstance(wanted, int) and 0 <= wanted < divisor:
                return (dividend - wanted) % divisor
    return gap


def _sides(gap: Size) -> tuple[Size, Size]:
    """Two sides without minus signs whose difference is `gap`."""
    if isinstance(gap, int) or gap.is_remainder:
        return gap, 0
    left = from_terms({monomial: factor for monomial, factor in gap.terms.items() if monomial and factor > 0})
    if left == 0:
        left = gap.terms.get((), 0)
    return left, left - gap
