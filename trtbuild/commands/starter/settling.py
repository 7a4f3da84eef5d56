"""From the sizes that are wished for to the nearest profile that runs and that the parser takes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trtbuild import engine, graph, progress, shapes
from trtbuild.commands.inspection.opening import Opened
from trtbuild.commands.starter.first_sizes import Wished
from trtbuild.config.profiles import InputProfile
from trtbuild.cpu.runtime import LoadError, OnnxRunner
from trtbuild.errors import ConfigError, Error, ModelError
from trtbuild.graph import Array
from trtbuild.passes import driver
from trtbuild.profiles import CORNERS, Profile, Range
from trtbuild.samples.seeded import random_feed
from trtbuild.shapes.proof.search import Env

_LARGEST_VALUE = 1 << 16
_BATCH_WEIGHT = 100  # where the batch is tied to another size, it is the other that gives way
_OTHER_SIZES = (224, 64, 32, 16, 8, 512)


@dataclass(frozen=True)
class Settled:
    """`trouble` is why a build with this profile is expected to fail."""

    profile: Profile
    sentences: list[str]
    trouble: str = ""
    fails_to_run: bool = False


def settle(opened: Opened, wished: Wished) -> Settled:
    """The widest of a few profiles that works; or the first, with its trouble, if none does."""
    if not wished.free and not wished.profile.values:
        return check(opened, wished.profile)
    try:
        chooser = _Chooser(opened, wished)
    except (ModelError, ConfigError):  # a pass may refuse so wide a range, and take a usual one
        chooser = _Chooser(opened, wished, rewritten=False)
    widest = check(opened, chooser.profile(*chooser.wishes))
    if not widest.trouble:
        return widest
    for opt in chooser.fixed_sizes():
        fixed = check(opened, chooser.profile(opt, opt, opt))
        if not fixed.trouble:
            between = (check(opened, profile) for profile in chooser.narrower(opt, widest.profile))
            narrowed = next((settled for settled in between if not settled.trouble), fixed)
            return replace(
                narrowed, sentences=[*narrowed.sentences, f"a wider range fails: {widest.trouble}"]
            )
        if not fixed.fails_to_run:
            break
    return widest


class _Chooser:
    """Knows which sizes run in a very wide profile, and picks those nearest to a wish."""

    def __init__(self, opened: Opened, wished: Wished, rewritten: bool = True) -> None:
        self.wished, wide = wished.profile, _widened(wished)
        analysis = _rewrite(opened, wide).analysis if rewritten else _as_it_stands(opened, wide)
        self.accepted = shapes.accepted_by(analysis, [wide])
        self.space = self.accepted.space(wide)
        self.batch = {
            analysis.signature.shapes[name][axis]
            for (name, axis), wish in wished.free.items()
            if wish.is_batch
        }

    @cached_property
    def wishes(self) -> list[Env]:
        return [self.accepted.env(self.wished.at(corner)) for corner in CORNERS]

    def profile(self, low: Env, usual: Env, high: Env) -> Profile:
        ranges = self.space.ranges
        opt = self._nearest(usual, ranges) or usual
        fixed = {name for name in opt if low[name] == high[name] or self._only_broadcasts(name, opt)}
        below = {name: (opt[name] if name in fixed else ranges[name][0], opt[name]) for name in opt}
        above = {name: (opt[name], opt[name] if name in fixed else ranges[name][1]) for name in opt}
        envs = (self._toward(low, below, opt), opt, self._toward(high, above, opt))
        return Profile.between(*(self.accepted.point(env, self.wished) for env in envs))

    def fixed_sizes(self) -> Iterator[Env]:
        opt = self.wishes[1]
        yield opt
        if opt.keys() - self.batch:
            for size in _OTHER_SIZES:
                yield {name: opt[name] if name in self.batch else size for name in opt}

    def narrower(self, opt: Env, failed: Profile) -> Iterator[Profile]:
        """Between one size and the whole wish, each giving up something else."""
        low, _, high = self.wishes
        sides = {name: size for name, size in opt.items() if name not in self.batch}
        one = {name: size for name, size in opt.items() if name in self.batch}
        halves = {name: max(size // 2, min(size, 2)) for name, size in sides.items()}
        tried = [failed]
        for least, most in (
            (low | halves, high),
            (low, high | sides),
            (low | one, high | one),
            (low | sides, high | sides),
        ):
            if (profile := self.profile(least, opt, most)) not in tried:
                tried.append(profile)
                yield profile

    def _toward(self, target: Env, box: dict[str, tuple[int, int]], start: Env) -> Env:
        """Where sizes are tied so tightly that the search gives up, move them from `start` one at a time."""
        if found := self._nearest(target, box):
            return found
        for name in box:
            held = {other: (size, size) for other, size in start.items()}
            start = self._nearest(target, held | {name: box[name]}) or start
        return start

    def _nearest(self, target: Env, box: dict[str, tuple[int, int]]) -> Env | None:
        def cost(name: str, values: Array, _: Env) -> Array:
            # In ratios, and squared, so that sides which are tied together come out square.
            ratios = np.log(np.maximum(values, 0.5) / max(target[name], 0.5))
            return np.asarray(ratios**2 * (_BATCH_WEIGHT if name in self.batch else 1))

        return self.space.nearest(target, box, cost)

    def _only_broadcasts(self, name: str, opt: Env) -> bool:
        """An axis that meets a constant one may be that size or 1, and nobody means the 1."""
        if opt[name] <= 2:
            return False
        low, high = self.space.ranges[name]
        others = ((max(low, 2), opt[name] - 1), (opt[name] + 1, high))
        return all(self._nearest(opt, self.space.ranges | {name: span}) is None for span in others)


def _widened(wished: Wished) -> Profile:
    wide = Profile({})
    for name, span in wished.profile.shapes.items():
        low, high = list(span.min), list(span.max)
        for axis in range(len(low)):
            if wish := wished.free.get((name, axis)):
                low[axis], high[axis] = wish.lowest, max(wish.highest, wish.max)
        wide.shapes[name] = Range(tuple(low), span.opt, tuple(high))
    for name, span in wished.profile.values.items():
        wide.values[name] = Range((1,) * len(span.opt), span.opt, (_LARGEST_VALUE,) * len(span.opt))
    return wide


def _rewrite(opened: Opened, profile: Profile) -> driver.Rewritten:
    entries = {name: InputProfile.model_validate(entry) for name, entry in profile.to_json().items()}
    config = opened.config.model_copy(update={"profiles": [entries]})
    return driver.rewrite(graph.load(opened.onnx), config, opened.backend)


def _as_it_stands(opened: Opened, profile: Profile) -> shapes.Analysis:
    model = graph.load(opened.onnx)
    driver.as_configured(model, opened.config, opened.backend)
    return shapes.infer(model, [profile])


def check(opened: Opened, profile: Profile) -> Settled:
    progress.step(f"trying {profile.at('opt')}")
    try:
        result = _rewrite(opened, profile)
        proof = shapes.prove(result.model, result.analysis, result.profiles, strict=False)
    except (ModelError, ConfigError) as error:
        if error.key[:1] not in ((), ("profiles",)):
            raise
        return Settled(profile, [], error.message)
    settled = Settled(proof.profiles[0], proof.outcome.details["sentences"])
    # Where the proof has a gap, trying is the next best thing.
    files = [] if proof.outcome.details["proved"] else graph.save(result.model, opened.work / "trial.onnx")
    loads = True
    try:
        if files and (failure := _trial_run(opened, result.model, files[0], settled.profile)):
            return replace(settled, trouble=failure, fails_to_run=True)
    except LoadError:
        loads = False
    for node, refusal in opened.backend.refusals(result.model, result.analysis, proof.profiles).items():
        # A standard node that neither runtime takes is more likely a wrong size than a missing operator.
        trouble = f"TensorRT refuses {node.label}: {refusal.reason}"
        return replace(settled, trouble=trouble, fails_to_run=not loads and not node.domain)
    return replace(settled, trouble=_trial_build(opened, files, settled.profile)) if files else settled


def _trial_build(opened: Opened, files: list[Path], profile: Profile) -> str:
    """Only where that takes seconds: classic TensorRT takes minutes, and a huge model much memory."""
    backend = opened.backend
    if not backend.target.builds_without_gpu or not backend.can_start or len(files) > 1:
        return ""
    settings = opened.config.engine.model_copy(update={"bisect_time": 0})
    try:
        engine.build(files[0], [profile], settings, backend, opened.work / "trial.engine", opened.work)
    except (ModelError, ConfigError) as error:
        return error.details[0] if error.details else error.message
    return ""


def _trial_run(opened: Opened, model: graph.Model, path: Path, profile: Profile) -> str:
    with OnnxRunner(path, opened.config.limits.run_time) as run:
        for point in {str(point): point for point in map(profile.at, CORNERS)}.values():
            try:
                run(random_feed(model, point, opened.config.data, 0))
            except LoadError:
                raise
            except Error as error:
                return f"at {point}, {error.message}"
    return ""
