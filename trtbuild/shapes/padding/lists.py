"""Follow grids that are flattened and laid end to end, as a detector does with its heads.

The padding then lies at the end of every row of every grid, and not at the end of the axis.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction

from trtbuild.graph import Graph, Node, Tensor, reads
from trtbuild.ops import ELEMENTWISE, NORMALIZE_ALONG_AXES, RESHAPES, Axes, with_axes
from trtbuild.shapes.analysis import Analysis
from trtbuild.shapes.padding.lines import Grid, Line
from trtbuild.shapes.padding.sizes import PaddedSizes
from trtbuild.shapes.symbolic.expr import Size, exact_quotient, product

# If the result of one of these still has the list's axis, the entries keep their order.
_KEEP_THE_ORDER = ELEMENTWISE | NORMALIZE_ALONG_AXES | with_axes(Axes.KEPT, Axes.REDUCED) | {
    "BatchNormalization", "Concat", "Expand", "Gemm", "MatMul", "Split", "Transpose",
}  # fmt: skip


class Lists:
    """`line_of` says how much of an axis is the caller's, if the padding is at its end."""

    def __init__(
        self, analysis: Analysis, names: set[str], line_of: Callable[[Tensor, int], Line | None]
    ) -> None:
        self.analysis, self.line_of, self.axes = analysis, line_of, PaddedSizes(analysis, names).axes
        self.grids: dict[Tensor, list[Grid]] = {}  # along the one padded axis of each
        self._grouped: set[Size | None] = set()  # the lengths of axes that a Reshape has cut into groups

    def follow(self, graph: Graph) -> None:
        varying: set[Tensor] = set(graph.inputs)
        for node in graph.nodes:
            if not node.is_op("Shape", "Size") and not varying.isdisjoint(reads(node)):
                varying.update(node.outputs)
            padded = [x for x in node.inputs if self.axes(x)]
            # Anchors and strides are made from sizes alone, to fit whatever they meet.
            deciding = [x for x in padded if x in varying] or padded
            for y in node.outputs if deciding and not node.domain else ():
                if len(self.axes(y)) == 1 and (grids := self._through(node, deciding, y)):
                    self.grids[y] = grids
                elif node.op in RESHAPES:
                    shape = self.analysis.shape(x := node.inputs[0]) or ()
                    self._grouped.update(shape[axis] for axis in self.axes(x))

    def _through(self, node: Node, padded: list[Tensor], result: Tensor) -> list[Grid] | None:
        if node.op in RESHAPES:
            return self._reshaped(node.inputs[0], result)
        if not all(x in self.grids for x in padded):
            return None
        if node.op == "Concat" and self._is_along_the_list(result, [node.attrs["axis"]]):
            is_all_lists = padded == list(node.inputs)
            return [grid for x in padded for grid in self.grids[x]] if is_all_lists else None
        first, *others = (self.grids[x] for x in padded)
        return first if all(each == first for each in others) and self._keeps_the_order(node) else None

    def _is_along_the_list(self, tensor: Tensor, axes: Sequence[object]) -> bool:
        rank = self.analysis.rank(tensor) or 1
        return any(not isinstance(axis, int) or axis % rank in self.axes(tensor) for axis in axes)

    def _keeps_the_order(self, node: Node) -> bool:
        x = node.inputs[0]
        if node.op == "Slice":
            named = self.analysis.whole_numbers(node.inputs[3]) if node.input(3) else None
            every = range((self.analysis.static(node.inputs[1]) or [0])[0])
            return not self._is_along_the_list(x, (named or [None]) if node.input(3) else every or [None])
        if node.op in ("Gather", "Split"):
            return x in self.grids and not self._is_along_the_list(x, [node.attrs.get("axis", 0)])
        if node.op == "Conv":
            kernel = (self.analysis.static(node.inputs[1]) or ())[2:]
            return {*kernel, *node.attrs.get("strides", ())} == {1} and not any(node.attrs.get("pads", ()))
        if node.op in ("Gemm", "MatMul"):
            return sum(bool(self.axes(each)) for each in node.inputs) == 1
        return node.op in _KEEP_THE_ORDER

    def _reshaped(self, x: Tensor, result: Tensor) -> list[Grid] | None:
        old, new, axes = self.analysis.shape(x) or (), self.analysis.shape(result) or (), self.axes(x)
        if not axes or not (grids := self.grids.get(x) or self._as_a_grid(x, axes)):
            return None
        (axis,) = self.axes(result)
        if new[axis] in self._grouped and (line := self.line_of(result, axis)):
            return [(1, line, 1)]  # the groups were no cells: the last one is partly padding
        before, after = _ratio(old[: axes[0]], new[:axis]), _ratio(old[axes[-1] + 1 :], new[axis + 1 :])
        if before is None or after is None:
            return None
        if len(grids) > 1 and before.denominator == 1:
            grids, before = grids * int(before), Fraction(1)
        scaled = [_scaled(grid, before, after) for grid in grids]
        is_whole = all(scaled) and (before == 1 or len(grids) == 1)
        return [grid for grid in scaled if grid] if is_whole else None

    def _as_a_grid(self, x: Tensor, axes: list[int]) -> list[Grid] | None:
        shape, span = self.analysis.shape(x) or (), range(axes[0], axes[-1] + 1)
        sides = [self.line_of(x, axis) if axis in axes else shape[axis] for axis in span]
        known = [side for side in sides if isinstance(side, int | Line)]
        return [(1, *known, 1)] if len(known) == len(sides) else None


def _ratio(old: Sequence[Size | None], new: Sequence[Size | None]) -> Fraction | None:
    if None in old or None in new:
        return None
    a, b = (product(size for size in sizes if size is not None) for sizes in (old, new))
    if isinstance(more := exact_quotient(a, b), int) and more > 0:
        return Fraction(more)
    if isinstance(fewer := exact_quotient(b, a), int) and fewer > 0:
        return Fraction(1, fewer)
    return None


def _scaled(grid: Grid, before: Fraction, after: Fraction) -> Grid | None:
    """A grid starts and ends with a number, which takes in what a Reshape merges with the list."""
    first, *sides, last = grid
    assert isinstance(first, int)
    assert isinstance(last, int)
    outer, inner = first * before, last * after
    return (int(outer), *sides, int(inner)) if outer.denominator == inner.denominator == 1 else None
