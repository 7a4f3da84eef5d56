"""Seeded random inputs that a model can run on."""

import math
from dataclasses import dataclass, replace

import numpy as np

from trtbuild.config.precision import DataSection
from trtbuild.cpu.runtime import Feed
from trtbuild.errors import ConfigError
from trtbuild.graph import Array, DType, Model, Variable
from trtbuild.profiles import Point, Shape, match_name
from trtbuild.samples import contents, roles


@dataclass(frozen=True)
class Span:
    """The values that an input is given. Unless they are `guessed`, it may take no others."""

    low: float
    high: float
    guessed: bool = False
    is_mask: bool = False
    needs: contents.Contents | None = None  # of its values together


def random_feed(model: Model, point: Point, data: DataSection, seed: int, strictly: bool = True) -> Feed:
    """Values lie in `data.ranges`, or else in a range that suits what the graph does with the input."""
    generator = np.random.default_rng([data.seed, seed])
    feed, spans = {}, spans_of(model, point, data)
    for tensor in model.graph.inputs:
        shape = point.shapes[tensor.name]
        if tensor.name in point.values:
            feed[tensor.name] = np.array(point.values[tensor.name], tensor.dtype).reshape(shape)
        else:
            feed[tensor.name] = drawn(generator, spans[tensor.name], tensor, point, strictly)
    return feed


def spans_of(model: Model, point: Point, data: DataSection) -> dict[str, Span]:
    """Of each input that carries no shape."""
    noted, spans = contents.noted(model), {}
    for tensor in model.graph.inputs:
        if tensor.name not in point.values:
            span, needs = _span(model, tensor, len(point.shapes[tensor.name]), data), noted.get(tensor.name)
            if needs and not span.is_mask:
                span = _narrowed(span, needs, tensor, point, bool(match_name(tensor.name, data.ranges)))
            spans[tensor.name] = span
    return spans


def _narrowed(span: Span, needs: contents.Contents, tensor: Variable, point: Point, is_given: bool) -> Span:
    """A given range is for all sizes, so at a small one it may reach too far."""
    if not (ends := needs.ends(point)):
        return replace(span, needs=needs)
    low, high = ends[0], min(ends[1], np.iinfo(tensor.dtype or np.int64).max)
    if not is_given:
        return Span(low, high, span.guessed and needs.kind is contents.Kind.CLASSES, needs=needs)
    follows_sizes = bool(needs.places) and span.low <= high
    return Span(span.low, min(span.high, high) if follows_sizes else span.high, needs=needs)


def _span(model: Model, tensor: Variable, rank: int, data: DataSection) -> Span:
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


def drawn(
    generator: np.random.Generator, span: Span, tensor: Variable, point: Point, strictly: bool = True
) -> Array:
    values = _uniform(generator, span, point.shapes[tensor.name], tensor.dtype)
    if span.needs is None:
        return values
    return contents.arranged(values, span.needs.kind, span.needs.extent(point), span.low, span.high, strictly)


def _uniform(generator: np.random.Generator, span: Span, shape: Shape, dtype: DType | None) -> Array:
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
