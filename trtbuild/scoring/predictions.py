"""What a model says of each picture or row, taken from a graph's outputs."""

from dataclasses import dataclass

import numpy as np

from trtbuild.around import ends
from trtbuild.around.fitting import Placed
from trtbuild.graph import Array

Feed = dict[str, Array]
UNSEEN = -1  # in a map of classes


@dataclass(frozen=True)
class Boxes:
    """Corners are shares of the frame's width and height, so that a resized frame has the same."""

    corners: Array
    classes: Array
    scores: Array
    crowds: Array | None = None  # of labels: COCO's regions of many objects


def boxes_in(outputs: Feed, places: list[Placed] | None) -> list[Boxes]:
    counts, corners, scores, classes = (outputs[name] for name in ends.DETECTIONS)
    unit = np.array([places[1].length, places[0].length] * 2) if places else 1
    return [
        Boxes(corners[row, :count] / unit, classes[row, :count], scores[row, :count])
        for row, count in enumerate(counts.ravel())
    ]


def best_classes(values: Array, axis: int) -> Array:
    """Integers are classes already, and a single score is one for class 1."""
    if values.dtype.kind in "iub":
        return values.squeeze(axis) if values.ndim > 3 and values.shape[axis] == 1 else values
    if values.shape[axis] == 1:
        is_a_probability = values.min() >= 0 and values.max() <= 1
        return np.asarray(values.squeeze(axis) > (0.5 if is_a_probability else 0), np.int32)
    return np.asarray(values.argmax(axis))


def over_the_frame(classes: Array, places: list[Placed] | None) -> Array:
    """A map without a letterbox's border, and with room for what a crop left out."""
    classes = classes.astype(np.int32)
    for axis, placed in enumerate(places or ()):
        cells = classes.shape[axis] / placed.room
        positions = np.arange(max(round(placed.resized * cells), 1)) + round(placed.offset * cells)
        outside = (positions < 0) | (positions >= classes.shape[axis])
        classes = classes.take(positions.clip(0, classes.shape[axis] - 1), axis)
        np.moveaxis(classes, axis, 0)[outside] = UNSEEN
    return classes


def stretched(classes: Array, shape: tuple[int, ...]) -> Array:
    for axis, size in enumerate(shape):
        classes = classes.take(((np.arange(size) + 0.5) * classes.shape[axis] / size).astype(int), axis)
    return classes
