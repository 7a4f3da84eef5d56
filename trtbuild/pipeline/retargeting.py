"""Finish a stopped build with another backend or release than the one that its graph was rewritten for."""

from trtbuild import records
from trtbuild.errors import ModelError
from trtbuild.pipeline import stages, tasks
from trtbuild.pipeline.run import Run
from trtbuild.target import TITLES, Target
from trtbuild.verify.subject import EARLIER_STAGES


def fit_to_backend(run: Run, prepared: records.Backend, done: tuple[str, ...]) -> None:
    """Lower the graph again where it needs that, and check the result. The source may be elsewhere."""
    was, now = Target.named(prepared["name"], prepared["version"]), run.backend.target
    is_other = (was.name, was.version[:2]) != (now.name, now.version[:2])
    # The real parser may refuse what the table, standing in for it, let through.
    if not is_other and not (prepared["parser"] == "table" and run.backend.can_start):
        return
    change = f"The graph was prepared for {TITLES[was.name]} {'.'.join(map(str, was.version[:2]))}"
    with run.blaming("rewrite"):
        try:
            lowered = _lower(run, done)
        except ModelError as error:
            error.message = f"{change}, and cannot be lowered again. {error.message}"
            error.remedy = "Build from the config again, with engine.backend and engine.version set for this."
            raise
    if lowered:
        run.report["warnings"].append(f"{change}, and was lowered again for {run.backend.title}.")
    elif is_other:
        run.report["warnings"].append(
            f"{change}, and needed no change for {run.backend.title}. To prepare it for that, which may give"
            " a faster engine, set engine.backend and engine.version in the config."
        )
    if lowered and "verify" in done and run.config.verify.enabled:
        with run.blaming("verify"):
            _compare_with_prepared(run)


def _lower(run: Run, done: tuple[str, ...]) -> bool:
    made = run.cached(tasks.LowerAgain(run.graph, run.config.only(*tasks.Rewrite.READS), run.backend))
    record, again = records.plain(run.report)["stages"]["rewrite"], made.outcome.details
    record["warnings"] = list(dict.fromkeys([*record["warnings"], *made.outcome.warnings]))
    if not again["rewrites"]:
        return False
    run.adopt(made)
    run.rewritten = None if "precision" in done else run.graph
    record["rewrites"] += again["rewrites"]
    record["declined"] += [each for each in again["declined"] if each not in record["declined"]]
    record["notes"] |= again["notes"]
    record["opset"] = again["opset"]
    record["summary"] += f"; then {made.outcome.summary}"
    return True


def _compare_with_prepared(run: Run) -> None:
    """The prepared graph was compared with the source, so this is the second link of a chain."""
    outcome = run.cached(tasks.Verify(stages.subject(run))).outcome
    record = records.plain(run.report)["stages"]["verify"]
    if not records.is_done(run.report, "verify"):
        return
    if outcome.skipped:
        record["unchecked"].append(records.Gap(what="the second lowering", why=outcome.summary))
        return
    gaps = [gap for gap in outcome.details["unchecked"] if gap["what"] != EARLIER_STAGES]
    record["unchecked"] += [gap for gap in gaps if gap not in record["unchecked"]]
    record["lowered_again"] = outcome.details["outputs"]
    record["summary"] += "; lowered again, it matches the prepared graph"
