"""The sizes that the data decides, which `Analysis` only calls unknown, and how large they can get."""

from trtbuild.graph import Tensor
from trtbuild.shapes.analysis import Analysis
from trtbuild.shapes.facts import UNKNOWN, Sizes
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE, Bounds
from trtbuild.shapes.symbolic.expr import Expr, Size, symbols_of

_FAR = LARGEST_SIZE << 16  # stands for no limit, and still does after a division


class DataSizes:
    """Two sizes that are equal here are equal in every run."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._ranges = {
            name: (low if low > -LARGEST_SIZE else -_FAR, high if high < LARGEST_SIZE else _FAR)
            for name, (low, high) in analysis.ranges.items()
        }
        self._bounds = Bounds(self._ranges)

    def shape(self, tensor: Tensor) -> Sizes | None:
        return self._analysis.fact(tensor).shape

    def entries(self, tensor: Tensor) -> list[Size | None] | None:
        """The elements of a small integer tensor."""
        value = self._analysis.fact(tensor).value
        return None if value is None else [x if isinstance(x, int | Expr) else None for x in value.flat]

    def most(self, size: Size | None) -> int | None:
        high = LARGEST_SIZE if size is None else self._bounds.high(size)
        return high if high < LARGEST_SIZE else None

    def least(self, size: Size | None) -> int:
        return -_FAR if size is None else self._bounds.low(size)

    def limit(self, size: Size | None, most: int) -> None:
        """Take `size` to be no more than `most`, which narrows the one unknown in it."""
        unknowns = [name for name in symbols_of(size) if name.startswith(UNKNOWN)]
        if size is None or len(unknowns) != 1 or self._bounds.high(size) <= most:
            return
        (name,) = unknowns
        low, high = self._ranges[name]
        possible, too_large = low, high + 1
        while too_large - possible > 1:
            middle = (possible + too_large) // 2
            ranges = {each: self._ranges[each] for each in symbols_of(size)} | {name: (middle, high)}
            if Bounds(ranges).low(size) > most:
                too_large = middle
            else:
                possible = middle
        self._ranges[name] = (low, possible)
        self._bounds = Bounds(self._ranges)
