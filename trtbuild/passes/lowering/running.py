"""Running products, extremes and sums of exponentials, and searches: log2 of the longest axis in steps."""

import math

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import INT32, INT64, Term, extremes


def cumulative_product(site: Site) -> Results:
    """written as products over doubling distances"""
    return _doubled(site, site.axis(int(site.constant(1).item())), "Mul")


def running(site: Site) -> Results:
    """written as steps over doubling distances"""
    return _doubled(site, site.axis(site.required("axis")), site.required("combine"))


def _doubled(site: Site, axis: int, combine: str) -> Term:
    least, greatest = extremes(site.dtype())
    neutral = {"Mul": 1, "Max": least, "Min": greatest, "LogAddExp": least}.get(combine)
    if neutral is None:
        raise DeclinedError(f"there is no running '{combine}'")

    def earlier(x: Term, distance: int) -> Term:
        if site.attrs.get("reverse"):
            return x.pad(site.rank(), axis, 0, distance, neutral).slice(axis, distance)
        return x.pad(site.rank(), axis, distance, 0, neutral).slice(axis, 0, -distance)

    x = earlier(site.input(), 1) if site.attrs.get("exclusive") else site.input()
    for step in range(max(site.longest(axis) - 1, 0).bit_length()):
        before = earlier(x, 1 << step)
        x = _log_add_exp(x, before) if combine == "LogAddExp" else x.op(combine, before)
    return x


def _log_add_exp(a: Term, b: Term) -> Term:
    """Equal operands are set apart, since the difference of two infinities is NaN."""
    unequal = a.at_least(b) + (-(a - b).op("Abs")).op("Softplus")
    return (a + math.log(2)).where(a.equals(b), unequal)


def search_sorted(site: Site) -> Results:
    """written as a bisection"""
    rank, values = site.rank(), site.input(1)
    table = site.input().pad(rank, rank - 1, 0, 1)  # a search that has ended may look one past the end
    low = site.term(0, INT32).op("Expand", values.shape())
    high = site.term(site.size(-1), INT32)
    for _ in range(site.longest(-1).bit_length()):
        middle = (low + high) // 2
        met = table.take(middle) if rank == 1 else table.op("GatherElements", middle, axis=rank - 1)
        is_before = met > values if site.attrs.get("right") else (met > values) | met.equals(values)
        low, high = low.where(is_before, (middle + 1).at_most(high)), middle.where(is_before, high)
    return low.to(INT64)
