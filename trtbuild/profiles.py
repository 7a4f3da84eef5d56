"""Optimization profiles, after they have been matched to a model's inputs."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

Shape = tuple[int, ...]
CORNERS = ("min", "opt", "max")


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
        return (
            ", ".join(
                f"{name}={list(self.values[name]) if name in self.values else spell(shape)}"
                for name, shape in self.shapes.items()
            )
            or "no inputs"
        )


@dataclass(frozen=True)
class Profile:
    """`shapes` covers every input, static ones too; `values` covers those that carry a shape."""

    shapes: dict[str, Range]
    values: dict[str, Range] = field(default_factory=dict)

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
