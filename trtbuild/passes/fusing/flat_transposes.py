from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import made_by, substitute


def unflatten_transposes(context: Context) -> None:
    """Transpose in place what was flattened for it and then restored, as PyTorch's exporter does with an
    attention's keys. It can then merge with the Transpose before it."""
    for restore in context.nodes("Reshape"):
        turn = made_by(restore.inputs[0], "Transpose")
        flatten = turn and made_by(turn.inputs[0], "Reshape")
        if not turn or not flatten or turn.attrs.get("perm", [1])[0] != 0:
            continue
        x, order = flatten.inputs[0], turn.attrs["perm"]
        whole, flat, result = (context.shapes.shape(t) for t in (x, flatten.outputs[0], restore.outputs[0]))
        if whole is None or flat is None or None in whole or (merged := len(whole) - len(flat)) < 1:
            continue
        perm = [*range(merged + 1), *(merged + axis for axis in order[1:])]
        if whole[merged + 1 :] == flat[1:] and result == tuple(whole[axis] for axis in perm):
            context.changed([flatten, turn, restore], "they are one Transpose")
            substitute(context, restore, [context.edit(turn).op("Transpose", x, perm=perm)])
