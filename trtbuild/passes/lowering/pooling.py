"""Pooling and its inverses, one axis at a time, as a Gather of each window and a reduction over it."""

from dataclasses import dataclass

import numpy as np

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, INT64, Size, Term, product


@dataclass(frozen=True)
class Window:
    """How a kernel moves along one axis."""

    kernel: int
    stride: int
    dilation: int
    before: Size
    after: Size

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def count(self, length: Size) -> Size:
        return (length + self.before + self.after - self.reach) // self.stride + 1

    def positions(self, site: Site, count: Size) -> Term:
        """The input position under each tap of each window: [count, kernel]."""
        starts = site.arange(count) * self.stride - self.before
        return starts.unsqueeze(1) + np.arange(self.kernel) * self.dilation


def windows(site: Site, kernel: list[int]) -> list[Window]:
    count = len(kernel)
    strides, dilations = (site.attrs.get(name) or [1] * count for name in ("strides", "dilations"))
    explicit = site.attrs.get("auto_pad", "NOTSET") == "NOTSET"
    pads = (explicit and site.attrs.get("pads")) or [0] * (2 * count)
    if not len(strides) == len(dilations) == count == len(pads) / 2 or min(*kernel, *strides, *dilations) < 1:
        raise DeclinedError("its kernel, strides, dilations and pads do not fit together")
    return list(map(Window, kernel, strides, dilations, pads[:count], pads[count:]))


def _least(site: Site, a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else site.term(a).at_most(b)


def _placed(site: Site, window: Window, length: Size) -> tuple[Window, Size]:
    """The window with its automatic padding worked out, and how many times it fits."""
    mode, stride = site.attrs.get("auto_pad", "NOTSET"), window.stride
    if mode.startswith("SAME"):
        count = (length + stride - 1) // stride
        total = -_least(site, length - (count - 1) * stride - window.reach, 0)
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        return Window(window.kernel, stride, window.dilation, before, total - before), count
    if not site.attrs.get("ceil_mode"):
        return window, window.count(length)
    starting_inside = (length + window.before - 1) // stride + 1
    return window, _least(site, window.count(length + stride - 1), starting_inside)


def _taps(x: Term, axis: int, later: int, positions: Term, valid: Term, fill: float) -> Term:
    """Replace `axis`, which has `later` axes after it, with the two axes of `positions`."""
    return x.take(positions.where(valid, 0), axis).where(valid.trailing(later), fill)


def is_unusual(site: Site) -> bool:
    dilated = any(step != 1 for step in site.attrs.get("dilations", ()))
    odd_power = site.attrs.get("p", 2) not in (1, 2)
    kernel, pads = site.attrs["kernel_shape"], site.attrs.get("pads", ())
    padded_past = any(pad >= size for pad, size in zip(pads, kernel * 2, strict=False))
    return dilated or odd_power or padded_past or site.used(1) or len(kernel) > 3


def rounds_up_differently(site: Site) -> bool:
    """TensorRT keeps a last window that starts in the padding, and counts overhang as padding."""
    if not site.attrs.get("ceil_mode") or site.attrs.get("auto_pad", "").startswith("SAME"):
        return False
    counts_padding = site.attrs.get("count_include_pad") or site.node.op == "LpPool"  # an average, scaled
    for axis, window in enumerate(windows(site, site.attrs["kernel_shape"]), 2):
        fixed = site.fixed(axis)
        assert isinstance(window.before, int) and isinstance(window.after, int)
        for length in range(window.reach, window.reach + window.stride) if fixed is None else [fixed]:
            overhang = (window.reach - length - window.before - window.after) % window.stride
            if window.after + overhang >= window.reach or (overhang and counts_padding):
                return True
    return False


def has_odd_power(site: Site) -> bool:
    return bool(site.attrs.get("p", 2) % 2)


def global_lp_pool(site: Site) -> Results:
    """TensorRT leaves out the absolute value"""
    x, power = site.input().to(FLOAT).op("Abs"), site.attrs["p"]
    total = x.op("Pow", x.like(power)).reduce("Sum", range(2, site.rank()), keep=True)
    return total.op("Pow", x.like(1 / power)).to(site.dtype())


def pool(site: Site) -> Results:
    """written as a reduction over gathered windows"""
    original, op = site.input(), site.node.op
    x = original if op == "MaxPool" and original.dtype.kind not in "iu" else original.to(FLOAT)
    power = site.attrs.get("p", 2)
    if op == "LpPool":
        x = x.op("Abs").op("Pow", x.like(power))
    axes = windows(site, site.attrs["kernel_shape"])
    origins = _flat_positions(site) if site.used(1) else None
    # From the last axis, so that among equal maxima the first in row-major order wins.
    for later, window in enumerate(reversed(axes)):
        axis = len(axes) + 1 - later
        length = site.size(axis)
        window, count = _placed(site, window, length)
        positions = window.positions(site, count)
        valid = positions.indexes(length)
        taps = _taps(x, axis, later, positions, valid, -np.inf if op == "MaxPool" else 0)
        x = taps.reduce("Max" if op == "MaxPool" else "Sum", [axis + 1])
        if op == "AveragePool":
            counted = positions < length + window.after if site.attrs.get("count_include_pad") else valid
            x = x / counted.to(FLOAT).reduce("Sum", [1]).at_least(1).trailing(later)
        if origins is not None:
            is_best = taps.equals(x.unsqueeze(axis + 1)) & valid.trailing(later)
            best = is_best.to(FLOAT).op("ArgMax", axis=axis + 1, gives=INT64)
            candidates = origins.take(positions.where(valid, 0), axis)
            origins = candidates.op("GatherElements", best, axis=axis + 1).squeeze(axis + 1)
    if op == "LpPool":
        x = x.op("Pow", x.like(1 / power))
    return [x.to(original.dtype), origins]


def _flat_positions(site: Site) -> Term:
    sizes = site.sizes()
    order = list(range(len(sizes)))
    if site.attrs.get("storage_order"):
        order[2:] = reversed(order[2:])
    total = site.term(product(sizes))
    return site.arange(total).reshape(*(sizes[axis] for axis in order)).transpose(*order)


def unpool(site: Site) -> Results:
    """written as a scatter into zeros"""
    x, sizes = site.input(), site.sizes()
    if site.has(2):
        sizes = [site.entry(2, axis) for axis in range(len(sizes))]
    else:
        for axis, w in enumerate(windows(site, site.attrs["kernel_shape"]), 2):
            sizes[axis] = (sizes[axis] - 1) * w.stride + w.kernel - w.before - w.after
    zeros = x.like(0).expand(product(sizes))
    return zeros.op("ScatterElements", site.input(1).reshape(-1), x.reshape(-1)).reshape(*sizes)


def col2im(site: Site) -> Results:
    """each pixel gathers and sums the patches that cover it"""
    axes = windows(site, site.constant(2).tolist())
    rank = len(axes)
    image = [site.entry(1, axis) for axis in range(rank)]
    counts = [window.count(length) for window, length in zip(axes, image, strict=True)]
    kernel = [window.kernel for window in axes]
    batch, channels = site.size(0), site.size(1) // product(kernel)
    x = site.input().reshape(batch * channels, *kernel, *counts)
    x = x.transpose(0, *(axis + offset for axis in range(1, rank + 1) for offset in (0, rank)))
    x = x.reshape(batch, channels, *(size * count for size, count in zip(kernel, counts, strict=True)))
    for axis, (window, length, count) in enumerate(zip(axes, image, counts, strict=True)):
        taps = np.arange(window.kernel)
        starts = (site.arange(length) + window.before).unsqueeze(1) - taps * window.dilation
        patch = starts / window.stride
        valid = (patch * window.stride).equals(starts) & patch.indexes(count)
        positions = patch + site.term(taps) * count
        x = _taps(x, axis + 2, rank - 1 - axis, positions, valid, 0).reduce("Sum", [axis + 3])
    return x
