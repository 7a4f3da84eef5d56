"""The layouts in which detectors give their boxes, and telling them from a model's outputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from trtbuild.config.around import DetectionsSection, Head
from trtbuild.errors import ConfigError, listed, suggest
from trtbuild.profiles import match_name
from trtbuild.text import dims

Shape = Sequence[object]
Shapes = Mapping[str, Shape | None]
_KEY = ("postprocess", "detections")


@dataclass(frozen=True)
class Form:
    """`scoring` says how the numbers after the box become each class's score."""

    expected: str
    box_format: Literal["xyxy", "yxyx", "cxcywh"]
    normalized: bool
    scoring: Literal["plain", "objectness", "softmax", "sigmoid", "chosen"]
    needs_nms: bool
    boxes_last: bool = False


_FORMS: dict[Head, Form] = {
    "yolov5": Form("one of [batch, boxes, 5 + classes]", "cxcywh", False, "objectness", True),
    "yolov8": Form("one of [batch, 4 + classes, boxes]", "cxcywh", False, "plain", True, boxes_last=True),
    "yolov10": Form("one of [batch, boxes, 6]", "xyxy", False, "chosen", False),
    "detr": Form("[batch, boxes, 4] and [batch, boxes, classes + 1]", "cxcywh", True, "softmax", False),
    "rtdetr": Form(
        "[batch, boxes, 4] and [batch, boxes, classes], or both in one", "cxcywh", True, "sigmoid", False
    ),
    "boxes_scores": Form("[batch, boxes, 4] and [batch, boxes, classes]", "xyxy", False, "plain", True),
}


def form_of(asked: DetectionsSection, is_one_output: bool) -> Form:
    """Ultralytics' RT-DETR has one output, whose scores have been through their sigmoid."""
    form = _FORMS[asked.head]
    return replace(
        form,
        box_format=asked.box_format or form.box_format,
        normalized=form.normalized if asked.normalized is None else asked.normalized,
        scoring="plain" if is_one_output and form.scoring == "sigmoid" else form.scoring,
    )


def find_outputs(asked: DetectionsSection, outputs: Shapes) -> tuple[str, str]:
    """The output that has the boxes, and the one that has the scores."""
    form = _FORMS[asked.head]
    named = {key: _named(getattr(asked, key), key, outputs) for key in ("boxes", "scores")}
    tables = {name: shape for name, shape in outputs.items() if shape is not None and len(shape) == 3}
    found: list[tuple[str, str]] = []
    if not asked.head.startswith("yolo"):
        found = _pairs(outputs)
    if not found and asked.head not in ("detr", "boxes_scores"):
        least = 5 if form.scoring in ("plain", "sigmoid") else 6
        widths = {name: shape[1 if form.boxes_last else 2] for name, shape in tables.items()}
        found = [(name, name) for name, width in widths.items() if isinstance(width, int) and width >= least]
    found = [(a, b) for a, b in found if named["boxes"] in (None, a) and named["scores"] in (None, b)]
    if len(found) > 1:
        found = [pair for pair in found if re.search("box", pair[0], re.IGNORECASE)] or found
    if len(found) == 1:
        return found[0]
    have = ", ".join(f"'{name}' {dims(shape)}" for name, shape in outputs.items())
    if found:
        raise ConfigError(
            f"Several outputs could hold the boxes and scores: {have}.",
            "Name them with `boxes` and `scores` under postprocess.detections.",
            key=_KEY,
        )
    raise ConfigError(
        f"The head {asked.head} needs outputs of this form: {form.expected}. The model has {have}.",
        f"Choose among the heads {listed(_FORMS)}, or end the model elsewhere with model.outputs.",
        key=(*_KEY, "head"),
    )


def _named(name: str | None, key: str, outputs: Shapes) -> str | None:
    if name is not None and not match_name(name, outputs):
        raise ConfigError(
            f"The model has no output named '{name}'.", suggest(name, outputs), key=(*_KEY, key)
        )
    return name and match_name(name, outputs)


def _pairs(outputs: Shapes) -> list[tuple[str, str]]:
    """Boxes may have an axis of 1 before their four numbers, as TensorFlow's NMS takes them."""
    shapes = {name: list(shape) for name, shape in outputs.items() if shape is not None}
    boxes = [name for name, shape in shapes.items() if shape[2:] in ([4], [1, 4])]
    return [
        (one, other)
        for one in boxes
        for other, shape in shapes.items()
        if other != one and len(shape) == 3 and shape[1] == shapes[one][1] and isinstance(shape[2], int)
    ]


def recognized(outputs: Mapping[str, Sequence[int]], sides: tuple[int, int], is_joined: bool) -> Head | None:
    """From the outputs' shapes for a picture of these sides. `is_joined`: a Concat makes the first output."""
    if pairs := _pairs(outputs):
        names = " ".join(pairs[0]).lower()
        if "logit" not in names:
            return "boxes_scores" if len(outputs) == 2 else None
        return "detr" if outputs[pairs[0][1]][1] <= 100 else "rtdetr"
    shape = next(iter(outputs.values()))
    if len(shape) != 3:
        return None
    cells = [(sides[0] // stride) * (sides[1] // stride) for stride in (4, 8, 16, 32, 64)]
    grids = {sum(cells[first:last]) for first in range(3) for last in (4, 5)}
    if shape[1] > 4 and shape[2] in grids:
        return "yolov8"
    if shape[2] > 5 and (shape[1] in grids or shape[1] / 3 in grids):
        return "yolov5"
    if shape[2] == 6 and shape[1] <= 1000 and is_joined:
        return "yolov10"
    if is_joined and min(shape[1:]) > 4 and shape[1] != shape[2]:
        return "yolov8" if shape[1] < shape[2] else "yolov5"
    return None
