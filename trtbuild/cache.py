"""Results of stages, stored by a hash of all that they depend on.

An entry is a folder, renamed into place whole. A run works on its own hard links to an entry's files, so
another run may evict or replace the entry at any moment.
"""

import functools
import hashlib
import json
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from trtbuild import files
from trtbuild.errors import ConfigError
from trtbuild.outcome import Json

DEFAULT_SIZE = 20 << 30
TIMINGS, KERNELS = OF_TENSORRT = ("timing", "kernels")  # folders of files that TensorRT itself fills
_RECORD = "entry.json"


class DamagedError(Exception):
    """A cached file does not match its hash. Its entry is gone by now, so another try will remake it."""


@dataclass
class Artifact:
    """A file with a known hash. One from the cache is checked when it is first needed, not before."""

    location: Path
    sha256: str
    entry: Path | None = None

    @classmethod
    def of(cls, path: Path) -> "Artifact":
        return cls(path, files.sha256(path))

    @property
    def path(self) -> Path:
        if self.entry:
            if files.sha256(self.location) != self.sha256:
                shutil.rmtree(self.entry, ignore_errors=True)
                raise DamagedError(self.entry)
            self.entry = None
        return self.location


@dataclass
class Cached:
    data: Json
    files: dict[str, Artifact] = field(default_factory=dict)


def root() -> Path:
    if chosen := os.environ.get("TRTBUILD_CACHE_DIR"):
        return files.expanded(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("trtbuild")


def size_limit() -> int:
    if not (text := os.environ.get("TRTBUILD_CACHE_SIZE")):
        return DEFAULT_SIZE
    from pydantic import TypeAdapter, ValidationError

    from trtbuild.config.values import ByteCount

    try:
        return int(text) if text.isdecimal() else int(TypeAdapter(ByteCount).validate_python(text))
    except ValidationError:
        raise ConfigError(
            f"TRTBUILD_CACHE_SIZE is '{text}', which is not a size.", "Write it like 20GiB."
        ) from None


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


class _UnkeyedError(Exception):
    pass


def key_of(record: object) -> str | None:
    """A hash of all the fields of a record, and of theirs.

    An object that has a `cache_key` counts as that. Where it is None, so is the result.
    """

    def spelt(value: Any) -> object:
        if hasattr(type(value), "cache_key"):
            if (key := value.cache_key) is None:
                raise _UnkeyedError
            return key
        if isinstance(value, Path):
            return str(value)
        return {each.name: getattr(value, each.name) for each in fields(value)}

    try:
        return digest(json.dumps(record, sort_keys=True, default=spelt))
    except _UnkeyedError:
        return None


@functools.cache
def code_version() -> str:
    """A hash of trtbuild's own code: an install from git changes without a new version number."""
    hashed = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        hashed.update(path.read_bytes())
    return hashed.hexdigest()


class Cache:
    def __init__(self, folder: Path) -> None:
        self.entries = folder / "stages"
        self.limit = size_limit()
        self.grew = False
        self.entries.mkdir(parents=True, exist_ok=True)

    def _folder(self, stage: str, key: Any) -> Path:
        return self.entries / f"{stage}-{digest([code_version(), key])[:40]}"

    def get(self, stage: str, key: Any, into: Path) -> Cached | None:
        """The entry, with its files linked into the empty folder `into`."""
        folder = self._folder(stage, key)
        if not folder.exists():
            return None
        try:
            record = json.loads((folder / _RECORD).read_bytes())
            if record["check"] != digest([record["data"], record["files"]]):
                raise ValueError(folder)
            for name in record["files"]:
                _link(folder / name, into / name)
        except (OSError, ValueError, KeyError, TypeError):
            shutil.rmtree(folder, ignore_errors=True)
            for linked in into.iterdir():
                linked.unlink()
            return None
        with suppress(OSError):
            os.utime(folder)
        return Cached(record["data"], {n: Artifact(into / n, h, folder) for n, h in record["files"].items()})

    def put(self, stage: str, key: Any, entry: Cached) -> None:
        """Never fails: a build must not depend on the cache having room."""
        record = {"data": entry.data, "files": {name: file.sha256 for name, file in entry.files.items()}}
        with suppress(OSError), files.scratch(self.entries) as scratch:
            if sum(file.location.stat().st_size for file in entry.files.values()) > self.limit:
                return
            draft = scratch / "entry"
            draft.mkdir()
            for name, file in entry.files.items():
                _link(file.location, draft / name)
            check = digest(json.loads(json.dumps([record["data"], record["files"]])))
            (draft / _RECORD).write_text(json.dumps(record | {"check": check}))
            draft.rename(self._folder(stage, key))  # fails if another run got there first
            self.grew = True

    def trim(self) -> None:
        """Evict the entries that were used longest ago, down to the size limit."""
        found = []
        of_tensorrt = (file for kind in OF_TENSORRT for file in (self.entries.parent / kind).glob("*.bin"))
        for entry in (*self.entries.glob("[!.]*"), *of_tensorrt):
            with suppress(OSError):
                status = entry.stat()
                found.append(
                    (status.st_mtime, files.size_of(entry) if entry.is_dir() else status.st_size, entry)
                )
        total = sum(size for _, size, _ in found)
        for _, size, entry in sorted(found):
            if total <= self.limit:
                break
            with suppress(OSError):
                shutil.rmtree(entry, ignore_errors=True) if entry.is_dir() else entry.unlink()
            total -= size


def usable() -> Cache | None:
    """The user's cache, unless it cannot be written to."""
    try:
        cache = Cache(root())
        tempfile.TemporaryFile(dir=cache.entries).close()
    except OSError:
        return None
    return cache


def _link(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
