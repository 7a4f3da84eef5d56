"""TensorRT's own caches, kept between runs. Losing one costs only time, so no fault here fails a run."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trtbuild import cache
from trtbuild.errors import ConfigError

_LOCK_SECONDS = 30


def location(kind: str, *identity: str) -> Path:
    return cache.root() / kind / (re.sub(r"[^\w.]+", "-", "-".join(identity)) + ".bin")


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def update(path: Path, merge: Callable[[bytes], bytes]) -> None:
    """Replace the file by `merge` of what it holds by now: another run may have added to it."""
    from filelock import FileLock

    with suppress(OSError):  # filelock's Timeout is one too
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
            partial = path.with_suffix(f".{os.getpid()}.tmp")
            try:
                partial.write_bytes(merge(read(path)))
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
    with suppress(ConfigError):  # a limit that is no size, which a build reports
        if store := cache.usable():
            store.trim()
