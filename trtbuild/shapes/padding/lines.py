"""How much of a padded axis, or of a list of grids, belongs to the real input."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from trtbuild import records
from trtbuild.graph import Array


@dataclass(frozen=True)
class Line:
    """`(times*size + plus) // per` entries, and at least one. At a size of `name` that runs, that is all."""

    name: str
    times: int
    plus: int
    per: int

    def at(self, sizes: Mapping[str, int]) -> int:
        return max((self.times * sizes[self.name] + self.plus) // self.per, 1)


Grid = tuple[int | Line, ...]


@dataclass(frozen=True)
class Crop:
    """Keep the first entries of `axis`."""

    axis: int
    kept: Line


@dataclass(frozen=True)
class Cells:
    """`axis` lists the cells of one grid after another. Keep the first entries along each side of each."""

    axis: int
    grids: Sequence[Grid]

    def kept(self, real: Mapping[str, int], padded: Mapping[str, int]) -> Array:
        parts, start = [], 0
        for grid in self.grids:
            part, whole = (
                [x if isinstance(x, int) else x.at(sizes) for x in grid] for sizes in (real, padded)
            )
            places = np.arange(np.prod(whole)).reshape(whole)
            parts.append(start + places[tuple(map(slice, part))].ravel())
            start += places.size
        return np.concatenate(parts)

    def to_json(self) -> records.Cells:
        grids = [[x if isinstance(x, int) else list(astuple(x)) for x in grid] for grid in self.grids]
        return {"axis": self.axis, "grids": grids}

    @classmethod
    def from_json(cls, record: records.Cells) -> "Cells":
        def side(x: int | list[str | int]) -> int | Line:
            return x if isinstance(x, int) else Line(str(x[0]), *map(int, x[1:]))

        return cls(record["axis"], [tuple(map(side, grid)) for grid in record["grids"]])
