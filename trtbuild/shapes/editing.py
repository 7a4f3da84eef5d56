"""Inference that lets a pass mend each node just before it is read.

Where one faulty node hides the facts about the next, a chain of them is then mended in one walk.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from trtbuild.graph import Graph, Model, Node
from trtbuild.profiles import Profile
from trtbuild.shapes.analysis import Analysis
from trtbuild.shapes.facts import Fact
from trtbuild.shapes.inference import Inference

# It is told what is known so far, and may give the node other inputs, made by nodes that it adds in order.
Editor = Callable[[Node, Analysis], None]


def infer_while_editing(model: Model, profiles: Sequence[Profile], editor: Editor) -> Analysis:
    """The nodes of a Loop's body may be shown to `editor` more than once."""
    inference = _Editing(model, profiles, editor)
    inference.run()
    return Analysis(inference)


class Stepwise:
    """Inference for a caller that walks the graph itself. `analysis` knows the nodes visited so far."""

    def __init__(self, model: Model, profiles: Sequence[Profile]) -> None:
        self._inference = _Stepping(model, profiles)
        self._inference.run()
        self.analysis = Analysis(self._inference)

    def visit(self, node: Node) -> None:
        """The nodes that it reads from must have been visited. A node may be visited again."""
        self._inference.visit(node)

    def in_a_body(self) -> AbstractContextManager[None]:
        """For visiting the nodes of a subgraph again, after its node. They may not run, so prove nothing."""
        return self._inference.guarded(0)


class _Stepping(Inference):
    def walk(self, graph: Graph, inputs: Sequence[Fact]) -> list[Fact]:
        if graph is not self.model.graph:
            return super().walk(graph, inputs)
        self.facts.update(zip(graph.inputs, inputs, strict=True))
        return []

    def visit(self, node: Node) -> None:
        self._visit(node)


class _Editing(Inference):
    def __init__(self, model: Model, profiles: Sequence[Profile], editor: Editor) -> None:
        super().__init__(model, profiles)
        self.editor, self.so_far = editor, Analysis(self)

    def walk(self, graph: Graph, inputs: Sequence[Fact]) -> list[Fact]:
        self.facts.update(zip(graph.inputs, inputs, strict=True))
        waiting, graph.nodes = graph.nodes, []
        for node in waiting:
            first_new = len(graph.nodes)
            if node.outputs:
                self.editor(node, self.so_far)
            graph.nodes.append(node)
            for each in graph.nodes[first_new:]:
                if each.outputs:
                    self._visit(each)
        return [self.fact(tensor) for tensor in graph.outputs]
