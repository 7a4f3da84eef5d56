"""Caches that the model itself made. Random ones hold values that no real prompt gives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from trtbuild import child
from trtbuild.around.generation import Generator
from trtbuild.config.precision import DataSection
from trtbuild.cpu.runtime import Feed
from trtbuild.errors import ModelError
from trtbuild.graph import Model
from trtbuild.profiles import Point, Profile
from trtbuild.samples.data import fitted
from trtbuild.samples.seeded import random_feed

_LENGTH = 64


@dataclass
class Primer:
    """One prompt is run, and its cache is repeated to each size."""

    model: Model
    profiles: list[Profile]
    data: DataSection
    run: Callable[[Feed], Feed]

    def __post_init__(self) -> None:
        self.generator = Generator.of(self.model)

    def primed(self, feed: Feed) -> Feed:
        if not (self.generator and any(feed[name].size for name in self.generator.caches)):
            return feed
        return feed | {
            name: fitted(x, feed[name].shape).astype(feed[name].dtype) for name, x in self._made.items()
        }

    @cached_property
    def _made(self) -> Feed:
        """Nothing, if the model cannot start from an empty cache."""
        generator = self.generator
        assert generator
        profile = max(self.profiles, key=lambda each: each.shapes[generator.tokens].max[1])
        least, longest = profile.at("min"), profile.shapes[generator.tokens].max[1]
        sizes = {name: list(shape) for name, shape in least.shapes.items()}
        sizes[generator.tokens][1] = max(sizes[generator.tokens][1], min(_LENGTH, longest))
        for name, cache in generator.caches.items():
            sizes[name][cache["axis"]] = 0
        point = Point({name: tuple(shape) for name, shape in sizes.items()}, least.values)
        try:
            outputs = self.run(generator.consistent(random_feed(self.model, point, self.data, 0)))
        except child.ChildError:
            raise
        except ModelError:
            return {}
        return {name: outputs[cache["output"]] for name, cache in generator.caches.items()}
