"""What the final graph is compared with: the source's own framework, or the ONNX source, corrected."""

import math
import re
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from trtbuild import graph, progress, shapes, sources
from trtbuild.errors import CheckError, ModelError
from trtbuild.graph.runtime_gaps import make_runnable
from trtbuild.passes import driver
from trtbuild.pipeline.origin import Origin
from trtbuild.pipeline.run import Run
from trtbuild.verify import rounding
from trtbuild.verify.adapters import InBatches, Retyped
from trtbuild.verify.plan import dimensions
from trtbuild.verify.runtime import Feed, Mode, OnnxRunner, Runner

# The source itself answers for these: one sample at a time, or on padded inputs.
_ADAPTED = ("free_batch", "pad")
_EVALUATOR_SECONDS = 10


@dataclass(frozen=True)
class _Resizing:
    old: int | str | None
    new: int | str | None
    disputed_when_shrinking: bool


class References:
    def __init__(self, run: Run, work: Path, opened: ExitStack, mode: Mode) -> None:
        self.run, self.work, self.opened, self.mode = run, work, opened, mode
        self.origin = Origin.of(run)
        rewriting = run.report["stages"]["rewrite"]
        from_rewritten = run.source is None and run.report["resumed_after"] != "convert"
        self.notes = {} if from_rewritten else rewriting["notes"]
        applied = (
            []
            if from_rewritten
            else [entry["pass"] for entry in rewriting["rewrites"] if entry["correction"]]
        )
        self.corrections = list(dict.fromkeys(applied))
        self.needs_correcting = "freed" in self.notes or any(name not in _ADAPTED for name in applied)
        self.framework: Runner | None = None
        self.title = "the source ONNX" if run.source else "the stopped build's ONNX"
        if run.source and (
            framework := opened.enter_context(sources.reference(run.source, run.config, work))
        ):
            types = {tensor.name: tensor.dtype for tensor in self.origin.load().graph.inputs}
            self.framework, self.title = self._in_batches(Retyped(framework, types)), framework.title
        elif self.needs_correcting:
            self.title = self.title.replace("the ", "the corrected ", 1)
        self._resizings: list[_Resizing] = []

    def expected(self, feed: Feed) -> Feed:
        if self.framework is None:
            return (self._corrected if self.needs_correcting else self._untouched)(feed)
        try:
            return self.framework(feed)
        except ModelError:
            if self._at_source_size(feed):
                raise
            return self._corrected(feed)

    def second_opinion(self, feed: Feed) -> Feed | None:
        """The untouched ONNX source's answer, where the corrections should make no difference."""
        if self.framework or not self.needs_correcting or not self._at_source_size(feed):
            return None
        sizes = self._sizes(feed)
        if not all(_lands_right(resizing, sizes) for resizing in self._resizings):
            return None
        try:
            return self._untouched(feed)
        except CheckError:
            raise
        except ModelError:  # being invalid is what it was corrected for
            return None

    def _sizes(self, feed: Feed) -> dict[str, int]:
        return dimensions(self.run.model, {name: array.shape for name, array in feed.items()})

    def _at_source_size(self, feed: Feed) -> bool:
        sizes = self._sizes(feed)
        return all(sizes.get(name) == size for name, size in self.notes.get("freed", {}).items())

    @cached_property
    def _untouched(self) -> Runner:
        model = self.origin.load()
        changed = driver.as_configured(model, self.origin.config, self.run.backend)
        progress.step("running the source")
        changed |= make_runnable(model)
        return self._in_batches(
            self._runner(self._saved(model, "untouched") if changed else self.origin.path)
        )

    @cached_property
    def _corrected(self) -> Runner:
        config = self.origin.config
        skipping = config.rewrite.model_copy(update={"skip": [*config.rewrite.skip, "free_batch"]})
        context = driver.corrected(
            self.origin.load(), config.model_copy(update={"rewrite": skipping}), self.run.backend
        )
        make_runnable(context.model)
        disputed = context.notes.get("disputed_when_shrinking", [])
        for node in context.nodes("Resize"):
            if node.source_name in (*disputed, *context.notes.get("resized", ())):
                old, new = node.inputs[0].shape or [None], node.outputs[0].shape or [None]
                self._resizings += [
                    _Resizing(*p, node.source_name in disputed) for p in zip(old, new, strict=False)
                ]
        if "batch" in self.notes:  # what was inferred for a free batch is not true of the baked one
            for node in context.nodes():
                for tensor in node.outputs:
                    tensor.shape = None
        return self._in_batches(self._runner(self._saved(context.model, "corrected")))

    def _saved(self, model: graph.Model, name: str) -> Path:
        progress.step("running the reference")
        return graph.save(model, self.work / f"{name}.onnx")[0]

    def _runner(self, path: Path) -> Runner:
        return self.opened.enter_context(honest_runner(self.run, path, self.mode))

    def _in_batches(self, source: Runner) -> Runner:
        if not (batch := self.notes.get("batch")):
            return source
        names = set(batch["names"])

        def batch_axes(tensors: list[graph.Variable] | list[graph.Tensor]) -> dict[str, int]:
            found = {
                x.name: [i for i, dim in enumerate(x.shape or ()) if _mentions(dim, names)] for x in tensors
            }
            return {name: axes[0] for name, axes in found.items() if axes}

        ends = self.run.model.graph
        unknown = {x.name: 0 for x in ends.outputs if x.shape is None or (x.shape and x.shape[0] is None)}
        return InBatches(source, batch["size"], batch_axes(ends.inputs), unknown | batch_axes(ends.outputs))


def honest_runner(run: Run, path: Path, mode: Mode) -> OnnxRunner:
    limit = min(run.config.limits.run_time, _EVALUATOR_SECONDS if mode == "standard" else math.inf)
    return OnnxRunner(rounding.runnable(path, run.folder("rounded")), limit, mode)


def _mentions(dim: int | str | None, names: set[str]) -> bool:
    return isinstance(dim, str) and not names.isdisjoint(re.findall(r"\w+", dim))


def _lands_right(resizing: _Resizing, sizes: dict[str, int]) -> bool:
    """Whether the source's float scale gives the intended size, and its runtime the intended samples."""
    if resizing.old is None or resizing.new is None:
        return False
    try:
        old, new = (np.float32(shapes.evaluate(str(dim), sizes)) for dim in (resizing.old, resizing.new))
    except (KeyError, ValueError):
        return False
    return bool(
        old and np.floor(old * (new / old)) == new and not (resizing.disputed_when_shrinking and new < old)
    )
