"""Where a rounding decides which entries are kept, a narrow graph is run with the FP32 graph's decisions.

One box more or less would move every row after it. So what follows a decision is compared as it stands, and
the values that the decision looks at are compared too.
"""

from dataclasses import dataclass

import numpy as np

from trtbuild.cpu.runtime import Feed
from trtbuild.graph import Builder, Model, Node, Tensor, Variable, onnx_type, reads
from trtbuild.ops import GATHERS, LAYERS, SCATTERS, operator
from trtbuild.samples import flow
from trtbuild.shapes import notes
from trtbuild.walk import reach


@dataclass(frozen=True)
class Decision:
    """One result of a node. Its extra inputs and outputs go by these names."""

    node: str
    index: int

    @property
    def values(self) -> str:
        return f"values for {self.node}"

    @property
    def made(self) -> str:
        return f"decision {self.index} of {self.node}"

    @property
    def given(self) -> str:
        return f"decision {self.index} given to {self.node}"


def decisions(model: Model) -> list[Decision]:
    if not notes.read(model, notes.SELECTS):
        return []
    top = model.graph
    selecting = [node.inputs[1] for node in top.nodes if node.op in GATHERS | SCATTERS]
    selecting += [y for y in top.outputs if not _is_float(y)]
    leading = set(
        reach(selecting, lambda x: reads(x.producer) if x.producer and x.producer.op not in LAYERS else ())
    )
    from_data = flow.dependents(model, top.inputs)
    return [
        Decision(node.name, index)
        for node in top.nodes
        if node.op != "TopK" and operator(node.op).ignores_values_of != 0
        if any(_is_float(x) and x in from_data for x in reads(node))
        for index, y in enumerate(node.outputs)
        if y in leading and y.dtype is not None and (not _is_float(y) or node.is_op("Ceil", "Floor", "Round"))
    ]


def _is_float(tensor: Tensor) -> bool:
    return tensor.dtype is not None and "float" in tensor.dtype.name


def expose(model: Model, wanted: list[Decision], *, pinned: bool) -> None:
    top, nodes = model.graph, {node.name: node for node in model.graph.nodes}
    for decision in [each for each in wanted if each.node in nodes]:
        node = nodes[decision.node]
        edit, made = Builder.at(model, node), node.outputs[decision.index]
        carrier = np.dtype(np.float32) if _is_float(made) else made.dtype
        assert carrier is not None and made.dtype is not None
        if pinned:
            top.inputs.append(given := Variable(decision.given, carrier))
            node.outputs[decision.index] = Variable(model.fresh_name(made.name))
            edit.define(made, "Cast", given, to=onnx_type(made.dtype))
        shown = [] if pinned else [(decision.made, made, carrier)]
        shown += [(decision.values, x, np.dtype(np.float32)) for x in _looked_at(node)[:1]]
        for name, tensor, dtype in shown:
            top.outputs.append(output := edit.cast(tensor, dtype))
            output.name, output.dtype = name, dtype


def _looked_at(node: Node) -> list[Tensor]:
    return [] if node.bodies else [x for x in node.inputs if isinstance(x, Variable) and _is_float(x)]


def given(wanted: list[Decision], outputs: Feed) -> Feed:
    return {decision.given: outputs[decision.made] for decision in wanted}


def values(wanted: list[Decision], outputs: Feed) -> Feed:
    return {each.values: outputs[each.values].ravel() for each in wanted if each.values in outputs}
