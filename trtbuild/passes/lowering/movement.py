"""Operators that only move or select values."""

import numpy as np

from trtbuild.graph import Constant, Tensor, numpy_type
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import BOOL, END


def squeezes_by_size(site: Site) -> bool:
    if site.has(1) and site.fixed(0, 1) == 0:
        return True  # ONNX Runtime takes an empty list for no list, and TensorRT-RTX squeezes nothing
    unnamed = not site.attrs.get("axes") and not site.has(1)
    return unnamed and any(site.fixed(axis) is None for axis in range(site.rank()))


def squeeze(site: Site) -> Results:
    """its axes are those that have size 1 throughout the profiles"""
    axes = []
    for axis in range(site.rank()):
        low, high = site.bounds(axis)
        if low == high == 1:
            axes.append(axis)
        elif low <= 1 and high != 0:
            raise DeclinedError(
                f"it names no axes, and axis {axis} of its input may or may not have size 1, so its rank "
                "varies; name the axes, or keep that size above 1 in the profiles"
            )
    return site.input().squeeze(*axes)


def slices_leading_axes(site: Site) -> bool:
    return not site.has(3) and site.fixed(0, 1) not in (None, site.rank())


def name_slice_axes(site: Site) -> Results:
    """its default axes are written out, since TensorRT takes them to be all axes"""
    if (count := site.fixed(0, 1)) is None:
        raise DeclinedError("its starts have no fixed length")
    axes = site.term(np.arange(count), site.dtype(1))
    return site.again([*site.inputs()[:3], axes, site.optional(4)])


def crops_and_mirrors(site: Site) -> bool:
    pads = site.known(1) if site.attrs.get("mode") in ("reflect", "wrap") else None
    return pads is not None and bool((pads < 0).any() and (pads > 0).any())


def crop_then_pad(site: Site) -> Results:
    """it crops by a Slice: TensorRT refuses negative pads, or mirrors and wraps before it crops"""
    pads, inputs = site.constant(1), site.inputs()
    before, after = np.split(-pads.clip(max=0), 2)
    axes = site.constant(3).astype(np.int64) if site.has(3) else np.arange(len(before))
    window, rest = (
        (before, np.where(after > 0, -after, END), axes),
        [site.term(pads.clip(min=0)), *inputs[2:]],
    )
    if site.attrs.get("mode", "constant") == "constant":  # one end's crop may reach into the other's padding
        return site.again([site.input(), *rest])[0].op("Slice", *window)
    return site.again([site.input().op("Slice", *window), *rest])


def may_crop_and_wrap(site: Site) -> bool:
    """For pads that are computed. Those that `crop_then_wrap` leaves are a Max with 0."""
    if site.attrs.get("mode") != "wrap" or site.known(1) is not None:
        return False
    maker, pads = site.tensor(1).producer, site.context.shapes.value(site.tensor(1))
    if maker and maker.is_op("Max") and any(map(_is_zero, maker.inputs)):
        return False
    return pads is None or any(pad is None or site.context.shapes.bounds(pad)[0] < 0 for pad in pads.flat)


def _is_zero(tensor: Tensor) -> bool:
    return isinstance(tensor, Constant) and not tensor.values.any()


def crop_then_wrap(site: Site) -> Results:
    """ONNX crops before it wraps, and TensorRT does not"""
    pads, rest = site.input(1), site.inputs()[2:]
    (cropped,) = site.again([site.input(), pads.at_most(0), *rest], mode=None)
    return site.again([cropped, pads.at_least(0), *rest])


def wrap_by_gathering(site: Site) -> Results:
    """written as a Gather along each padded axis, since this TensorRT has no padding that wraps"""
    site.refuse(inputs=[3])
    x, rank = site.input(), site.rank()
    for axis in range(rank):
        before, after, length = site.entry(1, axis), site.entry(1, rank + axis), site.size(axis)
        if not before == after == 0:
            x = x.take((site.arange(length + before + after) - before) % length, axis)
    return x


def triangle(site: Site) -> Results:
    """this TensorRT may clear values by multiplying them by 0, which turns an infinite mask into NaN"""
    rows, columns = (site.arange(site.size(axis)) for axis in (-2, -1))
    beyond = columns - rows.unsqueeze(1) - (site.entry(1) if site.has(1) else 0)
    kept = beyond > -1 if site.attrs.get("upper", 1) else beyond < 1
    return site.input() & kept if site.dtype() == BOOL else site.input().where(kept, 0)


def is_column_row_depth(site: Site) -> bool:
    return site.attrs.get("mode") == "CRD"


def space_to_depth(site: Site) -> Results:
    """TensorRT ignores its mode"""
    batch, channels, height, width = site.sizes()
    block = site.attrs["blocksize"]
    rows, columns = height // block, width // block
    x = site.input().reshape(batch, channels, rows, block, columns, block).transpose(0, 1, 3, 5, 2, 4)
    return x.reshape(batch, channels * block * block, rows, columns)


def is_batch_first(site: Site) -> bool:
    return bool(site.attrs.get("layout"))


def time_first(site: Site) -> Results:
    """TensorRT ignores or refuses its batch-first layout"""
    inputs = [
        x.transpose(1, 0, 2) if x is not None and index in (0, 5, 6) else x
        for index, x in enumerate(site.inputs())
    ]
    y, *states = site.again(inputs, len(site.node.outputs), layout=None)
    return [y.transpose(2, 0, 1, 3), *(state.transpose(1, 0, 2) for state in states)]


def compress(site: Site) -> Results:
    """with a constant condition it is a Gather"""
    if (condition := site.known(1)) is None:
        raise DeclinedError("its condition is not constant, so the size of its result depends on the data")
    x = site.input() if "axis" in site.attrs else site.input().reshape(-1)
    return x.take(np.flatnonzero(condition).astype(np.int64), site.attrs.get("axis", 0))


def eye_like(site: Site) -> Results:
    """written as a comparison of row and column numbers"""
    rows, columns = (site.arange(size) for size in site.sizes())
    dtype = numpy_type(site.attrs["dtype"]) if "dtype" in site.attrs else site.dtype()
    return (rows.unsqueeze(1) + int(site.attrs.get("k", 0))).equals(columns).to(dtype)
