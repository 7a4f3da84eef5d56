"""The state of one run, and the bookkeeping that every stage shares: timing, caching and the record."""

from __future__ import annotations

import functools
import importlib.metadata
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtbuild import folder, progress
from trtbuild.cache import Artifact, Cache, Entry
from trtbuild.config import Config
from trtbuild.errors import Error
from trtbuild.files import Watch
from trtbuild.outcome import STAGES, Json, Outcome, Unchecked
from trtbuild.profiles import Profile

if TYPE_CHECKING:
    from trtbuild.engine import Backend, Job
    from trtbuild.graph import Model
    from trtbuild.shapes import Accepted, Analysis
    from trtbuild.sources import Source

LIBRARIES = ("onnx", "onnx-graphsurgeon", "onnxruntime", "polygraphy", "numpy")


class WithdrawnError(Exception):
    """The build must start over without these corrections."""

    def __init__(self, corrections: dict[str, str]) -> None:
        self.corrections = corrections


@functools.cache
def installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


@dataclass
class Made:
    """What a stage made: its outcome, files to keep, and entries for the top level of the report."""

    outcome: Outcome
    files: list[Path] = field(default_factory=list)
    facts: Json = field(default_factory=dict)
    repeatable: bool = True  # or it is not cached


@dataclass
class Run:
    config: Config
    report: Json
    work: Path
    cache: Cache | None
    strict: bool
    wanted: tuple[str, ...]
    backend: Backend = field(init=False)
    source: Source | None = None  # None when finishing a build whose source is not on this machine
    source_key: str | None = None  # None for a model in memory, which cannot be cached
    data_key: str | None = None  # of the samples, once a stage has asked
    withdrawn: dict[str, str] = field(default_factory=dict)  # corrections that the source refuted, and how
    watched: Watch = field(default_factory=Watch)  # the user's files that results are keyed by
    converted: dict[str, Artifact] = field(default_factory=dict)
    rewritten: dict[str, Artifact] = field(default_factory=dict)  # empty when a build is finished from later
    files: dict[str, Artifact] = field(default_factory=dict)  # the graph so far, the engine, and logs
    early_build: tuple[Job, Path] | None = None
    _model: Model | None = None
    _analysis: Analysis | None = None

    @property
    def onnx(self) -> Path:
        return graph_path(self.files)

    @property
    def is_narrowed(self) -> bool:
        """Whether the precision stage changed the graph, and the one from before it is at hand."""
        return bool(self.rewritten) and self.rewritten[folder.ONNX].sha256 != self.files[folder.ONNX].sha256

    def rewriting(self, config: Config) -> Config:
        """`config`, without the corrections that were withdrawn."""
        withdrawn = self.withdrawn or self.report["stages"]["rewrite"].get("withdrawn", {})
        skipping = config.rewrite.model_copy(update={"skip": [*config.rewrite.skip, *withdrawn]})
        return config.model_copy(update={"rewrite": skipping})

    @property
    def graph_key(self) -> list[str]:
        return [self.files[name].sha256 for name in (folder.ONNX, folder.WEIGHTS) if name in self.files]

    @property
    def profiles(self) -> list[Profile]:
        return [Profile.from_json(profile) for profile in self.report.get("profiles", ())]

    @property
    def model(self) -> Model:
        if self._model is None:
            from trtbuild import graph

            self._model = graph.load(self.onnx)
        return self._model

    @property
    def analysis(self) -> Analysis:
        if self._analysis is None:
            from trtbuild import shapes

            self._analysis = shapes.infer(self.model, self.profiles)
        return self._analysis

    @property
    def accepted(self) -> Accepted:
        from trtbuild import shapes

        return shapes.Accepted.from_json(self.report["stages"]["shapes"]["accepted"])

    def hold(self, model: Model | None, analysis: Analysis | None = None) -> None:
        """Keep the graph that is in memory, to spare later stages loading and analysing it again."""
        self._model, self._analysis = model, analysis

    def settings(self, *sections: str) -> Json:
        return {name: self.report["config"][name] for name in sections}

    def folder(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.work))

    def cached(self, name: str, key: Any, make: Callable[[Path], Made]) -> tuple[Entry, bool]:
        """What `make` makes in an empty folder, and whether it came from the cache. None is no key."""
        here = self.folder(name)
        if entry := self.look_up(name, key, here):
            return entry, True
        try:
            made = make(here)
        except Error as error:
            error.files += [log for log in here.glob("*.log") if log not in error.files]
            raise
        self.watched.require_unchanged()
        kept = [*made.files, *(log for log in here.glob("*.log") if log.stat().st_size)]
        data = {"outcome": asdict(made.outcome), "facts": made.facts}
        entry = Entry(data, {path.name: Artifact.of(path) for path in kept})
        if self.cache and key is not None and made.repeatable:
            self.cache.put(name, [key, self._libraries], entry)
        return entry, False

    def look_up(self, name: str, key: Any, into: Path) -> Entry | None:
        return self.cache.get(name, [key, self._libraries], into) if self.cache and key is not None else None

    @property
    def _libraries(self) -> list[str | None]:
        return [installed_version(package) for package in LIBRARIES]

    def stage(self, name: str, key: Any, make: Callable[[Path], Made]) -> None:
        entry, from_cache = self.cached(name, key, make)
        if folder.ONNX in entry.files:
            self.files.pop(folder.WEIGHTS, None)
            if from_cache:
                self.hold(None)
        self.files |= entry.files
        self.report |= entry.data["facts"]
        self.record(name, Outcome(**entry.data["outcome"]), from_cache)

    def record(self, name: str, outcome: Outcome, from_cache: bool = False) -> None:
        status = "skipped" if outcome.skipped else "cached" if from_cache else "ok"
        head: Json = {
            "status": status,
            "seconds": 0.0,
            "summary": outcome.summary,
            "warnings": outcome.warnings,
        }
        if outcome.skipped:
            head["reason"] = outcome.summary
        if name == "verify":
            head["unchecked"] = [Unchecked("the whole graph", outcome.summary).to_json()] * outcome.skipped
        self.report["stages"][name] = head | outcome.details

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        """Record any failure inside as that stage's."""
        try:
            yield
        except Exception as problem:
            summary = problem.message if isinstance(problem, Error) else str(problem)
            details = problem.measured if isinstance(problem, Error) else {}
            if name == "verify":
                details = {"unchecked": []} | details
            self.report["stages"][name] = details | {
                "status": "failed",
                "seconds": 0.0,
                "summary": summary,
                "warnings": [],
            }
            self.skip_after(name, f"the {name} stage failed")
            raise

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        progress.emit(progress.StageEvent(name, "started"))
        started = time.monotonic()
        try:
            with self.blaming(name):
                yield
        except KeyboardInterrupt:
            self.report["stages"][name]["status"] = "failed"
            raise
        finally:
            record = self.report["stages"][name]
            record["seconds"] = round(time.monotonic() - started, 3)
            progress.emit(progress.StageEvent(name, record["status"], record["seconds"]))

    def skip_after(self, last: str | None, reason: str) -> None:
        for name in STAGES[STAGES.index(last) + 1 if last else 0 :]:
            self.record(name, Outcome(reason, skipped=True))


def graph_path(files: dict[str, Artifact]) -> Path:
    """The ONNX file among `files`, with it and its weights checked."""
    if folder.WEIGHTS in files:
        files[folder.WEIGHTS].path  # noqa: B018 - checks the file
    return files[folder.ONNX].path
