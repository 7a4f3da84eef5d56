from trtbuild.graph import Builder, Variable
from trtbuild.passes.control_flow.loops import Carried, Loop, Stacked, loops
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import fresh_variable


def trim_stacked_outputs(context: Context) -> None:
    """Count the steps of a Loop that may stop early, and cut its stacked outputs to that length. TensorRT
    would build it without complaint, and return them as long as the trip count."""
    for loop in loops(context):
        if loop.is_counted or not loop.is_bounded(context):
            continue
        whole = [each for each in loop.stacked if each.whole.name and not _is_trimmed(context, loop, each)]
        if not whole:
            continue
        edit, inside = context.edit(loop.node), Builder(context.model, loop.body, loop.node.name)
        so_far, taken = (Variable(context.model.fresh_name(loop.node.name)) for _ in range(2))
        loop.carried.append(Carried(edit.tensor([0]), so_far, inside.op("Add", so_far, [1]), taken))
        results = [each.whole for each in whole]
        for each in whole:
            each.whole = fresh_variable(context, each.whole)
        loop.store(context)
        for each, result in zip(whole, results, strict=True):
            edit.define(result, "Slice", each.whole, [0], taken, [0])
        context.changed(loop.node, "it may stop before its trip count")


def _is_trimmed(context: Context, loop: Loop, stacked: Stacked) -> bool:
    reader = context.sole_consumer(stacked.whole)
    if reader is None or not reader.is_op("Slice") or reader.source_name != loop.node.source_name:
        return not context.is_used(stacked.whole)
    return True
