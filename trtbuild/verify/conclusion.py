"""The verdict on what the comparisons found: a mismatch and its cause, or a pass and what it left out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from trtbuild import folder, records
from trtbuild.compare.comparison import Tolerance
from trtbuild.config.schema import VerifySection
from trtbuild.cpu import determinism
from trtbuild.errors import CheckError
from trtbuild.outcome import Outcome, Unchecked
from trtbuild.passes import table
from trtbuild.samples.coverage import Body
from trtbuild.samples.roles import Role
from trtbuild.samples.steering import Steering
from trtbuild.text import counted, share
from trtbuild.verify import generating
from trtbuild.verify.checking import Comparisons, Miss, Track
from trtbuild.verify.culprit import Blame, blame
from trtbuild.verify.measuring import Measured
from trtbuild.verify.padding_effect import Effect
from trtbuild.verify.subject import EARLIER_STAGES

_MOST_SAMPLES_LISTED = 20
_OWN_GRAPH = "its own corrected graph"
_GIVE_DATA = "give data.path or data.ranges"


@dataclass(frozen=True)
class Findings:
    check: Comparisons
    unreached: dict[str, Body]
    padding: Effect
    measured: Measured | None = None
    generation: records.Generation | None = None


def conclude(found: Findings) -> Outcome:
    check, warnings = found.check, list(found.padding.warnings)
    looser = None
    if check.elementwise_miss and _may_round_differently(check):
        looser = replace(Tolerance.of(VerifySection(), "fp16"), min_top1=None)  # steps make ties
        warnings.append(
            "The source rounds values (it is quantized), so a last-bit difference can move a result by a "
            "whole step. It is judged by cosine similarity, as it is not within atol and rtol."
        )
    shown = next((track for track in (check.usual, check.stretched, check.own) if track.labels), check.usual)
    details = _details(found, shown, looser)
    if check.crash:
        return _mismatch(check, check.crash, [], details)
    for track in check.tracks:
        if track.first_miss and (failures := track.comparison.failures(looser)):
            details["outputs"] |= track.comparison.to_json(looser)
            return _mismatch(check, track.first_miss, failures, details, track)
    if found.measured and not found.measured.is_met:
        raise _below_the_metric(found.measured, details, check)
    if check.past_a_bound:
        where = f"{counted(len(check.past_a_bound), 'sample')}, such as {check.past_a_bound[0]}"
        warnings.append(
            f"The limit in `bounds` was reached on {where}. Raise it if real inputs are like those."
        )
        if not any(track.labels for track in check.tracks):
            return Outcome("every sample reaches the limit in `bounds`", details, warnings, skipped=True)
    outputs = shown.comparison.outputs.values()
    if not any(errors.finite for errors in outputs) and any(errors.elements for errors in outputs):
        return Outcome(
            f"the source gives no finite output to compare with; {_GIVE_DATA}", details, skipped=True
        )
    unchecked = list(dict.fromkeys(_unchecked(found, shown)))
    details["unchecked"] = [records.Gap(what=each.what, why=each.why) for each in unchecked]
    warnings = [*map(str, unchecked), *warnings, *check.usual.comparison.forgiven(looser)]
    reference = (
        f"matches {check.references.title}" if _independent(check) else f"agrees only with {_OWN_GRAPH}"
    )
    summary = f"{reference} on {counted(details['sample_count'], 'sample')}, {_closeness(shown, looser)}"
    summary += f"; {found.measured.sentence}" if found.measured else ""
    summary += f"; {generating.sentence(found.generation)}" if found.generation else ""
    return Outcome(summary + (f"; {len(unchecked)} not checked" if unchecked else ""), details, warnings)


def _below_the_metric(measured: Measured, details: records.Verify, check: Comparisons) -> CheckError:
    error = CheckError(
        f"The result has {measured.sentence}. That is a drop of more than {details['metric']['max_drop']:g}.",
        "Choose a wider precision, keep more nodes in FP32, give more samples, or raise verify.max_drop.",
        files=list(check.work.glob(folder.PICTURES)),
    )
    error.measured = dict(details)
    return error


def _independent(check: Comparisons) -> list[str]:
    """The samples that the source itself answered."""
    return [*check.stretched.labels, *check.usual.labels, *check.steered.labels]


def _closeness(track: Track, looser: Tolerance | None) -> str:
    """The measures that decided."""
    outputs, tolerance = track.comparison.outputs.values(), looser or track.comparison.tolerance
    measures = []
    if tolerance.atol is not None:
        measures.append(f"largest error {max((errors.max_abs for errors in outputs), default=0):.2g}")
    if tolerance.min_cosine is not None and (floats := [errors for errors in outputs if not errors.integer]):
        measures.append(f"cosine at least {share(min(errors.least_cosine for errors in floats), 5)}")
    agreements = [errors.top1 for errors in outputs if errors.top1 is not None]
    if agreements and (tolerance.min_top1 is not None or not measures):
        measures.append(f"top-1 agreement {min(agreements):.1%}")
    return ", ".join(measures) or "all empty"


def _may_round_differently(check: Comparisons) -> bool:
    by_default = check.tolerance.by_default and check.tolerance.min_cosine is None
    return by_default and determinism.quantizes(check.references.origin.load())


def _mismatch(
    check: Comparisons, miss: Miss, failures: list[str], details: records.Verify, track: Track | None = None
) -> Outcome:
    subject = check.subject
    strict = check.wide.comparison.tolerance if subject.wide else check.tolerance
    cause = blame(check.references, miss.feed, miss.answer.outputs, strict)
    if (
        cause.culprit is None
        and cause.ends_right
        and subject.config.precision.type != "fp32"
        and track is not check.wide
    ):
        cause = Blame(
            f"The graph is right until the precision stage makes it {subject.config.precision.type}. "
            "Keep more nodes in FP32, give representative samples in data.path, "
            "or loosen the limits under `verify`."
        )
    culprit = cause.culprit or ("free_batch" if miss.answer.in_batches and not cause.ends_right else None)
    if culprit and not miss.answer.gap and subject.may_withdraw and _can_be_withdrawn(check, culprit):
        why = miss.failure or f"with it, {failures[0]}"
        return Outcome("a correction disagrees with the source", refuted={culprit: why})
    reference = _OWN_GRAPH if miss.answer.gap else check.references.title
    message = miss.failure or f"The result does not match {reference}: {failures[0]}."
    error = CheckError(message, cause.advice, details=failures[1:])
    error.measured = dict(details)
    raise error


def _can_be_withdrawn(check: Comparisons, name: str) -> bool:
    """Without those that free what the source fixes, the graph would not take the profile's sizes."""
    batch = check.references.notes.get("batch")
    asked_for = ("free_sizes", "free_batch") if batch and batch["declared"] else ("free_sizes",)
    return name not in asked_for and any(each.name == name for each in table.CORRECTIONS)


def _unchecked(found: Findings, shown: Track) -> Iterator[Unchecked]:
    check = found.check
    yield from (*check.plan.left_out, *check.unchecked, *found.padding.unchecked)
    if check.subject.source is None:
        yield Unchecked(EARLIER_STAGES, "the source model is not on this machine")
    for name in check.unrepeatable:
        yield Unchecked(f"the output '{name}'", "it depends on a random operator")
    yield from _unchecked_around(found)
    bounded = check.subject.rewriting["notes"].get("bounded") or records.Bounded(outputs={}, limits={})
    marks = {bounded.get("flag"), *(each["count"] for each in bounded["outputs"].values())}
    for tensor in [y for y in check.subject.final.model.graph.outputs if y.name not in marks]:
        errors, what = shown.comparison.outputs.get(tensor.name), f"the output '{tensor.name}'"
        if errors is None and tensor.name not in check.unrepeatable:
            yield Unchecked(what, "the source gives no tensor for it")
        elif errors and 2 * errors.finite < errors.elements:
            yield Unchecked(what, f"the source's is mostly NaN or infinite on the samples; {_GIVE_DATA}")
        elif errors and tensor.name in check.variation.constant:
            yield Unchecked(what, f"it was the same on every sample; {_GIVE_DATA}")
    for name in check.references.outputs_across_samples():
        why = "it depends on the samples and has no batch axis, so it may mix them; keep the batch fixed"
        yield Unchecked(f"other sizes of the batch, for the output '{name}'", why)
    for body in found.unreached.values():
        yield Unchecked(str(body), f"no sample leads there; {_GIVE_DATA}")
    steering = Steering(check.plan)
    for name, role in steering.guessed_integers.items():
        what, span = f"other values of the input '{name}'", steering.spans[name]
        if role is Role.POSITION:
            yield Unchecked(
                what, f"it was only guessed to be from {span.low:g} to {span.high:g}; {_GIVE_DATA}"
            )
        elif role is not Role.INTEGER and check.subject.wide:
            yield Unchecked(
                what, f"a narrow type's error grows with it, and its range is a guess; {_GIVE_DATA}"
            )


def _unchecked_around(found: Findings) -> Iterator[Unchecked]:
    check = found.check
    for node in check.shared_noise:
        yield Unchecked(f"the noise that {node.label} draws", "it is random; both sides were given the same")
    if check.lacks_calibrated_data:
        why = (
            "the cache's ranges are for real inputs, and on made-up ones it need only be near; give data.path"
        )
        yield Unchecked("the accuracy in INT8", why)
    if check.scorer and not found.measured:
        why = "the samples give it nothing to score, such as no box; give data.path"
        yield Unchecked(f"the metric {check.scorer.name}", why)
    if check.surroundings.back and not check.surroundings.found_anything:
        yield Unchecked("the decoding of boxes", "no sample has a box above the score; give data.path")


def _details(found: Findings, shown: Track, looser: Tolerance | None) -> records.Verify:
    check = found.check
    labels = _independent(check) or check.own.labels
    details: records.Verify = {
        "reference": _OWN_GRAPH if check.own.labels and not _independent(check) else check.references.title,
        "tolerance": (looser or check.tolerance).to_json(),
        "sample_count": len(labels),
        "samples": labels[:_MOST_SAMPLES_LISTED],
        "outputs": shown.comparison.to_json(looser),
        "corrections": [f"{name}: {_how_checked(check, name)}" for name in check.references.corrections],
    }
    if found.measured:
        details["metric"] = found.measured.record
    if found.generation:
        details["generation"] = found.generation
    if found.padding.details:
        details["padding"] = found.padding.details
    return details


def _how_checked(check: Comparisons, correction: str) -> str:
    if correction == "preprocess":
        return f"within {check.surroundings.front_error:.2f} grey levels of the same in NumPy and Pillow"
    if correction == "postprocess":
        return "checked against the same steps in NumPy"
    if not (count := len(_independent(check))):
        return "not checked against the untouched source, which is wrong or invalid at these sizes"
    if correction == "free_batch" and check.in_batches:
        return "each batch is checked against separate runs of the source"
    if correction == "pad":
        return "checked against the source on zero-padded inputs"
    source = check.references.title if check.references.framework else "the untouched source"
    return f"checked against {source} on {count} of {counted(count + len(check.own.labels), 'sample')}"
