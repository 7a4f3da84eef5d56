"""One sample's outputs as JSON, as a line of text, and drawn on its picture."""

import itertools
import re
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trtbuild.around import ends
from trtbuild.around.class_names import class_names
from trtbuild.around.fitting import Placed, places_in
from trtbuild.config import Config
from trtbuild.cpu.runtime import Feed
from trtbuild.graph import Array, Model
from trtbuild.outcome import Json
from trtbuild.profiles import spell
from trtbuild.samples.data.files import IMAGE_SUFFIXES
from trtbuild.samples.data.samples import SampleLocation
from trtbuild.scoring import drawing, predictions

_MOST_VALUES = 4096  # more go to a file of their own
_BEST = 5


class Presenter:
    def __init__(self, asked: Config, model: Model, out: Path) -> None:
        self.asked, self.out, self.names = asked, out, class_names(model)
        self.front, self.back = ends.front_of(model), ends.back_of(model)
        self.lines: list[str] = []
        self.warnings: list[str] = []

    def present(self, entry: SampleLocation, feed: Feed, outputs: Feed) -> list[Json]:
        pictures = [file for file in entry.files if file.suffix.lower() in IMAGE_SUFFIXES]
        is_raw = not self.front and (self.asked.data.mean, self.asked.data.scale) == ([0.0], [1.0])
        if pictures and is_raw and not self.warnings:
            self.warnings.append("The config does not say how pixels are scaled, so the model got 0 to 255.")
        if not (self.back or (pictures and self._scores(outputs) is not None)):
            return [{"input": entry.name, "outputs": self._raw(entry.name, outputs)}]
        rows = len(pictures) or len(next(iter(outputs.values())))
        return [
            self._row(row, pictures[row] if pictures else None, entry.name, feed, outputs)
            for row in range(rows)
        ]

    def _scores(self, outputs: Feed) -> Array | None:
        """Of a classifier that has no `postprocess`, but names its classes."""
        first, *others = outputs.values()
        return first if not others and first.ndim == 2 and first.shape[1] == len(self.names) else None

    def _places(self, feed: Feed) -> list[Placed] | None:
        if self.back and self.back.picture:
            return [Placed(n, n, 0, n) for n in ends.sides(feed[self.back.picture].shape, self.back.layout)]
        return places_in(feed, self.asked.preprocess, self.front)

    def _row(self, row: int, file: Path | None, name: str, feed: Feed, outputs: Feed) -> Json:
        picture, places = None, self._places(feed)
        if file:
            with Image.open(file) as opened:
                picture, name = ImageOps.exif_transpose(opened).convert("RGB"), file.name
        result: Json = {"input": str(file or name)}
        if ends.DETECTIONS[0] in outputs:
            boxes = predictions.boxes_in(outputs, places)[row]
            size = picture.size if picture else (places[1].length, places[0].length) if places else (1, 1)
            result["detections"] = [
                {"box": np.round(corners * (size * 2), 2).tolist(), **self._class(number, score)}
                for corners, number, score in zip(boxes.corners, boxes.classes, boxes.scores, strict=True)
            ]
            found = Counter(each["label"] for each in result["detections"]).most_common()
            line = ", ".join(f"{count} {label}" for label, count in found) or "nothing"
            picture = picture and drawing.with_boxes(picture, boxes, self.names)
        elif ends.CLASSES in outputs and (classes := outputs[ends.CLASSES][row]).ndim == 2:
            classes = predictions.over_the_frame(classes, places)
            numbers, cells = np.unique(classes[classes != predictions.UNSEEN], return_counts=True)
            result["shares"] = [
                self._class(n, c / cells.sum(), "share") for n, c in zip(numbers, cells, strict=True)
            ]
            line = ", ".join(f"{each['label']} {each['share']:.0%}" for each in result["shares"])
            picture = picture and drawing.with_map(picture, classes)
        else:
            result["classes"] = best = self._best(row, outputs)
            texts = [(x["class"], x["label"] + (f" {x['score']:.2f}" if "score" in x else "")) for x in best]
            line, picture = texts[0][1], picture and drawing.with_lines(picture, texts[:_BEST])
        if picture:
            picture.save(drawn := self._unused(name, ".png"))
            result["picture"] = drawn.name
        self.lines.append(f"{name}: {line}")
        return result

    def _best(self, row: int, outputs: Feed) -> list[Json]:
        if ends.CLASSES in outputs:
            return [self._class(number) for number in outputs[ends.CLASSES][row].flat]
        if (scores := self._scores(outputs)) is not None:
            return [self._class(n, scores[row, n]) for n in np.argsort(-scores[row], kind="stable")[:_BEST]]
        pairs = zip(outputs[ends.TOP_CLASSES][row].flat, outputs[ends.TOP_SCORES][row].flat, strict=True)
        return list(itertools.starmap(self._class, pairs))

    def _class(self, number: int, value: float | None = None, key: str = "score") -> Json:
        entry: Json = {"class": int(number), "label": drawing.name_of(int(number), self.names)}
        return entry if value is None else entry | {key: round(float(np.nan_to_num(value)), 6)}

    def _raw(self, name: str, outputs: Feed) -> Json:
        entries: Json = {}
        for output, array in outputs.items():
            entry = entries[output] = {"shape": list(array.shape), "dtype": array.dtype.name}
            if array.size <= _MOST_VALUES and np.isfinite(array).all():
                entry["values"] = array.tolist()
            else:
                np.save(file := self._unused(f"{Path(name).stem}-{output}.npy", ".npy"), array)
                entry["file"] = file.name
        self.lines.append(
            f"{name}: " + ", ".join(f"{key} {spell(array.shape)}" for key, array in outputs.items())
        )
        return entries

    def _unused(self, name: str, suffix: str) -> Path:
        stem = re.sub(r"[^\w.-]", "_", name.removesuffix(Path(name).suffix))[:150]
        options = (self.out / f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))
        return next(path for path in options if not path.exists())
