"""Walk the graph, and say for each operator where its outputs have the batch."""

from collections.abc import Callable, Iterable, Sequence

from trtbuild.graph import Node, reads
from trtbuild.ops import ELEMENTWISE, REDUCTIONS
from trtbuild.passes.batch import indexing, joining, reshaping
from trtbuild.passes.batch.repairs import plan_spread
from trtbuild.passes.batch.tracking import DropsBatchError, LostError, MixesSamplesError, Place, Tracker
from trtbuild.passes.squeezes import plan_keeping

Places = Place | Sequence[Place | None] | None
# Operators that work along one axis, with its default. Before opset 13, softmax takes the axes after it too.
_ALONG_ONE_AXIS = {
    "Softmax": -1,
    "LogSoftmax": -1,
    "Hardmax": -1,
    "TopK": -1,
    "LpNormalization": -1,
    "Split": 0,
}
_FROM_AN_AXIS_ON = ("LayerNormalization", "RMSNormalization")
_PER_SAMPLE = frozenset({
    "AveragePool", "BatchNormalization", "Conv", "ConvInteger", "ConvTranspose", "DeformConv", "DepthToSpace",
    "FusedConv", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "GroupNormalization",
    "InstanceNormalization", "LRN", "LpPool", "MaxPool", "QLinearConv", "SpaceToDepth",
})  # fmt: skip
_KEEPS_LAYOUT = ("CastLike", "DequantizeLinear", "Dropout", "QuantizeLinear")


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


def _through(tracker: Tracker, node: Node) -> Places:
    if node.op in ELEMENTWISE and not node.domain:
        return joining.elementwise(tracker, node)
    if rule := _ON_SEVERAL_INPUTS.get(node.op):
        return rule(tracker, node)
    place = tracker.place(node)
    if place is None:
        raise LostError
    if node.op in _KEEPS_LAYOUT:
        return place
    if node.op in _PER_SAMPLE:
        if place.axis or node.attrs.get("training_mode"):
            raise MixesSamplesError(node, "works across the batch axis")
        if "Conv" in node.op and node.op != "DeformConv" and tracker.place(node, 1):
            raise MixesSamplesError(node, "takes its weights from the samples")
        return place
    if node.op in REDUCTIONS or node.is_op("ArgMax", "ArgMin"):
        return _reduction(tracker, node, place)
    return _ON_THE_FIRST_INPUT.get(node.op, _along_other_axes)(tracker, node, place)


def _along_other_axes(tracker: Tracker, node: Node, place: Place) -> Place:
    rank = tracker.rank(node.inputs[0])
    flattens = node.op.endswith("max") and tracker.context.model.opset < 13
    if flattens or node.op in _FROM_AN_AXIS_ON:
        touched = place.axis >= node.attrs.get("axis", 1 if flattens else -1) % rank
    elif node.op in _ALONG_ONE_AXIS:
        touched = place.axis == node.attrs.get("axis", _ALONG_ONE_AXIS[node.op]) % rank
    elif node.op == "CumSum":
        touched = place.axis == (tracker.integers(node, 1) or [0])[0] % rank
    elif node.op == "Trilu":
        touched = place.axis >= rank - 2
    elif node.op == "Pad":
        touched = tracker.shape(node.inputs[0])[place.axis] != tracker.shape(node.outputs[0])[place.axis]
    else:
        raise LostError
    if touched:
        raise MixesSamplesError(node, "works along the batch axis")
    return place


def _reduction(tracker: Tracker, node: Node, place: Place) -> Place:
    is_arg = node.op.startswith("Arg")
    given = [node.attrs.get("axis", 0)] if is_arg else tracker.integers(node, 1, "axes")
    if not given and node.attrs.get("noop_with_empty_axes"):
        return place
    axes = [axis % tracker.rank(node.inputs[0]) for axis in given or [place.axis]]
    if place.axis in axes and _counts_a_selection(tracker, node):
        raise LostError
    if place.axis in axes:
        raise MixesSamplesError(node, "reduces over the batch axis")
    return (
        place if node.attrs.get("keepdims", 1) else place.at(place.axis - sum(a < place.axis for a in axes))
    )


def _counts_a_selection(tracker: Tracker, node: Node) -> bool:
    """Whether the node only gives the number of updates in `x[mask] = value`."""
    count = node.outputs[0]
    reader = tracker.context.sole_consumer(count)
    return node.op == "ReduceSum" and bool(reader and reader.is_op("Expand") and reader.inputs[1] is count)


def _squeeze(tracker: Tracker, node: Node, place: Place) -> Place:
    shape = tracker.shape(node.inputs[0])
    given = tracker.integers(node, 1, "axes") or [axis for axis, size in enumerate(shape) if size == 1]
    axes = [axis % len(shape) for axis in given]
    if place.axis in axes:
        leads = all(axis in axes for axis in range(place.axis))
        if leads and (keeping := plan_keeping(tracker.context, tracker.pinned, node, place.axis)):
            raise DropsBatchError(keeping)
        raise MixesSamplesError(node, "removes the batch axis")
    return place.at(place.axis - sum(axis < place.axis for axis in axes))


def _unsqueeze(tracker: Tracker, node: Node, place: Place) -> Place:
    rank = tracker.rank(node.outputs[0])
    added = {axis % rank for axis in tracker.integers(node, 1, "axes") or ()}
    return place.at([axis for axis in range(rank) if axis not in added][place.axis])


def _transpose(tracker: Tracker, node: Node, place: Place) -> Place:
    order = node.attrs.get("perm") or range(tracker.rank(node.inputs[0]))[::-1]
    return place.at(list(order).index(place.axis))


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
_ON_THE_FIRST_INPUT: dict[str, Callable[[Tracker, Node, Place], Place]] = {
    "AffineGrid": reshaping.affine_grid,
    "Expand": reshaping.expand,
    "Flatten": reshaping.flatten,
    "OneHot": _one_hot,
    "Reshape": reshaping.reshape,
    "Resize": reshaping.resize,
    "Slice": reshaping.slice_,
    "Squeeze": _squeeze,
    "Tile": reshaping.tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
