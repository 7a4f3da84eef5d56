"""GridSample in the modes that TensorRT misreads, and in the dimensions that it lacks."""

import numpy as np

from trtbuild.passes.lowering.resize import cubic_weights
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, INT64, Size, Term
from trtbuild.target import gaps

_TAPS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}


def names_linear_mode(site: Site) -> bool:
    return bool(gaps.renamed_mode.test(site.form)) and site.attrs["mode"] == "linear"


def default_mode(site: Site) -> Results:
    """its mode is left to the default, since this TensorRT takes the name 'linear' for 'nearest'"""
    return site.again(site.inputs(), mode=None)


def has_misread_cubic_mode(site: Site) -> bool:
    """Where the opset is lowered, the mode gets its old name back."""
    return site.target.reads_opset_18 and bool(gaps.renamed_mode.test(site.form))


def is_not_planar(site: Site) -> bool:
    return site.rank() != 4


def gathered(site: Site) -> Results:
    """written as a weighted sum of gathered neighbours"""
    count, grid = site.rank() - 2, site.input(1).to(FLOAT)
    mode = site.attrs.get("mode", "linear").removeprefix("bi")
    # Each axis' taps get an axis of their own, after those of the grid.
    places, weights = site.arange(site.size(0)).trailing(2 * count), site.term(1, FLOAT)
    for axis in range(count):
        length = site.size(axis + 2)
        positions, shares = _taps(site, mode, grid.take(count - 1 - axis, count + 1), length)
        spread = [count + 1 + other for other in range(count) if other != axis]
        places, weights = places * length + positions.unsqueeze(*spread), weights * shares.unsqueeze(*spread)
    pixels = site.input().to(FLOAT).transpose(0, *range(2, count + 2), 1).op("Flatten", axis=count + 1)
    # The taps become one axis, since TensorRT allows only eight.
    merged = [*[0] * (count + 1), len(_TAPS[mode]) ** count]
    places, weights = places.reshape(*merged), weights.reshape(*merged).trailing(1)
    total = (pixels.take(places) * weights).where(~weights.equals(0), 0).reduce("Sum", [count + 1])
    return total.transpose(0, count + 1, *range(1, count + 1)).to(site.dtype())


def _taps(site: Site, mode: str, unit: Term, length: Size) -> tuple[Term, Term]:
    """Along one axis, the positions that each point of the grid reads, and their weights."""
    end, padding = site.term(length, FLOAT), site.attrs.get("padding_mode", "zeros")
    at = (unit + 1) / 2 * (end - 1) if site.attrs.get("align_corners") else ((unit + 1) * end - 1) / 2
    if mode != "cubic":  # which pads each tap, and not the point
        at = _padded(site, at, end)
    at = at.trailing(1)
    positions = at.op("Round" if mode == "nearest" else "Floor") + np.array(_TAPS[mode])
    distance = (positions - at).op("Abs")
    weights = cubic_weights(distance, -0.75) if mode == "cubic" else 1 - distance * int(mode == "linear")
    if padding == "zeros":
        weights = weights.where((positions > -1) & (positions < end), 0)
    return _padded(site, positions, end).at_least(0).at_most(end - 1).to(INT64), weights


def _padded(site: Site, at: Term, end: Term) -> Term:
    padding = site.attrs.get("padding_mode", "zeros")
    if padding == "reflection":
        low, span = (0.0, (end - 1).at_least(1)) if site.attrs.get("align_corners") else (-0.5, end)
        turns = (at - low) / (span * 2)
        at = (at - low - turns.op("Round") * span * 2).op("Abs") + low
    return at if padding == "zeros" else at.at_least(0).at_most(end - 1)
