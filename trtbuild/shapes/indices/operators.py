"""For each operator that indices are commonly made with, the span of its result."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from trtbuild.graph import Constant, Tensor
from trtbuild.ops import COPIERS, GATHERS, RESHAPES, SCATTERS
from trtbuild.shapes.facts import Sizes
from trtbuild.shapes.indices.arithmetic import Arithmetic
from trtbuild.shapes.reading import UndeterminedError, expect
from trtbuild.shapes.site import RuleSite
from trtbuild.shapes.slicing import range_count, slice_windows
from trtbuild.shapes.span import Span, of_constant
from trtbuild.shapes.symbolic import reals
from trtbuild.shapes.symbolic.expr import Size, product

_PICKS = GATHERS | {"Compress", "Split"}
KEEPS_EVERY_ELEMENT = COPIERS - _PICKS - {"Slice"} | {"ReverseSequence"}
_UNARY = ("Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Relu", "Round", "Sign", "Sqrt", "Tanh")
_FOLDED = ("Add", "Div", "Max", "Min", "Mod", "Mul", "Sub", "Sum")
ON_EACH_ELEMENT = (*_UNARY, *_FOLDED, "Cast", "CastLike", "Clip", "Identity", "Pow")


@dataclass(frozen=True)
class Step:
    """One output of one node."""

    s: RuleSite
    output: int
    math: Arithmetic
    lookup: Callable[[Tensor], Span | None]
    narrowed: Callable[[Tensor, Tensor, bool], Span | None]

    def span(self, index: int) -> Span:
        """Of an input that has the result's type."""
        expect(self.s.fact(index).dtype == self.math.dtype)
        return self.any_span(index)

    def any_span(self, index: int) -> Span:
        expect(self.s.has(index))
        if (span := self.lookup(self.s.node.inputs[index])) is None:
            raise UndeterminedError
        return span

    def number(self, size: Size) -> Span:
        """A size, as an element of the result."""
        end = size if self.math.whole else reals.narrowed(self.s.algebra, size, 8 * self.math.dtype.itemsize)
        return Span.exact(end, end)

    @property
    def shape(self) -> Sizes:
        return self.s.run.fact(self.s.node.outputs[self.output]).shape or ()


def _known(span: Span | None) -> Span:
    if span is None or span.low is None or span.high is None:
        raise UndeterminedError
    return span


def _are_crossed(a: Sizes, b: Sizes) -> bool:
    return all(1 in pair for pair in zip(a[::-1], b[::-1], strict=False))


def _folded(step: Step) -> Span | None:
    s = step.s
    op = "FMod" if s.integer("fmod", 0) else "Add" if s.node.op == "Sum" else s.node.op
    if op == "Sub" and (remainder := _spelt_out_remainder(step)):
        return remainder
    result = step.span(0)
    for index in range(1, len(s.inputs)):
        crossed = all(_are_crossed(s.shape(before), s.shape(index)) for before in range(index))
        result = _known(step.math.binary(op, result, step.span(index), crossed=crossed))
    # Broadcasting would repeat the steps.
    stepping = (index for index in range(len(s.inputs)) if step.span(index).step)
    keeps_order = all(product(s.shape(index)) == product(step.shape) for index in stepping)
    return result if keeps_order else dataclasses.replace(result, step=0)


def _spelt_out_remainder(step: Step) -> Span | None:
    """`a - a/b*b`, in which bounds alone would forget that both are the same `a`."""
    times = step.s.node.inputs[-1].producer
    if not step.math.whole or not times or not times.is_op("Mul") or len(times.inputs) != 2:
        return None
    for quotient, divisor in (times.inputs, times.inputs[::-1]):
        division, b = quotient.producer, step.lookup(divisor)
        typed = step.s.run.fact(divisor).dtype == step.math.dtype
        if b and typed and division and division.is_op("Div") and len(division.inputs) == 2:
            same = division.inputs[1] is divisor or (b.is_uniform and step.lookup(division.inputs[1]) == b)
            if same and division.inputs[0] is step.s.node.inputs[0]:
                return step.math.remainder(step.span(0), b, truncating=True)
    return None


def _cast(step: Step) -> Span | None:
    source = step.s.fact(0).dtype
    return None if source is None else step.math.cast(source, step.any_span(0))


def _clip(step: Step) -> Span | None:
    result = step.span(0)
    for index, name, op in ((1, "min", "Max"), (2, "max", "Min")):
        if step.s.has(index):
            result = _known(step.math.binary(op, result, step.span(index), crossed=True))
        for limit in step.s.floats(name):
            expect(not step.math.whole)
            result = _known(step.math.binary(op, result, Span.exact(limit, limit), crossed=True))
    return result


def _where(step: Step) -> Span | None:
    test, a, b = step.any_span(0), step.span(1), step.span(2)
    expect(step.s.fact(0).dtype == bool)
    if test.is_uniform and step.math.whole:
        low, high = (step.s.algebra.select(test.low, *ends) for ends in ((a.low, b.low), (a.high, b.high)))
        return Span(low, high, a.reaches_low and b.reaches_low, a.reaches_high and b.reaches_high)
    condition, then, otherwise = step.s.node.inputs[:3]
    sides = step.narrowed(then, condition, True), step.narrowed(otherwise, condition, False)
    return step.math.hull(*map(_known, sides))


def _if(step: Step) -> Span | None:
    taken = step.s.item(0)
    names = [name for name, outcome in (("then_branch", 1), ("else_branch", 0)) if taken != 1 - outcome]
    results = [result for name in names for result in step.s.body(name).outputs[step.output :][:1]]
    expect(results and all(step.s.run.fact(result).dtype == step.math.dtype for result in results))
    span = step.math.hull(*(_known(step.lookup(result)) for result in results))
    return span if span is None or len(results) == 1 else span.loose


def _concat(step: Step) -> Span | None:
    s = step.s
    parts = [
        step.span(i) if s.is_empty(*s.shape(i)) == 0 else step.span(i).loose for i in range(len(s.inputs))
    ]
    return step.math.hull(*parts)


def _padded(step: Step) -> Span | None:
    s = step.s
    if s.text("mode", "constant") != "constant":
        return step.span(0).loose
    if "value" in s.attrs:
        return None
    return step.math.hull(step.span(0).loose, step.span(2) if s.has(2) else step.number(0))


def _scattered(step: Step) -> Span | None:
    replaces = step.s.text("reduction", "none") in ("none", "max", "min")
    return step.math.hull(step.span(0).loose, step.span(2)) if replaces else None


def _slice(step: Step) -> Span | None:
    source, shape = step.span(0), step.s.shape(0)
    long_axes = [axis for axis, size in enumerate(shape) if size != 1]
    if not source.step or len(long_axes) != 1 or (windows := slice_windows(step.s)) is None:
        return source.loose
    if long_axes[0] not in windows:
        return source
    if (window := windows[long_axes[0]]) is None:
        return source.loose
    first = (source.low if source.step > 0 else source.high) + source.step * window.first
    return _progression(first, source.step * window.step, window.count)


def _progression(first: Size, step: int, count: Size) -> Span:
    last = first + step * (count - 1)
    return Span.exact(*((first, last) if step > 0 else (last, first)), step)


def _range(step: Step) -> Span | None:
    math, (start, limit, delta) = step.math, (step.span(index) for index in range(3))
    if not all(each.is_uniform for each in (start, limit, delta)):
        return (span := math.hull(start, limit)) and span.loose
    if math.whole and isinstance(delta.low, int):
        expect(delta.low)
        return _progression(start.low, delta.low, range_count(step.s, start.low, limit.low, delta.low))
    # Runtimes add up the steps, which in floats is exact only for whole numbers.
    if not math.whole and not all(isinstance(x, float) and x.is_integer() for x in (start.low, delta.low)):
        return None
    expect(len(step.shape) == 1)
    last = math.end("Add", start.low, math.end("Mul", delta.low, step.number(step.shape[0] - 1).low))
    return None if last is None else math.hull(start, Span.exact(last, last))


def _filled(step: Step) -> Span | None:
    fill = step.s.attrs.get("value")
    return of_constant(fill) if isinstance(fill, Constant) else step.number(0)


def _sums(step: Step, counts: Span) -> Span | None:
    """Of sums that each have one of `counts` terms."""
    source = step.span(0)
    if not step.math.whole and not all(
        isinstance(x, float) and x.is_integer() for x in (source.low, source.high)
    ):
        return None
    return step.math.binary("Mul", counts, source if source.is_uniform else source.loose, crossed=False)


def _cumulated(step: Step) -> Span | None:
    s, shape = step.s, step.s.shape(0)
    length, skipped = shape[s.axes([s.number(1)], len(shape))[0]], int(bool(s.integer("exclusive", 0)))
    in_order = step.math.whole and product(shape) == length
    direction = in_order * (-1 if s.integer("reverse", 0) else 1)
    return _sums(step, Span.exact(step.number(1 - skipped).low, step.number(length - skipped).low, direction))


def _reduced_count(step: Step) -> Size:
    s, shape = step.s, step.s.shape(0)
    if axes := s.setting("axes", 1):
        return product(shape[axis] for axis in set(s.axes(axes, len(shape))))
    return 1 if s.integer("noop_with_empty_axes", 0) else product(shape)


def _extreme(step: Step) -> Span | None:
    source = step.span(0)
    if step.s.is_empty(_reduced_count(step)) != 0:
        return None
    end, reached = (source.high, source.reaches_high)
    if step.s.node.op == "ReduceMin":
        end, reached = source.low, source.reaches_low
    return Span.exact(end, end) if reached and product(step.shape) == 1 else source.loose


def _place(step: Step, default_axis: int) -> Span:
    """Of an index into an axis of the first input."""
    expect(step.math.whole)
    shape = step.s.shape(0)
    return Span(0, shape[step.s.axis(len(shape), default_axis)] - 1)


def _non_zero(step: Step) -> Span | None:
    expect(step.math.whole)
    return Span(0, step.s.algebra.maximum(*step.s.shape(0), 1) - 1)


STEPS: dict[str, Callable[[Step], Span | None]] = {
    **dict.fromkeys(KEEPS_EVERY_ELEMENT, lambda step: dataclasses.replace(step.span(0), step=0)),
    **dict.fromkeys(RESHAPES | {"Identity"}, lambda step: step.span(0)),
    **dict.fromkeys(_PICKS, lambda step: step.span(0).loose),
    **dict.fromkeys(_UNARY, lambda step: step.math.unary(step.s.node.op, step.span(0))),
    **dict.fromkeys(_FOLDED, _folded),
    **dict.fromkeys(("ArgMax", "ArgMin"), lambda step: _place(step, 0)),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _extreme),
    **dict.fromkeys(SCATTERS, _scattered),
    "Clip": _clip,
    "Concat": _concat,
    "ConstantOfShape": _filled,
    "CumSum": _cumulated,
    "EyeLike": lambda step: Span(step.number(0).low, step.number(1).low),
    "If": _if,
    "NonZero": _non_zero,
    "Pad": _padded,
    "Pow": lambda step: step.math.power(step.span(0), step.any_span(1)),
    "Range": _range,
    "ReduceSum": lambda step: _sums(step, step.number(_reduced_count(step))),
    "Slice": _slice,
    "TopK": lambda step: _place(step, -1) if step.output else step.span(0).loose,
    "Trilu": lambda step: step.math.hull(step.span(0).loose, step.number(0)),
    "Where": _where,
}
