"""Which way an expression moves as one name grows."""

from collections.abc import Iterable

from trtbuild.shapes.symbolic.bounds import Bounds
from trtbuild.shapes.symbolic.expr import Atom, Monomial, Size, from_terms, symbols_of, terms_of


def trend(bounds: Bounds, size: Size, name: str) -> int | None:
    """1 if it never falls, -1 if it never rises, 0 if it does neither, and None if that is not known."""
    if name not in symbols_of(size):
        return 0
    factors: dict[Atom, dict[Monomial, int]] = {}
    for monomial, factor in terms_of(size).items():
        moving = [atom for atom in monomial if name in atom.symbols]
        if len(moving) > 1:
            return None
        if moving:
            factors.setdefault(moving[0], {})[tuple(atom for atom in monomial if atom != moving[0])] = factor
    return _shared(
        _scaled(_of_atom(bounds, atom, name), *bounds.bounds(from_terms(terms)))
        for atom, terms in factors.items()
    )


def _scaled(direction: int | None, low: int, high: int) -> int | None:
    return None if direction is None or low < 0 < high else direction if low >= 0 else -direction


def _of_atom(bounds: Bounds, atom: Atom, name: str) -> int | None:
    if not atom.op:
        return 1
    if atom.divisor or atom.op in ("min", "max"):
        return _shared(trend(bounds, part, name) for part in atom.sizes)
    return None


def _shared(directions: Iterable[int | None]) -> int | None:
    found = set(directions) - {0}
    return None if len(found) > 1 else next(iter(found), 0)
