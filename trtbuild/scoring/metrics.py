"""Each metric scores predictions against truths, which are labels or else the source's own predictions."""

import contextlib
import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtbuild.graph import Array
from trtbuild.scoring.predictions import UNSEEN, Boxes, stretched

_SIDE = 1000  # of the square that boxes are scored in
_Z = 1.96  # 95%


@dataclass(frozen=True)
class Metric:
    title: str
    score: Callable[[Sequence[Any], Sequence[Any]], float]  # NaN if there is nothing to score
    is_a_cost: bool = False

    def drop(self, source: float, result: float) -> float:
        """For a cost, as a share of the source's."""
        return result / source - 1 if self.is_a_cost else source - result


def top1(truths: Sequence[Array], predictions: Sequence[Array]) -> float:
    hits = np.concatenate([np.ravel(a == b) for a, b in zip(truths, predictions, strict=True)])
    return float(hits.mean()) if hits.size else math.nan


def interval(rate: float, count: int) -> list[float]:
    """Wilson's, in which the true rate lies 95 times in 100."""
    centre, spread = (
        rate + _Z**2 / (2 * count),
        _Z * math.sqrt(rate * (1 - rate) / count + (_Z / count / 2) ** 2),
    )
    return [min(max((centre + side * spread) / (1 + _Z**2 / count), 0.0), 1.0) for side in (-1, 1)]


def mean_iou(truths: Sequence[Array], predictions: Sequence[Array]) -> float:
    """Over the classes that occur on either side."""
    pairs = [(a, stretched(b, a.shape)) for a, b in zip(truths, predictions, strict=True)]
    classes = max(int(each.max(initial=0)) for pair in pairs for each in pair) + 1
    common, total = np.zeros(classes), np.zeros(classes)
    for truth, prediction in pairs:
        seen = (truth != UNSEEN) & (prediction != UNSEEN)
        common += np.bincount(truth[seen & (truth == prediction)], minlength=classes)
        total += np.bincount(truth[seen], minlength=classes) + np.bincount(
            prediction[seen], minlength=classes
        )
    return float(np.mean(common[total > 0] / (total - common)[total > 0])) if total.any() else math.nan


def mean_average_precision(truths: Sequence[Boxes], predictions: Sequence[Boxes]) -> float:
    """COCO's, over the overlaps from 0.5 to 0.95."""
    from pycocotools.cocoeval import COCOeval

    if not any(len(each.classes) for each in truths):
        return math.nan
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_as_coco(truths), _as_coco(predictions), "bbox")
        settings = evaluation.params
        settings.areaRng, settings.areaRngLbl = [[-math.inf, math.inf]], ["all"]
        settings.maxDets = [max(100, *(len(each.classes) for each in predictions))]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return float(precision[precision > -1].mean().round(12)) if (precision > -1).any() else math.nan


def _as_coco(frames: Sequence[Boxes]) -> Any:
    from pycocotools.coco import COCO

    entries: list[dict[str, Any]] = []
    for image, boxes in enumerate(frames):
        for row, (left, top, right, bottom) in enumerate((boxes.corners * _SIDE).tolist()):
            if right > left and bottom > top:  # an empty box does not even match itself
                entry = {"id": len(entries) + 1, "image_id": image, "category_id": int(boxes.classes[row])}
                entry_size = {
                    "bbox": [left, top, right - left, bottom - top],
                    "area": (right - left) * (bottom - top),
                }
                is_crowd = boxes.crowds is not None and bool(boxes.crowds[row])
                entries.append(
                    {**entry, **entry_size, "score": float(boxes.scores[row]), "iscrowd": is_crowd}
                )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(frames))],
        "categories": [{"id": each} for each in {entry["category_id"] for entry in entries}],
        "annotations": entries,
    }
    coco.createIndex()
    return coco


def neighbours_kept(truths: Sequence[Array], predictions: Sequence[Array]) -> float:
    """The share of each sample's nearest others, by the source's embeddings, that are still its nearest."""
    if (count := min(10, len(truths) // 4)) < 1:
        return math.nan
    wanted, found = (_nearest(np.stack(side), count) for side in (truths, predictions))
    return float((wanted[:, :, None] == found[:, None, :]).any(-1).mean())


def _nearest(embeddings: Array, count: int) -> Array:
    units = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-30)
    similar = units @ units.T
    np.fill_diagonal(similar, -np.inf)
    return np.argsort(-similar, axis=1, kind="stable")[:, :count]


def perplexity(_: Sequence[Array], surprises: Sequence[Array]) -> float:
    every = np.concatenate(surprises)
    return float(np.exp(min(every.mean(), 700))) if every.size else math.nan


METRICS = {
    "top1": Metric("top-1", top1),
    "map": Metric("mAP", mean_average_precision),
    "miou": Metric("mIoU", mean_iou),
    "retrieval": Metric("recall of the nearest samples", neighbours_kept),
    "perplexity": Metric("perplexity", perplexity, is_a_cost=True),
}
