"""Operators that pick, place, rank or reduce elements."""

import functools

import numpy as np

from trtbuild.graph import Array, Constant
from trtbuild.ops import REDUCTIONS
from trtbuild.shapes.facts import Fact, Sizes, elements, read
from trtbuild.shapes.indices.demands import Allowed, into, require_inside
from trtbuild.shapes.reading import UndeterminedError, expect
from trtbuild.shapes.rules.layout import small, value_or_blank
from trtbuild.shapes.site import Result, Rule, RuleSite, replaced
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbolic.expr import Size, product
from trtbuild.shapes.values import combine

_FOLDS = {"ReduceProd": "Mul", "ReduceSum": "Add", "ReduceMin": "Min", "ReduceMax": "Max"}


def _indices(s: RuleSite, index: int, size: Size) -> Array | None:
    value = s.value(index)
    if value is None or not isinstance(size, int):
        return None
    return value.astype(np.int64) if all(type(i) is int and -size <= i < size for i in value.flat) else None


def gather(s: RuleSite) -> Fact:
    source, shape = s.fact(0), s.shape(0)
    axis = s.axis(len(shape))
    require_inside(s, 1, into(shape[axis]))
    result = Fact(source.dtype, replaced(shape, axis, *s.shape(1)))
    if source.value is not None and (sizes := small(result.shape)) is not None:
        indices = _indices(s, 1, shape[axis])
        if indices is not None:
            result.value = source.value.take(indices.ravel(), axis).reshape(sizes)
    return result


def _require_within(s: RuleSite, shape: Sizes, axis: int) -> None:
    require_inside(s, 1, into(shape[axis]))
    for index, (a, b) in enumerate(zip(s.shape(1, len(shape)), shape, strict=True)):
        if index != axis:
            s.require(s.algebra.at_least(b, a), "have more indices than data", "{} and {}", a, b)


def gather_elements(s: RuleSite) -> Sizes:
    _require_within(s, s.shape(0), s.axis(len(s.shape(0))))
    return s.shape(1)


def scatter_elements(s: RuleSite) -> Fact:
    source, shape = s.fact(0), s.shape(0)
    _require_within(s, shape, s.axis(len(shape)))
    for a, b in zip(s.shape(1, len(shape)), s.shape(2, len(shape)), strict=True):
        s.agree(a, b)
    return Fact(source.dtype, shape, _scattered(s))


def _scattered(s: RuleSite) -> Array | None:
    shape = s.shape(0)
    if (
        s.fact(0).dtype != s.fact(2).dtype
        or len(shape) != 1
        or s.attrs.get("reduction", "none") != "none"
        or s.value(0) is None
    ):
        return None
    value, indices, updates = s.value(0), _indices(s, 1, shape[0]), value_or_blank(s.fact(2))
    if value is None or indices is None or updates is None or updates.size != indices.size:
        return None
    value = value.copy()
    value[indices.ravel()] = updates.ravel()
    return value


def _coordinates(s: RuleSite, shared: int = 0) -> int:
    """How many axes each index spans, after demanding that it stay inside them."""
    shape, (depth,) = s.shape(0), s.whole(s.shape(1, least_rank=shared + 1)[-1:])
    expect(shared >= 0 and 0 <= depth <= len(shape) - shared)
    for column, size in enumerate(shape[shared : shared + depth]):
        require_inside(s, 1, into(size), column)
    return depth


def gather_nd(s: RuleSite) -> Sizes:
    shape, indices, shared = s.shape(0), s.shape(1), s.integer("batch_dims", 0)
    depth = _coordinates(s, shared)
    batch = (s.agree(a, b) for a, b in zip(shape[:shared], indices, strict=False))
    return (*batch, *indices[shared:-1], *shape[shared + depth :])


def scatter_nd(s: RuleSite) -> Fact:
    shape = s.shape(0)
    try:
        expected = (*s.shape(1)[:-1], *shape[_coordinates(s) :])
    except UndeterminedError:
        s.run.give_up(s.fact(1).culprit or s.node)
        return Fact(None, shape)
    for a, b in zip(expected, s.shape(2, len(expected)), strict=True):
        s.agree(a, b)
    return Fact(s.fact(0).dtype, shape, _scattered(s))


def tensor_scatter(s: RuleSite) -> Sizes:
    shape = s.shape(0)
    axis, update = s.axis(len(shape), -2), s.shape(1, len(shape))
    s.has_shape(1, replaced(shape, axis, update[axis]))
    s.has_shape(2, shape[:1], "get positions for another batch size")
    fault = "write past the end of its cache"
    s.at_most(update[axis], shape[axis], fault)
    last = LARGEST_SIZE << 31 if s.text("mode", "linear") == "circular" else shape[axis] - update[axis]
    require_inside(s, 2, Allowed(0, last, shape[axis], fault, "from {} of {}"))
    return shape


def reduce(s: RuleSite) -> Fact:
    source, keep = s.fact(0), s.attrs.get("keepdims", 1)
    if source.shape is None and not keep and "axes" not in s.attrs and not s.has(1):
        return Fact(source.dtype, None if s.attrs.get("noop_with_empty_axes") else ())
    shape, given = s.shape(0), s.setting("axes", 1)
    if not given and s.attrs.get("noop_with_empty_axes"):
        return Fact(source.dtype, shape)
    if given and None in map(s.algebra.fixed, given):
        expect(len(given) <= len(shape))
        s.doubt_unless(int(s.has(1) and s.fact(1).from_data), "reduces axes that are not known")
        return Fact(source.dtype, s.unknown_shape(len(shape) - (0 if keep else len(given))))
    axes = s.axes(given, len(shape)) if given else list(range(len(shape)))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)
    result = Fact(source.dtype, kept)
    if source.dtype == bool:
        s.filled(*(shape[axis] for axis in axes), unless=s.is_empty(*kept))
    exact = source.dtype is not None and (
        source.dtype.kind in "iu" or s.node.op in ("ReduceMin", "ReduceMax")
    )
    if exact and source.value is not None and source.value.size and s.node.op in _FOLDS:
        step = functools.partial(combine, s.algebra, _FOLDS[s.node.op], source.dtype)  # type: ignore[arg-type]
        rows = np.moveaxis(source.value, sorted(set(axes)), range(-len(set(axes)), 0))
        rows = rows.reshape(*s.whole([product(kept)]), -1)
        result.value = elements([functools.reduce(step, row) for row in rows], small(kept))
    return result


def arg_extreme(s: RuleSite) -> Sizes:
    shape = s.shape(0)
    axis = s.axis(len(shape))
    s.filled(shape[axis], fault="pick from an empty axis", unless=s.is_empty(*replaced(shape, axis)))
    return replaced(shape, axis, *[1] * bool(s.integer("keepdims", 1)))


def top_k(s: RuleSite) -> Result:
    shape = s.shape(0)
    axis, k = s.axis(len(shape), -1), s.integer("k") if "k" in s.attrs else s.number(1)
    s.require(
        s.algebra.at_least(shape[axis], k), "pick more elements than there are", "{} of {}", k, shape[axis]
    )
    return [replaced(shape, axis, s.natural(k))] * 2


def _up_to(s: RuleSite, size: Size) -> Size:
    return s.unknown(0, min(s.algebra.high(size), LARGEST_SIZE))


def _true_count(s: RuleSite, index: int) -> Size:
    tensor, value = s.node.inputs[index], s.value(index)
    if isinstance(tensor, Constant) and tensor.size <= 1 << 20:
        value = read(tensor)
    if value is not None and (value.dtype != object or all(isinstance(x, int | float) for x in value.flat)):
        return int(np.count_nonzero(value))
    return _up_to(s, product(s.shape(index)))


def non_zero(s: RuleSite) -> Fact:
    if s.fact(0).shape is None:
        return Fact(None, s.unknown_shape(2))
    count, value = _true_count(s, 0), s.value(0)
    result = Fact(None, (len(s.shape(0)) or s.unknown(0, 1), count))
    if value is not None and value.ndim and small(result.shape) and value.size:
        result.value = np.array(np.nonzero(value)).astype(object)
    return result


def compress(s: RuleSite) -> Sizes:
    shape = s.shape(0) if "axis" in s.attrs else (product(s.shape(0)),)
    axis = s.axis(len(shape))
    covered = s.algebra.at_least(shape[axis], s.shape(1, 1)[0]) == 1
    return replaced(shape, axis, _true_count(s, 1) if covered else _up_to(s, shape[axis]))


def unique(s: RuleSite) -> Result:
    shape = s.shape(0) if "axis" in s.attrs else (product(s.shape(0)),)
    axis = s.axis(len(shape))
    count = _up_to(s, shape[axis])
    return [replaced(shape, axis, count), (count,), (shape[axis],), (count,)]


def non_max_suppression(s: RuleSite) -> Sizes:
    boxes, scores = s.shape(0, 3), s.shape(1, 3)
    s.agree(boxes[0], scores[0])
    s.agree(boxes[2], 4)
    s.single(2, 3, 4)
    s.agree(boxes[1], scores[2], "get unequal numbers of boxes and scores")
    limit = s.item(2) if s.has(2) else 0
    each = s.algebra.minimum(boxes[1], max(limit, 0)) if isinstance(limit, int) else boxes[1]
    return _up_to(s, scores[0] * scores[1] * each), 3


RULES: dict[str, Rule] = {
    **dict.fromkeys(REDUCTIONS, reduce),
    "ArgMax": arg_extreme,
    "ArgMin": arg_extreme,
    "Compress": compress,
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "NonMaxSuppression": non_max_suppression,
    "NonZero": non_zero,
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "TensorScatter": tensor_scatter,
    "TopK": top_k,
    "Unique": unique,
}
