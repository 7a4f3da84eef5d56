"""Near ties change places in a TopK or a sort, and that is no mismatch. The scores decide what is near.

Where the FP32 graph is at hand, a narrow one is run in that graph's order, so that all which follows the TopK
can be compared as it stands. Otherwise the rows of the outputs are matched up afterwards.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trtbuild.compare.comparison import Tolerance
from trtbuild.cpu.runtime import Feed
from trtbuild.graph import Array, Builder, Constant, Model, Tensor, Variable, reads, tidy

_FP32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_FP32_TIE, _FP32_ROW = 1e-5, 1e-2
_MOST_COLUMNS = 64  # of one output, to tell its rows apart by


@dataclass(frozen=True)
class Ranking:
    """One TopK. Its extra inputs and outputs go by these names."""

    node: str
    axis: int
    largest: int
    outputs: tuple[str, ...]  # those of the model that depend on its order

    @property
    def scores(self) -> str:
        return f"scores for TopK {self.node}"

    @property
    def order(self) -> str:
        return f"order from TopK {self.node}"

    @property
    def given_order(self) -> str:
        return f"order given to TopK {self.node}"


def rankings(model: Model) -> list[Ranking]:
    """A TopK of one is an argmax, which top-1 agreement judges."""
    found = []
    for node in model.graph.nodes:
        if not node.is_op("TopK") or node.output(1) is None or not node.attrs.get("sorted", 1):
            continue
        if isinstance(count := node.input(1), Constant) and count.values.item() == 1:
            continue
        if outputs := _outputs_after(model, node.outputs[1]):
            found.append(
                Ranking(node.name, node.attrs.get("axis", -1), node.attrs.get("largest", 1), outputs)
            )
    return found


def _outputs_after(model: Model, start: Tensor) -> tuple[str, ...]:
    reached = {start}
    for node in model.graph.nodes:
        if not node.is_op("Shape", "Size") and not reached.isdisjoint(reads(node)):
            reached.update(node.outputs)
    return tuple(tensor.name for tensor in model.graph.outputs if tensor in reached)


def expose(model: Model, wanted: list[Ranking], *, pinned: bool = False) -> None:
    """Return each one's scores and its own order too. With `pinned`, what follows it takes a given order."""
    if not wanted:
        return
    top, by_name = model.graph, {ranking.node: ranking for ranking in wanted}
    for node in [node for node in top.nodes if node.name in by_name]:
        ranking, edit = by_name[node.name], Builder.at(model, node)
        scores, (values, order) = node.inputs[0], node.outputs
        if pinned:
            top.inputs.append(given := Variable(ranking.given_order, _INT64))
            node.outputs = [Variable(model.fresh_name(node.name)) for _ in range(2)]
            edit.define(values, "GatherElements", scores, given, axis=ranking.axis)
            edit.define(order, "Identity", given)
        for name, tensor, dtype in (
            (ranking.scores, scores, _FP32),
            (ranking.order, node.outputs[1], _INT64),
        ):
            top.outputs.append(shown := edit.cast(tensor, dtype))
            shown.name, shown.dtype = name, dtype
    tidy(model)


def given_orders(wanted: list[Ranking], outputs: Feed) -> Feed:
    return {ranking.given_order: outputs[ranking.order] for ranking in wanted}


def extras(wanted: list[Ranking], reference: Feed, got: Feed, tolerance: Tolerance) -> tuple[Feed, Feed]:
    """The scores and the orders of both sides, to compare as outputs, with near ties put back."""
    expected: Feed = {}
    found: Feed = {}
    for ranking in wanted:
        scores, right, chosen = reference[ranking.scores], reference[ranking.order], got[ranking.order]
        if chosen.shape == right.shape:
            rows = _Rows(ranking, reference, tolerance)
            taken = np.take_along_axis(rows.scores, _by_row(chosen, ranking.axis), -1)
            near = (np.abs(taken - rows.chosen) <= rows.width) | (taken == rows.chosen)
            right, chosen = rows.order, np.where(near, rows.order, _by_row(chosen, ranking.axis))
        expected |= {ranking.scores: scores.ravel(), ranking.order: right}
        found |= {ranking.scores: got[ranking.scores].ravel(), ranking.order: chosen}
    return expected, found


def _by_row(array: Array, axis: int) -> Array:
    moved = np.moveaxis(array, axis, -1)
    return moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1])


class _Rows:
    """The scores as rows that fall, and for each rank how far off a score is still a tie."""

    def __init__(self, ranking: Ranking, exposed: Feed, tolerance: Tolerance) -> None:
        scores = _by_row(exposed[ranking.scores], ranking.axis).astype(np.float64)
        self.scores = np.nan_to_num(scores if ranking.largest else -scores, posinf=1e300, neginf=-1e300)
        self.order = _by_row(exposed[ranking.order], ranking.axis)
        self.chosen = np.take_along_axis(self.scores, self.order, -1)
        size = np.maximum(np.abs(self.chosen), np.abs(self.chosen[:, :1]))
        self.width = _FP32_TIE * size
        if self.scores.size:
            spread = np.minimum(size, np.ptp(self.scores, axis=-1, keepdims=True))
            self.width = np.maximum(self.width, tolerance.angle / 2 * spread)

    def best_left_out(self, row: int) -> float:
        return float(np.delete(self.scores[row], self.order[row]).max(initial=-np.inf))


def realigned(
    wanted: list[Ranking], exposed: Feed, expected: Feed, got: Feed, tolerance: Tolerance
) -> tuple[Feed, list[str]]:
    """`got` with tied rows in the reference's order, and the TopKs whose rows mostly could not be compared.

    A row that ties with one that was left out may be missing on either side.
    """
    result, mostly_tied = dict(got), []
    for ranking in reversed(wanted):
        rows = _Rows(ranking, exposed, tolerance)
        names = [
            name
            for name in ranking.outputs
            if name in expected and name in got and expected[name].shape == got[name].shape
        ]
        result |= {name: np.array(result[name], order="C") for name in names}
        pairs = [
            (theirs, ours)
            for name in names
            if (theirs := _ranked(expected[name], rows.order.shape)) is not None
            and (ours := _ranked(result[name], rows.order.shape)) is not None
        ]
        excused = sum(_match(rows, row, pairs, tolerance) for row in range(len(rows.order))) if pairs else 0
        if 2 * excused > rows.order.size:
            mostly_tied.append(ranking.node)
    return result, mostly_tied


def _ranked(output: Array, shape: tuple[int, ...]) -> Array | None:
    """A view that has the TopK's rows and ranks as its first two axes."""
    count, ranks = shape
    for leading in range(output.ndim) if output.size and output.dtype.kind != "O" else ():
        if math.prod(output.shape[:leading]) == count and ranks in output.shape[leading:]:
            grouped = output.reshape(count, *output.shape[leading:])
            return np.moveaxis(grouped, grouped.shape.index(ranks, 1), 1)
    return None


def _match(rows: _Rows, row: int, pairs: list[tuple[Array, Array]], tolerance: Tolerance) -> int:
    """Reorders our side in place, and returns how many rows were excused at the cut."""
    theirs, ours = (np.concatenate(side, 1) for side in zip(*_features(row, pairs), strict=True))
    limit = max(_FP32_ROW, 2 * tolerance.angle)
    astray = np.flatnonzero(np.abs(theirs - ours).max(1) > limit / 4)
    scores, width, cut = rows.chosen[row], rows.width[row], rows.best_left_out(row)
    free, places, unmatched = np.ones(astray.size, bool), np.arange(len(scores)), []
    for rank in astray:
        tied = np.flatnonzero(free & (np.abs(scores[astray] - scores[rank]) <= width[rank]))
        distances = np.abs(ours[astray[tied]] - theirs[rank]).max(1)
        if tied.size and distances.min() <= limit:
            places[rank], free[tied[distances.argmin()]] = astray[tied[distances.argmin()]], False
        else:
            unmatched.append(rank)
    places[unmatched] = astray[free]
    excused = [rank for rank in unmatched if max(scores[rank], scores[places[rank]]) - cut <= width[rank]]
    for reference, result in pairs:
        result[row] = result[row][places]
        result[row, excused] = reference[row, excused]
    return len(excused)


def _features(row: int, pairs: list[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """Some columns of each output, each in units of its own spread. Integers must be equal."""
    for sides in pairs:
        flat = [side[row].reshape(side.shape[1], -1) for side in sides]
        step = -(-flat[0].shape[1] // _MOST_COLUMNS)
        theirs, ours = (np.nan_to_num(side[:, ::step].astype(np.float32)).astype(np.float64) for side in flat)
        unit = np.maximum(np.ptp(theirs, axis=0), 0.1 * np.abs(theirs).max(0) + 1e-12)
        yield (theirs, ours) if sides[0].dtype.kind in "iub" else (theirs / unit, ours / unit)
