"""Seeded random inputs that a model can run on."""

import numpy as np

from trtbuild.config.precision import DataSection
from trtbuild.graph import Array, Model, Node, Tensor, Variable
from trtbuild.profiles import Point, Shape, match_name
from trtbuild.verify.runtime import Feed

_MOVES_VALUES = frozenset({
    "Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze",
    "Tile", "Transpose", "Unsqueeze",
})  # fmt: skip
_KEEPS_SIGN = _MOVES_VALUES | {"Add", "Div", "Mul", "ReduceMean", "ReduceSum"}
_TAKES_INDICES = frozenset(
    {"Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"}
)


def random_feed(model: Model, point: Point, data: DataSection, seed: int) -> Feed:
    """Values lie in `data.ranges`, or else in a range that suits what the graph does with the input."""
    generator = np.random.default_rng([data.seed, seed])
    feed = {}
    for tensor in model.graph.inputs:
        shape = point.shapes[tensor.name]
        key = match_name(tensor.name, data.ranges)
        if tensor.name in point.values:
            feed[tensor.name] = np.array(point.values[tensor.name], tensor.dtype).reshape(shape)
        else:
            feed[tensor.name] = _draw(generator, tensor, shape, data.ranges[key] if key else None)
    return feed


def _draw(
    generator: np.random.Generator, tensor: Variable, shape: Shape, span: tuple[float, float] | None
) -> Array:
    dtype = np.dtype(np.float32) if tensor.dtype is None else tensor.dtype
    if span is None and len(shape) in (1, 2) and "mask" in tensor.name.lower():
        return _padding_mask(generator, shape).astype(dtype)
    if dtype.kind in "iub":
        low, high = span or _integer_span(tensor)
        return np.asarray(generator.integers(int(np.ceil(low)), int(high), shape, endpoint=True)).astype(
            dtype
        )
    low, high = span or _float_span(tensor)
    return np.asarray(low + (high - low) * generator.random(shape, np.float32)).astype(dtype)


def _padding_mask(generator: np.random.Generator, shape: Shape) -> Array:
    """Ones, then zeros. A row of nothing but zeros would make attention divide by zero."""
    lengths = generator.integers((shape[-1] + 1) // 2, shape[-1], (*shape[:-1], 1), endpoint=True)
    return np.asarray(np.arange(shape[-1]) < lengths)


def _uses(tensor: Tensor, through: frozenset[str]) -> list[tuple[Node, int]]:
    """The nodes that the values of `tensor` reach, each with the position at which they arrive."""
    uses, seen, waiting = [], {tensor}, [tensor]
    while waiting:
        current = waiting.pop()
        for node in current.consumers:
            position = node.inputs.index(current)
            uses.append((node, position))
            if node.op in through and not (position and node.op in _TAKES_INDICES):
                waiting += [made for made in node.outputs if made not in seen]
                seen.update(node.outputs)
    return uses


def _float_span(tensor: Variable) -> tuple[float, float]:
    needs_positive = any(node.op in ("Log", "Sqrt") for node, _ in _uses(tensor, _KEEPS_SIGN))
    return (0.0, 1.0) if needs_positive else (-1.0, 1.0)


def _integer_span(tensor: Variable) -> tuple[float, float]:
    uses = _uses(tensor, _MOVES_VALUES | {"Add", "Where"})
    tables = [_rows(node) for node, position in uses if position == 1 and node.op in _TAKES_INDICES]
    if tables:
        shifted = any(node.op == "Add" for node, _ in _uses(tensor, _MOVES_VALUES))
        return 0, (min(tables) - 1) // (2 if shifted else 1)
    assert tensor.dtype is not None
    if tensor.dtype.kind == "b":
        return 0, 1
    if tensor.dtype.itemsize == 1:
        return np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max
    is_length = "len" in tensor.name.lower() or any(node.op in ("LSTM", "GRU", "RNN") for node, _ in uses)
    return (1, 1) if is_length else (1, 9)


def _rows(lookup: Node) -> int:
    """How many entries an index may choose from; 1 where that is not known."""
    shape = lookup.inputs[0].shape
    if not shape:
        return 1
    if lookup.op.endswith("ND"):
        depth = (lookup.inputs[1].shape or [None])[-1]
        sizes = shape[lookup.attrs.get("batch_dims", 0) :][: depth if isinstance(depth, int) else None]
    else:
        sizes = [shape[lookup.attrs.get("axis", 0) % len(shape)]]
    return min((max(size, 1) if isinstance(size, int) else 1 for size in sizes), default=1)
