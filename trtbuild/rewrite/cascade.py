"""Apply passes one node at a time, with the shapes kept up to date.

A sweep rewrites what the last analysis shows. Where each rewrite is what reveals the next, as when a Loop's
count is the width of the Loop before, that takes a sweep for each link. This takes one walk for them all.
"""

from collections.abc import Sequence

from trtbuild.graph import Graph, Node, sort, tidy, tidy_graph, unlink
from trtbuild.rewrite.context import Context, Pass
from trtbuild.shapes.editing import Stepwise

_MOST_GENERATIONS = 32  # rewrites of what a rewrite made; the sweeps take over from there


def cascade(context: Context, passes: Sequence[Pass]) -> None:
    """Each pass must be `node_by_node`."""
    inference = Stepwise(context.model, context.profiles)
    context.follow(inference.analysis)
    _Walk(context, passes, inference).through(context.model.graph)
    tidy(context.model)
    context.forget()


class _Walk:
    def __init__(self, context: Context, passes: Sequence[Pass], inference: Stepwise) -> None:
        self.context, self.passes, self.inference = context, passes, inference

    def through(self, graph: Graph) -> None:
        waiting, finished = [(node, 0) for node in reversed(graph.nodes)], []
        while waiting:
            node, generation = waiting.pop()
            if not node.outputs:
                continue
            self.inference.visit(node)
            graph.nodes = [node]  # and whatever the passes add
            if generation < _MOST_GENERATIONS and (self._in_bodies(node) or self._rewrite(node)):
                waiting += [(each, generation + 1) for each in reversed(self._in_order(graph))]
            else:
                finished += graph.nodes
        graph.nodes = finished

    def _in_bodies(self, node: Node) -> bool:
        """What the visit found of a body's inputs holds at every step, so its nodes can be taken in turn."""
        before = len(self.context.changes)
        for body in node.bodies:
            with self.inference.in_a_body():
                self.through(body)
        return len(self.context.changes) > before

    def _rewrite(self, node: Node) -> bool:
        context, before = self.context, len(self.context.changes)
        context.focus = node
        for rewrite_pass in self.passes:
            rewrite_pass(context)
            if len(context.changes) > before:
                return True
        return False

    def _in_order(self, graph: Graph) -> list[Node]:
        """What a rewrite has left in the place of one node."""
        for node in graph.nodes:
            if not node.outputs:
                unlink(node)
                continue
            for body in node.bodies:
                tidy_graph(body)
                self.context.note_outputs(body)
        sort(graph)
        return graph.nodes
