"""From a file or a mapping to a checked `Config` that remembers where each key came from."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from trtbuild.config.document import Node, parse
from trtbuild.config.keys import dotted, names_in
from trtbuild.config.overrides import override
from trtbuild.config.problems import NO_MODEL, problems, unknown_key
from trtbuild.config.schema import Config
from trtbuild.config.section import BadValueError
from trtbuild.config.spelling import fold, meant, shown
from trtbuild.config.text import LARGEST_FILE, decode, located, read_text
from trtbuild.config.values import Reading, absolute, hub_address
from trtbuild.errors import ConfigError, Error, Key
from trtbuild.profiles import match_name

E = TypeVar("E", bound=Error)
_SUFFIXES = (".yaml", ".yml", ".json")
_MOST_PROBLEMS = 6


@dataclass
class Origins:
    """Where the keys were typed: in `file`, or in the flags that `flags` holds by key."""

    file: str = ""
    root: Node | None = None
    flags: dict[Key, str] = field(default_factory=dict)

    def of(self, key: Key) -> str:
        for flagged, flag in reversed(self.flags.items()):
            if _loosely(key[: len(flagged)]) == _loosely(flagged):
                return flag
        place = f"{self.file}:{_line(self.root, key)}" if self.root else ""
        place = ": ".join(filter(None, (place, dotted(key))))
        # A flag that changes one corner of a profile can put another in the wrong.
        entry = _loosely(key[:3]) if key[:1] == ("profiles",) else None
        beside = [flag for flagged, flag in self.flags.items() if _loosely(flagged[:3]) == entry]
        return f"{place} (with {beside[-1]})" if beside else place


@dataclass(frozen=True)
class Loaded:
    config: Config
    name: str
    path: Path | None = None
    origins: Origins = field(default_factory=Origins, compare=False, repr=False)

    @property
    def is_bare(self) -> bool:
        """Whether a model's path came with no config."""
        return self.origins.flags.get(("model", "path")) == ""

    def locate(self, error: E) -> E:
        """Fill in the file, line and key of an error that names a key."""
        if error.key[:1] == ("profiles",) and self.config.dims and not self.config.profiles:
            error.key = ("dims",)
        if error.key and not error.location:
            error.location = self.origins.of(error.key)
        return error


def load(source: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()) -> Loaded:
    """Read a YAML or JSON file, or a mapping of the same form. Each override is `KEY=VALUE`."""
    if isinstance(source, Mapping):
        return from_mapping(source, overrides, Origins())
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(
            f"A config is a path or a mapping, not {type(source).__name__}.",
            "For a model in memory, pass {'model': model}.",
        )
    typed = os.fspath(source)
    path = absolute(typed, Path.cwd())
    origins = Origins(typed, parse(read_text(path), typed))
    folder = path.parent if path.is_file() else Path.cwd()  # a pipe has no folder
    config = _validate(_settings(origins), overrides, origins, folder)
    if config.model.instance is not None:
        raise _locate(unknown_key(("model", "instance")), origins)
    if config.model.path is None:
        raise _locate(ConfigError(*NO_MODEL, key=("model",)), origins)
    return Loaded(config, path.stem, path, origins)


def of_report(report: Mapping[str, Any], overrides: Sequence[str] = ()) -> Config:
    """The config that a build was made with. A model that was in memory has no path there."""
    stored = report["config"]
    return load(
        stored | {"model": stored["model"] | {"path": stored["model"]["path"] or "model"}}, overrides
    ).config


def from_mapping(data: Mapping[str, Any], overrides: Sequence[str], origins: Origins) -> Loaded:
    config = _validate(data, overrides, origins, Path.cwd())
    path = config.model.path
    name = "" if path is None else path.name if os.path.isdir(path) else path.stem  # noqa: PTH112 - never raises
    if address := hub_address(path):
        name = re.split("[/@]", f"{address}/")[3]
    return Loaded(config, name or "model", None, origins)


def is_config(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a config, as against a model or a build's folder."""
    file = absolute(path, Path.cwd())
    try:
        if file.is_dir():
            return False
        if file.suffix.lower() in _SUFFIXES or file.is_fifo():
            return True
        if not file.is_file() or file.stat().st_size > LARGEST_FILE:
            return False
        text = decode(file.read_bytes())
    except (OSError, ValueError):
        return False
    return "\0" not in text and bool(re.search(r'^model *:|\A\s*\{.*"model"\s*:', text, re.M | re.S))


def _settings(origins: Origins) -> dict[str, Any]:
    root = origins.root
    assert root
    if root.value is None:
        raise located(ConfigError("The config is empty.", NO_MODEL[1]), origins.file)
    if not isinstance(root.value, dict):
        problem = ConfigError(
            f"Expected lines of `key: value`, but got {shown(root.value)}.",
            "Start with a line such as `model: model.onnx`, with a space after the colon.",
        )
        raise located(problem, f"{origins.file}:{root.line}")
    if {"format", "stages"} <= root.value.keys():
        raise located(
            ConfigError("This is a build's report, not a config.", "Give the folder that it is in."),
            origins.file,
        )
    return {str(key): node.value for key, node in root.children.items() if not _is_aside(str(key), node)}


def _is_aside(key: str, node: Node) -> bool:
    """Whether a top-level key is no setting: a note for an editor, or a home for anchors."""
    if key == "$schema" or key.startswith(("x-", ".")):
        return True
    known = names_in(Config)
    return node.lends and not meant(key, known) and not difflib.get_close_matches(key.lower(), known, 1, 0.7)


def _validate(data: Mapping[str, Any], overrides: Sequence[str], origins: Origins, folder: Path) -> Config:
    for setting in overrides:
        try:
            data, key = override(data, setting)
        except ConfigError as error:
            raise located(error, f"--set {setting}") from None
        except BadValueError:
            break  # the fault is in the config itself, and is found again below
        origins.flags.pop(key, None)
        origins.flags[key] = f"--set {setting}"
    try:
        return Config.model_validate(data, context=Reading(folder))
    except ValidationError as invalid:
        first, *others = (_locate(problem, origins) for problem in problems(invalid)[:_MOST_PROBLEMS])
        if others:
            first.message, first.remedy = f"{first.message} {first.remedy}".strip(), ""
        first.details += [
            f"Also, {other.location}: {other.message} {other.remedy}".strip() for other in others
        ]
        raise first from None


def _locate(error: ConfigError, origins: Origins) -> ConfigError:
    return located(error, origins.of(error.key))


def _loosely(key: Key) -> list[str]:
    return [str(part).removesuffix(":0") for part in key]


def _line(node: Node, key: Key) -> int:
    """The line of `key`, or of as much of it as the file spells out."""
    for part in key:
        if isinstance(part, int):
            found: str | int | None = part if part in node.children else None
            if found is None and not isinstance(node.value, list):
                continue  # a list of one, typed without its dash
        else:
            names = [name for name in node.children if isinstance(name, str)]
            found = match_name(part, names) or next((n for n in names if fold(n) == fold(part)), None)
        if found is None:
            break
        node = node.children[found]
    return node.line
