"""Build several configs, in turn or side by side. One failure does not stop the others."""

import contextvars
import queue
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trtbuild import child, files, folder, progress
from trtbuild.errors import ConfigError, Error, as_error
from trtbuild.outcome import Json
from trtbuild.pipeline.execution import execute
from trtbuild.pipeline.request import Request


@dataclass(frozen=True)
class Finished:
    report: Json
    directory: Path | None
    error: Error | None = None
    encoder: "Finished | None" = None  # where this is the decoder of a model in parts


def build_all(requests: Mapping[str, Request | Error], parent: Path | None, jobs: int) -> list[Finished]:
    """`requests` are by what the user typed, and an Error is a refused one. Each goes to `parent/NAME`."""
    finished = {given: _failed(Path(given).stem, r) for given, r in requests.items() if isinstance(r, Error)}
    waiting = {
        given: replace(asked, out=parent / asked.loaded.name) if parent else asked
        for given, asked in requests.items()
        if isinstance(asked, Request)
    }
    _check_folders(waiting)
    labelled = len(requests) > 1
    if jobs > 1 and len(waiting) > 1:
        finished |= _side_by_side(waiting, jobs)
    else:
        finished |= {given: _build(asked, labelled) for given, asked in waiting.items()}
    return [finished[given] for given in requests]


def _check_folders(requests: Mapping[str, Request]) -> None:
    owners: dict[Path, str] = {}
    for given, asked in requests.items():
        if (other := owners.setdefault(files.real(asked.out), given)) != given:
            raise ConfigError(
                f"{other} and {given} would both be built into {asked.out}.",
                "Rename one of them, or build them in separate calls with -o.",
            )


def _failed(name: str, error: Error) -> Finished:
    bare = {"format": folder.FORMAT, "name": name, "status": "failed", "error": error.to_json()}
    return Finished(error.report or bare | {"warnings": [], "stages": {}}, error.directory, error)


def _build(asked: Request, labelled: bool) -> Finished:
    try:
        with progress.labelled(f"{asked.loaded.name} " if labelled else ""):
            result = execute(asked)
    except Exception as problem:
        error = as_error(problem)
        error.__cause__ = error.__cause__ if error is problem else problem
        return _failed(asked.loaded.name, error)
    first = result.parts.get("encoder")
    encoder = Finished(first.report, first.onnx.parent) if first else None
    return Finished(result.report, result.onnx.parent, encoder=encoder)


def _side_by_side(requests: Mapping[str, Request], jobs: int) -> dict[str, Finished]:
    """Each build gets a process, watched by a thread. On Ctrl-C they all die with this process."""
    waiting = list(requests)[::-1]
    results: queue.Queue[tuple[str, Finished]] = queue.Queue()

    def work() -> None:
        with suppress(IndexError):
            while True:
                asked = requests[given := waiting.pop()]
                try:
                    result = child.call(child.Role(f"the build of {given}"), partial(_build, asked, True))
                except Exception as problem:
                    result = _failed(asked.loaded.name, as_error(problem))
                results.put((given, result))

    for _ in range(min(jobs, len(waiting))):
        context = contextvars.copy_context()
        context.run(child.leave_scope)
        threading.Thread(target=context.run, args=(work,), daemon=True).start()
    return dict(results.get() for _ in requests)
