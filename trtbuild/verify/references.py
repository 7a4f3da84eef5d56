"""What the final graph is compared with: the untouched source wherever that runs.

Only where it does not, or has a known fault, does the source with our corrections stand in. That tests the
other passes, and is no evidence for the corrections.
"""

import math
import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from trtbuild import child, graph, progress, records, shapes, sources
from trtbuild.around import ends
from trtbuild.compare.comparison import Comparison, Tolerance
from trtbuild.config import Config
from trtbuild.config.schema import VerifySection
from trtbuild.cpu import noise, rounding
from trtbuild.cpu.cost import dimensions
from trtbuild.cpu.runtime import Feed, LoadError, Mode, OnnxRunner, Runner
from trtbuild.errors import ModelError, listed
from trtbuild.files import new_folder
from trtbuild.graph.runtime_gaps import make_runnable
from trtbuild.ops import operator
from trtbuild.outcome import Unchecked
from trtbuild.passes import driver
from trtbuild.rewrite.context import Context
from trtbuild.verify.adapters import Counted, InBatches, Retyped
from trtbuild.verify.subject import Subject
from trtbuild.walk import reach

# The source itself answers for these: one sample at a time, on padded inputs, or at its own sizes.
_ANSWERED_BY_THE_SOURCE = (
    "free_batch",
    "free_sizes",
    "free_traced_lengths",
    "pad",
    "bound_sizes",
    "preprocess",
    "postprocess",
)
_EVALUATOR_SECONDS = 10


@dataclass(frozen=True)
class Answer:
    outputs: Feed
    in_batches: bool = False  # from separate runs of the source
    gap: Unchecked | None = None  # set if it is from our own corrected graph


@dataclass(frozen=True)
class _Resizing:
    node: str
    old: int | str | None
    new: int | str | None
    disputed_when_shrinking: bool


class References:
    def __init__(self, subject: Subject, work: Path, opened: ExitStack, mode: Mode) -> None:
        self.subject, self.work, self.opened, self.mode = subject, work, opened, mode
        self.origin = subject.origin.graph
        self.notes: records.Notes = {} if subject.origin_is_rewritten else subject.rewriting["notes"]
        applied = [] if subject.origin_is_rewritten else subject.rewriting["rewrites"]
        self.corrections = list(dict.fromkeys(entry["pass"] for entry in applied if entry["correction"]))
        self.framework: Runner | None = None
        self.library: sources.Reference | None = None
        self.title = "the source ONNX" if subject.source else "the stopped build's ONNX"
        if subject.source and (
            framework := opened.enter_context(sources.reference(subject.source, subject.config, work))
        ):
            types = {tensor.name: tensor.dtype for tensor in self.origin.load().graph.inputs}
            self.framework, self.title, self.library = Retyped(framework, types), framework.title, framework
        self._invalid: LoadError | None = None

    def answer(self, feed: Feed) -> Answer:
        sizes = dimensions(self.subject.final.model, {name: array.shape for name, array in feed.items()})
        if not self.framework and (faulty := self._faulty_resize(sizes)):
            return self._beside_a_fault(feed, sizes, faulty)
        try:
            return self._from_the_source(feed, sizes)
        except child.ChildTimeoutError:
            raise
        except ModelError as refusal:
            if (gap := self._gap(refusal, sizes)) is None:
                raise
            return Answer(self._corrected(feed), gap=gap)

    def _from_the_source(self, feed: Feed, sizes: dict[str, int]) -> Answer:
        if self._invalid:
            raise self._invalid
        source, batch = self.counted(self.framework or self._untouched), self.notes.get("batch")
        count = batch and sizes.get(batch["names"][0])
        try:
            if not batch or count == batch["size"]:
                return Answer(source(feed))
            may_run = (self.framework or not batch["declared"]) and "new_axes" not in batch
            if may_run and not (count == 1 and batch.get("runs_at_one")):
                with suppress(ModelError):
                    return Answer(source(feed))
            return Answer(self._in_batches(source)(feed), in_batches=True)
        except LoadError as error:
            self._invalid = error
            raise

    def counted(self, source: Runner) -> Runner:
        return Counted.like(source, self.subject.rewriting["notes"], self.subject.final.model)

    def _gap(self, refusal: ModelError, sizes: dict[str, int]) -> Unchecked | None:
        """What goes unchecked if the corrected graph stands in; None if no correction explains this."""
        freed = self.notes.get("freed", {}) | self.notes.get("traced", {})
        mending = [name for name in self.corrections if name not in _ANSWERED_BY_THE_SOURCE]
        what = f"the correction by {', '.join(mending)}"
        if isinstance(refusal, LoadError):
            return Unchecked(what, f"the source is not valid. {refusal.message}") if mending else None
        if any(sizes.get(name) != size for name, size in freed.items()):
            fixed = " and ".join(f"{name} at {size}" for name, size in freed.items())
            how = ", by PyTorch's newer exporter (dynamo=True)" if "traced" in self.notes else ""
            return Unchecked(
                f"other sizes of {listed(freed)}",
                f"the source fixes {fixed}, and cannot run at another. Export it with dynamic sizes{how}",
            )
        if mending and not self.framework:
            return Unchecked(what, "the source does not run at the sizes that need it")
        return None

    def _faulty_resize(self, sizes: dict[str, int]) -> str | None:
        return next((each.node for each in self._resizings if not _lands_right(each, sizes)), None)

    def _beside_a_fault(self, feed: Feed, sizes: dict[str, int], node: str) -> Answer:
        """The source is still evidence if it happens to agree."""
        corrected = self._corrected(feed)
        with suppress(ModelError):
            answer, comparison = (
                self._from_the_source(feed, sizes),
                Comparison(Tolerance.of(VerifySection(), "fp32")),
            )
            comparison.add(answer.outputs, corrected, "")
            if not comparison.failures():
                return answer
        why = "the source has a known fault at some sizes, and is no reference there"
        return Answer(corrected, gap=Unchecked(f"the corrected Resize '{node}'", why))

    @cached_property
    def _untouched(self) -> Runner:
        model = self.origin.load()
        changed = bool(graph.tidy(model))  # a node that no output needs could still fail
        if self.subject.origin_is_rewritten and (ends.remove_back(model) or ends.front_of(model)):
            ends.remove_front(model)
            changed = True
        changed |= driver.as_configured(model, self.subject.origin.config, self.subject.backend)
        progress.step("running the source")
        changed |= make_runnable(model)
        runner = self._runner(self._saved(model, "untouched") if changed else self.origin.path)
        runner.tries_both_ways = not self.corrections  # its optimizer may drop the very node that is at fault
        return runner

    @cached_property
    def _correcting(self) -> Context:
        return driver.corrected(
            self.origin.load(),
            self.subject.origin.config,
            self.subject.backend,
            "batch" in self.notes,
        )

    @cached_property
    def _corrected(self) -> Runner:
        """A batch is left as it was, so that separate runs still test its freeing."""
        context = self._correcting
        make_runnable(context.model)
        if "batch" not in self.notes:
            return self.counted(self._runner(self._saved(context.model, "corrected")))
        for node in context.nodes():  # what was inferred for a free batch is not true of the baked one
            for tensor in node.outputs:
                tensor.shape = None
        return self._in_batches(self.counted(self._runner(self._saved(context.model, "corrected"))))

    @cached_property
    def _resizings(self) -> list[_Resizing]:
        disputed = self.notes.get("disputed_when_shrinking", [])
        named = {*disputed, *self.notes.get("resized", ())}
        return [
            _Resizing(node.source_name, old, new, node.source_name in disputed)
            for node in (self._correcting.nodes("Resize") if named else ())
            if node.source_name in named
            for old, new in zip(node.inputs[0].shape or [None], node.outputs[0].shape or [None], strict=False)
        ]

    def _saved(self, model: graph.Model, name: str) -> Path:
        progress.step("running the reference")
        return graph.save(model, self.work / f"{name}.onnx")[0]

    def _runner(self, path: Path) -> OnnxRunner:
        return self.opened.enter_context(honest_runner(self.subject.config, path, self.work, self.mode))

    def _in_batches(self, source: Runner) -> Runner:
        return InBatches(source, self.notes["batch"]["size"], *self._batch_axes)

    @cached_property
    def _batch_axes(self) -> tuple[dict[str, int], dict[str, int]]:
        """Of the inputs and of the outputs that have one."""
        names, ends = set(self.notes["batch"]["names"]), self.subject.final.model.graph

        def among(tensors: list[graph.Variable] | list[graph.Tensor]) -> dict[str, int]:
            found = {
                x.name: [i for i, dim in enumerate(x.shape or ()) if _mentions(dim, names)] for x in tensors
            }
            return {name: axes[0] for name, axes in found.items() if axes}

        unknown = {x.name: 0 for x in ends.outputs if x.shape is None or (x.shape and x.shape[0] is None)}
        return among(ends.inputs), unknown | among(ends.outputs)

    def outputs_across_samples(self) -> list[str]:
        """Those that read a freed batch's values and have no batch axis. Runs may agree by chance."""
        if "batch" not in self.notes:
            return []
        inputs, outputs = self._batch_axes
        return [
            y.name
            for y in self.subject.final.model.graph.outputs
            if y.name not in outputs and any(x.name in inputs for x in reach([y], _values_read))
        ]


def _values_read(tensor: graph.Tensor) -> list[graph.Tensor]:
    if (node := tensor.producer) is None:
        return []
    return [x for index, x in enumerate(graph.reads(node)) if index != operator(node.op).ignores_values_of]


def honest_runner(config: Config, path: Path, work: Path, mode: Mode) -> OnnxRunner:
    limit = min(config.limits.run_time, _EVALUATOR_SECONDS if mode == "standard" else math.inf)
    if noise.fix_noise(model := graph.load(path)):
        path = graph.save(model, new_folder(work, "noise") / path.name)[0]
    return OnnxRunner(rounding.runnable(path, new_folder(work, "rounded")), limit, mode)


def shared_noise(subject: Subject) -> list[graph.Node]:
    """The random nodes of the final graph that get the same noise as their twins in the source."""
    ours = noise.drawing(subject.final.model)
    if not ours or (subject.source and not subject.source.is_onnx) or "batch" in subject.rewriting["notes"]:
        return []
    theirs = {node.source_name for node in noise.drawing(subject.origin.graph.load())}
    return [node for node in ours if node.source_name in theirs and node.outputs[0].shape is not None]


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
