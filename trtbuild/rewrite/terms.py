"""Tensors with Python's operators, so that a rule reads like the formula it builds."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from trtbuild.graph import Array, Builder, Constant, DType, Tensor
from trtbuild.rewrite.context import DeclinedError

UNKNOWN = np.dtype(object)
BOOL, INT32, INT64, FLOAT = map(np.dtype, (np.bool_, np.int32, np.int64, np.float32))
END = int(np.iinfo(np.int64).max)
_CAST_AT_ONCE = 1024  # elements; a larger constant keeps its compact type in the file

Size: TypeAlias = "int | Term"  # a Term here is an int64 scalar
Value: TypeAlias = "Term | float | Sequence[float] | Array | np.generic"


class Term:
    """A number or an array beside a Term becomes a constant of the Term's type."""

    __array_ufunc__ = None

    def __init__(self, builder: Builder, tensor: Tensor, dtype: npt.DTypeLike) -> None:
        self.builder, self.tensor, self.dtype = builder, tensor, np.dtype(dtype)

    def __bool__(self) -> bool:
        raise TypeError("a Term has no value until the model runs")

    def like(self, value: Value) -> "Term":
        if isinstance(value, Term):
            return value
        if self.dtype == UNKNOWN:
            raise DeclinedError("the type of an input is not known")
        return Term(self.builder, self.builder.const(value, self.dtype), self.dtype)

    def op(self, op: str, *rest: Any, gives: DType | None = None, **attrs: Any) -> "Term":
        """`op` of this and further inputs, of which a Python int or list is int64."""
        inputs = [each.tensor if isinstance(each, Term) else each for each in (self, *rest)]
        return Term(
            self.builder, self.builder.op(op, *inputs, **attrs), self.dtype if gives is None else gives
        )

    def to(self, dtype: npt.DTypeLike) -> "Term":
        if np.dtype(dtype) == self.dtype:
            return self
        if isinstance(self.tensor, Constant) and self.tensor.size <= _CAST_AT_ONCE:
            return Term(self.builder, self.builder.const(self.tensor.values.astype(dtype)), dtype)
        return self.cast(dtype)

    def cast(self, dtype: npt.DTypeLike) -> "Term":
        """As `to`, but always a node, for a Term whose own type is only assumed."""
        if np.dtype(dtype) == UNKNOWN:
            raise DeclinedError("the type of an input is not known")
        return Term(self.builder, self.builder.cast(self.tensor, dtype), dtype)

    def plus(self, addend: "Term | None") -> "Term":
        return self if addend is None else self + addend

    def __add__(self, other: Value) -> "Term":
        return self if _is(other, 0) else self.op("Add", self.like(other))

    def __sub__(self, other: Value) -> "Term":
        return self if _is(other, 0) else self.op("Sub", self.like(other))

    def __rsub__(self, other: Value) -> "Term":
        return self.like(other).op("Sub", self)

    def __mul__(self, other: Value) -> "Term":
        return self if _is(other, 1) else self.op("Mul", self.like(other))

    def __truediv__(self, other: Value) -> "Term":
        """Integers round towards zero."""
        return self if _is(other, 1) else self.op("Div", self.like(other))

    def __rtruediv__(self, other: Value) -> "Term":
        return self.like(other).op("Div", self)

    def __rfloordiv__(self, other: Value) -> "Term":
        return self.like(other) / self

    def __mod__(self, other: Value) -> "Term":
        return self.op("Mod", self.like(other))

    def __neg__(self) -> "Term":
        return self.op("Neg")

    def __lt__(self, other: Value) -> "Term":
        return self.op("Less", self.like(other), gives=BOOL)

    def __gt__(self, other: Value) -> "Term":
        return self.op("Greater", self.like(other), gives=BOOL)

    def equals(self, other: Value) -> "Term":
        return self.op("Equal", self.like(other), gives=BOOL)

    def __and__(self, other: "Term") -> "Term":
        return self.op("And", other)

    def __or__(self, other: "Term") -> "Term":
        return self.op("Or", other)

    def __xor__(self, other: "Term") -> "Term":
        return self.op("Xor", other)

    def __invert__(self) -> "Term":
        return self.op("Not")

    __radd__, __rmul__ = __add__, __mul__
    __floordiv__ = __truediv__  # for sizes and positions, which are never negative

    def where(self, condition: "Term", otherwise: Value) -> "Term":
        """This where `condition` holds, and `otherwise` elsewhere."""
        return condition.op("Where", self, self.like(otherwise), gives=self.dtype)

    def at_least(self, low: Value) -> "Term":
        return (
            self.like(low).where(self < low, self) if self._lacks_extremes else self.op("Max", self.like(low))
        )

    def at_most(self, high: Value) -> "Term":
        return (
            self.like(high).where(self > high, self)
            if self._lacks_extremes
            else self.op("Min", self.like(high))
        )

    @property
    def _lacks_extremes(self) -> bool:
        """Max and Min take integers only from opset 12."""
        return self.dtype.kind in "iu" and self.builder.model.opset < 12

    def clip(self, low: float, high: float) -> "Term":
        return self.op("Clip", self.like(low), self.like(high))

    def indexes(self, length: Size) -> "Term":
        """Whether each of these integers is a position on an axis of that length."""
        return (self > -1) & (self < length)

    def reduce(self, op: str, axes: Sequence[int], keep: bool = False) -> "Term":
        return self.over(f"Reduce{op}", axes, keepdims=int(keep))

    def unsqueeze(self, *axes: int) -> "Term":
        return self.over("Unsqueeze", axes) if axes else self

    def squeeze(self, *axes: int) -> "Term":
        return self.over("Squeeze", axes) if axes else self

    def trailing(self, count: int) -> "Term":
        """With `count` axes of size 1 at the end, so that it broadcasts against earlier axes."""
        return self.unsqueeze(*range(-count, 0))

    def transpose(self, *order: int) -> "Term":
        return self if list(order) == sorted(order) else self.op("Transpose", perm=list(order))

    def reshape(self, *sizes: Size) -> "Term":
        return self.op("Reshape", self.vector(sizes))

    def expand(self, *sizes: Size) -> "Term":
        return self.op("Expand", self.vector(sizes))

    def take(self, indices: "Term | Array | int | Sequence[int]", axis: int = 0) -> "Term":
        return self.op("Gather", indices, axis=axis)

    def slice(self, axis: int, start: Size, stop: Size = END) -> "Term":
        return self.op("Slice", self.vector([start]), self.vector([stop]), [axis])

    def part(self, axis: int, start: Size, stop: Size = (1 << 31) - 1, step: int = 1) -> "Term":
        """As `slice`, where a Term is a vector of one."""
        return self.op("Slice", *([x] if isinstance(x, int) else x for x in (start, stop, axis, step)))

    def pad(self, rank: int, axis: int, before: Size, after: Size, fill: float = 0) -> "Term":
        pads: list[Size] = [0] * (2 * rank)
        pads[axis], pads[rank + axis] = before, after
        return self.op("Pad", self.vector(pads), self.like(fill))

    def shape(self) -> "Term":
        return self.op("Shape", gives=INT64)

    def dims(self, axes: int | Sequence[int]) -> "Term":
        """Run-time sizes: a scalar for one axis, a vector for a list."""
        return self.shape().take(axes)

    def vector(self, sizes: Sequence[Size]) -> "Tensor | list[int]":
        if not any(isinstance(size, Term) for size in sizes):
            return [size for size in sizes if not isinstance(size, Term)]
        return self.builder.vector(*(s.unsqueeze(0).tensor if isinstance(s, Term) else s for s in sizes))

    def over(self, op: str, axes: Sequence[int], **attrs: Any) -> "Term":
        return Term(self.builder, self.builder.over_axes(op, self.tensor, axes, **attrs), self.dtype)


def _is(value: Value, number: int) -> bool:
    return isinstance(value, int | float) and value == number


def product(sizes: Sequence[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of a type."""
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return -np.inf, np.inf
