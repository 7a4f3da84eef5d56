"""What the caller sees of fixed sizes: the counts, zeros beyond them, and whether a bound was reached."""

import functools
import operator

from trtbuild import records
from trtbuild.errors import ConfigError
from trtbuild.graph import Tensor, Variable, source_name
from trtbuild.passes.bounding.layout import vector
from trtbuild.passes.bounding.padded import Length, Limit, Padded
from trtbuild.passes.bounding.step import Bounding, Step
from trtbuild.rewrite.terms import INT32, Term

FLAG = "bound_reached"
_LARGEST_COUNT = (1 << 31) - 1


def counted_outputs(whole: Bounding, named: dict[Tensor, int]) -> tuple[list[Tensor], records.Bounded]:
    """The graph's new outputs, of which those that it had come first."""
    record: records.Bounded = {"outputs": {}, "limits": {}}
    outputs, counts = list(whole.graph.outputs), []
    padded = {y: whole.values[y] for y in outputs if y in whole.values and whole.values[y].lengths}
    exceeded = [limit.is_exceeded for limit in whole.limits]
    is_exceeded = functools.reduce(operator.or_, exceeded) if exceeded else None
    for y, value in padded.items():
        step = Step(whole, y.inputs[0])
        value = _with_room(step, step.padded(y), named.get(y))
        name = f"{y.name}_count"
        rank = len(whole.sizes.shape(y) or ())
        result = _named(step, step.cleared(value, rank), y.name, y)
        outputs = [result if each is y else each for each in outputs]
        shown = [_shown(length, is_exceeded) for _, length in sorted(value.lengths.items())]
        counts.append(_named(step, vector(step, [*shown]).to(INT32), name))
        record["outputs"][result.name] = {"axes": sorted(value.lengths), "count": name}
    if is_exceeded is not None and not padded:
        step = Step(whole, whole.limits[0].tensor.inputs[0])
        counts.append(_named(step, is_exceeded.to(INT32).reshape(1), FLAG))
        record["flag"] = FLAG
    record["limits"] = _first_limits(whole.limits)
    return [*outputs, *counts], record


def _first_limits(limits: list[Limit]) -> dict[str, int]:
    return {source_name(limit.tensor.name): limit.room for limit in limits[:1]}


def _with_room(step: Step, value: Padded, room: int | None) -> Padded:
    """An output that the config names has just that size."""
    x, lengths = value.term, dict(value.lengths)
    for axis, length in value.lengths.items() if room else ():
        assert room
        x, lengths[axis] = step.refitted(x, axis, length.room, room), Length(length.count, room)
    return Padded(x, lengths)


def _shown(length: Length, is_exceeded: Term | None) -> Term:
    count = length.count.at_most(_LARGEST_COUNT)
    return count if is_exceeded is None else count.at_least(length.room + 1).where(is_exceeded, count)


def _named(step: Step, x: Term, name: str, instead_of: Tensor | None = None) -> Variable:
    model = step.context.model
    if instead_of:
        instead_of.name = model.fresh_name(name)
    elif any(each.name == name for each in (*model.graph.inputs, *model.graph.outputs)):
        raise ConfigError(
            f"The output '{name}' is needed for a count, and the model has a tensor of that name.",
            "Rename that tensor, or leave it out with model.outputs.",
        )
    for taken in [y for node in model.graph.nodes for y in node.outputs if y.name == name]:
        taken.name = model.fresh_name(name)
    model.names.add(name)
    step.builder.define(result := Variable(name, x.dtype), "Identity", x.tensor)
    return result
