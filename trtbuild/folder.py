"""A build's folder: written so that it is never half done, and read so that it is never mistaken."""

import json
import os
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trtbuild import files, records
from trtbuild.cache import Artifact
from trtbuild.errors import ConfigError, ModelError

FORMAT = 1
ONNX, WEIGHTS, ENGINE = "model.onnx", "model.onnx.data", "model.engine"
REPORT, PAGE = "report.json", "report.html"
PICTURES = "changed.json"  # of the samples whose predictions changed most, for the page
FAILED, PARTIAL = "failed", "partial"
_BUILD_AGAIN = "Build it again, or copy the whole folder again."


@dataclass(frozen=True)
class Build:
    directory: Path
    report: records.Report
    onnx: Path
    engine: Path | None


def read(directory: Path) -> Build:
    """The build in `directory`, once its model files have been checked against the report's hashes."""
    report = checked_report(directory)
    listed = {name: entry for name, entry in report["files"].items() if name in (ONNX, WEIGHTS, ENGINE)}
    if missing := [name for name in listed if not (directory / name).is_file()]:
        raise ModelError(f"{directory / missing[0]} is missing, though {REPORT} lists it.", _BUILD_AGAIN)
    for name, found in zip(listed, files.sha256_all([directory / name for name in listed]), strict=True):
        if found != listed[name]["sha256"]:
            raise ModelError(
                f"{directory / name} does not match {REPORT}: it is damaged, or from another build.",
                _BUILD_AGAIN,
            )
    return Build(directory, report, directory / ONNX, directory / ENGINE if ENGINE in listed else None)


def checked_report(directory: Path) -> records.Report:
    from trtbuild import stored

    report = read_report(directory)
    if fault := stored.damage(report):
        raise ModelError(f"{directory / REPORT} is damaged: {fault.rstrip('.')}.", _BUILD_AGAIN)
    return report


def read_report(directory: Path) -> records.Report:
    path = directory / REPORT
    if not path.is_file():
        others = later_runs(directory)
        hint = (
            f"The last run's report is in {others[0]}."
            if others
            else "Give a folder that `trtbuild build` wrote."
        )
        raise ConfigError(f"{directory} holds no finished build: there is no {REPORT}.", hint)
    damaged = ModelError(f"{path} is damaged, or is not trtbuild's.", _BUILD_AGAIN)
    try:
        report: records.Report = json.loads(path.read_bytes())
        if report["format"] > FORMAT:
            raise ModelError(
                f"{path} has format {report['format']}, from a newer trtbuild.", "Upgrade trtbuild."
            )
        hashed = all(isinstance(entry["sha256"], str) for entry in report["files"].values())
        if not hashed or not all(isinstance(stage["status"], str) for stage in report["stages"].values()):
            raise damaged
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise damaged from None
    return report


def later_runs(directory: Path) -> list[Path]:
    """The folders of runs that stopped or failed, and so left the build in `directory` as it was."""
    return [directory / name for name in (PARTIAL, FAILED) if (directory / name / REPORT).is_file()]


def foreign_graph(directory: Path) -> Path | None:
    """A `model.onnx` that no build wrote, and that publishing would replace."""
    is_build = any((directory / name).exists() for name in (REPORT, PAGE, ENGINE))
    return directory / ONNX if (directory / ONNX).exists() and not is_build else None


def holds_build(path: Path) -> bool:
    return any((path / name / REPORT).is_file() for name in ("", PARTIAL, FAILED))


def publish(directory: Path, report: records.Report, artifacts: Mapping[str, Artifact], page: str) -> None:
    """Finish every file beside `directory`'s own, then rename them into place, the report last."""
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and not needed for a config error

    directory.mkdir(parents=True, exist_ok=True)
    with files.locked(directory), files.scratch(directory) as staging:
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(lambda name: _stage(artifacts[name], directory / name, staging), artifacts))
        (staging / PAGE).write_text(page, encoding="utf-8", errors="replace")
        report["files"] = {
            name: {"sha256": file.sha256, "bytes": file.location.stat().st_size}
            for name, file in {**artifacts, PAGE: Artifact.of(staging / PAGE)}.items()
        }
        (staging / REPORT).write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
        staged = sorted(staging.iterdir(), key=lambda path: path.name == REPORT)
        for path in staged:
            with path.open("rb+") as file:
                os.fsync(file.fileno())  # a full disk may say so only now
        outdated = own_files(directory) - set(report["files"])
        with _uninterrupted():
            for name in outdated:
                (directory / name).unlink(missing_ok=True)
            for path in staged:
                path.replace(directory / path.name)


def retire(directory: Path) -> None:
    """Remove what a run wrote to `directory`, and the folder too if nothing else is in it."""
    with suppress(OSError):
        if own := own_files(directory):
            for name in (REPORT, *own):
                (directory / name).unlink(missing_ok=True)
            directory.rmdir()


def own_files(directory: Path) -> set[str]:
    try:
        return {name for name in read_report(directory)["files"] if Path(name).name == name}
    except (ConfigError, ModelError):
        return set()


def _stage(artifact: Artifact, final: Path, staging: Path) -> None:
    same_size = final.is_file() and final.stat().st_size == artifact.location.stat().st_size
    if not (same_size and files.sha256(final) == artifact.sha256):
        shutil.copyfile(artifact.path, staging / final.name)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM for the moment that a few renames take."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: list[int] = []
    stoppers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) is not None]
    before = {number: signal.signal(number, lambda got, _: arrived.append(got)) for number in stoppers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for got in arrived[:1]:
            signal.raise_signal(got)
