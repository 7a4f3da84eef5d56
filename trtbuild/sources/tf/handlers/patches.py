"""Sliding windows over images and volumes: patches, and grey-scale dilation."""

import math
from collections.abc import Sequence

import numpy as np

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.terms import INT32, Size, Term
from trtbuild.sources.tf.handlers.call import Call, formula


def _windows(call: Call, window: Sequence[int], fill: float) -> tuple[Term, list[Size]]:
    """[batch, *places, *window, channels], and the number of places along each axis."""
    x, rank = call.input(), len(window) + 2
    places: list[Size] = []
    if x.dtype.itemsize < INT32.itemsize and x.dtype.kind in "iub":
        x = x.to(INT32)
    rates = call.attrs.get("rates", [1] * rank)
    for axis in range(rank - 2, 0, -1):
        length, stride = call.size(axis), call.attrs["strides"][axis]
        reach = (window[axis - 1] - 1) * rates[axis] + 1
        if call.attrs["padding"] == "SAME":
            count = (length + (stride - 1)) // stride
            padding = call.greater((count - 1) * stride + reach - length, 0)
            x = x.pad(rank + len(places), axis, padding // 2, padding - padding // 2, fill)
        else:
            count = (length + (stride - reach)) // stride
        x = x.take((call.arange(count) * stride).unsqueeze(1) + np.arange(0, reach, rates[axis]), axis)
        places.insert(0, count)
    last = 2 * rank - 3
    return x.transpose(0, *range(1, last, 2), *range(2, last, 2), last), places


@formula("ExtractImagePatches ExtractVolumePatches")
def extract_patches(call: Call) -> Term:
    window = call.attrs["ksizes"][1:-1]
    patches, places = _windows(call, window, 0)
    return patches.reshape(*[0] * (1 + len(places)), call.size(-1) * math.prod(window)).to(call.dtype())


@formula("Dilation2D")
def dilation(call: Call) -> Term:
    height, width = call.fixed(0, 1), call.fixed(1, 1)
    if height is None or width is None or call.dtype().kind != "f":
        raise DeclinedError("it needs floats, and a filter of fixed size")
    return (_windows(call, [height, width], -np.inf)[0] + call.input(1)).reduce("Max", [3, 4])
