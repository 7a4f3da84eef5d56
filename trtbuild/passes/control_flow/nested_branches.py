from trtbuild.graph import Node, copy_into
from trtbuild.ops import LAYERS, MOVERS, RANDOM, Axes, operator
from trtbuild.rewrite.context import Context, DeclinedError

_TAKE_ANY_VALUES = (Axes.UNARY, Axes.BROADCAST, Axes.REDUCED, Axes.WINDOWS, Axes.PER_SAMPLE, Axes.FROM_ONE_ON)


def select_in_branches(context: Context) -> None:
    """Where the builder fails on an If inside an If at sizes that vary, compute both of the inner branches,
    and select the result."""
    if not context.target.fails_on_nested_branches or context.count("If") < 2:
        return
    if all(context.shapes.static(x) is not None for x in context.model.graph.inputs):
        return
    branches = {body for node in context.nodes("If") for body in node.bodies}
    for node in reversed([node for node in context.nodes("If") if node.owner in branches]):
        with context.attempt(edit := context.edit(node), node):
            _require_selectable(context, node)
            then, otherwise = (
                copy_into(context.model, node.attrs[side], node.owner, [])
                for side in ("then_branch", "else_branch")
            )
            condition = edit.op("Reshape", node.inputs[0], [])
            context.changed(
                node, "it is inside another If, so both branches are computed, and one is selected"
            )
            edit.replace(
                node, *(edit.op("Where", condition, *pair) for pair in zip(then, otherwise, strict=True))
            )


def _require_selectable(context: Context, node: Node) -> None:
    analysis, lead = context.shapes, "TensorRT-RTX may fail on an If inside an If, and"
    for pair in zip(*(body.outputs for body in node.bodies), strict=True):
        first, second = map(analysis.shape, pair)
        if first is None or None in first or first != second:
            raise DeclinedError(f"{lead} its branches are not known to give the same shapes")
    for inner in (each for body in node.bodies for each in body.nodes):
        if not _is_total(context, inner):
            raise DeclinedError(f"{lead} {inner.label} cannot run on what its condition keeps from it")


def _is_total(context: Context, node: Node) -> bool:
    """Whether it runs, whatever the values."""
    if node.domain or node.op in RANDOM or node.op.startswith("Gather"):
        return False
    if node.op in ("Div", "Mod"):
        dtype = context.shapes.dtype(node.inputs[0])
        return dtype is not None and dtype.kind == "f"
    is_plain = operator(node.op).axes in _TAKE_ANY_VALUES or node.op in LAYERS | MOVERS | {"Shape", "Softmax"}
    shapes = [context.shapes.shape(x) for x in node.outputs if x.name]
    return is_plain and all(shape is not None and None not in shape for shape in shapes)
