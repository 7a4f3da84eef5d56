"""Inference that lets a pass mend each node just before it is read.

Where one faulty node hides the facts about the next, a chain of them is then mended in one walk.
"""

from collections.abc import Callable, Sequence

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
