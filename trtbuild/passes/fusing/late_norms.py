from trtbuild.graph import Constant, Node, Tensor, Variable, redirect
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import fresh_variable, integers

_MOST_MOVES = 16


def move_before_norms(context: Context) -> None:
    """Reorder the rows before a normalization rather than after it, as for a Swin's windows. TensorRT reads
    in any
    order within one kernel, but to write in another it takes two, with an FP32 tensor between them."""
    taken: set[Node] = set()
    for norm in context.nodes("LayerNormalization", "RMSNormalization"):
        x, y, shape = norm.inputs[0], norm.outputs[0], context.shapes.shape(norm.inputs[0])
        by_row = all(isinstance(each, Constant) and len(each.shape) <= 1 for each in norm.inputs[1:])
        if norm in taken or not (shape and by_row and len(norm.outputs) == 1 and isinstance(shape[-1], int)):
            continue
        if norm.attrs.get("axis", -1) % len(shape) != len(shape) - 1 or not (moves := _moves(context, norm)):
            continue
        context.changed([norm, *moves], "the rows are reordered first, so that one kernel does both")
        result = moves[-1].outputs[0]
        taken.update(result.outputs)
        redirect(y, x)
        moved = moves[-1].outputs[0] = fresh_variable(context, result)
        norm.inputs[0], norm.outputs[0], norm.attrs["axis"] = moved, result, -1


def _moves(context: Context, norm: Node) -> list[Node]:
    """The most nodes that only move whole rows of its result, transpose them, and end in one tensor."""
    loose, inside = [norm.outputs[0]], {norm.outputs[0]}
    moves: list[Node] = []
    best: list[Node] = []
    while len(moves) < _MOST_MOVES and not any(map(context.is_output, loose)):
        readers = (n for x in loose for n in x.consumers if n not in moves and n.owner is norm.owner)
        if not (move := next((node for node in readers if _moves_rows(context, node, inside)), None)):
            break
        moves.append(move)
        inside.add(move.outputs[0])
        loose = [x for x in (*loose, move.outputs[0]) if x is move.outputs[0] or _is_still_read(x, moves)]
        if len(loose) == 1 and any(node.op == "Transpose" for node in moves):
            best = list(moves)
    return best


def _is_still_read(tensor: Variable, moves: list[Node]) -> bool:
    return any(node not in moves and not node.is_op("Shape") for node in tensor.outputs)


def _moves_rows(context: Context, node: Node, inside: set[Variable]) -> bool:
    data: list[Tensor] = node.inputs if node.op == "Concat" else node.inputs[:1]
    if not node.is_op("Concat", "Reshape", "Slice", "Transpose") or not inside.issuperset(data):
        return False
    before, after = context.shapes.shape(node.inputs[0]), context.shapes.shape(node.outputs[0])
    if not before or not after or before[-1] != after[-1]:
        return False
    last = len(before) - 1
    if node.op == "Slice":
        axes = integers(node.input(3))
        return axes is not None and all(axis % len(before) != last for axis in axes)
    return node.op != "Transpose" or node.attrs.get("perm", [0])[-1] == last
