"""The `verify` stage: the final graph against its source, across each profile."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trtbuild import child, progress, shapes
from trtbuild.config.schema import VerifySection
from trtbuild.errors import CheckError, Error, ModelError, listed
from trtbuild.outcome import Json, Outcome
from trtbuild.pipeline.culprit import blame
from trtbuild.pipeline.references import References, honest_runner
from trtbuild.pipeline.run import Run
from trtbuild.profiles import Point
from trtbuild.report.text import share
from trtbuild.verify import adapters, determinism
from trtbuild.verify.compare import Comparison, Tolerance
from trtbuild.verify.plan import Case, Plan
from trtbuild.verify.runtime import OPTIMIZE_FROM_BYTES, Feed, LoadError, Mode, Runner

# A sample stretched to another size is not the data that reduced precision was tuned for.
_STRETCHED = Tolerance(min_cosine=0.9)
_MOST_SAMPLES_LISTED = 20


class _NoReferenceError(Exception):
    pass


def verify_against_source(run: Run, work: Path) -> Outcome:
    if run.source is None and all(run.files.get(name) is file for name, file in run.converted.items()):
        return Outcome("the source model is not on this machine, so there is no reference", skipped=True)
    if text := [x["name"] for x in run.report["inputs"] if x["dtype"] == "string"]:
        return Outcome(f"there is no sample text for {listed(text)}", skipped=True)
    unrepeatable = determinism.random_outputs(run.model)
    if len(unrepeatable) == len(run.model.graph.outputs):
        return Outcome("every output depends on a random operator, so no two runs agree", skipped=True)
    plan = Plan(run.model, run.config, run.profiles, run.accepted)
    _add_source_size(run, plan)
    if not len(plan):
        return Outcome("even the smallest size would take more than limits.verify_memory", skipped=True)
    outcome = _settle(run, partial(_compare, run, work, plan, unrepeatable))
    return replace(outcome, warnings=[*plan.warnings, *outcome.warnings])


def _settle(run: Run, compare: Callable[[Mode], "_Check"]) -> Outcome:
    """Before a mismatch is laid on trtbuild, ONNX Runtime's optimizer and its kernels are ruled out."""
    try:
        check = compare("quick")
        large = sum(file.location.stat().st_size for file in run.files.values()) >= OPTIMIZE_FROM_BYTES
        if check.elementwise_miss and large:
            check = compare("plain")
    except _NoReferenceError as missing:
        return Outcome(f"there is no reference for the source. {missing}", skipped=True)
    if check.elementwise_miss and not check.references.framework:
        with suppress(Error, _NoReferenceError):
            if not (arbitrated := compare("standard")).elementwise_miss:
                outcome = arbitrated.conclude()
                difference = (check.main.failures() or check.corrections.failures())[0]
                doubt = (
                    "ONNX Runtime and ONNX's own evaluator disagree about the source. The result follows the "
                    f"evaluator; against the runtime, {difference}."
                )
                return replace(outcome, warnings=[*outcome.warnings, doubt])
    return check.conclude()


def _compare(run: Run, work: Path, plan: Plan, unrepeatable: list[str], mode: Mode) -> "_Check":
    with ExitStack() as opened:
        references = References(run, work, opened, mode)
        final = opened.enter_context(honest_runner(run, run.onnx, "quick" if mode == "quick" else "plain"))
        check = _Check(run, references, final, unrepeatable)
        for done, case in enumerate(plan):
            progress.step(case.label, done, len(plan))
            check.add(case)
    return check


def _add_source_size(run: Run, plan: Plan) -> None:
    """Where the profile frees sizes that the source fixes, only at those can the source itself be asked."""
    if not (freed := run.report["stages"]["rewrite"]["notes"].get("freed")):
        return
    for profile in run.profiles:
        opt = profile.at("opt")
        sizes = {
            x.name: tuple(
                freed.get(dim, size) for dim, size in zip(x.shape or (), opt.shapes[x.name], strict=True)
            )
            for x in run.model.graph.inputs
        }
        if run.accepted.accepts(sizes, opt.values):
            plan.add(Point(sizes, opt.values), profile)
            return


@dataclass
class _Miss:
    feed: Feed
    expected: Feed


class _Check:
    def __init__(self, run: Run, references: References, final: Runner, unrepeatable: list[str]) -> None:
        self.run, self.references, self.final, self.unrepeatable = run, references, final, unrepeatable
        self.precision = run.report["stages"]["precision"].get("precision", "fp32")
        self.tolerance = Tolerance.of(run.config.verify, self.precision)
        self.main, self.stretched = Comparison(self.tolerance), Comparison(_STRETCHED)
        self.corrections = Comparison(Tolerance.of(run.config.verify, self.precision))
        self.second_opinions = 0
        self.labels: list[str] = []
        self.first_miss: _Miss | None = None
        pad = references.notes.get("pad")
        self.unpadded = shapes.Accepted.from_json(pad) if pad else None

    @property
    def elementwise_miss(self) -> bool:
        return self.tolerance.atol is not None and bool(self.first_miss or self.corrections.failures())

    def add(self, case: Case) -> None:
        source_feed = adapters.padded(case.feed, self.unpadded) if self.unpadded else case.feed
        expected = self._expected(source_feed, case.label)
        if self.second_opinions < 2 and (untouched := self.references.second_opinion(source_feed)):
            self.corrections.add(self._comparable(untouched), expected, case.label)
            self.second_opinions += 1
        try:
            got = self.final(case.feed)
        except child.ChildError:
            raise
        except ModelError as error:
            cause = blame(self.run, case.feed, expected, self.tolerance)
            raise CheckError(f"The final graph fails at {case.label}. {error.message}", cause) from error
        if any(array.shape != case.feed[name].shape for name, array in source_feed.items()):
            expected = adapters.cropped(expected, got)
        comparison = self.stretched if case.stretched and self.tolerance.atol is None else self.main
        comparison.add(expected, got, case.label)
        self.labels.append(case.label)
        if self.first_miss is None and comparison.failures():
            self.first_miss = _Miss(case.feed, expected)

    def _expected(self, feed: Feed, label: str) -> Feed:
        try:
            return self._comparable(self.references.expected(feed))
        except LoadError as error:
            raise _NoReferenceError(error.message) from error
        except (CheckError, child.ChildTimeoutError):
            raise
        except ModelError as error:
            raise ModelError(
                f"The source model does not run at {label}. {error.message}",
                "If it needs particular values (indices, lengths), give data.ranges or data.path. "
                "Otherwise keep the profile to the sizes that it takes.",
                details=error.details,
            ) from error

    def _comparable(self, outputs: Feed) -> Feed:
        arrays = {name: value for name, value in outputs.items() if hasattr(value, "shape")}
        return {name: array for name, array in arrays.items() if name not in self.unrepeatable}

    def conclude(self) -> Outcome:
        warnings = self._doubts()
        tolerance = self.tolerance
        if self.main.failures() and self._may_round_differently():
            tolerance = replace(Tolerance.of(VerifySection(), "fp16"), min_top1=None)  # steps make ties
            warnings.append(
                "The source rounds values (it is quantized), so a last-bit difference can move a result by a "
                "whole step. It is judged by cosine similarity, as it is not within atol and rtol."
            )
        details = self._details(tolerance)
        if failures := self.corrections.failures(tolerance):
            cause = (
                f"A correction ({', '.join(self.references.corrections)}) changed a result that was right."
            )
            raise self._mismatch(
                failures, "the untouched source", f"{cause} Turn it off with rewrite.skip.", details
            )
        if failures := self.main.failures(tolerance) or self.stretched.failures():
            assert self.first_miss
            cause = blame(self.run, self.first_miss.feed, self.first_miss.expected, self.tolerance)
            raise self._mismatch(failures, self.references.title, cause, details)
        outputs = self.main.outputs.values()
        if not any(errors.finite for errors in outputs):
            reason = "the source gives no finite output to compare with; give data.ranges or data.path"
            return Outcome(reason, details, skipped=True)
        warnings += self.main.forgiven(tolerance)
        closeness = f"largest error {max(errors.max_abs for errors in outputs):.2g}"
        if tolerance.min_cosine is not None:
            closeness = f"cosine at least {share(min(errors.cosine for errors in outputs), 5)}"
        count = f"{len(self.labels)} sample{'s' * (len(self.labels) != 1)}"
        return Outcome(f"matches {self.references.title} on {count}, {closeness}", details, warnings)

    def _may_round_differently(self) -> bool:
        by_default = self.tolerance.by_default
        return (
            by_default
            and self.tolerance.min_cosine is None
            and determinism.quantizes(self.references.origin.load())
        )

    def _doubts(self) -> list[str]:
        doubts = []
        if self.unrepeatable:
            doubts.append(f"Not verified, as they depend on a random operator: {listed(self.unrepeatable)}.")
        if vacuous := [
            name for name, errors in self.main.outputs.items() if 2 * errors.finite < errors.elements
        ]:
            doubts.append(
                f"The source's {listed(vacuous)} is mostly NaN or infinite on this data: set data.ranges."
            )
        if self.run.source is None:
            doubts.append(
                "The source model is not on this machine, so only the stages run here are verified."
            )
        return doubts

    def _details(self, tolerance: Tolerance) -> Json:
        return {
            "reference": self.references.title,
            "tolerance": tolerance.to_json(),
            "sample_count": len(self.labels),
            "samples": self.labels[:_MOST_SAMPLES_LISTED],
            "outputs": self.main.to_json(tolerance),
            "corrections": [f"{name}: {self._how_checked(name)}" for name in self.references.corrections],
        }

    def _how_checked(self, correction: str) -> str:
        if correction == "free_batch":
            return "each batch is checked against separate runs of the source"
        if correction == "pad":
            return "checked against the source on zero-padded inputs"
        if self.references.framework:
            return f"checked against {self.references.title}"
        if self.second_opinions:
            return f"checked against the untouched source at {self.second_opinions} of the sizes"
        return "not checked against the untouched source, which is wrong or invalid at these sizes"

    @staticmethod
    def _mismatch(failures: list[str], reference: str, remedy: str, details: Json) -> CheckError:
        error = CheckError(
            f"The result does not match {reference}: {failures[0]}.", remedy, details=failures[1:]
        )
        error.measured = details
        return error
