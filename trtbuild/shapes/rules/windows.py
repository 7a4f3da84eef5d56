"""Convolutions, pools, resizes and the other operators that slide over spatial axes."""

from typing import Any

import numpy as np

from trtbuild.shapes.facts import MOST_VALUES, Sizes, is_known
from trtbuild.shapes.site import Result, Rule, Site, position, replaced
from trtbuild.shapes.symbolic import reals
from trtbuild.shapes.symbolic.expr import Size, ceil_div, product

_CHANNELS = "get another number of channels than its weights have"


def _geometry(s: Site, kernel: Sizes) -> list[tuple[Size, int, int, int]]:
    """For each axis: the reach of the dilated kernel, the stride, and the padding before and after."""
    count = len(kernel)
    strides, dilations = (s.attrs.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = s.attrs.get("pads") if s.attrs.get("auto_pad", "NOTSET") != "VALID" else None
    pads = pads or [0] * 2 * count
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(reaches, strides, pads[:count], pads[count:], strict=True))


def _is_same(s: Site) -> bool:
    return str(s.attrs.get("auto_pad")).startswith("SAME")


def slide(s: Site, sizes: Sizes, kernel: Sizes) -> Sizes:
    result = []
    for size, (reach, stride, before, after) in zip(sizes, _geometry(s, kernel), strict=True):
        if _is_same(s):
            count = ceil_div(size, stride)
        elif s.attrs.get("ceil_mode"):
            # A last window that would start in the padding is dropped.
            count = (size + s.algebra.minimum(before + after - reach + stride - 1, before - 1)) // stride + 1
        else:
            count = (size + (before + after - reach + stride)) // stride
        s.at_least(size, 1, "get an empty input")
        result.append(s.at_least(count, 1, "get an input smaller than its kernel", "{} and {}", size, reach))
    return tuple(result)


def _operands(s: Site, weights: int) -> tuple[Sizes, Sizes]:
    known = s.fact(weights).shape or s.shape(0)
    return s.shape(0, len(known)), s.shape(weights, len(known))


def conv(s: Site, weights: int = 1) -> Sizes:
    shape, kernel = _operands(s, weights)
    s.agree(shape[1], kernel[1] * s.attrs.get("group", 1), _CHANNELS)
    return (shape[0], kernel[0], *slide(s, shape[2:], tuple(s.attrs.get("kernel_shape") or kernel[2:])))


def conv_transpose(s: Site) -> Sizes:
    shape, kernel = _operands(s, 1)
    s.agree(shape[1], kernel[0], _CHANNELS)
    head, count = (shape[0], kernel[1] * s.attrs.get("group", 1)), len(shape) - 2
    if s.attrs.get("output_shape"):
        if any(s.algebra.fixed(size) is None for size in shape[2:]):
            s.run.explain(s.node, "has a fixed output_shape, and an input whose size varies")
            s.run.give_up(s.node)
        return (*head, *s.attrs["output_shape"][-count:])
    sizes = []
    extras = s.attrs.get("output_padding") or [0] * count
    for size, extra, (reach, stride, before, after) in zip(
        shape[2:], extras, _geometry(s, kernel[2:]), strict=True
    ):
        full = (size - 1) * stride + reach + extra
        if _is_same(s):  # runtimes disagree where the kernel is too short to fill the stride
            sizes.append(size * stride if s.algebra.at_least(reach + extra, stride) == 1 else s.unknown())
        else:
            sizes.append(s.at_least(full - before - after, 1, "crop its whole output away"))
    return (*head, *sizes)


def pool(s: Site) -> Result:
    kernel = tuple(s.attrs["kernel_shape"])
    shape = s.shape(0, len(kernel) + 2)
    return [(*shape[:2], *slide(s, shape[2:], kernel))] * 2


def global_pool(s: Site) -> Sizes:
    shape = s.shape(0)
    return (*shape[:2], *[1] * (len(shape) - 2))


def max_unpool(s: Site) -> Sizes:
    kernel = tuple(s.attrs["kernel_shape"])
    shape = s.shape(0, len(kernel) + 2)
    if s.has(2):
        return tuple(s.natural(size) for size in s.sizes(2, len(shape)))
    axes = zip(shape[2:], _geometry(s, kernel), strict=True)
    return (*shape[:2], *((size - 1) * stride + reach - a - b for size, (reach, stride, a, b) in axes))


def col2im(s: Site) -> Sizes:
    batch, rows, columns = s.shape(0, 3)
    image, block = (tuple(s.natural(size) for size in s.sizes(index)) for index in (1, 2))
    s.agree(columns, product(slide(s, image, block)), "get another number of blocks than the image has")
    return (batch, s.divide(rows, product(block)), *image)


def resize(s: Site) -> Sizes:
    factors = 1 if s.node.op == "Upsample" or s.opset < 11 else 2
    listed = s.fact(3 if s.has(3) else factors).shape if s.has(3) or s.has(factors) else None
    rank = listed[0] if s.fact(0).shape is None and listed and "axes" not in s.attrs else None
    shape = list(s.shape(0, rank if isinstance(rank, int) and 0 < rank <= MOST_VALUES else None))
    axes = s.axes(s.attrs.get("axes") or range(len(shape)), len(shape))
    if s.has(3) and s.fact(3).shape != (0,):
        sizes = _keeping_aspect(s, [shape[axis] for axis in axes], s.sizes(3, len(axes)))
    else:
        scales = _scales(s, factors, len(axes))
        sizes = [_scaled(s, shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    for axis, size in zip(axes, sizes, strict=True):
        if size != shape[axis] and is_known(size):
            s.at_least(shape[axis], 1, "get an empty input")
            s.at_least(size, 1, "shrink an axis to nothing", "{} to {}", shape[axis], size)
        shape[axis] = s.natural(size)
    return tuple(shape)


def _scales(s: Site, index: int, count: int) -> list[Any]:
    if "height_scale" in s.attrs:
        return [1.0, 1.0, s.attrs["height_scale"], s.attrs["width_scale"]]
    if "scales" in s.attrs:
        return list(s.attrs["scales"])
    value = s.value(index)
    # Runtimes disagree on whether the region of interest scales the output too.
    if value is None or s.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return [None] * count
    return list(value.flat)


def _scaled(s: Site, size: Size, scale: Any) -> Size:
    """As runtimes compute it: the product is rounded to float32 before it is rounded down."""
    if scale == 1:
        return size
    if scale is None:
        return s.unknown()
    exact = reals.compute(s.algebra, "*", (reals.narrowed(s.algebra, size, 32), scale), 32)
    whole = None if exact is None else reals.rounded(s.algebra, "floor", exact)
    return s.unknown() if whole is None else whole


def _keeping_aspect(s: Site, old: list[Size], new: list[Size]) -> list[Size]:
    policy = s.attrs.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return new
    if None in map(s.algebra.fixed, (*old, *new)):
        s.run.explain(s.node, "keeps the aspect ratio of an input whose size varies")
        return [s.unknown() for _ in new]
    before, after = np.array(s.whole(old), np.float32), np.array(s.whole(new), np.float32)
    scale = (np.min if policy == "not_larger" else np.max)(after / np.maximum(before, 1))
    return [int(size) for size in np.floor((scale * before).astype(np.float64) + 0.5)]


def grid_sample(s: Site) -> Sizes:
    shape, grid = _operands(s, 1)
    return (s.agree(shape[0], grid[0]), shape[1], *grid[1:-1])


def affine_grid(s: Site) -> Sizes:
    batch, _, *spatial = (s.natural(size) for size in s.sizes(1))
    return (s.agree(batch, s.shape(0, 3)[0]), *spatial, len(spatial))


def roi_align(s: Site) -> Sizes:
    count = s.agree(s.shape(1, 2)[0], s.shape(2, 1)[0])
    return count, s.shape(0, 4)[1], s.attrs.get("output_height", 1), s.attrs.get("output_width", 1)


def deform_conv(s: Site) -> Sizes:
    shape = conv(s)
    offsets = s.shape(2, len(shape))
    return tuple(
        a if axis == 1 else s.agree(a, b) for axis, (a, b) in enumerate(zip(shape, offsets, strict=True))
    )


def dft(s: Site) -> Sizes:
    shape = s.shape(0)
    (given,) = s.whole(s.setting("axis", 2) or [1 if s.opset < 20 else -2])
    axis = position(given, len(shape))
    real_out = s.attrs.get("onesided") and s.attrs.get("inverse")
    length = s.natural(s.sizes(1, 1)[0]) if s.has(1) else 2 * (shape[axis] - 1) if real_out else shape[axis]
    if real_out:
        return (*replaced(shape, axis, length)[:-1], 1)
    return (*replaced(shape, axis, length // 2 + 1 if s.attrs.get("onesided") else length)[:-1], 2)


def stft(s: Site) -> Sizes:
    (batch, samples, *_), (step,) = s.shape(0), s.sizes(1, 1)
    frame = s.natural(s.sizes(3, 1)[0]) if s.has(3) else s.shape(2, 1)[0]
    frames = (samples - frame) // s.natural(step) + 1
    s.at_least(frames, 1, "get a signal shorter than one frame", "{} and {}", samples, frame)
    return batch, frames, frame // 2 + 1 if s.attrs.get("onesided", 1) else frame, 2


RULES: dict[str, Rule] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), pool),
    **dict.fromkeys(("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"), global_pool),
    "AffineGrid": affine_grid,
    "Col2Im": col2im,
    "Conv": conv,
    "ConvInteger": conv,
    "ConvTranspose": conv_transpose,
    "DFT": dft,
    "DeformConv": deform_conv,
    "GridSample": grid_sample,
    "MaxRoiPool": lambda s: (s.shape(1, 2)[0], s.shape(0, 4)[1], *s.attrs["pooled_shape"]),
    "MaxUnpool": max_unpool,
    "QLinearConv": lambda s: conv(s, 3),
    "Resize": resize,
    "RoiAlign": roi_align,
    "STFT": stft,
    "Upsample": resize,
}
