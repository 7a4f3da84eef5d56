"""Predictions drawn on their picture."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from trtbuild.graph import Array
from trtbuild.scoring.predictions import UNSEEN, Boxes, stretched
from trtbuild.text import visible

Colour = tuple[int, int, int]
_GOLDEN = 0.618  # steps of this share of the colour circle keep neighbouring classes apart


def colour(number: int) -> Colour:
    red, green, blue = (
        round(255 * part) for part in colorsys.hsv_to_rgb((0.3 + number * _GOLDEN) % 1, 0.7, 1)
    )
    return red, green, blue


def name_of(number: int, names: Sequence[str]) -> str:
    return names[number] if 0 <= number < len(names) else str(number)


def with_boxes(picture: Image.Image, boxes: Boxes, names: Sequence[str]) -> Image.Image:
    picture = picture.convert("RGB")
    pen, width = ImageDraw.Draw(picture), max(2, round(max(picture.size) / 400))
    rows = list(zip(boxes.corners * (picture.size * 2), boxes.classes.tolist(), boxes.scores, strict=True))[
        ::-1
    ]
    for corners, number, _ in rows:
        across, down = sorted(corners[::2]), sorted(corners[1::2])
        pen.rectangle((across[0], down[0], across[1], down[1]), outline=colour(number), width=width)
    for corners, number, score in rows:
        _tag(picture, f"{name_of(number, names)} {score:.2f}", (corners[0], corners[1]), colour(number))
    return picture


def with_lines(picture: Image.Image, lines: Sequence[tuple[int, str]]) -> Image.Image:
    """Each is a class and its text."""
    picture, bottom = picture.convert("RGB"), 0.0
    for number, line in lines:
        bottom = _tag(picture, line, (0, bottom), colour(number), is_above=False)
    return picture


def with_map(picture: Image.Image, classes: Array) -> Image.Image:
    """Class 0 is taken for the background."""
    pixels = np.asarray(picture.convert("RGB"), np.float32)
    classes = stretched(classes, pixels.shape[:2])
    for number in set(np.unique(classes).tolist()) - {0, UNSEEN}:
        pixels[classes == number] = 0.45 * pixels[classes == number] + 0.55 * np.array(colour(number))
    return Image.fromarray(pixels.round().astype(np.uint8))


def _tag(
    picture: Image.Image, text: str, at: tuple[float, float], fill: Colour, is_above: bool = True
) -> float:
    """Returns its lower edge."""
    pen, size = ImageDraw.Draw(picture), max(11, round(max(picture.size) / 55))
    font, text = ImageFont.load_default(size), visible(text)
    width, height = pen.textlength(text, font) + 4, size + 4
    left, top = max(min(at[0], picture.width - width), 0), max(at[1] - height * is_above, 0)
    pen.rectangle((left, top, left + width, top + height), fill=fill)
    pen.text((left + 2, top + 1), text, fill=(0, 0, 0), font=font)
    return top + height
