"""One node, with what is known of it, as the tests for a backend's gaps see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trtbuild.graph import Array, Constant, DType, Node
from trtbuild.target.description import Target

if TYPE_CHECKING:
    from trtbuild.shapes import Analysis


@dataclass(frozen=True)
class Form:
    """What is not known is None. `analysis` is called only when needed, since it walks the whole graph."""

    target: Target
    node: Node
    opset: int
    analysis: Callable[[], Analysis]

    @property
    def attrs(self) -> dict[str, Any]:
        return self.node.attrs

    def has(self, index: int) -> bool:
        return self.node.input(index) is not None

    def constant(self, index: int) -> Array | None:
        """Only of an initializer: the parser folds next to nothing."""
        tensor = self.node.input(index)
        return tensor.values if isinstance(tensor, Constant) else None

    def is_computed(self, index: int) -> bool:
        return self.has(index) and not isinstance(self.node.inputs[index], Constant)

    def dtype(self, index: int = 0) -> DType | None:
        tensor = self.node.input(index)
        if isinstance(tensor, Constant):
            return tensor.dtype
        return None if tensor is None else self.analysis().dtype(tensor)

    def is_of(self, kinds: str, index: int = 0) -> bool:
        """By NumPy's letters for kinds of type. bfloat16 and the narrower floats are "V"."""
        return (dtype := self.dtype(index)) is not None and dtype.kind in kinds

    def shape(self, index: int = 0) -> tuple[Any, ...] | None:
        tensor = self.node.input(index)
        if isinstance(tensor, Constant):
            return tensor.shape
        return None if tensor is None else self.analysis().shape(tensor)

    def rank(self, index: int = 0) -> int | None:
        return None if (shape := self.shape(index)) is None else len(shape)

    def size(self, axis: int, index: int = 0) -> Any:
        """A number, or an expression of the free sizes."""
        shape = self.shape(index)
        return shape[axis] if shape is not None and -len(shape) <= axis < len(shape) else None
