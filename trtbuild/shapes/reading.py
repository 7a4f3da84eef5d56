"""Read one node's attributes and the facts about its inputs, without trusting that the node is valid."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from trtbuild.graph import Array, Constant, Graph, Node
from trtbuild.shapes.facts import MOST_VALUES, Demand, Fact, Sizes, is_known, read
from trtbuild.shapes.ledger import Ledger
from trtbuild.shapes.symbolic.algebra import Algebra, simplicity
from trtbuild.shapes.symbolic.bounds import ANY_VALUE, LARGEST_SIZE
from trtbuild.shapes.symbolic.expr import Size

A = TypeVar("A")
B = TypeVar("B")
UNEQUAL = "get unequal sizes"
_MOST_SIZES_READ = 1 << 16


class UndeterminedError(Exception):
    """Not even the rank of the result can be known."""


class MalformedError(Exception):
    """The node breaks its operator's definition. Any other exception in a rule is a bug of ours."""


def expect(valid: object) -> None:
    if not valid:
        raise MalformedError


def paired(first: Sequence[A], second: Sequence[B]) -> Iterator[tuple[A, B]]:
    """For lists that are equally long in a valid node."""
    expect(len(first) == len(second))
    return zip(first, second, strict=True)


def position(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise MalformedError
    return axis % rank


class Reader:
    __slots__ = ("algebra", "attrs", "inputs", "node", "opset", "run")

    def __init__(self, run: Ledger, node: Node) -> None:
        self.run, self.node = run, node
        self.inputs = [run.fact(tensor) if tensor.name else None for tensor in node.inputs]
        self.algebra: Algebra = run.algebra
        self.attrs: dict[str, Any] = node.attrs
        self.opset: int = run.model.opset

    def require(self, condition: Size, fault: str, detail: str = "", *sizes: Size) -> None:
        """`fault` continues "the node would ...", and `detail` has a {} for each of `sizes`."""
        if condition != 1:
            self.run.demand(Demand(self.node, condition, fault, detail, sizes))

    def agree(self, a: Size, b: Size, fault: str = UNEQUAL) -> Size:
        """Demand that two sizes be equal, and return the more telling."""
        if a == b:
            return a
        self.require(self.algebra.equal(a, b), fault, "{} and {}", a, b)
        # A 1 beside a name is most often a batch that an exporter baked in: keep the name.
        return min(a, b, key=lambda size: (not is_known(size), size == 1, simplicity(size)))

    def _attribute(self, name: str, kind: type[A], default: A | None) -> A:
        given = self.attrs.get(name, default)
        if not isinstance(given, kind):
            raise MalformedError
        return given

    def integer(self, name: str, default: int | None = None) -> int:
        """An attribute, which is required if it has no default."""
        return self._attribute(name, int, default)

    def positive(self, name: str, default: int | None = None) -> int:
        expect((number := self.integer(name, default)) > 0)
        return number

    def text(self, name: str, default: str | None = None) -> str:
        return self._attribute(name, str, default)

    def body(self, name: str) -> Graph:
        return self._attribute(name, Graph, None)

    def integers(self, name: str) -> list[int]:
        """Empty if the attribute is left out."""
        return self._listed(name, int)

    def floats(self, name: str) -> list[float]:
        return [float(item) for item in self._listed(name, int, float)]

    def _listed(self, name: str, *kinds: type) -> list[Any]:
        if name not in self.attrs:
            return []
        given = self.attrs[name]
        items = list(given) if isinstance(given, list | tuple) else [given]
        expect(all(issubclass(kind, kinds) for kind in set(map(type, items))))
        return items

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def fact(self, index: int) -> Fact:
        fact = self.inputs[index] if index < len(self.inputs) else None
        if fact is None:
            raise MalformedError
        return fact

    def facts(self) -> list[Fact]:
        """For an operator that takes one input or more, and leaves none out."""
        return [self.fact(index) for index in range(len(self.inputs) or 1)]

    def shape(self, index: int, rank: int | None = None, least_rank: int = 0) -> Sizes:
        """`rank` is the one that the operator prescribes, if any."""
        fact = self.fact(index)
        if fact.shape is None:
            if rank is None:
                raise UndeterminedError
            return tuple(self.run.unknown(fact.culprit or self.node) for _ in range(rank))
        if len(fact.shape) < least_rank or (rank is not None and len(fact.shape) != rank):
            raise MalformedError
        return fact.shape

    def shapes(self) -> list[Sizes]:
        return [self.shape(index) for index in range(len(self.inputs) or 1)]

    def value(self, index: int) -> Array | None:
        return self.fact(index).value

    def item(self, index: int) -> Any:
        """The one element of an input, or None."""
        value = self.fact(index).value
        return value.flat[0] if value is not None and value.size == 1 else None

    def listed(self, index: int, count: int | None) -> list[Size]:
        """The elements of an integer input, with a new unknown for each that is not known."""
        fact = self.fact(index)
        expect(fact.dtype is None or fact.dtype.kind in "iub")
        if fact.value is not None:
            return [self._unknown_value(fact) if item is None else item for item in fact.value.flat]
        tensor = self.node.inputs[index]
        if isinstance(tensor, Constant) and tensor.size <= _MOST_SIZES_READ:
            values = read(tensor)
            if values is not None:
                return [int(item) for item in values.flat]
        if fact.shape is not None and len(fact.shape) < 2:
            length = self.algebra.fixed(fact.shape[0]) if fact.shape else 1
            count = count if length is None else length
        if count is None or count > MOST_VALUES:
            raise UndeterminedError
        return [self._unknown_value(fact) for _ in range(count)]

    def whole(self, sizes: Sequence[Size]) -> list[int]:
        """For numbers that decide a rank or an axis."""
        found = [self.algebra.fixed(size) for size in sizes]
        if None in found:
            raise UndeterminedError
        return [number for number in found if number is not None]

    def axes(self, given: Sequence[Size], rank: int) -> list[int]:
        return [position(axis, rank) for axis in self.whole(given)]

    def axis(self, rank: int, default: int = 0) -> int:
        return position(self.integer("axis", default), rank)

    def unknown(self, low: int = 0, high: int = LARGEST_SIZE) -> Size:
        return low if low == high else self.run.unknown(self.node, (low, high))

    def _unknown_value(self, source: Fact) -> Size:
        value = self.unknown(*ANY_VALUE)
        if source.from_data:
            self.run.data_values.add(str(value))
        return value

    def unknown_shape(self, rank: int) -> Sizes:
        return tuple(self.unknown() for _ in range(rank))
