"""Integers that are a sum of multiples of scalar tensors."""

from dataclasses import dataclass

import numpy as np

from trtbuild.graph import Builder, Tensor


@dataclass(frozen=True)
class Linear:
    offset: int = 0
    terms: tuple[tuple[Tensor, int], ...] = ()

    @classmethod
    def of(cls, tensor: Tensor) -> "Linear":
        return cls(0, ((tensor, 1),))

    def __add__(self, other: "Linear | int") -> "Linear":
        if isinstance(other, int):
            return Linear(self.offset + other, self.terms)
        factors = dict(self.terms)
        for tensor, factor in other.terms:
            factors[tensor] = factors.get(tensor, 0) + factor
        terms = sorted((term for term in factors.items() if term[1]), key=lambda term: term[0].name)
        return Linear(self.offset + other.offset, tuple(terms))

    def __mul__(self, factor: int) -> "Linear":
        return Linear(self.offset * factor, tuple((t, f * factor) for t, f in self.terms if factor))

    def __sub__(self, other: "Linear") -> "Linear":
        return self + other * -1

    def factor(self, tensor: Tensor) -> int:
        return dict(self.terms).get(tensor, 0)

    def at(self, tensor: Tensor, value: int) -> "Linear":
        """With `value` in the place of `tensor`."""
        return self - Linear.of(tensor) * self.factor(tensor) + value * self.factor(tensor)

    def emit(self, edit: Builder) -> Tensor:
        """Nodes that compute it, as an int64 scalar."""
        total: Tensor = edit.const(self.offset, np.int64)
        for tensor, factor in self.terms:
            total = edit.op("Add", total, edit.op("Mul", scalar(edit, tensor), factor))
        return total


def scalar(edit: Builder, tensor: Tensor) -> Tensor:
    """A tensor of one integer, as an int64 of rank 0."""
    return edit.op("Reshape", edit.cast(tensor, np.int64), [])
