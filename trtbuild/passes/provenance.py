"""Where each entry of a short vector comes from: a number, an axis's size, or a ratio of the two."""

import math
from dataclasses import dataclass, replace

import numpy as np

from trtbuild.graph import Array, Constant, Model, Node, Tensor
from trtbuild.ops import MOVERS, RESHAPES, SCATTERS, operator
from trtbuild.passes.folding.evaluation import evaluate
from trtbuild.shapes import Analysis

_MOST_ENTRIES = 16
_MOST_STEPS = 64


@dataclass(frozen=True)
class Traced:
    number: float | None = None
    source: tuple[Tensor, int] | None = None  # a tensor of whole numbers that holds it, and where
    size_of: tuple[Tensor, int] | None = None  # it is the size of this tensor's axis
    ratio: tuple["Traced", "Traced"] | None = None

    @property
    def is_whole_number(self) -> bool:
        return self.number is not None and self.number >= 1 and float(self.number).is_integer()


_ONE = Traced(number=1.0)


class Tracer:
    def __init__(self, model: Model, analysis: Analysis) -> None:
        self.model, self.analysis = model, analysis
        self.known: dict[Tensor, list[Traced] | None] = {}
        self.depth = 0

    def entries(self, tensor: Tensor) -> list[Traced] | None:
        """None where not even the number of entries is known."""
        if tensor not in self.known and self.depth < _MOST_STEPS:
            self.depth += 1
            self.known[tensor] = self._trace(tensor)
            self.depth -= 1
        return self.known.get(tensor)

    def _trace(self, tensor: Tensor) -> list[Traced] | None:
        if isinstance(tensor, Constant):
            usable = tensor.size <= _MOST_ENTRIES and tensor.dtype.kind in "iuf"
            return [Traced(number=float(number)) for number in tensor.values.flat] if usable else None
        node = tensor.producer
        found = self._through(node, tensor) if node and node.inputs and not node.domain else None
        if found is None and (found := self._opaque(tensor)) is None:
            return None
        dtype = self.analysis.dtype(tensor)
        if (dtype is not None and dtype.kind in "iu") or (node and node.is_op("Floor", "Ceil", "Round")):
            return [replace(entry, source=(tensor, index)) for index, entry in enumerate(found)]
        sizes = self.analysis.whole_numbers(tensor) or [None] * len(found)
        return [
            Traced(source=(tensor, index)) if entry == Traced() and size is not None else entry
            for index, (entry, size) in enumerate(zip(found, sizes, strict=True))
        ]

    def _opaque(self, tensor: Tensor) -> list[Traced] | None:
        shape = self.analysis.static(tensor)
        if shape is None or math.prod(shape) > _MOST_ENTRIES:
            return None
        values = self.analysis.constant(tensor)
        if values is None or values.dtype.kind not in "iuf":
            return [Traced()] * math.prod(shape)
        return [Traced(number=float(number)) for number in values.flat]

    def _through(self, node: Node, output: Tensor) -> list[Traced] | None:
        first = node.inputs[0]
        if node.op == "Shape":
            rank = self.analysis.rank(first)
            axes = range(rank or 0)[node.attrs.get("start", 0) : node.attrs.get("end")]
            return None if rank is None else [Traced(size_of=(first, axis)) for axis in axes]
        if node.is_op("Identity", *RESHAPES) or (
            node.op in ("Cast", "CastLike") and self._cast_keeps_values(node)
        ):
            return self.entries(first)
        if node.op in ("Div", "Mul", "Pow", "Reciprocal"):
            return self._arithmetic(node)
        return self._moved(node, output) if node.op in MOVERS | SCATTERS else None

    def _cast_keeps_values(self, node: Node) -> bool:
        old, new = self.analysis.dtype(node.inputs[0]), self.analysis.dtype(node.outputs[0])
        if new is None or new.kind == "f":
            return new is not None
        return new.itemsize >= 4 and old is not None and old.kind in "iu"

    def _moved(self, node: Node, output: Tensor) -> list[Traced] | None:
        """Run a mover or a scatter on the entries' serial numbers, to see where each one goes."""
        pool = [Traced(number=0.0)]  # what Pad fills with
        arrays: list[Array | None] = []
        for index, tensor in enumerate(node.inputs):
            if not tensor.name:
                arrays.append(None)
            elif index in (operator(node.op).moves or (0, 2)):
                entries, shape = self.entries(tensor), self.analysis.static(tensor)
                if entries is None or shape is None:
                    return None
                arrays.append(np.arange(len(pool), len(pool) + len(entries)).reshape(shape))
                pool += entries
            elif (values := self.analysis.constant(tensor)) is not None:
                arrays.append(values)
            else:
                return None
        shape = self.analysis.static(output)
        if shape is None or math.prod(shape) > _MOST_ENTRIES or node.attrs.get("reduction", "none") != "none":
            return None
        results = evaluate(self.model, node, arrays, _MOST_ENTRIES)
        return [pool[serial] for serial in results[node.outputs.index(output)].flat] if results else None

    def _arithmetic(self, node: Node) -> list[Traced] | None:
        dtype = self.analysis.dtype(node.outputs[0])
        operands = [self.entries(tensor) for tensor in node.inputs]
        left, right = [[_ONE], *operands][-2:]
        if dtype is None or dtype.kind != "f" or not left or not right:
            return None
        count = max(len(left), len(right))
        shape = self.analysis.static(node.outputs[0])
        if {len(left), len(right)} - {1, count} or shape is None or math.prod(shape) != count:
            return None
        pairs = zip(left * (count // len(left)), right * (count // len(right)), strict=True)
        combine = {"Mul": _product, "Pow": _power}.get(node.op, _quotient)
        return [combine(*pair) for pair in pairs]


def _product(left: Traced, right: Traced) -> Traced:
    for factor, other in ((left, right), (right, left)):
        if other.number == 1:
            return factor
        if other.ratio and other.ratio[0].number == 1 and not factor.ratio:
            return _quotient(factor, other.ratio[1])
    return Traced()


def _quotient(top: Traced, bottom: Traced) -> Traced:
    if bottom.number == 1 and (top.number is not None or top.ratio):
        return top
    if top.number == 1 and bottom.ratio:
        return Traced(ratio=(bottom.ratio[1], bottom.ratio[0]))
    return Traced(ratio=(top, bottom))


def _power(base: Traced, exponent: Traced) -> Traced:
    return _quotient(_ONE, base) if exponent.number == -1 else Traced()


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
