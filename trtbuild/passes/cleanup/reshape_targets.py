import math

from trtbuild.graph import Constant, Node
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import set_input


def constant_reshapes(context: Context) -> None:
    """Give a Reshape a constant target where its computed one only keeps sizes in their places, names fixed
    ones, and has at most one other. The shape arithmetic that exporters put before it can then go."""
    for node in context.nodes("Reshape"):
        if not isinstance(node.input(1), Constant | None) and (target := _target(context, node)) is not None:
            node.attrs.pop("allowzero", None)
            context.changed(node, "its target can be written as a constant")
            set_input(context, node, 1, context.edit(node).tensor(target))


def _target(context: Context, node: Node) -> list[int] | None:
    old, new = (context.shapes.shape(x) for x in (node.inputs[0], node.outputs[0]))
    if (
        old is None
        or new is None
        or any(dim is None or context.shapes.bounds(dim)[0] < 1 for dim in (*old, *new))
    ):
        return None
    # Otherwise the Reshape only runs at some sizes, and the new one might run at others.
    if math.prod(old) != math.prod(new):  # type: ignore[arg-type]
        return None
    target = [
        dim if isinstance(dim, int) else 0 if old[axis : axis + 1] == (dim,) else -1
        for axis, dim in enumerate(new)
    ]
    return target if target.count(-1) <= 1 else None
