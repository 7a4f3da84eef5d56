"""One node, as a rule sees it: its inputs as Terms, and what is known about them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from trtbuild.graph import Array, Constant, DType, Node, Tensor
from trtbuild.rewrite.context import Context, DeclinedError
from trtbuild.rewrite.terms import INT64, UNKNOWN, Size, Term, Value
from trtbuild.target.form import Form

# The node's new outputs in order; None, or no entry, for one that nothing uses.
Results = Term | Sequence[Term | None]


class Site:
    """A method that needs a fact which is not known raises DeclinedError."""

    def __init__(self, context: Context, node: Node) -> None:
        self.context, self.node, self.attrs, self.target = context, node, node.attrs, context.target
        self.builder = context.edit(node)
        self.warnings: list[str] = []

    @property
    def form(self) -> Form:
        return Form(self.target, self.node, self.context.model.opset, lambda: self.context.shapes)

    def has(self, index: int) -> bool:
        return self.node.input(index) is not None

    def used(self, index: int) -> bool:
        return self.context.is_used(self.node.output(index))

    def tensor(self, index: int) -> Tensor:
        if (tensor := self.node.input(index)) is None:
            raise DeclinedError(f"input {index} is missing")
        return tensor

    def dtype(self, index: int = 0) -> DType:
        dtype = self.context.shapes.dtype(self.tensor(index))
        return UNKNOWN if dtype is None else dtype

    def input(self, index: int = 0) -> Term:
        return Term(self.builder, self.tensor(index), self.dtype(index))

    def real(self, index: int = 0) -> Term:
        """An input, as of the floating-point type in which the node works. Only its weights may tell."""
        types = [self.dtype(), *(x.dtype for x in self.node.inputs if isinstance(x, Constant))]
        dtype = next((each for each in types if each.kind not in "iubO"), UNKNOWN)
        return Term(self.builder, self.tensor(index), dtype)

    def required(self, attribute: str) -> Any:
        if attribute not in self.attrs:
            raise DeclinedError(f"its attribute '{attribute}' is missing")
        return self.attrs[attribute]

    def refuse(
        self, *, inputs: Sequence[int] = (), outputs: Sequence[int] = (), attrs: Sequence[str] = ()
    ) -> None:
        """Decline a node that uses any of these."""
        used = [f"input {index}" for index in inputs if self.has(index)]
        used += [f"output {index}" for index in outputs if self.used(index)]
        used += [f"attribute '{name}'" for name in attrs if self.attrs.get(name)]
        if used:
            raise DeclinedError(f"there is no rule for its {used[0]}")

    def know_attributes(self, *names: str) -> None:
        """Decline an attribute that a later release added, rather than ignore it."""
        self.refuse(attrs=[name for name in self.attrs if name not in names])

    def inputs(self) -> list[Term | None]:
        return [self.optional(index) for index in range(len(self.node.inputs))]

    def rank(self, index: int = 0) -> int:
        if (rank := self.context.shapes.rank(self.tensor(index))) is None:
            raise DeclinedError(f"the rank of '{self.tensor(index).name}' is not known")
        return rank

    def axis(self, axis: int, index: int = 0) -> int:
        """`axis` of an input, counted from the front."""
        rank = self.rank(index)
        if not -rank <= axis < rank:
            raise DeclinedError(f"axis {axis} does not exist in a tensor of rank {rank}")
        return axis % rank

    def fixed(self, axis: int, index: int = 0) -> int | None:
        shape = self.context.shapes.shape(self.tensor(index))
        size = shape[self.axis(axis, index)] if shape is not None else None
        return size if isinstance(size, int) else None

    def size(self, axis: int, index: int = 0) -> Size:
        fixed = self.fixed(axis, index)
        return self.input(index).shape().take(axis) if fixed is None else fixed

    def sizes(self, index: int = 0) -> list[Size]:
        return [self.size(axis, index) for axis in range(self.rank(index))]

    def bounds(self, axis: int, index: int = 0) -> tuple[int, int | None]:
        axis = self.axis(axis, index)
        shape = self.context.shapes.shape(self.tensor(index))
        return (0, None) if shape is None or shape[axis] is None else self.context.shapes.bounds(shape[axis])

    def longest(self, axis: int, index: int = 0) -> int:
        if (high := self.bounds(axis, index)[1]) is None:
            raise DeclinedError(f"axis {axis} of '{self.tensor(index).name}' has no known upper bound")
        return high

    def known(self, index: int) -> Array | None:
        tensor = self.node.input(index)
        if tensor is None:
            return None
        return tensor.values if isinstance(tensor, Constant) else self.context.shapes.constant(tensor)

    def constant(self, index: int) -> Array:
        if (values := self.known(index)) is None:
            raise DeclinedError(f"'{self.tensor(index).name}' is not a constant")
        return values

    def entry(self, index: int, position: int = 0) -> Size:
        """One element of an integer input."""
        if (values := self.known(index)) is not None:
            return int(values.reshape(-1)[position])
        return self.input(index).to(INT64).reshape(-1).take(position)

    def term(self, value: Value, dtype: npt.DTypeLike = INT64) -> Term:
        if isinstance(value, Term):
            return value.to(dtype)
        return Term(self.builder, self.builder.const(value, dtype), dtype)

    def arange(self, count: Size) -> Term:
        if isinstance(count, int):
            return self.term(np.arange(count))
        return self.term(0).op("Range", count, 1)

    def again(self, inputs: Sequence[Term | None], outputs: int = 1, **changes: Any) -> list[Term]:
        """The same operator on other inputs, whose first gives the results' type. None drops an attribute."""
        tensors = [None if each is None else each.tensor for each in inputs]
        made = self.builder.node(self.node.op, tensors, outputs, **(self.attrs | changes))
        dtype = UNKNOWN if inputs[0] is None else inputs[0].dtype
        return [Term(self.builder, tensor, dtype) for tensor in made.outputs]

    def fused(self, op: str, inputs: Sequence[Term | None], outputs: int, **attrs: Any) -> list[Term]:
        """A float operator of this node's own domain, for the pass that expands those."""
        made = self.builder.node(op, [None if x is None else x.tensor for x in inputs], outputs, **attrs)
        made.domain = self.node.domain
        return [Term(self.builder, tensor, UNKNOWN) for tensor in made.outputs]

    def optional(self, index: int) -> Term | None:
        return self.input(index) if self.has(index) else None

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def commit(self, results: Results, reason: str) -> None:
        terms = [results] if isinstance(results, Term) else results
        self.builder.replace(self.node, *(None if term is None else term.tensor for term in terms))
        self.context.changed(self.node, reason)
