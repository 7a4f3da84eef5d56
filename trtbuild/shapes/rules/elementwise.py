"""Operators that keep or broadcast shapes, and the arithmetic that exporters do on sizes with them."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from trtbuild.graph import DType, numpy_type
from trtbuild.ops import ELEMENTWISE, UNARY, those
from trtbuild.shapes.facts import MOST_VALUES, Fact, elements, is_followed
from trtbuild.shapes.indices.demands import require_divisors
from trtbuild.shapes.reading import MalformedError, expect
from trtbuild.shapes.site import Result, Rule, RuleSite
from trtbuild.shapes.values import LOGIC, ON_INTEGERS, ROUNDINGS, combine, converted

BOOL = np.dtype(bool)
_VARIADIC = ("Max", "Min", "Sum")
_MOST_OPERANDS = 32  # numpy's, in one broadcast


def same_shape(s: RuleSite) -> Fact:
    return Fact(None, s.fact(0).shape)


def arithmetic(s: RuleSite) -> Fact:
    op, dtype = s.node.op, s.fact(0).dtype
    expect(op in _VARIADIC or len(s.inputs) == (1 if op in UNARY else 2))
    if op in ("Div", "Mod") and (kind := s.fact(1).dtype) is not None and kind.kind in "iu":
        require_divisors(s, 1)
    if s.attrs.get("broadcast"):  # before opset 7, the second input stretches to the first
        return _stretched_by_axis(s)
    shape = s.fact(0).shape if len(s.inputs) == 1 else s.broadcast(*s.shapes())
    op = "FMod" if op == "Mod" and s.attrs.get("fmod") else op
    result = Fact(BOOL if op in LOGIC else dtype, shape)
    if dtype is None or s.value(0) is None:
        return result
    if dtype.kind != "f" and op != "Pow" and any(x.dtype is None or x.dtype.kind == "f" for x in s.facts()):
        return result
    return _mapped(s, result, functools.partial(combine, s.algebra, op, dtype))


def _stretched_by_axis(s: RuleSite) -> Fact:
    first, second = s.shape(0), s.shape(1)
    start = s.axis(len(first)) if "axis" in s.attrs and second else len(first) - len(second)
    s.stretches_to(second, first[start : start + len(second)])
    return Fact(BOOL if s.node.op in LOGIC else None, first)


def _mapped(s: RuleSite, result: Fact, step: Callable[..., Any], count: int | None = None) -> Fact:
    values = [fact.value for fact in s.inputs[:count] if fact is not None and fact.value is not None]
    shape = result.shape
    if (
        len(values) == len(s.inputs[:count]) <= _MOST_OPERANDS
        and shape is not None
        and is_followed(result.dtype)
    ):
        try:
            together = np.broadcast(*values)
        except ValueError:  # the sizes clash, which is already a demand
            return result
        if together.size <= MOST_VALUES:
            result.value = elements([step(*items) for items in together], together.shape)
    return result


def element_type(code: object) -> DType:
    if isinstance(code, str) and code in onnx.TensorProto.DataType.keys():  # noqa: SIM118 - it is no dict
        code = onnx.TensorProto.DataType.Value(code)
    if not isinstance(code, int) or code not in onnx.helper.get_all_tensor_dtypes():
        raise MalformedError
    return numpy_type(code)


def cast(s: RuleSite) -> Fact:
    source = s.fact(0)
    target = element_type(s.attrs.get("to")) if s.node.op == "Cast" else s.fact(1).dtype
    result = Fact(target, source.shape, from_data=source.from_data)
    if target is None or source.dtype is None:
        return result
    return _mapped(s, result, functools.partial(converted, s.algebra, source.dtype, target), 1)


def where(s: RuleSite) -> Fact:
    dtype = s.fact(1).dtype
    expect(len(s.inputs) == 3)
    kinds = [None if fact.dtype is None else fact.dtype.kind for fact in s.facts()]

    def choose(test: Any, a: Any, b: Any) -> Any:
        known = None if test is None else s.algebra.fixed(test)
        if known is not None or a == b:
            return b if known == 0 else a
        if None in (test, a, b) or dtype is None or dtype.kind == "f":
            return None
        return s.algebra.select(test, a, b)

    result = Fact(dtype, s.broadcast(*s.shapes()))
    alike = kinds[0] != "f" and (kinds[1] == "f") == (kinds[2] == "f")
    return _mapped(s, result, choose) if alike else result


def clip(s: RuleSite) -> Fact:
    source = s.fact(0)
    s.single(1, 2)
    result = Fact(source.dtype, source.shape)
    if source.value is None or source.dtype is None:
        return result
    items = list(source.value.flat)
    for index, name, op in ((1, "min", "Max"), (2, "max", "Min")):
        if s.has(index) or name in s.attrs:
            limit = s.item(index) if s.has(index) else next(iter(s.floats(name)), None)
            if limit not in (math.inf, -math.inf):
                items = [combine(s.algebra, op, source.dtype, item, limit) for item in items]
    result.value = elements(items, source.value.shape)
    return result


def prelu(s: RuleSite) -> Fact:
    if s.opset >= 7:
        s.stretches_to(s.shape(1), s.shape(0))
    return same_shape(s)


def cumulative(s: RuleSite) -> Fact:
    shape, axis = s.fact(0).shape, s.number(1)
    if shape and not s.fact(1).from_data:
        exists = s.algebra.all_of(
            s.algebra.at_least(axis, -len(shape)), s.algebra.at_least(len(shape) - 1, axis)
        )
        s.require(exists, "run along an axis that is not there")
    return same_shape(s)


def triangle(s: RuleSite) -> Fact:
    s.single(1)
    return same_shape(s)


def dropout(s: RuleSite) -> Result:
    s.single(1, 2)
    return [same_shape(s), Fact(BOOL if s.opset >= 10 else None, s.fact(0).shape)]


RULES: dict[str, Rule] = {
    **dict.fromkeys((*ELEMENTWISE, "StringConcat"), lambda s: s.broadcast(*s.shapes())),
    **dict.fromkeys(UNARY | those(lambda op: op.keeps_shape), same_shape),
    **dict.fromkeys([*ON_INTEGERS.keys() - {"FMod"}, *ROUNDINGS, "Sqrt", "Reciprocal"], arithmetic),
    "Cast": cast,
    "CastLike": cast,
    "Clip": clip,
    "CumProd": cumulative,
    "CumSum": cumulative,
    "Dropout": dropout,
    "Identity": lambda s: dataclasses.replace(s.fact(0)),
    "PRelu": prelu,
    "Trilu": triangle,
    "Where": where,
}
