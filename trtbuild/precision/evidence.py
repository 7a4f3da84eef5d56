"""Nodes that stay in FP32 because the samples say nothing about them."""

from collections.abc import Mapping

from trtbuild import graph
from trtbuild.graph import Model
from trtbuild.precision import rules
from trtbuild.precision.operators import is_fp32
from trtbuild.precision.ranges import Ranges
from trtbuild.verify import roles
from trtbuild.verify.roles import Role


def unseen(model: Model, *measured: Ranges) -> rules.Reasons:
    """The makers of tensors that depend on the inputs, and that no sample reached or made other than zero."""
    from_data = roles.dependents(model, model.graph.inputs)
    reasons = {}
    for node in graph.all_nodes(model.graph):
        made = [x for x in node.outputs if is_fp32(x)]
        sizes = [each.largest[x.name] for each in measured for x in made if x.name in each.largest]
        if made and not sizes:
            reasons[node.name] = "no sample gives it any values"
        elif made and not any(sizes) and not from_data.isdisjoint(made):
            reasons[node.name] = "it gives only zeros on the samples, so its range is not known"
    return reasons


def after_guesses(model: Model, guessed: Mapping[str, Role]) -> rules.Reasons:
    """What is computed from an integer input of unknown range, until it meets other data or leaves arithmetic."""
    reasons: rules.Reasons = {}
    for tensor in (x for x in model.graph.inputs if x.name in guessed):
        casts = roles.casts_to_float(tensor)
        others = roles.dependents(model, [x for x in model.graph.inputs if x is not tensor])
        after = rules.downstream(casts, lambda node: others.isdisjoint(node.inputs), rules.ARITHMETIC)  # noqa: B023
        looped = [
            node for loop in roles.counted_loops(model, tensor) for node in graph.all_nodes(loop.bodies[0])
        ]
        reason = f"it computes with the input '{tensor.name}', whose range is not known"
        reasons |= dict.fromkeys((node.name for node in (*casts, *after, *looped)), reason)
    return reasons
