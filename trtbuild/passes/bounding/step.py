"""One node whose inputs may be padded, as a rule sees it, and what the rules of one graph share."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from trtbuild.graph import Builder, Graph, Node, Tensor, source_name
from trtbuild.passes.bounding.padded import Entry, Extent, Length, Limit, Padded, count_of
from trtbuild.rewrite.context import Context, DeclinedError
from trtbuild.rewrite.site import Site
from trtbuild.rewrite.terms import INT64, UNKNOWN, Size, Term, product
from trtbuild.shapes.data_sizes import DataSizes
from trtbuild.shapes.facts import is_known
from trtbuild.shapes.symbolic.expr import Expr
from trtbuild.shapes.symbolic.expr import Size as Symbolic

Made: TypeAlias = "Padded | Sequence[Padded | None]"
Rule = Callable[["Step"], Made]


class UnboundedError(DeclinedError):
    def __init__(self, tensor: Tensor) -> None:
        super().__init__(
            f"nothing bounds the size of '{source_name(tensor.name)}'; set `bounds` in the config"
        )


@dataclass
class Bounding:
    """`usual_bound` is the config's, for each size that the model does not bound."""

    context: Context
    graph: Graph
    sizes: DataSizes
    from_data: set[Tensor]
    usual_bound: int | None
    values: dict[Tensor, Padded] = field(default_factory=dict)
    limits: list[Limit] = field(default_factory=list)
    is_assuming: bool = False  # `sizes` now relies on a bound of the config's
    measured: dict[Symbolic, tuple[Tensor, int]] = field(default_factory=dict)  # an axis of each size


class Step(Site):
    def __init__(self, whole: Bounding, node: Node) -> None:
        super().__init__(whole.context, node)
        self.whole, self.data = whole, whole.sizes
        self.builder = Builder(whole.context.model, whole.graph, node.name)

    def padded(self, tensor: Tensor) -> Padded:
        if found := self.whole.values.get(tensor):
            return Padded(Term(self.builder, found.term.tensor, found.term.dtype), found.lengths)
        dtype = self.context.shapes.dtype(tensor)
        return Padded(Term(self.builder, tensor, UNKNOWN if dtype is None else dtype))

    def input(self, index: int = 0) -> Term:
        return self.padded(self.tensor(index)).term

    def lengths(self, index: int = 0) -> Mapping[int, Length]:
        return self.padded(self.tensor(index)).lengths if self.has(index) else {}

    def only_padded(self, *indices: int) -> None:
        for index in range(len(self.node.inputs)):
            if index not in indices and self.lengths(index):
                raise DeclinedError(f"the data decides the size of its input {index}")

    def fixed(self, axis: int, index: int = 0) -> int | None:
        length = self.lengths(index).get(self.axis(axis, index))
        return length.room if length else super().fixed(axis, index)

    def bounds(self, axis: int, index: int = 0) -> tuple[int, int | None]:
        length = self.lengths(index).get(self.axis(axis, index))
        return (length.room, length.room) if length else super().bounds(axis, index)

    def extent(self, axis: int, index: int = 0) -> Extent:
        return self.lengths(index).get(self.axis(axis, index)) or self.size(axis, index)

    def extents(self, index: int = 0) -> list[Extent]:
        return [self.extent(axis, index) for axis in range(self.rank(index))]

    def count(self, axis: int, index: int = 0) -> Term:
        return self.term(count_of(self.extent(axis, index)))

    def as_length(self, axis: int, index: int = 0) -> Length:
        """Any axis, with the room that its largest size takes."""
        return Length(self.count(axis, index), max(self.longest(axis, index), 1))

    def symbolic(self, axis: int, index: int = 0) -> Symbolic | None:
        shape = self.data.shape(self.tensor(index))
        return None if shape is None else shape[axis]

    def result_size(self, axis: int, output: int = 0) -> Symbolic | None:
        shape = self.data.shape(self.node.outputs[output])
        return None if shape is None else shape[axis]

    def entries(self, index: int) -> list[Entry]:
        tensor = self.tensor(index)
        if (shape := self.context.shapes.static(tensor)) is None:
            raise DeclinedError(f"the length of '{tensor.name}' is not known")
        known = self.data.entries(tensor) or [None] * math.prod(shape)
        return [self._entry(index, position, symbolic) for position, symbolic in enumerate(known)]

    def _entry(self, index: int, position: int, symbolic: Symbolic | None) -> Entry:
        is_data = self.tensor(index) in self.whole.from_data
        if isinstance(symbolic, int) or (is_data and symbolic is not None and is_known(symbolic)):
            return Entry(self.settled(symbolic), symbolic)
        return Entry(self.input(index).to(INT64).reshape(-1).take(position), symbolic, is_data)

    def settled(self, size: Symbolic) -> Size:
        """A size that the inputs' sizes decide, computed from nothing else."""
        if not isinstance(size, Expr):
            return size
        if (fixed := self.context.shapes.fixed(size)) is not None:
            return fixed
        if size in self.whole.measured:
            tensor, axis = self.whole.measured[size]
            return self.padded(tensor).term.dims(axis)
        if size.atom:
            raise DeclinedError(f"no tensor shows the size {size}")
        total: Size = 0
        for atoms, factor in size.terms.items():
            total = total + product([self.settled(Expr({(atom,): 1})) for atom in atoms]) * factor
        return total

    def room_for(self, axis: int, most: int | None, *, is_loose: bool = False) -> int | None:
        """For an axis of the first result, which the node limits to `most`.

        That limit `is_loose` if it is only the number of entries to choose from.
        """
        limits = (most, self.data.most(self.result_size(axis)))
        room, usual = min((each for each in limits if each is not None), default=None), self.whole.usual_bound
        return usual if usual and (room is None or (is_loose and usual < room)) else room

    def new_extent(
        self, axis: int, count: Size, most: int | None = None, *, is_loose: bool = False
    ) -> Extent:
        whole, size = self.whole, self.result_size(axis)
        if size is not None and is_known(size):
            return self.settled(size)
        if (room := self.room_for(axis, most, is_loose=is_loose)) is None:
            raise UnboundedError(self.node.outputs[0])
        length = Length(self.term(count), max(room, 1))
        whole.is_assuming |= room not in (most, self.data.most(size))
        if room != most:
            self.note_limit(self.node.outputs[0], length)
        self.data.limit(size, room)
        return length

    def note_limit(self, tensor: Tensor, length: Length) -> None:
        """Of a room that only `sizes` vouches for."""
        if self.whole.is_assuming:
            self.whole.limits.append(Limit(tensor, length.room, length.count > length.room))

    def new_length(self, axis: int, count: Size, most: int | None, *, is_loose: bool = False) -> Length:
        extent = self.new_extent(axis, count, most, is_loose=is_loose)
        if isinstance(extent, Length):
            return extent
        return Length(self.term(extent), max(self.data.most(self.result_size(axis)) or 0, 1))

    def arange(self, count: Size) -> Term:
        return self.term(0).op("Range", count, 1)

    def valid(self, length: Length, axis: int, rank: int) -> Term:
        return (self.arange(length.room) < length.count).trailing(rank - 1 - axis)

    def cleared(self, x: Padded, rank: int, fill: float = 0, axes: Iterable[int] | None = None) -> Term:
        """With `fill` beyond the counts of these axes, or of all."""
        term = x.term
        for axis in x.lengths if axes is None else axes:
            if axis in x.lengths:
                term = either(self.valid(x.lengths[axis], axis, rank), term, term.like(fill))
        return term

    def masked(self, index: int = 0, fill: float = 0, axes: Iterable[int] | None = None) -> Term:
        return self.cleared(self.padded(self.tensor(index)), self.rank(index), fill, axes)

    def refitted(self, x: Term, axis: int, old: Size, new: Size) -> Term:
        """Cut, or drawn out by repeating its last entry."""
        if isinstance(old, int) and isinstance(new, int) and new <= old:
            return x if new == old else x.slice(axis, 0, new)
        return picked(x, self.arange(new), axis, old)


def picked(x: Term, positions: Term, axis: int, size: Size) -> Term:
    """Positions that lie outside the axis give its ends."""
    return x.take(positions.at_most(size - 1).at_least(0), axis)


def either(condition: Term, a: Term, b: Term) -> Term:
    """ONNX Runtime has no Where for booleans."""
    return (a & condition) | (b & ~condition) if a.dtype.kind == "b" else a.where(condition, b)
