"""Carry out a request: run its stages in a scratch folder, then publish the result or the failure."""

import copy
import os
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Literal, cast

from trtbuild import cache, child, engine, files, folder, progress, records, sources
from trtbuild.artifacts import StoredGraph
from trtbuild.cache import Artifact
from trtbuild.config.values import hub_address
from trtbuild.errors import ConfigError, Error, as_error, full_disk, is_full_disk
from trtbuild.outcome import STAGES, StageName
from trtbuild.pipeline import hugging_face, retargeting, stages
from trtbuild.pipeline.request import Given, Request, request
from trtbuild.pipeline.result import Result
from trtbuild.pipeline.run import LIBRARIES, Run, WithdrawnError
from trtbuild.report import html
from trtbuild.sources import hub
from trtbuild.version import __version__, installed_version


def build(
    config: Given,
    out: str | os.PathLike[str] | None = None,
    until: str | None = None,
    cache: bool = True,
    *,
    strict: bool = False,
) -> Result:
    """Build from a config (a file or a mapping) or a model's path, or finish a stopped build's folder.

    `out` defaults to `build/<config name>`, and `until` names the last stage to run. Every expected
    failure is a `trtbuild.Error`.
    """
    try:
        return execute(request(config, out, until, cache, strict))
    except (OSError, MemoryError) as problem:
        raise as_error(problem) from problem


def execute(asked: Request) -> Result:
    """A model in parts gives its decoder's result, with both under `parts`."""
    if not (parts := hugging_face.parts_of(asked)):
        return _execute(asked)
    results: dict[str, Result] = {}
    for name, part in parts.items():
        encoder = (
            results["encoder"].onnx.parent
            if results and not part.stopped and part.until != "convert"
            else None
        )
        with progress.labelled(f"{name} "):
            results[name] = _execute(replace(part, encoder=encoder))
    return replace(results["decoder"], parts=results)


def _execute(asked: Request) -> Result:
    if asked.out.exists() and not asked.out.is_dir():
        raise ConfigError(f"{asked.out} is a file, not a folder.", "Choose another output folder.")
    for place in (asked.out, *([cache.root()] if asked.cache else [])):
        if not files.is_utf8(place):
            raise ConfigError(
                f"The path {place} is not valid UTF-8, which ONNX needs.", "Choose another folder."
            )
    store = cache.usable() if asked.cache else None
    try:
        with child.scope():
            withdrawn: dict[str, str] = {}
            tries = 0
            while True:  # each damaged entry that a try meets is gone by the next
                try:
                    return _attempt(asked, store if tries < 2 * len(STAGES) else None, withdrawn)
                except cache.DamagedError:
                    tries += 1
                except WithdrawnError as refuted:
                    withdrawn |= refuted.corrections
    finally:
        if store and store.grew:
            store.trim()


def _attempt(asked: Request, store: cache.Cache | None, withdrawn: dict[str, str]) -> Result:
    started = time.monotonic()
    with files.scratch(store.entries if store else asked.out) as work:
        report = _blank_report(asked)
        run = Run(
            asked.loaded.config, report, work.absolute(), store, asked.strict, asked.wanted, dict(withdrawn)
        )
        run.is_bare = asked.loaded.is_bare
        run.skip_after(None, "not reached")
        if asked.cache and not store:
            run.report["warnings"].append(
                f"The cache in {cache.root()} cannot be written to, so it is not used."
            )
        try:
            _run_stages(run, asked)
        except (cache.DamagedError, WithdrawnError):
            raise
        except Exception as problem:
            error = asked.loaded.locate(_explained(run, problem))
            _finish_report(run, "failed", started)
            _publish_failure(run, asked.out, error)
            if error is problem:
                raise
            raise error from problem
        _finish_report(run, "ok" if folder.ENGINE in run.files else "partial", started)
        return _publish(run, asked.out)


def _run_stages(run: Run, asked: Request) -> None:
    if asked.stopped:
        _take_over(run, asked.stopped, asked.done)
    else:
        with run.blaming("convert"):
            _identify_source(run)
    if (run.source or not asked.stopped) and (endangered := _overwritten(run, asked.out)):
        message = f"Building into {asked.out} would overwrite the source model, {endangered}."
        raise ConfigError(message, "Choose another output folder with -o.")
    if foreign := folder.foreign_graph(asked.out):
        message = f"Building into {asked.out} would overwrite {foreign}, which trtbuild did not write."
        raise ConfigError(message, "Choose another output folder with -o, or move that file.")
    hugging_face.keep_companions(run, asked.out)
    if asked.encoder:
        files_of = folder.read(asked.encoder).report["files"].items()
        run.encoder = StoredGraph.among({k: Artifact(asked.encoder / k, v["sha256"]) for k, v in files_of})
    run.backend = engine.select(run.config.engine, must_build="engine" in run.wanted)
    prepared, run.report["backend"] = run.report.get("backend"), run.backend.to_json()
    if prepared and "rewrite" in asked.done:
        retargeting.fit_to_backend(run, prepared, asked.done)
    for name in asked.done:
        with run.blaming(name):
            stages.hold_to_strict(run, name)
    for name in run.wanted:
        if name == "precision" or (name == "verify" and "precision" in asked.done):
            with run.blaming(name):
                hugging_face.prepare_samples(run)
        if name == "precision":
            stages.fail_on_known_blockers(run)
        with run.timed(name):
            stages.IN_ORDER[name](run)
    stages.note_trtexec(run)
    run.skip_after(run.wanted[-1], f"stopped after {run.wanted[-1]}, as asked")


def _explained(run: Run, problem: Exception) -> Error:
    """An exception that nothing expected is a bug, unless the model that caused it is invalid."""
    try:
        run.watched.require_unchanged()
    except Error as changed:
        return changed
    if isinstance(problem, OSError) and is_full_disk(problem):
        return _out_of_space(run, problem)
    expected = isinstance(problem, Error | OSError | MemoryError | ImportError)
    if not expected and run.source and run.source.is_onnx and run.source.path:
        from trtbuild.graph.validation import check_types_and_shapes

        try:
            child.call(child.Role("the ONNX checker"), partial(check_types_and_shapes, run.source.path), 60)
        except Error as invalid:
            return invalid
    return as_error(problem)


def _out_of_space(run: Run, problem: OSError) -> Error:
    """Stages write to the cache's disk, or else the output's, and libraries to the temporary folder."""
    home = (
        (cache.root(), "set TRTBUILD_CACHE_DIR") if run.cache else (run.work.parent, "choose another with -o")
    )
    places = [home, (Path(tempfile.gettempdir()), "set TMPDIR")]
    return full_disk(problem, *min(places, key=lambda place: shutil.disk_usage(place[0]).free))


def _blank_report(asked: Request) -> records.Report:
    return {
        "format": folder.FORMAT,
        "trtbuild": __version__,
        "name": asked.loaded.name,
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "status": "failed",
        "error": None,
        "until": cast(StageName | None, asked.until),
        "warnings": [],
        "config": asked.loaded.config.model_dump(mode="json"),
        "versions": {package: installed_version(package) for package in LIBRARIES},
        "stages": {},
        "files": {},
    }


def _identify_source(run: Run) -> None:
    source = run.source = sources.identify(run.config.model)
    if hashes := run.watched.sha256_all(source.files):
        together = cache.digest([[file.name for file in source.files], hashes])
        source = run.source = replace(source, sha256=hashes[0] if len(hashes) == 1 else together)
    path = str(source.path) if source.files else None
    run.report["source"] = {"path": path, "kind": source.kind, "sha256": source.sha256}
    if source.revision:
        run.report["source"]["path"], run.report["source"]["revision"] = (
            hub_address(run.config.model.path),
            source.revision,
        )
    run.report["versions"] |= source.versions


def _take_over(run: Run, stopped: folder.Build, done: tuple[str, ...]) -> None:
    """Carry on from a stopped build. Its source is used only to verify against, and only if unchanged."""
    earlier = copy.deepcopy(stopped.report)
    if "verify" in run.wanted:
        with suppress(Error):
            _identify_source(run)
        if run.source and (
            run.source.sha256 != earlier["source"]["sha256"] or run.source.path == stopped.onnx
        ):
            run.source = None
    carried = ("source", "backend", "inputs", "outputs", "profiles")
    records.plain(run.report).update((name, value) for name, value in earlier.items() if name in carried)
    run.report["resumed_after"] = done[-1]
    run.report["versions"] = earlier["versions"] | run.report["versions"]
    for name in done:
        record = run.report["stages"][name] = earlier["stages"][name]
        if record["status"] == "ok":
            record["status"], record["seconds"] = "cached", 0.0
    if "verify" in done:  # the first release did not list these
        records.plain(run.report)["stages"]["verify"].setdefault("unchecked", [])
    companions = [file.name for file in hub.companions(stopped.directory)]
    for name in (folder.ONNX, folder.WEIGHTS, *[folder.PICTURES] * ("verify" in done), *companions):
        if name in earlier["files"] and (stopped.directory / name).is_file():
            run.files[name] = Artifact(
                (stopped.directory / name).absolute(), earlier["files"][name]["sha256"]
            )
    run.converted = StoredGraph.among(run.files)
    run.rewritten = run.converted if done[-1] in ("rewrite", "shapes") else None


def _finish_report(run: Run, status: Literal["ok", "partial", "failed"], started: float) -> None:
    from_stages = [warning for stage in run.report["stages"].values() for warning in stage["warnings"]]
    run.report["warnings"] += from_stages
    run.report["status"], run.report["seconds"] = status, round(time.monotonic() - started, 3)


def _publish(run: Run, out: Path) -> Result:
    has_engine = folder.ENGINE in run.files
    directory = out if has_engine or not (out / folder.ENGINE).exists() else out / folder.PARTIAL
    try:
        page = html.render(run.report, stages.layers(run), _pictures(run.files))
    except OSError as problem:
        raise _explained(run, problem) from problem
    try:
        folder.publish(directory, run.report, run.files, page)
    except OSError as problem:
        raise (
            full_disk(problem, out, "choose another with -o") if is_full_disk(problem) else as_error(problem)
        ) from problem
    folder.retire(out / folder.FAILED)
    if directory == out:
        folder.retire(out / folder.PARTIAL)
    return Result(
        directory / folder.ENGINE if has_engine else None, directory / folder.ONNX, records.plain(run.report)
    )


def _pictures(kept: dict[str, Artifact]) -> Path | None:
    return kept[folder.PICTURES].path if folder.PICTURES in kept else None


def _publish_failure(run: Run, out: Path, error: Error) -> None:
    """Does what it can: the error that is being reported matters more than one met on the way."""
    directory = out / folder.FAILED
    run.report["error"], error.report = cast(records.Failure, error.to_json()), records.plain(run.report)
    run.files.pop(folder.ENGINE, None)  # so that nobody deploys it
    layers = None
    with suppress(Exception):
        layers = stages.layers(run) if folder.ONNX in run.files else None
    if _overwritten(run, out):
        return
    with suppress(OSError, cache.DamagedError):
        kept = run.files | {path.name: Artifact.of(path) for path in error.files if path.is_file()}
        folder.publish(directory, run.report, kept, html.render(run.report, layers, _pictures(kept)))
        error.files = [directory / path.name for path in error.files if path.name in kept]
        error.directory = directory


def _overwritten(run: Run, out: Path) -> Path | None:
    """The file of the source model, if there is one, that publishing to `out` would replace or remove."""
    homes = [files.real(out / name) for name in ("", folder.FAILED, folder.PARTIAL)]
    ours = (folder.ONNX, folder.WEIGHTS, folder.ENGINE, folder.REPORT, folder.PAGE)
    named = [*(run.source.files if run.source else ()), *filter(None, [run.config.model.path])]
    spellings = [place for path in named for place in (files.real(path), files.real(path.parent) / path.name)]
    return next((path for path in spellings if path.parent in homes and path.name in ours), None)
