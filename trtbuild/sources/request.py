"""What a child is told about a model, and what it gives back."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from trtbuild.errors import ConfigError, Key, suggest
from trtbuild.outcome import Json
from trtbuild.profiles import CORNERS, match_name, matching

if TYPE_CHECKING:
    from trtbuild.config import Config
    from trtbuild.config.profiles import InputProfile

Feed = dict[str, Any]
Dims = tuple[int | None, ...]


@dataclass(frozen=True)
class Wanted:
    """What the profiles say of one input: `dims` is None on each axis that varies."""

    dims: Dims
    key: Key


@dataclass(frozen=True)
class SourceSpec:
    """Equal requests mean the same loaded model. `path` is the graph's file, or a saved copy of an object."""

    token: str
    kind: str
    path: Path
    in_memory: bool = False
    checkpoint: str | None = None
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    opset: int | None = None
    signature: str | None = None
    custom_objects: dict[str, str] = field(default_factory=dict)
    handlers: tuple[Path, ...] = ()
    input_types: dict[str, str] = field(default_factory=dict)
    trust_code: bool = False
    task: str | None = None
    part: str | None = None
    constants: dict[str, Any] = field(default_factory=dict)
    shapes: dict[str, Wanted] = field(default_factory=dict)
    # Sizes at which the model is known to be meant to run. Only a trace's example input takes them.
    examples: dict[str, tuple[int, ...]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "the model" if self.in_memory else str(self.path)

    def wanted(self, name: str) -> Wanted | None:
        known = self.spelling(name)
        return self.shapes[known] if known else None

    def spelling(self, name: str) -> str | None:
        """The input's name as the profiles have it, which may be a wildcard."""
        return match_name(name, self.shapes) or next((x for x in self.shapes if matching(x, [name])), None)


@dataclass
class Conversion:
    converter: str
    opset: int
    inputs: list[str]
    outputs: list[str]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # By input and axis, the [low, high] that the source itself allows. None stands for no limit.
    limits: Json = field(default_factory=dict)


class Loaded(Protocol):
    """A model in the child. Feeds and results go by the converted model's names."""

    @property
    def title(self) -> str: ...

    def convert(self, target: Path) -> Conversion: ...

    def run(self, feed: Feed) -> Feed: ...


def wanted_shapes(config: "Config", is_traced: bool) -> tuple[dict[str, Wanted], dict[str, tuple[int, ...]]]:
    """Each input's rank and fixed sizes over all profiles, and an example near its first `opt`."""
    shapes: dict[str, Wanted] = {}
    examples: dict[str, tuple[int, ...]] = {}
    for index, profile in enumerate(config.profiles):
        for spelt, entry in _for_the_model(config, profile, is_traced).items():
            name = match_name(spelt, shapes) or spelt
            corners = [tuple(sizes) for sizes in (entry.opt, entry.min, entry.max) if sizes is not None]
            for sizes in corners or ([(len(entry.values.opt),)] if entry.values else []):
                example = examples.setdefault(name, sizes)
                if len(example) == len(sizes):  # PyTorch takes an axis of size 1 to be fixed
                    examples[name] = tuple(
                        a if a > 1 else max(a, min(b, 2)) for a, b in zip(example, sizes, strict=True)
                    )
                known = shapes.setdefault(name, Wanted(sizes, ("profiles", index, spelt)))
                if len(sizes) == len(known.dims):  # a later stage reports ranks that disagree
                    dims = tuple(a if a == b else None for a, b in zip(known.dims, sizes, strict=True))
                    shapes[name] = Wanted(dims, known.key)
    return shapes, examples


def _for_the_model(
    config: "Config", profile: dict[str, "InputProfile"], is_traced: bool
) -> dict[str, "InputProfile"]:
    """With `preprocess` a profile sizes frames. A model that records its own shape needs nothing of that."""
    if (asked := config.preprocess) is None:
        return profile
    entries = dict(profile)
    for name, entry in profile.items():
        if len(entry.opt or ()) == 4 and (asked.input is None or match_name(asked.input, [name])):
            del entries[name]
            if is_traced:
                corners = {corner: asked.for_the_model(getattr(entry, corner)) for corner in CORNERS}
                entries[name] = entry.model_copy(update=corners)
    return entries


def unknown_name(name: str, what: str, known: Iterable[str], key: Key) -> ConfigError:
    return ConfigError(f"The model has no {what} named '{name}'.", suggest(name, known), key=key)


def first_line(error: BaseException, most: int = 300) -> str:
    """The gist of a framework's error, which may run to pages."""
    text = str(getattr(error, "message", None) or error)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return " ".join(lines[: 1 + lines[0].endswith(":")])[:most] if lines else type(error).__name__


def last_line(error: BaseException, most: int = 300) -> str:
    """The gist of an error that TorchScript has put a traceback in front of."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return lines[-1][:most] if lines and "TorchScript" in lines[0] else first_line(error, most)
