"""Give each tensor whose size the data decides a fixed size, and a count of its valid entries."""

import math

from trtbuild.errors import ConfigError, ModelError, suggest
from trtbuild.graph import Builder, Graph, Model, Tensor, Variable, all_graphs, all_nodes, reads
from trtbuild.graph.opset import raise_opset
from trtbuild.ops import operator
from trtbuild.passes.bounding.following import Follower, StuckError, is_sized_by_data
from trtbuild.passes.bounding.interface import counted_outputs
from trtbuild.passes.bounding.step import Bounding
from trtbuild.profiles import match_name
from trtbuild.rewrite.context import Context, DeclinedError
from trtbuild.shapes import notes
from trtbuild.shapes.data_sizes import DataSizes
from trtbuild.shapes.facts import is_known

_OPSET = 13
_MOST_SHAPE_VALUES = 8


def bound_sizes(context: Context) -> None:
    """Where the backend needs that or the config asks. Valid entries come first, and each output of such a
    size gets a count beside it. If one node cannot be followed, the whole graph stays as it is.
    """
    from_data = _from_data(context)
    roots = [node for node in context.nodes() if is_sized_by_data(node, from_data)]
    if not roots or not _is_needed(context):
        return
    if context.model.opset < _OPSET:
        context.changed(roots, f"the opset was raised to {_OPSET}, which fixed sizes need")
        raise_opset(context.model, _OPSET)
        return
    loops = [body for node in context.nodes("Loop", "Scan") for body in node.bodies]
    for graph in (*reversed(loops), context.model.graph):
        if any(root.owner in all_graphs(graph) for root in roots) and _bound(context, graph, set(from_data)):
            return


def has_data_sizes(context: Context) -> bool:
    """Whether `bound_sizes` has a selection to work on."""
    from_data = _from_data(context)
    selections = (node for node in context.nodes() if operator(node.op).is_sized_by_data)
    return any(is_sized_by_data(node, from_data) for node in selections) and _is_needed(context)


def _is_needed(context: Context) -> bool:
    return bool(
        context.config.bounds or not context.target.has_data_dependent_sizes or context.count("Unique")
    )


def _from_data(context: Context) -> set[Tensor]:
    """A few integers are taken for a shape, which the profile can give, unless the config has bounds."""

    def is_data(x: Tensor) -> bool:
        if any(x.name in profile.values for profile in context.profiles):
            return False
        shape = x.shape if x.shape is not None else [None]
        size = math.prod(dim if isinstance(dim, int) else math.inf for dim in shape)
        is_a_shape = x.dtype is not None and x.dtype.kind in "iu" and size <= _MOST_SHAPE_VALUES
        return bool(context.config.bounds) or not is_a_shape or _is_selected_from(x)

    return _dependents(context.model, {x for x in context.model.graph.inputs if is_data(x)})


def _is_selected_from(x: Tensor) -> bool:
    return any(operator(reader.op).is_sized_by_data for reader in x.consumers)


def _dependents(model: Model, found: set[Tensor]) -> set[Tensor]:
    for node in all_nodes(model.graph):
        if node.is_op("Shape", "Size") or (found.isdisjoint(reads(node)) and not operator(node.op).is_random):
            continue
        found.update(node.outputs)
        if node.is_op("Loop", "Scan"):
            carried = zip(node.inputs, node.bodies[0].inputs, strict=False)
            found.update(inner for outer, inner in carried if outer in found and outer is not node.inputs[0])
    return found


def _bound(context: Context, graph: Graph, from_data: set[Tensor]) -> bool:
    is_top, bounds = graph is context.model.graph, context.config.bounds
    usual = bounds if is_top and isinstance(bounds, int) else None
    whole = Bounding(context, graph, DataSizes(context.shapes), from_data, usual)
    named = _named_bounds(whole) if is_top else {}
    follower, everything = Follower(whole), Builder(context.model, graph, "bounds")
    for tensor in context.model.graph.inputs:
        follower.measure(tensor)
    try:
        follower.follow(list(graph.nodes))
        padded = [y for y in graph.outputs if y in whole.values and whole.values[y].lengths]
        if padded and not is_top:
            raise StuckError(padded[0].inputs[0], DeclinedError("its result leaves a Loop"))
    except StuckError as stuck:
        everything.roll_back()
        _give_up(context, stuck)
        return False
    if not follower.followed:
        return False
    if is_top:
        graph.outputs, record = counted_outputs(whole, named)
        if record["outputs"] or record["limits"]:
            context.notes["bounded"] = record
    for node, results in follower.results.items():
        _hand_over(context, graph, node.outputs, results)
    roots = [node for node in follower.followed if operator(node.op).is_sized_by_data] or follower.followed[
        :1
    ]
    notes.write(context.model, notes.SELECTS, True)
    notes.write(context.model, notes.NOT_BOUNDED, None)
    reason = "the size that the data decides is now fixed, with a count of the valid entries"
    context.changed(roots, reason, correction=bool(padded or whole.limits))
    return True


def _give_up(context: Context, stuck: StuckError) -> None:
    if context.config.bounds and not stuck.is_unbounded and context.target.has_data_dependent_sizes:
        raise ModelError(
            f"`bounds` cannot be applied: {stuck}.",
            "Remove `bounds`, since this TensorRT takes such sizes; or cut the graph with model.outputs.",
            key=("bounds",),
        )
    context.declined(stuck.node, str(stuck))
    notes.write(context.model, notes.NOT_BOUNDED, str(stuck))


def _hand_over(context: Context, graph: Graph, outputs: list[Variable], results: list[Tensor | None]) -> None:
    """A node may have results of both kinds, so it is not replaced as a whole."""
    for index, (old, new) in enumerate(zip(list(outputs), results, strict=False)):
        if new is not None:
            origin = old.inputs[0].name
            outputs[index] = Variable(context.model.fresh_name(old.name))
            Builder(context.model, graph, origin).define(old, "Identity", new)


def _named_bounds(whole: Bounding) -> dict[Tensor, int]:
    bounds, named = whole.context.config.bounds, {}
    tensors = {y.name: y for node in all_nodes(whole.graph) for y in node.outputs}
    varying = {name: y for name, y in tensors.items() if not all(map(is_known, whole.sizes.shape(y) or ()))}
    for name, most in bounds.items() if isinstance(bounds, dict) else ():
        if (match := match_name(name, varying)) is None:
            fault = (
                "has a size that the data does not decide" if match_name(name, tensors) else "is not there"
            )
            outputs = [y.name for y in whole.graph.outputs if y.name in varying]
            remedy = suggest(name, dict.fromkeys([*outputs, *varying]))
            raise ConfigError(f"The tensor '{name}' {fault}.", remedy, key=("bounds", name))
        named[varying[match]], whole.is_assuming = most, True
        for size in whole.sizes.shape(varying[match]) or ():
            whole.sizes.limit(size, most)
    return named
