"""Which inputs to verify on: each profile's corners, other valid sizes, and the user's own samples."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from trtbuild import shapes
from trtbuild.config import Config
from trtbuild.graph import Model, Tensor, reads
from trtbuild.profiles import CORNERS, Point, Profile, Shape
from trtbuild.verify import data
from trtbuild.verify.runtime import Feed
from trtbuild.verify.samples import random_feed

_RUNTIME_OVERHEAD = 3  # scratch buffers, and the reference running beside the result
_COMPARISON_BYTES = 48  # for each output element: both sides in float64, and their differences


@dataclass(frozen=True)
class Case:
    label: str
    feed: Feed
    stretched: bool = False  # a real sample, repeated or cropped to a size that it did not have


class Plan:
    def __init__(
        self, model: Model, config: Config, profiles: Sequence[Profile], accepted: shapes.Accepted
    ) -> None:
        self.model, self.config, self.accepted = model, config, accepted
        self.samples = data.open_samples(config.data, model, profiles)
        self.held_out = data.split(len(self.samples))[1] if self.samples else []
        self.warnings: list[str] = []
        self.points: dict[str, Point] = {}
        for index, profile in enumerate(profiles):
            drawn = accepted.draw(index, config.verify.extra_sizes, config.data.seed)
            for point in (*(profile.at(corner) for corner in CORNERS), *drawn):
                self.add(point, profile)

    def add(self, point: Point, profile: Profile) -> None:
        fitting = self._within_memory(point, profile)
        if fitting != point:
            instead = f"so {fitting} stands in for it" if fitting else "so it is left out"
            self.warnings.append(f"Verifying {point} would take more than limits.verify_memory, {instead}.")
        if fitting:
            self.points[str(fitting)] = fitting

    def __len__(self) -> int:
        return len(self.points) + len(self.held_out)

    def __iter__(self) -> Iterator[Case]:
        for seed, (label, point) in enumerate(self.points.items()):
            feed = random_feed(self.model, point, self.config.data, seed)
            if self.samples:
                sample = self.samples[self.held_out[seed % len(self.held_out)]]
                feed |= {
                    name: data.fitted(sample[name], point.shapes[name])
                    for name in feed.keys() - point.values.keys()
                }
            yield Case(label, feed, stretched=bool(self.samples))
        for index in self.held_out:
            assert self.samples
            yield Case(self.samples.name(index), self.samples[index])

    def _within_memory(self, point: Point, profile: Profile) -> Point | None:
        least = profile.at("min")
        candidate: Point | None = point
        share = 1.0
        while candidate and _memory_needed(self.model, candidate) > self.config.limits.verify_memory:
            if candidate == least:
                return None
            share *= 0.8
            between = Point(
                _between(least.shapes, point.shapes, share), _between(least.values, point.values, share)
            )
            candidate = least if between == least else self.accepted.round_down(between) or least
        return candidate


def dimensions(model: Model, sizes: dict[str, Shape]) -> dict[str, int]:
    """The size that each named input dimension has."""
    pairs = (pair for x in model.graph.inputs for pair in zip(x.shape or (), sizes[x.name], strict=False))
    return {name: size for name, size in pairs if isinstance(name, str)}


def _between(low: dict[str, Shape], high: dict[str, Shape], share: float) -> dict[str, Shape]:
    return {
        name: tuple(a + int((b - a) * share) for a, b in zip(low[name], high[name], strict=True))
        for name in low
    }


def _memory_needed(model: Model, point: Point) -> int:
    """An estimate, from the tensors that are alive at the same time. An unknown size counts as 1."""
    sizes = dimensions(model, point.shapes)
    named = dict(sizes)

    def elements(tensor: Tensor) -> int:
        for dim in tensor.shape or ():
            if isinstance(dim, str) and dim not in sizes:
                sizes[dim] = 1
                with suppress(KeyError, ValueError, ArithmeticError):
                    sizes[dim] = shapes.evaluate(dim, named)
        return math.prod(sizes[dim] if isinstance(dim, str) else dim or 1 for dim in tensor.shape or ())

    graph = model.graph
    last_reader = {tensor: node for node in graph.nodes for tensor in reads(node)}
    alive: dict[Tensor, int] = {}
    now = peak = 0
    for node in graph.nodes:
        for made in node.outputs:
            alive[made] = 4 * elements(made)
            now += alive[made]
        peak = max(peak, now)
        now -= sum(alive.pop(tensor, 0) for tensor in reads(node) if last_reader[tensor] is node)
    held = 16 * sum(map(elements, graph.inputs)) + _COMPARISON_BYTES * sum(map(elements, graph.outputs))
    return _RUNTIME_OVERHEAD * peak + held
