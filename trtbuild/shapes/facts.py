"""What is known of one tensor, and what a node demands of the input sizes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trtbuild.errors import ModelError
from trtbuild.graph import Array, Constant, DType, Node
from trtbuild.shapes.symbolic.expr import Expr, Size

Dim = int | Expr | None
Sizes = tuple[Size, ...]
MOST_VALUES = 128  # the elements of larger tensors are not followed
MOST_AXES = 32  # nor those of tensors with more axes than numpy takes
UNKNOWN = "?"  # begins the name of a size that the input sizes do not determine


@dataclass(slots=True, eq=False)
class Fact:
    dtype: DType | None = None
    shape: Sizes | None = None
    # The elements: Size for integers and booleans, what `reals` works on for floats, None where unknown.
    value: Array | None = None
    # A sequence: its members, or one fact that is true of all of them.
    items: "tuple[Fact, ...] | None" = None
    member: "Fact | None" = None
    is_sequence: bool = False
    # The node to name if `shape` is None.
    culprit: Node | None = None
    # Whether the elements depend on the values of the model's inputs, and not on sizes and constants alone.
    from_data: bool = False


@dataclass(frozen=True)
class Demand:
    """`node` runs only where `condition` is 1. Elsewhere it would `fault`, with `sizes` put into `detail`."""

    node: Node
    condition: Size
    fault: str
    detail: str = ""
    sizes: Sizes = ()

    @property
    def text(self) -> str:
        return str(self.condition) if self.condition else f"never to {self.fault}"

    @property
    def symbols(self) -> frozenset[str]:
        return self.condition.symbols if isinstance(self.condition, Expr) else frozenset()


@dataclass(frozen=True)
class Counter:
    """A loop's counter stays from 0 to `last`. `gets_there` is false if the loop may stop earlier."""

    last: Size
    gets_there: bool


def is_known(size: object) -> bool:
    return size is not None and UNKNOWN not in getattr(size, "text", "")


def is_followed(dtype: DType | None) -> bool:
    return dtype is not None and (dtype.kind in "iub" or dtype.name in ("float32", "float64"))


def elements(items: Any, shape: tuple[int, ...] | None = None) -> Array:
    """An object array; flat unless a shape is given."""
    array = np.empty(len(items), object)
    array[:] = items
    return array if shape is None else array.reshape(shape)


def read(constant: Constant) -> Array | None:
    try:
        return constant.values
    except (OSError, ValueError, ModelError):  # a lenient load puts up with missing weights
        return None


def fact_of(constant: Constant) -> Fact:
    fact = Fact(constant.dtype, constant.shape)
    if constant.size <= MOST_VALUES and is_followed(fact.dtype) and (values := read(constant)) is not None:
        fact.value = (values.astype(np.int64) if values.dtype == bool else values).astype(object)
    return fact
