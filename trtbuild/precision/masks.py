"""Attention masks: huge constants that only mean "never", and so may shrink to fit a narrow type.

Size alone cannot tell them from a constant that matters, such as a variance. Where the value goes can.
"""

from collections.abc import Iterator

import numpy as np

from trtbuild import graph
from trtbuild.graph import Constant, DType, Model, Node, Tensor
from trtbuild.ops import CARRY_A_MASK
from trtbuild.precision.narrowing import largest
from trtbuild.precision.operators import is_fp32
from trtbuild.walk import reach

_SHARE_OF_RANGE = 0.2  # two masks can be added to the scores and still leave headroom


def clamp(model: Model, dtype: DType, *, dry_run: bool = False) -> list[str]:
    """Shrink each mask, and return the nodes that read one."""
    limit = largest(dtype) * _SHARE_OF_RANGE
    returned = graph.graph_outputs(model.graph)
    clamped: dict[Constant, Constant | None] = {}
    changed = []

    def smaller(constant: Constant) -> Constant | None:
        if constant not in clamped:
            values, clamped[constant] = constant.values, None
            if not values.size or -2 * limit <= values.min() <= values.max() <= 2 * limit:
                return None
            huge = np.isfinite(values) & (np.abs(values) > 2 * limit)
            fitted = np.where(huge, np.copysign(limit, values), values).astype(values.dtype)
            clamped[constant] = Constant(model.fresh_name(constant.name), fitted) if huge.any() else None
        return clamped[constant]

    for node in graph.all_nodes(model.graph):
        if node.is_op("ConstantOfShape") and isinstance(value := node.attrs.get("value"), Constant):
            if (
                is_fp32(node.outputs[0])
                and (small := smaller(value)) is not None
                and _ends_in_softmax(node, returned)
            ):
                node.attrs["value"] = value if dry_run else small
                changed.append(node.name)
        elif node.op in CARRY_A_MASK:
            for index, tensor in enumerate(node.inputs):
                if not isinstance(tensor, Constant) or not is_fp32(tensor):
                    continue
                if (small := smaller(tensor)) is not None and _ends_in_softmax(node, returned):
                    node.inputs[index] = tensor if dry_run else small
                    changed.append(node.name)
    return changed


def _ends_in_softmax(start: Node, returned: set[Tensor]) -> bool:
    """Whether every path from the node leads to a Softmax, or to the mask input of an Attention."""

    def onward(node: Node) -> Iterator[Node]:
        for made in node.outputs:
            for reader in made.outputs:
                attends = reader.is_op("Attention") and made not in reader.inputs[:3]
                if not attends and not reader.is_op("IsInf", "Shape", "Size", "Softmax"):
                    yield reader

    return all(
        (node is start or node.op in CARRY_A_MASK) and returned.isdisjoint(node.outputs)
        for node in reach([start], onward)
    )
