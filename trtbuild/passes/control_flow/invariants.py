import math

from trtbuild.graph import Builder, Constant, Node, Tensor, reads, tidy_graph
from trtbuild.passes.control_flow.loops import Carried, Loop, loops
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import origin, release
from trtbuild.walk import reach

# These cannot fail on a few numbers of a known shape, so they may run even where the body would not.
_SAFE_ARITHMETIC = ("Add", "Cast", "Concat", "Max", "Min", "Mul", "Neg", "ReduceProd", "Sub")
_SAFE_WITH_CONSTANTS = ("Div", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze")
_FEW = 16


def simplify_loops(context: Context) -> None:
    """Stop a Loop from carrying values that never change or that nothing needs, and move the shape
    arithmetic that is the same on every step out of its body."""
    for loop in loops(context):
        if not loop.node.outputs:
            continue  # only a value that a later Loop dropped needed it
        read = list(reads(loop.node))
        if _drop_unchanging(context, loop) | _drop_unneeded(context, loop):
            loop.store(context)
            tidy_graph(loop.body)
            release(context, read)  # the Loops before it come next, and see what is no longer read
            context.changed(loop.node, "it carried values that never change or that nothing reads")
        elif _hoist(context, loop):
            context.changed(loop.node, "its body repeated the same shape arithmetic on every step")


def _drop_unchanging(context: Context, loop: Loop) -> bool:
    same = [each for each in loop.carried if origin(each.updated) in (each.inside, origin(each.initial))]
    if len(same) == len(loop.carried) and not loop.stacked:
        same = same[1:]  # a Loop needs an output
    for each in same:
        loop.carried.remove(each)
        if each.final in loop.node.outputs:
            loop.node.outputs.remove(each.final)
        for owner, tensor in ((loop.body, each.inside), (loop.node.owner, each.final)):
            if tensor.name:
                Builder(context.model, owner, loop.node.name).define(tensor, "Identity", each.initial)
    return bool(same)


def _drop_unneeded(context: Context, loop: Loop) -> bool:
    stacked = [each for each in loop.stacked if context.is_used(each.whole)]
    by_input: dict[Tensor, Carried] = {each.inside: each for each in loop.carried}
    wanted = [loop.continues, *(each.piece for each in stacked)]
    wanted += [each.inside for each in loop.carried if context.is_used(each.final)]

    def sources(x: Tensor) -> list[Tensor]:
        if x in by_input:
            return [by_input[x].updated]
        return reads(x.producer) if x.producer and x.producer.owner is loop.body else []

    needed = set(reach(wanted, sources))
    carried = [each for each in loop.carried if each.inside in needed]
    if not (carried or stacked) or (carried == loop.carried and stacked == loop.stacked):
        return False
    loop.carried, loop.stacked = carried, stacked
    return True


def _hoist(context: Context, loop: Loop) -> bool:
    initial: dict[Tensor, Tensor] = {each.inside: each.initial for each in loop.carried}
    local: set[Tensor] = set(loop.body.inputs)
    kept = []
    for node in loop.body.nodes:
        if node.is_op("Shape", "Size") and (start := initial.get(node.inputs[0])) is not None:
            shape = context.shapes.shape(start)
            steady = shape is not None and None not in shape and shape == context.shapes.shape(node.inputs[0])
            if steady and not context.is_output(node.outputs[0]):
                node.inputs[0] = start
        if node.outputs and local.isdisjoint(node.inputs) and _is_safe(context, node):
            node.owner = loop.node.owner
            node.owner.nodes.append(node)
        else:
            local.update(node.outputs)
            kept.append(node)
    moved = len(kept) < len(loop.body.nodes)
    loop.body.nodes = kept
    return moved


def _is_safe(context: Context, node: Node) -> bool:
    if context.is_output(node.outputs[0]):
        return False
    if node.is_op("Shape", "Size"):
        return True
    if node.is_op(*_SAFE_WITH_CONSTANTS):
        if not all(isinstance(x, Constant) or not x.name for x in node.inputs[1:]):
            return False
    elif not node.is_op(*_SAFE_ARITHMETIC):
        return False
    shapes = [context.shapes.static(x) for x in node.inputs if x.name]
    return all(shape is not None and math.prod(shape) <= _FEW for shape in shapes)
