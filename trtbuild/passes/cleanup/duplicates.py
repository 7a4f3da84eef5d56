from collections.abc import Hashable
from typing import Any

import numpy as np

from trtbuild.graph import Constant, Graph, Node, Tensor
from trtbuild.ops import QUANTIZERS, RANDOM
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import substitute

_COMPARED_BY_VALUE = 256  # elements; larger constants are equal only to themselves
# TensorRT fuses each quantizer into its own neighbour, and an Identity is only there to name an output.
_KEPT = RANDOM | QUANTIZERS | {"Identity"}


def merge_duplicates(context: Context) -> None:
    """Compute once what several nodes of one graph compute from the same inputs. Random operators,
    quantizers, control flow and operators of other domains are left alone."""
    first: dict[Hashable, Node] = {}
    keys: dict[Tensor, Hashable] = {}
    for node in context.nodes():
        if node.domain or node.op in _KEPT or node.bodies:
            continue
        inputs = tuple(keys.get(x) or keys.setdefault(x, _tensor_key(x)) for x in node.inputs)
        attrs = tuple((name, _attribute_key(node.attrs[name])) for name in sorted(node.attrs))
        named = tuple(bool(output.name) for output in node.outputs)
        twin = first.setdefault((node.owner, node.op, inputs, attrs, named), node)
        if twin is not node and not any(map(context.is_output, node.outputs)):
            context.changed(node, f"it repeats '{twin.source_name}'")
            substitute(context, node, list(twin.outputs))


def _tensor_key(tensor: Tensor) -> Hashable:
    if isinstance(tensor, Constant) and tensor.size <= _COMPARED_BY_VALUE and tensor.dtype.kind != "O":
        return tensor.dtype, tensor.shape, tensor.values.tobytes()
    return tensor if tensor.name else ""


def _attribute_key(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        value = Constant("attribute", value)
    if isinstance(value, Constant):
        return _tensor_key(value) if value.name else _tensor_key(Constant("attribute", value.values))
    return value if isinstance(value, int | str | Graph) else repr(value)
