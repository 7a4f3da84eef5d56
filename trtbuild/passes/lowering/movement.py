"""Operators that only move or select values."""

import numpy as np

from trtbuild.graph import numpy_type
from trtbuild.passes.lowering.site import Results, Site
from trtbuild.passes.lowering.terms import END, DeclinedError


def squeezes_by_size(site: Site) -> bool:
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
    axes = site.term(np.arange(site.fixed(0, 1) or 0), site.dtype(1))
    return site.again([*site.inputs()[:3], axes, site.optional(4)])


def crops_and_mirrors(site: Site) -> bool:
    pads = site.known(1) if site.attrs.get("mode") in ("reflect", "wrap") else None
    return pads is not None and bool((pads < 0).any() and (pads > 0).any())


def crop_then_pad(site: Site) -> Results:
    """ONNX crops before it mirrors or wraps, and TensorRT does not"""
    pads, inputs = site.constant(1), site.inputs()
    before, after = np.split(-pads.clip(max=0), 2)
    axes = site.constant(3).astype(np.int64) if site.has(3) else np.arange(len(before))
    cropped = site.input().op("Slice", before, np.where(after > 0, -after, END), axes)
    return site.again([cropped, site.term(pads.clip(min=0)), *inputs[2:]])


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
