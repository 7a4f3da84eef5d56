"""Seeded random inputs that a model can run on."""

import math
from dataclasses import dataclass

import numpy as np

from trtbuild.config.precision import DataSection
from trtbuild.cpu.runtime import Feed
from trtbuild.errors import ConfigError
from trtbuild.graph import Array, DType, Model, Variable
from trtbuild.profiles import Point, Shape, match_name
from trtbuild.samples import roles


@dataclass(frozen=True)
class Span:
    """The values that an input is given. Unless they are `guessed`, it may take no others."""

    low: float
    high: float
    guessed: bool = False
    is_mask: bool = False


def random_feed(model: Model, point: Point, data: DataSection, seed: int) -> Feed:
    """Values lie in `data.ranges`, or else in a range that suits what the graph does with the input."""
    generator = np.random.default_rng([data.seed, seed])
    feed = {}
    for tensor in model.graph.inputs:
        shape = point.shapes[tensor.name]
        if tensor.name in point.values:
            feed[tensor.name] = np.array(point.values[tensor.name], tensor.dtype).reshape(shape)
        else:
            feed[tensor.name] = drawn(
                generator, span_of(model, tensor, len(shape), data), shape, tensor.dtype
            )
    return feed


def span_of(model: Model, tensor: Variable, rank: int, data: DataSection) -> Span:
    if key := match_name(tensor.name, data.ranges):
        _check_range(tensor, key, *data.ranges[key])
        return Span(*data.ranges[key])
    dtype = tensor.dtype
    if rank in (1, 2) and "mask" in tensor.name.lower():
        return Span(0, 1, is_mask=True)
    if dtype is None or dtype.kind not in "iub":
        return Span(0.0 if roles.must_be_positive(tensor) else -1.0, 1.0, guessed=True)
    if (rows := roles.index_limit(model, tensor)) is not None:
        return Span(0, rows - 1)
    if dtype.kind == "b":
        return Span(0, 1)
    if dtype.itemsize == 1:
        return Span(1 if roles.is_a_divisor(tensor) else np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Span(1, 1 if roles.is_a_length(tensor) else 9, guessed=True)


def drawn(generator: np.random.Generator, span: Span, shape: Shape, dtype: DType | None) -> Array:
    dtype = np.dtype(np.float32) if dtype is None else dtype
    if span.is_mask:
        return _padding_mask(generator, shape).astype(dtype)
    if dtype.kind not in "iub":
        return np.asarray(span.low + (span.high - span.low) * generator.random(shape)).astype(dtype)
    low, high = math.ceil(span.low), math.floor(span.high)
    wide = np.uint64 if dtype == np.uint64 else np.int64
    return np.asarray(generator.integers(low, max(low, high), shape, wide, endpoint=True)).astype(dtype)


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


def _padding_mask(generator: np.random.Generator, shape: Shape) -> Array:
    """Ones, then zeros. A row of nothing but zeros would make attention divide by zero."""
    lengths = generator.integers((shape[-1] + 1) // 2, shape[-1], (*shape[:-1], 1), endpoint=True)
    return np.asarray(np.arange(shape[-1]) < lengths)
