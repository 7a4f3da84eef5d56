"""Canonical integer expressions: polynomials over atoms, such as a name or a floor division.

An expression's text is its identity, and is also the Python expression that computes it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction

Monomial = tuple["Atom", ...]
Terms = dict[Monomial, int]
COMPARISONS = ("==", "!=", ">=")
CONDITIONS = (*COMPARISONS, "and", "or")
CALLS = ("min", "max", "floor", "ceil", "round", "f32", "sqrt")
_MOST_DIVISION_STEPS = 64


class _Text:
    __slots__ = ("symbols", "text")
    symbols: frozenset[str]
    text: str

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


class Atom(_Text):
    """A name (`op` is empty), or an operation that a polynomial cannot express."""

    __slots__ = ("_order", "args", "op")

    def __init__(self, op: str, args: tuple[Argument, ...] = (), name: str = "") -> None:
        self.op, self.args = op, args
        self.text = name or _spell_atom(op, args)
        self.symbols = frozenset([name]) if name else symbols_of(*args)
        self._order = (sorted(self.symbols), len(self.text), self.text)

    def __lt__(self, other: Atom) -> bool:
        return self._order < other._order

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The arguments of an atom whose arguments are all integers."""
        return self.args  # type: ignore[return-value]

    @property
    def divisor(self) -> int:
        """The divisor of a floor division by a constant, and otherwise 0."""
        return self.args[1] if self.op == "//" and isinstance(self.args[1], int) else 0


class Expr(_Text):
    """An integer that depends on the input sizes. Arithmetic whose result is constant gives an int."""

    __slots__ = ("terms",)

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        self.symbols = symbols_of(*(atom for monomial in terms for atom in monomial))
        self.text = _spell_remainder(self.terms) or _spell_sum(self.terms)

    @property
    def atom(self) -> Atom | None:
        """The atom that is the whole of this expression, if there is one."""
        if len(self.terms) != 1:
            return None
        ((monomial, factor),) = self.terms.items()
        return monomial[0] if factor == 1 and len(monomial) == 1 else None

    @property
    def is_name(self) -> bool:
        return self.text in self.symbols

    @property
    def is_remainder(self) -> bool:
        return _spell_remainder(self.terms) is not None

    def __add__(self, other: Size) -> Size:
        if other == 0:
            return self
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return from_terms(terms)

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        return from_terms(multiply(self.terms, terms_of(other)))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return 0 if self == other else self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return _remainder(self, other)

    def __rmod__(self, other: Size) -> Size:
        return _remainder(other, self)


Size = int | Expr
Argument = int | float | Expr | Atom


def symbol(name: str) -> Expr:
    return Expr({(Atom("", name=name),): 1})


def call(op: str, *args: Argument) -> Expr:
    return Expr({(Atom(op, args),): 1})


def symbols_of(*args: object) -> frozenset[str]:
    return frozenset().union(*(arg.symbols for arg in args if isinstance(arg, _Text)))


def atom_of(size: object, *ops: str) -> Atom | None:
    atom = size.atom if isinstance(size, Expr) else None
    return atom if atom and atom.op in ops else None


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, Expr) else {(): int(size)} if size else {}


def from_terms(terms: Terms) -> Size:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    return Expr(kept) if any(kept) else kept.get((), 0)


def multiply(left: Terms, right: Terms) -> Terms:
    terms: Terms = {}
    for first, a in left.items():
        for second, b in right.items():
            monomial = tuple(sorted(first + second)) if first and second else first or second
            terms[monomial] = terms.get(monomial, 0) + a * b
    return terms


def total(sizes: Iterable[Size]) -> Size:
    """As `sum`, which would build each partial sum."""
    terms: Terms = {}
    for size in sizes:
        for monomial, factor in terms_of(size).items():
            terms[monomial] = terms.get(monomial, 0) + factor
    return from_terms(terms)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sorted(sizes, key=lambda size: isinstance(size, Expr)):
        result = result * size
    return result


def content(size: Size) -> int:
    """The greatest integer that divides every coefficient."""
    return math.gcd(*terms_of(size).values())


def ceil_div(a: Size, b: Size) -> Size:
    return (a + (b - 1)) // b if isinstance(b, int) and b > 0 else -(-a // b)


def slope(size: Size) -> Fraction | None:
    """How fast an expression of one name grows, if it is a line up to rounding."""
    total = Fraction(0)
    for monomial, factor in size.terms.items() if isinstance(size, Expr) else ():
        if len(monomial) > 1:
            return None
        for atom in monomial:
            inner = slope(atom.sizes[0]) if atom.divisor else None if atom.op else Fraction(1)
            if inner is None:
                return None
            total += factor * inner / (atom.divisor or 1)
    return total


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b` where `b` divides `a` as a polynomial."""
    rest, divisor = dict(terms_of(a)), terms_of(b)
    if not divisor:
        return None
    lead = max(divisor, key=_degree_order)
    quotient: Terms = {}
    for _ in range(_MOST_DIVISION_STEPS):
        if not rest:
            return from_terms(quotient)
        top = max(rest, key=_degree_order)
        left = _without(top, lead)
        if left is None or rest[top] % divisor[lead]:
            return None
        quotient[left] = rest[top] // divisor[lead]
        for monomial, factor in multiply({left: quotient[left]}, divisor).items():
            rest[monomial] = rest.get(monomial, 0) - factor
        rest = {monomial: factor for monomial, factor in rest.items() if factor}
    return None


def _degree_order(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial[::-1]


def _without(monomial: Monomial, part: Iterable[Atom]) -> Monomial | None:
    left = list(monomial)
    for atom in part:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def _divide(a: Size, b: Size) -> Size:
    if isinstance(b, int):
        return a // b if isinstance(a, int) else _divide_by_constant(a, b)
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    shared = _shared_factor(a, b)
    if shared != 1:
        return _divide(exact_quotient(a, shared) or 0, exact_quotient(b, shared) or 1)
    return call("//", a, b)


def _shared_factor(a: Size, b: Size) -> Size:
    first, *others = (*terms_of(a), *terms_of(b))
    shared: Monomial = ()
    for atom in first:
        if all(_without(monomial, (*shared, atom)) is not None for monomial in others):
            shared = (*shared, atom)
    return from_terms({shared: math.gcd(content(a), content(b))})


def _divide_by_constant(a: Expr, c: int) -> Size:
    if c == 0:
        raise ZeroDivisionError
    if c < 0:
        return -a // -c
    if c == 1:
        return a
    whole = {monomial: factor // c for monomial, factor in a.terms.items() if not monomial or not factor % c}
    rest = {monomial: factor for monomial, factor in a.terms.items() if monomial and factor % c}
    if not rest:
        return from_terms(whole)
    common = math.gcd(c, *rest.values())
    c, offset = c // common, a.terms.get((), 0) % c // common
    rest = {monomial: factor // common for monomial, factor in rest.items()}
    inner = from_terms({**rest, (): offset})
    if next(iter(rest.values())) < 0:
        return from_terms(whole) - (c - 1 - inner) // c
    for monomial, factor in rest.items():
        if factor == 1 and len(monomial) == 1 and (d := monomial[0].divisor):
            others = inner - Expr({monomial: 1})
            return from_terms(whole) + (monomial[0].sizes[0] + others * d) // (c * d)
    return from_terms(whole) + call("//", inner, c)


def _remainder(a: Size, b: Size) -> Size:
    quotient = a // b
    inexact = atom_of(quotient, "//")
    return call("%", a, b) if inexact and not inexact.divisor else a - b * quotient


def _operand(arg: Argument) -> str:
    atom = arg.atom if isinstance(arg, Expr) else arg
    plain = atom.op in ("", *CALLS) if isinstance(atom, Atom) else isinstance(atom, int | float) and atom >= 0
    return str(arg) if plain else f"({arg})"


def _spell_atom(op: str, args: tuple[Argument, ...]) -> str:
    if op in CALLS:
        return f"{op}({', '.join(map(str, args))})"
    if op == "if":
        test, then, otherwise = (_grouped(arg, "if") for arg in args)
        return f"{then} if {test} else {otherwise}"
    if op in CONDITIONS:
        looser = ("if", *CONDITIONS) if op in COMPARISONS else ("if", "and", "or")
        return f" {op} ".join(_grouped(arg, *looser) for arg in args)
    return (op if op in ("//", "*", "/") else f" {op} ").join(map(_operand, args))


def _grouped(arg: Argument, *looser: str) -> str:
    return f"({arg})" if atom_of(arg, *looser) else str(arg)


def _spell_sum(terms: Terms) -> str:
    text = ""
    for monomial, factor in sorted(terms.items(), key=lambda term: term[1] < 0):
        parts = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
        alone = len(monomial) == 1 and not parts
        for atom in monomial:
            bare = alone and (atom.op in ("//", "%") or len(terms) == 1) and (factor > 0 or bool(text))
            parts.append(atom.text if bare else _operand(atom))
        sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
        text += sign + "*".join(parts)
    return text


def _spell_remainder(terms: Terms) -> str | None:
    """`a - c*(a//c)` reads better as `a % c`."""
    for monomial, factor in terms.items():
        if len(monomial) == 1 and factor < 0 and monomial[0].divisor == -factor:
            dividend = monomial[0].sizes[0]
            if {**terms_of(dividend), monomial: factor} == terms:
                return f"{_operand(dividend)} % {-factor}"
    return None
