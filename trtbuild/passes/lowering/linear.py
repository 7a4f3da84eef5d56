"""Einsum spellings, and MatMul with a vector."""

import string

from trtbuild.graph.runtime_gaps import implied_result
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site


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


def einsum_is_unusual(site: Site) -> bool:
    equation = site.attrs["equation"]
    return bool(equation != equation.lower() or "..." in equation)


def einsum(site: Site) -> Results:
    """its equation is spelt out in small letters, with no ellipsis"""
    left, arrow, result = "".join(site.attrs["equation"].split()).partition("->")
    operands = left.split(",")
    if len(operands) != len(site.node.inputs):
        raise DeclinedError("its equation does not have one term for each input")
    if not arrow:
        result = "..." + implied_result(left)
    covered = [site.rank(i) - len(term) + 3 if "..." in term else 0 for i, term in enumerate(operands)]
    batch = string.digits[: max(covered)]  # an ellipsis broadcasts from the right
    spelt = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(operands, covered, strict=True)]
    labels = list(dict.fromkeys("".join(spelt)))
    if len(labels) > len(string.ascii_lowercase):
        raise DeclinedError("it has more than 26 different subscripts")
    small = str.maketrans(dict(zip(labels, string.ascii_lowercase, strict=False)))
    equation = f"{','.join(spelt)}->{result.replace('...', batch)}".translate(small)
    return site.again(site.inputs(), equation=equation)


def has_vector(site: Site) -> bool:
    ranks = site.rank(0), site.rank(1)
    return min(ranks) == 1 and max(ranks) > 2


def vector_matmul(site: Site) -> Results:
    """its vector becomes a matrix of one row or column"""
    a, b = site.input(0), site.input(1)
    if site.rank(0) == 1:
        return a.unsqueeze(0).op("MatMul", b).squeeze(-2)
    return a.op("MatMul", b.unsqueeze(1)).squeeze(-1)
