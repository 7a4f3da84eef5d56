"""ConvTranspose, with its padding worked out as ONNX Runtime does and not left to TensorRT's parser."""

from dataclasses import replace

from trtbuild.graph import Constant
from trtbuild.passes.lowering.pooling import Window, windows
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import Size

_WEIGHTS, _BIAS = 1, 2


def _kernel(site: Site) -> list[int]:
    sizes = site.attrs.get("kernel_shape") or [
        site.fixed(axis, _WEIGHTS) for axis in range(2, site.rank(_WEIGHTS))
    ]
    if None in sizes:
        raise DeclinedError("its kernel has no fixed size")
    return list(sizes)


def is_misread(site: Site) -> bool:
    """The parser crops the wrong side for `output_shape`, and ignores it and `output_padding` beside
    `auto_pad`. Where it has to pad the result, it leaves a computed bias out of that padding."""
    mode, extra = site.attrs.get("auto_pad", "NOTSET"), site.attrs.get("output_padding", ())
    if site.attrs.get("output_shape") or (mode != "NOTSET" and any(extra)):
        return True
    if mode.startswith("SAME"):
        return any(window.reach < window.stride for window in windows(site, _kernel(site)))
    if not any(extra) or not site.has(_BIAS) or isinstance(site.tensor(_BIAS), Constant):
        return False
    ends = (site.attrs.get("pads") or [0] * 2 * len(extra))[len(extra) :]
    return any(more > end for more, end in zip(extra, ends, strict=True))


def _at_least_zero(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else size.at_least(0)


def _cropped(site: Site, axis: int, window: Window) -> Window:
    """With how much is cut from each end of the full result. A negative `after` lengthens it."""
    mode, shape = site.attrs.get("auto_pad", "NOTSET"), site.attrs.get("output_shape")
    place = axis - site.rank()
    extra = site.attrs["output_padding"][place] if site.attrs.get("output_padding") else 0
    if shape:
        excess = (site.size(axis) - 1) * window.stride + window.reach + extra - shape[place]
    elif mode.startswith("SAME"):
        excess = max(window.reach + extra - window.stride, 0)
    else:
        return replace(window, after=window.after - extra)
    total = _at_least_zero(excess)
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return replace(window, before=before, after=excess - before - extra)


def explicit_padding(site: Site) -> Results:
    """its padding is written out, since TensorRT works it out otherwise"""
    rank = site.rank()
    axes = [_cropped(site, axis, window) for axis, window in enumerate(windows(site, _kernel(site)), 2)]
    ends = [each.before for each in axes] + [each.after for each in axes]
    pads = [max(end, 0) if isinstance(end, int) else 0 for end in ends]
    fits = all(isinstance(end, int) and end >= 0 for end in ends)
    inputs = site.inputs() if fits else site.inputs()[:_BIAS]
    (y,) = site.again(inputs, pads=pads, auto_pad=None, output_shape=None, output_padding=None)
    for axis, window in enumerate(axes, 2):
        if not isinstance(window.after, int):
            length = site.attrs["output_shape"][axis - rank]
            y = y.pad(rank, axis, 0, _at_least_zero(-window.after))
            y = y.slice(axis, window.before, window.before + length)
        elif window.after < 0:
            y = y.pad(rank, axis, 0, -window.after)
    return y if fits or not site.has(_BIAS) else y + site.input(_BIAS).trailing(rank - 2)
