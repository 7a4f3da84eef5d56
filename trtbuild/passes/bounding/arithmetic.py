"""Operators that compute: element by element, along an axis, or as a product."""

import numpy as np

from trtbuild.graph import Constant
from trtbuild.ops import ELEMENTWISE, REDUCTIONS, Axes, default_axis, those, with_axes
from trtbuild.passes.bounding.aligning import Operands
from trtbuild.passes.bounding.padded import Length, Padded
from trtbuild.passes.bounding.step import Made, Rule, Step
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.rewiring import axes_of
from trtbuild.rewrite.terms import INT64, Term, extremes, product


def repeated(step: Step, inputs: list[Term | None], lengths: dict[int, Length]) -> list[Padded]:
    """The same node on other inputs."""
    return [Padded(term, lengths) for term in step.again(inputs, len(step.node.outputs))]


def elementwise(step: Step) -> Made:
    operands = Operands(step)
    lengths = operands.broadcast({index: step.rank(index) for index in operands.terms})
    divides = step.node.op in ("Div", "Mod") and not isinstance(step.tensor(1), Constant)
    if divides and step.dtype().kind in "iu":
        operands.terms[1] = operands[1].like(1).where(operands[1].equals(0), operands[1])
    return repeated(step, operands.all(), lengths)


def unaffected(step: Step) -> Made:
    step.only_padded(0)
    return repeated(step, step.inputs(), dict(step.lengths()))


def _own_axis(step: Step) -> int:
    return step.axis(step.attrs.get("axis", default_axis(step.node.op, step.context.model.opset)))


def _apart_from(step: Step, axes: range) -> Made:
    if not set(axes).isdisjoint(step.lengths()):
        raise DeclinedError("it works along an axis whose size the data decides")
    return unaffected(step)


def from_one_axis_on(step: Step) -> Made:
    return _apart_from(step, range(_own_axis(step), step.rank()))


def per_sample(step: Step) -> Made:
    return _apart_from(step, range(1, step.rank()))


def along_one_axis(step: Step) -> Made:
    step.only_padded(0)
    axis = step.axis(step.constant(1).item()) if step.node.op == "CumSum" else _own_axis(step)
    fill = 0 if step.node.op in ("CumSum", "LpNormalization") else -np.inf
    return repeated(step, [step.masked(0, fill, [axis]), *step.inputs()[1:]], dict(step.lengths()))


def instance_norm(step: Step) -> Made:
    axes = list(range(2, step.rank()))
    if step.lengths().keys().isdisjoint(axes):
        return per_sample(step)
    centred = Padded(step.input() - _mean(step, step.masked(), axes, keep=True), step.lengths())
    variance = _mean(step, (x := step.cleared(centred, step.rank())) * x, axes, keep=True)
    scale, bias = (step.input(index).trailing(len(axes)) for index in (1, 2))
    return Padded(x / (variance + step.attrs.get("epsilon", 1e-5)).op("Sqrt") * scale + bias, step.lengths())


def _mean(step: Step, x: Term, axes: list[int], keep: bool) -> Term:
    """The mean of nothing is undefined; ONNX Runtime makes it zero."""
    count = step.term(product([step.count(axis) for axis in axes])).at_least(1)
    return x.reduce("Sum", axes, keep) / count.to(x.dtype)


def _remaining(step: Step, axes: list[int], keep: bool) -> dict[int, Length]:
    return {
        axis if keep else axis - sum(gone < axis for gone in axes): length
        for axis, length in step.lengths().items()
        if axis not in axes
    }


def reduce(step: Step) -> Made:
    op, keep = step.node.op, bool(step.attrs.get("keepdims", 1))
    if (named := axes_of(step.node)) is None:
        raise DeclinedError("its axes are computed")
    if not named and step.attrs.get("noop_with_empty_axes"):
        return unaffected(step)
    axes = [step.axis(axis) for axis in named or range(step.rank())]
    low, high = (0, 1) if step.dtype().kind == "b" else extremes(step.dtype())
    neutral = {"ReduceMax": low, "ReduceLogSumExp": low, "ReduceMin": high, "ReduceProd": 1}.get(op, 0)
    x = step.masked(0, neutral, axes)
    result = _mean(step, x, axes, keep) if op == "ReduceMean" else step.again([x, *step.inputs()[1:]])[0]
    return Padded(result, _remaining(step, axes, keep))


def global_pool(step: Step) -> Made:
    axes = list(range(2, step.rank()))
    if step.lengths().keys().isdisjoint(axes) or step.node.op == "GlobalLpPool":
        return per_sample(step)
    if step.node.op == "GlobalMaxPool":
        return Padded(step.masked(0, -np.inf).reduce("Max", axes, True), _remaining(step, axes, True))
    return Padded(_mean(step, step.masked(), axes, True), _remaining(step, axes, True))


def arg_extreme(step: Step) -> Made:
    axis = step.axis(step.attrs.get("axis", 0))
    if axis in step.lengths():
        step.refuse(attrs=["select_last_index"])
    x = step.masked(0, extremes(step.dtype())[step.node.op == "ArgMin"], [axis])
    return repeated(step, [x], _remaining(step, [axis], bool(step.attrs.get("keepdims", 1))))


def top_k(step: Step) -> Made:
    """Among equal values the earlier one wins, so what is not valid comes last."""
    axis, (k,) = step.axis(step.attrs.get("axis", -1)), step.entries(1)
    whole = step.as_length(axis)
    taken = step.new_length(axis, k.value, whole.room, is_loose=False)
    x = Padded(step.refitted(step.input(), axis, step.size(axis), whole.room), {axis: whole})
    worst = extremes(step.dtype())[not step.attrs.get("largest", 1)]
    room = min(taken.room, whole.room)
    results = step.again([step.cleared(x, step.rank(), worst), step.term([room], INT64)], 2, sorted=1)
    return [Padded(term, {**step.lengths(), axis: Length(taken.count, room)}) for term in results]


def matmul(step: Step) -> Made:
    operands, ranks = Operands(step), [step.rank(0), step.rank(1)]
    inner = [(0, ranks[0] - 1), (1, max(ranks[1] - 2, 0))]
    lengths = operands.broadcast({index: max(rank - 2, 0) for index, rank in enumerate(ranks)})
    operands.clear(operands.align(inner), inner)
    place = max(*ranks, 2) - 2
    for index, axis in ((0, ranks[0] - 2), (1, ranks[1] - 1)):
        if ranks[index] > 1:
            lengths |= {place: step.lengths(index)[axis]} if axis in step.lengths(index) else {}
            place += 1
    return repeated(step, operands.all(), lengths)


def gemm(step: Step) -> Made:
    step.only_padded(0, 1)
    operands, flips = Operands(step), [step.attrs.get(name, 0) for name in ("transA", "transB")]
    inner = [(0, 1 - flips[0]), (1, flips[1])]
    operands.clear(operands.align(inner), inner)
    outer = [step.lengths(index).get(1 - axis) for index, axis in inner]
    if step.has(2) and any(outer[2 - step.rank(2) + n] and size != 1 for n, size in enumerate(step.sizes(2))):
        raise DeclinedError("its bias has a fixed size on an axis whose size the data decides")
    return repeated(step, operands.all(), {axis: length for axis, length in enumerate(outer) if length})


def einsum(step: Step) -> Made:
    given, arrow, result = step.required("equation").replace(" ", "").partition("->")
    if not arrow or "." in given:
        raise DeclinedError("its equation does not name every axis")
    operands, lengths = Operands(step), {}
    for letter in dict.fromkeys(given.replace(",", "")):
        places = [
            (index, axis)
            for index, term in enumerate(given.split(","))
            for axis, each in enumerate(term)
            if each == letter
        ]
        length = operands.align(places, broadcasts=True)
        if letter not in result:
            operands.clear(length, places)
        elif length:
            lengths[result.index(letter)] = length
    return repeated(step, operands.all(), lengths)


RULES: dict[str, Rule] = {
    **dict.fromkeys(with_axes(Axes.PER_SAMPLE) | {"GridSample"}, per_sample),
    **dict.fromkeys(with_axes(Axes.KEPT) | those(lambda op: op.keeps_shape and op.is_random), unaffected),
    **dict.fromkeys(("BatchNormalization", "EyeLike", "Trilu"), unaffected),
    **dict.fromkeys(ELEMENTWISE, elementwise),
    **dict.fromkeys(with_axes(Axes.FROM_ONE_ON), from_one_axis_on),
    **dict.fromkeys(("CumSum", "Hardmax", "LogSoftmax", "LpNormalization", "Softmax"), along_one_axis),
    **dict.fromkeys(REDUCTIONS, reduce),
    **dict.fromkeys(("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"), global_pool),
    **dict.fromkeys(("ArgMax", "ArgMin"), arg_extreme),
    "Einsum": einsum,
    "Gemm": gemm,
    "InstanceNormalization": instance_norm,
    "MatMul": matmul,
    "TopK": top_k,
}
