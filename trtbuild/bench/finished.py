"""Check and time a finished build's folder, perhaps against a baseline. Nothing in the folder is changed."""

import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from trtbuild import child, config, folder, progress
from trtbuild.bench import gates, stage
from trtbuild.engine.fit import read_built
from trtbuild.errors import ConfigError, Error
from trtbuild.outcome import Json

_BUILT_IN = ("model", "constants", "profiles", "pad", "precision", "rewrite")


def bench_folder(
    directory: Path,
    overrides: Sequence[str] = (),
    baseline: Path | None = None,
    tolerance: float = gates.TOLERANCE,
) -> Json:
    """The build's report, with a new `benchmark` stage. A failure carries it as `Error.report`."""
    build = read_built(directory)
    other = None if baseline is None else _baseline(baseline)
    settings = _settings(build, overrides)
    report: Json = {**build.report} | {"stages": dict(build.report["stages"])}
    stale = report["stages"]["benchmark"].get("warnings", [])
    report["warnings"] = [warning for warning in report["warnings"] if warning not in stale]
    record: Json = {"status": "failed", "warnings": []}
    report["stages"]["benchmark"] = record
    began = time.monotonic()
    progress.emit(progress.StageEvent("benchmark", "started"))
    try:
        with child.scope():
            record |= _timed(build, settings)
            report["warnings"] += record["warnings"]
            gates.hold_to_latency(record, settings.benchmark.max_latency)
            if other is not None:
                record["baseline"] = gates.compare(record, _timings(other, settings), tolerance)
                gates.hold_to_baseline(record["baseline"])
        record["status"] = "ok"
    except Error as error:
        record.setdefault("summary", error.message)
        error.report = report | {"status": "failed", "error": error.to_json()}
        raise
    finally:
        record["seconds"] = round(time.monotonic() - began, 3)
        progress.emit(progress.StageEvent("benchmark", record["status"], record["seconds"]))
    return report | {"status": "ok"}


def _settings(build: folder.Build, overrides: Sequence[str]) -> config.Config:
    built, asked = (config.load(build.report["config"], changes).config for changes in ((), overrides))
    changed = [name for name in _BUILT_IN if getattr(built, name) != getattr(asked, name)]
    changed += [f"engine.{key}" for key, value in built.engine if value != getattr(asked.engine, key)]
    if fixed := [name for name in changed if name != "engine.plugins"]:
        raise ConfigError(
            f"`{fixed[0]}` cannot be changed now: the engine in {build.directory} is already built.",
            "Build from the config again, with that setting.",
        )
    return asked


def _timed(build: folder.Build, settings: config.Config) -> Json:
    assert build.engine
    with tempfile.TemporaryDirectory(prefix="trtbuild-") as work:
        outcome = stage.measure(build.engine, build.onnx, build.report, settings, Path(work))
    return {"summary": outcome.summary, "warnings": outcome.warnings, **outcome.details}


def _baseline(path: Path) -> folder.Build | Json:
    """A build to time, or the timings in a saved report."""
    if not path.is_file():
        return read_built(path)
    try:
        timings: Json = json.loads(path.read_bytes())["stages"]["benchmark"]
        if gates.is_comparable(timings):
            return timings
    except (ValueError, KeyError, TypeError):
        pass
    raise ConfigError(
        f"{path} holds no timings from a GPU.",
        "Give --baseline a build's folder, or a file that `trtbuild bench DIR --json` printed.",
    )


def _timings(other: folder.Build | Json, settings: config.Config) -> Json:
    """A folder is timed here and now, and in the same way, unless only its record can be had."""
    if not isinstance(other, folder.Build):
        return other
    recorded: Json = dict(other.report["stages"]["benchmark"])
    if stage.obstacle(other.report) and gates.is_comparable(recorded):
        return recorded
    own = config.load(other.report["config"]).config
    try:
        return _timed(other, own.model_copy(update={"benchmark": settings.benchmark}))
    except Error as error:
        error.message = f"The baseline in {other.directory}: {error.message}"
        raise
