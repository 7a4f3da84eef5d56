"""Resize, one axis at a time, as a weighted sum of gathered neighbours."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from trtbuild.graph import Array
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, INT64, Size, Term

_ROI, _SCALES, _SIZES = 1, 2, 3
_SUPPORT = {"linear": 1, "cubic": 2}
_LARGEST_STEP = 1024
_EXACT_DENOMINATOR = 256  # such a scale times any usual length is exact in float32


@dataclass(frozen=True)
class _Axis:
    index: int
    place: int  # in `scales`, `sizes` and `roi`
    length: Size
    resized: Size
    scale: Term


def _mode(site: Site) -> str:
    return str(site.attrs.get("mode", "nearest"))


def _transform(site: Site) -> str:
    return str(site.attrs.get("coordinate_transformation_mode", "half_pixel"))


def _axes(site: Site) -> list[int]:
    return [site.axis(axis) for axis in site.attrs.get("axes") or range(site.rank())]


def _has_sizes(site: Site) -> bool:
    return site.has(_SIZES) and site.fixed(0, _SIZES) != 0


def _for_each_axis(site: Site, index: int) -> Array | None:
    values = site.known(index)
    if values is not None and values.shape != (len(_axes(site)),):
        raise DeclinedError(f"'{site.tensor(index).name}' does not have one value for each axis")
    return values


def _may_change(site: Site, place: int, axis: int) -> bool:
    if _transform(site) == "tf_crop_and_resize":
        return True
    if not _has_sizes(site):
        scales = _for_each_axis(site, _SCALES)
        return scales is None or bool(scales[place] != 1)
    if site.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return True
    analysis = site.context.shapes
    sizes, shape = analysis.value(site.tensor(_SIZES)), analysis.shape(site.tensor(0))
    return sizes is None or shape is None or shape[axis] is None or bool(sizes[place] != shape[axis])


def is_unusual(site: Site) -> bool:
    return bool(
        site.attrs.get("antialias")
        or site.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch"
        or _transform(site) not in site.target.resize_transforms
        or _mode(site) == "cubic"
        or "axes" in site.attrs
    )


def is_shifted_for_tensorflow(site: Site) -> bool:
    """TensorRT imitates `tf_half_pixel_for_nn` by rounding up, which serves only the plainest form."""
    if _transform(site) != "tf_half_pixel_for_nn":
        return False
    return _mode(site) != "nearest" or _has_sizes(site) or scale_is_not_the_ratio(site)


def is_not_float(site: Site) -> bool:
    return site.dtype().kind in "iub"


def resizes_outer_axis(site: Site) -> bool:
    """TensorRT resizes the last three axes, or the last two in cubic mode."""
    first = site.rank() - (2 if _mode(site) == "cubic" else 3)
    if not _has_sizes(site):
        scales = _for_each_axis(site, _SCALES)
        return scales is not None and any(
            a < first and s != 1 for a, s in zip(_axes(site), scales, strict=True)
        )
    sizes = _for_each_axis(site, _SIZES)
    return sizes is not None and any(
        axis < first and site.fixed(axis) not in (None, size)
        for axis, size in zip(_axes(site), sizes.tolist(), strict=True)
    )


def scale_is_not_the_ratio(site: Site) -> bool:
    """TensorRT samples by resized length over length, where ONNX uses the scale as it is given."""
    scales = None if _has_sizes(site) else _for_each_axis(site, _SCALES)
    if scales is None or _transform(site) == "align_corners":
        return False
    rounds_down = (_mode(site), _transform(site), site.attrs.get("nearest_mode"))
    for axis, scale in zip(_axes(site), scales.tolist(), strict=True):
        if scale == 0.5 and rounds_down == ("nearest", "asymmetric", "floor"):
            continue  # every second value, by either formula
        if not _gives_whole_length(site, axis, scale):
            return True
    return False


def _gives_whole_length(site: Site, axis: int, scale: float) -> bool:
    shape = site.context.shapes.shape(site.tensor(0))
    length = None if shape is None else shape[axis]
    if isinstance(length, int):
        resized = float(np.float32(scale) * np.float32(length))
        return math.isclose(resized, math.floor(resized), rel_tol=1e-6)
    ratio = Fraction(scale).limit_denominator(_LARGEST_STEP)
    # A float just below the ratio would give one value too few.
    if not 0 <= scale - ratio <= 1e-6 * scale:
        return False
    return ratio.denominator == 1 or (length is not None and length % ratio.denominator == 0)


def resize(site: Site) -> Results:
    """written as a weighted sum of gathered neighbours"""
    x, rank, mode = site.input(), site.rank(), _mode(site)
    if mode != "nearest":
        if x.dtype.kind in "iub":
            site.warn("integers are interpolated in float32, so a result may differ by 1")
        x = x.to(FLOAT)
    outside = []
    for axis in _plan(site):
        later = rank - 1 - axis.index
        source = _source_coordinates(site, axis)
        if mode == "nearest":
            x = x.take(_inside(_nearest(site, source), axis), axis.index)
        else:
            positions, weights = _taps(site, axis, source)
            weights = weights.trailing(later)
            taps = (x.take(_inside(positions, axis), axis.index) * weights).where(~weights.equals(0), 0)
            x = taps.reduce("Sum", [axis.index + 1])
        if _transform(site) == "tf_crop_and_resize":
            outside.append(((source < 0) | (source > site.term(axis.length - 1, FLOAT))).trailing(later))
    for mask in outside:
        x = x.where(~mask, site.attrs.get("extrapolation_value", 0.0))
    if x.dtype != site.dtype() and site.dtype().kind in "iu":
        limits = np.iinfo(site.dtype())
        x = (x.op("Round") if site.attrs.get("antialias") else x).clip(limits.min, limits.max)
    return x.to(site.dtype())


def _inside(positions: Term, axis: _Axis) -> Term:
    return positions.at_least(0).at_most(axis.length - 1)


def _plan(site: Site) -> list[_Axis]:
    chosen = [(axis, place) for place, axis in enumerate(_axes(site)) if _may_change(site, place, axis)]
    if not _has_sizes(site):
        return [_by_scale(site, axis, place) for axis, place in chosen]
    plan = []
    for axis, place in chosen:
        length, resized = site.size(axis), site.entry(_SIZES, place)
        plan.append(_Axis(axis, place, length, resized, site.term(resized, FLOAT) / site.term(length, FLOAT)))
    policy = site.attrs.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return plan
    scale = plan[0].scale.op("Min" if policy == "not_larger" else "Max", *(axis.scale for axis in plan[1:]))
    lengths = [(scale * site.term(axis.length, FLOAT) + 0.5).op("Floor").to(INT64) for axis in plan]
    return [_Axis(a.index, a.place, a.length, n, scale) for a, n in zip(plan, lengths, strict=True)]


def _by_scale(site: Site, axis: int, place: int) -> _Axis:
    length, given = site.size(axis), site.constant(_SCALES)[place]
    scale, ratio = site.term(given, FLOAT), Fraction(float(given))
    resized: Size
    if isinstance(length, int):
        resized = int(np.float32(given) * np.float32(length))
    elif ratio.denominator <= _EXACT_DENOMINATOR:
        resized = length * ratio.numerator // ratio.denominator
    else:
        resized = (length.to(FLOAT) * scale).op("Floor").to(INT64)
    return _Axis(axis, place, length, resized, scale)


def _source_coordinates(site: Site, axis: _Axis) -> Term:
    at = site.arange(axis.resized).to(FLOAT)
    length, resized = site.term(axis.length, FLOAT), site.term(axis.resized, FLOAT)
    match _transform(site):
        case "half_pixel":
            return (at + 0.5) / axis.scale - 0.5
        case "pytorch_half_pixel":
            return ((at + 0.5) / axis.scale - 0.5).where(resized > 1, 0)
        case "half_pixel_symmetric":
            offset = length / 2 * (1 - resized / (axis.scale * length))
            return offset + (at + 0.5) / axis.scale - 0.5
        case "asymmetric":
            return at / axis.scale
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / axis.scale
        case "align_corners":
            return at * (length - 1) / (resized - 1).at_least(1)
        case "tf_crop_and_resize":
            roi = site.input(_ROI).to(FLOAT)
            start, stop = roi.take(axis.place), roi.take(axis.place + len(_axes(site)))
            spread = start * (length - 1) + at * (stop - start) * (length - 1) / (resized - 1).at_least(1)
            return spread.where(resized > 1, (start + stop) * 0.5 * (length - 1))
    raise DeclinedError(f"'{_transform(site)}' is not a coordinate transformation that ONNX defines")


def _nearest(site: Site, source: Term) -> Term:
    rounding = site.attrs.get("nearest_mode", "round_prefer_floor")
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    return (source + shift).op("Ceil" if rounding in ("ceil", "round_prefer_floor") else "Floor").to(INT64)


def _taps(site: Site, axis: _Axis, source: Term) -> tuple[Term, Term]:
    """The positions and the weights of each result's neighbours: [resized, taps]."""
    if (support := _SUPPORT.get(_mode(site))) is None:
        raise DeclinedError(f"'{_mode(site)}' is not a mode that ONNX defines")
    radius: Size = support
    if antialias := site.attrs.get("antialias"):
        # When shrinking, the filter widens by 1 / scale, which is never more than this.
        slack = int(site.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch")
        radius = support * (axis.length * (1 + slack)) // axis.resized + support
    positions = source.op("Floor").to(INT64).unsqueeze(1) + (site.arange(2 * radius) - (radius - 1))
    distance = (positions.to(FLOAT) - source.unsqueeze(1)).op("Abs")
    if antialias:
        distance = distance * axis.scale.at_most(1)
    weights = (
        (1 - distance).at_least(0)
        if support == 1
        else cubic_weights(distance, site.attrs.get("cubic_coeff_a", -0.75))
    )
    if exclude := site.attrs.get("exclude_outside"):
        weights = weights.where(positions.indexes(axis.length), 0)
    if antialias or exclude:
        weights = weights / weights.reduce("Sum", [1], keep=True)
    return positions, weights


def cubic_weights(d: Term, a: float) -> Term:
    """Keys' kernel with the coefficient `a`, at the distances `d`."""
    near = (d * (a + 2) - (a + 3)) * d * d + 1
    far = ((d * a - 5 * a) * d + 8 * a) * d - 4 * a
    return near.where(d < 1, far.where(d < 2, 0))
