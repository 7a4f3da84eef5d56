"""The `verify` stage: the final graph against its source, across each profile."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from trtbuild import progress, records
from trtbuild.cpu import determinism
from trtbuild.cpu.runtime import OPTIMIZE_FROM_BYTES, Feed, Mode
from trtbuild.errors import Error, listed
from trtbuild.folder import ONNX
from trtbuild.graph import type_name
from trtbuild.outcome import Outcome
from trtbuild.profiles import CORNERS, Point
from trtbuild.samples import coverage
from trtbuild.samples.sampling import Sampling
from trtbuild.shapes import Accepted
from trtbuild.verify import padding_effect
from trtbuild.verify.checking import Comparisons, NoReferenceError
from trtbuild.verify.conclusion import Findings, conclude
from trtbuild.verify.generating import generate
from trtbuild.verify.measuring import measure
from trtbuild.verify.references import honest_runner, shared_noise
from trtbuild.verify.subject import Subject
from trtbuild.verify.surroundings import Surroundings


def verify_against_source(subject: Subject, work: Path) -> Outcome:
    final = subject.final
    if subject.source is None and final.files[ONNX] is subject.origin.graph.files[ONNX]:
        return Outcome("the source model is not on this machine, so there is no reference", skipped=True)
    if text := [x.name for x in final.model.graph.inputs if type_name(x.dtype) == "string"]:
        return Outcome(f"there is no sample text for {listed(text)}", skipped=True)
    if len(determinism.random_outputs(final.model, shared_noise(subject))) == len(final.model.graph.outputs):
        return Outcome("every output depends on a random operator, so no two runs agree", skipped=True)
    with ExitStack() as opened:
        surroundings = Surroundings(subject, work, opened)
        model = surroundings.subject.final.model
        prime = partial(_run_once, surroundings)
        plan = Sampling(model, subject.config, final.profiles, Accepted.from_json(subject.accepted), prime)
        _add_source_sizes(subject.rewriting["notes"], plan)
        if not plan.points:
            return Outcome("even the smallest size would take more than limits.verify_memory", skipped=True)
        return _settle(subject, partial(_compare, surroundings, plan))


def _run_once(surroundings: Surroundings, feed: Feed) -> Feed:
    subject = surroundings.subject
    with honest_runner(
        subject.config, (subject.wide or subject.final).path, surroundings.work, "quick"
    ) as run:
        return run(feed)


def _settle(subject: Subject, compare: Callable[[Mode], Findings]) -> Outcome:
    """Before a mismatch is laid on trtbuild, ONNX Runtime's optimizer and its kernels are ruled out."""
    try:
        found = compare("quick")
        if found.check.elementwise_miss and subject.final.size >= OPTIMIZE_FROM_BYTES:
            found = compare("plain")
    except NoReferenceError as missing:
        return Outcome(f"there is no reference for the source. {missing}", skipped=True)
    check = found.check
    if check.elementwise_miss and not check.references.framework:
        arbitrated = None
        with suppress(Error, NoReferenceError):
            arbitrated = compare("standard")
        if arbitrated and not (arbitrated.check.elementwise_miss or arbitrated.check.own.labels):
            outcome = conclude(arbitrated)
            difference = next(each for track in check.tracks for each in track.comparison.failures())
            doubt = (
                "ONNX Runtime and ONNX's own evaluator disagree about the source. The result follows the "
                f"evaluator; against the runtime, {difference}."
            )
            return replace(outcome, warnings=[*outcome.warnings, doubt])
    return conclude(found)


def _compare(surroundings: Surroundings, plan: Sampling, mode: Mode) -> Findings:
    with ExitStack() as opened:
        check, work = Comparisons(surroundings, plan, opened, mode), surroundings.work
        for done, case in enumerate(plan):
            progress.step(case.label, done, len(plan))
            check.add(case)
        if check.crash or check.wide.comparison.failures():
            return Findings(check, {}, padding_effect.Effect())
        explored = coverage.explore(plan, (case.feed for case in plan), check.variation.constant, work)
        unreached = explored.unreached([sample for sample in explored.samples if check.add_steered(sample)])
        effect = padding_effect.measure(check, check.unpadded) if check.unpadded else padding_effect.Effect()
        is_worth_scoring = not (check.crash or check.elementwise_miss)
        measured = measure(check, check.scorer, work) if check.scorer and is_worth_scoring else None
        generation = _generate(check, opened, mode) if is_worth_scoring else None
    return Findings(check, unreached, effect, measured, generation)


def _generate(check: Comparisons, opened: ExitStack, mode: Mode) -> records.Generation | None:
    if any(track.comparison.failures() for track in check.tracks):
        return None
    encoder = check.subject.encoder
    runner = encoder and honest_runner(check.subject.config, encoder.path, check.work, mode)
    return generate(check, opened.enter_context(runner) if runner else None)


def _add_source_sizes(notes: records.Notes, plan: Sampling) -> None:
    """Where the profile frees sizes that the source fixes, only at those can the source itself be asked."""
    freed, batch = notes.get("freed", {}) | notes.get("traced", {}), notes.get("batch")
    wanted = [(corner, freed) for corner in CORNERS if freed]
    wanted += [("opt", freed | dict.fromkeys(batch["names"], batch["size"]))] if batch else []
    for profile in plan.profiles:
        for corner, fixed in wanted:
            point = profile.at(corner)
            sizes = {
                x.name: tuple(
                    fixed.get(str(dim), size)
                    for dim, size in zip(x.shape or (), point.shapes[x.name], strict=True)
                )
                for x in plan.model.graph.inputs
            }
            if plan.accepted.accepts(sizes, point.values):
                plan.add(Point(sizes, point.values), profile)
