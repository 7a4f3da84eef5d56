"""Reshape, Flatten, Squeeze and Unsqueeze: the same elements under another shape."""

import math
from fractions import Fraction

from trtbuild.shapes.facts import MOST_AXES, MOST_VALUES, Fact, Sizes, is_known
from trtbuild.shapes.reading import UndeterminedError, expect
from trtbuild.shapes.site import Rule, RuleSite
from trtbuild.shapes.symbolic.expr import Expr, Size, content, product, slope


def rearranged(s: RuleSite, shape: Sizes) -> Fact:
    source = s.fact(0)
    result = Fact(source.dtype, shape)
    if source.value is not None:
        sizes = [size for size in shape if isinstance(size, int) and size >= 0]
        if (
            len(sizes) == len(shape) <= MOST_AXES
            and max(sizes, default=0) <= MOST_VALUES
            and math.prod(sizes) == source.value.size
        ):
            result.value = source.value.reshape(sizes)
    return result


def reshape(s: RuleSite) -> Fact:
    source, wanted = s.fact(0).shape, s.setting("shape", 1)
    expect((s.has(1) or "shape" in s.attrs) and wanted.count(-1) < 2)
    sizes = [_resolved(s, size, axis, source) for axis, size in enumerate(wanted)]
    given = [size for size in sizes if size is not None]
    if source is None:
        s.run.give_up(s.fact(0).culprit or s.node)
        return rearranged(s, tuple(s.unknown() if size is None else size for size in sizes))
    if len(sizes) - len(given) > 1:
        s.run.give_up(s.node)
        return rearranged(s, tuple(s.unknown() if size is None else size for size in sizes))
    if len(given) == len(sizes):
        _require_equal_counts(s, source, given)
        return rearranged(s, tuple(given))
    rest = _inferred(s, source, given)
    return rearranged(s, tuple(rest if size is None else size for size in sizes))


def _resolved(s: RuleSite, size: Size, axis: int, source: Sizes | None) -> Size | None:
    """The size that one entry stands for: 0 copies the input's, and -1 (None here) is whatever is left."""
    low, high = s.algebra.bounds(size)
    if low > 0:
        return size
    if low == high == -1:
        return None
    if low < 0:
        if not is_known(size):
            return s.run.unknown_like(size)
        if s.algebra.equal(size, -1) != 0 and size not in s.run.measured:
            return s.unknown()
        s.natural(size)
    if s.attrs.get("allowzero"):
        return size
    if source is None:
        return s.unknown()
    if axis >= len(source):
        return s.at_least(size, 1, "copy the size of an axis that is not there")
    return s.algebra.select(s.algebra.equal(size, 0), source[axis], size)


def _cancelled(s: RuleSite, source: Sizes, target: list[Size]) -> tuple[list[Size], list[Size], list[Size]]:
    """The factors of each side that the other lacks, and those that they share."""
    left, right, shared = _factors(source), [], []
    for size in _factors(target):
        if size in left:
            left.remove(size)
            shared.append(size)
        else:
            right.append(size)
    return left, right, shared


def _factors(sizes: Sizes | list[Size]) -> list[Size]:
    found: list[Size] = []
    for size in sizes:
        if isinstance(size, Expr) and len(size.terms) == 1 and size.atom is None:
            ((monomial, factor),) = size.terms.items()
            found += [factor, *(Expr({(atom,): 1}) for atom in monomial)]
        elif isinstance(size, Expr) and content(size) > 1:
            found += [content(size), size // content(size)]
        else:
            found.append(size)
    return found


def _inferred(s: RuleSite, source: Sizes, given: list[Size]) -> Size:
    for size in given:
        s.at_least(size, 1, "have to work out a size of an empty tensor")
    left, right, shared = _cancelled(s, source, given)
    have, parts = product(left), product(right)
    if parts == 0:
        return s.unknown()
    if (rest := s.algebra.quotient(have, parts)) is not None:
        return rest
    fits = s.algebra.any_of(s.algebra.equal(have % parts, 0), *_empty(s, shared))
    s.require(fits, "divide its elements unevenly", "{} by {}", product(source), product(given))
    return have // parts


def _empty(s: RuleSite, sizes: list[Size]) -> list[Size]:
    return [s.algebra.equal(size, 0) for size in sizes if s.algebra.low(size) < 1]


def _require_equal_counts(s: RuleSite, source: Sizes, target: list[Size]) -> None:
    left, right, shared = _cancelled(s, source, target)
    have, want = product(left), product(right)
    if have != want and s.algebra.factored(have) != s.algebra.factored(want):
        same = _axis_by_axis(s, left, right)
        fits = s.algebra.any_of(s.algebra.equal(have, want) if same is None else same, *_empty(s, shared))
        s.require(fits, "change the number of elements", "{} to {}", product(source), product(target))


def _axis_by_axis(s: RuleSite, left: list[Size], right: list[Size]) -> Size | None:
    """`h*w == 64*(h//8)*(w//8)` needs both h and w to divide, since neither can make up for the other."""
    groups: dict[frozenset[str], list[Size]] = {}
    for side, sizes in enumerate((left, right)):
        for size in sizes:
            names = size.symbols if isinstance(size, Expr) else frozenset()
            groups.setdefault(names, [1, 1])[side] *= size
    scale = Fraction(*s.whole([max(1, abs(n)) for n in s.whole(groups.pop(frozenset(), [1, 1]))]))
    gaps = []
    for names, (a, b) in groups.items():
        slopes = slope(a), slope(b)
        if len(names) > 1 or not slopes[0] or not slopes[1] or 0 in (*left, *right):
            return None
        ratio = slopes[0] / slopes[1]
        scale *= ratio
        gaps.append(a * ratio.denominator - b * ratio.numerator)
    if scale != 1 or len(gaps) < 2:
        return None
    for sign, larger in ((1, left), (-1, right)):
        smaller = right if larger is left else left
        sound = all(s.algebra.low(x) > 0 for x in larger) and all(s.algebra.low(x) >= 0 for x in smaller)
        if sound and all(s.algebra.low(gap * sign) >= 0 for gap in gaps):
            return s.algebra.all_of(*(s.algebra.equal(gap, 0) for gap in gaps))
    return None


def flatten(s: RuleSite) -> Fact:
    shape, axis = s.shape(0), s.integer("axis", 1)
    return rearranged(s, (product(shape[:axis]), product(shape[axis:])))


def squeeze(s: RuleSite) -> Fact:
    shape, given = s.shape(0), s.setting("axes", 1)
    if given:
        axes = s.axes(given, len(shape))
        for axis in axes:
            s.require(s.algebra.equal(shape[axis], 1), "drop an axis whose size is not 1", "{}", shape[axis])
    else:
        ones = [s.algebra.equal(size, 1) for size in shape]
        if any(isinstance(one, Expr) for one in ones):
            s.run.explain(s.node, "has no axes, so its rank depends on the sizes")
            raise UndeterminedError
        axes = [axis for axis, one in enumerate(ones) if one]
    return rearranged(s, tuple(size for axis, size in enumerate(shape) if axis not in axes))


def unsqueeze(s: RuleSite) -> Fact:
    shape, given = list(s.shape(0)), s.setting("axes", 1)
    for axis in sorted(s.axes(given, len(shape) + len(given))):
        shape.insert(axis, 1)
    return rearranged(s, tuple(shape))


RULES: dict[str, Rule] = {"Flatten": flatten, "Reshape": reshape, "Squeeze": squeeze, "Unsqueeze": unsqueeze}
