"""Cholesky, LU and QR of small matrices, column by column, with LAPACK's choices of signs and pivots."""

import math

import torch

from trtbuild.sources.pytorch.translations.kit import Size, Tensor, are_fixed, table
from trtbuild.sources.pytorch.translations.linear_systems import solved, triangle

_MOST_COLUMNS = 32


def _steps(*sizes: Size) -> range:
    if not are_fixed(*sizes) or min(sizes) > _MOST_COLUMNS:
        raise NotImplementedError(
            f"its matrices need a fixed size, of at most {_MOST_COLUMNS} rows or columns"
        )
    return range(min(sizes))


def _rows(a: Tensor) -> Tensor:
    return torch.arange(a.shape[-2])[:, None]


def _eye(rows: int, columns: int, like: Tensor) -> Tensor:
    return (torch.arange(rows)[:, None] == torch.arange(columns)).to(like.dtype)


def cholesky(a: Tensor, upper: bool = False, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """Also gives the order of the first minor that is not positive, or 0."""
    rest, rows, columns = a.mT if upper else a, _rows(a), []
    for j in _steps(a.shape[-1]):
        columns.append((rest[..., :1] / rest[..., j : j + 1, :1].sqrt()).where(rows >= j, 0))
        rest = rest[..., 1:] - columns[-1] * columns[-1][..., j + 1 :, :].mT
    lower = torch.cat(columns, -1)
    failed = (~(lower.diagonal(0, -2, -1) > 0)).float()
    return lower.mT if upper else lower, ((failed.argmax(-1) + 1) * failed.amax(-1)).to(torch.int32)


def _swapped(a: Tensor, j: int, other: Tensor) -> Tensor:
    rows = _rows(a)
    return a.gather(-2, other.where(rows == j, rows.where(rows != other, j)).expand(a.shape))


def lu_factor(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    rows, columns, pivots = _rows(a), torch.arange(a.shape[-1]), []
    for j in _steps(*a.shape[-2:]):
        best = a[..., j:, j : j + 1].abs().argmax(-2, keepdim=True) * int(pivot) + j
        a = _swapped(a, j, best)
        column, top = a[..., j : j + 1], a[..., j : j + 1, j : j + 1]
        factors = column / top.where(top != 0, 1)
        reduced = factors.where(columns == j, a - factors * a[..., j : j + 1, :])
        a = reduced.where((rows > j) & (columns >= j), a)
        pivots.append(best[..., 0] + 1)
    zeros = (a.diagonal(0, -2, -1) == 0).float()
    return a, torch.cat(pivots, -1).to(torch.int32), ((zeros.argmax(-1) + 1) * zeros.amax(-1)).to(torch.int32)


def lu_unpack(
    factors: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    rows, steps = factors.shape[-2], _steps(*factors.shape[-2:])
    order = _eye(rows, rows, factors).expand(*factors.shape[:-1], rows)
    for j in steps:
        order = _swapped(order, j, pivots[..., j, None, None].long() - 1)
    lower = factors[..., : len(steps)].tril(-1) + _eye(rows, len(steps), factors)
    upper, nothing = factors[..., : len(steps), :].triu(), factors.new_zeros(0)
    return order.mT if unpack_pivots else nothing, *((lower, upper) if unpack_data else (nothing, nothing))


def lu_solve(
    factors: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    a = lu_unpack(factors, pivots)[0] @ triangle(factors, upper=False, unit=True) @ factors.triu()
    return solved(a.mT if adjoint else a, b, left)


def log_determinant(a: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A sum of logarithms, since the determinant itself may overflow."""
    factors, pivots, _ = lu_factor(a)
    diagonal = factors.diagonal(0, -2, -1)
    signs = diagonal.sign().where(pivots == torch.arange(a.shape[-1]) + 1, -diagonal.sign())
    return signs.prod(-1), diagonal.abs().log().sum(-1), factors, pivots


def _logdet(a: Tensor) -> Tensor:
    sign, logarithm, _, _ = log_determinant(a)
    return logarithm.where(sign >= 0, math.nan)


def reflectors(a: Tensor) -> tuple[Tensor, Tensor]:
    """R on and above the diagonal, Householder's vectors below it; and their factors."""
    rows, columns, taus = _rows(a), torch.arange(a.shape[-1]), []
    for j in _steps(*a.shape[-2:]):
        top, below = a[..., j : j + 1, j : j + 1], a[..., j : j + 1].where(rows > j, 0)
        squares = (below * below).sum(-2, keepdim=True)
        length, is_done = (top * top + squares).sqrt(), squares == 0
        beta = top.where(is_done, length.where(top < 0, -length))
        tau = ((beta - top) / beta).masked_fill(is_done, 0)
        vector = (below / (top - beta).masked_fill(is_done, 1)).masked_fill(rows == j, 1)
        a = (a - tau * vector * (vector * a).sum(-2, keepdim=True)).where(columns > j, a)
        a = beta.where(rows == j, vector).where((columns == j) & (rows >= j), a)
        taus.append(tau[..., 0])
    return a, torch.cat(taus, -1)


def _orthogonal(vectors: Tensor, taus: Tensor, columns: int) -> Tensor:
    rows, q = _rows(vectors), _eye(vectors.shape[-2], columns, vectors).expand(*vectors.shape[:-1], columns)
    for j in reversed(_steps(taus.shape[-1])):
        vector = vectors[..., j : j + 1].where(rows > j, 0).masked_fill(rows == j, 1)
        q = q - taus[..., j, None, None] * vector * (vector * q).sum(-2, keepdim=True)
    return q


def qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    packed, taus = reflectors(a)
    inner = a.shape[-2] if mode == "complete" else taus.shape[-1]
    return a.new_zeros(0) if mode == "r" else _orthogonal(packed, taus, inner), packed[..., :inner, :].triu()


def times_q(
    vectors: Tensor, taus: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    q = _orthogonal(vectors, taus, vectors.shape[-2])
    q = q.mT if transpose else q
    return q @ other if left else other @ q


DECOMPOSITIONS = table(
    {
        "linalg_cholesky_ex": cholesky,
        "cholesky": lambda a, upper=False: cholesky(a, upper)[0],
        "linalg_lu_factor_ex": lu_factor,
        "linalg_lu": lambda a, pivot=True: lu_unpack(*lu_factor(a, pivot=pivot)[:2], unpack_pivots=pivot),
        "lu_unpack": lu_unpack,
        "linalg_lu_solve": lu_solve,
        "_linalg_slogdet": log_determinant,
        "logdet": _logdet,
        "linalg_qr": qr,
        "linalg_householder_product": lambda vectors, taus: _orthogonal(vectors, taus, vectors.shape[-1]),
        "ormqr": times_q,
    }
)
