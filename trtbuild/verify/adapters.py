"""Let a source answer for inputs that only the corrected graph can take."""

from dataclasses import dataclass

import numpy as np

from trtbuild.cpu.runtime import Feed, Runner
from trtbuild.errors import CheckError
from trtbuild.graph import Array, DType, Model
from trtbuild.profiles import Point
from trtbuild.records import Bounded, Notes
from trtbuild.shapes import Accepted
from trtbuild.shapes.padding import Cells


@dataclass(frozen=True)
class Retyped:
    """Gives the source its inputs in its own types."""

    source: Runner
    types: dict[str, DType | None]

    def __call__(self, feed: Feed) -> Feed:
        return self.source({name: np.asarray(array, self.types.get(name)) for name, array in feed.items()})


@dataclass(frozen=True)
class InBatches:
    """Runs a source of a fixed batch `size` on any batch, a few samples at a time."""

    source: Runner
    size: int
    inputs: dict[str, int]  # the batch axis of each input that has one
    outputs: dict[str, int]  # likewise; an output that is not here must not depend on the sample

    def __call__(self, feed: Feed) -> Feed:
        count = next(feed[name].shape[axis] for name, axis in self.inputs.items())
        runs = []
        for start in range(0, count, self.size):
            rows = np.arange(start, start + self.size) % count
            runs.append(
                self.source(feed | {n: np.take(feed[n], rows, axis) for n, axis in self.inputs.items()})
            )
        return {name: self._joined(name, [run[name] for run in runs], count) for name in runs[0]}

    def _joined(self, name: str, parts: list[Array], count: int) -> Array:
        axis = self.outputs.get(name)
        if axis is not None and axis < parts[0].ndim:
            kept = np.arange(parts[0].shape[axis] * count // self.size)
            return np.asarray(np.take(np.concatenate(parts, axis), kept, axis))
        if not all(np.array_equal(part, parts[0]) for part in parts):
            raise CheckError(
                f"The output '{name}' differs from sample to sample, but has no batch axis.",
                f"The model's batch cannot be freed: keep it at {self.size} in the profile.",
            )
        return parts[0]


@dataclass(frozen=True)
class Counted:
    """Gives a source's outputs the fixed sizes and the counts that the final graph has."""

    source: Runner
    bounded: Bounded
    rooms: dict[str, list[int]]
    new_axes: list[str]

    @classmethod
    def like(cls, source: Runner, notes: Notes, final: Model) -> "Counted":
        bounded = notes.get("bounded") or Bounded(outputs={}, limits={})
        shapes = {y.name: list(y.shape or ()) for y in final.graph.outputs}
        rooms = {
            y: [int(shapes[y][axis] or 0) for axis in each["axes"]] for y, each in bounded["outputs"].items()
        }
        return cls(source, bounded, rooms, notes["batch"].get("new_axes", []) if "batch" in notes else [])

    def __call__(self, feed: Feed) -> Feed:
        outputs = dict(self.source(feed))
        marks = [each["count"] for each in self.bounded["outputs"].values()] + [self.bounded.get("flag")]
        if not outputs.keys().isdisjoint(marks):  # the graph of a stopped build has them already
            return outputs
        outputs |= {name: outputs[name][None] for name in self.new_axes if name in outputs}
        for name, counted in self.bounded["outputs"].items():
            array = outputs[name]
            outputs[counted["count"]] = np.array([array.shape[axis] for axis in counted["axes"]], np.int32)
            for axis, room in zip(counted["axes"], self.rooms[name], strict=True):
                array = array.take(range(min(room, array.shape[axis])), axis)
                array = np.pad(
                    array, [(0, (room - size) * (n == axis)) for n, size in enumerate(array.shape)]
                )
            outputs[name] = array
        return outputs | ({self.bounded["flag"]: np.zeros(1, np.int32)} if "flag" in self.bounded else {})


def padded(feed: Feed, unpadded: Accepted) -> Feed:
    """The inputs, with zeros added up to the next size that the graph ran on before it was padded."""
    valid = unpadded.round_up(Point({name: array.shape for name, array in feed.items()}))
    return feed if valid is None else padded_to(feed, valid)


def padded_to(feed: Feed, valid: Point) -> Feed:
    return {
        name: np.pad(
            array, [(0, new - old) for new, old in zip(valid.shapes[name], array.shape, strict=True)]
        )
        if valid.shapes[name] != array.shape
        else array
        for name, array in feed.items()
    }


def real_cells(outputs: Feed, notes: Notes, real: Feed, padded_feed: Feed) -> Feed:
    """The outputs for `padded_feed`, with the cells of the padding taken out of those that list grids."""
    if not (lists := {name: Cells.from_json(each) for name, each in notes.get("pad_cells", {}).items()}):
        return outputs
    accepted = Accepted.from_json(notes["pad"])
    sizes = [accepted.env(Point({name: x.shape for name, x in feed.items()})) for feed in (real, padded_feed)]
    return {
        name: array.take(lists[name].kept(*sizes), lists[name].axis) if name in lists else array
        for name, array in outputs.items()
    }


def cropped(expected: Feed, like: Feed) -> Feed:
    return {
        name: array[tuple(slice(size) for size in like[name].shape)] if name in like and array.ndim else array
        for name, array in expected.items()
    }
