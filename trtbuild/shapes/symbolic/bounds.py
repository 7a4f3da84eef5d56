"""The least and greatest values of an expression. They may be loose, and are never wrong."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from trtbuild.shapes.symbolic.evaluation import OPERATIONS, Evaluator
from trtbuild.shapes.symbolic.expr import COMPARISONS, Argument, Atom, Expr, Size, Terms, multiply

Interval = tuple[int, int]
LARGEST_SIZE = (1 << 31) - 1  # stands for a size that no profile limits
ANY_VALUE = (-(1 << 63), (1 << 63) - 1)
_MOST_FACTORS_EXPANDED = 6  # each one doubles the terms
_MOST_TRIED = 1 << 12
_MOST_CASES_DEEP = 5


class Bounds:
    def __init__(self, ranges: Mapping[str, Interval]) -> None:
        self.ranges = dict(ranges)
        self._floors: dict[Atom, int] = {}
        self._forget()

    def _forget(self) -> None:
        self._of_sums: dict[Expr, Interval] = {}
        self._of_atoms: dict[Atom, Interval] = {}

    def bounds(self, size: Size) -> Interval:
        if isinstance(size, int):
            return size, size
        if (found := self._of_sums.get(size)) is None:
            found = self._of_sums[size] = self._bounds(size)
        return found

    def low(self, size: Size) -> int:
        return self.bounds(size)[0]

    def high(self, size: Size) -> int:
        return self.bounds(size)[1]

    def fixed(self, size: Size) -> int | None:
        low, high = self.bounds(size)
        return low if low == high else None

    def assume(self, size: Size, least: int) -> None:
        """Take `size >= least` as given from now on, where that says something about a single atom."""
        if isinstance(size, int) or not self.low(size) < least <= self.high(size):
            return
        (monomial, factor), *others = ((m, factor) for m, factor in size.terms.items() if m)
        if others or len(monomial) > 1 or factor < 0:
            return
        (atom,), floor = monomial, -((size.terms.get((), 0) - least) // factor)
        if atom.op:
            self._floors[atom] = floor
        else:
            self.ranges[atom.text] = (floor, self.ranges[atom.text][1])
        self._forget()
        if atom.divisor:
            self.assume(atom.sizes[0], floor * atom.divisor)

    def tried(self, size: Expr, most: int = _MOST_TRIED) -> Interval | None:
        """Exact bounds, from every value of the one name that varies."""
        varying = [name for name in size.symbols if self.ranges[name][0] != self.ranges[name][1]]
        env: dict[str, object] = {name: self.ranges[name][0] for name in size.symbols}
        for name in varying:
            low, high = self.ranges[name]
            if len(varying) > 1 or high - low > most:
                return None
            env[name] = np.arange(low, high + 1)
        values = np.asarray(Evaluator(env)(size))
        return int(values.min()), int(values.max())

    def _bounds(self, expr: Expr) -> Interval:
        low, high = self._by_terms(expr)
        if low == high or not _repeats_a_name(expr):
            return low, high
        least, most = self.tried(expr) or (self._by_cases(expr, 0), -self._by_cases(-expr, 0))
        return (max(low, least), min(high, most)) if least <= high and low <= most else (low, high)

    def _by_terms(self, expr: Expr) -> Interval:
        """With each atom counted from its own least value, so that `(h - 2)*(w - 2)` comes out exact."""
        shifted: Terms = {}
        low = high = 0
        for monomial, factor in expr.terms.items():
            if len(monomial) > _MOST_FACTORS_EXPANDED:
                ends = [factor]
                for atom in monomial:
                    corners = [end * side for end in ends for side in self._atom(atom)]
                    ends = [min(corners), max(corners)]
                low, high = low + ends[0], high + ends[1]
                continue
            part: Terms = {(): factor}
            for atom in monomial:
                part = multiply(part, {(atom,): 1, (): self._atom(atom)[0]})
            for key, amount in part.items():
                shifted[key] = shifted.get(key, 0) + amount
        offset = shifted.pop((), 0)
        low, high = low + offset, high + offset
        for monomial, factor in shifted.items():
            reach = factor * math.prod(most - least for least, most in map(self._atom, monomial))
            low, high = low + min(reach, 0), high + max(reach, 0)
        return low, high

    def _by_cases(self, size: Size, depth: int) -> int:
        """A lower bound that opens up atoms, so that parts of `h - 8*(h//8)` or `n - min(n, 512)` cancel."""
        if isinstance(size, int):
            return size
        plain = self._by_terms(size)[0]
        atoms = [
            m[0] for m in size.terms if len(m) == 1 and (m[0].divisor or m[0].op in ("min", "max", "if"))
        ]
        if not atoms or len(size.terms) == 1 or depth > _MOST_CASES_DEEP:
            return plain
        atom = max(atoms, key=lambda each: len(each.text))
        factor = size.terms[(atom,)]
        rest = size - Expr({(atom,): factor})
        if c := atom.divisor:
            scaled = rest * c + (atom.sizes[0] - (c - 1 if factor > 0 else 0)) * factor
            return max(plain, -(-self._by_cases(scaled, depth + 1) // c))
        choices = atom.sizes[1:] if atom.op == "if" else atom.sizes
        lows = [self._by_cases(rest + choice * factor, depth + len(choices) - 1) for choice in choices]
        each_is_a_bound = atom.op == ("max" if factor > 0 else "min")
        return max(plain, max(lows) if each_is_a_bound else min(lows))

    def _atom(self, atom: Atom) -> Interval:
        if not atom.op:
            return self.ranges[atom.text]
        if (found := self._of_atoms.get(atom)) is None:
            low, high = self._operation(atom)
            found = self._of_atoms[atom] = (min(high, max(low, self._floors.get(atom, low))), high)
        return found

    def _operation(self, atom: Atom) -> Interval:
        if atom.op in ("floor", "ceil", "round"):
            least, most = self.real_bounds(atom.args[0])
            if not math.isfinite(most - least):
                return ANY_VALUE
            return int(OPERATIONS[atom.op](least)), int(OPERATIONS[atom.op](most))
        if atom.op in COMPARISONS:
            return _comparison(atom.op, *self.bounds(atom.sizes[0] - atom.sizes[1]))
        spans = [self.bounds(arg) for arg in atom.sizes]
        if atom.op in ("//", "%"):
            return _division(atom.op, *spans)
        if atom.op == "if":
            test, *choices = spans
            choices = choices if test[0] != test[1] else [choices[0 if test[0] else 1]]
            return min(low for low, _ in choices), max(high for _, high in choices)
        pick = min if atom.op in ("min", "and") else max
        return pick(low for low, _ in spans), pick(high for _, high in spans)

    def real_bounds(self, arg: Argument) -> tuple[float, float]:
        if not isinstance(arg, Atom):
            return (arg, arg) if isinstance(arg, float) else self.bounds(arg)
        spans = [self.real_bounds(part) for part in arg.args]
        if arg.op == "/" and spans[1][0] <= 0 <= spans[1][1]:
            return -math.inf, math.inf
        with np.errstate(all="ignore"):
            corners = [float(OPERATIONS[arg.op](*corner)) for corner in itertools.product(*spans)]
        return (min(corners), max(corners)) if all(map(math.isfinite, corners)) else (-math.inf, math.inf)


def _repeats_a_name(expr: Expr) -> bool:
    """Otherwise adding up the terms' bounds loses next to nothing."""
    atoms = [atom for monomial in expr.terms for atom in monomial]
    opaque = any(atom.op and not atom.divisor for atom in atoms)
    return opaque or sum(len(atom.symbols) for atom in atoms) > len(expr.symbols)


def _comparison(op: str, low: int, high: int) -> Interval:
    if op == ">=":
        return int(low >= 0), int(high >= 0)
    always, ever = int(low == high == 0), int(low <= 0 <= high)
    return (always, ever) if op == "==" else (1 - ever, 1 - always)


def _division(op: str, dividend: Interval, divisor: Interval) -> Interval:
    if op == "%":
        return min(0, divisor[0] + 1), max(0, divisor[1] - 1)
    divisors = {*divisor, *(d for d in (-1, 0, 1) if divisor[0] <= d <= divisor[1])}
    corners = [a // b if b else 0 for a in dividend for b in divisors]
    return min(corners), max(corners)
