from collections.abc import Iterator

import numpy as np

from trtbuild.graph import Array, Constant, Node, Tensor
from trtbuild.passes.fusing.matching import base_of_square, next_node, other_input, scalar
from trtbuild.passes.fusing.operators import Formula, replace_formulas
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import axes_of, made_by

Sizes = tuple[int, ...]


def fuse_norms(context: Context) -> None:
    """Make LayerNormalization and RMSNormalization of their written-out forms over the last axes. The
    operators take their sums in FP32 by themselves, so the graph around them needs no FP32 nodes."""
    if context.count("ReduceMean"):
        replace_formulas(context, _norms)


def _norms(context: Context) -> Iterator[Formula]:
    for spread in context.nodes("ReduceMean"):
        squared = base_of_square(spread.inputs[0])
        guard = next_node(context, spread.outputs[0], "Add")
        epsilon = guard and scalar(other_input(guard, spread.outputs[0]))
        if (
            squared is None
            or guard is None
            or not epsilon
            or epsilon < 0
            or not (sizes := _sizes(context, spread))
        ):
            continue
        if not (root := _root(context, guard.outputs[0])):
            continue
        centring = made_by(squared, "Sub")
        mean = centring and made_by(centring.inputs[1], "ReduceMean")
        if mean and centring and (mean.inputs[0] is not centring.inputs[0] or _sizes(context, mean) != sizes):
            mean = None
        found = _divided(context, squared, *root, sizes, shifts=mean is not None)
        if found is None and mean and root[1]:
            found = _as_keras_writes_it(context, mean, root[0], sizes)
        if found:
            op, x = ("LayerNormalization", mean.inputs[0]) if mean else ("RMSNormalization", squared)
            yield Formula(op, x, found[0], found[1], {"axis": -len(sizes), "epsilon": epsilon})


def _sizes(context: Context, mean: Node) -> Sizes | None:
    """Those of the axes that it averages, if they are the last ones, and fixed."""
    axes, shape = axes_of(mean), context.shapes.shape(mean.inputs[0])
    if not axes or shape is None or not mean.attrs.get("keepdims", 1) or len(axes) >= len(shape):
        return None
    if sorted(axis % len(shape) for axis in axes) != list(range(len(shape) - len(axes), len(shape))):
        return None
    sizes = tuple(size for size in shape[-len(axes) :] if isinstance(size, int) and size > 1)
    return sizes if len(sizes) == len(axes) else None


def _root(context: Context, variance: Tensor) -> tuple[Tensor, bool] | None:
    """The deviation or its inverse, and whether it is the inverse."""
    if not (node := next_node(context, variance, "Sqrt", "Pow")) or node.inputs[0] is not variance:
        return None
    exponent, root = scalar(node.inputs[1]) if node.op == "Pow" else 0.5, node.outputs[0]
    if exponent != 0.5:
        return (root, True) if exponent == -0.5 else None
    inverse = next_node(context, root, "Reciprocal", "Div")
    if inverse and (inverse.op == "Reciprocal" or scalar(inverse.inputs[0]) == 1):
        return inverse.outputs[0], True
    return root, False


def _divided(
    context: Context, x: Tensor, root: Tensor, is_inverse: bool, sizes: Sizes, shifts: bool
) -> tuple[Node, tuple[Array, ...]] | None:
    last = next_node(context, root, "Mul" if is_inverse else "Div")
    if last is None or other_input(last, root) is not x or not (is_inverse or last.inputs[0] is x):
        return None
    constants = []
    for op, neutral in (("Mul", 1), ("Add", 0))[: 1 + shifts]:
        step = next_node(context, last.outputs[0], op)
        values = _per_element(other_input(step, last.outputs[0]), sizes) if step else None
        constants.append(np.full(sizes, neutral, np.float32) if values is None else values)
        last = step if step and values is not None else last
    return last, tuple(constants)


def _as_keras_writes_it(
    context: Context, mean: Node, inverse: Tensor, sizes: Sizes
) -> tuple[Node, tuple[Array, ...]] | None:
    """x * factor + (beta - mean * factor), where the factor is gamma over the deviation."""
    scaling = next_node(context, inverse, "Mul")
    gamma = _per_element(other_input(scaling, inverse), sizes) if scaling else None
    if scaling is None or gamma is None:
        return None
    factor, x, average = scaling.outputs[0], mean.inputs[0], mean.outputs[0]
    products = {other_input(node, factor): node.outputs[0] for node in factor.consumers if node.is_op("Mul")}
    if x not in products or not (last := next_node(context, products[x], "Add")):
        return None
    if not (offset := made_by(other_input(last, products[x]), "Sub", "Add")):
        return None
    if offset.op == "Sub":
        subtracted = products.get(average) if products.get(average) is offset.inputs[1] else None
    else:
        negated = (
            made for read, made in products.items() if (n := made_by(read, "Neg")) and n.inputs[0] is average
        )
        subtracted = next((made for made in negated if made in offset.inputs), None)
    beta = None if subtracted is None else _per_element(other_input(offset, subtracted), sizes)
    return None if beta is None else (last, (gamma, beta))


def _per_element(tensor: Tensor, sizes: Sizes) -> Array | None:
    """A constant that varies along the normalized axes only, in their shape."""
    if not isinstance(tensor, Constant) or any(size != 1 for size in tensor.shape[: -len(sizes)]):
        return None
    values = tensor.values.reshape(tensor.shape[-len(sizes) :])
    return np.broadcast_to(values, sizes).copy()
