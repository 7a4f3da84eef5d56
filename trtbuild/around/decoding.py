"""`postprocess` in NumPy, which is what the back of a graph is checked against."""

from dataclasses import dataclass

import numpy as np

from trtbuild.around import ends, heads
from trtbuild.around.ends import Back, Front
from trtbuild.around.fitting import Placed, places_in
from trtbuild.config.around import DetectionsSection, PostprocessSection, PreprocessSection
from trtbuild.graph import Array

Feed = dict[str, Array]


@dataclass(frozen=True)
class Decoder:
    """Called with the graph's inputs and the model's own outputs, it gives the graph's outputs."""

    asked: PostprocessSection
    back: Back
    preprocess: PreprocessSection | None
    front: Front | None

    def __call__(self, feed: Feed, outputs: Feed) -> Feed:
        scores = np.asarray(outputs[self.back.scores], np.float32)
        if self.asked.detections:
            return self._detections(self.asked.detections, feed, outputs)
        if self.asked.argmax:
            return {ends.CLASSES: scores.argmax(self.back.class_axis).astype(np.int32)}
        scores = scores.reshape(scores.shape[:2]) if self.back.class_axis == 1 else scores
        best = np.argsort(-scores, -1, kind="stable")[..., : self.asked.top_k]
        return {
            ends.TOP_SCORES: np.take_along_axis(scores, best, -1),
            ends.TOP_CLASSES: best.astype(np.int32),
        }

    def places(self, feed: Feed) -> list[Placed] | None:
        """Down, and across. None if the model takes no picture."""
        if self.back.picture is None:
            return places_in(feed, self.preprocess, self.front)
        return [Placed(n, n, 0, n) for n in ends.sides(feed[self.back.picture].shape, self.back.layout)]

    def has_near_ties(self, outputs: Feed, width: float) -> bool:
        """Whether another rounding of a softmax or a sigmoid could change which boxes come first."""
        if (asked := self.asked.detections) is None:
            return False
        form = heads.form_of(asked, self.back.boxes == self.back.scores)
        if form.scoring not in ("softmax", "sigmoid"):
            return False
        table = self._table(form, outputs)[1]
        scores = np.sort(
            np.concatenate([table.reshape(len(table), -1), np.full((len(table), 1), asked.score)], 1)
        )
        return bool(((np.diff(scores) < width * scores[:, 1:]) & (scores[:, 1:] >= asked.score)).any())

    def _detections(self, asked: DetectionsSection, feed: Feed, outputs: Feed) -> Feed:
        form = heads.form_of(asked, self.back.boxes == self.back.scores)
        boxes, scores, classes = self._candidates(form, outputs)
        places = self.places(feed)
        if form.normalized and places:
            boxes = boxes * np.array([places[1].room, places[0].room] * 2, np.float32)
        count = np.zeros((len(boxes), 1), np.int32)
        found = [np.zeros((len(boxes), asked.max, *x.shape[2:]), x.dtype) for x in (boxes, scores, classes)]
        for row, candidates in enumerate(zip(boxes, scores, classes, strict=True)):
            kept = _kept(*candidates, asked, form.needs_nms)
            count[row] = len(kept)
            for result, values in zip(found, candidates, strict=True):
                result[row, : len(kept)] = values[kept]
            if self.front and places:
                for side, placed in enumerate(places[::-1] * 2):
                    inside = (
                        (found[0][row, : len(kept), side] - placed.offset) * placed.length / placed.resized
                    )
                    found[0][row, : len(kept), side] = inside.clip(0, placed.length)
        return dict(zip(ends.DETECTIONS, (count, *found), strict=True))

    def _candidates(self, form: heads.Form, outputs: Feed) -> tuple[Array, Array, Array]:
        boxes, table = self._table(form, outputs)
        if form.scoring == "chosen":
            return boxes, table[..., 0], table[..., 1].astype(np.int32)
        table = table[..., : self.back.classes]
        return boxes, table.max(-1), table.argmax(-1).astype(np.int32)

    def _table(self, form: heads.Form, outputs: Feed) -> tuple[Array, Array]:
        boxes, table = (np.asarray(outputs[name], np.float32) for name in (self.back.boxes, self.back.scores))
        if self.back.boxes == self.back.scores:
            table = table.transpose(0, 2, 1) if form.boxes_last else table
            boxes, table = table[..., :4], table[..., 4:]
        boxes = boxes.reshape(*table.shape[:2], 4)
        if form.box_format == "cxcywh":
            boxes = np.concatenate(
                [boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1
            )
        boxes = boxes[..., [1, 0, 3, 2]] if form.box_format == "yxyx" else boxes
        if form.scoring == "objectness":
            table = table[..., :1] * table[..., 1:]
        elif form.scoring == "softmax":
            powers = np.exp(table - table.max(-1, keepdims=True))
            table = (powers / powers.sum(-1, keepdims=True))[..., :-1]
        elif form.scoring == "sigmoid":
            table = np.exp(-np.logaddexp(0, -table))
        return boxes, table


def _kept(
    boxes: Array, scores: Array, classes: Array, asked: DetectionsSection, suppresses: bool
) -> list[int]:
    waiting = np.argsort(-scores, kind="stable")
    waiting = waiting[scores[waiting] > np.float32(asked.score)]
    kept: list[int] = []
    while waiting.size and len(kept) < asked.max:
        best, waiting = waiting[0], waiting[1:]
        kept.append(int(best))
        if suppresses:
            too_close = overlaps(boxes[best], boxes[waiting]) > np.float32(asked.iou)
            waiting = waiting[~(too_close & (classes[waiting] == classes[best]))]
    return kept


def overlaps(box: Array, others: Array) -> Array:
    """Intersection over union."""
    common = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(-1)
    with np.errstate(all="ignore"):
        return np.asarray(
            common / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(-1) - common)
        )
