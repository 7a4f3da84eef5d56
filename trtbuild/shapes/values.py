"""Elementwise arithmetic on single elements: sizes, conditions, and floats that are made from sizes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from trtbuild.graph import DType
from trtbuild.ops import COMPARISONS
from trtbuild.shapes.symbolic import reals
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbolic.expr import Atom, Expr, Size, product, total

ROUNDINGS = {"Floor": "floor", "Ceil": "ceil", "Round": "round"}
_SIGNS = {"Add": "+", "Sum": "+", "Sub": "-", "Mul": "*", "Div": "/"}
LOGIC = COMPARISONS | {"And", "Or", "Xor", "Not"}

ON_INTEGERS: dict[str, Any] = {
    "Add": lambda m, a, b: a + b,
    "Sum": lambda m, *parts: total(parts),
    "Sub": lambda m, a, b: a - b,
    "Mul": lambda m, a, b: a * b,
    "Div": lambda m, a, b: None if b == 0 else m.truncated(a, b),
    "Mod": lambda m, a, b: None if b == 0 else a % b,
    "FMod": lambda m, a, b: None if b == 0 else a - b * m.truncated(a, b),
    "Pow": lambda m, a, b: product([a] * int(b)) if b in range(64 if isinstance(a, int) else 5) else None,
    "Min": Algebra.minimum,
    "Max": Algebra.maximum,
    "Neg": lambda m, a: -a,
    "Abs": lambda m, a: m.maximum(a, -a),
    "Relu": lambda m, a: m.maximum(a, 0),
    "Sign": lambda m, a: m.clamp(a, -1, 1),
    "Equal": Algebra.equal,
    "Less": lambda m, a, b: m.at_least(b - 1, a),
    "LessOrEqual": lambda m, a, b: m.at_least(b, a),
    "Greater": lambda m, a, b: m.at_least(a - 1, b),
    "GreaterOrEqual": Algebra.at_least,
    "And": Algebra.all_of,
    "Or": Algebra.any_of,
    "Xor": lambda m, a, b: m.negate(m.equal(a, b)),
    "Not": Algebra.negate,
}
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal, "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal, "Neg": np.negative, "Abs": np.abs, "Sign": np.sign, "FMod": np.fmod,
    "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Relu": lambda a: np.maximum(a, 0.0),
    "Min": lambda *parts: np.min(parts), "Max": lambda *parts: np.max(parts),
}  # fmt: skip


def combine(algebra: Algebra, op: str, dtype: DType, *items: Any) -> Any:
    """One element of the result of `op`, or None."""
    if None in items:
        decisive = {"And": 0, "Or": 1}.get(op)
        return decisive if decisive in items else None
    if dtype.kind == "f":
        return _on_floats(algebra, op, 8 * dtype.itemsize, items)
    if op not in ON_INTEGERS or (op != "Pow" and not all(isinstance(item, int | Expr) for item in items)):
        return None
    result = ON_INTEGERS[op](algebra, *items)
    return result if op in LOGIC else stored(algebra, result, dtype)


def _on_floats(algebra: Algebra, op: str, bits: int, items: tuple[Any, ...]) -> Any:
    if op in _SIGNS:
        return reals.compute(algebra, _SIGNS[op], items, bits) if len(items) == 2 else None
    if op == "Reciprocal":
        return reals.compute(algebra, "/", (1.0, *items), bits)
    if op == "Sqrt" or (op == "Pow" and items[1] == 0.5):
        return reals.compute(algebra, "sqrt", items[:1], bits)
    if op == "Pow":
        return reals.compute(algebra, "*", items[:1] * 2, bits) if items[1] == 2 else None
    if all(isinstance(item, int | float) for item in items):
        with np.errstate(all="ignore"):
            result = _ON_CONSTANTS[op](*items) if op in _ON_CONSTANTS else None
        return None if result is None else int(result) if op in LOGIC else float(result)
    if op in ROUNDINGS:
        return _as_float(reals.rounded(algebra, ROUNDINGS[op], items[0]))
    if op == "Neg":
        return reals.compute(algebra, "-", (0.0, *items), bits)
    if any(isinstance(item, Atom) or (isinstance(item, float) and item % 1 != 0) for item in items):
        finite = all(math.isfinite(item) for item in items if isinstance(item, float))
        return Atom(op.lower(), items) if op in ("Min", "Max") and finite and len(items) > 1 else None
    result = ON_INTEGERS[op](algebra, *(int(item) if isinstance(item, float) else item for item in items))
    return result if op in LOGIC else _as_float(result)


def _as_float(size: Size | None) -> Any:
    return float(size) if isinstance(size, int) else size


def stored(algebra: Algebra, size: Size | None, dtype: DType) -> Size | None:
    """`size` as an integer of this type holds it: None if it may overflow."""
    if size is None or dtype.kind == "b":
        return size
    bits = 8 * dtype.itemsize
    least = -(1 << bits - 1) if dtype.kind == "i" else 0
    if isinstance(size, int):
        return (size - least) % (1 << bits) + least
    if dtype == np.int64:
        return size if all(abs(factor) <= 1 << 63 for factor in size.terms.values()) else None
    low, high = algebra.bounds(size)
    unlimited = bits >= 32 and any(algebra.ranges[name][1] == LARGEST_SIZE for name in size.symbols)
    return size if (least <= low and high < least + (1 << bits)) or (unlimited and least < 0) else None


def converted(algebra: Algebra, source: DType, target: DType, item: Any) -> Any:
    if item is None or source == target:
        return item
    if target.kind == "f":
        return reals.narrowed(algebra, item, 8 * target.itemsize)
    if target.kind == "b":
        if isinstance(item, Expr):
            return algebra.negate(algebra.equal(item, 0))
        return None if isinstance(item, Atom) else int(item != 0)
    if source.kind != "f":
        return stored(algebra, item, target)
    whole = reals.rounded(algebra, "trunc", item)
    return whole if stored(algebra, whole, target) == whole else None
