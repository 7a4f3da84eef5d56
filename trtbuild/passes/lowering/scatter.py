"""Scatters with a reduction: sort the updates by target, combine each run, and scatter what is left.

The work is about updates x log(updates), whatever the size of the table.
"""

import math

from trtbuild.ops import COMBINED_BY
from trtbuild.passes.lowering.ranking import MOST_SORTED
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import BOOL, FLOAT, INT32, INT64, Size, Term, product
from trtbuild.target import gaps

_OF_BOOLEANS = {"add": "Max", "max": "Max", "mul": "Min", "min": "Min"}
_EXACT_IN_FLOAT = 1 << 24


def has_reduction(site: Site) -> bool:
    return "reduction" in site.attrs


def needs_missing_plugin(site: Site) -> bool:
    """Without the plugin, no reduction works."""
    if site.attrs.get("reduction", "none") == "none":
        return False
    has_plugin = site.node.op == "ScatterElements" and site.target.has_scatter_elements_plugin
    return not (has_plugin and gaps.suits_scatter_plugin(site.form))


def count_from_front(site: Site) -> Results:
    """its indices are counted from the front, since TensorRT's plugin takes no negative one"""
    if not gaps.suits_scatter_plugin(site.form):
        raise DeclinedError("TensorRT's plugin takes only whole rows, and no mean")
    indices = site.input(1).to(INT64) % site.size(site.attrs.get("axis", 0))
    return site.again([site.input(), indices, site.input(2)])


def scatter(site: Site) -> Results:
    """updates to one place are combined first, then scattered plainly"""
    if site.attrs["reduction"] == "none":
        return site.again(site.inputs(), reduction=None)
    reduction, table, updates = site.attrs["reduction"], site.input(), site.input(2)
    combined = _scatter_nd if site.node.op == "ScatterND" else _scatter_elements
    if table.dtype == BOOL and reduction in _OF_BOOLEANS:
        return combined(site, table.to(INT32), updates.to(INT32), _OF_BOOLEANS[reduction]) > 0
    if reduction not in (*COMBINED_BY, "mean") or table.dtype.kind in "bO":
        raise DeclinedError(f"there is no '{reduction}' reduction for this type")
    if reduction != "mean":
        return combined(site, table, updates, COMBINED_BY[reduction])
    wide = INT64 if table.dtype.kind in "iu" else FLOAT
    first, each = (site.term(1, INT32).op("Expand", x.shape()) for x in (table, updates))
    total = combined(site, table.to(wide), updates.to(wide), "Add")
    count = combined(site, first, each, "Add").to(wide)
    if wide == INT64:  # integers round down
        total = total - total % count
    return (total / count).to(table.dtype)


def into_longer_table(site: Site) -> Results:
    """its table is lengthened for it, since TensorRT allows no more updates along the axis than places"""
    axis = site.axis(site.attrs.get("axis", 0))
    length, table = site.size(axis), site.input()
    if table.dtype == BOOL:
        table = table.to(INT32)
    longer = table.pad(site.rank(), axis, 0, site.longest(axis, 2))
    (result,) = site.again(
        [longer, _from_front(site.input(1).to(INT64), length), site.input(2).to(table.dtype)]
    )
    return result.slice(axis, 0, length).to(site.dtype())


def _from_front(indices: Term, length: Size) -> Term:
    return (indices + length).where(indices < 0, indices)


def _scatter_elements(site: Site, table: Term, updates: Term, combine: str) -> Term:
    axis = site.axis(site.attrs.get("axis", 0))
    length = site.size(axis)
    targets = _from_front(site.input(1).to(INT64), length)
    along = _Along(site, site.rank(), axis, length, combine)
    return along.scatter(table, targets, updates, site.size(axis, 1), site.longest(axis, 1))


def _scatter_nd(site: Site, table: Term, updates: Term, combine: str) -> Term:
    if (depth := site.fixed(-1, 1)) is None:
        raise DeclinedError("the last axis of its indices has no fixed size")
    sizes, listed = site.sizes(), range(site.rank(1) - 1)
    count = product([site.size(axis, 1) for axis in listed])
    indices = site.input(1).op("Flatten", axis=len(listed))
    targets = site.term(0)
    for axis in range(depth):
        targets = targets * sizes[axis] + _from_front(indices.take([axis], 1), sizes[axis])
    table, updates = table.op("Flatten", axis=depth), updates.op("Flatten", axis=len(listed))
    most = math.prod(site.longest(axis, 1) for axis in listed)
    return (
        _Along(site, 2, 0, product(sizes[:depth]), combine)
        .scatter(table, targets, updates, count, most)
        .reshape(*sizes)
    )


class _Along:
    """One axis of the table. Each update gets a spare place beyond its end, to go to if it is unwanted.

    TensorRT also demands that the axis is at least as long as the updates.
    """

    def __init__(self, site: Site, rank: int, axis: int, length: Size, combine: str) -> None:
        self.site, self.rank, self.axis, self.length, self.combine = site, rank, axis, length, combine

    def scatter(self, table: Term, targets: Term, updates: Term, count: Size, most: int) -> Term:
        if most >= MOST_SORTED:
            raise DeclinedError(f"it may have {most:,} updates, and at most {MOST_SORTED:,} can be sorted")
        axis, combine = self.axis, self.combine
        # One extra update, whose target is -1, keeps TopK from ever being empty.
        targets, order = self._sorted(self._padded(targets.to(INT32), 0, 1, -1), count + 1)
        updates = self._padded(updates, 0, 1)
        shape = updates.shape()
        totals = updates.op("GatherElements", order.op("Expand", shape), axis=axis)
        for step in range(max(most - 1, 0).bit_length()):
            same = targets.equals(self._earlier(targets, 1 << step, -2))
            totals = totals.op(combine, self._earlier(totals, 1 << step, 0)).where(same, totals)
        ends_run = ~targets.equals(self._padded(targets, 0, 1, -2).slice(axis, 1)) & (targets > -1)
        spare = (self.site.arange(count + 1) + self.length).trailing(self.rank - 1 - axis)
        places = targets.to(INT64).where(ends_run, spare).op("Expand", shape)
        table = self._padded(table, 0, most + 1)
        totals = table.op("GatherElements", places, axis=axis).op(combine, totals)
        return table.op("ScatterElements", places, totals, axis=axis).slice(axis, 0, self.length)

    def _sorted(self, keys: Term, count: Size) -> tuple[Term, Term]:
        builder = self.site.builder
        if self.site.target.ranks_integers_as_floats:
            site = self.site
            axes = range(site.fixed(-1, 1) or 0) if site.node.op == "ScatterND" else [self.axis]
            if math.prod(map(site.longest, axes)) > _EXACT_IN_FLOAT:
                raise DeclinedError("this TensorRT sorts in float32, which cannot tell so many places apart")
            keys = keys.to(FLOAT)
        node = builder.node("TopK", [keys.tensor, keys.vector([count])], 2, axis=self.axis, largest=0)
        return Term(builder, node.outputs[0], keys.dtype).to(INT32), Term(builder, node.outputs[1], INT64)

    def _padded(self, x: Term, before: int, after: int, fill: int = 0) -> Term:
        return x.pad(self.rank, self.axis, before, after, fill)

    def _earlier(self, x: Term, distance: int, fill: int) -> Term:
        return self._padded(x, distance, 0, fill).slice(self.axis, 0, -distance)


def tensor_scatter(site: Site) -> Results:
    """written as ScatterElements"""
    rank, axis = site.rank(), site.axis(site.attrs.get("axis", -2))
    places = site.arange(site.size(axis, 1)).trailing(rank - 1 - axis)
    if site.has(2):
        places = places + site.input(2).trailing(rank - 1)
    if site.attrs.get("mode") == "circular":
        places = places % site.size(axis)
    update = site.input(1)
    return site.input().op("ScatterElements", places.op("Expand", update.shape()), update, axis=axis)
