"""Where each entry of a short vector comes from: a number, an axis's size, or a ratio of the two."""

import math
from dataclasses import dataclass, replace

import numpy as np

from trtbuild.graph import Array, Constant, Node, Tensor, numpy_type
from trtbuild.shapes import Analysis

_MOST_ENTRIES = 16
_MOST_STEPS = 64
_RESHAPES = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


@dataclass(frozen=True)
class Entry:
    number: float | None = None
    source: tuple[Tensor, int] | None = None  # a tensor of whole numbers that holds it, and where
    size_of: tuple[Tensor, int] | None = None  # it is the size of this tensor's axis
    ratio: tuple["Entry", "Entry"] | None = None

    @property
    def is_whole_number(self) -> bool:
        return self.number is not None and self.number >= 1 and float(self.number).is_integer()


class Tracer:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.known: dict[Tensor, list[Entry] | None] = {}
        self.depth = 0

    def entries(self, tensor: Tensor) -> list[Entry] | None:
        """None where not even the number of entries is known."""
        if tensor not in self.known and self.depth < _MOST_STEPS:
            self.depth += 1
            self.known[tensor] = self._trace(tensor)
            self.depth -= 1
        return self.known.get(tensor)

    def _trace(self, tensor: Tensor) -> list[Entry] | None:
        if isinstance(tensor, Constant):
            usable = tensor.size <= _MOST_ENTRIES and tensor.dtype.kind in "iuf"
            return [Entry(number=float(number)) for number in tensor.values.flat] if usable else None
        node = tensor.producer
        found = self._through(node) if node and node.inputs and not node.domain else None
        if found is None:
            shape = self.analysis.static(tensor)
            if shape is None or math.prod(shape) > _MOST_ENTRIES:
                return None
            found = [Entry()] * math.prod(shape)
        dtype = self.analysis.dtype(tensor)
        if (dtype is not None and dtype.kind in "iu") or (node and node.is_op("Floor", "Ceil", "Round")):
            return [replace(entry, source=(tensor, index)) for index, entry in enumerate(found)]
        return found

    def _through(self, node: Node) -> list[Entry] | None:
        first = node.inputs[0]
        if node.op == "Shape":
            rank = self.analysis.rank(first)
            axes = range(rank or 0)[node.attrs.get("start", 0) : node.attrs.get("end")]
            return None if rank is None else [Entry(size_of=(first, axis)) for axis in axes]
        if node.op in _RESHAPES or (node.op == "Cast" and self._cast_keeps_values(node)):
            return self.entries(first)
        if node.op in ("Div", "Mul", "Reciprocal"):
            return self._arithmetic(node)
        if node.op in ("Concat", "Slice", "Gather") and self.analysis.rank(first) == 1:
            return self._selection(node)
        return None

    def _cast_keeps_values(self, node: Node) -> bool:
        old, new = self.analysis.dtype(node.inputs[0]), numpy_type(node.attrs.get("to", 1))
        return new.itemsize >= 4 and (new.kind == "f" or (old is not None and old.kind in "iu"))

    def _selection(self, node: Node) -> list[Entry] | None:
        if node.op == "Concat":
            parts = [self.entries(tensor) for tensor in node.inputs]
            return None if None in parts else [entry for part in parts for entry in part or ()]
        data = self.entries(node.inputs[0])
        given = [self._integers(node.input(index)) for index in range(1, 5)]
        if data is None or given[0] is None:
            return None
        if node.op == "Gather":
            inside = all(-len(data) <= index < len(data) for index in given[0])
            return [data[index] for index in given[0]] if inside else None
        if node.op == "Slice" and given[0] and given[1] and (given[3] or not node.input(4)):
            return data[given[0][0] : given[1][0] : (given[3] or [1])[0] or 1]
        return None

    def _integers(self, tensor: Tensor | None) -> list[int] | None:
        values: Array | None = None if tensor is None else self.analysis.constant(tensor)
        return None if values is None else [int(value) for value in np.ravel(values)]

    def _arithmetic(self, node: Node) -> list[Entry] | None:
        dtype = self.analysis.dtype(node.outputs[0])
        operands = [self.entries(tensor) for tensor in node.inputs]
        left, right = [[Entry(number=1.0)], *operands][-2:]
        if dtype is None or dtype.kind != "f" or not left or not right:
            return None
        count = max(len(left), len(right))
        if {len(left), len(right)} - {1, count}:
            return None
        pairs = zip(left * (count // len(left)), right * (count // len(right)), strict=True)
        return [_product(*pair) if node.op == "Mul" else Entry(ratio=pair) for pair in pairs]


def _product(left: Entry, right: Entry) -> Entry:
    for factor, inverse in ((left, right), (right, left)):
        if inverse.ratio and inverse.ratio[0].number == 1 and not factor.ratio:
            return Entry(ratio=(factor, inverse.ratio[1]))
    return Entry()


def same_axis(analysis: Analysis, first: tuple[Tensor, int], second: tuple[Tensor, int]) -> bool:
    """Whether two axes are one axis, seen through transposes and casts, even if no size is known."""
    return _root_axis(analysis, *first) == _root_axis(analysis, *second)


def _root_axis(analysis: Analysis, tensor: Tensor, axis: int) -> tuple[Tensor, int]:
    if rank := analysis.rank(tensor):
        axis %= rank
    while (node := tensor.producer) and node.is_op("Transpose", "Identity", "Cast"):
        if node.op == "Transpose":
            if not 0 <= axis < len(node.attrs.get("perm", ())):
                break
            axis = node.attrs["perm"][axis]
        tensor = node.inputs[0]
    return tensor, axis
