"""Compute expressions, at one point or at many at once, and read them back from their text."""

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from trtbuild.shapes.symbolic.expr import CALLS, Argument, Atom, Expr, Size, call, symbol

_SAFE = 1 << 62
_LARGEST_REAL = 1 << 1023
_ROUNDINGS: dict[str, Any] = {"floor": np.floor, "ceil": np.ceil, "round": np.rint}


def _real(x: Any) -> Any:
    return np.asarray(max(-_LARGEST_REAL, min(x, _LARGEST_REAL)) if isinstance(x, int) else x, np.float64)


def _whole(x: Any) -> Any:
    return np.asarray(np.clip(np.nan_to_num(x), -_SAFE, _SAFE)).astype(np.int64)


def _pick(test: Any, a: Any, b: Any) -> Any:
    if not isinstance(test, np.ndarray):
        return a if test else b
    return np.where(
        test, *(np.array(x, object) if isinstance(x, int) and abs(x) > _SAFE else x for x in (a, b))
    )


def _fold(step: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *args: functools.reduce(step, args)


# Each takes Python numbers or arrays. Division by zero gives 0: a condition elsewhere rules it out.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "//": lambda a, b: a // b if isinstance(b, int) and b else a // (b + (b == 0)) * (b != 0),
    "%": lambda a, b: a % (b + (b == 0)),
    "min": _fold(lambda a, b: _pick(a < b, a, b)),
    "max": _fold(lambda a, b: _pick(a > b, a, b)),
    "==": lambda a, b: (a == b) * 1,
    "!=": lambda a, b: (a != b) * 1,
    ">=": lambda a, b: (a >= b) * 1,
    "and": _fold(operator.and_),
    "or": _fold(operator.or_),
    "if": lambda test, a, b: _pick(test != 0, a, b),
    "+": lambda a, b: _real(a) + _real(b),
    "-": lambda a, b: _real(a) - _real(b),
    "*": lambda a, b: _real(a) * _real(b),
    "/": lambda a, b: _real(a) / _real(b),
    "sqrt": lambda a: np.sqrt(_real(a)),
    "f32": lambda a: _real(_real(a).astype(np.float32)),
    **{name: lambda a, step=step: _whole(step(_real(a))) for name, step in _ROUNDINGS.items()},
}


class Evaluator:
    """Values of expressions where each name is an int or an integer array. Shared parts are computed once."""

    def __init__(self, env: Mapping[str, Any]) -> None:
        self.env = env
        self._known: dict[str, Any] = {}

    def __call__(self, arg: Argument) -> Any:
        with np.errstate(all="ignore"):
            return self._value(arg)

    def _value(self, arg: Argument) -> Any:
        if isinstance(arg, Expr):
            return self._sum(arg)
        if not isinstance(arg, Atom):
            return arg
        if not arg.op:
            return self.env[arg.text]
        if arg.text not in self._known:
            args = [self._value(part) for part in arg.args]
            if any(isinstance(part, int) and abs(part) > _SAFE for part in args):
                args = [_unlimited(part) for part in args]
            result = OPERATIONS[arg.op](*args)
            self._known[arg.text] = result.item() if getattr(result, "ndim", 1) == 0 else result
        return self._known[arg.text]

    def _sum(self, expr: Expr) -> Any:
        if atom := expr.atom:
            return self._value(atom)
        terms = [
            (factor, [self._value(atom) for atom in monomial]) for monomial, factor in expr.terms.items()
        ]
        if sum(abs(factor) * _magnitude(parts) for factor, parts in terms) > _SAFE:
            terms = [(factor, [_unlimited(part) for part in parts]) for factor, parts in terms]
        return sum(functools.reduce(operator.mul, parts, factor) for factor, parts in terms)


def _magnitude(parts: list[Any]) -> int:
    size = 1
    for part in parts:
        size *= int(np.abs(part).max(initial=1)) if isinstance(part, np.ndarray) else max(1, abs(part))
    return size


def _unlimited(part: Any) -> Any:
    return part.astype(object) if isinstance(part, np.ndarray) else part


def at(size: Size, env: Mapping[str, int]) -> int:
    if isinstance(size, int):
        return size
    return int(Evaluator({name: int(env[name]) for name in size.symbols})(size))


def evaluate(text: str, env: Mapping[str, int]) -> int:
    """The value of `str(expr)`. Raises ValueError for other text, and KeyError for a name not in `env`."""
    return at(parse(text), env)


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Size:
    try:
        size = _read(ast.parse(text, mode="eval").body)
    except (SyntaxError, ZeroDivisionError, RecursionError) as error:
        raise ValueError(f"'{text}' is not a size expression") from error
    if not isinstance(size, int | Expr):
        raise ValueError(f"'{text}' is not a whole number")
    return size


_BINARY: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", lambda a, b: Atom("/", (a, b))),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
}
_RELATIONS: dict[type, str] = {ast.Eq: "==", ast.NotEq: "!=", ast.GtE: ">=", ast.And: "and", ast.Or: "or"}


def _read(tree: ast.expr) -> Any:
    match tree:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id=name):
            return symbol(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            if not isinstance(negated := _read(operand), Atom):
                return -negated
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _BINARY:
            (sign, apply), pair = _BINARY[type(op)], (_read(left), _read(right))
            return apply(*pair) if all(isinstance(x, int | Expr) for x in pair) else Atom(sign, pair)
        case ast.Compare(left=left, ops=[relation], comparators=[right]) if type(relation) in _RELATIONS:
            return call(_RELATIONS[type(relation)], _read(left), _read(right))
        case ast.BoolOp(op=joint, values=values):
            return call(_RELATIONS[type(joint)], *map(_read, values))
        case ast.IfExp(test=test, body=then, orelse=otherwise):
            return call("if", _read(test), _read(then), _read(otherwise))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in CALLS and args:
            read = tuple(map(_read, args))
            whole = name in _ROUNDINGS or (
                name in ("min", "max") and all(isinstance(x, int | Expr) for x in read)
            )
            return call(name, *read) if whole else Atom(name, read)
    raise SyntaxError
