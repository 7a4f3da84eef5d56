from trtbuild.graph import Builder, Node, Tensor, Variable
from trtbuild.passes.control_flow.loops import Carried, Loop, Stacked, loops
from trtbuild.passes.control_flow.stacking import merge_leading_axis, stack
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import fresh_variable, made_by, origin


def stack_accumulators(context: Context) -> None:
    """Where a Loop with a trip count only appends to a carried tensor or sequence, return the pieces as
    a stacked output and join them after the loop, since TensorRT's carried values cannot grow."""
    for loop in loops(context):
        for each in list(loop.carried) if loop.is_bounded(context) else ():
            append = made_by(each.updated, "Concat", "SequenceInsert")
            alone = append and each.inside.outputs == [append] and not each.updated.outputs
            if not append or not alone or not each.final.name or append.inputs[0] is not each.inside:
                continue
            if each.inside in loop.body.outputs or loop.body.outputs.count(each.updated) > 1:
                continue
            rewrite = _join_tensor if append.op == "Concat" else _join_sequence
            if rewrite(context, loop, each, append):
                context.changed(loop.node, "it only appended to a carried value")


def _return_pieces(context: Context, loop: Loop, each: Carried, piece: Tensor) -> Variable:
    whole = fresh_variable(context, each.final)
    loop.carried.remove(each)
    loop.stacked.append(
        Stacked(Builder(context.model, loop.body, loop.node.name).op("Identity", piece), whole)
    )
    loop.store(context)
    return whole


def _join_tensor(context: Context, loop: Loop, each: Carried, append: Node) -> bool:
    pieces, axis = append.inputs[1:], append.attrs["axis"]
    shapes = [context.shapes.shape(piece) for piece in pieces]
    if not pieces or any(not shape or shape[axis] is None for shape in shapes):
        return False
    rank = len(shapes[0] or ())
    whole = _return_pieces(context, loop, each, context.edit(append).op("Concat", *pieces, axis=axis))
    edit = context.edit(loop.node)
    joined = merge_leading_axis(edit, whole, axis % rank, rank, like=each.initial)
    edit.define(each.final, "Identity", edit.op("Concat", each.initial, joined, axis=axis))
    return True


def _join_sequence(context: Context, loop: Loop, each: Carried, append: Node) -> bool:
    start = made_by(origin(each.initial), "SequenceEmpty", "SequenceConstruct")
    if start is None or append.input(2) is not None:
        return False
    shapes = {context.shapes.shape(x) for x in (append.inputs[1], *start.inputs)}
    proved_alike = len(shapes) == 1 and all(shape is not None and None not in shape for shape in shapes)
    must_be_alike = any(
        reader.is_op("ConcatFromSequence") and reader.attrs.get("new_axis") for reader in each.final.consumers
    )
    if not (proved_alike or must_be_alike):
        return False
    whole, edit = _return_pieces(context, loop, each, append.inputs[1]), context.edit(loop.node)
    if start.inputs:
        whole = edit.op("Concat", stack(edit, start.inputs, 0), whole, axis=0)
    edit.define(each.final, "Identity", edit.op("SplitToSequence", whole, axis=0, keepdims=0))
    return True
