"""Sample images at computed points: crops of boxes, and affine and projective warps."""

from collections.abc import Callable

from trtbuild.rewrite.terms import FLOAT, INT64, Size, Term
from trtbuild.sources.tf.handlers.call import Call, formula

_Read = Callable[[Term, Term], Term]  # from whole rows and columns, as floats, to pixels


def _reader(call: Call, images: Term) -> _Read:
    """`images` numbers the image of each result. Points outside read the nearest edge."""
    height, width = call.size(1), call.size(2)
    pixels = call.input().to(FLOAT).op("Flatten", axis=3)

    def inside(places: Term, length: Size) -> Term:
        # The second pair of limits catches a NaN, and the first what int64 cannot hold.
        return places.clip(-1, 2**30).to(INT64).at_least(0).at_most(length - 1)

    def read(rows: Term, columns: Term) -> Term:
        return pixels.take(
            (images.trailing(2) * height + inside(rows, height)) * width + inside(columns, width)
        )

    return read


def _sampled(read: _Read, rows: Term, columns: Term, method: str) -> Term:
    if method.lower() == "nearest":
        return read(*((x.op("Abs") + 0.5).op("Floor") * x.op("Sign") for x in (rows, columns)))
    top, left = rows.op("Floor"), columns.op("Floor")
    down, across = (rows - top).trailing(1), (columns - left).trailing(1)
    upper, lower = (read(row, left) * (1 - across) + read(row, left + 1) * across for row in (top, top + 1))
    return upper * (1 - down) + lower * down


def _is_outside(call: Call, rows: Term, columns: Term) -> Term:
    bottom, right = (call.term(call.size(axis) - 1, FLOAT) for axis in (1, 2))
    return ((rows < 0) | (rows > bottom) | ((columns < 0) | (columns > right))).trailing(1)


def _across_boxes(call: Call, axis: int) -> Term:
    """For each box, the places at which it is sampled along an axis of the image."""
    start, end = call.input(1).take([axis - 1], 1), call.input(1).take([axis + 1], 1)
    last, count = call.term(call.size(axis) - 1, FLOAT), call.entry(3, axis - 1)
    gaps = call.term(count - 1, FLOAT)
    spread = start * last + call.arange(count).to(FLOAT) * ((end - start) * last / gaps.at_least(1))
    if isinstance(count, int) and count > 1:
        return spread
    return spread.where(gaps > 0, (start + end) * 0.5 * last)


@formula("CropAndResize")
def crop_and_resize(call: Call) -> Term:
    rows, columns = _across_boxes(call, 1).unsqueeze(2), _across_boxes(call, 2).unsqueeze(1)
    owners = call.arange(call.size(0)).take(call.input(2))  # a Gather, so that its range can be seen
    crops = _sampled(_reader(call, owners), rows, columns, call.attrs["method"])
    return crops.where(~_is_outside(call, rows, columns), call.attrs["extrapolation_value"])


def _folded(x: Term, length: Term, mode: str) -> Term:
    """Where a point outside the image reads from."""
    last = length - 1
    if mode == "REFLECT":
        period = length * 2
        beyond = x - period * (x / period).op("Floor")
        x = beyond.where(beyond < length, period - beyond - 1)
    elif mode == "WRAP":
        turns = (x.op("Abs") / last.at_least(1)).op("Floor")
        x = (x + length * (turns + 1)).where(x < 0, (x - length * turns).where(x > last, x))
    return x.at_least(0).at_most(last)


@formula("ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def projective_transform(call: Call) -> Term:
    t = [call.input(1).take(index, 1).trailing(2) for index in range(8)]
    y, x = call.arange(call.entry(2, 0)).to(FLOAT).unsqueeze(1), call.arange(call.entry(2, 1)).to(FLOAT)
    depth = t[6] * x + t[7] * y + 1
    columns, rows = (t[0] * x + t[1] * y + t[2]) / depth, (t[3] * x + t[4] * y + t[5]) / depth
    fill = call.input(3).to(call.dtype()).to(FLOAT) if call.has(3) else call.term(0, FLOAT)
    read = nearest_edge = _reader(call, call.arange(call.size(0)))
    if (mode := call.attrs.get("fill_mode", "CONSTANT")) == "CONSTANT":

        def read(rows: Term, columns: Term) -> Term:
            return fill.where(_is_outside(call, rows, columns), nearest_edge(rows, columns))

    else:
        rows = _folded(rows, call.term(call.size(1), FLOAT), mode)
        columns = _folded(columns, call.term(call.size(2), FLOAT), mode)
    warped = _sampled(read, rows, columns, call.attrs["interpolation"])
    return fill.where(depth.equals(0).trailing(1), warped).to(call.dtype())
