"""Check a graph's front and back, each cut out of it, against NumPy and Pillow.

The model between them is then compared with the source on just what the front makes. So the grey level by
which two resizers may differ is never taken for an error of the model, and hides none.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from trtbuild import graph
from trtbuild.around import ends, fitting
from trtbuild.around.decoding import Decoder
from trtbuild.artifacts import InMemory, StoredGraph
from trtbuild.cache import Artifact
from trtbuild.cpu.runtime import Feed, Runner
from trtbuild.errors import CheckError
from trtbuild.files import new_folder
from trtbuild.folder import ONNX
from trtbuild.graph import Model
from trtbuild.verify.references import honest_runner
from trtbuild.verify.subject import Subject

_GREY_LEVELS = 1.01
_TIE = 1e-5  # scores as near as this may round into another order
_REPORT_IT = "Please report this fault in trtbuild. To go on, do that step outside the engine."


class Surroundings:
    """`subject` has graphs that end at the model's own outputs."""

    def __init__(self, whole: Subject, work: Path, opened: ExitStack) -> None:
        self.whole, self.work, self.opened, self.config = whole, work, opened, whole.config
        self.front, self.back = ends.front_of(whole.final.model), ends.back_of(whole.final.model)
        self.subject, self.decoder = whole, None
        self.front_error, self.found_anything = 0.0, False
        if self.back and self.config.postprocess:
            self.decoder = Decoder(self.config.postprocess, self.back, self.config.preprocess, self.front)
            final, wide = (each and self._cut(each, ends.remove_back) for each in (whole.final, whole.wide))
            assert final
            self.subject = replace(whole, final=final, wide=wide)
        front, back = self.front, self.back
        self._front = front and self._runner(lambda model: ends.keep_only_front(model, front))
        self._back = back and self._runner(lambda model: ends.keep_only_back(model, back))

    def _cut(self, stored: StoredGraph, cut: Callable[[Model], object]) -> StoredGraph:
        cut(model := stored.load())
        files = graph.save(model, new_folder(self.work, "part") / ONNX)
        return StoredGraph(
            {file.name: Artifact(file, "") for file in files}, stored.profiles, InMemory(model)
        )

    def _runner(self, cut: Callable[[Model], object]) -> Runner:
        path = self._cut(self.whole.final, cut).files[ONNX].location
        return self.opened.enter_context(honest_runner(self.config, path, self.work, "plain"))

    @property
    def for_the_source(self) -> Subject:
        """With a final graph that takes what the source takes."""
        if not self.front:
            return self.subject
        ends.remove_front(model := self.subject.final.load())
        return replace(self.subject, final=replace(self.subject.final, held=InMemory(model)))

    def prepared(self, feed: Feed, label: str = "") -> Feed:
        """What the model gets. With a `label`, that is checked."""
        if not (self._front and self.front and (asked := self.config.preprocess)):
            return feed
        made = self._front(feed)[self.front.result]
        if label:
            pixels = made.transpose(0, 2, 3, 1) if self.front.layout == "nchw" else made
            levels = fitting.grey_levels(feed[self.front.input], asked, self.front)
            wanted = (levels - np.array(asked.mean, np.float32)) * np.array(asked.scale, np.float32)
            rounding = np.abs(wanted) * np.finfo(made.dtype).eps if made.dtype.kind == "f" else 0.5
            steps = (np.abs(pixels - wanted) - rounding) / np.maximum(np.abs(asked.scale), 1e-30)
            self.front_error = max(self.front_error, float(steps.max()))
            if not steps.max() <= _GREY_LEVELS:
                raise CheckError(
                    f"`preprocess` is off by {steps.max():.3g} grey levels, at {label}.", _REPORT_IT
                )
        return feed | {self.front.input: made}

    def decoded(self, feed: Feed, heads: Feed, label: str = "") -> Feed | None:
        """The graph's own outputs. With a `label`, they are checked."""
        if not (self._back and self.decoder):
            return None
        got = self._back(feed | heads)
        if label and all(
            np.isfinite(heads[name]).all() for name in (self.decoder.back.scores, self.decoder.back.boxes)
        ):
            wanted = self.decoder(feed, heads)
            self.found_anything |= bool(wanted.get(ends.DETECTIONS[0], np.ones(1)).any())
            wrong = [name for name in wanted if not _agree(wanted[name], got[name])]
            if wrong and not self.decoder.has_near_ties(heads, _TIE):
                raise CheckError(f"`postprocess` gives a wrong '{wrong[0]}', at {label}.", _REPORT_IT)
        return got


def _agree(wanted: graph.Array, got: graph.Array) -> bool:
    return wanted.shape == got.shape and np.allclose(
        got, wanted, rtol=1e-4, atol=1e-3 if wanted.ndim > 2 else 1e-6
    )
