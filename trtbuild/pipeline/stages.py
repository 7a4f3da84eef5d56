"""The stages, in order: what each is given, out of what the earlier ones made."""

import json
import platform
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from trtbuild import bench, engine, folder, records, sources
from trtbuild.artifacts import Origin, StoredGraph
from trtbuild.cache import Artifact
from trtbuild.config.dims import BATCH, UnsizedError
from trtbuild.config.precision import QUANTIZED
from trtbuild.engine.plan import paying
from trtbuild.errors import CheckError
from trtbuild.outcome import Json, Outcome, Unchecked
from trtbuild.pipeline import choosing, hugging_face, tasks
from trtbuild.pipeline.run import Run, WithdrawnError
from trtbuild.target import CLASSIC
from trtbuild.verify.subject import Subject

# Above this, the builder and ONNX Runtime together could exhaust memory that either alone would not.
_OVERLAP_BELOW_BYTES = 512 << 20


def convert(run: Run) -> None:
    source = run.source
    assert source
    hugging_face.complete_config(run)
    task = tasks.Convert(sources.ConversionOrder.of(source, run.config))
    run.stage("convert", task, partial(_warm_up, run))
    run.converted = StoredGraph.among(run.files)
    if source.is_onnx and source.path and run.wanted == ("convert",):
        run.files |= {path.name: Artifact.of(path) for path in tasks.copied(source.path, run.work)}


def rewrite(run: Run) -> None:
    try:
        run.stage("rewrite", tasks.Rewrite(_origin(run), run.withdrawn, run.backend), partial(_warm_up, run))
    except UnsizedError as unsized:
        if not (run.is_bare and unsized.is_only_the_batch) or run.config.dims or run.config.profiles:
            raise
        run.reconfigure(run.config.model_copy(update={"dims": [{BATCH: (1, 1, 1)}]}))
        run.report["warnings"].append(
            "Nothing sizes the model's batch, so it is 1. For more, add: --set 'dims={batch: [1, 8, 32]}'"
        )
        rewrite(run)
    run.rewritten = run.graph


def shapes(run: Run) -> None:
    run.stage("shapes", tasks.Prove(run.graph, run.strict, keep_ranges="precision" in run.wanted))


def precision(run: Run) -> None:
    if run.config.precision.type == "auto":
        choosing.choose_precision(run, IN_ORDER)
    elif run.config.precision.type != "fp32":
        run.stage("precision", _narrow(run))
    elif (
        run.stage("precision", tasks.Census(replace(run.graph, profiles=[]))).details["precision"]
        in QUANTIZED
    ):
        run.stage("precision", tasks.Census(run.graph))  # only its shares depend on the sizes


def verify(run: Run) -> None:
    if not run.config.verify.enabled:
        run.record("verify", Outcome("turned off by `verify: false`", skipped=True))
        return
    if refuted := run.stage("verify", tasks.Verify(subject(run)), partial(_start_build_early, run)).refuted:
        raise WithdrawnError(refuted)
    hold_to_strict(run, "verify")


def subject(run: Run) -> Subject:
    graph, earlier = run.graph, run.rewritten
    return Subject(
        config=run.config.only(*tasks.Verify.READS),
        samples=run.samples,
        source=run.source,
        source_kind=run.report["source"]["kind"],
        origin=_origin(run),
        origin_is_rewritten=run.source is None and run.report["resumed_after"] != "convert",
        wide=earlier if earlier and earlier.hashes != graph.hashes else None,
        final=graph,
        rewriting=records.of(run.report, records.Rewrite),
        caveats=run.report["stages"]["rewrite"]["warnings"],
        accepted=records.of(run.report, records.Shapes)["accepted"],
        precision=records.of(run.report, records.Precision)["precision"],
        is_from_a_cache=run.config.precision.calibration_cache is not None and bool(earlier),
        backend=run.backend,
        may_withdraw="rewrite" in run.wanted,
        encoder=run.encoder,
    )


def build_engine(run: Run) -> None:
    job = run.early_build
    run.stage("engine", _build(run), instead=partial(tasks.Build.finish, job) if job else None)
    _compare_with_fp16(run)
    engine.hold_to_gates(records.of(run.report, records.Engine), run.config.engine)


def _compare_with_fp16(run: Run) -> None:
    """Of a graph that was quantized here."""
    made, built = records.of(run.report, records.Precision), records.of(run.report, records.Engine)
    if made["precision"] in QUANTIZED and "not_quantized" in made and "bytes_moved" in built.get("plan", {}):
        twin = run.cached(tasks.Unquantized(_build(run))).outcome.details
        record = records.plain(run.report)["stages"]["engine"]
        if twin:
            record["in_fp16"] = twin
            record["warnings"] = record["warnings"] + paying.warnings(
                made, built["plan"], twin, run.backend.target
            )


def benchmark(run: Run) -> None:
    if not run.config.benchmark.enabled:
        run.record("benchmark", Outcome("engine not run: turned off by `benchmark: false`", skipped=True))
        return
    on_gpu = run.backend.gpu is not None  # only then are the files read, and so worth checking
    plan = run.files[folder.ENGINE].path if on_gpu else run.files[folder.ENGINE].location
    onnx = run.graph.path if on_gpu else run.files[folder.ONNX].location
    outcome = bench.run(plan, onnx, run.report, run.config, run.folder("benchmark"), strict=run.strict)
    if outcome.skipped:
        task = tasks.CpuBaseline(run.graph, run.config.only(*tasks.CpuBaseline.READS), platform.node())
        outcome = replace(outcome, details={"cpu_baseline": run.cached(task).outcome.details})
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
    proof = records.found(run.report, records.Shapes)
    done = run.cached(tasks.Layers(run.graph, proof["accepted"] if proof else None))
    document: Json = json.loads(done.files[tasks.Layers.FILE].path.read_bytes())
    return document


def note_trtexec(run: Run) -> None:
    """Only once the graph is final, and only for classic TensorRT, whose tool it is."""
    if run.backend.name == CLASSIC and records.is_done(run.report, "precision"):
        run.report["trtexec"] = run.cached(
            tasks.Trtexec(run.graph, run.config.engine.without_gates, run.backend)
        ).facts["trtexec"]


def fail_on_known_blockers(run: Run) -> None:
    """The search for a precision can take minutes, and would not help a graph that cannot be built."""
    if "engine" not in run.wanted or run.config.precision.type == "fp32":
        return
    with run.blaming("precision"):
        is_cached = run.is_cached(_narrow(run))
    with run.blaming("engine"):
        graph = run.graph
        if not is_cached and run.backend.refusals(graph.model, graph.analysis, graph.profiles):
            _build(run).make(run.folder("engine"))


def hold_to_strict(run: Run, stage: str) -> None:
    """Also for a stage that a stopped build went through without --strict."""
    head = run.report["stages"][stage]
    if run.strict and stage == "shapes" and records.of(run.report, records.Shapes).get("moved"):
        raise CheckError(
            "--strict needs a profile whose ends run, and this build had to move them.",
            "Leave out --strict, or correct the profile and build from the config again.",
            details=head["warnings"],
        )
    if not (run.strict and stage == "verify" and run.config.verify.enabled):
        return
    record = records.of(run.report, records.Verify)
    if head["status"] == "skipped":
        error = CheckError(
            f"--strict needs a verified model, and it was not verified: {head['summary']}",
            "Leave out --strict, or set `verify: false` to accept an unverified engine.",
        )
    elif record["unchecked"]:
        error = CheckError(
            "--strict needs a fully verified model, and parts of this one are unchecked.",
            "Do as each line says, or leave out --strict.",
            details=[str(Unchecked(each["what"], each["why"])) for each in record["unchecked"]],
        )
    else:
        return
    error.measured = dict(record)
    raise error


def _origin(run: Run) -> Origin:
    """Its config leaves out the corrections that were withdrawn."""
    earlier = records.found(run.report, records.Rewrite)
    withdrawn = run.withdrawn or (earlier.get("withdrawn", {}) if earlier else {})
    skipping = run.config.rewrite.model_copy(update={"skip": [*run.config.rewrite.skip, *withdrawn]})
    config = run.config.model_copy(update={"rewrite": skipping}).only(*tasks.Rewrite.READS)
    if (source := run.source) and source.is_onnx and source.path and source.sha256:
        return Origin(StoredGraph({folder.ONNX: Artifact(source.path, source.sha256)}), config)
    fresh_onnx = run.report["source"]["kind"] == "onnx" and run.report.get("resumed_after") == "convert"
    return Origin(run.converted, config if fresh_onnx else config.after_converting())


def _narrow(run: Run) -> tasks.Narrow:
    accepted = records.of(run.report, records.Shapes)["accepted"]
    return tasks.Narrow(run.graph, run.config.only(*tasks.Narrow.READS), run.samples, accepted, run.backend)


def _build(run: Run) -> tasks.Build:
    return tasks.Build(run.graph, run.config.engine.without_gates, run.backend)


def _warm_up(run: Run) -> None:
    """Start the children that later stages need, so that their imports run beside this one."""
    if "rewrite" in run.wanted:
        run.backend.warm_up()
    if "verify" in run.wanted and run.config.verify.enabled:
        from trtbuild.cpu import runtime

        runtime.warm_up()


def _start_build_early(run: Run) -> None:
    """Let the builder work while the graph is verified. Its engine is dropped if that fails."""
    if "engine" in run.wanted and run.graph.size <= _OVERLAP_BELOW_BYTES and not run.is_cached(_build(run)):
        run.early_build = _build(run).start(run.folder("engine"))
