"""After a mismatch, rewrite again and run the graph after each pass, to find the one that caused it."""

import shutil
from contextlib import suppress

from trtbuild import graph, progress
from trtbuild.errors import Error
from trtbuild.passes import driver
from trtbuild.pipeline.origin import Origin
from trtbuild.pipeline.references import honest_runner
from trtbuild.pipeline.run import Run
from trtbuild.verify.compare import Comparison, Tolerance
from trtbuild.verify.runtime import Feed


class _FoundError(Exception):
    """Stops rewriting at the pass that it names."""


def blame(run: Run, feed: Feed, expected: Feed, tolerance: Tolerance) -> str:
    """The cause of the mismatch on `feed`, and what to do about it."""
    narrowed = run.config.precision.type != "fp32"
    search = _Search(run, feed, expected, tolerance)
    origin = Origin.of(run)
    try:
        search.observe("convert", origin.load())
        driver.rewrite(origin.load(), origin.config, run.backend, search.observe)
    except _FoundError as found:
        return (
            f"The first pass that changed the result is {found}. Turn it off with "
            f"`rewrite: {{skip: [{found}]}}`. {_caveat(run)}"
        )
    except Error:
        return ""
    if narrowed and search.was_right:
        return (
            f"The graph is right until the precision stage makes it {run.config.precision.type}. Keep more "
            "nodes in FP32, give representative samples in data.path, or loosen the limits under `verify`."
        )
    if run.report["source"]["kind"] != "onnx":
        return (
            "No rewrite is to blame: the converter's own output differs. Try another model.opset; "
            "or, if the difference is only float noise, raise verify.atol."
        )
    return "If the difference is only float noise, raise verify.atol; `rewrite.skip` turns off a pass."


def _caveat(run: Run) -> str:
    ranges = run.report["stages"]["rewrite"]["warnings"]
    return (
        f"If the data is within what rewriting warned of, please report it: {ranges[0]}"
        if ranges
        else "Please report it."
    )


class _Search:
    def __init__(self, run: Run, feed: Feed, expected: Feed, tolerance: Tolerance) -> None:
        self.run, self.feed, self.expected, self.tolerance = run, feed, expected, tolerance
        self.was_right = False  # until the corrections are in, the graph need not be

    def observe(self, name: str, model: graph.Model) -> None:
        progress.step(f"looking for the cause: {name}")
        comparison, right = Comparison(self.tolerance), False
        folder = self.run.folder("culprit")
        path = graph.save(model, folder / "step.onnx")[0]
        with suppress(Error), honest_runner(self.run, path, "plain") as runner:
            comparison.add(self.expected, runner(self.feed), name)
            right = not comparison.failures()
        shutil.rmtree(folder, ignore_errors=True)
        if self.was_right and not right:
            raise _FoundError(name)
        self.was_right = right
