"""Operators that keep or broadcast shapes, and the arithmetic that exporters do on sizes with them."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from trtbuild.errors import ModelError
from trtbuild.graph import DType, numpy_type
from trtbuild.shapes.facts import MOST_VALUES, Extent, Fact, elements, is_followed
from trtbuild.shapes.site import Rule, Site
from trtbuild.shapes.symbolic import reals
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbolic.expr import Atom, Expr, Size, product

BOOL = np.dtype(bool)
_KEEP_SHAPE = """
    Acos Acosh Asin Asinh Atan Atanh Bernoulli BitCast BitwiseNot Celu Cos Cosh CumProd CumSum Elu Erf Exp
    EyeLike Gelu HardSigmoid HardSwish Hardmax IsInf IsNaN LRN LeakyRelu Log LogSoftmax LpNormalization
    MeanVarianceNormalization Mish RandomNormalLike RandomUniformLike RegexFullMatch ReverseSequence Selu
    Shrink Sigmoid Sin Sinh Softmax Softplus Softsign Swish Tan Tanh ThresholdedRelu Trilu
"""
_BROADCAST = "BitShift BitwiseAnd BitwiseOr BitwiseXor Mean StringConcat"
_ROUNDINGS = {"Floor": "floor", "Ceil": "ceil", "Round": "round"}
_SIGNS = {"Add": "+", "Sum": "+", "Sub": "-", "Mul": "*", "Div": "/"}
_LOGIC = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor", "Not")

_ON_INTEGERS: dict[str, Any] = {
    "Add": lambda m, a, b: a + b,
    "Sum": lambda m, *parts: sum(parts),
    "Sub": lambda m, a, b: a - b,
    "Mul": lambda m, a, b: a * b,
    "Div": lambda m, a, b: None if b == 0 else m.truncated(a, b),
    "Mod": lambda m, a, b: None if b == 0 else a % b,
    "FMod": lambda m, a, b: None if b == 0 else a - b * m.truncated(a, b),
    "Pow": lambda m, a, b: product([a] * int(b)) if b in range(64 if isinstance(a, int) else 5) else None,
    "Min": Algebra.minimum,
    "Max": Algebra.maximum,
    "Neg": lambda m, a: -a,
    "Abs": lambda m, a: m.maximum(a, -a),
    "Relu": lambda m, a: m.maximum(a, 0),
    "Sign": lambda m, a: m.clamp(a, -1, 1),
    "Equal": Algebra.equal,
    "Less": lambda m, a, b: m.at_least(b - 1, a),
    "LessOrEqual": lambda m, a, b: m.at_least(b, a),
    "Greater": lambda m, a, b: m.at_least(a - 1, b),
    "GreaterOrEqual": Algebra.at_least,
    "And": Algebra.all_of,
    "Or": Algebra.any_of,
    "Xor": lambda m, a, b: m.negate(m.equal(a, b)),
    "Not": Algebra.negate,
}
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal, "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal, "Neg": np.negative, "Abs": np.abs, "Sign": np.sign, "FMod": np.fmod,
    "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Relu": lambda a: np.maximum(a, 0.0),
    "Min": lambda *parts: np.min(parts), "Max": lambda *parts: np.max(parts),
}  # fmt: skip


def same_shape(s: Site) -> Fact:
    return Fact(None, s.fact(0).shape)


def arithmetic(s: Site) -> Fact:
    if s.attrs.get("broadcast"):  # before opset 7, the second input stretches to the first
        return same_shape(s)
    shape = s.fact(0).shape if len(s.inputs) == 1 else s.broadcast(*s.shapes())
    op, dtype = "FMod" if s.attrs.get("fmod") else s.node.op, s.fact(0).dtype
    result = Fact(BOOL if op in _LOGIC else dtype, shape)
    if dtype is None:
        return result
    if any(fact is None or fact.value is None for fact in s.inputs):
        result.extent = _combined_extent(s, op) if dtype.kind == "i" and op in ("Add", "Sub", "Mul") else None
        return result
    return _mapped(s, result, functools.partial(combine, s.algebra, op, dtype))


def _combined_extent(s: Site, op: str) -> Extent | None:
    """Exact only where every element of one operand meets every element of the other."""
    if not (s.fact(0).extent or s.fact(1).extent):
        return None
    first, second = s.extent(0), s.extent(1)
    if first is None or second is None:
        return None
    crossed = all(1 in pair for pair in zip(s.shape(0)[::-1], s.shape(1)[::-1], strict=False))
    if not crossed and first[0] != first[1] and second[0] != second[1]:
        return None
    if op == "Mul":
        positive = min(s.algebra.low(first[0]), s.algebra.low(second[0])) >= 0
        return (first[0] * second[0], first[1] * second[1]) if positive else None
    if op == "Add":
        return first[0] + second[0], first[1] + second[1]
    return first[0] - second[1], first[1] - second[0]


def _mapped(s: Site, result: Fact, step: Callable[..., Any], count: int | None = None) -> Fact:
    values = [fact.value for fact in s.inputs[:count] if fact is not None and fact.value is not None]
    shape = result.shape
    if len(values) == len(s.inputs[:count]) and shape is not None and is_followed(result.dtype):
        try:
            together = np.broadcast(*values)
        except ValueError:
            return result
        if together.size <= MOST_VALUES:
            result.value = elements([step(*items) for items in together], together.shape)
    return result


def combine(algebra: Algebra, op: str, dtype: DType, *items: Any) -> Any:
    """One element of the result of `op`, or None."""
    if None in items:
        decisive = {"And": 0, "Or": 1}.get(op)
        return decisive if decisive in items else None
    if dtype.kind == "f":
        return _on_floats(algebra, op, 8 * dtype.itemsize, items)
    if op not in _ON_INTEGERS or (op != "Pow" and not all(isinstance(item, int | Expr) for item in items)):
        return None
    result = _ON_INTEGERS[op](algebra, *items)
    return result if op in _LOGIC else _stored(algebra, result, dtype)


def _on_floats(algebra: Algebra, op: str, bits: int, items: tuple[Any, ...]) -> Any:
    if op in _SIGNS:
        return reals.compute(algebra, _SIGNS[op], items, bits) if len(items) == 2 else None
    if op == "Reciprocal":
        return reals.compute(algebra, "/", (1.0, *items), bits)
    if op == "Sqrt" or (op == "Pow" and items[1] == 0.5):
        return reals.compute(algebra, "sqrt", items[:1], bits)
    if op == "Pow":
        return reals.compute(algebra, "*", items[:1] * 2, bits) if items[1] == 2 else None
    if all(isinstance(item, int | float) for item in items):
        with np.errstate(all="ignore"):
            result = _ON_CONSTANTS[op](*items) if op in _ON_CONSTANTS else None
        return None if result is None else int(result) if op in _LOGIC else float(result)
    if op in _ROUNDINGS:
        return _as_float(reals.rounded(algebra, _ROUNDINGS[op], items[0]))
    if op == "Neg":
        return reals.compute(algebra, "-", (0.0, *items), bits)
    if any(isinstance(item, Atom) or (isinstance(item, float) and item % 1 != 0) for item in items):
        finite = all(math.isfinite(item) for item in items if isinstance(item, float))
        return Atom(op.lower(), items) if op in ("Min", "Max") and finite and len(items) > 1 else None
    result = _ON_INTEGERS[op](algebra, *(int(item) if isinstance(item, float) else item for item in items))
    return result if op in _LOGIC else _as_float(result)


def _as_float(size: Size | None) -> Any:
    return float(size) if isinstance(size, int) else size


def _stored(algebra: Algebra, size: Size | None, dtype: DType) -> Size | None:
    """`size` as an integer of this type holds it: None if it may overflow."""
    if size is None or dtype.kind == "b":
        return size
    bits = 8 * dtype.itemsize
    least = -(1 << bits - 1) if dtype.kind == "i" else 0
    if isinstance(size, int):
        return (size - least) % (1 << bits) + least
    if dtype == np.int64:
        return size
    low, high = algebra.bounds(size)
    unlimited = bits >= 32 and any(algebra.ranges[name][1] == LARGEST_SIZE for name in size.symbols)
    return size if (least <= low and high < least + (1 << bits)) or (unlimited and least < 0) else None


def element_type(code: int | str) -> DType:
    try:
        return numpy_type(onnx.TensorProto.DataType.Value(code) if isinstance(code, str) else code)
    except ModelError as error:
        raise ValueError(error.message) from None


def cast(s: Site) -> Fact:
    source = s.fact(0)
    target = element_type(s.attrs["to"]) if s.node.op == "Cast" else s.fact(1).dtype
    result = Fact(target, source.shape)
    if target is None or source.dtype is None:
        return result
    if target.kind == "i" and target.itemsize >= 4:
        result.extent, result.columns = source.extent, source.columns
    return _mapped(s, result, functools.partial(_converted, s.algebra, source.dtype, target), 1)


def _converted(algebra: Algebra, source: DType, target: DType, item: Any) -> Any:
    if item is None or source == target:
        return item
    if target.kind == "f":
        return reals.narrowed(algebra, item, 8 * target.itemsize)
    if target.kind == "b":
        if isinstance(item, Expr):
            return algebra.negate(algebra.equal(item, 0))
        return None if isinstance(item, Atom) else int(item != 0)
    if source.kind != "f":
        return _stored(algebra, item, target)
    whole = reals.rounded(algebra, "trunc", item)
    return whole if _stored(algebra, whole, target) == whole else None


def where(s: Site) -> Fact:
    dtype = s.fact(1).dtype

    def choose(test: Any, a: Any, b: Any) -> Any:
        known = None if test is None else s.algebra.fixed(test)
        if known is not None or a == b:
            return b if known == 0 else a
        if None in (test, a, b) or dtype is None or dtype.kind == "f":
            return None
        return s.algebra.select(test, a, b)

    return _mapped(s, Fact(dtype, s.broadcast(*s.shapes())), choose)


def clip(s: Site) -> Fact:
    source = s.fact(0)
    result = Fact(source.dtype, source.shape)
    if source.value is None or source.dtype is None:
        return result
    items = list(source.value.flat)
    for index, name, op in ((1, "min", "Max"), (2, "max", "Min")):
        if s.has(index) or name in s.attrs:
            given = s.value(index) if s.has(index) else elements([s.attrs[name]])
            limit = None if given is None else given.flat[0]
            if limit not in (math.inf, -math.inf):
                items = [combine(s.algebra, op, source.dtype, item, limit) for item in items]
    result.value = elements(items, source.value.shape)
    return result


def prelu(s: Site) -> Fact:
    if s.opset >= 7:
        s.stretches_to(s.shape(1), s.shape(0))
    return same_shape(s)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_KEEP_SHAPE.split(), same_shape),
    **dict.fromkeys(_BROADCAST.split(), lambda s: s.broadcast(*s.shapes())),
    **dict.fromkeys([*_ON_INTEGERS.keys() - {"FMod"}, *_ROUNDINGS, "Sqrt", "Reciprocal"], arithmetic),
    "Cast": cast,
    "CastLike": cast,
    "Clip": clip,
    "Dropout": lambda s: [same_shape(s), Fact(BOOL if s.opset >= 10 else None, s.fact(0).shape)],
    "Identity": lambda s: dataclasses.replace(s.fact(0)),
    "PRelu": prelu,
    "Where": where,
}
