"""Bilinear sampling (DeformConv, RoiAlign), as gathers of four neighbours."""

import math

import numpy as np

from trtbuild.passes.lowering.pooling import windows
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, INT64, Size, Term


def _bilinear(pixels: Term, image: Term, y: Term, x: Term, height: Size, width: Size) -> Term:
    """Sample `pixels` [images * height * width, channels], with zeros outside; channels come last."""
    parts = []
    for row, row_weight in _neighbours(y):
        for column, column_weight in _neighbours(x):
            inside = row.indexes(height) & column.indexes(width)
            values = pixels.take(((image * height + row) * width + column).where(inside, 0))
            parts.append((values * (row_weight * column_weight).trailing(1)).where(inside.trailing(1), 0))
    return parts[0].op("Sum", *parts[1:])


def _neighbours(coordinate: Term) -> list[tuple[Term, Term]]:
    floor = coordinate.op("Floor")
    first, fraction = floor.to(INT64), coordinate - floor
    return [(first, 1 - fraction), (first + 1, fraction)]


def deform_conv(site: Site) -> Results:
    """its displaced taps are sampled, then mixed by a 1x1 convolution"""
    if site.rank() != 4:
        raise DeclinedError("only two-dimensional convolutions are covered")
    kernel = [size for axis in (2, 3) if (size := site.fixed(axis, 1)) is not None]
    if len(kernel) != 2:
        raise DeclinedError("its kernel has no fixed size")
    (batch, channels, height, width), (_, _, rows, columns) = site.sizes(), site.sizes(2)
    groups, taps = site.attrs.get("offset_group", 1), math.prod(kernel)
    down, across = windows(site, kernel)
    offsets = site.input(2).to(FLOAT).reshape(batch * groups, *kernel, 2, rows, columns)
    y = offsets.take(0, 3) + down.positions(site, rows).to(FLOAT).transpose(1, 0).unsqueeze(1, 3)
    x = offsets.take(1, 3) + across.positions(site, columns).to(FLOAT).transpose(1, 0).unsqueeze(1)
    pixels = site.input().to(FLOAT).reshape(batch * groups, channels // groups, height * width)
    pixels = pixels.transpose(0, 2, 1).op("Flatten", axis=2)
    samples = _bilinear(pixels, site.arange(batch * groups).trailing(4), y, x, height, width)
    if site.has(4):
        samples = samples * site.input(4).to(FLOAT).reshape(batch * groups, *kernel, rows, columns, 1)
    stacked = samples.transpose(0, 5, 1, 2, 3, 4).reshape(batch, channels * taps, rows, columns)
    weights = site.input(1).op("Flatten", axis=1).trailing(2)
    return stacked.to(site.dtype()).op("Conv", weights, site.optional(3), group=site.attrs.get("group", 1))


def affine_grid(site: Site) -> Results:
    """written as a sum over the axes' coordinates"""
    # Its function body has a Squeeze without axes, which TensorRT cannot build for a batch that may be 1.
    if (count := site.fixed(1)) is None:
        raise DeclinedError("its matrices have no fixed size")
    theta = site.input().to(FLOAT).unsqueeze(*range(1, count + 1))
    grid = theta.take(count, -1)
    for axis in range(count):
        size = site.entry(1, axis + 2)
        steps, length = site.arange(size).to(FLOAT) * 2, site.term(size, FLOAT)
        spread = steps / (length - 1).at_least(1) if site.attrs.get("align_corners") else (steps + 1) / length
        grid = grid + (spread - 1).trailing(count - axis) * theta.take(count - 1 - axis, -1)
    return grid.to(site.dtype())


def roi_align(site: Site) -> Results:
    """each bin averages its gathered samples"""
    ratio = site.attrs.get("sampling_ratio", 0)
    if site.attrs.get("mode", "avg") != "avg":
        raise DeclinedError("runtimes disagree on what its 'max' mode computes")
    if ratio < 1:
        raise DeclinedError("with sampling_ratio 0 the number of samples depends on each box; set it to 2")
    _, _, height, width = site.sizes()
    y, y_inside = _sample_points(site, 1, site.attrs.get("output_height", 1), ratio, height)
    x, x_inside = _sample_points(site, 0, site.attrs.get("output_width", 1), ratio, width)
    pixels = site.input().to(FLOAT).transpose(0, 2, 3, 1).op("Flatten", axis=3)
    image = site.input(2).to(INT64).trailing(4)
    samples = _bilinear(pixels, image, y.trailing(2), x.unsqueeze(1, 2), height, width)
    samples = samples.where((y_inside.trailing(2) & x_inside.unsqueeze(1, 2)).trailing(1), 0)
    return samples.reduce("Mean", [2, 4]).transpose(0, 3, 1, 2).to(site.dtype())


def _sample_points(site: Site, corner: int, bins: int, ratio: int, length: Size) -> tuple[Term, Term]:
    """Coordinates [boxes, bins, ratio] along one axis, and whether each counts."""
    default = "half_pixel" if site.context.model.opset >= 16 else "output_half_pixel"
    half_pixel = site.attrs.get("coordinate_transformation_mode", default) == "half_pixel"
    boxes = site.input(1).to(FLOAT) * site.attrs.get("spatial_scale", 1.0) - (0.5 if half_pixel else 0)
    start, stop = (boxes.take(index, 1).trailing(2) for index in (corner, corner + 2))
    extent = stop - start if half_pixel else (stop - start).at_least(1)
    points = start + extent / bins * (np.arange(bins)[:, None] + (np.arange(ratio) + 0.5) / ratio)
    end = site.term(length, FLOAT)
    return points.at_least(0).at_most(end - 1), ~((points < -1) | (points > end))
