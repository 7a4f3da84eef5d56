"""Gemm and MatMul of other ranks."""

from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import Term


def scales_bias_by_zero(site: Site) -> bool:
    return site.has(2) and site.attrs.get("beta") == 0


def drop_bias(site: Site) -> Results:
    """with a beta of 0 its bias does not count, and TensorRT would turn an infinite one into NaN"""
    return site.again(site.inputs()[:2], beta=None)


def is_a_vector(site: Site) -> bool:
    return site.rank() == 1


def as_one_row(site: Site) -> Results:
    """a vector is made a matrix of one row, since TensorRT needs two axes here"""
    rest = site.inputs()[1:]
    results = site.again([site.input().unsqueeze(0), *rest], len(site.node.outputs), axis=1)
    return [result.squeeze(0) for result in results]


def is_not_a_matrix(site: Site) -> bool:
    return site.rank() != 2


def gemm_as_matmul(site: Site) -> Results:
    """written as MatMul, since TensorRT's Gemm takes only matrices"""
    a, b, rank = site.input(0), site.input(1), site.rank()
    if site.attrs.get("transA") and rank > 1:
        a = a.transpose(*range(rank - 2), rank - 1, rank - 2)
    y: Term = a.op("MatMul", b.transpose(1, 0) if site.attrs.get("transB") else b) * site.attrs.get(
        "alpha", 1
    )
    return y.plus(site.input(2) * site.attrs.get("beta", 1) if site.has(2) else None)


def has_vector(site: Site) -> bool:
    ranks = site.rank(0), site.rank(1)
    return min(ranks) == 1 and max(ranks) > 2


def vector_matmul(site: Site) -> Results:
    """its vector becomes a matrix of one row or column"""
    a, b = site.input(0), site.input(1)
    if site.rank(0) == 1:
        return a.unsqueeze(0).op("MatMul", b).squeeze(-2)
    return a.op("MatMul", b.unsqueeze(1)).squeeze(-1)
