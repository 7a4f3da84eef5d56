"""Operators that make a tensor from sizes, or sizes from a tensor."""

import math
from typing import Any

import numpy as np

from trtbuild.graph import Constant
from trtbuild.shapes.facts import Fact, Sizes, elements, fact_of, is_known
from trtbuild.shapes.rules.layout import small
from trtbuild.shapes.site import Rule, Site, position
from trtbuild.shapes.symbolic import reals
from trtbuild.shapes.symbolic.expr import Expr, Size, ceil_div, product

INT64 = np.dtype(np.int64)


def shape_(s: Site) -> Fact:
    source = s.fact(0)
    if source.shape is None:
        return Fact(INT64, (s.run.unknown(source.culprit or s.node),))
    sizes = source.shape[s.attrs.get("start", 0) : s.attrs.get("end")]
    s.run.measure(sizes)
    return Fact(INT64, (len(sizes),), elements(sizes))


def size_(s: Site) -> Fact:
    shape = s.fact(0).shape
    return Fact(INT64, (), None if shape is None else elements([product(shape)], ()))


def _tensor(given: object) -> Fact:
    return fact_of(given if isinstance(given, Constant) else Constant("", np.asarray(given)))


def constant_of_shape(s: Site) -> Fact:
    fill = _tensor(s.attrs.get("value", np.float32(0)))
    result = Fact(fill.dtype, tuple(s.natural(size) for size in s.sizes(0)))
    if fill.value is not None and (shape := small(result.shape)) is not None:
        result.value = np.full(shape, fill.value.flat[0], object)
    return result


def range_(s: Site) -> Fact:
    dtype = s.fact(0).dtype
    if dtype is None or dtype.kind != "i":
        return Fact(dtype, (_float_count(s),))
    (start,), (limit,), (delta,) = (s.sizes(index, 1) for index in range(3))
    count = s.algebra.maximum(ceil_div(limit - start, delta), 0)
    result = Fact(dtype, (count,))
    last = start + delta * (count - 1)
    if isinstance(delta, int) and is_known(last):
        result.extent = (start, last) if delta > 0 else (last, start)
    if sizes := small((count,)):
        result.value = elements([start + delta * index for index in range(sizes[0])])
    return result


def _float_count(s: Site) -> Size:
    items: list[Any] = [None if (value := s.value(index)) is None else value.flat[0] for index in range(3)]
    if None in items:
        return s.unknown()
    start, limit, delta = items
    counts = set()
    for bits in (32, 64):  # runtimes differ in the precision of this sum
        span = reals.compute(s.algebra, "-", (limit, start), bits)
        steps = None if span is None else reals.compute(s.algebra, "/", (span, delta), bits)
        counts.add(None if steps is None else reals.rounded(s.algebra, "ceil", steps))
    count = counts.pop()
    return s.unknown() if counts or count is None else s.algebra.maximum(count, 0)


def one_hot(s: Site) -> Sizes:
    shape, given = s.shape(0), s.value(1)
    depth = None if given is None else given.flat[0]
    depth = int(depth) if isinstance(depth, float) and math.isfinite(depth) else depth
    axis = position(s.attrs.get("axis", -1), len(shape) + 1)
    return (*shape[:axis], s.natural(depth) if isinstance(depth, int | Expr) else s.unknown(), *shape[axis:])


RULES: dict[str, Rule] = {
    **dict.fromkeys(
        ("BlackmanWindow", "HammingWindow", "HannWindow"), lambda s: (s.natural(s.sizes(0, 1)[0]),)
    ),
    **dict.fromkeys(("RandomNormal", "RandomUniform"), lambda s: tuple(s.attrs["shape"])),
    "Constant": lambda s: _tensor(s.attrs["value"]),
    "ConstantOfShape": constant_of_shape,
    "MelWeightMatrix": lambda s: (s.natural(s.sizes(1, 1)[0]) // 2 + 1, s.natural(s.sizes(0, 1)[0])),
    "Multinomial": lambda s: (s.shape(0, 2)[0], s.attrs.get("sample_size", 1)),
    "OneHot": one_hot,
    "Range": range_,
    "Shape": shape_,
    "Size": size_,
}
