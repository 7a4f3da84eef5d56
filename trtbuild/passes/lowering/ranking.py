"""TopK beyond the 3,840 values that one TensorRT layer gives."""

import numpy as np

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import BOOL, INT32, INT64, Size, Term, extremes
from trtbuild.target import Target

MOST_SORTED = 1 << 24
_MOST_ROUNDS = 16  # beyond these, merging takes fewer nodes and far less work


def _greatest_k(site: Site) -> int | None:
    analysis = site.context.shapes
    value = analysis.value(site.tensor(1))
    k = None if value is None else value.reshape(-1)[0]
    return None if k is None else analysis.bounds(k)[1]


def is_over_limit(site: Site) -> bool:
    return (_greatest_k(site) or 0) > Target.largest_k


def top_k(site: Site) -> Results:
    """split into parts of at most 3,840 values"""
    most, k, axis = _greatest_k(site) or 0, site.entry(1), site.axis(site.attrs.get("axis", -1))
    longest = site.bounds(axis)[1] or MOST_SORTED + 1
    is_long = most > _MOST_ROUNDS * Target.largest_k
    if longest <= MOST_SORTED and (is_long or site.target.sums_cumulatively_in_a_loop):
        indices = _by_merging(site, axis, longest).slice(axis, 0, k)
    elif most > 4 * _MOST_ROUNDS * Target.largest_k:
        raise DeclinedError(
            f"K may be {most:,}, and its axis may be longer than the {MOST_SORTED:,} that can be sorted"
        )
    else:
        indices = _in_rounds(site, axis, most)
        indices = indices.slice(axis, 0, k) if isinstance(k, Term) or k < most else indices
    return [site.input().op("GatherElements", indices, axis=axis), indices]


def _worst(site: Site) -> float:
    """As padding it comes last among equal values, so it is only ever chosen beyond the real K."""
    return extremes(site.dtype())[0 if site.attrs.get("largest", 1) else 1]


def _by_merging(site: Site, axis: int, longest: int) -> Term:
    """The order of the whole axis. One TopK sorts short runs, which are then merged in pairs."""
    x, rank, length = site.input(), site.rank(), site.size(axis)
    levels = ((longest - 1) // Target.largest_k).bit_length()
    runs, last = 1 << levels, [*(each for each in range(rank) if each != axis), axis]
    width = (length + (runs - 1)) // runs
    width = width.at_least(1) if isinstance(width, Term) else width
    if x.dtype.kind not in "iu":  # a NaN would leave the merged order with gaps
        x = x.like(np.inf).where(x.op("IsNaN", gives=BOOL), x)
    padded = x.transpose(*last).pad(rank, rank - 1, 0, width * runs - length, _worst(site))
    count = Term(site.builder, site.builder.tensor(x.vector([width])), INT64)
    values, within = site.again([padded.reshape(-1, runs, width), count], 2, axis=2, sorted=1)
    origins = Term(site.builder, within.tensor, INT64) + (site.arange(runs) * width).trailing(1)
    for level in range(levels):
        values, origins = (each.reshape(-1, 2, width) for each in (values, origins))
        places = _rivals_ahead(site, values, width, -(-longest // runs) << level) + site.arange(width)
        width = width * 2
        places, values, origins = (each.reshape(-1, width) for each in (places, values, origins))
        values, origins = (each.op("ScatterElements", places, each, axis=1) for each in (values, origins))
    return origins.op("Reshape", padded.shape()).transpose(*np.argsort(last).tolist())


def _rivals_ahead(site: Site, pairs: Term, width: Size, widest: int) -> Term:
    """For each value of two sorted runs, how many of the other run go before it: a binary search."""
    others, is_second = pairs.take([1, 0], 1), site.term([0, 1], BOOL).trailing(1)
    last = site.term(-1).op("Expand", pairs.shape())
    for bit in reversed(range(widest.bit_length())):
        probe = (last + (1 << bit)).at_most(width - 1)
        rival = others.op("GatherElements", probe, axis=2)
        is_better = rival > pairs if site.attrs.get("largest", 1) else rival < pairs
        last = probe.where(is_better | (rival.equals(pairs) & is_second), last)
    return last + 1


def _in_rounds(site: Site, axis: int, most: int) -> Term:
    """The positions of the best `most` values. Each round chooses among what the earlier ones left."""
    rest, rank, length = site.input(), site.rank(), site.size(axis)
    if site.bounds(axis)[0] < most:
        rest, length = rest.pad(rank, axis, 0, most, _worst(site)), length + most
    origins = site.arange(length).trailing(rank - 1 - axis).op("Expand", rest.shape())
    rounds = []
    for done in range(0, most, Target.largest_k):
        count = min(Target.largest_k, most - done)
        chosen = Term(site.builder, site.again([rest, site.term([count])], 2, sorted=1)[1].tensor, INT64)
        rounds.append(origins.op("GatherElements", chosen, axis=axis))
        if done + count < most:
            kept = _others(site, chosen, site.arange(length), rest.shape(), axis, rank)
            length = length - count
            kept = kept.slice(axis, 1, length + 1)
            rest, origins = (each.op("GatherElements", kept, axis=axis) for each in (rest, origins))
    return rounds[0].op("Concat", *rounds[1:], axis=axis)


def _others(site: Site, chosen: Term, positions: Term, shape: Term, axis: int, rank: int) -> Term:
    """From place 1 on, the positions that are not `chosen`, in order. A mask would tie with -inf."""
    zeros = site.term(0, INT32).op("Expand", chosen.shape())
    kept = site.term(1, INT32).op("Expand", shape).op("ScatterElements", chosen, zeros, axis=axis)
    places = (kept.op("CumSum", axis) * kept).to(INT64)
    everywhere = positions.trailing(rank - 1 - axis).op("Expand", shape)
    return everywhere.op("ScatterElements", places, everywhere, axis=axis)
