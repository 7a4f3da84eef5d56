"""Run the samples on the reference and on the result, and keep what differs and what could not be told."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from trtbuild import child, graph, shapes
from trtbuild.around.counts import reached
from trtbuild.compare import ranking
from trtbuild.compare.choices import Choices
from trtbuild.compare.comparison import Comparison, Tolerance
from trtbuild.config.schema import VerifySection
from trtbuild.cpu import determinism
from trtbuild.cpu.runtime import Feed, LoadError, Mode, Runner
from trtbuild.errors import ModelError
from trtbuild.files import new_folder
from trtbuild.outcome import Unchecked
from trtbuild.samples.coverage import Variation
from trtbuild.samples.sampling import Case, Sampling
from trtbuild.samples.steering import LARGE_INTEGER, Steered, Steering
from trtbuild.scoring.scorer import Scorer
from trtbuild.verify import adapters
from trtbuild.verify.references import Answer, References, honest_runner, shared_noise
from trtbuild.verify.surroundings import Surroundings

# A sample stretched to another size is not the data that reduced precision was tuned for.
_STRETCHED = Tolerance(min_cosine=0.9)
# Far above FP32's noise, and far below what a narrow type is allowed, which would hide a wrong rewrite.
_BEFORE_NARROWING = Tolerance(min_cosine=0.99999, min_top1=0.99, by_default=True, forgive_near_ties=True)
_USUAL_SAMPLES_BEFORE_NARROWING = 4


class NoReferenceError(Exception):
    pass


class RefusedError(ModelError):
    """The source does not run on a sample."""


@dataclass(frozen=True)
class Miss:
    """`feed` and `answer` are the reference's: padded, and not yet cropped."""

    feed: Feed
    answer: Answer
    failure: str | None = None  # why the graph does not run


class Track:
    """One kind of comparison, over all its samples."""

    def __init__(self, tolerance: Tolerance) -> None:
        self.comparison = Comparison(tolerance)
        self.labels: list[str] = []
        self.first_miss: Miss | None = None

    def add(self, expected: Feed, got: Feed, label: str, miss: Miss) -> None:
        self.comparison.add(expected, got, label)
        self.labels.append(label)
        if self.first_miss is None and self.comparison.failures():
            self.first_miss = miss


class Comparisons:
    def __init__(self, surroundings: Surroundings, plan: Sampling, opened: ExitStack, mode: Mode) -> None:
        subject, work, precision = surroundings.subject, surroundings.work, surroundings.subject.precision
        self.subject, self.plan, self.work, self.surroundings = subject, plan, work, surroundings
        self.references = References(surroundings.for_the_source, work, opened, mode)
        self.shared_noise = shared_noise(subject)
        self.unrepeatable = determinism.random_outputs(subject.final.model, self.shared_noise)
        self.scorer = Scorer.of(subject.config, subject.final.model, surroundings.back, plan.samples)
        tolerance = Tolerance.of(subject.config.verify, precision)
        own_limits = Tolerance.of(VerifySection(), precision) != tolerance and tolerance.atol is not None
        if self.scorer and subject.wide:
            tolerance = tolerance.leaving_to_a_metric(subject.config.verify, self.scorer.reads)
        self.tolerance = tolerance
        self.lacks_calibrated_data = subject.is_from_a_cache and not plan.samples
        self.past_a_bound: list[str] = []
        # The usual samples, made-up ones, those that only our own graph answers, and each TopK's scores.
        self.usual, self.steered, self.own, self.ranked = (Track(tolerance) for _ in range(4))
        self.stretched, self.own_stretched = Track(_STRETCHED), Track(_STRETCHED)
        self.wide = Track(tolerance if own_limits else _BEFORE_NARROWING)
        self.in_batches = 0
        self.unchecked: dict[Unchecked, None] = {}
        self.crash: Miss | None = None
        self.variation = Variation(plan)
        pad = self.references.notes.get("pad")
        self.unpadded = shapes.Accepted.from_json(pad) if pad else None
        self._open(opened, "quick" if mode == "quick" else "plain")

    def _open(self, opened: ExitStack, mode: Mode) -> None:
        subject = self.subject

        def runner(path: Path, pinned: bool = False) -> Runner:
            if self.choices:
                self.choices.expose(model := graph.load(path), pinned=pinned)
                path = graph.save(model, new_folder(self.work, "ranked") / path.name)[0]
            return opened.enter_context(honest_runner(subject.config, path, self.work, mode))

        self.choices = Choices.of(subject.final.model, is_narrowed=subject.wide is not None)
        self.rankings = self.choices.rankings
        self.before_narrowing = runner(subject.wide.path) if subject.wide else None
        self.final = self.as_built = runner(subject.final.path, pinned=subject.wide is not None)
        if self.choices and subject.wide and self.scorer:
            self.as_built = runner(subject.final.path)

    def unpinned(self, case: Case) -> tuple[Feed, Feed]:
        """The source's outputs, and those that the final graph gives by its own choices."""
        feed, got = self.surroundings.prepared(case.feed), self.as_built(case.feed)
        source_feed = adapters.padded(feed, self.unpadded) if self.unpadded else feed
        return self._unpadded(self.answer(source_feed, case.label).outputs, feed, source_feed, got), got

    def _unpadded(self, expected: Feed, feed: Feed, source_feed: Feed, got: Feed) -> Feed:
        if all(array.shape == feed[name].shape for name, array in source_feed.items()):
            return expected
        return adapters.cropped(adapters.real_cells(expected, self.references.notes, feed, source_feed), got)

    @property
    def tracks(self) -> list[Track]:
        return [
            self.wide,
            self.usual,
            self.steered,
            self.own,
            self.stretched,
            self.own_stretched,
            self.ranked,
        ]

    @property
    def elementwise_miss(self) -> bool:
        strict = self.tracks if self.tolerance.atol is not None else [self.wide]
        return any(track.comparison.failures() for track in strict)

    def add(self, case: Case) -> None:
        is_unlike_the_data = case.stretched or self.lacks_calibrated_data
        track = self.stretched if is_unlike_the_data and self.tolerance.atol is None else self.usual
        both = len(self.wide.labels) < max(len(self.plan.points), _USUAL_SAMPLES_BEFORE_NARROWING)
        try:
            self._compare(case.label, case.feed, track, both)
        except RefusedError:
            for feed in Steering(self.plan).tamed(case.feed):
                if self._tried(lambda: self._compare(case.label, feed, track, both)):  # noqa: B023 - called at once
                    why = "the source refuses the guessed values; give data.ranges or data.path"
                    self.unchecked[Unchecked("integer inputs above 1", why)] = None
                    return
            raise

    def add_steered(self, sample: Steered) -> bool:
        """Whether it was compared. Values that the model may not be meant for cannot fail the build."""
        unlike_the_data = self.subject.wide is not None and (
            self.plan.samples is not None or self.lacks_calibrated_data
        )
        if not (sample.extreme or unlike_the_data):
            return self._tried(lambda: self._compare(sample.label, sample.feed, self.steered, True))
        aside, crash = Track(self.tolerance), self.crash
        if not self._tried(lambda: self._compare(sample.label, sample.feed, aside, not sample.extreme)):
            return False
        failures = ["the result does not run"] if self.crash is not crash else aside.comparison.failures()
        self.crash = crash
        if failures and sample.extreme:
            what = f"negative values of {', '.join(sample.extreme)}, or those above {LARGE_INTEGER:,}"
            self.unchecked.setdefault(
                Unchecked(what, "the result differs from the source on some; give data.ranges")
            )
        elif failures:
            why = f"{failures[0]}; add such samples to data.path if the model gets any"
            self.unchecked[Unchecked("inputs unlike the samples", why)] = None
        return True

    @staticmethod
    def _tried(compare: Callable[[], None]) -> bool:
        try:
            compare()
        except RefusedError:
            return False
        return True

    def _compare(self, label: str, feed: Feed, track: Track, before_narrowing_too: bool) -> None:
        prepared = self.surroundings.prepared(feed, label)
        source_feed = adapters.padded(prepared, self.unpadded) if self.unpadded else prepared
        answer = self.answer(source_feed, label)
        miss, expected = Miss(source_feed, answer), answer.outputs
        self.variation.observe(feed, expected)
        self.in_batches += answer.in_batches
        if answer.gap:
            self.unchecked[answer.gap] = None
            track = {self.usual: self.own, self.steered: self.own, self.stretched: self.own_stretched}.get(
                track, track
            )
        try:
            wide = (
                self.before_narrowing(feed)
                if self.before_narrowing and (before_narrowing_too or self.choices)
                else None
            )
            got = self.final(feed | (self.choices.given(wide) if wide else {}))
        except child.ChildError:
            raise
        except ModelError as error:
            self.crash = self.crash or replace(
                miss, failure=f"The final graph fails at {label}. {error.message}"
            )
            return
        expected = self._unpadded(expected, prepared, source_feed, got)
        self.surroundings.decoded(feed, got, label)
        if self._is_cut_short(expected, wide or got, label):
            return
        if wide and before_narrowing_too:
            self.wide.add(expected, self._realigned(wide, expected, wide, self.wide), label, miss)
        if wide and self.choices and track.comparison.tolerance is not _STRETCHED:
            ranked = self.ranked if track in self.tracks else track  # a sample that is set aside, wholly
            ranked.add(*self.choices.extras(wide, got, self.tolerance), label, miss)
        track.add(expected, self._realigned(wide or got, expected, got, track), label, miss)

    def _is_cut_short(self, expected: Feed, got: Feed, label: str) -> bool:
        """Whether the graph says that it reached a bound, and then does not give what the source does."""
        bounded = self.subject.rewriting["notes"].get("bounded")
        if not (bounded and bounded["limits"] and reached(bounded, got)):
            return False
        self.past_a_bound.append(label)
        (comparison := Comparison(self.wide.comparison.tolerance)).add(expected, got, label)
        if is_different := bool(comparison.failures()):
            why = "they reach the limit that `bounds` sets, and the engine then gives no result"
            self.unchecked[Unchecked("some of the samples", why)] = None
        return is_different

    def _realigned(self, exposed: Feed, expected: Feed, got: Feed, track: Track) -> Feed:
        result, mostly_tied = ranking.realigned(
            self.rankings, exposed, expected, got, track.comparison.tolerance
        )
        for node in mostly_tied if track is self.usual else ():
            why = "most of its scores tie, and the source picks other rows among them"
            self.unchecked[Unchecked(f"the rows that TopK '{graph.source_name(node)}' picks", why)] = None
        return result

    def answer(self, feed: Feed, label: str) -> Answer:
        try:
            answer = self.references.answer(feed)
        except LoadError as error:
            raise NoReferenceError(error.message) from error
        except child.ChildTimeoutError:
            raise
        except ModelError as error:
            raise RefusedError(
                f"The source model does not run at {label}. {error.message}",
                "If it needs particular values (indices, lengths), give data.ranges or data.path. "
                "Otherwise keep the profile to the sizes that it takes.",
                details=error.details,
            ) from error
        comparable = {
            k: v for k, v in answer.outputs.items() if hasattr(v, "shape") and k not in self.unrepeatable
        }
        return replace(answer, outputs=comparable)
