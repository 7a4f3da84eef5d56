"""The inputs that precision is tuned on, and how a graph is run on them. Held-out samples are never here."""

import itertools
import math
import shutil
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from trtbuild import child, graph, progress, shapes
from trtbuild.config import Config
from trtbuild.cpu import noise, rounding
from trtbuild.cpu.runtime import Feed, LoadError, OnnxRunner
from trtbuild.errors import ConfigError, ModelError
from trtbuild.graph import Model
from trtbuild.profiles import Point, Profile
from trtbuild.samples import coverage, data
from trtbuild.samples.sampling import Sampling

_FIRST_SEED = 1 << 20  # verification counts from 0
_RANDOM_EXAMPLES = 16
_HELD_BYTES = 256 << 20  # of decoded samples, which each trial reads again
_QUICK_ELEMENTS = 1 << 20  # larger corners are run once for their ranges, not in every trial


@dataclass(frozen=True)
class Example:
    name: str
    read: Callable[[], Feed]
    work: float  # of one run, as `verify.cost` counts it
    made_up: bool = False  # if the model refuses it, that is no fault of the user's
    sample: int | None = None  # its number among the user's


@dataclass(frozen=True)
class Examples:
    """Ranges are measured on `typical` and `extreme`. Accuracy is tuned on `typical` and `spare`."""

    typical: list[Example]
    extreme: list[Example]
    spare: list[Example]
    sizes: Sampling


def gather(
    model: Model,
    config: Config,
    profiles: Sequence[Profile],
    accepted: shapes.Accepted,
    runner: "TrialRunner",
) -> Examples:
    corners_only = config.model_copy(update={"verify": config.verify.model_copy(update={"extra_sizes": 0})})
    sizes = Sampling(model, corners_only, profiles, accepted, partial(runner.run_once, model))
    usual = [profile.at("opt") for profile in profiles]
    points = sorted(sizes.points.values(), key=lambda point: point not in usual)
    if (samples := sizes.samples) is None:
        seeds = itertools.count(_FIRST_SEED)

        def drawn(at: Iterable[Point]) -> list[Example]:
            return [
                Example(str(p), partial(sizes.feed, p, next(seeds)), sizes.cost(p.shapes).work, True)
                for p in at
            ]

        quick = points[:1] + [point for point in points[1:] if _elements(point) <= _QUICK_ELEMENTS]
        more = itertools.islice(itertools.cycle(quick), max(0, _RANDOM_EXAMPLES - len(quick)))
        return Examples(
            drawn(quick), drawn(point for point in points if point not in quick), drawn(more), sizes
        )
    # Shuffled, so that the first few stand for all of them.
    indices = np.random.default_rng(config.data.seed).permutation(data.split(len(samples))[0]).tolist()
    read = partial(_without_nan, samples) if config.precision.type in ("int8", "fp8") else samples.__getitem__
    first = read(indices[0])
    own = {name: array.shape for name, array in first.items()}
    if len(indices) * sum(array.nbytes for array in first.values()) < _HELD_BYTES:
        read = cache(read)
    real = [
        Example(samples.name(index), partial(read, index), sizes.cost(own).work, sample=index)
        for index in indices
    ]
    others = [point for point in points if point.shapes != own]
    stretched = [
        Example(str(p), partial(_stretched, real[0], p, sizes), sizes.cost(p.shapes).work, True)
        for p in others
    ]
    return Examples(real, stretched, [], sizes)


def steered(examples: Examples, constant: Iterable[str], work: Path) -> list[Example]:
    """Without the user's samples, those that reach other branches, dead outputs and larger integers."""
    if examples.sizes.samples or not examples.sizes.points:
        return []
    usual = (example.read() for example in (*examples.typical, *examples.extreme))
    found = coverage.explore(examples.sizes, usual, constant, work).samples
    sizes = [{name: array.shape for name, array in sample.feed.items()} for sample in found]
    return [
        Example(sample.label, partial(dict, sample.feed), examples.sizes.cost(size).work, True)
        for sample, size in zip(found, sizes, strict=True)
        if not sample.extreme
    ]


def _elements(point: Point) -> int:
    return sum(map(math.prod, point.shapes.values()))


def _without_nan(samples: data.Samples, index: int) -> Feed:
    feed = samples[index]
    for name, array in feed.items():
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise ConfigError(
                f"The sample '{samples.name(index)}' holds NaN in '{name}', which cannot be quantized.",
                "Correct or remove the sample, or use precision: fp16.",
                key=("data", "path"),
            )
    return feed


def _stretched(example: Example, point: Point, sizes: Sampling) -> Feed:
    """A sum over a picture grows with the picture, so real values are repeated to the profile's sizes."""
    sample = example.read()
    feed = {
        name: np.reshape(np.array(point.values[name], array.dtype), point.shapes[name])
        if name in point.values
        else data.fitted(array, point.shapes[name])
        for name, array in sample.items()
    }
    return sizes.primed(feed, sample)


@dataclass(frozen=True)
class TrialRunner:
    work: Path
    timeout: float

    def run_once(self, model: Model, feed: Feed) -> Feed:
        """This may be called in the midst of a trial."""
        aside = TrialRunner(self.work / "once", self.timeout)
        ((_, outputs),) = aside.run(graph.clone(model), [Example("a random prompt", partial(dict, feed), 0)])
        return outputs

    def run(
        self, model: Model, examples: Sequence[Example], title: str = ""
    ) -> Generator[tuple[Example, Feed], None, None]:
        """The outputs on each example that runs, with real rounding. `model` is used up."""
        folder = self.work / "trial"
        folder.mkdir(parents=True, exist_ok=True)
        noise.fix_noise(model)
        rounding.make_twin(model)
        graph.save(model, folder / "model.onnx")
        try:
            with OnnxRunner(folder / "model.onnx", self.timeout) as runner:
                for done, example in enumerate(examples):
                    if title:
                        progress.step(title, done, len(examples))
                    if (outputs := _outputs(runner, example)) is not None:
                        yield example, outputs
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _outputs(runner: OnnxRunner, example: Example) -> Feed | None:
    feed = example.read()
    try:
        return runner(feed)
    except (LoadError, child.ChildError):
        raise
    except ModelError as error:
        if example.made_up:
            return None
        raise ModelError(
            f"The model does not run on the sample '{example.name}'. {error.message}",
            "Check that its sizes are among those that run, and that its indices are in range.",
        ) from error
