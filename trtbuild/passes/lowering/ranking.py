"""TopK beyond the 3,840 values that one TensorRT layer gives."""

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import INT32, INT64, Term, extremes
from trtbuild.target import Target

MOST_SORTED = 64 * Target.largest_k


def _greatest_k(site: Site) -> int | None:
    analysis = site.context.shapes
    value = analysis.value(site.tensor(1))
    k = None if value is None else value.reshape(-1)[0]
    return None if k is None else analysis.bounds(k)[1]


def is_over_limit(site: Site) -> bool:
    return (_greatest_k(site) or 0) > Target.largest_k


def top_k(site: Site) -> Results:
    """split into rounds of at most 3,840 values, each on what the earlier ones left"""
    most, k = _greatest_k(site) or 0, site.entry(1)
    if most > MOST_SORTED:
        raise DeclinedError(f"K may be {most:,}, and at most {MOST_SORTED:,} values can be sorted")
    x, rank, axis = site.input(), site.rank(), site.axis(site.attrs.get("axis", -1))
    rest, length = x, site.size(axis)
    if site.bounds(axis)[0] < most:
        # Padding comes last among equal values, so it is only ever chosen beyond the real K.
        worst = extremes(x.dtype)[0 if site.attrs.get("largest", 1) else 1]
        rest, length = x.pad(rank, axis, 0, most, worst), length + most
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
    indices = rounds[0].op("Concat", *rounds[1:], axis=axis)
    if isinstance(k, Term) or k < most:
        indices = indices.slice(axis, 0, k)
    return [x.op("GatherElements", indices, axis=axis), indices]


def _others(site: Site, chosen: Term, positions: Term, shape: Term, axis: int, rank: int) -> Term:
    """From place 1 on, the positions that are not `chosen`, in order. A mask would tie with -inf."""
    zeros = site.term(0, INT32).op("Expand", chosen.shape())
    kept = site.term(1, INT32).op("Expand", shape).op("ScatterElements", chosen, zeros, axis=axis)
    places = (kept.op("CumSum", axis) * kept).to(INT64)
    everywhere = positions.trailing(rank - 1 - axis).op("Expand", shape)
    return everywhere.op("ScatterElements", places, everywhere, axis=axis)
