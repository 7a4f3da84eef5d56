"""Resize a frame of any size to one that is fixed, as OpenCV or Pillow would.

Each pixel of the result is computed where it lies, so a crop or a border makes no tensor of its own.
"""

from dataclasses import dataclass

import numpy as np

from trtbuild.config.around import PreprocessSection
from trtbuild.rewrite.terms import FLOAT, Term


@dataclass(frozen=True)
class Placed:
    """On one axis, the frame's `length` becomes `resized`, and starts at `offset` of the model's `room`."""

    length: Term
    resized: Term
    offset: Term
    room: int

    @property
    def positions(self) -> Term:
        return self.offset.like(np.arange(self.room)) - self.offset

    @property
    def centres(self) -> Term:
        """Of the result's pixels, where the frame's first pixel runs from 0 to 1."""
        return ((self.positions * 2 + 1) * self.length).to(FLOAT) / (self.resized * 2).to(FLOAT)


def placement(asked: PreprocessSection, frame: list[Term], size: tuple[int, int]) -> list[Placed]:
    if asked.fit == "stretch":
        return [Placed(x, x.like(room), x.like(0), room) for x, room in zip(frame, size, strict=True)]
    crops, (height, width) = asked.fit == "crop", frame
    tall, wide = (asked.crop_from or room for room in size)
    by_height = width * tall > height * wide if crops else width * tall < height * wide
    times, per = height.like(tall).where(by_height, wide), height.where(by_height, width)
    places = []
    for length, room in zip(frame, size, strict=True):
        truncates = crops and asked.like != "opencv"
        resized = (length * times // per if truncates else _nearest(length * times, per)).at_least(1)
        if not crops:
            offset = (room - resized) // 2
        elif asked.like == "torchvision":
            offset = 0 - _nearest(resized - room, resized.like(2))
        else:
            offset = 0 - (resized - room) // 2
        places.append(Placed(length, resized, offset, room))
    return places


def _nearest(dividend: Term, divisor: Term) -> Term:
    """Halves go to the even number, as with Python's round."""
    doubled = dividend * 2 + divisor
    quotient = doubled // (divisor * 2)
    return (quotient // 2 * 2).where(doubled.equals(quotient * divisor * 2), quotient)


def resampled(x: Term, places: list[Placed], asked: PreprocessSection) -> Term:
    """`x` has its channels first."""
    are_bytes = asked.frame.dtype == "uint8"
    if asked.like == "opencv":
        for axis, placed in enumerate(places, 2):
            x = _from_neighbours(x, placed, axis, asked.interpolation == "cubic")
        x = x.clip(0, 255) if are_bytes and asked.interpolation == "cubic" else x
    else:
        down, across = (_widened_filter(placed, asked.interpolation == "cubic") for placed in places)
        # Pillow rounds in between too. Two ties that fell the other way there would make two grey levels.
        x = x.op("MatMul", across.transpose(1, 0))
        x = down.op("MatMul", x.clip(0, 255) if are_bytes else x)
        x = (x + 0.5).op("Floor").clip(0, 255) if are_bytes else x
    if asked.fit == "letterbox":
        down, across = (placed.positions.indexes(placed.resized) for placed in places)
        x = x.where(down.trailing(1) & across, asked.fill)
    return x


def _weight(distance: Term, is_cubic: bool, slope: float) -> Term:
    d = distance.op("Abs")
    if not is_cubic:
        return (1 - d).at_least(0)
    near, far = ((slope + 2) * d - (slope + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * slope
    return near.where(d < 1, far.where(d < 2, 0))


def _from_neighbours(x: Term, placed: Placed, axis: int, is_cubic: bool) -> Term:
    centres = placed.centres - 0.5
    before = centres.op("Floor")
    parts = []
    for step in range(-1, 3) if is_cubic else range(2):
        pixels = (before.cast(placed.length.dtype) + step).at_least(0).at_most(placed.length - 1)
        parts.append(
            x.take(pixels, axis) * _weight(centres - before - step, is_cubic, -0.75).trailing(3 - axis)
        )
    return sum(parts[1:], parts[0])


def _widened_filter(placed: Placed, is_cubic: bool) -> Term:
    """[room, length]. It widens as the frame shrinks, so that every pixel counts."""
    width = (placed.length.to(FLOAT) / placed.resized.to(FLOAT)).at_least(1)
    pixels = placed.length.like(0).op("Range", placed.length, 1).to(FLOAT) + 0.5
    weights = _weight((pixels - placed.centres.trailing(1)) / width, is_cubic, -0.5)
    return weights / weights.reduce("Sum", [1], keep=True).at_least(1e-6)
