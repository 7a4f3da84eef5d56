"""Arithmetic on complex numbers, each held as two real tensors."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results
from trtbuild.rewrite.terms import BOOL, Term
from trtbuild.sources.tf.handlers.arithmetic import angle
from trtbuild.sources.tf.handlers.call import COMPLEX_FORMULAS, Call, formula

complex_formula = partial(formula, table=COMPLEX_FORMULAS)


class Complex(NamedTuple):
    real: Term
    imaginary: Term

    def each(self, function: Callable[[Term], Term]) -> "Complex":
        return Complex(function(self.real), function(self.imaginary))


def parts(call: Call, index: int = 0) -> Complex:
    return Complex(call.input(index), call.input(call.facts.imaginary[index]))


def _conjugate(z: Complex) -> Complex:
    return Complex(z.real, -z.imaginary)


def _times(z: Complex, w: Complex, product: Callable[[Term, Term], Term] = Term.__mul__) -> Complex:
    return Complex(
        product(z.real, w.real) - product(z.imaginary, w.imaginary),
        product(z.real, w.imaginary) + product(z.imaginary, w.real),
    )


def _power(z: Complex) -> Term:
    return z.real * z.real + z.imaginary * z.imaginary


def _magnitude(z: Complex) -> Term:
    return _power(z).op("Sqrt")


def _phase(z: Complex) -> Term:
    return angle(z.imaginary, z.real)


def _over(z: Complex, divisor: Term) -> Complex:
    return z.each(lambda part: part / divisor)


def _quotient(z: Complex, w: Complex) -> Complex:
    return _over(_times(z, _conjugate(w)), _power(w))


def _unless_zero(test: Complex, z: Complex) -> Complex:
    counts = ~(test.real.equals(0) & test.imaginary.equals(0))
    return z.each(lambda part: part.where(counts, 0))


def _polar(radius: Term, phase: Term) -> Complex:
    return Complex(radius * phase.op("Cos"), radius * phase.op("Sin"))


def _exp(z: Complex) -> Complex:
    return _polar(z.real.op("Exp"), z.imaginary)


def _log(z: Complex) -> Complex:
    return Complex(_magnitude(z).op("Log"), _phase(z))


def _raised(z: Complex, w: Complex) -> Complex:
    result = _unless_zero(z, _exp(_times(w, _log(z))))
    return Complex(result.real.where(~_power(w).equals(0), 1), result.imaginary)


def _equal(z: Complex, w: Complex) -> Term:
    return z.real.equals(w.real) & z.imaginary.equals(w.imaginary)


def _like(x: Term, value: int) -> Term:
    return x.like(value).op("Expand", x.shape())


_DEFINITIONS: dict[str, Callable[..., Results]] = {
    "Real": lambda z: z.real,
    "Imag": lambda z: z.imaginary,
    "Conj": _conjugate,
    "ComplexAbs": _magnitude,
    "Angle": _phase,
    "Mul": _times,
    "MulNoNan": lambda z, w: _unless_zero(w, _times(z, w)),
    "Square": lambda z: _times(z, z),
    "Div": _quotient,
    "RealDiv": _quotient,
    "DivNoNan": lambda z, w: _unless_zero(w, _quotient(z, w)),
    "Reciprocal": lambda z: _over(_conjugate(z), _power(z)),
    "Inv": lambda z: _over(_conjugate(z), _power(z)),
    "Sign": lambda z: _unless_zero(z, _over(z, _magnitude(z))),
    "Exp": _exp,
    "Log": _log,
    "Pow": _raised,
    "Sqrt": lambda z: _polar(_magnitude(z).op("Sqrt"), _phase(z) / 2),
    "Rsqrt": lambda z: _polar(1 / _magnitude(z).op("Sqrt"), _phase(z) / -2),
    "Sin": lambda z: (z.real.op("Sin") * z.imaginary.op("Cosh"), z.real.op("Cos") * z.imaginary.op("Sinh")),
    "Cos": lambda z: (z.real.op("Cos") * z.imaginary.op("Cosh"), -z.real.op("Sin") * z.imaginary.op("Sinh")),
    "OnesLike": lambda z: (_like(z.real, 1), _like(z.real, 0)),
    "Equal": _equal,
    "NotEqual": lambda z, w: ~_equal(z, w),
}


@complex_formula(" ".join(_DEFINITIONS))
def by_definition(call: Call) -> Results:
    return _DEFINITIONS[call.op](*(parts(call, index) for index in call.facts.imaginary))


@complex_formula("Complex")
def from_parts(call: Call) -> Results:
    real, imaginary = call.operands(2)
    first, second = call.facts.shapes
    if first == second and first is not None and None not in first:
        return real, imaginary
    return real.op("Expand", imaginary.shape()), imaginary.op("Expand", real.shape())


@complex_formula("Cast")
def cast(call: Call) -> Results:
    real = call.input().to(call.result_dtype)
    if len(call.facts.result_dtypes) == 1:
        return real | parts(call).imaginary.to(BOOL) if real.dtype == BOOL else real
    return real, parts(call).imaginary.to(real.dtype) if call.facts.imaginary else _like(real, 0)


@complex_formula("ConjugateTranspose")
def conjugate_transpose(call: Call) -> Results:
    order = call.constant(1).tolist()
    return _conjugate(parts(call)).each(lambda part: part.transpose(*order))


@complex_formula("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def matrix_product(call: Call) -> Results:
    def operand(index: int, transposed: str, adjoint: str) -> Complex:
        z = _conjugate(parts(call, index)) if call.attrs.get(adjoint) else parts(call, index)
        if not call.attrs.get(transposed) and not call.attrs.get(adjoint):
            return z
        rank = call.rank(index)
        return z.each(lambda part: part.transpose(*range(rank - 2), rank - 1, rank - 2))

    left, right = operand(0, "transpose_a", "adj_x"), operand(1, "transpose_b", "adj_y")
    return _times(left, right, lambda a, b: a.op("MatMul", b))


@complex_formula("Einsum")
def einsum(call: Call) -> Results:
    equation = call.attrs["equation"]
    if len(call.facts.imaginary) == 1:
        return parts(call).each(lambda part: part.op("Einsum", equation=equation))
    if len(call.facts.imaginary) > 2:
        raise DeclinedError("it has more than two complex operands")
    return _times(parts(call, 0), parts(call, 1), lambda a, b: a.op("Einsum", b, equation=equation))
