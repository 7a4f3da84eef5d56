"""`preprocess` in NumPy and Pillow, which is what the front of a graph is checked against."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from PIL import Image

from trtbuild.around.ends import Front, sides
from trtbuild.config.around import PreprocessSection
from trtbuild.graph import Array

Sides = tuple[int, int]


@dataclass(frozen=True)
class Placed:
    """On one axis, the frame's `length` becomes `resized`, and starts at `offset` of the model's `room`."""

    length: int
    resized: int
    offset: int
    room: int


def placement(asked: PreprocessSection, frame: Sides, size: Sides) -> list[Placed]:
    if asked.fit == "stretch":
        return [Placed(length, room, 0, room) for length, room in zip(frame, size, strict=True)]
    gains = [Fraction(asked.crop_from or room, length) for length, room in zip(frame, size, strict=True)]
    gain, places = (max if asked.fit == "crop" else min)(gains), []
    for length, room in zip(frame, size, strict=True):
        truncates = asked.fit == "crop" and asked.like != "opencv"
        resized = max(math.floor(length * gain) if truncates else round(length * gain), 1)
        spare = Fraction(abs(room - resized), 2)
        margin = round(spare) if asked.fit == "crop" and asked.like == "torchvision" else math.floor(spare)
        places.append(Placed(length, resized, margin if room > resized else -margin, room))
    return places


def places_in(
    feed: Mapping[str, Array], asked: PreprocessSection | None, front: Front | None
) -> list[Placed] | None:
    """Down, and across."""
    if not (asked and front):
        return None
    frame = sides(feed[front.input].shape, asked.frame.layout)
    return placement(asked, frame, (front.size[0], front.size[1]) if front.size else frame)


def as_pictures(frames: Array, asked: PreprocessSection) -> Array:
    """With the channels last, and red first."""
    pictures = frames if asked.frame.layout == "nhwc" else frames.transpose(0, 2, 3, 1)
    pictures = pictures[..., :3]
    return pictures[..., ::-1] if asked.frame.channel_order == "bgr" else pictures


def grey_levels(frames: Array, asked: PreprocessSection, front: Front) -> Array:
    """What the model is to get, before `mean` and `scale`, with the channels last."""
    places = places_in({front.input: frames}, asked, front)
    assert places
    down, across = places
    pictures = np.stack([_resized(each, down, across, asked) for each in as_pictures(frames, asked)])
    for axis, placed in ((1, down), (2, across)):
        positions = np.arange(placed.room) - placed.offset
        outside = (positions < 0) | (positions >= placed.resized)
        pictures = pictures.take(positions.clip(0, placed.resized - 1), axis)
        np.moveaxis(pictures, axis, 0)[outside] = asked.fill
    pictures = np.broadcast_to(pictures, (*pictures.shape[:3], front.channels))
    return pictures[..., ::-1] if asked.channel_order == "bgr" else pictures


def _resized(picture: Array, down: Placed, across: Placed, asked: PreprocessSection) -> Array:
    is_cubic = asked.interpolation == "cubic"
    if asked.like != "opencv":
        resampling = Image.Resampling.BICUBIC if is_cubic else Image.Resampling.BILINEAR
        planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(picture, -1, 0))
        # In two calls, since Pillow 13 may go down first, and then clips a cubic's overshoot elsewhere.
        narrow = (plane.resize((across.resized, down.length), resampling) for plane in planes)
        done = [np.asarray(plane.resize((across.resized, down.resized), resampling)) for plane in narrow]
        return np.dstack(done).astype(np.float32)
    result = picture.astype(np.float32)
    for axis, placed in enumerate((down, across)):
        centres = (np.arange(placed.resized) + 0.5) * placed.length / placed.resized - 0.5
        before = np.floor(centres).astype(int)
        t = np.expand_dims(centres - before, (1, 2)[: 2 - axis]).astype(np.float32)
        a, b, c, d = (result.take((before + n).clip(0, placed.length - 1), axis) for n in range(-1, 3))
        result = b + t * (c - b)
        if is_cubic:  # Hermite's form, with OpenCV's slopes
            first, second = 0.75 * (c - a) - (c - b), 0.75 * (d - b) - (c - b)
            result += t * (1 - t) * ((1 - t) * first - t * second)
    return result.clip(0, 255) if picture.dtype == np.uint8 else result
