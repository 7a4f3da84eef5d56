"""What an input must hold. It is noted in the model's metadata, since lowering hides it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import Enum

from trtbuild.graph import Model
from trtbuild.profiles import Point
from trtbuild.shapes import Analysis, Dim, Expr, evaluate, notes

_NOTE = "trtbuild.contents"


class Kind(str, Enum):
    """`n` stands for the extent."""

    ROWS = "rows"  # below n
    CLASSES = "classes"  # below n, though the model may take others
    SEGMENTS = "segments"  # below n, and rising
    OFFSETS = "offsets"  # rising from 0, to n at most
    BOUNDARIES = "boundaries"  # rising from 0 to n
    LENGTHS = "lengths"  # falling from n, to 1 at least
    COUNTS = "counts"  # they add up to n
    SORTED = "sorted"
    MATRICES = "matrices"  # invertible
    BLOCKS = "blocks"  # invertible, as is each square on the diagonal
    DEFINITE = "definite"  # symmetric, with positive eigenvalues

    @property
    def is_of_matrices(self) -> bool:
        return self in (Kind.MATRICES, Kind.BLOCKS, Kind.DEFINITE)


@dataclass(frozen=True)
class Contents:
    """The extent is the least of `limits`. Names may yet change, so `places` says where each one stands."""

    kind: Kind
    limits: list[str]
    places: dict[str, tuple[str, int, bool]]  # the input, an index, and whether that is into its values

    @classmethod
    def of(cls, kind: Kind, analysis: Analysis, limits: Sequence[Dim] = ()) -> "Contents":
        named = {name for limit in limits if isinstance(limit, Expr) for name in limit.symbols}
        places = {
            slot: (tensor, index, is_value)
            for is_value, slots in ((True, analysis.signature.values), (False, analysis.signature.shapes))
            for tensor in (slots if named else ())
            for index, slot in enumerate(slots[tensor])
            if isinstance(slot, str) and slot in named
        }
        known = (x for x in limits if isinstance(x, int) or (x is not None and x.symbols <= places.keys()))
        return cls(kind, sorted(set(map(str, known))), places)

    def extent(self, point: Point) -> int:
        env = {
            name: (point.values if is_value else point.shapes)[tensor][index]
            for name, (tensor, index, is_value) in self.places.items()
        }
        return max(min((evaluate(limit, env) for limit in self.limits), default=1), 1)

    def ends(self, point: Point) -> tuple[int, int] | None:
        """The lowest and the highest value, for a kind that has them."""
        extent = self.extent(point)
        if self.kind in (Kind.CLASSES, Kind.ROWS, Kind.SEGMENTS):
            return 0, extent - 1
        return (int(self.kind is Kind.LENGTHS), extent) if self.limits else None


def write_notes(model: Model, found: Mapping[str, Contents]) -> None:
    notes.write(model, _NOTE, {name: asdict(contents) for name, contents in found.items()})


def noted(model: Model) -> dict[str, Contents]:
    return {
        name: Contents(Kind(entry["kind"]), entry["limits"], entry["places"])
        for name, entry in json.loads(notes.text_of(model, _NOTE) or "{}").items()
    }
