import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trtbuild.graph import Array, Builder, Constant, Graph, Node, Tensor
from trtbuild.passes.fusing.matching import next_node, other_input, require_unpinned, scalar
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import made_by

_Weights = tuple[tuple[Constant, Constant | None, float], ...]
_LEAST_FACTOR = 1 / 16  # a query's scale; a smaller one would push the weights out of FP16's range


@dataclass(frozen=True)
class _Projection:
    nodes: list[Node]  # the MatMul, any Add and Mul, and the Reshape into heads
    weights: Constant
    bias: Constant | None
    heads: int
    factor: float
    late_scaling: Node | None  # where the factor is applied only to the transposed heads

    def scaled(self, constant: Constant | None) -> Array:
        values = np.zeros(self.weights.shape[1], self.weights.dtype) if constant is None else constant.values
        return values if self.factor == 1 else values * np.float32(self.factor)


def merge_projections(context: Context) -> None:
    """Make one layer of the queries', keys' and values' projections, and slice its heads. TensorRT-RTX
    merges the
    products itself, but then adds each bias in a kernel of its own. Without biases it needs no help."""
    if not context.target.adds_merged_biases_apart or not context.count("Softmax", "Attention"):
        return
    for split in context.nodes("Split"):
        _slice_heads(context, split)
    groups: dict[tuple[Tensor, Graph, int], list[_Projection]] = {}
    for width, projection in _projections(context):
        first = projection.nodes[0]
        groups.setdefault((first.inputs[0], first.owner, width), []).append(projection)
    merged: dict[_Weights, tuple[Constant, Constant]] = {}  # layers that share weights go on sharing them
    for (x, _, width), group in groups.items():
        if len(group) > 1 and any(each.bias is not None for each in group):
            nodes = [node for each in group for node in (*each.nodes, each.late_scaling) if node]
            with context.attempt(edit := context.edit(nodes[0]), nodes):
                require_unpinned(context, nodes)
                key = tuple((each.weights, each.bias, each.factor) for each in group)
                if key not in merged:
                    merged[key] = _joined(edit, group)
                context.changed(nodes, "one layer makes all their heads")
                _replace(context, x, group, width, *merged[key])


def _projections(context: Context) -> Iterator[tuple[int, _Projection]]:
    for product in context.nodes("MatMul"):
        weights = product.inputs[1]
        if not isinstance(weights, Constant) or len(weights.shape) != 2 or weights.dtype.kind != "f":
            continue
        nodes, bias = [product], None
        if add := next_node(context, product.outputs[0], "Add"):
            addend = other_input(add, product.outputs[0])
            if not isinstance(addend, Constant) or addend.shape != weights.shape[1:]:
                continue
            nodes, bias = [product, add], addend
        early = _scaling(context, nodes[-1].outputs[0]) if weights.dtype == np.float32 else None
        nodes += [early[0]] if early else []
        if not (reshape := next_node(context, nodes[-1].outputs[0], "Reshape")):
            continue
        turned = reshape.outputs[0]
        while turn := _only_reader(context, turned, "Transpose"):
            turned = turn.outputs[0]
        late = _scaling(context, turned) if weights.dtype == np.float32 and not early else None
        factor = (early or late or (None, 1.0))[1]
        if found := _heads(context, reshape):
            yield found[1], _Projection([*nodes, reshape], weights, bias, found[0], factor, late and late[0])


def _scaling(context: Context, tensor: Tensor) -> tuple[Node, float] | None:
    """A product with a number, which the weights can take over."""
    if not (node := _only_reader(context, tensor, "Mul", "Div")) or len(node.inputs[1].shape or ()) > 1:
        return None
    value = scalar(node.inputs[1]) or 0.0
    factor = 1 / value if value and node.op == "Div" else value
    # In FP32, a deep model can magnify the other rounding towards the tolerance. A power of two has none.
    is_harmless = context.config.precision.type != "fp32" or abs(math.frexp(factor)[0]) == 0.5
    return (node, factor) if is_harmless and _LEAST_FACTOR <= abs(factor) <= 1 else None


def _heads(context: Context, reshape: Node) -> tuple[int, int] | None:
    """Their number and width, if it only divides the last of three axes."""
    before, after = (context.shapes.shape(x) for x in (reshape.inputs[0], reshape.outputs[0]))
    if before is None or after is None or len(before) != 3 or None in before or after[:-2] != before[:-1]:
        return None
    count, width = after[-2:]
    return (count, width) if isinstance(count, int) and isinstance(width, int) and count * width else None


def _slice_heads(context: Context, split: Node) -> None:
    """The builder would take a layer apart again that the model splits before it makes heads."""
    layer = made_by(split.inputs[0], "Reshape")
    has_bias = made_by(layer.inputs[0] if layer else split.inputs[0], "Add", "Gemm")
    reshapes = [node for part in split.outputs if (node := _only_reader(context, part, "Reshape"))]
    if (
        not has_bias
        or split.attrs.get("axis", 0) not in (-1, 2)
        or not 1 < len(reshapes) == len(split.outputs)
    ):
        return
    found = [each for reshape in reshapes if (each := _heads(context, reshape))]
    if len(found) == len(reshapes) and len({width for _, width in found}) == 1:
        context.changed([split, *reshapes], "the heads are made first, and then sliced")
        parts = [(reshape, reshape, count) for reshape, (count, _) in zip(reshapes, found, strict=True)]
        _slice(context, split.inputs[0], parts, found[0][1])


def _only_reader(context: Context, tensor: Tensor, *ops: str) -> Node | None:
    """Of its values."""
    readers = [node for node in tensor.outputs if not node.is_op("Shape")]
    is_alone = (
        len(readers) == 1 and not context.is_output(tensor) and readers[0].owner is tensor.inputs[0].owner
    )
    return readers[0] if is_alone and readers[0].is_op(*ops) else None


def _slice(context: Context, x: Tensor, parts: list[tuple[Node, Node, int]], width: int) -> None:
    """Each part is a Reshape to replace, the node to name its Slice after, and its number of heads."""
    heads = context.edit(parts[0][0]).op("Reshape", x, [0, 0, sum(count for *_, count in parts), width])
    start = 0
    for reshape, namesake, count in parts:
        edit = context.edit(namesake)
        edit.replace(reshape, edit.op("Slice", heads, [start], [start + count], [2]))
        start += count


def _joined(edit: Builder, group: list[_Projection]) -> tuple[Constant, Constant]:
    weights, biases = zip(
        *((each.scaled(each.weights), each.scaled(each.bias)) for each in group), strict=True
    )
    return edit.const(np.hstack(weights)), edit.const(np.hstack(biases))


def _replace(
    context: Context, x: Tensor, group: list[_Projection], width: int, weights: Constant, bias: Constant
) -> None:
    first = group[0].nodes
    product = context.edit(first[0]).op("MatMul", x, weights)
    total = context.edit(first[-2]).op("Add", product, bias)
    _slice(context, total, [(each.nodes[-1], each.nodes[0], each.heads) for each in group], width)
    for scaling in filter(None, (each.late_scaling for each in group)):
        context.edit(scaling).replace(scaling, scaling.inputs[0])
