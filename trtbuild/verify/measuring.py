"""Score the source and the result by `verify.metric`, and draw the samples that changed most."""

import base64
import io
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from trtbuild import folder, progress, records
from trtbuild.config.precision import QUANTIZED
from trtbuild.samples.data.files import IMAGE_SUFFIXES
from trtbuild.samples.sampling import Case
from trtbuild.scoring import drawing, metrics
from trtbuild.scoring.predictions import Boxes
from trtbuild.scoring.scorer import Scorer
from trtbuild.verify.checking import Comparisons

_MOST_PICTURES, _SIDE = 6, 480


@dataclass(frozen=True)
class _Row:
    file: Path | None
    truth: Any
    source: Any
    result: Any


@dataclass(frozen=True)
class Measured:
    record: records.Metric
    sentence: str
    is_met: bool


def measure(check: Comparisons, scorer: Scorer, work: Path) -> Measured | None:
    """None if there is nothing to score, as where the source finds no box."""
    rows = _rows(check, scorer)
    scores = scorer.scores(*([getattr(row, side) for row in rows] for side in ("truth", "source", "result")))
    if math.isnan(scores.source):
        return None
    record: records.Metric = {
        "name": scorer.name,
        "source": scores.source,
        "result": scores.result if math.isfinite(scores.result) else None,
        "max_drop": scorer.max_drop,
        "count": len(rows),
        "labels": "given" if scorer.labels else "source",
    }
    sentence = f"{scorer.metric.title} {scores.result:.4g}"
    if scorer.name == "top1":
        record["interval"] = low, high = metrics.interval(scores.result, sum(row.result.size for row in rows))
        sentence += f" ({low:.3f} to {high:.3f})"
    against = f"where the source has {scores.source:.4g}"
    sentence += f", {against}" if scorer.labels or scorer.metric.is_a_cost else " by the source's predictions"
    _draw(rows, scorer, work)
    return Measured(record, sentence, scores.drop <= scorer.max_drop + 1e-9)


def _rows(check: Comparisons, scorer: Scorer) -> list[_Row]:
    """A quantized graph was fitted to some of the samples, so only the others can score it."""
    plan, rows = check.plan, []
    samples = plan.samples
    numbers = plan.held_out if check.subject.precision in QUANTIZED else range(len(samples or ()))
    cases = (
        ((n, Case(samples.name(n), samples[n])) for n in numbers) if samples else ((None, x) for x in plan)
    )
    for done, (number, case) in enumerate(cases):
        progress.step(f"measuring {scorer.metric.title}", done, len(numbers) or len(plan))
        theirs, ours = check.unpinned(case)
        source = scorer.predict(case.feed, theirs)
        result = scorer.predict(case.feed, ours, check.surroundings.decoded(case.feed, ours))
        files = samples.entries[number].files if samples and number is not None else ()
        truths = scorer.truths(number, source)
        count = len(files) if files and files[0].suffix.lower() in IMAGE_SUFFIXES else len(truths)
        pictures = [file if file.suffix.lower() in IMAGE_SUFFIXES else None for file in files] or [None]
        rows += [
            _Row(pictures[min(n, len(pictures) - 1)], truths[n], source[n], result[n]) for n in range(count)
        ]
    return rows


def _change(row: _Row, scorer: Scorer) -> float:
    if not isinstance(row.source, Boxes):
        return 1 - scorer.metric.score([row.source], [row.result])
    agreement = scorer.metric.score([row.source], [row.result])
    return (0 if math.isnan(agreement) else 1 - agreement) + abs(
        float(row.source.scores.sum() - row.result.scores.sum())
    ) / 10


def _draw(rows: list[_Row], scorer: Scorer, work: Path) -> None:
    pictured = [row for row in rows if row.file] if scorer.name in ("top1", "map", "miou") else []
    changes = sorted(((_change(row, scorer), n) for n, row in enumerate(pictured)), key=lambda each: -each[0])
    shown = []
    for _, index in changes[:_MOST_PICTURES]:
        row = pictured[index]
        assert row.file
        with Image.open(row.file) as opened:
            picture = ImageOps.contain(ImageOps.exif_transpose(opened).convert("RGB"), (_SIDE, _SIDE))
        sides = {side: _encoded(_drawn(picture, getattr(row, side), scorer)) for side in ("source", "result")}
        shown.append({"name": row.file.name, **sides})
    if shown:
        (work / folder.PICTURES).write_text(json.dumps(shown), encoding="utf-8")


def _drawn(picture: Image.Image, prediction: Any, scorer: Scorer) -> Image.Image:
    if isinstance(prediction, Boxes):
        return drawing.with_boxes(picture, prediction, scorer.names)
    if prediction.ndim == 2:
        return drawing.with_map(picture, prediction)
    number = int(prediction.flat[0])
    return drawing.with_lines(picture, [(number, drawing.name_of(number, scorer.names))])


def _encoded(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()
