"""Operators that make a tensor from sizes, or sizes from a tensor."""

from typing import Any

import numpy as np

from trtbuild.graph import Constant
from trtbuild.shapes.facts import Fact, Sizes, elements, fact_of
from trtbuild.shapes.reading import MalformedError, expect, position
from trtbuild.shapes.rules.layout import small
from trtbuild.shapes.site import Rule, RuleSite
from trtbuild.shapes.slicing import range_count
from trtbuild.shapes.symbolic import reals
from trtbuild.shapes.symbolic.expr import Atom, Expr, Size, product

INT64 = np.dtype(np.int64)
_ZERO = Constant("", np.zeros((), np.float32))
_NO_STEP = "count in steps of zero"


def shape_(s: RuleSite) -> Fact:
    source = s.fact(0)
    if source.shape is None:
        return Fact(INT64, (s.run.unknown(source.culprit or s.node),))
    sizes = source.shape[s.integer("start", 0) : s.integer("end", len(source.shape))]
    s.run.measure(sizes)
    return Fact(INT64, (len(sizes),), elements(sizes))


def size_(s: RuleSite) -> Fact:
    shape = s.fact(0).shape
    return Fact(INT64, (), None if shape is None else elements([product(shape)], ()))


def _tensor(given: object) -> Fact:
    if not isinstance(given, Constant):
        raise MalformedError
    return fact_of(given)


def constant_of_shape(s: RuleSite) -> Fact:
    fill = _tensor(s.attrs.get("value", _ZERO))
    expect(fill.value is None or fill.value.size)
    result = Fact(fill.dtype, tuple(s.natural(size) for size in s.sizes(0)))
    if fill.value is not None and (shape := small(result.shape)) is not None:
        result.value = np.full(shape, fill.value.flat[0], object)
    return result


def range_(s: RuleSite) -> Fact:
    dtype = s.fact(0).dtype
    if dtype is None or dtype.kind != "i":
        return Fact(dtype, (_float_count(s),))
    start, limit, delta = (s.number(index) for index in range(3))
    if not s.fact(2).from_data:
        s.nonzero(delta, _NO_STEP)
    count = range_count(s, start, limit, delta)
    result = Fact(dtype, (count,))
    if sizes := small((count,)):
        result.value = elements([start + delta * index for index in range(sizes[0])])
    return result


def _float_count(s: RuleSite) -> Size:
    s.single(0, 1, 2)
    items: list[Any] = [s.item(index) for index in range(3)]
    if isinstance(items[2], int | Expr):
        s.nonzero(items[2], _NO_STEP)
    elif not s.fact(2).from_data:
        low, high = (0.0, 0.0) if items[2] is None else s.algebra.real_bounds(items[2])
        s.doubt_unless(int(low > 0 or high < 0), f"may {_NO_STEP}")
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


def one_hot(s: RuleSite) -> Sizes:
    s.single(1)
    s.has_count(2, 2)
    shape, depth = s.shape(0), s.item(1)
    if isinstance(depth, Atom | float):
        depth = reals.rounded(s.algebra, "trunc", depth)
    axis = position(s.integer("axis", -1), len(shape) + 1)
    size = s.natural(depth) if isinstance(depth, int | Expr) else s.unknown()
    if not s.fact(1).from_data:
        s.filled(size, fault="have no classes")
    return (*shape[:axis], size, *shape[axis:])


def multinomial(s: RuleSite) -> Sizes:
    s.filled(*s.shape(0, 2))
    return s.shape(0, 2)[0], s.integer("sample_size", 1)


def mel_weights(s: RuleSite) -> Sizes:
    bins, length = s.natural(s.number(0)), s.natural(s.number(1))
    if not isinstance(bins, int) or not isinstance(length, int):
        s.doubt_unless(0, "makes filters whose sizes vary")
    return length // 2 + 1, bins


RULES: dict[str, Rule] = {
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), lambda s: (s.natural(s.number(0)),)),
    **dict.fromkeys(("RandomNormal", "RandomUniform"), lambda s: tuple(s.integers("shape"))),
    "Constant": lambda s: _tensor(s.attrs.get("value")),
    "ConstantOfShape": constant_of_shape,
    "MelWeightMatrix": mel_weights,
    "Multinomial": multinomial,
    "OneHot": one_hot,
    "Range": range_,
    "Shape": shape_,
    "Size": size_,
}
