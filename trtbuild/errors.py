"""Every expected failure, with its cause, its remedy and its exit status."""

import errno
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from trtbuild.version import __version__

Key = tuple[str | int, ...]
_WRONG_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP)


class Error(Exception):
    """An expected failure.

    `message` is the cause, `details` lists its parts, and `remedy` says what to do. `key` is the config
    key at fault, from which `location` (file and line) is filled in. `files` are kept beside the
    failure's report. `report` is that report, and `directory` where a build has written it.
    """

    exit_status = 1

    def __init__(
        self,
        message: str,
        remedy: str = "",
        *,
        details: Sequence[str] = (),
        key: Key = (),
        files: Sequence[Path] = (),
    ) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.details = list(details)
        self.key = key
        self.files = list(files)
        self.location = ""
        self.measured: dict[str, Any] = {}  # what the stage found before it failed, for the report
        self.directory: Path | None = None
        self.report: dict[str, Any] | None = None

    def __str__(self) -> str:
        cause = f"{self.location}: {self.message}" if self.location else self.message
        lines = [cause, *(f"  - {detail}" for detail in self.details), self.remedy]
        return "\n".join(line for line in lines if line)

    def to_json(self) -> dict[str, Any]:
        return {
            "exit_status": self.exit_status,
            "location": self.location,
            "message": self.message,
            "details": self.details,
            "remedy": self.remedy,
        }


class ModelError(Error):
    """The model cannot be read, built or run."""


class CheckError(Error):
    """A result was produced, and failed a check."""


class ConfigError(Error):
    """The config or the arguments are wrong."""

    exit_status = 2


class MachineError(Error):
    """Something is missing from the machine."""

    exit_status = 3


class NotLoadedError(MachineError):
    """An engine does not load on this machine, and may on another."""


def as_error(problem: Exception) -> Error:
    """Any failure as an error with a cause, a remedy and an exit status."""
    if isinstance(problem, Error):
        return problem
    if isinstance(problem, MemoryError):
        return MachineError("The machine ran out of memory.", "Give the machine or container more memory.")
    if isinstance(problem, OSError) and problem.errno:
        return _system_error(problem)
    if isinstance(problem, ImportError) and not (problem.name or "trtbuild").startswith("trtbuild"):
        return MachineError(
            f"A library that trtbuild needs cannot be imported: {problem}.",
            "Install trtbuild again, in a fresh virtual environment.",
        )
    return Error(
        f"This is a bug in trtbuild {__version__}: {type(problem).__name__}: {str(problem)[:500]}",
        "Run again with TRTBUILD_DEBUG=1 for the traceback, and please report it.",
    )


def _system_error(problem: OSError) -> Error:
    message = f"{problem.filename}: {problem.strerror}." if problem.filename else f"{problem.strerror}."
    if problem.errno in _WRONG_PATH:
        return ConfigError(message, "Check the path.")
    if is_full_disk(problem):
        return MachineError(message, "Free some space, or move the output (-o) or TRTBUILD_CACHE_DIR.")
    if problem.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return MachineError(message, "Check its permissions, or move the output (-o) or TRTBUILD_CACHE_DIR.")
    return MachineError(message)


def is_full_disk(problem: OSError) -> bool:
    return problem.errno in (errno.ENOSPC, errno.EDQUOT)


def full_disk(problem: OSError, place: Path, other_place: str) -> MachineError:
    """The system's own message names no file, or the one that was being copied from."""
    return MachineError(
        f"{place} cannot be written to: {problem.strerror}.", f"Free some space there, or {other_place}."
    )


def missing_extra(needed: str, extra: str) -> MachineError:
    return MachineError(
        f"{needed} is not installed.",
        f"Install it from trtbuild's checkout with: pip install '.[{extra}]' (the extra trtbuild[{extra}])",
    )


def suggest(word: str, choices: Iterable[str], most: int = 8) -> str:
    """A sentence that offers the nearest of `choices`, or else lists the first few."""
    import difflib

    names = list(choices)
    if nearest := difflib.get_close_matches(word, names, n=1, cutoff=0.55):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {listed(names, most)}." if names else ""


def listed(names: Iterable[str], most: int = 8) -> str:
    quoted = [f"'{name}'" for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
