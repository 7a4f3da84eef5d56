"""After a mismatch, rewrite again and run the graph after each pass, to find the one that caused it."""

import shutil
from contextlib import suppress
from dataclasses import dataclass

from trtbuild import graph, progress
from trtbuild.around import ends
from trtbuild.compare import ranking
from trtbuild.compare.comparison import Comparison, Tolerance
from trtbuild.cpu.runtime import Feed
from trtbuild.errors import Error
from trtbuild.files import new_folder
from trtbuild.passes import driver
from trtbuild.verify.references import References, honest_runner
from trtbuild.verify.subject import Subject


@dataclass(frozen=True)
class Blame:
    """`culprit` is the pass, if one is to blame."""

    advice: str
    culprit: str | None = None
    ends_right: bool = False  # the rewritten graph gives what was expected


class _FoundError(Exception):
    """Stops rewriting at the pass that it names."""


def blame(references: References, feed: Feed, expected: Feed, tolerance: Tolerance) -> Blame:
    """Why the graph, before its precision is lowered, does not give `expected` on `feed`."""
    subject = references.subject
    search, origin = _Search(references, feed, expected, tolerance), subject.origin
    try:
        search.observe("convert", origin.graph.load())
        converted_wrongly = search.ran and not search.was_right
        driver.rewrite(origin.graph.load(), origin.config, subject.backend, search.observe)
    except _FoundError as found:
        cause = f"The first pass that changed the result is {found}."
        return Blame(
            f"{cause} Turn it off with `rewrite: {{skip: [{found}]}}`. {_caveat(subject)}", str(found)
        )
    except Error:
        return Blame("")
    if converted_wrongly and not search.was_right and subject.source_kind != "onnx":
        return Blame(
            "No rewrite is to blame: the converter's own output differs. Try another model.opset; "
            "or, if the difference is only float noise, raise verify.atol."
        )
    rewriting = subject.rewriting
    if not search.was_right and ("freed" in rewriting["notes"] or "batch" in rewriting["notes"]):
        return Blame(
            "The profile frees a size that the model fixes, and the model holds that size in a way that "
            "cannot be followed. Keep the size as the model has it, or export it with dynamic sizes."
        )
    suspects = ", ".join(dict.fromkeys(entry["pass"] for entry in rewriting["rewrites"])) or "none"
    advice = f"No single pass could be shown to cause it; those that ran are {suspects}. {_caveat(subject)}"
    return Blame(advice, ends_right=search.was_right)


def _caveat(subject: Subject) -> str:
    ranges = subject.caveats
    return (
        f"If the data is within what rewriting warned of, please report it: {ranges[0]}"
        if ranges
        else "Please report it."
    )


class _Search:
    def __init__(self, references: References, feed: Feed, expected: Feed, tolerance: Tolerance) -> None:
        self.config, self.work, self.counted = references.subject.config, references.work, references.counted
        self.feed, self.expected, self.tolerance = feed, expected, tolerance
        self.ran = self.was_right = False  # until the corrections are in, the graph need not

    def observe(self, name: str, model: graph.Model) -> None:
        if ends.front_of(model) or ends.back_of(model):  # they are checked apart
            return
        progress.step(f"looking for the cause: {name}")
        comparison, right, self.ran = Comparison(self.tolerance), False, False
        folder, model = new_folder(self.work, "culprit"), graph.clone(model)
        ranking.expose(model, rankings := ranking.rankings(model))
        with (
            suppress(Error),
            honest_runner(self.config, graph.save(model, folder / "step.onnx")[0], folder, "plain") as runner,
        ):
            got, self.ran = self.counted(runner)(self.feed), True
            comparison.add(
                self.expected, ranking.realigned(rankings, got, self.expected, got, self.tolerance)[0], name
            )
            right = not comparison.failures()
        shutil.rmtree(folder, ignore_errors=True)
        if self.was_right and not right:
            raise _FoundError(name)
        self.was_right = right
