"""Keep a leading axis of 1 that a Squeeze drops, where the nodes after it cannot tell."""

from collections.abc import Callable
from functools import partial

import numpy as np

from trtbuild.graph import Node, Tensor
from trtbuild.passes.context import Context
from trtbuild.passes.rewiring import ELEMENTWISE, UNARY
from trtbuild.shapes import Analysis

_ALONG_AN_AXIS = ("LayerNormalization", "LogSoftmax", "LpNormalization", "Softmax")


def name_squeezed_axes(context: Context) -> None:
    """A Squeeze without axes also drops the batch when that is 1, but TensorRT needs one rank. Name the
    other axes, if a later Reshape or broadcast brings the batch back anyway, or a Gemm needs it.
    """
    for node in context.nodes("Squeeze"):
        shape = context.shapes.shape(node.inputs[0])
        if node.input(1) or "axes" in node.attrs or not shape or context.shapes.fixed(shape[0]) is not None:
            continue
        first, *others = (context.shapes.bounds(dim) for dim in shape)
        if first[0] > 1 or any(low <= 1 and (low, high) != (1, 1) for low, high in others):
            continue
        axes = [axis for axis, (low, _) in enumerate(others, 1) if low == 1]
        if len(shape) - len(axes) == 2 and _must_be_a_matrix(node.outputs[0]):
            _keep(context, node, axes, [])
            context.changed(node, "keeps its first axis, which a Gemm needs", correction=True)
        elif keeping := plan_keeping(context, context.shapes, node, axes):
            keeping()
            context.changed(node, "keeps its first axis at every size")


def _must_be_a_matrix(tensor: Tensor) -> bool:
    waiting = [tensor]
    while waiting:
        tensor = waiting.pop()
        if any(reader.is_op("Gemm") and tensor in reader.inputs[:2] for reader in tensor.outputs):
            return True
        waiting += [reader.outputs[0] for reader in tensor.outputs if reader.is_op("Dropout", *UNARY)]
    return False


def plan_keeping(
    context: Context, analysis: Analysis, squeeze: Node, axes: list[int], undo: bool = False
) -> Callable[[], None] | None:
    """The edit after which the node drops only `axes` and keeps a leading 1, if no result changes by it.

    With `undo`, an Unsqueeze that puts that axis back is removed.
    """
    ranks = {squeeze.outputs[0]: (analysis.rank(squeeze.inputs[0]) or 0) - len(axes) - 1}
    restoring: list[Node] = []
    waiting = set(squeeze.outputs[0].outputs)
    for node in squeeze.owner.nodes:
        if not waiting:
            break
        if node not in waiting:
            continue
        waiting.remove(node)
        if _sets_its_own_rank(analysis, node, ranks):
            continue
        if undo and node.is_op("Unsqueeze") and _axes(analysis, node) == [0]:
            restoring.append(node)
            continue
        if (after := _rank_after(context, analysis, node, ranks)) is None:
            return None
        ranks[node.outputs[0]] = after
        waiting.update(node.outputs[0].outputs)
    if waiting or any(map(context.is_output, ranks)):
        return None
    return partial(_keep, context, squeeze, axes, restoring)


def _keep(context: Context, squeeze: Node, axes: list[int], restoring: list[Node]) -> None:
    for node in restoring:
        context.edit(node).replace(node, node.inputs[0])
    build, x = context.edit(squeeze), squeeze.inputs[0]
    build.replace(squeeze, build.over_axes("Squeeze", x, axes) if axes else x)


def _axes(analysis: Analysis, node: Node) -> list[int]:
    given = analysis.constant(node.inputs[1]) if node.input(1) else node.attrs.get("axes")
    return [] if given is None else [int(axis) for axis in np.ravel(given)]


def _sets_its_own_rank(analysis: Analysis, node: Node, ranks: dict[Tensor, int]) -> bool:
    if node.is_op("Reshape"):
        target = analysis.value(node.inputs[1])
        return target is not None and all(dim == -1 or analysis.bounds(dim)[0] > 0 for dim in target.flat)
    highest = max(ranks.get(x, 0) for x in node.inputs)
    others = [analysis.rank(x) or 0 for x in node.inputs if x not in ranks]
    return node.is_op(*ELEMENTWISE) and max(others, default=0) > highest


def _rank_after(context: Context, analysis: Analysis, node: Node, ranks: dict[Tensor, int]) -> int | None:
    """The rank of the output without the leading axis, if the node just passes that axis on."""
    if node.is_op(*ELEMENTWISE):
        known = all(x in ranks or not x.name or analysis.rank(x) is not None for x in node.inputs)
        return max(ranks.get(x, 0) for x in node.inputs) if known else None
    rank = ranks.get(node.inputs[0])
    if not rank or len(node.outputs) > 1 or any(x in ranks for x in node.inputs[1:]):
        return None
    if node.is_op("MatMul"):
        return rank if analysis.rank(node.inputs[1]) == 2 else None
    by_default = -1 if context.model.opset >= 13 else 1
    return rank if node.is_op(*_ALONG_AN_AXIS) and node.attrs.get("axis", by_default) < 0 else None
