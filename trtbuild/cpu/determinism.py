"""Why two faithful runs of a graph might not agree."""

from collections.abc import Collection

from onnx import TensorProto

from trtbuild.graph import Constant, Model, Node, Tensor, all_nodes, reads
from trtbuild.ops import RANDOM


def random_outputs(model: Model, fixed: Collection[Node] = ()) -> list[str]:
    """The outputs whose values depend on a random operator, other than the `fixed` ones."""
    tainted: set[Tensor] = set()
    for node in model.graph.nodes:
        inner = [each for body in node.bodies for each in all_nodes(body)]
        if any(_is_random(each) and each not in fixed for each in (node, *inner)) or not tainted.isdisjoint(
            reads(node)
        ):
            tainted.update(node.outputs)
    return [tensor.name for tensor in model.graph.outputs if tensor in tainted]


def _is_random(node: Node) -> bool:
    if not node.is_op("Dropout"):
        return node.is_op(*RANDOM)
    ratio, training = node.input(1), node.input(2)
    switched_off = any(isinstance(x, Constant) and not x.values.any() for x in (ratio, training))
    return training is not None and not switched_off


def quantizes(model: Model) -> bool:
    return any("Quantize" in node.op or node.op.startswith("QLinear") for node in all_nodes(model.graph))


def rounds_on_purpose(model: Model) -> bool:
    """Whether the graph has roundings, which a runtime's optimizer would fuse, cancel or tip over."""
    narrow = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    return quantizes(model) or any(
        node.is_op("Round") or (node.is_op("Cast") and node.attrs.get("to") in narrow)
        for node in all_nodes(model.graph)
    )
