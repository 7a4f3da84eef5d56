"""Keep a size that the model computes in float64, as `tf.image.central_crop` does, from moving in float32."""

from collections.abc import Callable

import numpy as np

from trtbuild.graph import Array, DType, Node, Tensor
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.terms import INT64, Term

_STEPS: dict[str, Callable[..., Array]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Max": np.maximum,
    "Min": np.minimum, "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Neg": np.negative,
}  # fmt: skip
_MOST_STEPS, _MOST_SIZES, _LARGEST_DIVISOR = 8, 1 << 16, 4096
_Formula = Callable[[Array], Array]  # of the sizes, in the type that they have


def keep_double_sizes(context: Context) -> None:
    """Where float32 would give another whole number at some size, compute it in integers."""
    for node in context.nodes("Cast"):
        wide, whole = (context.shapes.dtype(tensor) for tensor in (node.inputs[0], node.outputs[0]))
        if wide is None or whole is None or wide != np.float64 or whole.kind != "i":
            continue
        sources: set[Tensor] = set()
        formula = _formula(context, node.inputs[0], sources, _MOST_STEPS)
        if formula and len(sources) == 1 and (sizes := _sizes(context, source := sources.pop())) is not None:
            _keep(context, node, source, sizes, formula, whole)


def _formula(context: Context, tensor: Tensor, sources: set[Tensor], depth: int) -> _Formula | None:
    """`sources` gains the integers that it is computed from."""
    if context.shapes.shape(tensor) == () and (number := context.shapes.constant(tensor)) is not None:
        return lambda sizes: number.astype(sizes.dtype)
    if (node := tensor.producer) is None:
        return None
    if node.is_op("Cast") and (dtype := context.shapes.dtype(node.inputs[0])) and dtype.kind == "i":
        sources.add(node.inputs[0])
        return lambda sizes: sizes
    if not depth or not node.is_op(*_STEPS) or len(node.inputs) > 2:
        return None
    operands = [each for x in node.inputs if (each := _formula(context, x, sources, depth - 1))]
    if len(operands) < len(node.inputs):
        return None
    return lambda sizes: _STEPS[node.op](*(operand(sizes) for operand in operands))


def _sizes(context: Context, source: Tensor) -> Array | None:
    if (dims := context.shapes.value(source)) is None or not dims.size or None in dims.ravel().tolist():
        return None
    lows, highs = zip(*map(context.shapes.bounds, dims.flat), strict=True)
    if None in highs or max(highs) - min(lows) > _MOST_SIZES:
        return None
    return np.arange(min(lows), max(highs) + 1)


def _keep(
    context: Context, node: Node, source: Tensor, sizes: Array, formula: _Formula, whole: DType
) -> None:
    with np.errstate(all="ignore"):
        exact, narrow = (formula(sizes.astype(each)).astype(INT64) for each in (np.float64, np.float32))
    if (exact == narrow).all():
        return
    if (line := _line(sizes, exact)) is None:
        context.warn(
            f"{node.label} computes a size in float64, and float32 gives another from a size of "
            f"{sizes[exact != narrow][0]}. Compute it in integers."
        )
        return
    builder, (factor, offset, divisor) = context.edit(node), line
    result = (Term(builder, builder.cast(source, INT64), INT64) * factor + offset) / divisor
    builder.replace(node, result.cast(whole).tensor)
    context.changed(node, "a size is computed in integers, since float32 would round it another way")


def _line(sizes: Array, results: Array) -> tuple[int, int, int] | None:
    """A factor, an offset and a divisor with which integer division gives every result."""
    slope = np.polyfit(sizes, results, 1)[0] if len(sizes) > 1 else 0
    for divisor in range(1, _LARGEST_DIVISOR) if results.min() >= 0 else ():
        offsets = results * divisor - sizes * (factor := round(slope * divisor))
        if np.ptp(offsets) < divisor:
            return factor, int(offsets.max()), divisor
    return None
