"""The size that two broadcast sizes make, and what that demands of them.

Of sizes that may each be 1, the result names them all, and so would each further demand. Past a few names the
result is left unknown instead, and one demand at the end covers everything that went into it.
"""

from trtbuild.graph import Node
from trtbuild.shapes.facts import Demand, is_known
from trtbuild.shapes.ledger import Join, Ledger
from trtbuild.shapes.reading import Reader
from trtbuild.shapes.symbolic.agreement import equal_or_one
from trtbuild.shapes.symbolic.expr import Size, symbols_of
from trtbuild.walk import reach

_FAULT = "combine unequal sizes"
_MOST_NAMES = 12
_LONGEST_TEXT = 400
_MOST_VISITS_A_JOIN = 16


def join(s: Reader, a: Size, b: Size) -> Size:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    algebra = s.algebra
    a_is_one, b_is_one = algebra.equal(a, 1), algebra.equal(b, 1)
    open_ended = not isinstance(a_is_one, int) and not isinstance(b_is_one, int)
    wide = open_ended and (len(symbols_of(a, b)) > _MOST_NAMES or len(f"{a}{b}") > _LONGEST_TEXT)
    known = is_known(a) and is_known(b)
    traced = s.run.is_unconditional and all(is_known(x) or x in s.run.joins for x in (a, b))
    if traced and (wide or not known):
        return _later(s, a, b, a if a_is_one == 0 else b if b_is_one == 0 else None)
    if a_is_one == b_is_one == 0:
        return s.agree(a, b, _FAULT)
    s.require(algebra.any_of(algebra.equal(a, b), a_is_one, b_is_one), _FAULT, "{} and {}", a, b)
    if not open_ended:
        return a if a_is_one == 0 or b_is_one == 1 else b
    if not known:
        return s.run.unknown_like(b if is_known(a) else a)
    if wide:
        return _too_wide(s, a, b)
    filled = min(algebra.low(a), algebra.low(b)) >= 1
    result = algebra.maximum(a, b) if filled else algebra.select(a_is_one, b, a)
    if traced and result not in (a, b):
        s.run.joins.setdefault(result, Join(s.node, a, b))
    return result


def _later(s: Reader, a: Size, b: Size, result: Size | None) -> Size:
    if (a, b) not in s.run.joins_put_off:
        join = Join(s.node, a, b)
        if result is None:
            result = _too_wide(s, a, b)
            s.run.joins.setdefault(result, join)
        s.run.joins_put_off[a, b] = join, result
    return s.run.joins_put_off[a, b][1]


def remaining(run: Ledger) -> tuple[list[Demand], list[Node]]:
    """The demands that were put off, and the nodes whose demands would be too many to state."""
    used = {size for pair in run.joins_put_off for size in pair}
    visits = _MOST_VISITS_A_JOIN * (len(run.joins_put_off) + len(run.joins))
    demands, unstated = [], []
    for join, result in run.joins_put_off.values():
        if result in used and run.joins.get(result) is join:
            continue
        if visits < 0:
            unstated.append(join.node)
            continue
        members, nodes = _traced(run.joins, join)
        visits -= len(members)
        fault = _FAULT if nodes == {join.node} else f"{_FAULT}, or follow a node that does"
        demands.append(Demand(join.node, equal_or_one(members), fault))
    return demands, unstated


def _traced(joins: dict[Size, Join], last: Join) -> tuple[list[Size], set[Node]]:
    sizes = list(reach([last.b, last.a], lambda x: (joins[x].b, joins[x].a) if x in joins else ()))
    return [x for x in sizes if x not in joins], {
        last.node,
        *(joins[x].node for x in sizes if x in joins),
    }


def _too_wide(s: Reader, a: Size, b: Size) -> Size:
    s.run.explain(s.node, "broadcasts too many different sizes to follow")
    lows, highs = zip(s.algebra.bounds(a), s.algebra.bounds(b), strict=True)
    return s.run.unknown(s.node, (max(min(lows), 0), max(highs)))
