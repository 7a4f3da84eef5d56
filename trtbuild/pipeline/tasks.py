"""The work that is cached. A task's key is made from its fields, and it is given nothing else.

Its config has only the keys that it reads. It imports its tools only when it must be done.
"""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from trtbuild import bench, engine, folder, records, sources
from trtbuild.artifacts import InMemory, Origin, StoredGraph
from trtbuild.cache import Artifact
from trtbuild.config import Config
from trtbuild.config.engine import EngineSection
from trtbuild.errors import Error
from trtbuild.files import new_folder
from trtbuild.outcome import Json, Outcome
from trtbuild.profiles import Profile
from trtbuild.verify.subject import Subject

_WITHDRAWN = "withdrawn, because it disagrees with the source"


@dataclass(frozen=True)
class Made:
    """An outcome, files to keep, and entries for the top level of the report."""

    outcome: Outcome
    files: list[Path] = field(default_factory=list)
    facts: Json = field(default_factory=dict)
    held: InMemory = field(default_factory=InMemory)
    repeatable: bool = True  # or it is not cached


class Task(Protocol):
    def make(self, work: Path) -> Made: ...


@dataclass(frozen=True)
class Convert:
    order: sources.ConversionOrder

    def make(self, work: Path) -> Made:
        converted = sources.convert(self.order, work)
        return Made(converted.outcome, [] if self.order.source.is_onnx else copied(converted.onnx, work))


@dataclass(frozen=True)
class Rewrite:
    READS = (
        "model.inputs", "model.outputs", "constants", "dims", "profiles", "pad", "rewrite",
        "limits.folded_constant",
        "data.ranges", "precision.type", "precision.keep_nodes", "precision.keep_ops",
        "bounds", "preprocess", "postprocess",
    )  # fmt: skip

    origin: Origin
    withdrawn: dict[str, str]
    backend: engine.Backend

    def make(self, work: Path) -> Made:
        from trtbuild.passes import driver

        result = driver.rewrite(self.origin.graph.load(), self.origin.config, self.backend)
        made = _with_graph(
            self._with_withdrawals(result.outcome), InMemory(result.model, result.analysis), work
        )
        return replace(made, facts=made.facts | _profiles(result.profiles))

    def _with_withdrawals(self, outcome: Outcome) -> Outcome:
        if not self.withdrawn:
            return outcome
        declined: list[records.Change] = [
            {
                "pass": name,
                "nodes": [],
                "reason": f"{_WITHDRAWN}: {why}",
                "correction": True,
            }
            for name, why in self.withdrawn.items()
        ]
        warnings = [f"The correction {each['pass']} was {each['reason'].rstrip('.')}." for each in declined]
        details = {
            **outcome.details,
            "withdrawn": self.withdrawn,
            "declined": outcome.details["declined"] + declined,
        }
        return replace(outcome, details=details, warnings=outcome.warnings + warnings)


@dataclass(frozen=True)
class LowerAgain:
    graph: StoredGraph
    config: Config
    backend: engine.Backend

    def make(self, work: Path) -> Made:
        from trtbuild.passes import driver

        model = self.graph.load()
        outcome = driver.lower_again(model, self.config, self.graph.profiles, self.backend)
        return _with_graph(outcome, InMemory(model), work) if outcome.details["rewrites"] else Made(outcome)


@dataclass(frozen=True)
class Prove:
    graph: StoredGraph
    strict: bool
    keep_ranges: bool

    def make(self, work: Path) -> Made:
        from trtbuild.shapes import prove

        graph = self.graph
        proof = prove(
            graph.model, graph.analysis, graph.profiles, strict=self.strict, keep_ranges=self.keep_ranges
        )
        return Made(proof.outcome, facts=_profiles(proof.profiles))


@dataclass(frozen=True)
class Census:
    """The `precision` stage for FP32, which changes nothing."""

    graph: StoredGraph

    def make(self, work: Path) -> Made:
        from trtbuild.precision import describe

        return Made(describe(self.graph.model, self.graph.profiles))


@dataclass(frozen=True)
class Narrow:
    READS = (
        "precision",
        "data",
        "verify",
        "limits",
        "rewrite",
        "engine.target_gpus",
        "engine.hardware_compatibility",
        "bounds",
        "preprocess",
        "postprocess",
    )

    graph: StoredGraph
    config: Config
    samples: str | None
    accepted: records.Accepted
    backend: engine.Backend

    def make(self, work: Path) -> Made:
        from trtbuild.around import ends
        from trtbuild.passes import driver
        from trtbuild.precision import apply
        from trtbuild.shapes import Accepted

        # From its file, where the weights stay while each trial copies the graph.
        model, profiles = self.graph.load(), self.graph.profiles
        back = ends.remove_back(model)
        outcome = apply(
            model, self.config, profiles, Accepted.from_json(self.accepted), self.backend, work, back
        )
        driver.lower_leftovers(model, self.config, profiles, self.backend)
        driver.decode_again(model, self.config, profiles, self.backend)
        timed_out = outcome.details.get("search", {}).get("timed_out")
        return replace(_with_graph(outcome, InMemory(model), work), repeatable=not timed_out)


@dataclass(frozen=True)
class Verify:
    READS = (
        "model",
        "constants",
        "dims",
        "profiles",
        "verify",
        "limits",
        "data",
        "precision.type",
        "preprocess",
        "postprocess",
    )

    subject: Subject

    def make(self, work: Path) -> Made:
        from trtbuild.verify.stage import verify_against_source

        return Made(verify_against_source(self.subject, work), list(work.glob(folder.PICTURES)))


@dataclass(frozen=True)
class Build:
    graph: StoredGraph
    config: EngineSection
    backend: engine.Backend

    def start(self, work: Path) -> engine.Job:
        plan = work / folder.ENGINE
        return engine.start_build(self.graph.path, self.graph.profiles, self.config, self.backend, plan, work)

    @staticmethod
    def finish(job: engine.Job) -> Made:
        return Made(job.result(), [job.work / folder.ENGINE, *job.work.glob("*.log")])

    def make(self, work: Path) -> Made:
        return self.finish(self.start(work))


@dataclass(frozen=True)
class Unquantized:
    """What the plan would cost with no Q/DQ nodes. It has no figures if that cannot be told."""

    build: Build

    def make(self, work: Path) -> Made:
        from trtbuild.graph import save
        from trtbuild.precision.stripping import without_quantization

        path = save(without_quantization(self.build.graph.load()), work / folder.ONNX)[0]
        graph = StoredGraph({folder.ONNX: Artifact(path, "")}, self.build.graph.profiles)
        try:
            plan = (
                replace(self.build, graph=graph)
                .start(new_folder(work, "twin"))
                .result()
                .details.get("plan", {})
            )
        except Error:
            return Made(Outcome(""), repeatable=False)
        return Made(
            Outcome("", {key: plan[key] for key in ("kernels", "bytes_moved") if "bytes_moved" in plan})
        )


@dataclass(frozen=True)
class Trtexec:
    graph: StoredGraph
    config: EngineSection
    backend: engine.Backend

    def make(self, work: Path) -> Made:
        from trtbuild.engine.trtexec import equivalent

        graph = self.graph
        command = equivalent(graph.model, graph.analysis, graph.profiles, self.config, self.backend)
        return Made(Outcome(""), facts={"trtexec": command})


@dataclass(frozen=True)
class CpuBaseline:
    READS = ("benchmark.duration", "data", "limits.run_time")

    graph: StoredGraph
    config: Config
    machine: str

    def make(self, work: Path) -> Made:
        return Made(Outcome("", bench.cpu_baseline(self.graph.path, self.graph.profiles, self.config, work)))


@dataclass(frozen=True)
class Layers:
    """The final graph, layer by layer, for the report's page."""

    FILE = "layers.json"

    graph: StoredGraph
    accepted: records.Accepted | None

    def make(self, work: Path) -> Made:
        from trtbuild.report.layers import describe
        from trtbuild.shapes import Accepted

        graph, accepted = self.graph, Accepted.from_json(self.accepted) if self.accepted else None
        document = describe(graph.model, graph.profiles, analysis=graph.analysis, accepted=accepted)
        (work / self.FILE).write_text(json.dumps(document), encoding="utf-8")
        return Made(Outcome(""), [work / self.FILE])


def copied(onnx: Path, work: Path) -> list[Path]:
    """The graph's files, under the names that a build's folder has."""
    from trtbuild import graph

    return graph.save(graph.load(onnx), new_folder(work, "onnx") / folder.ONNX)


def _with_graph(outcome: Outcome, held: InMemory, work: Path) -> Made:
    from trtbuild.graph import save, type_name

    assert held.model
    ends = {"inputs": held.model.graph.inputs, "outputs": held.model.graph.outputs}
    signature = {
        side: [
            records.Tensor(
                name=x.name, dtype=type_name(x.dtype), shape=None if x.shape is None else list(x.shape)
            )
            for x in tensors
        ]
        for side, tensors in ends.items()
    }
    return Made(outcome, save(held.model, new_folder(work, "onnx") / folder.ONNX), signature, held)


def _profiles(profiles: list[Profile]) -> Json:
    return {"profiles": [profile.to_json() for profile in profiles]}
