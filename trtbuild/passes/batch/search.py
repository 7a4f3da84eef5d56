"""Choose, where a Reshape leaves it open, which of several axes holds a batch of 1."""

from collections import deque
from collections.abc import Iterator

from trtbuild.graph import Node, reads
from trtbuild.passes.batch.detection import Baked
from trtbuild.passes.batch.following import follow
from trtbuild.passes.batch.tracking import MixesSamplesError, Place, Tracker
from trtbuild.passes.batch.views import with_any_size, with_size
from trtbuild.passes.context import Context

_MOST_TRIES = 64
_NEAREST_RESHAPES = 4


def track(context: Context, baked: Baked) -> Tracker:
    """Each Reshape's likeliest axis is taken, unless another gets further or puts an output's batch first."""
    pinned, free = with_size(context, baked.names, baked.size), with_any_size(context, baked.names)
    best = _followed(Tracker(context, baked, pinned, free))
    choices = _other_choices(best)
    for _ in range(_MOST_TRIES):
        if (choice := next(choices, None)) is None:
            break
        other = _followed(Tracker(context, baked, pinned, free, best.chosen | choice))
        if _merit(other) > _merit(best):
            best, choices = other, _other_choices(other)
    return best


def _followed(tracker: Tracker) -> Tracker:
    graph = tracker.context.model.graph
    for tensor in graph.inputs:
        if axes := [axis for axis, dim in enumerate(tensor.shape or ()) if dim in tracker.baked.names]:
            tracker.places[tensor] = Place(axes[0])
    try:
        follow(tracker, graph)
    except MixesSamplesError as mixing:
        tracker.mixing = mixing
    return tracker


def _merit(tracker: Tracker) -> tuple[bool, int, int]:
    return tracker.mixing is None, tracker.followed, -len(_doubtful_outputs(tracker))


def _doubtful_outputs(tracker: Tracker) -> list[Node]:
    """The makers of outputs whose batch comes after an axis of 1, though the inputs have it first."""
    graph, places = tracker.context.model.graph, tracker.places
    if tracker.mixing or any(places[x].axis for x in graph.inputs if x in places):
        return []
    late = [y for y in graph.outputs if y in places and places[y].axis]
    return [y.producer for y in late if y.producer and (tracker.pinned.shape(y) or [None])[0] == 1]


def _other_choices(tracker: Tracker) -> Iterator[dict[Node, Place]]:
    for start in [tracker.mixing.node] if tracker.mixing else _doubtful_outputs(tracker):
        for node in _nearest_open_reshapes(tracker, start):
            taken = tracker.places.get(node.outputs[0])
            yield from ({node: place} for place in tracker.alternatives[node] if place != taken)


def _nearest_open_reshapes(tracker: Tracker, start: Node) -> list[Node]:
    found: list[Node] = []
    waiting, seen = deque([start]), {start}
    while waiting and len(found) < _NEAREST_RESHAPES:
        node = waiting.popleft()
        if node in tracker.alternatives:
            found.append(node)
        for tensor in reads(node):
            if tensor in tracker.places and tensor.producer and tensor.producer not in seen:
                seen.add(tensor.producer)
                waiting.append(tensor.producer)
    return found
