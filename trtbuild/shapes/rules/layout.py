"""Operators that join, cut, repeat, pad or reorder tensors."""

import contextlib
import math

import numpy as np

from trtbuild.graph import Array, Constant
from trtbuild.shapes.facts import MOST_VALUES, Extent, Fact, Sizes, elements, is_known, read
from trtbuild.shapes.site import Result, Rule, Site, UndeterminedError, replaced
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbolic.expr import Size, ceil_div


def small(shape: Sizes | None) -> tuple[int, ...] | None:
    """The shape, if a tensor of this shape is small enough for its elements to be followed."""
    sizes = tuple(size for size in shape or () if isinstance(size, int) and 0 <= size <= MOST_VALUES)
    return (
        sizes if shape is not None and len(sizes) == len(shape) and math.prod(sizes) <= MOST_VALUES else None
    )


def value_or_blank(fact: Fact) -> Array | None:
    if fact.value is not None or (shape := small(fact.shape)) is None:
        return fact.value
    return np.full(shape, None, object)


def joined(s: Site, parts: list[Fact], axis: int) -> Fact:
    shapes = [part.shape for part in parts if part.shape is not None]
    if not shapes:
        raise UndeterminedError
    rank = len(shapes[0])
    axis = s.axes([axis], rank)[0]
    lost = [part.culprit or s.node for part in parts if part.shape is None]
    shapes += [tuple(s.run.unknown(culprit) for _ in range(rank)) for culprit in lost]
    sizes = list(shapes[0])
    for shape in shapes[1:]:
        for index, (a, b) in enumerate(zip(sizes, shape, strict=True)):
            sizes[index] = a + b if index == axis else s.agree(a, b, "join unequal sizes")
    result = Fact(parts[0].dtype, tuple(sizes))
    if small(result.shape) is not None and any(part.value is not None for part in parts):
        values = [value for part in parts if (value := value_or_blank(part)) is not None]
        others = {value.shape[:axis] + value.shape[axis + 1 :] for value in values}
        alike = len({part.dtype.kind == "f" for part in parts if part.dtype is not None}) == 1
        if len(values) == len(parts) and len(others) == 1 and alike:
            result.value = np.concatenate(values, axis)
    return result


def concat(s: Site) -> Fact:
    parts, axis = [fact for fact in s.inputs if fact], s.attrs.get("axis", 1)
    result = joined(s, parts, axis)
    coordinates = all(
        part.shape and axis in (-1, len(part.shape) - 1) and part.shape[-1] == 1 for part in parts
    )
    if coordinates and any(part.extent for part in parts):
        result.columns = tuple(s.extent(index) for index in range(len(parts)))
    return result


def pieces(s: Site, axis: int, lengths: list[Size]) -> list[Fact]:
    source, shape = s.fact(0), s.shape(0)
    parts = [Fact(source.dtype, replaced(shape, axis, s.natural(length))) for length in lengths]
    whole = [length for length in lengths if isinstance(length, int) and length >= 0]
    if source.value is not None and len(whole) == len(lengths) and sum(whole) == shape[axis]:
        for part, value in zip(parts, np.split(source.value, np.cumsum(whole)[:-1], axis), strict=True):
            part.value = value
    return parts


def split(s: Site) -> Result:
    axis, count = s.axis(len(s.shape(0))), len(s.node.outputs)
    size = s.shape(0)[axis]
    if lengths := s.setting("split", 1, count):
        s.agree(sum(lengths), size, "cut parts that do not add up to the whole")
    elif "num_outputs" in s.attrs:
        each = ceil_div(size, count)
        last = s.at_least(
            size - each * (count - 1), 1, "make more parts than it can fill", "{} from {}", count, size
        )
        lengths = [*[each] * (count - 1), last]
    else:
        lengths = [s.divide(size, count)] * count
    return list(pieces(s, axis, lengths))


def slice_(s: Site) -> Fact:
    source, shape = s.fact(0), list(s.shape(0))
    try:
        given = s.setting("axes", 3)
        starts = s.setting("starts", 1, len(given) if given else None) or []
        axes = s.axes(given, len(shape)) if given else list(range(len(starts)))
    except UndeterminedError:
        return Fact(source.dtype, s.unknown_shape(len(shape)))
    ends, steps = s.setting("ends", 2, len(axes)) or [], s.setting("steps", 4, len(axes)) or [1] * len(axes)
    windows = {}
    for axis, start, end, stride in zip(axes, starts, ends, steps, strict=True):
        if step := s.algebra.fixed(stride):
            first, shape[axis] = _window(s, shape[axis], start, end, step)
            windows[axis] = (first, shape[axis], step)
        else:
            shape[axis] = s.algebra.minimum(s.unknown(), shape[axis])
    result = Fact(source.dtype, tuple(shape))
    if len(windows) == len(axes):
        result.value, result.extent = _sliced_value(s, windows), _sliced_extent(s, windows)
    return result


def _window(s: Site, size: Size, start: Size, end: Size, step: int) -> tuple[Size, Size]:
    """The first index taken, and how many are."""
    algebra = s.algebra

    def index(given: Size, low: int, high: Size) -> Size:
        if isinstance(given, int) and abs(given) >= LARGEST_SIZE and algebra.high(size) <= abs(given):
            return high if given > 0 else low
        if isinstance(given, int) and abs(given) >= LARGEST_SIZE << 1:
            return high if given > 0 else low
        if algebra.low(given) >= 0 or given in s.run.measured:
            return algebra.minimum(given, high)
        from_the_end = algebra.maximum(given + size, low)
        if algebra.high(given) < 0:
            return from_the_end
        return algebra.select(algebra.at_least(given, 0), algebra.minimum(given, high), from_the_end)

    if step > 0:
        if isinstance(start, int) and start >= 0:  # a start past the end needs no clamp: the count has one
            first, last = start, index(end, 0, size)
            return first, ceil_div(algebra.maximum(last - first, 0), step)
        begin = index(start, 0, size)
        return begin, ceil_div(algebra.maximum(index(end, 0, size) - begin, 0), step)
    if isinstance(end, int) and end >= LARGEST_SIZE:
        return 0, s.unknown()  # ONNX Runtime reads this as "to the front", the standard as "nothing"
    begin = algebra.minimum(index(start, 0, size - 1), size - 1)
    return begin, ceil_div(algebra.maximum(begin - index(end, -1, size - 1), 0), -step)


def _sliced_value(s: Site, windows: dict[int, tuple[Size, Size, int]]) -> Array | None:
    value = s.value(0)
    for axis, (first, count, step) in windows.items():
        if value is None or not isinstance(first, int) or not isinstance(count, int):
            return None
        value = value.take([first + step * index for index in range(count)], axis)
    return value


def _sliced_extent(s: Site, windows: dict[int, tuple[Size, Size, int]]) -> Extent | None:
    """For a stored list of positions, cut to the length of the input."""
    tensor = s.node.inputs[0]
    if not isinstance(tensor, Constant) or tensor.dtype.kind != "i" or not 1 < tensor.size <= 1 << 16:
        return None
    if tensor.size not in tensor.shape or (axis := tensor.shape.index(tensor.size)) not in windows:
        return None
    (first, count, step), values = windows[axis], read(tensor)
    if values is None or step != 1 or (np.diff(values.ravel()) != 1).any():
        return None
    return first + int(values.flat[0]), first + count + int(values.flat[0]) - 1


def transpose(s: Site) -> Fact:
    order = s.attrs.get("perm") or None
    source, shape = s.fact(0), s.shape(0, order and len(order))
    order = order or range(len(shape))[::-1]
    value = None if source.value is None else source.value.transpose(order)
    return Fact(source.dtype, tuple(shape[axis] for axis in order), value, source.extent)


def expand(s: Site) -> Fact:
    source, wanted = s.fact(0), tuple(s.natural(size) for size in s.sizes(1))
    result = Fact(source.dtype, s.broadcast(s.shape(0), wanted), extent=source.extent)
    if source.value is not None and (shape := small(result.shape)) is not None:
        with contextlib.suppress(ValueError):  # the sizes clash, which is already a demand
            result.value = np.broadcast_to(source.value, shape)
    return result


def tile(s: Site) -> Fact:
    source, shape = s.fact(0), s.shape(0)
    repeats = tuple(s.natural(count) for count in s.sizes(1, len(shape)))
    result = Fact(
        source.dtype, tuple(a * b for a, b in zip(shape, repeats, strict=True)), extent=source.extent
    )
    if source.value is not None and small(result.shape) and (counts := small(repeats)):
        result.value = np.tile(source.value, counts)
    return result


def pad(s: Site) -> Fact:
    source, shape = s.fact(0), list(s.shape(0))
    try:
        axes = s.axes(s.sizes(3), len(shape)) if s.has(3) else list(range(len(shape)))
    except UndeterminedError:
        return Fact(source.dtype, s.unknown_shape(len(shape)))
    pads = s.attrs.get("paddings") or s.setting("pads", 1, 2 * len(axes)) or []
    mode = s.attrs.get("mode", "constant")
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        size = shape[axis]
        if mode == "reflect" and (before, after) != (0, 0) and is_known(before + after):
            kept = size + s.algebra.minimum(before, 0) + s.algebra.minimum(after, 0)
            most = s.algebra.maximum(before, after)
            s.require(s.algebra.at_least(kept - 1, most), "mirror more than there is", "{} of {}", most, size)
        shape[axis] = s.natural(size + before + after)
    result = Fact(source.dtype, tuple(shape))
    fill = s.value(2) if s.has(2) else elements([s.attrs.get("value", 0)])
    plain = mode == "constant" and not s.has(3) and all(isinstance(n, int) and n >= 0 for n in pads)
    if source.value is not None and fill is not None and plain and (sizes := small(result.shape)):
        result.value = np.full(sizes, fill.flat[0], object)
        inside = (slice(n, n + size) for n, size in zip(pads, source.value.shape, strict=False))
        result.value[tuple(inside)] = source.value
    return result


def depth_to_space(s: Site) -> Sizes:
    (batch, channels, height, width), block = s.shape(0, 4), s.attrs["blocksize"]
    return batch, s.divide(channels, block * block), height * block, width * block


def space_to_depth(s: Site) -> Sizes:
    (batch, channels, height, width), block = s.shape(0, 4), s.attrs["blocksize"]
    return batch, channels * block * block, s.divide(height, block), s.divide(width, block)


def center_crop_pad(s: Site) -> Sizes:
    shape = list(s.shape(0))
    axes = s.axes(s.attrs.get("axes", range(len(shape))), len(shape))
    for axis, size in zip(axes, s.sizes(1, len(axes)), strict=True):
        shape[axis] = s.natural(size)
    return tuple(shape)


RULES: dict[str, Rule] = {
    "CenterCropPad": center_crop_pad,
    "Concat": concat,
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "Pad": pad,
    "Slice": slice_,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Tile": tile,
    "Transpose": transpose,
}
