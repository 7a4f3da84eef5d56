"""A tensor of a fixed size that stands for one whose size the data decides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from trtbuild.graph import Tensor
from trtbuild.rewrite.terms import Size, Term
from trtbuild.shapes.symbolic.expr import Size as Symbolic


@dataclass(frozen=True)
class Length:
    """An axis of `room` entries, of which the first `count` are valid. Past a bound, it has too few."""

    count: Term
    room: int


# A plain size is one that the inputs' sizes settle.
Extent: TypeAlias = "Size | Length"


@dataclass(frozen=True)
class Padded:
    """What lies beyond a count may be anything, NaN too."""

    term: Term
    lengths: Mapping[int, Length] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """One element of an input that gives sizes or positions."""

    value: Size
    symbolic: Symbolic | None
    is_data: bool = False


@dataclass(frozen=True)
class Limit:
    """A size that the config bounds, named by the tensor at which it arises."""

    tensor: Tensor
    room: int
    is_exceeded: Term


def count_of(extent: Extent) -> Size:
    return extent.count if isinstance(extent, Length) else extent


def room_of(extent: Extent) -> Size:
    return extent.room if isinstance(extent, Length) else extent


def lengths_among(extents: Sequence[Extent]) -> dict[int, Length]:
    return {axis: extent for axis, extent in enumerate(extents) if isinstance(extent, Length)}
