"""Determinants, inverses and linear systems of small matrices, as elimination that is written out."""

import numpy as np

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, INT64, Size, Term

_LARGEST_ORDER = 64


def determinant(site: Site) -> Results:
    """written as Gaussian elimination with row pivoting"""
    (matrix, order), rank = _of_fixed_order(site), site.rank()
    result = site.term(1, FLOAT)
    for size in range(order, 1, -1):
        best = matrix.slice(-1, 0, 1).op("Abs").op("ArgMax", axis=rank - 2, gives=INT64)
        top = _rows(matrix, best, matrix.slice(-2, 0, 1), rank)
        below = site.term(np.arange(1, size)[:, None])
        rest = _rows(matrix, below.where(~below.equals(best), 0), matrix.slice(-2, 1), rank)
        pivot = top.slice(-1, 0, 1)
        result = result * pivot.where(best.equals(0), -pivot)
        factors = rest.slice(-1, 0, 1) / pivot.where(~pivot.equals(0), 1)
        matrix = rest.slice(-1, 1) - factors * top.slice(-1, 1)
    return (result * matrix).squeeze(-2, -1).to(site.dtype())


def inverse(site: Site) -> Results:
    """written as Gauss-Jordan elimination with row pivoting"""
    matrix, order = _of_fixed_order(site)
    identity = site.term(np.eye(order), FLOAT).op("Expand", matrix.shape())
    result = _eliminated(site, matrix, identity, order)
    return (result if site.fixed(-1) else result.slice(-1, 0, site.size(-1))).to(site.dtype())


def solve(site: Site) -> Results:
    """written as Gauss-Jordan elimination with row pivoting"""
    (matrix, order), sides = _of_fixed_order(site), site.input(1).to(FLOAT)
    if not site.fixed(-1):
        sides = sides.pad(site.rank(), site.axis(-2), 0, order - site.size(-1))
    return _eliminated(site, matrix, sides, order).to(site.dtype())


def _of_fixed_order(site: Site) -> tuple[Term, int]:
    """A matrix of free order is continued along its diagonal with ones, to the largest order."""
    order, matrix = site.longest(-1), site.input().to(FLOAT)
    if not 0 < order <= _LARGEST_ORDER:
        raise DeclinedError(
            f"its matrices may have {order} rows, and from 1 to {_LARGEST_ORDER} can be built"
        )
    if site.fixed(-1):
        return matrix, order
    size: Size = site.size(-1)
    for axis in (-2, -1):
        matrix = matrix.pad(site.rank(), site.axis(axis), 0, order - size)
    return matrix.where(site.arange(order) < size, np.eye(order)), order


def _eliminated(site: Site, matrix: Term, sides: Term, order: int) -> Term:
    """Each step clears the first column that is left, and drops it."""
    rank, rows = site.rank(), site.term(np.arange(order)[:, None])
    both = matrix.op("Concat", sides, axis=rank - 1)
    for step in range(order):
        here = rows.equals(step)
        if step < order - 1:
            column = both.slice(-1, 0, 1).slice(-2, step)
            best = column.op("Abs").op("ArgMax", axis=rank - 2, gives=INT64) + step
            both = _rows(both, best.where(here, rows.where(~rows.equals(best), step)), both, rank)
        column, rest = both.slice(-1, 0, 1), both.slice(-1, 1)
        scaled = rest.slice(-2, step, step + 1) / column.slice(-2, step, step + 1)
        both = scaled.where(here, rest - column * scaled)
    return both if site.fixed(-1) else both.slice(-2, 0, site.size(-1))


def _rows(matrix: Term, rows: Term, shaped_like: Term, rank: int) -> Term:
    return matrix.op("GatherElements", rows.op("Expand", shaped_like.shape()), axis=rank - 2)
