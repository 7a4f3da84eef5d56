"""One fused node, as the rule that expands it sees it."""

from collections.abc import Sequence
from typing import Any

import numpy.typing as npt

from trtbuild.graph import Builder, Constant, DType, Graph, Node, Tensor
from trtbuild.passes.context import Context

Results = Sequence[Tensor | None]


class NotExpandableError(Exception):
    """Its text says why the node stays."""


class Call(Builder):
    """Builds into a graph of its own, which is dropped if the rule gives up."""

    def __init__(self, context: Context, node: Node) -> None:
        super().__init__(context.model, Graph(), node.name)
        self.context, self.fused = context, node

    def __getitem__(self, index: int) -> Tensor:
        if (tensor := self.fused.input(index)) is None:
            raise NotExpandableError(f"its input {index} is missing")
        return tensor

    def optional(self, index: int) -> Tensor | None:
        return self.fused.input(index)

    def attr(self, name: str, default: Any = None) -> Any:
        if default is None and name not in self.fused.attrs:
            raise NotExpandableError(f"its attribute '{name}' is missing")
        return self.fused.attrs.get(name, default)

    def wants(self, index: int) -> bool:
        return self.context.is_used(self.fused.output(index))

    def refuse(
        self, *, inputs: Sequence[int] = (), outputs: Sequence[int] = (), attrs: Sequence[str] = ()
    ) -> None:
        """Give up on a node that uses any of these."""
        used = [f"input {index}" for index in inputs if self.optional(index)]
        used += [f"output {index}" for index in outputs if self.wants(index)]
        used += [f"attribute '{name}'" for name in attrs if self.fused.attrs.get(name)]
        if used:
            raise NotExpandableError(f"there is no rule for its {used[0]}")

    def know_attributes(self, *names: str) -> None:
        """Give up on an attribute that a later ONNX Runtime added, rather than ignore it."""
        self.refuse(attrs=[name for name in self.fused.attrs if name not in names])

    @property
    def dtype(self) -> DType:
        """The floating-point type in which the node works."""
        weights = [
            x.dtype for x in self.fused.inputs if isinstance(x, Constant) and x.dtype.kind not in "iub"
        ]
        for dtype in (self.context.shapes.dtype(self.fused.inputs[0]), *weights):
            if dtype is not None and dtype.kind not in "iub":
                return dtype
        raise NotExpandableError("the type of its input is unknown")

    def rank(self, x: Tensor) -> int:
        if (rank := self.context.shapes.rank(x)) is None:
            raise NotExpandableError(f"the rank of '{x.name}' is unknown")
        return rank

    def size(self, x: Tensor, axis: int) -> int | None:
        shape = self.context.shapes.shape(x)
        return self.context.shapes.fixed(shape[axis]) if shape else None

    def number(self, value: npt.ArrayLike) -> Constant:
        return self.const(value, self.dtype)

    def plus(self, x: Tensor, addend: Tensor | None) -> Tensor:
        return x if addend is None else self.op("Add", x, addend)

    def times(self, x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else self.op("Mul", x, self.number(factor))

    def unsqueeze(self, x: Tensor, *axes: int) -> Tensor:
        return self.over_axes("Unsqueeze", x, axes)

    def part(
        self, x: Tensor, start: int | Tensor, end: int | Tensor | None, axis: int, step: int = 1
    ) -> Tensor:
        bounds = (
            [each] if isinstance(each, int) else each
            for each in (start, (1 << 31) - 1 if end is None else end)
        )
        return self.op("Slice", x, *bounds, [axis], [step])
