"""Elementwise operators, and rounding divisions. Keras' GELU needs Erfc, for one."""

from collections.abc import Callable, Sequence

import numpy as np

from trtbuild.graph import Constant, Tensor
from trtbuild.rewrite.terms import BOOL, INT32, Term
from trtbuild.sources.tf.handlers.call import Call, formula

# Operators whose result is not negative if their first inputs, this many, are not. None is for all.
_KEEP_SIGN = {
    **dict.fromkeys(("Cast", "Slice", "Gather", "Squeeze", "Unsqueeze", "Identity", "ReduceProd"), 1),
    **dict.fromkeys(("Add", "Mul", "Div", "Mod", "Concat", "Max"), None),
}


def _never_negative(tensor: Tensor, depth: int = 12) -> bool:
    """True of sizes, and of what is made from them without subtracting."""
    if isinstance(tensor, Constant):
        return bool((tensor.values >= 0).all())
    if (node := tensor.producer) is None or not depth:
        return False
    if node.op in _KEEP_SIGN:
        return all(_never_negative(each, depth - 1) for each in node.inputs[: _KEEP_SIGN[node.op]])
    return node.op in ("Shape", "Size")


def _is_integer(x: Term) -> bool:
    return x.dtype.kind in "iu"


def _truncated(x: Term) -> Term:
    return x.op("Ceil").where(x < 0, x.op("Floor"))


def _floor_div(x: Term, y: Term) -> Term:
    """tf2onnx divides integers towards zero, so that -3 // 2 is -1 and `-size % 32` is negative."""
    if not _is_integer(x):
        return (x / y).op("Floor")
    return (x if _never_negative(x.tensor) and _never_negative(y.tensor) else x - x % y) / y


def _truncate_div(x: Term, y: Term) -> Term:
    return x / y if _is_integer(x) else _truncated(x / y)


def _unless_zero(test: Term, value: Term) -> Term:
    return value.where(test.cast(BOOL), 0)


_DEFINITIONS: dict[str, Callable[..., Term]] = {
    "Erfc": lambda x: 1 - x.op("Erf"),
    "Expm1": lambda x: x.op("Exp") - 1,
    "Log1p": lambda x: (x + 1).op("Log"),
    "Inv": lambda x: x.op("Reciprocal"),
    "MulNoNan": lambda x, y: _unless_zero(y, x * y),
    "DivNoNan": lambda x, y: _unless_zero(y, x / y),
    "Xdivy": lambda x, y: _unless_zero(x, x / y),
    "Xlogy": lambda x, y: _unless_zero(x, x * y.op("Log")),
    "Xlog1py": lambda x, y: _unless_zero(x, x * (y + 1).op("Log")),
    **dict.fromkeys(("Snapshot", "DeepCopy", "GuaranteeConst"), lambda x: x),
    "FloorDiv": _floor_div,
    "FloorMod": lambda x, y: x % y if _is_integer(x) else x - _floor_div(x, y) * y,
    "TruncateDiv": _truncate_div,
    "TruncateMod": lambda x, y: x - _truncate_div(x, y) * y,
    "Mod": lambda x, y: x - _truncate_div(x, y) * y,
}


@formula(" ".join(_DEFINITIONS), opset=10)
def by_definition(call: Call) -> Term:
    return _DEFINITIONS[call.op](*call.inputs())


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def chosen(x: Term, condition: Term, otherwise: Term) -> Term:
    """Where, for the types too that ONNX Runtime has no kernel for."""
    if x.dtype == BOOL:
        return (condition & x) | (~condition & otherwise)
    if _is_integer(x) and x.dtype.itemsize < INT32.itemsize:
        return x.to(INT32).where(condition, otherwise.to(INT32)).to(x.dtype)
    return x.where(condition, otherwise)


@formula("Select SelectV2", opset=10)
def select(call: Call) -> Term:
    """tf2onnx multiplies by the mask, which lets a NaN through from the side not taken."""
    condition, x, otherwise = call.operands(3)
    if call.op == "Select" and call.facts.shapes[0] is not None and call.rank(0) == 1:
        condition = condition.unsqueeze(*range(1, call.rank(2 if call.facts.shapes[1] is None else 1)))
    return chosen(x, condition, otherwise)


@formula("ApproximateEqual")
def approximately_equal(call: Call) -> Term:
    return (call.input(0) - call.input(1)).op("Abs") < float(call.attrs["tolerance"])


@formula("L2Loss")
def half_sum_of_squares(call: Call) -> Term:
    return (call.input() * call.input()).op("ReduceSum", keepdims=0) / 2


@formula("EuclideanNorm")
def norm(call: Call) -> Term:
    squares, axes = call.input() * call.input(), call.constant(1).ravel().tolist()
    return (squares.reduce("Sum", axes, bool(call.attrs["keep_dims"])) if axes else squares).op("Sqrt")


@formula("Cross")
def cross_product(call: Call) -> Term:
    a, b = call.operands(2)
    following, preceding = [1, 2, 0], [2, 0, 1]
    return a.take(following, -1) * b.take(preceding, -1) - a.take(preceding, -1) * b.take(following, -1)


def has_sign_bit(x: Term) -> Term:
    """The sign of a zero shows in its reciprocal."""
    return (x < 0) | (1 / x < 0)


def angle(y: Term, x: Term) -> Term:
    """atan2, in which the sign of a zero counts."""
    below, behind = has_sign_bit(y), has_sign_bit(x)
    slope = (y / x).where(~y.equals(0), 0).op("Atan")
    return (slope + y.like(-np.pi).where(below, np.pi)).where(behind, slope)


@formula("Atan2")
def arc_tangent(call: Call) -> Term:
    return angle(*call.operands(2))
