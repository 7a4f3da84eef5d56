"""Find a freed size that the exporter also wrote into a value: a mean's divisor, a window, the last step.

Such a graph runs at every size and is wrong at all but one, and its source cannot be asked about the others.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from trtbuild import shapes
from trtbuild.errors import ModelError, listed
from trtbuild.graph import Constant, Node, Tensor
from trtbuild.ops import ELEMENTWISE, REDUCTIONS, RESHAPES
from trtbuild.passes.batch.views import mentions
from trtbuild.shapes.symbolic.evaluation import at

_KEEPS_A_SUM = ELEMENTWISE | RESHAPES | {"Expand", "Transpose"}
_SUMS = REDUCTIONS - {"ReduceMax", "ReduceMin"} | {"CumSum", "Einsum", "Gemm", "GlobalAveragePool", "MatMul"}
_COMMON_NUMBERS = frozenset({0, 1, 2, 3, 4, 6, 127, 128, 255, 256})  # in activations, and in scaling pixels
_MOST_POSITIONS = 1 << 16
_MOST_COUNTS = 8


def refuse_baked_sizes(
    nodes: Sequence[Node], analysis: shapes.Analysis, freed: Mapping[str, int], exported_at: Mapping[str, int]
) -> None:
    if how := baked_into_a_value(nodes, analysis, freed, exported_at):
        raise ModelError(
            f"{listed(freed)} cannot be freed: {how}, and the model does not say how that should follow the "
            "input.",
            "Keep these sizes as the model has them, or export it with dynamic sizes.",
        )


def baked_into_a_value(
    nodes: Sequence[Node], analysis: shapes.Analysis, freed: Mapping[str, int], exported_at: Mapping[str, int]
) -> str | None:
    """`analysis` leaves the `freed` sizes open. `exported_at` has a value for every named size."""
    finder = _Finder(nodes, analysis, freed, exported_at)
    for node in nodes:
        if not node.domain and (how := finder.inspect(node)):
            return f"{node.label} {how}"
    return None


class _Finder:
    def __init__(
        self,
        nodes: Sequence[Node],
        analysis: shapes.Analysis,
        freed: Mapping[str, int],
        sizes: Mapping[str, int],
    ) -> None:
        self.analysis, self.freed, self.sizes = analysis, freed, sizes
        self.counts: dict[Tensor, list[int]] = {}  # how many values along freed axes each is a sum of
        read = [x for node in nodes for x in node.inputs if x.name]
        self.fixed = {size for x in read for size in analysis.shape(x) or () if isinstance(size, int)}
        given = [x for x in read if x.producer is None]
        self.given = {size for x in given for size in analysis.shape(x) or () if isinstance(size, int)}

    def inspect(self, node: Node) -> str | None:
        """How the node holds an old size, if it does. Nodes must come in order."""
        if not node.inputs:
            return None
        self._count(node)
        if node.op in ("Add", "Div", "Mul", "Pow", "Sub"):
            return self._number(node)
        if node.op in ("Expand", "Tile"):
            return self._repetition(node)
        if not (old := self._old(node.inputs[0])):
            return None
        if node.op in ("Gather", "GatherElements", "ScatterElements", "Slice"):
            return self._position(node, old)
        if node.op in ("AveragePool", "LpPool", "MaxPool"):
            return self._window(node, old)
        made = self.analysis.shape(node.outputs[0]) or ()
        constant = {axis: size for axis, size in enumerate(made) if axis in old and isinstance(size, int)}
        if node.op == "Resize" and constant:
            return "resizes to a constant size"
        if node.op == "TopK" and (
            whole := [size for axis, size in constant.items() if size == old[axis] > 1]
        ):
            return f"sorts {whole[0]} entries, which was the whole axis"
        return None

    def _at_export(self, size: shapes.Dim) -> int | None:
        return None if size is None else at(size, self.sizes)

    def _old(self, tensor: Tensor) -> dict[int, int]:
        """The size that each freed axis had."""
        shape = enumerate(self.analysis.shape(tensor) or ())
        return {axis: self._at_export(size) or 0 for axis, size in shape if mentions(size, self.freed)}

    def _count(self, node: Node) -> None:
        passed = node.inputs if node.op in _KEEPS_A_SUM or node.op in REDUCTIONS else ()
        counts = {count for tensor in passed for count in self.counts.get(tensor, ())}
        if node.op in _SUMS:
            own = self._counted(node)
            counts |= {*own, *(count * each for count in counts for each in own)}
        if counts:
            self.counts[node.outputs[0]] = sorted(counts)[:_MOST_COUNTS]

    def _counted(self, node: Node) -> list[int]:
        """How many values the node summed along freed axes, and in all."""
        summed = list(self._summed(node))
        freed = math.prod(self._at_export(size) or 1 for size in summed if mentions(size, self.freed))
        return [freed, math.prod(self._at_export(size) or 1 for size in summed)] if freed > 1 else []

    def _summed(self, node: Node) -> Iterator[shapes.Dim]:
        """The sizes of the axes that the node sums over."""
        shape = self.analysis.shape(node.inputs[0]) or ()
        if node.op in ("Gemm", "MatMul"):
            yield from shape[:1] if node.attrs.get("transA") else shape[-1:]
        elif node.op == "GlobalAveragePool":
            yield from shape[2:]
        elif node.op == "Einsum":
            terms, _, result = node.attrs["equation"].replace(" ", "").partition("->")
            letters = zip(reversed(terms.split(",")[0].rpartition(".")[2]), reversed(shape), strict=False)
            yield from (size for letter, size in letters if letter not in result)
        else:
            given = self._integers(node.input(1)) or node.attrs.get("axes") or range(len(shape))
            yield from (shape[axis] for axis in given if -len(shape) <= axis < len(shape))

    def _integers(self, tensor: Tensor | None) -> list[int]:
        if tensor is None or (isinstance(tensor, Constant) and tensor.size > _MOST_POSITIONS):
            return []
        values = self.analysis.constant(tensor)
        return [] if values is None or values.dtype.kind not in "iu" else values.ravel().tolist()

    def _number(self, node: Node) -> str | None:
        for operand, other in (node.inputs[:2], node.inputs[1::-1]):
            shape = self.analysis.static(operand)
            value = self.analysis.constant(operand) if shape is not None and math.prod(shape) == 1 else None
            if value is None or not (number := abs(float(value.flat[0]))) or number == 1:
                continue
            if node.op in ("Div", "Mul"):
                sums = [*self.counts.get(other, ()), *self._sums_after(node)]
                suspects = [*self._of_sums(sums), *self._of_sizes(other, roots=True)]
                suspects += [(1 / suspect, count) for suspect, count in suspects]
            else:
                is_whole = value.dtype.kind in "iu"
                suspects = [(n - less, n) for _, n in self._of_sizes(other) for less in {0, int(is_whole)}]
            for suspect, count in suspects:
                if math.isclose(number, suspect, rel_tol=1e-3 if value.itemsize == 2 else 1e-6):
                    return f"computes with {number:g}, which follows from the old size {count}"
        return None

    def _sums_after(self, node: Node) -> list[int]:
        """`(x / n).sum()` is a mean too."""
        readers = [reader for reader in node.outputs[0].consumers if reader.is_op("ReduceSum", "CumSum")]
        return [count for reader in readers for count in self._counted(reader)]

    @staticmethod
    def _of_sums(counts: Sequence[int]) -> Iterator[tuple[float, int]]:
        """A mean, a variance and a deviation, biased or not."""
        for count in counts:
            for number in (count, count - 1, count / (count - 1)):
                yield from ((number, count), (math.sqrt(number), count))

    def _of_sizes(self, tensor: Tensor, roots: bool = False) -> Iterator[tuple[float, int]]:
        """With no sum to show it, only a number that nothing else explains is taken for a size."""
        own = list(self._old(tensor).values())
        for size in dict.fromkeys([*own, math.prod(own), *self.freed.values()]):
            if size not in _COMMON_NUMBERS and self.fixed.isdisjoint({size, size * size}):
                yield size, size
                if roots and not math.sqrt(size).is_integer():
                    yield math.sqrt(size), size

    def _position(self, node: Node, old: dict[int, int]) -> str | None:
        """A position in the later half was most likely counted from the end."""
        rank = self.analysis.rank(node.inputs[0]) or 1
        if node.op == "Slice":
            starts, ends = self._integers(node.input(1)), self._integers(node.input(2))
            axes = self._integers(node.input(3)) or range(max(len(starts), len(ends)))
            named = [pair for side in (starts, ends) for pair in zip(axes, side, strict=False)]
        else:
            named = [(node.attrs.get("axis", 0), max(self._integers(node.input(1)), default=0))]
        for axis, position in named:
            if (size := old.get(axis % rank)) and position > 1 and size <= 2 * position <= 2 * size:
                return f"names position {position} of an axis that had {size}"
        return None

    def _window(self, node: Node, old: dict[int, int]) -> str | None:
        was_adaptive = "adaptive" in node.source_name.lower()
        for axis, width in enumerate(node.attrs.get("kernel_shape", ()), 2):
            if axis in old and was_adaptive:
                return f"has a window of {width} that was worked out from the old size {old[axis]}"
            if old.get(axis) == width > 1 and not any(node.attrs.get("pads", ())):
                return f"has a window of {width}, which was the whole axis"
        return None

    def _repetition(self, node: Node) -> str | None:
        """A pooled value that is spread over the old length again."""
        before, after = (self.analysis.shape(x) or () for x in (node.inputs[0], node.outputs[0]))
        for old, new in zip((*before[::-1], *[1] * len(after)), after[::-1], strict=False):
            if old == 1 and new in self.freed.values() and new not in self.given | {1, 2}:
                return f"repeats its input {new} times, which was the old size"
        return None
