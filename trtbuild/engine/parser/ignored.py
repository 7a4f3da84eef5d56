"""Find the nodes for which the parser made layers that never read one of the node's inputs.

The parser names its tensors after the graph's. So from a node's outputs, the layers must lead back to each
input. Only inputs that depend on the data are followed, since the parser may rightly fold the others.
"""

from collections import Counter
from collections.abc import Container, Iterator

from trtbuild import graph
from trtbuild.engine.parser.wiring import Wiring
from trtbuild.graph import Constant, Model, Node, Tensor
from trtbuild.ops import operator
from trtbuild.target import Refusal
from trtbuild.walk import reach


def ignored_inputs(model: Model, wiring: Wiring) -> dict[Node, Refusal]:
    """Each such node, with the reason."""
    graphs = list(graph.all_graphs(model.graph))
    named = Counter(t.name for each in graphs for t in each.inputs)
    named.update(t.name for each in graphs for node in each.nodes for t in node.outputs)
    # The parser renames a name that two subgraphs share, and at times one that it passes on.
    traceable = {name for name, count in named.items() if count == 1 and name in wiring.sources}
    found = {}
    for node, needed in _data_inputs(model):
        made = [tensor.name for tensor in node.outputs if tensor.name in traceable]
        if made and not node.bodies and not node.domain:
            read: Container[str] = _reached(wiring, made, named)
        elif node.owner is model.graph:
            read = wiring.touched
        else:
            continue
        if lost := [t.name for t in needed if t.name in traceable and t.name not in read]:
            found[node] = Refusal(
                f"the parser takes it but ignores its input '{graph.source_name(lost[0])}', "
                "so the engine would be wrong",
                remedy="export the model with this step written out in simpler operators",
            )
    return found


def _reached(wiring: Wiring, outputs: list[str], stops: Container[str]) -> set[str]:
    return set(
        reach(
            outputs, lambda name: wiring.sources.get(name, ()) if name in outputs or name not in stops else ()
        )
    )


def _data_inputs(model: Model) -> Iterator[tuple[Node, list[Tensor]]]:
    """Each node with those of its inputs that depend on the data and whose values decide its results."""
    data: set[Tensor] = set(model.graph.inputs)
    for node in graph.all_nodes(model.graph):
        needed = [t for index, t in enumerate(node.inputs) if t in data and _needs_values(node, index)]
        if needed or (node.bodies and not data.isdisjoint(graph.reads(node))):
            data.update(node.outputs)
            data.update(t for body in node.bodies for t in body.inputs[2 if node.op == "Loop" else 0 :])
        if needed:
            yield node, needed


def _needs_values(node: Node, index: int) -> bool:
    if 0 in (node.inputs[index].shape or ()):
        return False
    match node.op, index:
        case "Dropout", 1:  # the ratio, which inference has no use for
            return False
        case "Resize", 1:
            return node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        case "Resize", 2:  # beside sizes, scales are empty
            return node.input(3) is None
        case "Pad", 2:
            pads = node.inputs[1]
            adds = not isinstance(pads, Constant) or bool((pads.values > 0).any())
            return adds and node.attrs.get("mode", "constant") == "constant"
        case "STFT", 3:  # the window has that length
            return node.input(2) is None
    return operator(node.op).ignores_values_of != index
