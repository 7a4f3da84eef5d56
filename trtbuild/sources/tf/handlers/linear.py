"""Small linear algebra. Factorizations are written out step by step, so their order must be fixed."""

import numpy as np

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results
from trtbuild.rewrite.terms import INT64, Size, Term
from trtbuild.sources.tf.handlers.call import Call, formula

_LARGEST_ORDER = 64


def _flipped(call: Call, x: Term) -> Term:
    rank = call.rank()
    return x.transpose(*range(rank - 2), rank - 1, rank - 2)


def _matrix(call: Call) -> Term:
    return _flipped(call, call.input()) if call.attrs.get("adjoint") else call.input()


def _identity(call: Call, order: Size) -> Term:
    return call.arange(order).unsqueeze(1).equals(call.arange(order)).to(call.dtype())


def _fixed(call: Call, axis: int) -> int:
    if not (size := call.fixed(axis)) or size > _LARGEST_ORDER:
        raise DeclinedError(f"its matrices need a fixed size of at most {_LARGEST_ORDER}")
    return size


def _cell(x: Term, row: int, column: int) -> Term:
    return x.slice(-2, row, row + 1).slice(-1, column, column + 1)


@formula("MatrixInverse BatchMatrixInverse")
def inverse(call: Call) -> Term:
    matrix = _matrix(call)
    return call.own("Solve", matrix, _identity(call, call.size(-1)).op("Expand", matrix.shape()))


@formula("MatrixSolve BatchMatrixSolve")
def solve(call: Call) -> Term:
    return call.own("Solve", _matrix(call), call.input(1))


@formula("MatrixTriangularSolve BatchMatrixTriangularSolve")
def triangular_solve(call: Call) -> Term:
    """The other triangle is ignored, and the leading axes broadcast."""
    places = call.arange(call.size(-1))
    ignored = places > places.unsqueeze(1) if call.attrs["lower"] else places < places.unsqueeze(1)
    matrix, sides = call.input().where(~ignored, 0), call.input(1)
    if call.attrs["adjoint"]:
        matrix = _flipped(call, matrix)
    matrix = matrix.op("Expand", sides.slice(-1, 0, 1).shape())
    return call.own("Solve", matrix, sides.op("Expand", matrix.slice(-1, 0, 1).shape()))


@formula("MatrixSolveLs BatchMatrixSolveLs")
def least_squares(call: Call) -> Term:
    """By the normal equations, as TensorFlow does it."""
    rows, columns = call.fixed(-2), call.fixed(-1)
    if not call.attrs["fast"] or columns is None:
        raise DeclinedError("it needs fast=True, and a fixed number of columns")
    a, sides, ridge = call.input(), call.input(1), call.input(2).to(call.dtype())
    flipped = _flipped(call, a)
    if rows is not None and rows < columns:
        gram = a.op("MatMul", flipped) + _identity(call, rows) * ridge
        return flipped.op("MatMul", call.own("Solve", gram, sides))
    gram = flipped.op("MatMul", a) + _identity(call, columns) * ridge
    return call.own("Solve", gram, flipped.op("MatMul", sides))


@formula("Cholesky BatchCholesky")
def cholesky(call: Call) -> Term:
    rest, order, columns = call.input(), _fixed(call, -1), []
    for step in range(order):
        column = rest.slice(-1, step, step + 1) / _cell(rest, step, step).op("Sqrt")
        columns.append(column.where(call.term(np.arange(order)[:, None] >= step, bool), 0))
        rest = rest - columns[-1] * _flipped(call, columns[-1])
    return columns[0].op("Concat", *columns[1:], axis=-1)


def _factored(call: Call) -> tuple[Term, Term, Term]:
    """L and U in one matrix, the order of its rows as a column, and whether that order is odd."""
    order, axis = _fixed(call, -1), call.rank() - 2
    rows, columns = call.term(np.arange(order)[:, None]), call.term(np.arange(order))
    both = call.input()
    places = rows.op("Expand", both.slice(-1, 0, 1).shape())
    is_odd = call.term(False, bool)
    for step in range(order - 1):
        best = both.slice(-1, step, step + 1).slice(-2, step).op("Abs").op("ArgMax", axis=axis, gives=INT64)
        best = best + step
        swap = best.where(rows.equals(step), rows.where(~rows.equals(best), step))
        both = both.op("GatherElements", swap.op("Expand", both.shape()), axis=axis)
        places, is_odd = places.op("GatherElements", swap, axis=axis), is_odd ^ (best > step)
        pivot = _cell(both, step, step)
        factors = both.slice(-1, step, step + 1) / pivot.where(~pivot.equals(0), 1)
        reduced = (both - factors * both.slice(-2, step, step + 1)).where(columns > step, factors)
        both = reduced.where((rows > step) & (columns > step - 1), both)
    return both, places, is_odd


@formula("Lu")
def lower_upper(call: Call) -> Results:
    both, places, _ = _factored(call)
    return both, places.squeeze(-1).to(call.facts.result_dtypes[1])


@formula("LogMatrixDeterminant")
def log_determinant(call: Call) -> Results:
    both, _, is_odd = _factored(call)
    pivots = both.where(_identity(call, _fixed(call, -1)) > 0, 1)
    sign = pivots.op("Sign").reduce("Prod", [-2, -1], keep=True)
    return (-sign).where(is_odd, sign).squeeze(-2, -1), pivots.op("Abs").op("Log").reduce("Sum", [-2, -1])


@formula("Qr")
def orthogonal_triangular(call: Call) -> Results:
    """Householder's reflections, with TensorFlow's signs."""
    height, width = _fixed(call, -2), _fixed(call, -1)
    rows, r = call.term(np.arange(height)[:, None]), call.input()
    q = _identity(call, height).op("Expand", r.slice(-1, 0, 1).shape())
    for step in range(min(height - 1, width)):
        head, tail = _cell(r, step, step), r.slice(-1, step, step + 1).where(rows > step, 0)
        weight = (tail * tail).reduce("Sum", [-2], keep=True)
        length = (head * head + weight).op("Sqrt")
        length = length.where(head < 0, -length)
        v = (tail / (head - length)).where((rows > step) & (weight > 0), rows.equals(step).to(r.dtype))
        scaled = v * ((length - head) / length).where(weight > 0, 0)
        r = r - v * (scaled * r).reduce("Sum", [-2], keep=True)
        q = q - (q * _flipped(call, scaled)).reduce("Sum", [-1], keep=True) * _flipped(call, v)
    r = r.where(call.term(np.triu(np.ones((height, width))), bool), 0)
    if call.attrs["full_matrices"] or height <= width:
        return q, r
    return q.slice(-1, 0, width), r.slice(-2, 0, width)
