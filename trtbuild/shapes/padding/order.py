"""Follow the padding through the graph, to see whether the caller's part of each tensor is still right.

Flattening rows into one axis, appending to a padded tensor or reversing one moves the padding away from the
end, although the axis may still have a size that looks fit to crop. Counting from the end reads the padding.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from trtbuild.graph import Constant, Graph, Node, Tensor, reads
from trtbuild.ops import GATHERS, NORMALIZE_ALONG_AXES, RECURRENT, SCATTERS, Axes, with_axes
from trtbuild.shapes.analysis import Analysis
from trtbuild.shapes.facts import Dim
from trtbuild.shapes.padding.sizes import PaddedSizes
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbolic.evaluation import at
from trtbuild.shapes.symbolic.expr import symbols_of

_RESHAPES = ("Flatten", "Reshape")
_WINDOWS = with_axes(Axes.WINDOWS) | {"STFT"}
_SEE_THE_WHOLE_AXIS = frozenset({
    "Attention", "Einsum", "GridSample", "GroupNormalization", "InstanceNormalization",
    "MeanVarianceNormalization", "Resize",
})  # fmt: skip


@dataclass(frozen=True)
class Moved:
    """How `node` put the padding elsewhere. `rows` is how many rows were laid end to end."""

    node: Node
    how: Literal["before a border", "reversed", "in rows", "for good"]
    rows: Fraction = Fraction(1)


class Trail:
    """What the padding of one size does to each tensor. `env` gives sizes that run."""

    def __init__(self, analysis: Analysis, names: set[str], env: Mapping[str, int]) -> None:
        self.analysis, self.env, self.sizes = analysis, env, PaddedSizes(analysis, names)
        self.axes = self.sizes.axes
        self.moved: dict[Tensor, Moved] = {}
        self.misread: dict[Tensor, Node] = {}  # the node that took padding for the caller's values
        self.blended: dict[Tensor, Node] = {}  # the first that let the zeros affect them
        self.counted: dict[Tensor, Node] = {}  # one whose length must not be rounded up, as that of x[1::2]

    def follow(self, graph: Graph) -> None:
        for node in graph.nodes:
            for body in node.bodies:
                for outer, inner in zip(node.inputs[::-1], body.inputs[::-1], strict=False):
                    self._inherit([outer], [inner])
                self.follow(body)
            self.sizes.note(node)
            if not node.is_op("Shape", "Size"):
                self._visit(node)

    def _inherit(self, sources: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        padded = [x for x in sources if self.axes(x)]
        for marks in (self.misread, self.blended, self.counted):
            if culprit := next((marks[x] for x in sources if x in marks), None):
                marks.update(dict.fromkeys(results, culprit))
        found = [self.moved[x] for x in padded if x in self.moved]
        if found:
            worst = next((each for each in found if each.how == "for good"), found[0])
            self.moved.update(dict.fromkeys((x for x in results if self.axes(x)), worst))

    def _visit(self, node: Node) -> None:
        read = list(reads(node))
        self._inherit([*read, *(x for body in node.bodies for x in body.outputs)], node.outputs)
        padded = [x for x in read if self.axes(x)]
        if not padded and not any(map(self.sizes.is_count, read)):
            return
        reversals = {x in self.moved and self.moved[x].how == "reversed" for x in padded}
        rule = None if node.domain else _RULES.get(node.op)
        if len(reversals) > 1 or self.sizes.counts_from_the_end(node):
            self._misreads(node)
        elif rule:
            rule(self, node)
        if node.is_op("ConstantOfShape", "Expand", "Loop", "Range") and any(map(self.sizes.is_count, read)):
            self.counted.update(dict.fromkeys(node.outputs, node))
        if self._blends(node, padded):
            self.blended.update({x: node for x in node.outputs if x not in self.blended})
        if (
            node.op in _WINDOWS
            and (moved := self.moved.get(node.outputs[0]))
            and moved.how == "before a border"
        ):
            del self.moved[node.outputs[0]]

    def _blends(self, node: Node, padded: list[Tensor]) -> bool:
        if node.is_op("Div", "Mul", "Pow"):
            return any(map(self.sizes.is_count, node.inputs))
        if not padded or node.is_op("Gather", "Slice", "Split", "Squeeze", *_RESHAPES):
            return False
        axes, rank = self.axes(node.inputs[0]), self.analysis.rank(node.inputs[0]) or 1
        if node.op in NORMALIZE_ALONG_AXES:
            return any(axis >= node.attrs.get("axis", 1 if "max" in node.op else -1) % rank for axis in axes)
        if node.op in ("Gemm", "MatMul") and rank - 1 in axes:
            return True
        backwards = node.attrs.get("reverse") or node.attrs.get("direction", "forward") != "forward"
        backwards = backwards or any(node.attrs.get("scan_input_directions", ()))
        fewer = not node.bodies and len(self.axes(node.outputs[0])) < len(axes)
        return bool(
            node.domain or node.op in _WINDOWS or node.op in _SEE_THE_WHOLE_AXIS or backwards or fewer
        )

    def _misreads(self, node: Node, outputs: Iterable[Tensor] | None = None) -> None:
        for tensor in node.outputs if outputs is None else outputs:
            self.misread.setdefault(tensor, node)

    def _move(self, node: Node, moved: Moved | None) -> None:
        if moved is None:
            self.moved.pop(node.outputs[0], None)
        else:
            self.moved[node.outputs[0]] = moved

    def _on_padded_axis(self, node: Node, default: int = 0) -> bool:
        rank = self.analysis.rank(node.inputs[0]) or 1
        return node.attrs.get("axis", default) % rank in self.axes(node.inputs[0])

    def _values(self, node: Node, index: int) -> list[Dim] | None:
        tensor = node.input(index)
        return None if tensor is None else self.analysis.whole_numbers(tensor)

    def reshape(self, node: Node) -> None:
        before, after = self._rows(node.inputs[0]), self._rows(node.outputs[0])
        moved = self.moved.get(node.inputs[0])
        if not before or not after or before == after:
            return
        if moved is None:
            self._move(node, Moved(node, "in rows", Fraction(before, after)))
        elif moved.how == "in rows":
            rows = moved.rows * before / after
            self._move(node, None if rows == 1 else replace(moved, rows=rows))
        else:
            self._move(node, replace(moved, how="for good"))

    def _rows(self, tensor: Tensor) -> int:
        """How many times the first padded axis starts over; 0 if that is not known."""
        shape, axes = self.analysis.shape(tensor) or (), self.axes(tensor)
        return math.prod(at(dim or 0, self.env) for dim in shape[: axes[0]]) if axes else 0

    def slice(self, node: Node) -> None:
        source = node.inputs[0]
        starts, ends = self._values(node, 1), self._values(node, 2)
        axes = self._values(node, 3) if node.input(3) else starts and list(range(len(starts)))
        if not self.axes(source):
            if any(map(self.sizes.grows, starts or ())):  # a table that is read from its end
                self._misreads(node)
            return
        if not (starts and ends and axes) or not all(isinstance(axis, int) for axis in axes):
            self._misreads(node)
            return
        steps = self._values(node, 4) or [1] * len(axes)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            assert isinstance(axis, int)
            if axis % (self.analysis.rank(source) or 1) in self.axes(source):
                self._cut(node, axis, start, end, step)

    def _cut(self, node: Node, axis: int, start: Dim, end: Dim, step: Dim) -> None:
        moved = self.moved.get(node.inputs[0])
        before, after = ((self.analysis.shape(x) or ())[axis] for x in (node.inputs[0], node.outputs[0]))
        if start != 0 or not (isinstance(end, int) and end >= LARGEST_SIZE):
            self.counted[node.outputs[0]] = node
        if symbols_of(start) & self.sizes.names:  # a remainder, say, which the padding changes
            self.blended.setdefault(node.outputs[0], node)
        from_the_front = start is not None and (
            (self.analysis.bounds(start)[0] >= 0 and not self.sizes.grows(start))
            or (isinstance(start, int) and start <= -LARGEST_SIZE)
        )
        if step == -1 and before == after:
            restores = moved is not None and moved.how == "reversed"
            self._move(node, None if restores else Moved(node, "for good" if moved else "reversed"))
        elif not (from_the_front and isinstance(step, int) and step > 0):
            self._misreads(node)
        elif moved and moved.how == "before a border":
            to_the_end = isinstance(end, int) and end >= LARGEST_SIZE
            self._move(node, moved if to_the_end else None)
        elif moved and before != after:
            only_the_first, all_but_a_few = start == 0 and after == 1, self.sizes.grows(after) and step == 1
            if moved.how == "reversed" or not (only_the_first or all_but_a_few):
                self._misreads(node)

    def split(self, node: Node) -> None:
        if self._on_padded_axis(node):
            sizes = [(self.analysis.shape(x) or ())[node.attrs.get("axis", 0)] for x in node.outputs]
            first = next((index for index, size in enumerate(sizes) if self.sizes.grows(size)), len(sizes))
            self._misreads(node, node.outputs[first + 1 :])

    def pad(self, node: Node) -> None:
        before, after = (self.analysis.shape(x) or () for x in (node.inputs[0], node.outputs[0]))
        grown = [
            axis for axis in self.axes(node.inputs[0]) if before[axis : axis + 1] != after[axis : axis + 1]
        ]
        pads = self._values(node, 1)
        if not grown:
            return
        if pads is None or any(map(self.sizes.grows, pads[: len(pads) // 2])):
            self._move(node, Moved(node, "for good"))
        elif node.inputs[0] not in self.moved:
            ends = pads[len(pads) // 2 :]
            ends = ends if node.input(3) else [ends[axis] for axis in grown]
            has_border = any(end is None or self.analysis.bounds(end)[1] != 0 for end in ends)
            self._move(
                node,
                Moved(node, "before a border") if has_border or node.attrs.get("mode") == "wrap" else None,
            )

    def concat(self, node: Node) -> None:
        axis = node.attrs["axis"] % (self.analysis.rank(node.outputs[0]) or 1)
        first = next((index for index, x in enumerate(node.inputs) if axis in self.axes(x)), len(node.inputs))
        if appended := node.inputs[first + 1 :]:
            is_border = all(map(_is_zeros, appended)) and node.inputs[first] not in self.moved
            self._move(node, Moved(node, "before a border" if is_border else "for good"))

    def tile(self, node: Node) -> None:
        before, after = (self.analysis.shape(x) or () for x in (node.inputs[0], node.outputs[0]))
        if any(before[axis] != after[axis] for axis in self.axes(node.inputs[0])):
            self._move(node, Moved(node, "for good"))

    def index(self, node: Node) -> None:
        source, indices = node.inputs[:2]
        on_padding = bool(self.axes(source)) if node.op.endswith("ND") else self._on_padded_axis(node)
        moved = self.moved.get(source)
        values = self.analysis.constant(indices) if on_padding else None
        only_the_first = values is not None and not values.any()
        displaced = (
            moved and moved.how != "before a border" and (moved.how == "reversed" or not only_the_first)
        )
        is_negative = bool((values < 0).any()) if values is not None else self.sizes.may_be_negative(indices)
        if self.sizes.is_count(indices) or (on_padding and (displaced or is_negative)):
            self._misreads(node)

    def recurrent(self, node: Node) -> None:
        """The last state comes after the padding, unless the caller gives the lengths."""
        lengths = node.input(4)
        over_time = node.attrs.get("layout", 0) in self.axes(node.inputs[0])
        if over_time and (lengths is None or self.sizes.is_count(lengths)):
            self._misreads(node, node.outputs[1:])

    def loop(self, node: Node) -> None:
        (body,) = node.bodies
        if node.op == "Scan":
            carried = len(node.inputs) - node.attrs["num_scan_inputs"]
            along = node.attrs.get("scan_input_axes") or [0] * node.attrs["num_scan_inputs"]
            pairs = zip(node.inputs[carried:], along, strict=True)
            over_padding = any(axis % (self.analysis.rank(x) or 1) in self.axes(x) for x, axis in pairs)
        else:
            carried = len(node.inputs) - 2
            over_padding = any(map(self.sizes.is_count, [*node.inputs[:2], body.outputs[0]]))
        if over_padding:
            self._misreads(node, node.outputs[:carried])

    def branch(self, node: Node) -> None:
        if self.sizes.is_count(node.inputs[0]):
            self._misreads(node)

    def reorder(self, node: Node) -> None:
        """Sorting, mirroring or transforming a whole axis takes in its padding."""
        whole = node.op == "DFT" or any(map(self.sizes.is_count, node.inputs[1:]))
        if whole and self.axes(node.inputs[0]):
            self._misreads(node)


def _is_zeros(tensor: Tensor) -> bool:
    maker = tensor.producer
    if maker and maker.is_op("Expand", "Tile"):
        return _is_zeros(maker.inputs[0])
    fill = maker.attrs.get("value") if maker and maker.is_op("ConstantOfShape") else tensor
    return fill is None or (isinstance(fill, Constant) and not fill.values.any())


_RULES: dict[str, Callable[[Trail, Node], None]] = {
    **dict.fromkeys(_RESHAPES, Trail.reshape),
    **dict.fromkeys(("DFT", "ReverseSequence", "TopK"), Trail.reorder),
    **dict.fromkeys(GATHERS | SCATTERS, Trail.index),
    **dict.fromkeys(RECURRENT, Trail.recurrent),
    **dict.fromkeys(("Loop", "Scan"), Trail.loop),
    "Concat": Trail.concat,
    "If": Trail.branch,
    "Pad": Trail.pad,
    "Slice": Trail.slice,
    "Split": Trail.split,
    "Tile": Trail.tile,
}
