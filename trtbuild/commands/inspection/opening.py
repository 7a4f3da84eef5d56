"""A model in any form, as ONNX, for the commands that look at one without building it."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from trtbuild import child, engine, sources
from trtbuild.config import Config, Loaded, for_model, is_config, load
from trtbuild.config.values import Sizes
from trtbuild.errors import ConfigError, Error
from trtbuild.outcome import Outcome
from trtbuild.sources import hub, repository

Given = str | os.PathLike[str] | Mapping[str, Any]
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
        return self.loaded.config if self.source.is_onnx else self.loaded.config.after_converting()

    @cached_property
    def backend(self) -> engine.Backend:
        return engine.select(self.loaded.config.engine, must_build=False)


@contextmanager
def opened(given: Given, shapes: Shapes | None, overrides: Sequence[str]) -> Iterator[Opened]:
    if shapes:
        overrides = [*overrides, "profiles=" + json.dumps([shapes])]
    if isinstance(given, str | os.PathLike) and not is_config(given):
        loaded = for_model(given, overrides=overrides)
    else:
        loaded = load(given, overrides)
    try:
        source = sources.identify(loaded.config.model)
        if hub.has_parts(source, loaded.config.model) and not loaded.config.model.part:
            message = "The model has an encoder and a decoder, which are looked at one at a time."
            raise ConfigError(message, "Add --set model.part=encoder, or decoder.")
        with child.scope(), tempfile.TemporaryDirectory(prefix="trtbuild-") as work:
            if source.is_hugging_face:
                found = repository.completion(source, loaded.config, Path(work))
                loaded = replace(loaded, config=repository.completed(loaded.config, found))
            converted = sources.convert(sources.ConversionOrder.of(source, loaded.config), Path(work))
            yield Opened(loaded, source, converted.onnx, Path(work), converted.outcome)
    except Error as error:
        if not (loaded.path or isinstance(given, Mapping)) and error.key[:1] == ("profiles",):
            error.location = "--shape"  # which stands in for the profile that the message speaks of
        loaded.locate(error)
        raise


def read_shapes(shapes: object) -> dict[str, tuple[int, ...]]:
    """A caller's shapes, in any spelling that a config takes."""
    try:
        return TypeAdapter(dict[str, Sizes]).validate_python(shapes)
    except ValidationError:
        raise ConfigError(
            f"The shapes must map each input's name to real sizes, but they are {shapes!r:.80}.",
            "Write them like {'images': (1, 3, 224, 224)}.",
        ) from None
