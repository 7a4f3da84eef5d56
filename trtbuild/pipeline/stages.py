"""The stages, in order. Each states what its result depends on, and imports its tools on a cache miss."""

import json
import platform
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from trtbuild import bench, cache, engine, folder, sources
from trtbuild.cache import Artifact
from trtbuild.errors import CheckError
from trtbuild.outcome import Json, Outcome, Unchecked
from trtbuild.pipeline.run import Made, Run, WithdrawnError, installed_version
from trtbuild.sources.request import wanted_shapes
from trtbuild.verify.data.files import find_files

# Above this, the builder and ONNX Runtime together could exhaust memory that either alone would not.
_OVERLAP_BELOW_BYTES = 512 << 20


def convert(run: Run) -> None:
    source = run.source
    assert source

    def make(work: Path) -> Made:
        if "rewrite" in run.wanted:
            _warm_up(run)
        converted = sources.convert(source, run.config, work)
        if source.is_onnx:
            return Made(converted.outcome)
        from trtbuild import graph

        return Made(
            converted.outcome, graph.save(graph.load(converted.onnx), run.folder("onnx") / folder.ONNX)
        )

    run.stage("convert", _convert_key(run), make)
    run.converted = dict(run.files)
    if source.is_onnx and source.path and run.wanted == ("convert",):
        from trtbuild import graph

        saved = graph.save(graph.load(source.path), run.folder("onnx") / folder.ONNX)
        run.files |= {path.name: Artifact.of(path) for path in saved}


def rewrite(run: Run) -> None:
    def make(work: Path) -> Made:
        _warm_up(run)
        from trtbuild import graph
        from trtbuild.passes import driver
        from trtbuild.pipeline.origin import Origin

        origin = Origin.of(run)
        result = driver.rewrite(origin.load(), run.rewriting(origin.config), run.backend)
        run.hold(result.model, result.analysis)
        facts = _signature(run) | {"profiles": [profile.to_json() for profile in result.profiles]}
        return Made(
            _with_withdrawals(result.outcome, run.withdrawn),
            graph.save(result.model, work / folder.ONNX),
            facts,
        )

    settings = run.settings("constants", "profiles", "pad", "rewrite", "limits")
    settings["ranged"] = sorted(run.config.data.ranges)  # these names are checked here
    settings["precision"] = run.config.precision.type  # what has a fused kernel depends on it
    origin = run.graph_key or run.source_key
    run.stage("rewrite", [origin, _model_settings(run), settings, run.withdrawn, run.backend.cache_key], make)
    run.rewritten = dict(run.files)


def shapes(run: Run) -> None:
    goes_on = "precision" in run.wanted

    def make(_: Path) -> Made:
        from trtbuild.shapes import prove

        proof = prove(run.model, run.analysis, run.profiles, strict=run.strict, keep_ranges=goes_on)
        details = proof.outcome.details | {"moved": proof.profiles != run.profiles}
        return Made(
            replace(proof.outcome, details=details),
            facts={"profiles": [profile.to_json() for profile in proof.profiles]},
        )

    run.stage("shapes", [run.graph_key, run.report["profiles"], run.strict, goes_on], make)


def precision(run: Run) -> None:
    def make(work: Path) -> Made:
        from trtbuild import graph
        from trtbuild.passes import driver
        from trtbuild.precision import apply

        outcome = apply(run.model, run.config, run.profiles, run.accepted, run.backend, work)
        if run.config.precision.type == "fp32":
            return Made(outcome)
        driver.lower_leftovers(run.model, run.config, run.profiles, run.backend)
        run.hold(run.model)
        saved = graph.save(run.model, run.folder("onnx") / folder.ONNX)
        return Made(outcome, saved, _signature(run), not outcome.details.get("search", {}).get("timed_out"))

    run.stage("precision", _precision_key(run), make)


def fail_on_known_blockers(run: Run) -> None:
    """The search for a precision can take minutes, and would not help a graph that cannot be built."""
    if "engine" not in run.wanted or run.config.precision.type == "fp32":
        return
    with run.blaming("precision"):
        is_cached = run.look_up("precision", _precision_key(run), run.folder("precision"))
    with run.blaming("engine"):
        if not is_cached and run.backend.refusals(run.model, run.analysis, run.profiles):
            _start_build(run, run.folder("engine"))[0].result()


def verify(run: Run) -> None:
    def make(work: Path) -> Made:
        from trtbuild.pipeline.verification import verify_against_source

        _start_build_early(run)
        return Made(verify_against_source(run, work))

    if not run.config.verify.enabled:
        run.record("verify", Outcome("turned off by `verify: false`", skipped=True))
        return
    settings = run.settings("constants", "profiles", "pad", "rewrite", "verify", "limits")
    origin = _convert_key(run) if run.source else None
    run.stage("verify", origin and [origin, run.graph_key, settings, _data_key(run)], make)
    if refuted := run.report["stages"]["verify"].get("withdraw"):
        raise WithdrawnError(refuted)
    hold_to_strict(run, "verify")


def hold_to_strict(run: Run, stage: str) -> None:
    """Also for a stage that a stopped build went through without --strict."""
    record = run.report["stages"][stage]
    if run.strict and stage == "shapes" and record.get("moved"):
        raise CheckError(
            "--strict needs a profile whose ends run, and this build had to move them.",
            "Leave out --strict, or correct the profile and build from the config again.",
            details=record["warnings"],
        )
    if not (run.strict and stage == "verify" and run.config.verify.enabled):
        return
    if record["status"] == "skipped":
        error = CheckError(
            f"--strict needs a verified model, and it was not verified: {record['summary']}",
            "Leave out --strict, or set `verify: false` to accept an unverified engine.",
        )
    elif record.get("unchecked"):
        error = CheckError(
            "--strict needs a fully verified model, and parts of this one are unchecked.",
            "Do as each line says, or leave out --strict.",
            details=[str(Unchecked(each["what"], each["why"])) for each in record["unchecked"]],
        )
    else:
        return
    error.measured = {key: value for key, value in record.items() if key != "reason"}
    raise error


def build_engine(run: Run) -> None:
    def make(work: Path) -> Made:
        job, plan = run.early_build or _start_build(run, work)
        return Made(job.result(), [plan, *plan.parent.glob("*.log")])

    run.stage("engine", _engine_key(run), make)


def benchmark(run: Run) -> None:
    def time_on_cpu(work: Path) -> Made:
        return Made(Outcome("", bench.cpu_baseline(run.onnx, run.report, run.config, work)))

    if not run.config.benchmark.enabled:
        run.record("benchmark", Outcome("engine not run: turned off by `benchmark: false`", skipped=True))
        return
    on_gpu = run.backend.gpu is not None  # only then are the files read, and so worth checking
    plan = run.files[folder.ENGINE].path if on_gpu else run.files[folder.ENGINE].location
    onnx = run.onnx if on_gpu else run.files[folder.ONNX].location
    outcome = bench.run(plan, onnx, run.report, run.config, run.folder("benchmark"), strict=run.strict)
    if outcome.skipped:
        key = [run.graph_key, run.report["profiles"], run.settings("benchmark", "data"), platform.node()]
        baseline = run.cached("baseline", key, time_on_cpu)[0].data["outcome"]["details"]
        outcome = replace(outcome, details=outcome.details | {"cpu_baseline": baseline})
    run.record("benchmark", outcome)


IN_ORDER: dict[str, Callable[[Run], None]] = {
    "convert": convert,
    "rewrite": rewrite,
    "shapes": shapes,
    "precision": precision,
    "verify": verify,
    "engine": build_engine,
    "benchmark": benchmark,
}


def layers(run: Run) -> Json:
    """The final graph, layer by layer, for the report's page."""
    proof = run.report["stages"]["shapes"].get("accepted")

    def make(work: Path) -> Made:
        from trtbuild.report.layers import describe

        accepted = run.accepted if proof else None
        document = describe(run.model, run.profiles, analysis=run.analysis, accepted=accepted)
        (work / "layers.json").write_text(json.dumps(document), encoding="utf-8")
        return Made(Outcome(""), [work / "layers.json"])

    entry, _ = run.cached("layers", [run.graph_key, run.report.get("profiles"), proof], make)
    document: Json = json.loads(entry.files["layers.json"].path.read_bytes())
    return document


def _with_withdrawals(outcome: Outcome, withdrawn: dict[str, str]) -> Outcome:
    if not withdrawn:
        return outcome
    reasons = {
        name: f"withdrawn, because it disagrees with the source: {why}" for name, why in withdrawn.items()
    }
    declined = [
        {"pass": name, "nodes": [], "reason": why, "correction": True} for name, why in reasons.items()
    ]
    details = outcome.details | {"withdrawn": withdrawn, "declined": outcome.details["declined"] + declined}
    warnings = [f"The correction {name} was {why.rstrip('.')}." for name, why in reasons.items()]
    return replace(outcome, details=details, warnings=outcome.warnings + warnings)


def _warm_up(run: Run) -> None:
    """Start the children that later stages need, so that their imports run beside this one."""
    run.backend.warm_up()
    if "verify" in run.wanted and run.config.verify.enabled:
        from trtbuild.verify import runtime

        runtime.warm_up()


def _signature(run: Run) -> Json:
    from trtbuild.graph import type_name

    ends = {"inputs": run.model.graph.inputs, "outputs": run.model.graph.outputs}
    return {
        side: [
            {"name": x.name, "dtype": type_name(x.dtype), "shape": None if x.shape is None else list(x.shape)}
            for x in tensors
        ]
        for side, tensors in ends.items()
    }


def _model_settings(run: Run) -> Json:
    """Where the files are does not matter: their contents are in the key."""
    return {
        name: value
        for name, value in run.report["config"]["model"].items()
        if name not in ("path", "checkpoint")
    }


def _convert_key(run: Run) -> object:
    if run.source is None or run.source_key is None:
        return None
    outline: dict[str, list[int | None]] = {}
    for name in {name for profile in run.config.profiles for name in profile}:
        entries = [profile[name] for profile in run.config.profiles if name in profile]
        corners = [shape for entry in entries for shape in (entry.min, entry.max) if shape is not None]
        outline[name] = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*corners, strict=False)]
    versions = [installed_version(package) for package in run.source.packages]
    traced_at = wanted_shapes(run.config)[1] if run.source.kind == "torchscript" else None
    return [run.source_key, _model_settings(run), run.settings("constants"), outline, traced_at, versions]


def _precision_key(run: Run) -> object:
    key: list[object] = [run.graph_key, run.settings("precision")]
    if run.config.precision.type != "fp32":
        key += [
            run.report["profiles"],
            _data_key(run),
            run.settings("verify", "limits"),
            run.backend.cache_key,
        ]
    return key


def _data_key(run: Run) -> object:
    """Listing the samples is also when the report learns of the files that are none."""
    if (root := run.config.data.path) and run.data_key is None:
        found = find_files(root)
        names = [path.relative_to(root).as_posix() if path != root else path.name for path in found.samples]
        run.data_key = cache.digest([names, run.watched.sha256_all(found.samples)])
        run.report["data"] = {"files": len(found.samples), "left_out": found.left_out}
        run.report["warnings"] += found.warnings
    return [
        {name: value for name, value in run.report["config"]["data"].items() if name != "path"},
        run.data_key,
    ]


def _engine_key(run: Run) -> object:
    return [run.graph_key, run.report["profiles"], run.settings("engine"), run.backend.cache_key]


def _start_build(run: Run, work: Path) -> tuple[engine.Job, Path]:
    plan = work / folder.ENGINE
    return engine.start_build(run.onnx, run.profiles, run.config.engine, run.backend, plan, work), plan


def _start_build_early(run: Run) -> None:
    """Let the builder work while the graph is verified. Its engine is dropped if that fails."""
    size = sum(file.location.stat().st_size for file in run.files.values())
    if "engine" not in run.wanted or size > _OVERLAP_BELOW_BYTES:
        return
    if not run.look_up("engine", _engine_key(run), run.folder("engine")):
        run.early_build = _start_build(run, run.folder("engine"))
