"""Operators that take indices. Those beyond a count read entry 0, or write to a spare one."""

from trtbuild.passes.bounding.aligning import Operands
from trtbuild.passes.bounding.arithmetic import repeated
from trtbuild.passes.bounding.padded import Length, Padded
from trtbuild.passes.bounding.step import Made, Rule, Step
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.terms import INT64, Term


def _within(step: Step, indices: Term, axis: int) -> Term:
    """Counted from the front, and inside the room."""
    if (length := step.lengths().get(axis)) is None:
        return indices
    return (indices + length.count).where(indices < 0, indices).at_most(length.room - 1).at_least(0)


def _tuples_within(step: Step, tuples: Term, first: int) -> Term:
    if (depth := step.fixed(-1, 1)) is None or step.rank(1) - 1 in step.lengths(1):
        raise DeclinedError("the length of its index tuples is not fixed")
    if step.lengths().keys().isdisjoint(range(first, first + depth)):
        return tuples
    columns = [_within(step, tuples.slice(-1, n, n + 1), first + n) for n in range(depth)]
    return columns[0].op("Concat", *columns[1:], axis=-1)


def gather(step: Step) -> Made:
    axis, added = step.axis(step.attrs.get("axis", 0)), step.rank(1) - 1
    lengths = {own + added * (own > axis): each for own, each in step.lengths().items() if own != axis}
    lengths |= {axis + own: each for own, each in step.lengths(1).items()}
    return repeated(step, [step.input(), _within(step, step.masked(1).to(INT64), axis)], lengths)


def gather_nd(step: Step) -> Made:
    shared, operands = step.attrs.get("batch_dims", 0), Operands(step)
    operands.terms[1] = _tuples_within(step, step.masked(1).to(INT64), shared)
    lengths = dict(step.lengths(1))
    for axis in range(shared):
        lengths |= {axis: length} if (length := operands.align([(0, axis), (1, axis)])) else {}
    rest = shared + (step.fixed(-1, 1) or 0)
    lengths |= {own - rest + step.rank(1) - 1: each for own, each in step.lengths().items() if own >= rest}
    return repeated(step, operands.all(), lengths)


def _covering(step: Step, x: Term, rooms: dict[int, int], but: int) -> Term:
    """The data, as long as the indices on every axis but the one that they count along."""
    for axis in sorted((rooms.keys() | step.lengths().keys()) - {but}):
        needed = rooms.get(axis) or step.longest(axis, 1)
        if step.bounds(axis)[0] < needed:
            x = step.refitted(x, axis, step.size(axis), max(needed, step.longest(axis)))
    return x


def gather_elements(step: Step) -> Made:
    axis = step.axis(step.attrs.get("axis", 0))
    x = _covering(step, step.input(), {own: each.room for own, each in step.lengths(1).items()}, axis)
    return repeated(step, [x, _within(step, step.masked(1).to(INT64), axis)], dict(step.lengths(1)))


def _scattered(step: Step, x: Term, axis: int, indices: Term, updates: Term) -> Padded:
    (result,) = step.again([x.op("Concat", x.slice(axis, 0, 1), axis=axis), indices, updates])
    for each, size in enumerate(step.sizes()):
        is_longer = each == axis or x.tensor is not step.input().tensor
        result = result.slice(each, 0, size) if is_longer else result
    return Padded(result, step.lengths())


def _to_the_spare(step: Step, indices: Term, lengths: dict[int, Length], axis: int) -> Term:
    size = step.size(axis)
    indices = (indices + size).where(indices < 0, indices)
    for own, length in lengths.items():
        indices = indices.where(step.valid(length, own, step.rank(1)), size)
    return indices


def scatter_elements(step: Step) -> Made:
    axis, operands = step.axis(step.attrs.get("axis", 0)), Operands(step)
    shared = {each: operands.align([(1, each), (2, each)]) for each in range(step.rank())}
    lengths = {each: length for each, length in shared.items() if length}
    x = _covering(step, operands[0], {each: length.room for each, length in lengths.items()}, axis)
    indices = _to_the_spare(step, _within(step, operands[1].to(INT64), axis), lengths, axis)
    return _scattered(step, x, axis, indices, operands[2])


def scatter_nd(step: Step) -> Made:
    operands, outer = Operands(step), step.rank(1) - 1
    operands.terms[1] = _tuples_within(step, step.masked(1).to(INT64), 0)
    shared = {axis: operands.align([(1, axis), (2, axis)]) for axis in range(outer)}
    depth = step.fixed(-1, 1) or 0
    for axis in range(depth, step.rank()):
        own = outer + axis - depth
        if axis in step.lengths() or own in step.lengths(2):
            operands.terms[2] = step.refitted(operands[2], own, step.size(own, 2), step.size(axis))
    lengths = {axis: length for axis, length in shared.items() if length}
    tuples = _to_the_spare(step, operands[1].slice(-1, 0, 1), lengths, 0)
    tuples = tuples.op("Concat", operands[1].slice(-1, 1), axis=-1) if depth > 1 else tuples
    return _scattered(step, operands[0], 0, tuples, operands[2])


def roi_align(step: Step) -> Made:
    step.only_padded(1, 2)
    operands = Operands(step)
    length = operands.align([(1, 0), (2, 0)])
    operands.clear(length, [(1, 0), (2, 0)])
    return repeated(step, operands.all(), {0: length} if length else {})


RULES: dict[str, Rule] = {
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "RoiAlign": roi_align,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
}
