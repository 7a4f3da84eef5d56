"""The operators that the converters and the passes write where ONNX has none. Lowering replaces them all."""

import numpy as np

from trtbuild.ops import OWN_DOMAIN
from trtbuild.shapes.facts import Fact
from trtbuild.shapes.rules import layers
from trtbuild.shapes.site import Result, Rule, RuleSite


def running(s: RuleSite) -> Fact:
    return Fact(s.fact(0).dtype, s.fact(0).shape)


def search_sorted(s: RuleSite) -> Fact:
    if outer := s.shape(0, least_rank=1)[:-1]:
        s.has_shape(1, (*outer, s.shape(1, len(outer) + 1)[-1]))
    return Fact(np.dtype(np.int64), s.fact(1).shape)


def solve(s: RuleSite) -> Fact:
    square = layers.require_square(s)
    shape = (*square[:-1], s.shape(1, len(square))[-1])
    s.has_shape(1, shape)
    return Fact(s.fact(0).dtype, shape)


def suppress(s: RuleSite) -> Result:
    lists = s.shape(1, 3)[:2]
    return [Fact(np.dtype(np.int64), shape) for shape in ((*lists, s.positive("most")), lists)]


RULES: dict[str, Rule] = {
    f"{OWN_DOMAIN}.Running": running,
    f"{OWN_DOMAIN}.SearchSorted": search_sorted,
    f"{OWN_DOMAIN}.Solve": solve,
    f"{OWN_DOMAIN}.Suppress": suppress,
}
