"""Seeded random inputs that a model can run on."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from trtbuild.config.precision import DataSection
from trtbuild.errors import ConfigError
from trtbuild.graph import Array, Model, Node, Tensor, Variable
from trtbuild.profiles import Point, Shape, match_name
from trtbuild.shapes import Analysis
from trtbuild.verify.runtime import Feed

ShapeOf = Callable[[Tensor], Sequence[object] | None]
_INDEX_LIMIT = "trtbuild.index_limit."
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
            if key:
                _check_range(tensor, key, *data.ranges[key])
            feed[tensor.name] = _draw(generator, model, tensor, shape, data.ranges[key] if key else None)
    return feed


def _check_range(tensor: Variable, key: str, low: float, high: float) -> None:
    dtype = tensor.dtype
    if dtype is None or dtype.kind not in "iuf":
        return
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    too_wide = low < float(limits.min) or high > float(limits.max)
    if too_wide or (dtype.kind != "f" and math.ceil(low) > high):
        raise ConfigError(
            f"The range {low:g} to {high:g} does not suit '{tensor.name}', which is {dtype}.",
            "Give bounds that its type can hold.",
            key=("data", "ranges", key),
        )


def _draw(
    generator: np.random.Generator,
    model: Model,
    tensor: Variable,
    shape: Shape,
    span: tuple[float, float] | None,
) -> Array:
    dtype = np.dtype(np.float32) if tensor.dtype is None else tensor.dtype
    if span is None and len(shape) in (1, 2) and "mask" in tensor.name.lower():
        return _padding_mask(generator, shape).astype(dtype)
    if dtype.kind in "iub":
        noted = (
            entry.value for entry in model.header.metadata_props if entry.key == _INDEX_LIMIT + tensor.name
        )
        low, high = span or _integer_span(tensor, next(map(int, noted), None))
        return np.asarray(generator.integers(math.ceil(low), math.floor(high), shape, endpoint=True)).astype(
            dtype
        )
    low, high = span or _float_span(tensor)
    return np.asarray(low + (high - low) * generator.random(shape)).astype(dtype)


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


def _integer_span(tensor: Variable, remembered: int | None) -> tuple[float, float]:
    rows = _index_limit(tensor, lambda each: each.shape) if remembered is None else remembered
    if rows is not None:
        return 0, rows - 1
    assert tensor.dtype is not None
    if tensor.dtype.kind == "b":
        return 0, 1
    if tensor.dtype.itemsize == 1:
        return np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max
    steps_an_rnn = any(node.op in ("LSTM", "GRU", "RNN") for node, _ in _uses(tensor, _MOVES_VALUES))
    return (1, 1) if steps_an_rnn or "len" in tensor.name.lower() else (1, 9)


def remember_index_limits(model: Model, analyse: Callable[[], Analysis]) -> None:
    """Note in the model's metadata how large its indices may be, since lowering can hide what they index."""
    indices = [x for x in model.graph.inputs if x.dtype is not None and x.dtype.kind in "iu"]
    limits = {x.name: rows for x in indices if (rows := _index_limit(x, lambda each: analyse().shape(each)))}
    notes = model.header.metadata_props
    for stale in [entry for entry in notes if entry.key.startswith(_INDEX_LIMIT)]:
        notes.remove(stale)
    for name, rows in limits.items():
        notes.add(key=_INDEX_LIMIT + name, value=str(rows))


def _index_limit(tensor: Variable, shape_of: ShapeOf) -> int | None:
    """How many values the tensor may take, if it indexes tables."""
    uses = _uses(tensor, _MOVES_VALUES | {"Add", "Where"})
    tables = [_rows(node, shape_of) for node, position in uses if position == 1 and node.op in _TAKES_INDICES]
    if not tables:
        return None
    shifted = any(node.op == "Add" for node, _ in _uses(tensor, _MOVES_VALUES))
    return (min(tables) + 1) // 2 if shifted else min(tables)


def _rows(lookup: Node, shape_of: ShapeOf) -> int:
    """How many entries an index may choose from; 1 where that is not known."""
    shape = shape_of(lookup.inputs[0])
    if not shape:
        return 1
    if lookup.op.endswith("ND"):
        depth = (shape_of(lookup.inputs[1]) or [None])[-1]
        sizes = shape[lookup.attrs.get("batch_dims", 0) :][: depth if isinstance(depth, int) else None]
    else:
        sizes = [shape[lookup.attrs.get("axis", 0) % len(shape)]]
    return min((max(size, 1) if isinstance(size, int) else 1 for size in sizes), default=1)
