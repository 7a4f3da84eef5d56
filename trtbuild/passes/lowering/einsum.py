"""Einsum, in the equations that TensorRT takes."""

import string

from trtbuild.graph.runtime_gaps import implied_result
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import Term


def is_unusual(site: Site) -> bool:
    equation = site.attrs["equation"]
    return bool(equation != equation.lower() or "..." in equation)


def _subscripts(site: Site) -> tuple[list[str], str]:
    """Those of each operand and of the result, in small letters."""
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
    return [term.translate(small) for term in spelt], result.replace("...", batch).translate(small)


def spelt_out(site: Site) -> Results:
    """its equation is spelt out in small letters, with no ellipsis"""
    operands, result = _subscripts(site)
    return site.again(site.inputs(), equation=f"{','.join(operands)}->{result}")


def in_pairs(site: Site) -> Results:
    """its operands are taken two at a time, after their diagonals and without their broadcast axes"""
    terms, result = _subscripts(site)
    long = {label for i, term in enumerate(terms) for a, label in enumerate(term) if site.fixed(a, i) != 1}
    (x, labels), *rest = [_plain(site, index, term, long) for index, term in enumerate(terms)]
    if not rest:
        return x.op("Einsum", equation=f"{labels}->{result}")
    while rest:
        (y, others), *rest = rest
        wanted = result + "".join(later for _, later in rest)
        kept = "".join(c for c in dict.fromkeys(labels + others) if c in wanted) if rest else result
        x, labels = x.op("Einsum", y, equation=f"{labels},{others}->{kept}"), kept
    return x


def _plain(site: Site, index: int, labels: str, long: set[str]) -> tuple[Term, str]:
    """An operand in which each subscript stands once, and is as long as in the other operands."""
    x, dropped = site.input(index), []
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) < axis:
            positions = site.arange(site.size(axis, index))
            down, across = (positions.trailing(len(labels) - 1 - each) for each in (first, axis))
            x = x.where(down.equals(across), 0).reduce("Sum", [axis], keep=True)
        if first < axis or (label in long and site.fixed(axis, index) == 1):
            dropped.append(axis)
    return x.squeeze(*dropped), "".join(label for axis, label in enumerate(labels) if axis not in dropped)
