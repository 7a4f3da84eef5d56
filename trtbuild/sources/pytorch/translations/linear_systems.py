"""Inverses and linear systems. A result that reports a singular matrix says that all went well."""

from typing import Any

import torch

from trtbuild.sources.pytorch.translations.kit import Tensor, onnx, own, table


def no_faults(a: Tensor) -> Tensor:
    return torch.zeros(a.shape[:-2], dtype=torch.int32)


def identity(a: Tensor) -> Tensor:
    rows = torch.arange(a.shape[-1])
    return (rows[:, None] == rows).to(a.dtype)


def inverse(a: Tensor) -> Tensor:
    return onnx("com.microsoft::Inverse", a)


def solved(a: Tensor, b: Tensor, left: bool = True) -> Tensor:
    if not left:
        return solved(a.mT, b.mT).mT
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x.expand(*batch, *x.shape[-2:]) for x in (a, b))
    return own("Solve", a, b, shape=b.shape)


def solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Tensor:
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])
    return solved(a if left else a.mT, b[..., None])[..., 0] if is_vector else solved(a, b, left)


def triangle(a: Tensor, upper: bool, unit: bool = False) -> Tensor:
    part = a.triu(int(unit)) if upper else a.tril(-int(unit))
    return part + identity(a) if unit else part


def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    return solved(triangle(a, upper, unitriangular), b, left)


def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    part = triangle(a, upper, unitriangular)
    x = solved(part.mT if transpose else part, b)
    return x, a.expand(*x.shape[:-2], *a.shape[-2:])


def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.triu().mT if upper else factor.tril()
    return solved(lower.mT, solved(lower, b))


def _solve_with_factors(a: Tensor, b: Tensor, **how: Any) -> tuple[Tensor, None, None, Tensor]:
    return solve(a, b, **how), None, None, no_faults(a)


DECOMPOSITIONS = table(
    {
        "linalg_inv_ex": lambda a, check_errors=False: (inverse(a), no_faults(a)),
        "linalg_solve": solve,
        "_linalg_solve_ex": _solve_with_factors,
        "linalg_solve_triangular": solve_triangular,
        "triangular_solve": triangular_solve,
        "cholesky_solve": cholesky_solve,
        "cholesky_inverse": lambda factor, upper=False: cholesky_solve(identity(factor), factor, upper),
        "_linalg_det": lambda a: (onnx("Det", a, shape=a.shape[:-2]), None, None),
    }
)
