"""The state of one run, and the bookkeeping that every stage shares: timing, caching and the record."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from trtbuild import cache, folder, progress, records
from trtbuild.artifacts import InMemory, StoredGraph
from trtbuild.cache import Artifact, Cache, Cached
from trtbuild.config import Config
from trtbuild.engine import Backend, Job
from trtbuild.errors import Error
from trtbuild.files import Watch, new_folder
from trtbuild.outcome import STAGES, Json, Outcome
from trtbuild.pipeline.tasks import Made, Task
from trtbuild.profiles import Profile
from trtbuild.samples.data.files import Found, find_files, label_files
from trtbuild.sources import Source
from trtbuild.version import installed_version

LIBRARIES = ("onnx", "onnx-graphsurgeon", "onnxruntime", "polygraphy", "numpy")


class WithdrawnError(Exception):
    """The build must start over without these corrections."""

    def __init__(self, corrections: dict[str, str]) -> None:
        self.corrections = corrections


@dataclass(frozen=True)
class Done:
    """What a task made, now or in an earlier run."""

    outcome: Outcome
    files: dict[str, Artifact]
    facts: Json
    held: InMemory
    from_cache: bool


@dataclass
class Run:
    config: Config
    report: records.Report
    work: Path
    cache: Cache | None
    strict: bool
    wanted: tuple[str, ...]
    withdrawn: dict[str, str]  # corrections that the source refuted, and how
    backend: Backend = field(init=False)
    source: Source | None = None  # None when finishing a build whose source is not on this machine
    watched: Watch = field(default_factory=Watch)  # the user's files that results are keyed by
    converted: StoredGraph = field(init=False)
    rewritten: StoredGraph | None = None  # None when a build is finished from later
    files: dict[str, Artifact] = field(default_factory=dict)  # the graph so far, the engine, and logs
    held: InMemory = field(default_factory=InMemory)
    early_build: Job | None = None
    encoder: StoredGraph | None = None  # for a decoder, the part that was built before it
    is_bare: bool = False  # a model's path came with no config
    done: dict[tuple[str, str | None], Done] = field(
        default_factory=dict
    )  # in this run, which may have no cache

    @property
    def graph(self) -> StoredGraph:
        profiles = [Profile.from_json(profile) for profile in self.report.get("profiles", ())]
        return replace(StoredGraph.among(self.files), profiles=profiles, held=self.held)

    @cached_property
    def samples(self) -> str | None:
        """A hash of the samples. Listing them is also when the report learns of the files that are none."""
        if (root := self.config.data.path) is None:
            return None
        found = find_files(root, labels := self.config.data.labels)
        names = [path.relative_to(root).as_posix() if path != root else path.name for path in found.samples]
        labelling = label_files(labels) if labels else []
        names += [path.relative_to(labels).as_posix() for path in labelling if labels]
        hashed = cache.digest([names, self.watched.sha256_all([*found.samples, *labelling])])
        self.note_samples(found)
        return hashed

    def note_samples(self, found: Found) -> None:
        self.report["data"] = {"files": len(found.samples), "left_out": found.left_out}
        self.report["warnings"] += found.warnings

    def reconfigure(self, config: Config) -> None:
        self.config, self.report["config"] = config, config.model_dump(mode="json")

    def folder(self, name: str) -> Path:
        return new_folder(self.work, name)

    def is_cached(self, task: Task) -> bool:
        name, key = _identity(task)
        return (name, key) in self.done or bool(
            self.cache and key and self.cache.get(name, key, self.folder(name))
        )

    def cached(
        self, task: Task, first: Callable[[], None] | None = None, instead: Callable[[], Made] | None = None
    ) -> Done:
        """`first` is called if the task must be done. `instead` finishes one that is already under way."""
        name, key = _identity(task)
        if (name, key) in self.done:
            return self.done[name, key]
        here = self.folder(name)
        if self.cache and key and (entry := self.cache.get(name, key, here)):
            return Done(Outcome(**entry.data["outcome"]), entry.files, entry.data["facts"], InMemory(), True)
        try:
            if first:
                first()
            made = instead() if instead else task.make(here)
        except Error as error:
            error.files += [log for log in here.glob("*.log") if log not in error.files]
            raise
        self.watched.require_unchanged()
        logs = [log for log in here.glob("*.log") if log.stat().st_size]
        kept = {path.name: Artifact.of(path) for path in (*made.files, *logs)}
        if self.cache and key and made.repeatable:
            self.cache.put(name, key, Cached({"outcome": asdict(made.outcome), "facts": made.facts}, kept))
        self.done |= {(name, key): Done(made.outcome, kept, made.facts, InMemory(), False)} if key else {}
        return Done(made.outcome, kept, made.facts, made.held, False)

    def stage(
        self,
        name: str,
        task: Task,
        first: Callable[[], None] | None = None,
        instead: Callable[[], Made] | None = None,
    ) -> Outcome:
        done = self.cached(task, first, instead)
        self.adopt(done)
        self.record(name, done.outcome, done.from_cache)
        return done.outcome

    def adopt(self, done: Done) -> None:
        if folder.ONNX in done.files:
            self.files.pop(folder.WEIGHTS, None)
            self.held = done.held
        self.files |= done.files
        records.plain(self.report).update(done.facts)

    def record(self, name: str, outcome: Outcome, from_cache: bool = False) -> None:
        details = dict(outcome.details)
        if outcome.skipped:
            details["reason"] = outcome.summary
            if name == "verify":
                details.setdefault("unchecked", [records.Gap(what="the whole graph", why=outcome.summary)])
        status: records.Status = "skipped" if outcome.skipped else "cached" if from_cache else "ok"
        self._write(name, status, outcome.summary, outcome.warnings, details)

    def _write(
        self, name: str, status: records.Status, summary: str, warnings: list[str], details: Mapping[str, Any]
    ) -> None:
        head = records.Stage(status=status, seconds=0.0, summary=summary, warnings=warnings)
        always: Json = {"unchecked": []} if name == "verify" else {}
        self.report["stages"][name] = cast(records.Stage, {**head, **always, **details})

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        """Record any failure inside as that stage's."""
        try:
            yield
        except Exception as problem:
            summary = problem.message if isinstance(problem, Error) else str(problem)
            self._write(name, "failed", summary, [], problem.measured if isinstance(problem, Error) else {})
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


def _identity(task: Task) -> tuple[str, str | None]:
    return type(task).__name__.lower(), cache.key_of([task, list(map(installed_version, LIBRARIES))])
