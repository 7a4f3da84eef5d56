"""The resize methods that ONNX's Resize does not match, with TensorFlow's own weights."""

from collections.abc import Callable, Sequence

import numpy as np

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.terms import FLOAT, INT64, Size, Term
from trtbuild.sources.tf.handlers.arithmetic import polynomial
from trtbuild.sources.tf.handlers.call import Call, formula

_CUBIC_STEPS = 1024  # of the table from which TensorFlow reads its bicubic weights
_LEAST_TOTAL = 1000 * float(np.finfo(np.float32).tiny)


def _cubic(x: Term, inner: Sequence[float], outer: Sequence[float]) -> Term:
    return polynomial(x, inner).where(x < 1, polynomial(x, outer)).where(x < 2, 0)


def _keys(x: Term, a: float = -0.5) -> Term:
    return _cubic(x, (a + 2, -a - 3, 0, 1), (a, -5 * a, 8 * a, -4 * a))


def _lanczos(radius: int) -> Callable[[Term], Term]:
    def kernel(x: Term) -> Term:
        turn = x.at_least(1e-3) * np.pi
        wave = turn.op("Sin") * (turn / radius).op("Sin") * radius / (turn * turn)
        return wave.where(x > 1e-3, 1).where(x < radius, 0)

    return kernel


_KERNELS: dict[str, Callable[[Term], Term]] = {
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": lambda x: (x * x * -2).op("Exp").where(x < 1.5, 0),
    "box": lambda x: ((0.5 - x).op("Sign") + 1) / 2,
    "triangle": lambda x: (1 - x).at_least(0),
    "keyscubic": _keys,
    "mitchellcubic": lambda x: _cubic(x, (7 / 6, -2, 0, 8 / 9), (-7 / 18, 2, -10 / 3, 16 / 9)),
}


def _weighted(call: Call, weights: Callable[[Call, int], Term]) -> Term:
    """`weights` gives, for an axis, a matrix with a row for each new pixel and a column for each old one."""
    planes = call.input().to(FLOAT).transpose(0, 3, 1, 2)
    rows = weights(call, 1).op("MatMul", planes)
    return rows.op("MatMul", weights(call, 2).transpose(1, 0)).transpose(0, 2, 3, 1)


def _places(call: Call, count: Size) -> Term:
    return call.arange(count).to(FLOAT)


def _step(call: Call, axis: int) -> Term:
    """Old pixels to a new one."""
    old, new = call.term(call.size(axis), FLOAT), call.term(call.entry(1, axis - 1), FLOAT)
    if not call.attrs["align_corners"]:
        return old / new
    return ((old - 1) / (new - 1).at_least(1)).where(new > 1, old)


def _kernel_weights(call: Call, axis: int) -> Term:
    if (kernel := _KERNELS.get(call.attrs["kernel_type"].lower())) is None:
        raise DeclinedError(f"its kernel '{call.attrs['kernel_type']}' is not known")
    step, length = 1 / call.input(2).take(axis - 1), call.size(axis)
    centres = (_places(call, call.entry(1, axis - 1)) + 0.5) * step - step * call.input(3).take(axis - 1)
    centres = centres.unsqueeze(1)
    distances = (_places(call, length) + 0.5 - centres).op("Abs")
    weights = kernel(distances * (1 / step.at_least(1)) if call.attrs["antialias"] else distances)
    totals = weights.reduce("Sum", [1], keep=True)
    is_void = (centres < 0) | (centres > call.term(length, FLOAT)) | (totals.op("Abs") < _LEAST_TOTAL)
    return (weights / totals).where(~is_void, 0)


@formula("ScaleAndTranslate")
def scale_and_translate(call: Call) -> Term:
    return _weighted(call, _kernel_weights)


def _area_weights(call: Call, axis: int) -> Term:
    step, length = _step(call, axis), call.size(axis)
    new, old = _places(call, call.entry(1, axis - 1)).unsqueeze(1), _places(call, length)
    end = (new + 1) * step
    # The last pixel also stands for all that lies beyond it.
    end = end.at_most(old + 1).where(old < call.term(length - 1, FLOAT), end)
    return (end - (new * step).at_least(old)).at_least(0) / step


@formula("ResizeArea")
def area(call: Call) -> Term:
    return _weighted(call, _area_weights)


def _may_fall_between_pixels(call: Call) -> bool:
    """Resize rounds its positions in another way, which only a whole factor hides."""
    sizes, old = call.known(1), (call.facts.shapes[0] or (None,) * 4)[1:3]
    if call.attrs["align_corners"] or sizes is None:
        return bool(call.attrs["align_corners"] or call.facts.makers[1] != "Mul")
    return any(not length or new % length for new, length in zip(sizes, old, strict=True))


@formula("ResizeNearestNeighbor", when=_may_fall_between_pixels)
def nearest(call: Call) -> Term:
    x, centred = call.input(), call.attrs["half_pixel_centers"]
    for axis in (1, 2):
        source = (_places(call, call.entry(1, axis - 1)) + centred / 2) * _step(call, axis)
        places = (source + call.attrs["align_corners"] / 2).op("Floor").to(INT64)
        x = x.take(places.at_most(call.size(axis) - 1), axis)
    return x


@formula("ResizeBilinear", when=lambda call: call.dtype() != FLOAT)
def bilinear(call: Call) -> Term:
    """The result is float32 whatever the input is. tf2onnx interpolates in the input's type."""
    planes = call.input().to(FLOAT).transpose(0, 3, 1, 2)
    sizes = planes.dims([0, 1]).op("Concat", call.input(1).to(INT64), axis=0)
    mode = "align_corners" if call.attrs["align_corners"] else "asymmetric"
    mode = "half_pixel" if call.attrs["half_pixel_centers"] else mode
    resized = planes.op("Resize", None, None, sizes, mode="linear", coordinate_transformation_mode=mode)
    return resized.transpose(0, 2, 3, 1)


@formula("ResizeBicubic")
def bicubic(call: Call) -> Term:
    x, centred = call.input().to(FLOAT), call.attrs["half_pixel_centers"]
    for axis in (1, 2):
        new, length = _places(call, call.entry(1, axis - 1)).unsqueeze(1), call.size(axis)
        source = (new + 0.5) * _step(call, axis) - 0.5 if centred else new * _step(call, axis)
        before = source.op("Floor")
        fraction = ((source - before) * _CUBIC_STEPS).op("Round") / _CUBIC_STEPS
        taps = before.to(INT64) + np.arange(-1, 3)
        weights = _keys((fraction - np.arange(-1, 3)).op("Abs"), -0.5 if centred else -0.75)
        if centred:
            weights = weights.where(taps.indexes(length), 0)
            weights = weights / weights.reduce("Sum", [1], keep=True)
        neighbours = x.take(taps.at_least(0).at_most(length - 1), axis)
        x = (neighbours * weights.trailing(3 - axis)).reduce("Sum", [axis + 1])
    return x
