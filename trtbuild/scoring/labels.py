"""`data.labels`: class folders, COCO's JSON, YOLO's text files and mask images."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from trtbuild.config.text import decode
from trtbuild.errors import ConfigError
from trtbuild.graph import Array
from trtbuild.samples.data.files import IMAGE_SUFFIXES, label_files
from trtbuild.scoring.predictions import UNSEEN, Boxes

_KEY = ("data", "labels")
_IGNORED_PIXEL = 255
_FORMS = {
    "top1": "a folder with one subfolder of samples for each class",
    "map": "COCO's JSON, or a folder of YOLO's text files",
    "miou": "a folder of mask images, each named as its sample",
}
Lookup = Callable[[Path], Any]  # a sample's label


def read_labels(path: Path, metric: str, samples: Path, names: Sequence[str]) -> Lookup:
    """`names` are the model's names of its classes, if it has any."""
    files = label_files(path)
    texts, masks = ([f for f in files if f.suffix.lower() in kind] for kind in ({".txt"}, IMAGE_SUFFIXES))
    if metric == "map" and path.is_file():
        return _from_coco(path, samples, names)
    if metric == "map" and texts:
        find = _by_stem(texts, path, samples)
        return lambda sample: _from_yolo(find(sample))
    if metric == "miou" and masks and path != samples:
        find = _by_stem(masks, path, samples)
        return lambda sample: _from_mask(find(sample), sample)
    if metric == "top1" and (classified := [f for f in files if len(f.relative_to(path).parts) > 1]):
        return _from_folders(path, classified, samples, names)
    remedy = f"Give {_FORMS[metric]}." if metric in _FORMS else "Remove the key: this metric needs none."
    raise ConfigError(f"{path} holds no labels for the metric {metric}.", remedy, key=_KEY)


def _missing(sample: Path) -> ConfigError:
    remedy = "Add its label, or take it out of data.path."
    return ConfigError(f"data.labels has nothing for the sample '{sample.name}'.", remedy, key=_KEY)


def _relative(file: Path, root: Path) -> Path:
    return Path(file.name) if file == root else file.relative_to(root)


def _by_stem(files: Iterable[Path], root: Path, samples: Path) -> Callable[[Path], Path | None]:
    """At the same place under the labels' folder as under the samples', or else by its name alone."""
    placed = {_relative(file, root).with_suffix(""): file for file in files}
    named: dict[str, list[Path]] = defaultdict(list)
    for place, file in placed.items():
        named[place.name].append(file)

    def find(sample: Path) -> Path | None:
        alike = named[sample.stem]
        return placed.get(_relative(sample, samples).with_suffix("")) or (
            alike[0] if len(alike) == 1 else None
        )

    return find


def _from_folders(root: Path, files: list[Path], samples: Path, names: Sequence[str]) -> Lookup:
    """By the model's names, else by the folders' numbers, else in the folders' order as ImageFolder does."""
    folders = sorted(each.name for each in root.iterdir() if each.is_dir() and each.name[0] not in "._")
    known = {
        _plain(part): n for n, name in reversed([*enumerate(names)]) for part in (name, *name.split(","))
    }
    if all(_plain(folder) in known for folder in folders):
        numbers = {folder: known[_plain(folder)] for folder in folders}
    else:
        are_numbers = all(folder.isdecimal() for folder in folders)
        numbers = {folder: int(folder) if are_numbers else place for place, folder in enumerate(folders)}
    find = _by_stem(files, root, samples)

    def lookup(sample: Path) -> Array:
        file = sample if sample.is_relative_to(root) else find(sample)
        if file is None or (folder := file.relative_to(root).parts[0]) not in numbers:
            raise _missing(sample)
        return np.array(numbers[folder])

    return lookup


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().replace("_", " ").casefold()


def _from_coco(path: Path, samples: Path, names: Sequence[str]) -> Lookup:
    try:
        document = json.loads(path.read_bytes())
        numbers = _class_numbers(document.get("categories", []), names)
        rows: dict[object, list[list[float]]] = defaultdict(list)
        for entry in document["annotations"]:
            left, top, width, height = map(float, entry["bbox"])
            if not np.isfinite([left, top, width, height]).all():
                raise ValueError(f"the bbox {entry['bbox']} is not finite")
            number = numbers.get(int(entry["category_id"]), int(entry["category_id"]))
            rows[str(entry["image_id"])].append(
                [left, top, left + width, top + height, number, entry.get("iscrowd", 0)]
            )
        images = {Path(image["file_name"].replace("\\", "/")): image for image in document["images"]}
        tables = {name: np.array(rows[str(x["id"])], float).reshape(-1, 6) for name, x in images.items()}
        sizes = {
            name: [float(x.get(side) or 0) for side in ("width", "height")] for name, x in images.items()
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        remedy = "It needs `images` (id, file_name) and `annotations` (image_id, category_id, bbox)."
        raise ConfigError(f"{path} is not in COCO's format: {cause}.", remedy, key=_KEY) from error
    find = _by_stem(images, Path(), samples)

    def lookup(sample: Path) -> Boxes:
        if (name := find(sample)) is None:
            raise _missing(sample)
        size, table = sizes[name], tables[name]
        if not all(size):
            with Image.open(sample) as picture:
                size = list(picture.size)
        return Boxes(table[:, :4] / (size * 2), table[:, 4].astype(int), np.ones(len(table)), table[:, 5] > 0)

    return lookup


def _class_numbers(categories: list[dict[str, Any]], names: Sequence[str]) -> dict[int, int]:
    """By name, else in order if the model has as many. Otherwise an id is the class itself."""
    known = {_plain(name): number for number, name in enumerate(names)}
    if categories and all(_plain(str(each.get("name"))) in known for each in categories):
        return {int(each["id"]): known[_plain(str(each["name"]))] for each in categories}
    ids = sorted(int(each["id"]) for each in categories)
    return {each: place for place, each in enumerate(ids)} if len(ids) == len(names) else {}


def _from_yolo(file: Path | None) -> Boxes:
    """As there, a picture with no file has no object, and an outline stands for its box."""
    rows = []
    for number, line in enumerate(decode(file.read_bytes()).splitlines() if file else (), 1):
        try:
            values = [float(word) for word in line.split()]
            if len(values) in (5, 6):
                centre, half = np.array(values[1:3]), np.array(values[3:5]) / 2
                rows.append([*(centre - half), *(centre + half), values[0]])
            elif values:
                points = np.reshape(values[1:], (-1, 2))
                rows.append([*points.min(0), *points.max(0), values[0]])
            if values and not (values[0].is_integer() and values[0] >= 0 and np.abs(rows[-1][:4]).max() < 2):
                raise ValueError
        except ValueError:
            raise ConfigError(
                f"Line {number} of {file} is not a label in YOLO's format: {line!r:.60}.",
                "Write the class, then the box's centre, width and height as shares of the picture's.",
                key=_KEY,
            ) from None
    table = np.reshape(rows, (-1, 5))
    return Boxes(table[:, :4], table[:, 4].astype(int), np.ones(len(table)))


def _from_mask(file: Path | None, sample: Path) -> Array:
    if file is None:
        raise _missing(sample)
    try:
        with Image.open(file) as mask:
            classes = np.asarray(mask, np.int32)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ConfigError(f"The mask {file} cannot be read: {error}.", "Write it again.", key=_KEY) from error
    if classes.ndim == 3 and (classes[..., :3] != classes[..., :1]).any():
        remedy = "Save it with each pixel's class as its grey level or its place in the palette."
        raise ConfigError(f"The mask {file} is in colour, which names no classes.", remedy, key=_KEY)
    classes = classes[..., 0] if classes.ndim == 3 else classes
    return np.where(classes == _IGNORED_PIXEL, UNSEEN, classes)
