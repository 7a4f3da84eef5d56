"""TensorRT 8 clamps each int64 constant to int32. That is harmless where it only stands for "no limit"."""

import numpy as np

from trtbuild import graph
from trtbuild.graph import Array, Constant, Model, Node, Tensor
from trtbuild.ops import COMPARISONS, operator
from trtbuild.target.refusal import Refusal

_INT32 = np.iinfo(np.int32)
# The inputs at which any huge value acts like any other of its sign.
_LIMITS = {"Slice": (1, 2, 4), "Loop": (0,), "NonMaxSuppression": (2,), "Div": (1,), "Mod": (1,)}
_PASS_ON = ("Clip", "Max", "Min", "ReduceMax", "ReduceMin", "TopK")


def changed_by_clamping(model: Model) -> dict[Node, Refusal]:
    """The nodes that compute with such a constant, or return it."""
    outputs = graph.graph_outputs(model.graph)
    carried: dict[Tensor, set[int]] = {}
    found = {}
    for node in graph.all_nodes(model.graph):
        huge = set()
        for index, tensor in enumerate(node.inputs):
            if isinstance(tensor, Constant) and tensor not in carried:
                carried[tensor] = _beyond_int32(tensor)
            if values := _surviving(node, index, carried.get(tensor, set())):
                huge |= values
                if not _passes_on(node, index, values):
                    found[node] = _refusal(values)
        if node.is_op("ConstantOfShape") and isinstance(value := node.attrs.get("value"), Constant):
            huge |= _beyond_int32(value)
        if huge and node not in found:
            made = node.outputs[:1] if node.op == "TopK" else node.outputs
            carried |= dict.fromkeys(made, huge)
            if not outputs.isdisjoint(made):
                found[node] = _refusal(huge)
    return found


def _beyond_int32(constant: Constant) -> set[int]:
    """The least and the greatest on each side, which tells whether clamping makes two values equal."""
    if constant.dtype != np.int64:
        return set()
    values: Array = constant.values
    sides = (values[values < _INT32.min], values[values > _INT32.max])
    return {int(end) for side in sides if side.size for end in (side.min(), side.max())}


def _keeps_order(values: set[int]) -> bool:
    return len({value > 0 for value in values}) == len(values)


def _surviving(node: Node, index: int, values: set[int]) -> set[int]:
    """Those of an input's huge values that can show in the node's result."""
    if not values or node.domain:
        return values
    if index in _LIMITS.get(node.op, ()) or operator(node.op).ignores_values_of == index:
        return set()
    if node.op in COMPARISONS or node.op in ("ArgMax", "ArgMin"):
        return set() if _keeps_order(values) else values
    if node.op in ("Min", "ReduceMin") or (node.op, index) == ("Clip", 2):
        return {value for value in values if value < 0}
    if node.op in ("Max", "ReduceMax") or (node.op, index) == ("Clip", 1):
        return {value for value in values if value > 0}
    return values


def _passes_on(node: Node, index: int, values: set[int]) -> bool:
    if node.is_op("Cast"):
        return graph.numpy_type(node.attrs["to"]) == np.int64
    return not node.domain and (
        index in operator(node.op).moves or (node.op in _PASS_ON and _keeps_order(values))
    )


def _refusal(values: set[int]) -> Refusal:
    return Refusal(
        f"TensorRT 8 has no int64, and would clamp the constant {max(values, key=abs):,} to 32 bits",
        remedy="keep integers within ±2^31, or use TensorRT 10 or later",
    )
