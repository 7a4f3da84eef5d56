"""Keep a leading axis of 1 that a Squeeze drops, where the nodes after it cannot tell."""

import heapq
from collections.abc import Callable, Container
from functools import partial

import numpy as np

from trtbuild.graph import Node, Tensor, all_graphs, reads
from trtbuild.ops import ELEMENTWISE, NORMALIZE_ALONG_AXES, REDUCTIONS, UNARY, default_axis
from trtbuild.rewrite.context import Context
from trtbuild.shapes import Analysis
from trtbuild.shapes.editing import infer_while_editing
from trtbuild.walk import reach


def name_squeezed_axes(context: Context) -> None:
    """A Squeeze without axes also drops the batch when that is 1, but TensorRT needs one rank. Name the
    other axes, if a later Reshape or broadcast brings the batch back anyway, or a Gemm needs it.
    """
    if any(_other_axes(context.shapes, node) is not None for node in context.nodes("Squeeze")):
        analysis, before = context.shapes, len(context.changes)
        orders = {graph: graph.nodes for graph in all_graphs(context.model.graph)}
        for graph in orders:
            graph.nodes = _with_squeezes_late(graph.nodes)
        regions = _Regions(context, analysis)
        infer_while_editing(context.model, context.profiles, partial(_name_axes, context, regions))
        for graph, nodes in orders.items() if len(context.changes) == before else ():
            graph.nodes = nodes


def _with_squeezes_late(nodes: list[Node]) -> list[Node]:
    """So that the ranks of a skip connection are known by the time that the Squeeze beside it is judged."""
    squeezes_up_to: dict[Node | None, int] = {}
    for node in nodes:
        earlier = max((squeezes_up_to.get(x.producer, 0) for x in reads(node)), default=0)
        squeezes_up_to[node] = earlier + (node.is_op("Squeeze") and not _has_axes(node))
    return sorted(nodes, key=squeezes_up_to.__getitem__)


def _has_axes(squeeze: Node) -> bool:
    return squeeze.input(1) is not None or "axes" in squeeze.attrs


def _other_axes(analysis: Analysis, squeeze: Node) -> list[int] | None:
    """The axes that always go, if only the first may or may not."""
    shape = None if _has_axes(squeeze) else analysis.shape(squeeze.inputs[0])
    if not shape or analysis.fixed(shape[0]) is not None:
        return None
    first, *others = (analysis.bounds(dim) for dim in shape)
    if first[0] > 1 or any(low <= 1 and (low, high) != (1, 1) for low, high in others):
        return None
    return [axis for axis, (low, _) in enumerate(others, 1) if low == 1]


def _name_axes(context: Context, regions: "_Regions", node: Node, analysis: Analysis) -> None:
    if not node.is_op("Squeeze") or (axes := _other_axes(analysis, node)) is None:
        return
    rank = (analysis.rank(node.inputs[0]) or 0) - len(axes) - 1
    regions.mended = analysis
    if rank == 1 and _must_be_a_matrix(node.outputs[0]):
        context.changed(node, "keeps its first axis, which a Gemm needs", correction=True)
    elif regions.after(node, rank) is not None:
        context.changed(node, "keeps its first axis at every size")
    else:
        return
    _drop_only(context, node, axes)


def _must_be_a_matrix(tensor: Tensor) -> bool:
    alike = reach([tensor], lambda x: [r.outputs[0] for r in x.outputs if r.is_op("Dropout", *UNARY)])
    return any(reader.is_op("Gemm") and x in reader.inputs[:2] for x in alike for reader in x.outputs)


def plan_keeping(
    context: Context, analysis: Analysis, squeeze: Node, axis: int
) -> Callable[[], list[Node]] | None:
    """The edit after which the node keeps this leading axis of 1, if no result changes by it. An Unsqueeze
    that put the axis back is removed. Later nodes that drop the same axes are edited too, and all returned.
    """
    regions, dropped = _Regions(context, analysis), _dropped(analysis, squeeze)
    rank = (analysis.rank(squeeze.inputs[0]) or 0) - len(dropped)
    if regions.after(squeeze, rank, undo=True) is None:
        return None

    def keep() -> list[Node]:
        changed = []
        touched: set[Node] = set()  # their ranks are no longer those in `analysis`
        for node in context.nodes("Squeeze"):
            if regions.order[node] < regions.order[squeeze] or _dropped(analysis, node) != dropped:
                continue
            rank = (analysis.rank(node.inputs[0]) or 0) - len(dropped)
            if (region := regions.after(node, rank, undo=True, avoid=touched)) is None:
                continue
            touched.update(region)
            for restoring in [each for each in region if each.is_op("Unsqueeze")]:
                context.edit(restoring).replace(restoring, restoring.inputs[0])
            _drop_only(context, node, [each for each in dropped if each != axis])
            changed.append(node)
        return changed

    return keep


def _drop_only(context: Context, squeeze: Node, axes: list[int]) -> None:
    build, x = context.edit(squeeze), squeeze.inputs[0]
    build.replace(squeeze, build.over_axes("Squeeze", x, axes) if axes else x)


def _axes(analysis: Analysis, node: Node) -> list[int]:
    given = analysis.constant(node.inputs[1]) if node.input(1) else node.attrs.get("axes")
    return [] if given is None else [int(axis) for axis in np.ravel(given)]


def _dropped(analysis: Analysis, squeeze: Node) -> list[int]:
    """Empty where that is not certain."""
    shape = analysis.shape(squeeze.inputs[0]) or ()
    if _has_axes(squeeze):
        return sorted(axis % len(shape) for axis in _axes(analysis, squeeze)) if shape else []
    certain = all(isinstance(size, int) or analysis.bounds(size)[0] > 1 for size in shape)
    return [axis for axis, size in enumerate(shape) if size == 1 and certain]


def _copies_no_size(analysis: Analysis, reshape: Node) -> bool:
    target = analysis.value(reshape.inputs[1])
    return target is not None and all(dim == -1 or analysis.bounds(dim)[0] > 0 for dim in target.flat)


class _Regions:
    """Which nodes would see an axis that a Squeeze keeps. `analysis` is of the graph before any edit."""

    def __init__(self, context: Context, analysis: Analysis) -> None:
        self.context, self.analysis = context, analysis
        self.mended = analysis  # of the graph as it is now, up to the Squeeze
        self.order = {node: index for index, node in enumerate(context.nodes())}

    def after(
        self, squeeze: Node, rank: int, undo: bool = False, avoid: Container[Node] = ()
    ) -> list[Node] | None:
        """None if one of them could tell. `rank` is that of the Squeeze's result without the axis."""
        ranks: dict[Tensor, int] = {}
        waiting: list[tuple[int, int, Node]] = []
        region: dict[Node, None] = {}

        def reach(tensor: Tensor, rank: int) -> None:
            ranks[tensor] = rank
            for reader in tensor.consumers:
                if reader not in region:
                    region[reader] = None
                    heapq.heappush(waiting, (self.order.get(reader, -1), len(region), reader))

        reach(squeeze.outputs[0], rank)
        while waiting:
            node = heapq.heappop(waiting)[2]
            if node.owner is not squeeze.owner or node not in self.order or node in avoid:
                return None
            restores = undo and node.is_op("Unsqueeze") and _axes(self.analysis, node) == [0]
            if restores or self._sets_its_own_rank(node, ranks):
                continue
            if (after := self._rank_after(node, ranks)) is None:
                return None
            reach(node.outputs[0], after)
        return None if any(map(self.context.is_output, ranks)) else list(region)

    def _rank(self, tensor: Tensor) -> int | None:
        rank = self.analysis.rank(tensor)
        return self.mended.rank(tensor) if rank is None else rank

    def _sets_its_own_rank(self, node: Node, ranks: dict[Tensor, int]) -> bool:
        if node.is_op("Reshape"):
            # In a Loop's body, the sizes found so far may be those of the first step alone.
            views = (
                [self.analysis, self.mended] if node.owner is self.context.model.graph else [self.analysis]
            )
            return node.inputs[1] not in ranks and any(_copies_no_size(view, node) for view in views)
        highest = max(ranks.get(x, 0) for x in node.inputs)
        others = [self._rank(x) or 0 for x in node.inputs if x not in ranks]
        return node.is_op(*ELEMENTWISE) and max(others, default=0) > highest

    def _rank_after(self, node: Node, ranks: dict[Tensor, int]) -> int | None:
        """The rank of the output without the leading axis, if the node just passes that axis on."""
        analysis, rank = self.analysis, ranks.get(node.inputs[0])
        later_input = any(x in ranks for x in node.inputs[1:])
        if node.is_op(*ELEMENTWISE) and not (later_input and node.op in ("Clip", "PRelu")):
            known = all(x in ranks or not x.name or self._rank(x) is not None for x in node.inputs)
            return max(ranks.get(x, 0) for x in node.inputs) if known else None
        if not rank or len(node.outputs) > 1 or later_input:
            return None
        if node.is_op("MatMul"):
            return rank if self._rank(node.inputs[1]) == 2 else None
        if node.is_op(*REDUCTIONS):
            axes = _axes(analysis, node)
            from_the_end = axes and all(-rank <= axis < 0 for axis in axes)
            return rank - len(axes) * (not node.attrs.get("keepdims", 1)) if from_the_end else None
        if not node.is_op(*NORMALIZE_ALONG_AXES):
            return None
        axis = node.attrs.get("axis", default_axis(node.op, self.context.model.opset))
        return rank if -rank <= axis < 0 else None
