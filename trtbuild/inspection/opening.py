"""A model in any form, as ONNX, for the commands that look at one without building it."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trtbuild import child, engine, sources
from trtbuild.config import Config, Loaded, for_model, is_config, load
from trtbuild.errors import Error
from trtbuild.outcome import Outcome

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Opened:
    """A model as ONNX. `onnx` and `work` last as long as `opened` does."""

    loaded: Loaded
    source: sources.Source
    onnx: Path
    work: Path
    converted: Outcome

    @property
    def config(self) -> Config:
        """What is left for the passes: a converter has cut the graph and frozen its constants."""
        from trtbuild.pipeline.origin import after_converting

        return self.loaded.config if self.source.is_onnx else after_converting(self.loaded.config)

    @cached_property
    def backend(self) -> engine.Backend:
        return engine.select(self.loaded.config.engine, must_build=False)


@contextmanager
def opened(path: str | os.PathLike[str], shapes: Shapes | None, overrides: Sequence[str]) -> Iterator[Opened]:
    if shapes:
        overrides = [*overrides, _as_profile(shapes)]
    loaded = load(path, overrides) if is_config(path) else for_model(path, overrides=overrides)
    try:
        source = sources.identify(loaded.config.model)
        with child.scope(), tempfile.TemporaryDirectory(prefix="trtbuild-") as work:
            converted = sources.convert(source, loaded.config, Path(work))
            yield Opened(loaded, source, converted.onnx, Path(work), converted.outcome)
    except Error as error:
        if not is_config(path) and error.key[:1] == ("profiles",):
            error.location = "--shape"  # which stands in for the profile that the message speaks of
        loaded.locate(error)
        raise


def _as_profile(shapes: Shapes) -> str:
    return "profiles=" + json.dumps([{name: [int(size) for size in shape] for name, shape in shapes.items()}])
