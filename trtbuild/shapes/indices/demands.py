"""What shape rules call to say where a node's indices must lie."""

from dataclasses import dataclass

from trtbuild.shapes.facts import is_known
from trtbuild.shapes.indices.parts import parts
from trtbuild.shapes.reading import expect
from trtbuild.shapes.site import RuleSite
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.expr import Expr, Size, atom_of, symbols_of, terms_of
from trtbuild.shapes.symbolic.trends import trend

_MOST_CHOICES = 3
_PAST_THE_END = "read past the end of an axis"
_UNBOUNDED = "takes {} that follow the input sizes, and could not be shown to {}"


@dataclass(frozen=True)
class Allowed:
    """The range of an input's elements. `detail` has a {} for the element at fault, and one for `size`."""

    least: Size
    most: Size
    size: Size
    fault: str = _PAST_THE_END
    detail: str = "index {} of {}"
    unless: Size = 0  # where the node does not look at them
    is_certain: bool = True  # whether an element outside is sure to fail


def into(size: Size, *, from_the_end: bool = True, unless: Size = 0) -> Allowed:
    return Allowed(-size if from_the_end else 0, size - 1, size, unless=unless)


def require_inside(s: RuleSite, index: int, allowed: Allowed, column: int | None = None) -> None:
    """Of an input that may be left out. `column` picks one entry of its last axis."""
    if not s.has(index) or s.run.is_muted:
        return
    fact, algebra = s.fact(index), s.algebra
    expect(fact.dtype is None or fact.dtype.kind in "iu")
    unused = algebra.any_of(s.is_empty(*fact.shape or ()), allowed.unless)
    room = allowed.most - allowed.least + 1
    if fact.from_data and is_known(room) and is_known(unused):  # elsewhere, the data decides this too
        s.filled(room, fault="look up an element in an empty axis", unless=unused)
    for span, sizes in parts(s.run, s.node.inputs[index], column):
        excuse = algebra.any_of(unused, s.is_empty(*sizes))
        if span is None:
            s.doubt_unless(excuse, _UNBOUNDED.format("indices", "fit"))
            continue
        for end, reached, margin in (
            (span.high, span.reaches_high, allowed.most - span.high),
            (span.low, span.reaches_low, span.low - allowed.least),
        ):
            if _is_never_negative(algebra, margin):
                continue
            worst, occurs = _worst_iteration(s, margin)
            fits = algebra.any_of(algebra.at_least(algebra.substitute(margin, worst), 0), excuse)
            if reached and occurs and allowed.is_certain:
                s.require(fits, allowed.fault, allowed.detail, algebra.substitute(end, worst), allowed.size)
            else:
                s.doubt_unless(fits, _UNBOUNDED.format("indices", "fit"))


def _is_never_negative(algebra: Algebra, size: Size, choices: int = _MOST_CHOICES) -> bool:
    """Bounds alone do not see that `i if i < n else 0` is below n."""
    if algebra.low(size) >= 0:
        return True
    found = [(m[0], factor) for m, factor in terms_of(size).items() if len(m) == 1 and m[0].op == "if"]
    if not found or not choices:
        return False
    choice, factor = found[0]
    (test, then, otherwise), rest = choice.sizes, size - Expr({(choice,): factor})
    for holds, chosen in ((test, then), (algebra.negate(test), otherwise)):
        order, case = atom_of(holds, ">="), rest + chosen * factor
        implied = order is not None and algebra.low(case - order.sizes[0] + order.sizes[1]) >= 0
        if not implied and not _is_never_negative(algebra, case, choices - 1):
            return False
    return True


def _worst_iteration(s: RuleSite, margin: Size) -> tuple[dict[str, Size], bool]:
    """The counters of the loops around the node at which `margin` is least, and whether they get there."""
    worst: dict[str, Size] = {}
    occurs = True
    for name, counter in reversed(s.run.counters.items()):
        if name not in symbols_of(margin):
            continue
        if (direction := trend(s.algebra, margin, name)) is None:
            return worst, False
        step = {name: counter.last if direction < 0 else 0}
        worst = {other: s.algebra.substitute(size, step) for other, size in worst.items()} | step
        margin = s.algebra.substitute(margin, step)
        occurs &= counter.gets_there or direction >= 0
    return worst, occurs and (not worst or s.run.sizes_decide)


def require_divisors(s: RuleSite, index: int) -> None:
    if s.run.is_muted:
        return
    algebra, fault = s.algebra, "divide by zero"
    value = s.value(index)
    if value is not None and None not in (items := dict.fromkeys(value.flat)):
        for item in items:
            if is_known(item) or not s.fact(index).from_data:
                s.nonzero(item, fault)
        return
    for span, sizes in parts(s.run, s.node.inputs[index]):
        excuse = s.is_empty(*sizes)
        if span is None:
            s.doubt_unless(excuse, _UNBOUNDED.format("divisors", "differ from 0"))
            continue
        fits = algebra.any_of(algebra.at_least(span.low, 1), algebra.at_least(-1, span.high), excuse)
        if span.is_uniform or abs(span.step) == 1 or (span.reaches_low and algebra.low(span.low) >= 0):
            s.require(fits, fault)
        else:
            s.doubt_unless(fits, _UNBOUNDED.format("divisors", "differ from 0"))
