"""Bands and diagonals of matrices, by masks and gathers. tf2onnx writes Loops and Ifs for them."""

import numpy as np

from trtbuild.rewrite.terms import INT64, Size, Term, product
from trtbuild.sources.tf.handlers.arithmetic import chosen
from trtbuild.sources.tf.handlers.call import Call, formula


def _offsets(call: Call, rows: Size, columns: Size) -> Term:
    """The diagonal on which each cell lies: positive above the main one."""
    return call.arange(columns) - call.arange(rows).unsqueeze(1)


@formula("MatrixBandPart")
def band(call: Call) -> Term:
    offsets = _offsets(call, call.size(-2), call.size(-1))
    below, above = call.input(1).to(INT64), call.input(2).to(INT64)
    outside = ((below > -1) & (offsets < -below)) | ((above > -1) & (offsets > above))
    return chosen(call.input(), ~outside, call.input().like(0))


class _Band:
    """Diagonals from `low` to `high`, packed as rows from the highest down, each `longest` long."""

    def __init__(self, call: Call, index: int) -> None:
        limits = call.constant(index).reshape(-1) if call.has(index) else [0]
        self.call, self.low, self.high = call, int(limits[0]), int(limits[-1])
        self.is_single = self.low == self.high

    def longest(self, rows: Size, columns: Size) -> Size:
        return self.call.term(rows + min(self.high, 0)).at_most(columns - max(self.low, 0))

    def lengths(self, offsets: Term, rows: Size, columns: Size) -> Term:
        return (offsets.at_most(0) + rows).at_most(columns - offsets.at_least(0))

    def indents(self, offsets: Term, rows: Size, columns: Size) -> Term:
        """Where each diagonal starts in its row."""
        above, below = self.call.attrs.get("align", "LEFT_LEFT").split("_")
        spare = self.longest(rows, columns) - self.lengths(offsets, rows, columns)
        return (
            (spare * int(below == "RIGHT"))
            .where(offsets < 0, spare * int(above == "RIGHT"))
            .where(~offsets.equals(0), spare * int(above == below == "RIGHT"))
        )

    def placed(self, index: int, rows: Size, columns: Size, background: Term) -> Term:
        """The diagonals that an input holds, laid over `background`."""
        call, packed = self.call, self.call.input(index)
        offsets, longest = _offsets(call, rows, columns), call.size(-1, index)
        places = call.arange(columns) - offsets.at_least(0)
        if not self.is_single:
            places = places + self.indents(offsets, rows, columns) + (self.high - offsets) * longest
            packed = packed.reshape(*[0] * (call.rank(index) - 2), longest * (self.high - self.low + 1))
        inside = (offsets > self.low - 1) & (offsets < self.high + 1)
        return chosen(packed.take(places.where(inside, 0), -1), inside, background)


@formula("MatrixDiag MatrixDiagV2 MatrixDiagV3")
def from_diagonals(call: Call) -> Term:
    diagonals, longest = _Band(call, 1), call.size(-1)
    least = longest - min(diagonals.high, 0), longest + max(diagonals.low, 0)
    given = [call.entry(index) if call.has(index) else -1 for index in (2, 3)]
    rows, columns = (own if isinstance(n, int) and n < 0 else n for n, own in zip(given, least, strict=True))
    if all(isinstance(size, int) and size < 0 for size in given):
        rows = columns = call.greater(rows, columns)
    return diagonals.placed(0, rows, columns, call.input(4) if call.has(4) else call.input().like(0))


@formula("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def set_diagonals(call: Call) -> Term:
    return _Band(call, 2).placed(1, call.size(-2), call.size(-1), call.input())


@formula("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def diagonals_of(call: Call) -> Term:
    diagonals, rows, columns = _Band(call, 1), call.size(-2), call.size(-1)
    cells = call.input().reshape(*[0] * (call.rank() - 2), rows * columns)
    steps = call.arange(diagonals.longest(rows, columns))
    if diagonals.is_single:
        return cells.take(
            steps * (columns + 1) + (max(diagonals.low, 0) - columns * min(diagonals.low, 0)), -1
        )
    offsets = call.term(np.arange(diagonals.high, diagonals.low - 1, -1)[:, None])
    steps = steps - diagonals.indents(offsets, rows, columns)
    inside = steps.indexes(diagonals.lengths(offsets, rows, columns))
    places = steps * (columns + 1) + offsets.at_least(0) - offsets.at_most(0) * columns
    return chosen(cells.take(places.where(inside, 0), -1), inside, call.input(2))


@formula("Diag")
def diagonal_tensor(call: Call) -> Term:
    sizes = call.sizes()
    on_diagonal = _offsets(call, product(sizes), product(sizes)).equals(0)
    return call.input().reshape(-1).where(on_diagonal, 0).reshape(*sizes, *sizes)


@formula("DiagPart")
def diagonal_of_tensor(call: Call) -> Term:
    sizes = call.sizes()[: call.rank() // 2]
    return call.input().reshape(-1).take(call.arange(product(sizes)) * (product(sizes) + 1)).reshape(*sizes)
