"""Which elements a Slice takes, and how many a Range makes."""

from dataclasses import dataclass

from trtbuild.shapes.reading import UndeterminedError, expect
from trtbuild.shapes.site import RuleSite
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbolic.expr import Size, ceil_div


@dataclass(frozen=True)
class Window:
    first: Size
    count: Size
    step: int


def range_count(s: RuleSite, start: Size, limit: Size, delta: Size) -> Size:
    return s.algebra.maximum(ceil_div(limit - start, delta), 0) if delta != 0 else 0


def slice_windows(s: RuleSite) -> dict[int, Window | None] | None:
    """By axis, with None for one whose step varies. None if it is not known which axes are cut."""
    shape = s.shape(0)
    try:
        given = s.setting("axes", 3)
        starts = s.setting("starts", 1, len(given) if given else None)
        axes = s.axes(given or range(len(starts)), len(shape))
    except UndeterminedError:
        s.doubt_unless(0, "cuts axes that are not known")
        return None
    ends, steps = s.setting("ends", 2, len(axes)), s.setting("steps", 4, len(axes)) or [1] * len(axes)
    expect(len(set(axes)) == len(axes) == len(starts) == len(ends) == len(steps))
    windows: dict[int, Window | None] = {}
    for axis, start, end, stride in zip(axes, starts, ends, steps, strict=True):
        if step := s.algebra.fixed(stride):
            windows[axis] = Window(*_window(s, shape[axis], start, end, step), step)
        else:
            windows[axis] = None
            if not s.has(4) or not s.fact(4).from_data:
                s.nonzero(stride, "take steps of zero")
    return windows


def _window(s: RuleSite, size: Size, start: Size, end: Size, step: int) -> tuple[Size, Size]:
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
