"""Choose, where a Reshape leaves it open, which of several axes holds a batch of 1."""

import itertools
from collections.abc import Iterator

from trtbuild.graph import Node, all_nodes, reads
from trtbuild.passes.batch.detection import Baked
from trtbuild.passes.batch.following import check_outputs, follow
from trtbuild.passes.batch.tracking import Mark, MixesSamplesError, Place, Tracker
from trtbuild.passes.batch.views import with_any_size, with_size
from trtbuild.rewrite.context import Context
from trtbuild.walk import reach

_MOST_WALKS = 64  # the search may follow as many nodes as this many walks of the whole graph
_NEAREST_RESHAPES = 4
_MOST_DECIDED_RESHAPES = 64  # that the look back for open ones passes


def track(context: Context, baked: Baked) -> Tracker:
    """Each Reshape's likeliest axis is taken, unless another gets further or puts an output's batch first."""
    pinned, free = with_size(context, baked.names, baked.size), with_any_size(context, baked.names)
    tracker = _searched(Tracker(context, baked, pinned, free))
    if baked.size > 1 or context.memory.batch_is_lifted or not (tracker.mixing or _merged_outputs(tracker)):
        return tracker
    lifting = _searched(Tracker(context, baked, pinned, free, may_lift=True))
    fails_later = tracker.mixing and lifting.followed > tracker.followed
    return lifting if not lifting.mixing or fails_later else tracker


def _merged_outputs(tracker: Tracker) -> bool:
    """Whether an output starts with an axis of 1, and has the batch merged into a later one."""
    shapes = ((tracker.pinned.shape(y), tracker.places.get(y)) for y in tracker.context.model.graph.outputs)
    return any(shape and place and shape[0] == 1 != shape[place.axis] for shape, place in shapes)


def _searched(tracker: Tracker) -> Tracker:
    walk = _Walk(tracker)
    while _improve(walk):
        pass
    return tracker


class _Walk:
    """Follows the batch through the graph, and after a change of mind only from the node concerned."""

    def __init__(self, tracker: Tracker) -> None:
        graph = tracker.context.model.graph
        self.tracker, self.nodes = tracker, graph.nodes
        self.steps = {
            inner: step
            for step, node in enumerate(graph.nodes)
            for inner in (node, *(each for body in node.bodies for each in all_nodes(body)))
        }
        self.allowance = _MOST_WALKS * len(self.steps)
        self.marks: list[Mark] = []  # one for each step taken
        self.first_outdated = 0
        for tensor in graph.inputs:
            if axes := [axis for axis, dim in enumerate(tensor.shape or ()) if dim in tracker.baked.names]:
                tracker.places[tensor] = Place(axes[0])
        self.catch_up()

    def choose(self, reshape: Node, place: Place | None) -> None:
        self.tracker.chosen[reshape] = place
        self.first_outdated = min(self.first_outdated, self.steps[reshape])

    def catch_up(self) -> None:
        tracker = self.tracker
        if self.first_outdated < len(self.marks):
            tracker.go_back(self.marks[self.first_outdated])
            del self.marks[self.first_outdated :]
        self.first_outdated, before = len(self.nodes), tracker.followed
        while not tracker.mixing and (step := len(self.marks)) < len(self.nodes):
            self.marks.append(tracker.mark())
            try:
                follow(tracker, [self.nodes[step]])
                if step == len(self.nodes) - 1:
                    check_outputs(tracker)
            except MixesSamplesError as mixing:
                tracker.mixing = mixing
        self.allowance -= tracker.followed - before


def _improve(walk: _Walk) -> bool:
    """Take the first other choice that does better, if there is one."""
    tracker = walk.tracker
    merit = _merit(tracker)
    for reshape, place in list(itertools.islice(_other_choices(tracker), _MOST_WALKS)):
        if walk.allowance <= 0:
            break
        earlier = tracker.chosen.get(reshape)
        walk.choose(reshape, place)
        walk.catch_up()
        if _merit(tracker) > merit:
            return True
        walk.choose(reshape, earlier)
    walk.catch_up()
    return False


def _merit(tracker: Tracker) -> tuple[bool, int, int]:
    return tracker.mixing is None, tracker.followed, -len(_doubtful_outputs(tracker))


def _doubtful_outputs(tracker: Tracker) -> list[Node]:
    """The makers of outputs whose batch comes after an axis of 1, though the inputs have it first."""
    graph, places = tracker.context.model.graph, tracker.places
    if tracker.mixing or any(places[x].axis for x in graph.inputs if x in places):
        return []
    late = [y for y in graph.outputs if y in places and places[y].axis]
    return [y.producer for y in late if y.producer and (tracker.pinned.shape(y) or [None])[0] == 1]


def _other_choices(tracker: Tracker) -> Iterator[tuple[Node, Place]]:
    if not tracker.alternatives:
        return
    for start in [tracker.mixing.node] if tracker.mixing else _doubtful_outputs(tracker):
        for node in _nearest_open_reshapes(tracker, start):
            taken = tracker.places.get(node.outputs[0])
            yield from ((node, place) for place in tracker.alternatives[node] if place != taken)


def _nearest_open_reshapes(tracker: Tracker, start: Node) -> list[Node]:
    def before(node: Node) -> list[Node]:
        return [x.producer for x in reads(node) if x in tracker.places and x.producer]

    found: list[Node] = []
    decided = 0
    for node in reach([start], before, nearest_first=True):
        decided += tracker.chosen.get(node) is not None
        found += [node] * (node in tracker.alternatives)
        if len(found) == _NEAREST_RESHAPES or decided == _MOST_DECIDED_RESHAPES:
            break
    return found
