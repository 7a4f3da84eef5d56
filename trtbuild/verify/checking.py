"""Run the samples on the reference and on the result, and keep what differs and what could not be told."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from trtbuild import child, graph, shapes
from trtbuild.compare import ranking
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
from trtbuild.verify import adapters
from trtbuild.verify.references import Answer, References, honest_runner
from trtbuild.verify.subject import Subject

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
    def __init__(self, subject: Subject, plan: Sampling, work: Path, opened: ExitStack, mode: Mode) -> None:
        self.subject, self.plan, self.work = subject, plan, work
        self.references = References(subject, work, opened, mode)
        self.unrepeatable = determinism.random_outputs(subject.final.model)
        precision = subject.precision
        self.tolerance = tolerance = Tolerance.of(subject.config.verify, precision)
        # The usual samples, made-up ones, those that only our own graph answers, and each TopK's scores.
        self.usual, self.steered, self.own, self.ranked = (Track(tolerance) for _ in range(4))
        self.stretched, self.own_stretched = Track(_STRETCHED), Track(_STRETCHED)
        own_limits = Tolerance.of(VerifySection(), precision) != tolerance and tolerance.atol is not None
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
            if self.rankings:
                ranking.expose(model := graph.load(path), self.rankings, pinned=pinned)
                path = graph.save(model, new_folder(self.work, "ranked") / path.name)[0]
            return opened.enter_context(honest_runner(subject.config, path, self.work, mode))

        self.rankings = ranking.rankings(subject.final.model)
        self.before_narrowing = runner(subject.wide.path) if subject.wide else None
        self.final = runner(subject.final.path, pinned=subject.wide is not None)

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
        track = self.stretched if case.stretched and self.tolerance.atol is None else self.usual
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
        unlike_the_data = self.subject.wide is not None and self.plan.samples is not None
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
        source_feed = adapters.padded(feed, self.unpadded) if self.unpadded else feed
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
                if self.before_narrowing and (before_narrowing_too or self.rankings)
                else None
            )
            got = self.final(feed | (ranking.given_orders(self.rankings, wide) if wide else {}))
        except child.ChildError:
            raise
        except ModelError as error:
            self.crash = self.crash or replace(
                miss, failure=f"The final graph fails at {label}. {error.message}"
            )
            return
        if any(array.shape != feed[name].shape for name, array in source_feed.items()):
            expected = adapters.real_cells(expected, self.references.notes, feed, source_feed)
            expected = adapters.cropped(expected, got)
        if wide and before_narrowing_too:
            self.wide.add(expected, self._realigned(wide, expected, wide, self.wide), label, miss)
        if wide and self.rankings and track.comparison.tolerance is not _STRETCHED:
            self.ranked.add(*ranking.extras(self.rankings, wide, got, self.tolerance), label, miss)
        track.add(expected, self._realigned(wide or got, expected, got, track), label, miss)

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
