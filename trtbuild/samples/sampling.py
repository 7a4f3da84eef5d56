"""Which inputs to verify on: each profile's corners, other valid sizes, and the user's own samples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from trtbuild import shapes
from trtbuild.config import Config
from trtbuild.cpu import cost
from trtbuild.cpu.runtime import Feed
from trtbuild.graph import Model
from trtbuild.outcome import Unchecked
from trtbuild.profiles import CORNERS, Point, Profile, Shape
from trtbuild.samples import contents, data
from trtbuild.samples.priming import Primer
from trtbuild.samples.seeded import random_feed
from trtbuild.shapes.caches import caches_of

LIGHT_WORK = 0.05
_FEWEST_SAMPLES = 4


@dataclass(frozen=True)
class Case:
    label: str
    feed: Feed
    stretched: bool = False  # a real sample, repeated or cropped to a size that it did not have


class Sampling:
    def __init__(
        self,
        model: Model,
        config: Config,
        profiles: Sequence[Profile],
        accepted: shapes.Accepted,
        run: Callable[[Feed], Feed] | None = None,
    ) -> None:
        """`run` runs the model, to fill a decoder's caches."""
        self._primer = Primer(model, list(profiles), config.data, run) if run else None
        self._caches = caches_of(model)
        self.model, self.config, self.profiles, self.accepted = model, config, profiles, accepted
        self.samples = data.open_samples(config.data, model, profiles, config.preprocess)
        self.held_out = data.split(len(self.samples))[1] if self.samples else []
        self.left_out: dict[Unchecked, None] = {}
        self.points: dict[str, Point] = {}
        self.apart: list[Point] = []  # sizes that differ where the source may need them equal
        self._costs: dict[str, cost.Cost] = {}
        limit = config.limits.verify_memory  # however heavy the weights, some sizes must be left to verify
        self._room = max(limit - cost.held_at_any_size(model), limit // 4)
        for index, profile in enumerate(profiles):
            drawn = accepted.draw(index, config.verify.extra_sizes, config.data.seed)
            alike = [self._alike(point, profile) for point in drawn]
            self.apart += [point for point in drawn if point not in alike and self.fits(point.shapes)]
            for point in (*(profile.at(corner) for corner in CORNERS), *alike):
                self.add(point, profile)

    def _alike(self, point: Point, profile: Profile) -> Point:
        """Axes of different inputs that the profile ranges alike may count one thing, as boxes and their
        indices do. A framework can insist on that where the graph would broadcast, or not notice.
        """
        env = self.accepted.env(point)
        groups: dict[tuple[int, ...], dict[str, str]] = {}  # an input's first axis of each range
        for name, (tensor, _), span, index in self.accepted.signature.spans(profile):
            groups.setdefault(tuple(span.at(each)[index] for each in CORNERS), {}).setdefault(tensor, name)
        for group in groups.values():
            equal = env | dict.fromkeys(group.values(), max(env[name] for name in group.values()))
            if equal != env and self.accepted.failure(self.accepted.point(equal, profile)) is None:
                env = equal
        return self.accepted.point(env, profile)

    def add(self, point: Point, profile: Profile) -> None:
        fitting = self._within_memory(point, profile)
        if fitting != point:
            instead = f"so {fitting} stands in for it" if fitting else "so it is left out"
            self._leave_out(f"the size {point}", instead)
        if fitting:
            self.points[str(fitting)] = fitting

    def _leave_out(self, what: str, instead: str) -> None:
        self.left_out[Unchecked(what, f"it would take more than limits.verify_memory, {instead}")] = None

    def cost(self, sizes: dict[str, Shape]) -> cost.Cost:
        if (key := str(sizes)) not in self._costs:
            self._costs[key] = cost.of_running(self.model, sizes)
        return self._costs[key]

    def fits(self, sizes: dict[str, Shape]) -> bool:
        return self.cost(sizes).memory <= self._room

    @property
    def usual(self) -> Point:
        """The first opt if it is quick to run, and otherwise the quickest size."""
        opt = self.profiles[0].at("opt")
        if not self.points or (str(opt) in self.points and self.cost(opt.shapes).work <= LIGHT_WORK):
            return opt
        return min(self.points.values(), key=lambda point: self.cost(point.shapes).work)

    @property
    def _repeats(self) -> int:
        """It takes two samples of one size to see an output vary, and a few to see a scale."""
        if self.samples or not self.points:
            return 0
        is_light = self.cost(self.usual.shapes).work <= LIGHT_WORK
        return max(1, _FEWEST_SAMPLES - len(self.points)) if is_light else 1

    def __len__(self) -> int:
        return len(self.points) + self._repeats + len(self.held_out)

    def __iter__(self) -> Iterator[Case]:
        for seed, (label, point) in enumerate(self.points.items()):
            yield Case(label, self.feed(point, seed), stretched=bool(self.samples))
        for repeat in range(self._repeats):
            yield Case(f"{self.usual}, sample {repeat + 2}", self.feed(self.usual, len(self.points) + repeat))
        for index in self.held_out:
            assert self.samples
            sample, name = self.samples[index], self.samples.name(index)
            if self.fits({key: array.shape for key, array in sample.items()}):
                yield Case(name, sample)
            else:
                self._leave_out(f"the sample '{name}'", "so it is left out")

    def feed(self, point: Point, seed: int) -> Feed:
        feed = random_feed(self.model, point, self.config.data, seed)
        if not self.samples:
            return self.primed(feed)
        sample = self.samples[self.held_out[seed % len(self.held_out)]]
        needs = contents.noted(self.model)
        feed |= {
            name: data.fitted(sample[name], point.shapes[name])
            for name in feed
            if name not in point.values
            and sample[name].size
            and _can_be_fitted(needs.get(name), sample, name, point)
        }
        return self.primed(feed, sample)

    def primed(self, feed: Feed, sample: Feed | None = None) -> Feed:
        """With caches that the model made, unless `feed` has those of `sample`."""
        has_its_own = sample is not None and all(sample[name].size for name in self._caches)
        return self._primer.primed(feed) if self._primer and not has_its_own else feed

    def _within_memory(self, point: Point, profile: Profile) -> Point | None:
        least = profile.at("min")
        candidate: Point | None = point
        share = 1.0
        while candidate and not self.fits(candidate.shapes):
            if candidate == least:
                return None
            share *= 0.8
            between = Point(
                _between(least.shapes, point.shapes, share), _between(least.values, point.values, share)
            )
            candidate = least if between == least else self.accepted.round_down(between) or least
        return candidate


def _can_be_fitted(needs: contents.Contents | None, sample: Feed, name: str, point: Point) -> bool:
    """Repeating or cropping breaks an order, and leaves indices beyond a table that became shorter."""
    if needs is None or (needs.kind in (contents.Kind.CLASSES, contents.Kind.ROWS) and not needs.places):
        return True
    related = [name, *(tensor for tensor, _, _ in needs.places.values())]
    rest = slice(-2, None) if needs.kind.is_of_matrices else slice(None)
    return all(x not in point.values and sample[x].shape[rest] == point.shapes[x][rest] for x in related)


def _between(low: dict[str, Shape], high: dict[str, Shape], share: float) -> dict[str, Shape]:
    return {
        name: tuple(a + int((b - a) * share) for a, b in zip(low[name], high[name], strict=True))
        for name in low
    }
