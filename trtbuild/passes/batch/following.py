"""Walk the graph, and say for each operator where its outputs have the batch."""

from collections.abc import Callable, Iterable, Sequence

from trtbuild.graph import Node, reads
from trtbuild.graph.axes import axis_map
from trtbuild.ops import ELEMENTWISE, QDQ, Axes, operator
from trtbuild.passes.batch import blocks, indexing, joining, lifting, reshaping
from trtbuild.passes.batch.repairs import plan_spread
from trtbuild.passes.batch.tracking import DropsBatchError, LostError, MixesSamplesError, Place, Tracker
from trtbuild.passes.squeezes import plan_keeping

Places = Place | Sequence[Place | None] | None


def follow(tracker: Tracker, nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.is_op("Shape", "Size"):
            continue
        tracker.followed += 1
        places: Places = None
        if any(tensor in tracker.places for tensor in reads(node)):
            try:
                places = _through(tracker, node)
            except LostError:
                tracker.lost_at.append(node)
        for index, output in enumerate(node.outputs):
            place = places[index] if isinstance(places, Sequence) else places
            if place := place or tracker.visible_place(output):
                tracker.places[output] = place


def check_outputs(tracker: Tracker) -> None:
    """Where batches were joined or lifted, no order of the samples would be the obvious one but in an axis of
    their own.
    """
    for y in tracker.context.model.graph.outputs if tracker.joins or tracker.lifts else ():
        if (place := tracker.places.get(y)) is None or (shape := tracker.pinned.shape(y)) is None:
            continue
        is_a_column = y in tracker.apart and 0 < place.axis == len(shape) - 1
        has_its_own = bool(shape) and shape[place.axis] == tracker.baked.size and not is_a_column
        if place.outer != 1 or (tracker.lifts and not has_its_own):
            cause = tracker.apart.get(y) or (tracker.joins or tracker.lifts)[-1]
            raise MixesSamplesError(
                cause, f"leaves the output '{y.name}' without an axis for the batch alone"
            )


def _through(tracker: Tracker, node: Node) -> Places:
    if not tracker.may_lift:
        return _as_it_stands(tracker, node)
    apart = [x for x in node.inputs if x in tracker.apart]
    if apart and lifting.can_lift(tracker, node):
        return lifting.plan_lift(tracker, node)
    if scalars := [x for x in apart if not tracker.rank(x)]:
        raise MixesSamplesError(tracker.apart[scalars[0]], f"removes the batch axis before {node.label}")
    mark = tracker.mark()
    try:
        places = _as_it_stands(tracker, node)
    except MixesSamplesError:
        if not (lifting.can_lift(tracker, node) and lifting.is_about_one_sample(tracker, node)):
            raise
    else:
        merges = isinstance(places, Place) and lifting.would_leave_it_merged(tracker, node, places)
        if not (merges and lifting.can_lift(tracker, node)):
            return places
    tracker.go_back(mark)
    return lifting.plan_lift(tracker, node)


def _as_it_stands(tracker: Tracker, node: Node) -> Places:
    if node.op in ELEMENTWISE and not node.domain:
        return joining.elementwise(tracker, node)
    if rule := _ON_SEVERAL_INPUTS.get(node.op):
        return rule(tracker, node)
    place = tracker.place(node)
    if place is None:
        raise LostError
    kind = operator(node.op).axes
    if kind is Axes.KEPT:
        by_channel = node.op in QDQ and any(size != 1 for size in tracker.shape(node.inputs[1]))
        if by_channel and node.attrs.get("axis", 1) % tracker.rank(node.inputs[0]) == place.axis:
            raise MixesSamplesError(node, "has a scale for each entry of the batch axis")
        return place
    if kind in (Axes.PER_SAMPLE, Axes.WINDOWS):
        if place.axis or node.attrs.get("training_mode"):
            raise MixesSamplesError(node, "works across the batch axis")
        if "Conv" in node.op and node.op != "DeformConv" and tracker.place(node, 1):
            raise MixesSamplesError(node, "takes its weights from the samples")
        return place
    return _ON_THE_FIRST_INPUT.get(node.op, _by_axis_map)(tracker, node, place)


def _by_axis_map(tracker: Tracker, node: Node, place: Place) -> Places:
    reduces, x = operator(node.op).axes is Axes.REDUCED, node.inputs[0]
    names_axes = reduces or node.op in ("CumSum", "Squeeze", "Unsqueeze")
    named = (tracker.integers(node, 1, "axes") or []) if names_axes else []
    if node.op == "Squeeze" and not named:
        named = [axis for axis, size in enumerate(tracker.shape(x)) if size == 1]
    if (axes := axis_map(node, tracker.rank(x), tracker.context.model.opset, named)) is None:
        raise LostError
    if place.axis not in axes.touched:
        return place.at(axes.after(place.axis))
    if node.op == "Squeeze":
        leads = all(axis in axes.touched for axis in range(place.axis))
        may_keep = leads and not tracker.may_lift
        if may_keep and (keeping := plan_keeping(tracker.context, tracker.pinned, node, place.axis)):
            raise DropsBatchError(keeping)
        raise MixesSamplesError(node, "removes the batch axis")
    if node.op == "Split":
        return blocks.split(tracker, node, place)
    if _counts_a_selection(tracker, node):
        raise LostError
    raise MixesSamplesError(node, f"{'reduces over' if reduces else 'works along'} the batch axis")


def _pad(tracker: Tracker, node: Node, place: Place) -> Place:
    if tracker.shape(node.inputs[0])[place.axis] != tracker.shape(node.outputs[0])[place.axis]:
        raise MixesSamplesError(node, "works along the batch axis")
    return place


def _counts_a_selection(tracker: Tracker, node: Node) -> bool:
    """Whether the node only gives the number of updates in `x[mask] = value`."""
    count = node.outputs[0]
    reader = tracker.context.sole_consumer(count)
    return node.op == "ReduceSum" and bool(reader and reader.is_op("Expand") and reader.inputs[1] is count)


def _one_hot(tracker: Tracker, node: Node, place: Place) -> Place:
    return place.at(place.axis + (node.attrs.get("axis", -1) % tracker.rank(node.outputs[0]) <= place.axis))


def _branch(tracker: Tracker, node: Node) -> Places:
    if tracker.place(node):
        raise MixesSamplesError(node, "chooses one branch for the whole batch from a sample's values")
    for body in node.bodies:
        follow(tracker, body.nodes)
    by_output = zip(*(body.outputs for body in node.bodies), strict=True)
    return [next((tracker.places[x] for x in either if x in tracker.places), None) for either in by_output]


def _loop(tracker: Tracker, node: Node) -> Places:
    (body,) = node.bodies
    for outer, inner in zip(node.inputs[2:], body.inputs[2:], strict=True):
        if outer in tracker.places:
            tracker.places[inner] = tracker.places[outer]
    follow(tracker, body.nodes)
    if body.outputs[0] in tracker.places:
        raise MixesSamplesError(node, "stops for the whole batch on a sample's values")
    results = [tracker.places.get(tensor) for tensor in body.outputs[1:]]
    carried = len(node.inputs) - 2
    for index, place in enumerate(results[:carried], 2):
        if place and not tracker.place(node, index):
            plan_spread(tracker, node, index, place)
    return [*results[:carried], *(place and place.at(place.axis + 1) for place in results[carried:])]


_ON_SEVERAL_INPUTS: dict[str, Callable[[Tracker, Node], Places]] = {
    "Concat": joining.concat,
    "Einsum": joining.einsum,
    "GRU": joining.recurrent,
    "Gather": indexing.gather,
    "GatherElements": indexing.by_element,
    "GatherND": indexing.gather_nd,
    "Gemm": joining.gemm,
    "GridSample": joining.grid_sample,
    "If": _branch,
    "LSTM": joining.recurrent,
    "Loop": _loop,
    "MatMul": joining.matmul,
    "MatMulInteger": joining.matmul,
    "RNN": joining.recurrent,
    "ScatterElements": indexing.by_element,
    "ScatterND": indexing.scatter_nd,
}
_ON_THE_FIRST_INPUT: dict[str, Callable[[Tracker, Node, Place], Places]] = {
    "AffineGrid": reshaping.affine_grid,
    "Expand": reshaping.expand,
    "Flatten": reshaping.flatten,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Reshape": reshaping.reshape,
    "Resize": reshaping.resize,
    "Slice": reshaping.slice_,
    "Tile": blocks.repeated,
}
