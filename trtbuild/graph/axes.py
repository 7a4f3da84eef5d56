"""Where a node puts each axis of its first input."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtbuild.graph.ir import Node
from trtbuild.ops import Axes, default_axis, operator

_ALONG_AXES = (Axes.ALONG_ONE, Axes.FROM_ONE_ON, Axes.REDUCED)


@dataclass(frozen=True)
class AxisMap:
    origins: Sequence[int | None]  # for each axis of the result, the input's axis; None for a new one
    touched: Sequence[int] = ()  # the input's axes that the node works along, or removes

    def after(self, axis: int) -> int:
        return self.origins.index(axis)


def axis_map(node: Node, rank: int, opset: int, named: Sequence[int] = ()) -> AxisMap | None:
    """`named` is the node's `axes`, or its input for those. None if axes are not simply kept or moved."""
    kind, every = operator(node.op).axes, range(rank)
    if node.op == "Transpose":
        return AxisMap(node.attrs.get("perm") or every[::-1])
    if node.op == "Unsqueeze":
        total, rest = rank + len(named), iter(every)
        added = {axis % total for axis in named}
        return AxisMap([None if axis in added else next(rest, None) for axis in range(total)])
    if node.op == "Trilu":
        return AxisMap(every, every[-2:])
    if not rank or (kind not in _ALONG_AXES and node.op not in ("CumSum", "Squeeze")):
        return None
    axis, given = node.attrs.get("axis", default_axis(node.op, opset)) % rank, [each % rank for each in named]
    if kind is Axes.FROM_ONE_ON or (kind is Axes.ALONG_ONE and node.op.endswith("max") and opset < 13):
        return AxisMap(every, every[axis:])
    if kind is Axes.ALONG_ONE or node.op == "CumSum":
        return AxisMap(every, [axis] if kind is Axes.ALONG_ONE else given or [0])
    if kind is Axes.REDUCED and not given and not node.attrs.get("noop_with_empty_axes"):
        given = [axis] if node.op.startswith("Arg") else list(every)
    if kind is Axes.REDUCED and node.attrs.get("keepdims", 1):
        return AxisMap(every, given)
    return AxisMap([each for each in every if each not in given], given)
