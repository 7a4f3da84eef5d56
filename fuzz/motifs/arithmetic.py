"""Elementwise operators, reductions, and types."""

import numpy as np
from onnx import helper

from fuzz.draft import Draft

_UNARY = (
    "Abs", "Atan", "Ceil", "Celu", "Cos", "Dropout", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid",
    "HardSwish", "Identity", "LeakyRelu", "Mish", "Neg", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign",
    "Sin", "Softplus", "Softsign", "Tanh", "ThresholdedRelu",
)  # fmt: skip
_REDUCTIONS = ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def _code(dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def unary(d: Draft):
    return f"y = {d.one(*_UNARY)}({d.pick(range(6))})"


def binary(d: Draft):
    x = d.pick(range(6))
    op = d.one("Add", "Sub", "Mul", "Max", "Min", "Sum", "Mean")
    return f"y = {op}({x}, {d.one(d.like(x), d.pick(range(6)))})"


def with_constant(d: Draft):
    x = d.pick()
    shape = [d.one(1, x.fixed(axis) or 1) for axis in range(d.dice.randint(0, x.rank), x.rank)]
    op = d.one("Add", "Sub", "Mul", "Div", "PRelu", "Max")
    constant = d.weights(*shape, low=0.3 if op == "Div" else -1)
    return (
        f"y = {op}({x}, {constant})"
        if op in ("Div", "PRelu") or d.one(0, 1)
        else f"y = {op}({constant}, {x})"
    )


def neutral(d: Draft):
    op, number = d.one(("Mul", 1.0), ("Add", 0.0), ("Sub", 0.0), ("Div", 1.0), ("Pow", 1.0), ("Pow", 2.0))
    return f"y = {op}({d.pick(range(6))}, {d.c(np.full((1,) * d.one(0, 0, 1, 3), number))})"


def clip(d: Draft):
    low, high = d.one('""', d.c(d.one(-2.0, -0.5, 0.0, 0.7))), d.one('""', d.c(d.one(0.5, 1.5, 3.0)))
    return f"y = Clip({d.pick()}, {low}, {high})"


def constants_only(d: Draft):
    step = d.one("Neg({})", "Transpose({})", "Sqrt({})", "Floor({})", f"CumSum({{}}, {d.c(0)})")
    folded = (
        f"a = {step.format(d.weights(2, 3, low=0.1))} b = {d.over('ReduceSum', 'a', [0, 1], 'keepdims=0')}"
    )
    return f"{folded} y = Mul({d.pick()}, b)"


def repeated(d: Draft):
    x = d.pick()
    first, second = (d.one("Tanh", "LeakyRelu<alpha=0.5>", "LeakyRelu<alpha=0.25>", "Elu") for _ in range(2))
    return f"a = {first}({x}) b = {second}({x}) y = {d.one('Add', 'Mul')}(a, b)"


def reduction(d: Draft):
    x = d.pick()
    axes = [
        axis - x.rank * d.one(0, 1)
        for axis in d.dice.sample(range(x.rank), d.dice.randint(1, min(x.rank, 2)))
    ]
    return f"y = {d.over('Reduce' + d.one(*_REDUCTIONS), x, axes, f'keepdims={d.one(0, 1, 1)}')}"


def along_an_axis(d: Draft):
    x = d.pick()
    if d.one(0, 0, 1):
        return f"y = CumSum<reverse={d.one(0, 1)}, exclusive={d.one(0, 1)}>({x}, {d.c(d.axis(x))})"
    op = d.one("Softmax", "Softmax", "LogSoftmax", "Hardmax", "LpNormalization")
    return f"y = {op}<axis={d.axis(x)}>({x})"


def choose(d: Draft):
    x = d.pick()
    test = f"m = {d.one('Less', 'Greater', 'LessOrEqual')}({x}, {d.one(d.c(0.25), d.like(x))})"
    logic = d.one(
        "n = Identity(m)", "n = Not(m)", f"o = Less({x}, {d.c(-0.5)}) n = {d.one('Or', 'Xor', 'And')}(m, o)"
    )
    return f"{test} {logic} y = Where(n, {d.one(x, d.c(-1.0))}, {d.like(x)})"


def to_integers(d: Draft):
    x = d.pick()
    if d.one(0, 1):
        return f"y = {d.one('ArgMax', 'ArgMin')}<axis={d.axis(x)}, keepdims={d.one(0, 1)}>({x})"
    return f"a = Tanh({x}) b = Mul(a, {d.c(99.5)}) y = Cast<to={d.one(6, 7)}>(b)"


def integer_casts(d: Draft):
    x, names = d.pick(range(6), "iu"), ["a", "b", "y"][d.one(0, 1, 2) :]
    return " ".join(
        f"{new} = Cast<to={_code(d.one(*_INTEGERS, x.dtype))}>({old})"
        for old, new in zip([x, *names], names, strict=False)
    )


def integer_arithmetic(d: Draft):
    x = d.pick(range(6), "iu")
    op = d.one("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "BitwiseAnd", "BitwiseXor")
    other = d.c(d.one(2, 3, 7, 100), x.dtype)
    return f"y = {op}({x}, {other if op in ('Div', 'Mod') else d.one(other, d.like(x))})"


def to_floats(d: Draft):
    x = d.pick(range(6), "iu")
    return f"a = Mod({x}, {d.c(97, x.dtype)}) b = Cast<to=1>(a) y = Mul(b, {d.c(0.02)})"


def float_casts(d: Draft):
    x = d.pick()
    middle = d.one("b = Identity(a)", "b = Neg(a)", "b = Mul(a, a)")
    return f"a = Cast<to={d.one(1, 11, 11)}>({x}) {middle} y = {d.one('Cast<to=1>(b)', f'CastLike(b, {x})')}"


MOTIFS = (
    unary, binary, with_constant, neutral, clip, constants_only, repeated, reduction, along_an_axis, choose,
    to_integers, integer_casts, integer_arithmetic, to_floats, float_casts,
)  # fmt: skip
