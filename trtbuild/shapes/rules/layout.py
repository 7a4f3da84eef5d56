"""Operators that join, cut, repeat, pad or reorder tensors."""

import contextlib
import math

import numpy as np

from trtbuild.graph import Array
from trtbuild.shapes.facts import MOST_AXES, MOST_VALUES, Fact, Sizes, is_known
from trtbuild.shapes.indices.demands import Allowed, require_inside
from trtbuild.shapes.reading import UndeterminedError, expect, paired, position
from trtbuild.shapes.site import Result, Rule, RuleSite, replaced
from trtbuild.shapes.slicing import Window, slice_windows
from trtbuild.shapes.symbolic.expr import Size, ceil_div, total


def small(shape: Sizes | None) -> tuple[int, ...] | None:
    """The shape, if a tensor of this shape is small enough for its elements to be followed."""
    sizes = tuple(size for size in shape or () if isinstance(size, int) and 0 <= size <= MOST_VALUES)
    return (
        sizes
        if shape is not None and len(sizes) == len(shape) <= MOST_AXES and math.prod(sizes) <= MOST_VALUES
        else None
    )


def value_or_blank(fact: Fact) -> Array | None:
    if fact.value is not None or (shape := small(fact.shape)) is None:
        return fact.value
    return np.full(shape, None, object)


def joined(s: RuleSite, parts: list[Fact], axis: int) -> Fact:
    shapes = [part.shape for part in parts if part.shape is not None]
    if not shapes:
        raise UndeterminedError
    rank = len(shapes[0])
    axis = s.axes([axis], rank)[0]
    lost = [part.culprit or s.node for part in parts if part.shape is None]
    shapes += [tuple(s.run.unknown(culprit) for _ in range(rank)) for culprit in lost]
    sizes = list(shapes[0])
    for shape in shapes[1:]:
        for index, (a, b) in enumerate(paired(sizes, shape)):
            if index != axis:
                sizes[index] = s.agree(a, b, "join unequal sizes")
    sizes[axis] = total(shape[axis] for shape in shapes)
    result = Fact(parts[0].dtype, tuple(sizes))
    if small(result.shape) is not None and any(part.value is not None for part in parts):
        values = [value for part in parts if (value := value_or_blank(part)) is not None]
        others = {value.shape[:axis] + value.shape[axis + 1 :] for value in values}
        alike = len({part.dtype.kind == "f" for part in parts if part.dtype is not None}) == 1
        if len(values) == len(parts) and len(others) == 1 and alike:
            result.value = np.concatenate(values, axis)
    return result


def concat(s: RuleSite) -> Fact:
    return joined(s, s.facts(), s.integer("axis", 1))


def pieces(s: RuleSite, axis: int, lengths: list[Size]) -> list[Fact]:
    source, shape = s.fact(0), s.shape(0)
    parts = [Fact(source.dtype, replaced(shape, axis, s.natural(length))) for length in lengths]
    whole = [length for length in lengths if isinstance(length, int) and length >= 0]
    if source.value is not None and 0 < len(whole) == len(lengths) and sum(whole) == shape[axis]:
        for part, value in zip(parts, np.split(source.value, np.cumsum(whole)[:-1], axis), strict=True):
            part.value = value
    return parts


def split(s: RuleSite) -> Result:
    axis, count = s.axis(len(s.shape(0))), len(s.node.outputs)
    size = s.shape(0)[axis]
    if lengths := s.setting("split", 1, count):
        expect(len(lengths) == count)
        s.agree(total(lengths), size, "cut parts that do not add up to the whole")
    elif "num_outputs" in s.attrs:
        each = ceil_div(size, count)
        last = s.at_least(
            size - each * (count - 1), 1, "make more parts than it can fill", "{} from {}", count, size
        )
        lengths = [*[each] * (count - 1), last]
    else:
        lengths = [s.divide(size, count)] * count
    return list(pieces(s, axis, lengths))


def slice_(s: RuleSite) -> Fact:
    source, shape = s.fact(0), list(s.shape(0))
    if (windows := slice_windows(s)) is None:
        return Fact(source.dtype, s.unknown_shape(len(shape)))
    value = source.value
    for axis, window in windows.items():
        shape[axis] = window.count if window else s.algebra.minimum(s.unknown(), shape[axis])
        value = None if value is None or window is None else _taken(value, axis, window)
    return Fact(source.dtype, tuple(shape), value)


def _taken(value: Array, axis: int, window: Window) -> Array | None:
    if not isinstance(window.first, int) or not isinstance(window.count, int):
        return None
    return value.take([window.first + window.step * index for index in range(window.count)], axis)


def transpose(s: RuleSite) -> Fact:
    order = s.integers("perm")
    source, shape = s.fact(0), s.shape(0, len(order) or None)
    order = [position(axis, len(shape)) for axis in order] or list(range(len(shape)))[::-1]
    expect(len(set(order)) == len(order))
    value = None if source.value is None else source.value.transpose(order)
    return Fact(source.dtype, tuple(shape[axis] for axis in order), value)


def expand(s: RuleSite) -> Fact:
    source, wanted = s.fact(0), tuple(s.natural(size) for size in s.sizes(1))
    result = Fact(source.dtype, s.broadcast(s.shape(0), wanted))
    if source.value is not None and (shape := small(result.shape)) is not None:
        with contextlib.suppress(ValueError):  # the sizes clash, which is already a demand
            result.value = np.broadcast_to(source.value, shape)
    return result


def tile(s: RuleSite) -> Fact:
    source, shape = s.fact(0), s.shape(0)
    repeats = tuple(s.natural(count) for count in s.sizes(1, len(shape)))
    result = Fact(source.dtype, tuple(a * b for a, b in paired(shape, repeats)))
    if source.value is not None and small(result.shape) and (counts := small(repeats)):
        result.value = np.tile(source.value, counts)
    return result


def pad(s: RuleSite) -> Fact:
    source, shape = s.fact(0), list(s.shape(0))
    try:
        axes = s.axes(s.sizes(3), len(shape)) if s.has(3) else list(range(len(shape)))
    except UndeterminedError:
        s.doubt_unless(0, "pads axes that are not known")
        return Fact(source.dtype, s.unknown_shape(len(shape)))
    pads = s.setting("paddings" if "paddings" in s.attrs else "pads", 1, 2 * len(axes))
    mode = s.text("mode", "constant")
    expect(len(pads) == 2 * len(axes))
    if mode == "constant":
        s.single(2)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        size = shape[axis]
        shape[axis] = s.natural(size + before + after)
        chosen_by_data = not is_known(before + after) and s.has(1) and s.fact(1).from_data
        if mode != "constant" and (before, after) != (0, 0) and not chosen_by_data:
            _require_something_to_copy(s, mode, size, before, after)
    if mode == "wrap":
        s.filled(*s.shape(0))
    result = Fact(source.dtype, tuple(shape))
    if source.value is None:
        return result
    fill = _fill(s)
    plain = mode == "constant" and not s.has(3) and all(isinstance(n, int) and n >= 0 for n in pads)
    if fill is not None and plain and (sizes := small(result.shape)):
        result.value = np.full(sizes, fill, object)
        inside = (slice(n, n + size) for n, size in zip(pads, source.value.shape, strict=False))
        result.value[tuple(inside)] = source.value
    return result


def _require_something_to_copy(s: RuleSite, mode: str, size: Size, before: Size, after: Size) -> None:
    algebra = s.algebra
    kept = size + algebra.minimum(before, 0) + algebra.minimum(after, 0)
    if mode == "reflect":
        most = algebra.maximum(before, after, 0)
        fits = algebra.any_of(
            algebra.at_least(kept - 1, most), algebra.all_of(*(algebra.equal(n, 0) for n in (before, after)))
        )
        s.require(fits, "mirror more than there is", "{} of {}", most, size)
    else:
        stays_empty = algebra.all_of(s.is_empty(size), s.is_empty(before + after))
        s.filled(kept, fault="repeat the edge of an empty axis", unless=stays_empty)


def _fill(s: RuleSite) -> object:
    if s.has(2):
        return s.item(2) if s.fact(2).dtype == s.fact(0).dtype else None
    dtype = s.fact(0).dtype
    return next(iter(s.floats("value")), 0.0) if dtype is not None and dtype.kind == "f" else 0


def reverse_sequence(s: RuleSite) -> Sizes:
    shape = s.shape(0)
    batch, steps = (
        shape[position(s.integer(*axis), len(shape))] for axis in (("batch_axis", 1), ("time_axis", 0))
    )
    s.has_shape(1, (batch,), "get lengths for another batch size")
    require_inside(s, 1, Allowed(0, steps, steps, "reverse more than there is", "{} of {}"))
    return shape


def depth_to_space(s: RuleSite) -> Sizes:
    (batch, channels, height, width), block = s.shape(0, 4), s.positive("blocksize")
    return batch, s.divide(channels, block * block), height * block, width * block


def space_to_depth(s: RuleSite) -> Sizes:
    (batch, channels, height, width), block = s.shape(0, 4), s.positive("blocksize")
    return batch, channels * block * block, s.divide(height, block), s.divide(width, block)


def center_crop_pad(s: RuleSite) -> Sizes:
    shape = list(s.shape(0))
    axes = s.axes(s.integers("axes") or range(len(shape)), len(shape))
    for axis, size in paired(axes, s.sizes(1, len(axes))):
        shape[axis] = s.natural(size)
    return tuple(shape)


RULES: dict[str, Rule] = {
    "CenterCropPad": center_crop_pad,
    "Concat": concat,
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "Pad": pad,
    "ReverseSequence": reverse_sequence,
    "Slice": slice_,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Tile": tile,
    "Transpose": transpose,
}
