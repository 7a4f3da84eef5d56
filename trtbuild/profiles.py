"""Optimization profiles, after they have been matched to a model's inputs."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, TypeVar

Shape = tuple[int, ...]
CORNERS = ("min", "opt", "max")
T = TypeVar("T")
_MOST_ALIKE = 3


@dataclass(frozen=True)
class Range:
    min: Shape
    opt: Shape
    max: Shape

    def at(self, corner: str) -> Shape:
        return {"min": self.min, "opt": self.opt, "max": self.max}[corner]

    def holds(self, shape: Sequence[int]) -> bool:
        return len(shape) == len(self.min) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=True)
        )

    def to_json(self) -> dict[str, list[int]]:
        return {corner: list(self.at(corner)) for corner in CORNERS}

    @classmethod
    def from_json(cls, record: Mapping[str, Sequence[int]]) -> "Range":
        return cls(*(tuple(record[corner]) for corner in CORNERS))


@dataclass(frozen=True)
class Point:
    """One choice of sizes: every input's shape, and the flat contents of inputs that carry a shape."""

    shapes: dict[str, Shape]
    values: dict[str, Shape] = field(default_factory=dict)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Point":
        parts = (record["shapes"], record.get("values") or {})
        return cls(*({name: tuple(sizes) for name, sizes in part.items()} for part in parts))

    def __str__(self) -> str:
        return self.spelt(self.shapes) or "no inputs"

    def spelt(self, names: Iterable[str]) -> str:
        sizes = {x: str(list(self.values[x])) if x in self.values else spell(self.shapes[x]) for x in names}
        return ", ".join(f"{name}={size}" for name, size in alike_as_one(sizes).items())


@dataclass(frozen=True)
class Profile:
    """`shapes` covers every input, static ones too; `values` covers those that carry a shape."""

    shapes: dict[str, Range]
    values: dict[str, Range] = field(default_factory=dict)

    @classmethod
    def between(cls, *corners: Point) -> "Profile":
        return cls(
            {name: Range(*(point.shapes[name] for point in corners)) for name in corners[0].shapes},
            {name: Range(*(point.values[name] for point in corners)) for name in corners[0].values},
        )

    def at(self, corner: str) -> Point:
        return Point(
            {name: span.at(corner) for name, span in self.shapes.items()},
            {name: span.at(corner) for name, span in self.values.items()},
        )

    def to_json(self) -> dict[str, Any]:
        record: dict[str, Any] = {name: span.to_json() for name, span in self.shapes.items()}
        for name, span in self.values.items():
            record[name]["values"] = span.to_json()
        return record

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Profile":
        return cls(
            {name: Range.from_json(entry) for name, entry in record.items()},
            {name: Range.from_json(entry["values"]) for name, entry in record.items() if "values" in entry},
        )


def spell(shape: Sequence[object]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def match_name(name: str, known: Iterable[str]) -> str | None:
    """The one of `known` that `name` means: a tensor's name matches with or without ":0"."""
    names = known if isinstance(known, Set | Mapping) else set(known)
    return next((n for n in (name, f"{name}:0", name.removesuffix(":0")) if n in names), None)


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """`*` stands for any text. Nothing else is special, since names may hold brackets."""
    expression = re.compile(".*".join(map(re.escape, pattern.split("*"))) + "(:0)?")
    return [name for name in names if expression.fullmatch(name)]


def alike_as_one(texts: Mapping[str, T]) -> dict[str, T]:
    """Many tensors of one family and one description, as a decoder's caches are, under a wildcard."""
    families: dict[str, list[str]] = {}
    for name in texts:
        families.setdefault(re.sub(r"\d.*", "*", name), []).append(name)
    found: dict[str, str] = {}
    for pattern, names in families.items():
        is_one = len(names) > _MOST_ALIKE and len({texts[name] for name in names}) == 1
        found |= {names[0]: pattern} if is_one else {name: name for name in names}
    return {found[name]: text for name, text in texts.items() if name in found}
