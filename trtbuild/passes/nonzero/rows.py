from trtbuild.graph import Node, Tensor
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import axes_of, integers, made_by, steps_by_one


def scatter_rows(context: Context) -> None:
    """PyTorch exports `x[mask] = rows` by spreading the mask over each row and flattening the rows. Scatter
    whole rows by the mask itself, so that the selection and the scatter can be seen to share it."""
    for node in context.nodes("ScatterND"):
        mask, rows = _spread_mask(context, node), _flattened(node)
        if mask is None or rows is None:
            continue
        whole, leading, given = (context.shapes.shape(x) or () for x in (node.inputs[0], mask, rows))
        if None in whole or whole != (*leading, *given[1:]):
            continue
        edit = context.edit(node)
        positions = edit.op("Transpose", edit.op("NonZero", mask), perm=[1, 0])
        node.inputs[1] = positions
        node.inputs[2] = edit.op("Slice", rows, [0], edit.dims(positions, [0]), [0])
        context.changed(node, "its mask is the same along each row")


def _spread_mask(context: Context, scatter: Node) -> Tensor | None:
    transpose = made_by(scatter.inputs[1], "Transpose")
    nonzero = transpose and made_by(transpose.inputs[0], "NonZero")
    expand = nonzero and made_by(nonzero.inputs[0], "Expand")
    if not transpose or not expand or transpose.attrs.get("perm", [1, 0]) != [1, 0]:
        return None
    mask, shape = expand.inputs[0], context.shapes.shape(expand.outputs[0])
    if shape is None or shape != context.shapes.shape(scatter.inputs[0]):
        return None
    while (unsqueeze := made_by(mask, "Unsqueeze")) and (rank := context.shapes.rank(mask)):
        axes = sorted(axis % rank for axis in axes_of(unsqueeze) or ())
        if not axes or axes != list(range(rank - len(axes), rank)):
            break
        mask = unsqueeze.inputs[0]
    spread = context.shapes.rank(expand.inputs[0]) == len(shape) and mask is not expand.inputs[0]
    return mask if spread and context.shapes.rank(mask) else None


def _flattened(scatter: Node) -> Tensor | None:
    """A Slice from the start only drops what the scatter has no place for."""
    updates = scatter.inputs[2]
    if (cut := made_by(updates, "Slice")) and integers(cut.input(1)) == [0]:
        updates = cut.inputs[0] if steps_by_one(cut) else updates
    flatten = made_by(updates, "Reshape")
    return flatten.inputs[0] if flatten and integers(flatten.input(1)) == [-1] else None
