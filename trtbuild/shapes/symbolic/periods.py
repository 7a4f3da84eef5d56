"""Show that a condition on one name repeats for ever, without trying its values."""

import math

from trtbuild.shapes.symbolic.expr import COMPARISONS, Atom, Expr, Size


def period_of(condition: Size) -> int | None:
    """A step of the name that never changes the condition, if one can be proved."""
    step = _common_step(condition)
    return step if _drift(condition, step) == 0 else None


def _common_step(size: object) -> int:
    atoms = [atom for monomial in size.terms for atom in monomial] if isinstance(size, Expr) else []
    return math.lcm(*((atom.divisor or 1) * math.lcm(*map(_common_step, atom.args)) for atom in atoms))


def _drift(size: Size, step: int) -> int | None:
    """What `size` gains when the name gains `step`, if that is the same everywhere."""
    total = 0
    for monomial, factor in size.terms.items() if isinstance(size, Expr) else ():
        drifts = [_atom_drift(atom, step) for atom in monomial]
        if None in drifts or (len(drifts) > 1 and any(drifts)):
            return None
        total += factor * sum(filter(None, drifts))
    return total


def _atom_drift(atom: Atom, step: int) -> int | None:
    if not atom.op:
        return step
    if atom.op in ("floor", "ceil", "round"):
        return None
    first, *others = (_drift(arg, step) for arg in atom.sizes)
    if first is None:
        return None
    if atom.divisor:
        return None if first % atom.divisor else first // atom.divisor
    if atom.op == "if":
        return others[0] if first == 0 and others[0] == others[1] else None
    if any(drift != first for drift in others):
        return None
    if atom.op in ("min", "max"):
        return first
    return 0 if atom.op in COMPARISONS or first == 0 else None
