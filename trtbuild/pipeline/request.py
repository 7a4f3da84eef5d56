"""What to build and where: from a config, or from the folder of a build that was stopped."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trtbuild import config, files, folder
from trtbuild.config import Loaded
from trtbuild.errors import ConfigError, suggest
from trtbuild.outcome import STAGES

Given = str | os.PathLike[str] | Mapping[str, Any]
# The first stage that reads each section, and so the last point at which the section can still be changed.
_FIRST_READER = {
    "precision": "precision", "data": "precision", "verify": "verify", "limits": "benchmark",
    "engine": "engine", "benchmark": "benchmark", "profiles": "rewrite", "pad": "rewrite",
    "dims": "rewrite",
    "rewrite": "rewrite", "bounds": "rewrite", "preprocess": "rewrite", "postprocess": "rewrite",
}  # fmt: skip


@dataclass(frozen=True)
class Request:
    loaded: Loaded
    out: Path
    until: str | None = None
    cache: bool = True
    strict: bool = False
    stopped: folder.Build | None = None
    encoder: Path | None = None  # for a decoder, the folder of the part that was built before it

    @property
    def done(self) -> tuple[str, ...]:
        """The stages that the stopped build has been through. An engine is always built anew."""
        if self.stopped is None:
            return ()
        return STAGES[
            : min(STAGES.index(self.stopped.report.get("until") or "verify"), STAGES.index("verify")) + 1
        ]

    @property
    def wanted(self) -> tuple[str, ...]:
        return STAGES[len(self.done) : STAGES.index(self.until or STAGES[-1]) + 1]


def request(
    given: Given | Loaded,
    out: str | os.PathLike[str] | None = None,
    until: str | None = None,
    cache: bool = True,
    strict: bool = False,
    overrides: Sequence[str] = (),
) -> Request:
    if until is not None and until not in STAGES:
        raise ConfigError(f"There is no stage named '{until}'.", suggest(until, STAGES))
    chosen = None if out is None else files.expanded(out)
    if isinstance(given, str | os.PathLike) and folder.holds_build(Path(given)):
        home, stopped = _stopped_build(Path(given))
        loaded = _stored_config(stopped, overrides)
        return _checked(Request(loaded, chosen or home, until, cache, strict, stopped), stopped)
    if isinstance(given, Loaded):
        loaded = given
    elif isinstance(given, str | os.PathLike) and not config.is_config(given):
        loaded = config.for_model(given, overrides=overrides)
    else:
        loaded = config.load(given, overrides)
    return Request(loaded, chosen or Path("build", loaded.name), until, cache, strict)


def _stopped_build(path: Path) -> tuple[Path, folder.Build]:
    """The folder that the build was meant for, and the build itself."""
    if (path / folder.PARTIAL / folder.REPORT).is_file():
        return path, folder.read(path / folder.PARTIAL)
    stopped = folder.read(path)
    if stopped.report.get("status") == "failed" or folder.ONNX not in stopped.report["files"]:
        raise ConfigError(
            f"{path} holds a failed run, which cannot be finished.", "Build from the config again."
        )
    is_partial = path.absolute().name == folder.PARTIAL and (path.absolute().parent / folder.REPORT).is_file()
    return path.absolute().parent if is_partial else path, stopped


def _stored_config(stopped: folder.Build, overrides: Sequence[str]) -> Loaded:
    stored = stopped.report["config"]
    model = stored["model"] | {"path": stored["model"]["path"] or str(stopped.onnx)}  # it was in memory
    return replace(config.load(stored | {"model": model}, overrides), name=stopped.report["name"])


def _checked(asked: Request, stopped: folder.Build) -> Request:
    if not asked.wanted:
        raise ConfigError(f"{stopped.directory} is already past '{asked.until}'.", "Name a later stage.")
    before, now = _stored_config(stopped, ()).config, asked.loaded.config
    for section in type(now).model_fields:
        reader = _FIRST_READER.get(section, "convert")
        if reader in asked.done and getattr(before, section) != getattr(now, section):
            raise ConfigError(
                f"`{section}` cannot be changed now: {stopped.directory} is already past the {reader} stage.",
                "Build from the config again.",
            )
    return asked
