"""One TensorFlow node as a formula sees it, and the table of formulas."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from trtbuild.graph import Array, Builder, Constant, DType, Node
from trtbuild.ops import OWN_DOMAIN
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import INT64, Size, Term
from trtbuild.sources.request import Dims


@dataclass(frozen=True)
class Facts:
    """What TensorFlow says of a node. A complex input is its real part, and `imaginary` places the rest."""

    op: str
    attrs: dict[str, Any]
    dtypes: list[DType]
    shapes: list[Dims | None]
    result_dtypes: list[DType]
    makers: list[str]  # the operator that gives each input
    imaginary: dict[int, int] = field(default_factory=dict)


class Call(Site):
    """A Site whose types and sizes come from TensorFlow, so that a lowering's helpers serve here too."""

    def __init__(self, builder: Builder, node: Node, facts: Facts) -> None:
        self.builder, self.node, self.facts, self.op, self.attrs = builder, node, facts, facts.op, facts.attrs
        self.opset, self.warnings = 0, []

    @property
    def result_dtype(self) -> DType:
        return self.facts.result_dtypes[0]

    def needs_opset(self, opset: int) -> None:
        self.opset = max(self.opset, opset)

    def dtype(self, index: int = 0) -> DType:
        return self.facts.dtypes[index]

    def rank(self, index: int = 0) -> int:
        if (shape := self.facts.shapes[index]) is None:
            raise DeclinedError(f"the rank of its input {index} is not known; give it with tf.ensure_shape")
        return len(shape)

    def fixed(self, axis: int, index: int = 0) -> int | None:
        shape = self.facts.shapes[index]
        return None if shape is None else shape[self.axis(axis, index)]

    def size(self, axis: int, index: int = 0) -> Size:
        """Read as the model runs even if it is fixed, since the profile may free it. Else it is folded."""
        return self.input(index).dims(self.axis(axis, index))

    def known(self, index: int) -> Array | None:
        tensor = self.node.input(index)
        return tensor.values if isinstance(tensor, Constant) else None

    def constant(self, index: int) -> Array:
        if (values := self.known(index)) is None:
            raise DeclinedError(f"its input {index} must be a constant")
        return values

    def operands(self, count: int) -> list[Term]:
        return [self.input(index) for index in range(count)]

    def own(self, op: str, *operands: Term, gives: DType | None = None, **attrs: Any) -> Term:
        """One of trtbuild's own operators, which is lowered once the profiles are known."""
        node = self.builder.node(op, [each.tensor for each in operands], 1, **attrs)
        node.domain = OWN_DOMAIN
        return Term(self.builder, node.outputs[0], gives or operands[0].dtype)

    def greater(self, first: Size, second: Size) -> Size:
        return self.term(first, INT64).at_least(second)


Write = Callable[[Call], Results]
_Write = TypeVar("_Write", bound=Write)


@dataclass(frozen=True)
class Formula:
    """`when` picks the forms that it is for, and tf2onnx gets the rest. `opset` is the least it needs."""

    write: Write
    opset: int
    when: Callable[[Call], bool]


FORMULAS: dict[str, Formula] = {}
COMPLEX_FORMULAS: dict[str, Formula] = {}


def formula(
    ops: str,
    opset: int = 13,
    when: Callable[[Call], bool] = lambda _: True,
    table: dict[str, Formula] = FORMULAS,
) -> Callable[[_Write], _Write]:
    """Register a function from a Call to its results. It raises DeclinedError where it cannot be exact."""

    def register(write: _Write) -> _Write:
        table.update(dict.fromkeys(ops.split(), Formula(write, opset, when)))
        return write

    return register
