"""What a shape rule is given: one node, the facts about its inputs, and ways to state its demands."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from trtbuild.graph import Array, Constant, Node
from trtbuild.shapes.facts import MOST_VALUES, Demand, Extent, Fact, Sizes, is_known, read
from trtbuild.shapes.symbolic.algebra import Algebra, simplicity
from trtbuild.shapes.symbolic.bounds import ANY_VALUE, LARGEST_SIZE
from trtbuild.shapes.symbolic.expr import Size

if TYPE_CHECKING:
    from trtbuild.shapes.inference import Inference

# One entry for each output; a bare shape stands for a fact. Types are filled in from the operator's schema.
Result = Fact | Sizes | list[Fact | Sizes]
Rule = Callable[["Site"], Result]
_MOST_INDICES_READ = 1 << 16


class UndeterminedError(Exception):
    """Not even the rank of the result can be known."""


class Site:
    __slots__ = ("algebra", "attrs", "inputs", "node", "opset", "run")

    def __init__(self, run: "Inference", node: Node, inputs: list[Fact | None]) -> None:
        self.run, self.node, self.inputs = run, node, inputs
        self.algebra: Algebra = run.algebra
        self.attrs: dict[str, Any] = node.attrs
        self.opset: int = run.model.opset

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def fact(self, index: int) -> Fact:
        fact = self.inputs[index]
        if fact is None:
            raise ValueError("an input is missing")
        return fact

    def shape(self, index: int, rank: int | None = None) -> Sizes:
        """`rank` is the one that the operator prescribes, if any."""
        fact = self.fact(index)
        if fact.shape is None:
            if rank is None:
                raise UndeterminedError
            return tuple(self.run.unknown(fact.culprit or self.node) for _ in range(rank))
        if rank is not None and len(fact.shape) != rank:
            raise ValueError("an input has the wrong rank")
        return fact.shape

    def shapes(self) -> list[Sizes]:
        return [self.shape(index) for index in range(len(self.inputs)) if self.has(index)]

    def value(self, index: int) -> Array | None:
        return self.fact(index).value

    def sizes(self, index: int, count: int | None = None) -> list[Size]:
        """The elements of an integer input, with a new unknown for each that is not known."""
        fact = self.fact(index)
        if fact.dtype is not None and fact.dtype.kind in "fc":
            raise ValueError("a size is not an integer")
        if fact.value is not None:
            return [self.unknown_value() if item is None else item for item in fact.value.flat]
        tensor = self.node.inputs[index]
        if isinstance(tensor, Constant) and tensor.size <= _MOST_INDICES_READ:
            values = read(tensor)
            if values is not None:
                return [int(item) for item in values.flat]
        if fact.shape is not None and len(fact.shape) < 2:
            length = self.algebra.fixed(fact.shape[0]) if fact.shape else 1
            count = count if length is None else length
        if count is None or count > MOST_VALUES:
            raise UndeterminedError
        return [self.unknown_value() for _ in range(count)]

    def setting(self, name: str, index: int, count: int | None = None) -> list[Size] | None:
        """Integers that are an attribute in older opsets and an input in newer ones."""
        if name in self.attrs:
            given = self.attrs[name]
            return list(given) if isinstance(given, list | tuple) else [given]
        return self.sizes(index, count) if self.has(index) else None

    def whole(self, sizes: Sequence[Size]) -> list[int]:
        """For numbers that decide a rank or an axis."""
        found = [self.algebra.fixed(size) for size in sizes]
        if None in found:
            raise UndeterminedError
        return [number for number in found if number is not None]

    def axes(self, given: Sequence[Size], rank: int) -> list[int]:
        return [position(axis, rank) for axis in self.whole(given)]

    def axis(self, rank: int, default: int = 0) -> int:
        return position(self.attrs.get("axis", default), rank)

    def extent(self, index: int) -> Extent | None:
        """The least and the greatest element of an integer input."""
        fact, tensor = self.fact(index), self.node.inputs[index]
        if isinstance(tensor, Constant) and 0 < tensor.size <= _MOST_INDICES_READ:
            values = read(tensor) if tensor.dtype.kind in "iu" else None
            return None if values is None else (int(values.min()), int(values.max()))
        if fact.value is None or fact.dtype is None or fact.dtype.kind not in "iu":
            return fact.extent
        items: list[Any] = list(fact.value.flat)
        if not items or None in items:
            return fact.extent
        return self.algebra.minimum(*items), self.algebra.maximum(*items)

    def unknown(self, low: int = 0, high: int = LARGEST_SIZE) -> Size:
        return low if low == high else self.run.unknown(self.node, (low, high))

    def unknown_value(self) -> Size:
        return self.unknown(*ANY_VALUE)

    def unknown_shape(self, rank: int) -> Sizes:
        return tuple(self.unknown() for _ in range(rank))

    def require(self, condition: Size, fault: str, detail: str = "", *sizes: Size) -> None:
        """`fault` continues "the node would ...", and `detail` has a {} for each of `sizes`."""
        if condition != 1:
            self.run.demand(Demand(self.node, condition, fault, detail, sizes))

    def at_least(self, size: Size, least: int, fault: str, detail: str = "", *sizes: Size) -> Size:
        if self.algebra.low(size) < least:
            self.require(self.algebra.at_least(size, least), fault, detail, *sizes)
            self.run.assume(size, least)
        return size

    def natural(self, size: Size) -> Size:
        if not is_known(size) and self.algebra.low(size) < 0:
            return self.algebra.maximum(size, 0)
        return self.at_least(size, 0, "make a negative size", "{}", size)

    def agree(self, a: Size, b: Size, fault: str = "get unequal sizes") -> Size:
        """Demand that two sizes be equal, and return the more telling."""
        if a == b:
            return a
        self.require(self.algebra.equal(a, b), fault, "{} and {}", a, b)
        # A 1 beside a name is most often a batch that an exporter baked in: keep the name.
        return min(a, b, key=lambda size: (not is_known(size), size == 1, simplicity(size)))

    def divide(self, size: Size, parts: Size, fault: str = "divide a size unevenly") -> Size:
        self.require(self.algebra.equal(size % parts, 0), fault, "{} by {}", size, parts)
        return size // parts

    def broadcast(self, *shapes: Sizes) -> Sizes:
        result = shapes[0]
        for shape in shapes[1:]:
            if shape and shape != result:
                rank = max(len(shape), len(result))
                pairs = zip(padded(result, rank), padded(shape, rank), strict=True)
                result = tuple(self._stretch(a, b) for a, b in pairs)
        return result

    def stretches_to(self, shape: Sizes, target: Sizes) -> None:
        """One-way broadcasting."""
        if len(shape) > len(target):
            raise ValueError("an input has the wrong rank")
        for a, b in zip(padded(shape, len(target)), target, strict=True):
            if a != b and a != 1:
                fits = self.algebra.any_of(self.algebra.equal(a, b), self.algebra.equal(a, 1))
                self.require(fits, "combine unequal sizes", "{} and {}", a, b)

    def _stretch(self, a: Size, b: Size) -> Size:
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        algebra = self.algebra
        a_is_one, b_is_one = algebra.equal(a, 1), algebra.equal(b, 1)
        if a_is_one == b_is_one == 0:
            return self.agree(a, b, "combine unequal sizes")
        fits = algebra.any_of(algebra.equal(a, b), a_is_one, b_is_one)
        self.require(fits, "combine unequal sizes", "{} and {}", a, b)
        if a_is_one == 0 or b_is_one == 1:
            return a
        if b_is_one == 0 or a_is_one == 1:
            return b
        if not (is_known(a) and is_known(b)):
            return self.run.unknown_like(b if is_known(a) else a)
        if min(algebra.low(a), algebra.low(b)) >= 1:
            return algebra.maximum(a, b)
        return algebra.select(a_is_one, b, a)


def position(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError("an axis is out of range")
    return axis % rank


def padded(shape: Sizes, rank: int) -> Sizes:
    return (1,) * (rank - len(shape)) + shape


def replaced(shape: Sizes, axis: int, *sizes: Size) -> Sizes:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
