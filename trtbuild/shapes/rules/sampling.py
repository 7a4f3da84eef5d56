"""Resizes, and the other operators that read an image between its pixels."""

from typing import Any

import numpy as np

from trtbuild.shapes.facts import MOST_VALUES, Sizes, is_known
from trtbuild.shapes.indices.demands import into, require_inside
from trtbuild.shapes.reading import expect, paired
from trtbuild.shapes.rules.windows import operands
from trtbuild.shapes.site import Rule, RuleSite
from trtbuild.shapes.symbolic import reals
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbolic.expr import Size


def resize(s: RuleSite) -> Sizes:
    factors = 1 if s.node.op == "Upsample" or s.opset < 11 else 2
    listed = s.fact(3 if s.has(3) else factors).shape if s.has(3) or s.has(factors) else None
    rank = listed[0] if s.fact(0).shape is None and listed and "axes" not in s.attrs else None
    shape = list(s.shape(0, rank if isinstance(rank, int) and 0 < rank <= MOST_VALUES else None))
    axes = s.axes(s.integers("axes") or range(len(shape)), len(shape))
    if s.has(3) and s.fact(3).shape != (0,):
        expect(len(wanted := s.sizes(3, len(axes))) == len(axes))
        sizes = _keeping_aspect(s, [shape[axis] for axis in axes], wanted)
    else:
        scales = _scales(s, factors, len(axes))
        sizes = [_scaled(s, shape[axis], scale) for axis, scale in paired(axes, scales)]
    for axis, size in zip(axes, sizes, strict=True):
        if size != shape[axis] and is_known(size):
            s.at_least(shape[axis], 1, "get an empty input")
            s.at_least(size, 1, "shrink an axis to nothing", "{} to {}", shape[axis], size)
        shape[axis] = s.natural(size)
    _doubt_outer_axes(s, tuple(shape))
    if s.has(1) and factors == 2 and _is_cropping(s):
        s.has_count(1, 2 * len(axes))
    return tuple(shape)


def _is_cropping(s: RuleSite) -> bool:
    return s.text("coordinate_transformation_mode", "") == "tf_crop_and_resize"


def _doubt_outer_axes(s: RuleSite, result: Sizes) -> None:
    """Runtimes interpolate an image along two axes only, and a volume along three."""
    source = s.fact(0).shape
    if source is None or len(source) < 4 or s.text("mode", "nearest") == "nearest":
        return
    kept = [s.algebra.equal(a, b) for a, b in zip(source, result, strict=True)]
    if all(map(is_known, kept)):
        either_layout = len(source) == 4 and s.text("mode", "") != "cubic"
        channels = s.algebra.any_of(kept[1], kept[3]) if either_layout else kept[1]
        s.doubt_unless(
            s.algebra.all_of(kept[0], channels), "may interpolate across the batch or the channels"
        )


def _scales(s: RuleSite, index: int, count: int) -> list[Any]:
    if "height_scale" in s.attrs:
        return [1.0, 1.0, *s.floats("height_scale"), *s.floats("width_scale")]
    if "scales" in s.attrs:
        return s.floats("scales")
    value = s.value(index)
    s.has_count(index, count)
    scales = [None] * count if value is None else list(value.flat)
    for scale in () if s.fact(index).from_data else scales:
        if scale is None:  # a known one is covered by the demand on the size that it gives
            s.doubt_unless(0, "takes scales that could not be followed")
        elif s.node.op == "Upsample":
            s.doubt_unless(
                int(s.algebra.real_bounds(scale)[0] >= 1), "may shrink an axis, which Upsample cannot"
            )
    # Runtimes disagree on whether the region of interest scales the output too.
    return [None] * count if _is_cropping(s) else scales


def _scaled(s: RuleSite, size: Size, scale: Any) -> Size:
    """As runtimes compute it: the product is rounded to float32 before it is rounded down."""
    if scale == 1:
        return size
    if scale is None:
        return s.unknown()
    exact = reals.compute(s.algebra, "*", (reals.narrowed(s.algebra, size, 32), scale), 32)
    whole = None if exact is None else reals.rounded(s.algebra, "floor", exact)
    return s.unknown() if whole is None else whole


def _keeping_aspect(s: RuleSite, old: list[Size], new: list[Size]) -> list[Size]:
    policy = s.text("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch" or not new:
        return new
    if None in map(s.algebra.fixed, (*old, *new)):
        s.run.explain(s.node, "keeps the aspect ratio of an input whose size varies")
        return [s.unknown() for _ in new]
    expect(all(0 <= size <= LARGEST_SIZE for size in s.whole([*old, *new])))
    before, after = np.array(s.whole(old), np.float32), np.array(s.whole(new), np.float32)
    scale = (np.min if policy == "not_larger" else np.max)(after / np.maximum(before, 1))
    return [int(size) for size in np.floor((scale * before).astype(np.float64) + 0.5)]


def grid_sample(s: RuleSite) -> Sizes:
    shape, grid = operands(s, 1)
    s.agree(grid[-1], len(shape) - 2, "get another number of coordinates than its input has axes")
    s.filled(*shape[2:])
    return (s.agree(shape[0], grid[0]), shape[1], *grid[1:-1])


def affine_grid(s: RuleSite) -> Sizes:
    expect(len(sizes := s.sizes(1)) in (4, 5))
    batch, _, *spatial = map(s.natural, sizes)
    s.filled(*spatial)
    s.has_shape(0, (s.shape(0, 3)[0], len(spatial), len(spatial) + 1))
    return (s.agree(batch, s.shape(0, 3)[0]), *spatial, len(spatial))


def roi_align(s: RuleSite) -> Sizes:
    (batch, channels, _, _), boxes = s.shape(0, 4), s.shape(1, 2)
    count = s.agree(boxes[0], s.shape(2, 1)[0])
    s.agree(boxes[1], 4)
    require_inside(s, 2, into(batch, from_the_end=False))
    return count, channels, s.integer("output_height", 1), s.integer("output_width", 1)


def max_roi_pool(s: RuleSite) -> Sizes:
    (batch, channels, _, _), (count, columns) = s.shape(0, 4), s.shape(1, 2)
    s.agree(columns, 5)
    s.filled(batch, unless=s.is_empty(count))
    s.doubt_unless(
        int(s.fact(1).from_data), "takes the place of each region in the batch from stored numbers"
    )
    return (count, channels, *s.integers("pooled_shape"))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Resize", "Upsample"), resize),
    "AffineGrid": affine_grid,
    "GridSample": grid_sample,
    "MaxRoiPool": max_roi_pool,
    "RoiAlign": roi_align,
}
