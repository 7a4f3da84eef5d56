"""The least and the greatest element of a tensor."""

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtbuild.graph import Array, Constant, DType
from trtbuild.shapes.facts import is_followed, read

_MOST_READ = 1 << 26


@dataclass(frozen=True)
class Span:
    """No element is outside the ends, which are sizes or, in a tensor of floats, what `reals` works on.

    An end that is reached is an element, unless the tensor is empty. With a `step`, both are reached, and the
    elements go from one to the other by that much.
    """

    low: Any
    high: Any
    reaches_low: bool = False
    reaches_high: bool = False
    step: int = 0

    @classmethod
    def exact(cls, low: Any, high: Any, step: int = 0) -> "Span":
        return cls(low, high, True, True, step)

    @property
    def is_uniform(self) -> bool:
        return bool(self.low == self.high)

    @property
    def is_exact(self) -> bool:
        return self.reaches_low and self.reaches_high

    @property
    def loose(self) -> "Span":
        """What holds for any selection of the elements."""
        return Span(self.low, self.high)


def of_type(dtype: DType | None) -> Span | None:
    if dtype is None or dtype.kind not in "iub":
        return None
    return Span(0, 1) if dtype.kind == "b" else Span(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def of_array(values: Array) -> Span | None:
    if not values.size:
        return Span(0, 0)
    if values.dtype.kind == "f":
        return Span.exact(float(values.min()), float(values.max())) if np.isfinite(values).all() else None
    low, high, flat = int(values.min()), int(values.max()), values.ravel()
    step = int(flat[1]) - int(flat[0]) if values.size > 1 and values.dtype.kind == "i" else 0
    even = step and abs(step) * (values.size - 1) == high - low and (np.diff(flat) == step).all()
    return Span.exact(low, high, step if even else 0)


# The analysis is repeated after each pass, and a table of indices can be large.
_OF_CONSTANTS: weakref.WeakKeyDictionary[Constant, dict[int | None, Span | None]] = (
    weakref.WeakKeyDictionary()
)


def of_constant(constant: Constant, column: int | None = None) -> Span | None:
    """`column` picks one entry of the last axis."""
    known = _OF_CONSTANTS.setdefault(constant, {})
    if column not in known:
        values = read(constant) if is_followed(constant.dtype) and constant.size <= _MOST_READ else None
        known[column] = (
            None if values is None else of_array(values if column is None else values[..., column])
        )
    return known[column]
