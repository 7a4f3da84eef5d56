from dataclasses import dataclass
from typing import Any

from trtbuild.graph import Constant, Node, Tensor
from trtbuild.ops import Axes, operator
from trtbuild.passes.fusing.matching import next_node, scalar
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import integers, known, made_by

_SWAP = [1, 0, 2, 3]
_AS_IT_IS = [0, 1, 2, 3]


@dataclass(frozen=True)
class _Border:
    """The tensor before the padding, the order that gives it channels first, and what the Conv then pads."""

    x: Tensor
    order: list[int]
    pads: list[int]
    crop: Node | None = None


def dilate_convs(context: Context) -> None:
    """Make one dilated Conv of TensorFlow's SpaceToBatch, Conv and BatchToSpace, which tf2onnx writes as
    SpaceToDepth and DepthToSpace with the channels in the batch's place."""
    for split in context.nodes("SpaceToDepth"):
        if not (found := _chain(context, split)):
            continue
        conv, *pointwise, _, join = found
        block, weights = split.attrs["blocksize"], conv.inputs[1]
        reach = [(size - 1) * block for size in weights.shape[2:]] if isinstance(weights, Constant) else None
        border = (reach and _border(context, split, join, reach)) or _Border(
            split.inputs[0], _AS_IT_IS, [0] * 4
        )
        context.changed([split, conv, join], f"they are one Conv with a dilation of {block}")
        edit = context.edit(conv)
        x = edit.op("Transpose", border.x, perm=[border.order[axis] for axis in _SWAP])
        attrs = conv.attrs | {"dilations": [block, block], "pads": border.pads, "auto_pad": None}
        y = edit.op("Conv", x, *conv.inputs[1:], **attrs)
        for node in pointwise:
            y = context.edit(node).op(node.op, y, *node.inputs[1:], **node.attrs)
        edit.replace(join, edit.op("Transpose", y, perm=_SWAP))
        if crop := border.crop:
            context.edit(crop).replace(crop, crop.inputs[0])


def _chain(context: Context, split: Node) -> list[Node] | None:
    """The Conv, what works on each of its results alone, the Transpose back, and the DepthToSpace."""
    swap = next_node(context, split.outputs[0], "Transpose")
    conv = next_node(context, swap.outputs[0], "Conv") if swap and swap.attrs.get("perm") == _SWAP else None
    if swap is None or conv is None or conv.inputs[0] is not swap.outputs[0] or not _is_plain(conv):
        return None
    chain = [conv]
    while (node := context.sole_consumer(chain[-1].outputs[0])) and node.owner is conv.owner:
        if node.domain or node.inputs[0] is not chain[-1].outputs[0]:
            return None
        chain.append(node)
        if node.op == "Transpose" and node.attrs.get("perm") == _SWAP:
            join = next_node(context, node.outputs[0], "DepthToSpace")
            forms = {
                (each.attrs["blocksize"], each.attrs.get("mode", "DCR")) for each in (split, join) if each
            }
            return [*chain, join] if join and forms == {(split.attrs["blocksize"], "DCR")} else None
        if not _is_pointwise(node):
            return None
    return None


def _is_plain(conv: Node) -> bool:
    steps = (*conv.attrs.get("strides", ()), *conv.attrs.get("dilations", ()))
    is_padded = any(conv.attrs.get("pads", ())) or conv.attrs.get("auto_pad", "NOTSET").startswith("SAME")
    return all(step == 1 for step in steps) and not is_padded


def _is_pointwise(node: Node) -> bool:
    by_scalars = all(
        not x.name or (scalar(x) is not None and len(x.shape or ()) <= 4) for x in node.inputs[1:]
    )
    return len(node.outputs) == 1 and by_scalars and operator(node.op).axes in (Axes.UNARY, Axes.BROADCAST)


def _border(context: Context, split: Node, join: Node, reach: list[int]) -> _Border | None:
    """The padding to a multiple of the block, less the crop that undoes it, if that never varies."""
    analysis = context.shapes
    turn = made_by(split.inputs[0], "Transpose")
    order = list(turn.attrs.get("perm", _AS_IT_IS[::-1])) if turn else _AS_IT_IS
    pad = made_by(turn.inputs[0] if turn else split.inputs[0], "Pad")
    if pad is None or pad.attrs.get("mode", "constant") != "constant" or pad.input(3) is not None:
        return None
    fill, amounts = known(context, pad.input(2)), analysis.value(pad.inputs[1])
    if amounts is None or (pad.input(2) is not None and (fill is None or fill.any())):
        return None
    starts, ends = ([side[axis] for axis in order] for side in amounts.reshape(2, 4))
    if any(each is None or analysis.bounds(each)[0] < 0 for each in (*starts, *ends)):
        return None
    crop, result = _crop(context, join)
    before = analysis.shape(pad.inputs[0])
    if before is None or result is None or any(each != 0 for each in (*starts[:2], *ends[:2])):
        return None
    sizes = [before[axis] for axis in order[2:]]
    if None in (*sizes, *result[2:]):
        return None
    after = [
        out + span - size - start
        for out, span, size, start in zip(result[2:], reach, sizes, starts[2:], strict=True)
    ]
    pads = [each for each in (*starts[2:], *after) if isinstance(each, int) and each >= 0]
    return _Border(pad.inputs[0], order, pads, crop) if len(pads) == 4 else None


def _crop(context: Context, join: Node) -> tuple[Node | None, list[Any] | None]:
    """A Slice that only crops the far ends, and the sizes that are left, in `join`'s order."""
    whole, order = join.outputs[0], _AS_IT_IS
    sizes = context.shapes.shape(whole)
    if turn := next_node(context, whole, "Transpose"):
        whole, order = turn.outputs[0], list(turn.attrs.get("perm", _AS_IT_IS[::-1]))
    crop = next_node(context, whole, "Slice")
    left = context.shapes.shape(crop.outputs[0]) if crop else None
    if crop and left and sizes and set(integers(crop.inputs[1]) or [1]) == {0}:
        kept = [left[order.index(axis)] for axis in _AS_IT_IS]
        steps = [1] if crop.input(4) is None else integers(crop.inputs[4])
        if set(steps or ()) == {1} and None not in kept and kept[:2] == list(sizes[:2]):
            return crop, kept
    return None, list(sizes) if sizes else None
