"""The `verify` stage: the final graph against its source, across each profile."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from trtbuild import progress
from trtbuild.errors import Error, listed
from trtbuild.outcome import Outcome
from trtbuild.pipeline import padding_effect
from trtbuild.pipeline.checking import Check, NoReferenceError
from trtbuild.pipeline.conclusion import Findings, conclude
from trtbuild.pipeline.run import Run
from trtbuild.profiles import CORNERS, Point
from trtbuild.verify import coverage, determinism
from trtbuild.verify.plan import Plan
from trtbuild.verify.runtime import OPTIMIZE_FROM_BYTES, Mode


def verify_against_source(run: Run, work: Path) -> Outcome:
    if run.source is None and all(run.files.get(name) is file for name, file in run.converted.items()):
        return Outcome("the source model is not on this machine, so there is no reference", skipped=True)
    if text := [x["name"] for x in run.report["inputs"] if x["dtype"] == "string"]:
        return Outcome(f"there is no sample text for {listed(text)}", skipped=True)
    if len(determinism.random_outputs(run.model)) == len(run.model.graph.outputs):
        return Outcome("every output depends on a random operator, so no two runs agree", skipped=True)
    plan = Plan(run.model, run.config, run.profiles, run.accepted)
    _add_source_sizes(run, plan)
    if not plan.points:
        return Outcome("even the smallest size would take more than limits.verify_memory", skipped=True)
    return _settle(run, partial(_compare, run, work, plan))


def _settle(run: Run, compare: Callable[[Mode], Findings]) -> Outcome:
    """Before a mismatch is laid on trtbuild, ONNX Runtime's optimizer and its kernels are ruled out."""
    try:
        found = compare("quick")
        large = sum(file.location.stat().st_size for file in run.files.values()) >= OPTIMIZE_FROM_BYTES
        if found.check.elementwise_miss and large:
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


def _compare(run: Run, work: Path, plan: Plan, mode: Mode) -> Findings:
    with ExitStack() as opened:
        check = Check(run, plan, work, opened, mode)
        for done, case in enumerate(plan):
            progress.step(case.label, done, len(plan))
            check.add(case)
        if check.crash or check.wide.comparison.failures():
            return Findings(check, {}, padding_effect.Effect())
        explored = coverage.explore(plan, (case.feed for case in plan), check.variation.constant, work)
        unreached = explored.unreached([sample for sample in explored.samples if check.add_steered(sample)])
        effect = padding_effect.measure(check, check.unpadded) if check.unpadded else padding_effect.Effect()
    return Findings(check, unreached, effect)


def _add_source_sizes(run: Run, plan: Plan) -> None:
    """Where the profile frees sizes that the source fixes, only at those can the source itself be asked."""
    notes = run.report["stages"]["rewrite"]["notes"]
    freed, batch = notes.get("freed", {}), notes.get("batch")
    wanted = [(corner, freed) for corner in CORNERS if freed]
    wanted += [("opt", freed | dict.fromkeys(batch["names"], batch["size"]))] if batch else []
    for profile in run.profiles:
        for corner, fixed in wanted:
            point = profile.at(corner)
            sizes = {
                x.name: tuple(
                    fixed.get(dim, size)
                    for dim, size in zip(x.shape or (), point.shapes[x.name], strict=True)
                )
                for x in run.model.graph.inputs
            }
            if run.accepted.accepts(sizes, point.values):
                plan.add(Point(sizes, point.values), profile)
