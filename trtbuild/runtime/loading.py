"""`trtbuild.load`: run a built engine from Python."""

import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt
from typing_extensions import Self

from trtbuild import records
from trtbuild.around import counts
from trtbuild.device.opening import open_cuda
from trtbuild.engine.fit import compatibility, read_built
from trtbuild.engine.library import open_library
from trtbuild.engine.plugins import still_needed
from trtbuild.errors import ConfigError, MachineError
from trtbuild.runtime.admission import Admission
from trtbuild.runtime.buffers import Array
from trtbuild.runtime.kept_cache import KeptCache
from trtbuild.runtime.session import Session

StrPath = str | os.PathLike[str]


class Engine:
    """Call it with a dict of arrays, and get one back. Calls from several threads take turns.

    `report` is the build's record. Close it, or use `with`, to give the GPU's memory back.
    """

    def __init__(self, session: Session, report: records.Report, keep_cache: bool = False) -> None:
        self.report = records.plain(report)
        self._session, self._admission = session, Admission(report)
        self._bounded = records.of(report, records.Rewrite)["notes"].get("bounded")
        self._lock = threading.Lock()
        self._closer = weakref.finalize(self, session.close)
        self._kept = KeptCache(session, report) if keep_cache else None
        # TensorRT narrows these where it lacks them, and the caller should not have to know.
        wide = [entry for entry in report["outputs"] if entry["dtype"] in ("int64", "float64")]
        self._declared = {entry["name"]: np.dtype(entry["dtype"]) for entry in wide}

    def __call__(self, feed: Mapping[str, npt.ArrayLike]) -> dict[str, Array]:
        with self._lock:
            arrays = self._admission.arrays(self._kept.beside(feed) if self._kept else feed)
            if not self._closer.alive:
                raise ConfigError("The engine has been closed.", "Call it inside its `with` block.")
            profile = self._admission.choose(arrays)
            with self._session.cuda.current():
                outputs = self._session.run(arrays, profile)
            if self._kept:
                self._kept.advance()
        outputs = counts.trimmed(self._bounded, outputs) if self._bounded else outputs
        return {name: np.asarray(array, self._declared.get(name)) for name, array in outputs.items()}

    def reset(self) -> None:
        """With `keep_cache`: forget the tokens so far, to start on another text."""
        with self._lock:
            if self._kept:
                self._kept.is_empty = True

    def close(self) -> None:
        with self._lock:
            self._closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


def load(directory: StrPath, *, plugins: Sequence[StrPath] | None = None, keep_cache: bool = False) -> Engine:
    """The engine in a build's folder, on the first GPU. `plugins` replaces those it was built with.

    With `keep_cache`, a decoder's cache stays on the GPU: calls neither take it nor return it.
    """
    build = read_built(Path(directory))
    assert build.engine
    if obstacle := compatibility(build.report):
        raise MachineError(
            f"The engine in {directory} cannot be loaded here: {obstacle}.",
            f"Use a machine that fits it, or build it again for this one with: trtbuild build {directory}",
        )
    record = records.of(build.report, records.Engine)
    paths = [Path(path).absolute() for path in (record["plugins"] if plugins is None else plugins)]
    library = open_library(record["requires"]["backend"], still_needed(paths, record))
    return Engine(Session(library, open_cuda(), build.engine, build.report), build.report, keep_cache)
