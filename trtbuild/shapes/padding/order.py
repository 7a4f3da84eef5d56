"""Follow the padding through the graph, to see whether it is still at the end of its axis.

Flattening rows into one axis, joining two padded tensors or reversing one puts it elsewhere, although the
axis may still have a size that looks fit to crop.
"""

import math
from collections.abc import Mapping

from trtbuild.graph import Model, Node, Tensor, all_nodes, reads
from trtbuild.shapes.analysis import Analysis
from trtbuild.shapes.symbolic.evaluation import at
from trtbuild.shapes.symbolic.expr import symbols_of


def scramblers(
    model: Model, analysis: Analysis, leaders: Mapping[str, str], env: Mapping[str, int]
) -> dict[Tensor, dict[str, Node]]:
    """For each tensor and padded name, the node that moved the padding away from the end. `env` is valid."""
    found: dict[Tensor, dict[str, Node]] = {}
    for leader in set(leaders.values()):
        trail = _Trail(analysis, {name for name in leaders if leaders[name] == leader}, env)
        for node in all_nodes(model.graph):
            trail.visit(node)
        for tensor, node in trail.moved.items():
            found.setdefault(tensor, {})[leader] = node
    return found


class _Trail:
    def __init__(self, analysis: Analysis, names: set[str], env: Mapping[str, int]) -> None:
        self.analysis, self.names, self.env = analysis, names, env
        self.moved: dict[Tensor, Node] = {}

    def axes(self, tensor: Tensor) -> list[int]:
        return [
            axis for axis, dim in enumerate(self.analysis.shape(tensor) or ()) if symbols_of(dim) & self.names
        ]

    def visit(self, node: Node) -> None:
        outputs = [tensor for tensor in node.outputs if self.axes(tensor)]
        if not outputs:
            return
        culprit = next((self.moved[tensor] for tensor in reads(node) if tensor in self.moved), None)
        if node.is_op("Reshape", "Flatten"):
            before, after = self._rows(node.inputs[0]), self._rows(outputs[0])
            # Fewer rows: several were laid end to end. More: that is being undone.
            culprit = (
                culprit if before == after or not before or not after else node if after < before else None
            )
        elif self._reverses(node):
            culprit = None if culprit and culprit.op == "Slice" else culprit or node
        elif self._repeats(node, outputs[0]):
            culprit = culprit or node
        if culprit:
            self.moved.update(dict.fromkeys(outputs, culprit))

    def _rows(self, tensor: Tensor) -> int:
        """How many times the first padded axis starts over; 0 if that is not known."""
        shape, axes = self.analysis.shape(tensor) or (), self.axes(tensor)
        return math.prod(at(dim or 0, self.env) for dim in shape[: axes[0]]) if axes else 0

    def _reverses(self, node: Node) -> bool:
        if not node.is_op("Slice") or (steps := node.input(4)) is None:
            return False
        strides, axes = self.analysis.constant(steps), node.input(3)
        chosen = self.analysis.constant(axes) if axes else range(0 if strides is None else strides.size)
        if strides is None or chosen is None:
            return False
        rank, padded = self.analysis.rank(node.inputs[0]) or 1, self.axes(node.outputs[0])
        return any(step < 0 and axis % rank in padded for axis, step in zip(chosen, strides, strict=False))

    def _repeats(self, node: Node, output: Tensor) -> bool:
        if node.is_op("Concat"):
            axis = node.attrs["axis"] % (self.analysis.rank(output) or 1)
            return sum(axis in self.axes(tensor) for tensor in node.inputs) > 1
        if node.is_op("Tile"):
            before, after = (self.analysis.shape(tensor) or () for tensor in (node.inputs[0], output))
            return any(before[axis] != after[axis] for axis in self.axes(node.inputs[0]))
        return False
