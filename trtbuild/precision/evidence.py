"""Nodes that stay in FP32 because the samples say nothing about them."""

from collections.abc import Collection

from trtbuild import graph
from trtbuild.graph import Model, Node, Variable
from trtbuild.precision import rules
from trtbuild.precision.operators import is_fp32
from trtbuild.precision.ranges import Ranges
from trtbuild.samples import flow, roles


def unseen(model: Model, *measured: Ranges) -> rules.Reasons:
    """The makers of tensors that depend on the inputs, and that no sample reached or made other than zero."""
    from_data = flow.dependents(model, model.graph.inputs)
    reasons = {}
    for node in graph.all_nodes(model.graph):
        made = [x for x in node.outputs if is_fp32(x)]
        sizes = [each.largest[x.name] for each in measured for x in made if x.name in each.largest]
        if made and not sizes:
            reasons[node.name] = "no sample gives it any values"
        elif made and not any(sizes) and not from_data.isdisjoint(made):
            reasons[node.name] = "it gives only zeros on the samples, so its range is not known"
    return reasons


def after_guesses(model: Model, guessed: Collection[str]) -> rules.Reasons:
    """The arithmetic on an integer input of unknown range, and the Loops that it counts."""
    reasons: rules.Reasons = {}
    for tensor in (x for x in model.graph.inputs if x.name in guessed):
        looped = [
            node for loop in roles.counted_loops(model, tensor) for node in graph.all_nodes(loop.bodies[0])
        ]
        reason = f"it computes with the input '{tensor.name}', whose range is not known"
        reasons |= dict.fromkeys((node.name for node in (*_alone_with(model, tensor), *looped)), reason)
    return reasons


def _alone_with(model: Model, tensor: Variable) -> list[Node]:
    casts = roles.casts_to_float(tensor)
    others = flow.dependents(model, [x for x in model.graph.inputs if x is not tensor])
    return casts + rules.downstream(casts, lambda node: others.isdisjoint(node.inputs), rules.ARITHMETIC)
