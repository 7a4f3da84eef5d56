import math
from collections.abc import Iterator
from dataclasses import dataclass

from trtbuild.graph import Node, Tensor
from trtbuild.passes.fusing.matching import is_about, next_node, other_input, scalar
from trtbuild.passes.fusing.operators import Formula, replace_formulas
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import made_by

_SLOPE = math.sqrt(2 / math.pi)
# By its function: the name of the form, and the factor of each power of x in that function's argument.
_FORMS = {"Erf": ("none", {1: math.sqrt(0.5)}), "Tanh": ("tanh", {1: _SLOPE, 3: 0.044715 * _SLOPE})}
_DEEPEST = 6


@dataclass(frozen=True)
class _Polynomial:
    factors: dict[int, float]

    def __add__(self, other: "_Polynomial") -> "_Polynomial":
        powers = self.factors.keys() | other.factors.keys()
        return _Polynomial({n: self.factors.get(n, 0) + other.factors.get(n, 0) for n in powers})

    def __mul__(self, other: "_Polynomial") -> "_Polynomial":
        terms = (
            _Polynomial({m + n: a * b}) for m, a in self.factors.items() for n, b in other.factors.items()
        )
        return sum(terms, _Polynomial({}))

    def is_about(self, wanted: dict[int, float]) -> bool:
        return self.factors.keys() == wanted.keys() and all(
            is_about(self.factors[n], wanted[n]) for n in wanted
        )


def fuse_gelu(context: Context) -> None:
    """Make Gelu of x * (1 + erf(x / sqrt 2)) / 2 and of its form with tanh, however the products are grouped.
    The cube in the latter would otherwise overflow FP16, and be kept in FP32."""
    if context.count(*_FORMS):
        replace_formulas(context, _gelus)


def _gelus(context: Context) -> Iterator[Formula]:
    for curve in context.nodes(*_FORMS):
        form, argument = _FORMS[curve.op]
        lift = next_node(context, curve.outputs[0], "Add")
        if lift is None or scalar(other_input(lift, curve.outputs[0])) != 1:
            continue
        for x in _ancestors(curve.inputs[0]):
            inner = _in_terms_of(x, curve.inputs[0])
            if inner and inner.is_about(argument) and (last := _times_half_of(context, x, lift)):
                yield Formula("Gelu", x, last, (), {"approximate": form})
                break


def _ancestors(tensor: Tensor) -> list[Tensor]:
    found: list[Tensor] = []
    level = [tensor]
    for _ in range(_DEEPEST):
        makers = filter(None, (made_by(each, "Add", "Div", "Mul", "Pow") for each in level))
        level = [x for x in dict.fromkeys(x for node in makers for x in node.inputs) if scalar(x) is None]
        found += level
    return list(dict.fromkeys(found))


def _in_terms_of(x: Tensor, tensor: Tensor, depth: int = _DEEPEST) -> _Polynomial | None:
    if tensor is x:
        return _Polynomial({1: 1.0})
    if (value := scalar(tensor)) is not None:
        return _Polynomial({0: value})
    if not depth or not (node := made_by(tensor, "Add", "Div", "Mul", "Pow")):
        return None
    first, second = (_in_terms_of(x, each, depth - 1) for each in node.inputs)
    if first is None or second is None:
        return None
    if node.op in ("Add", "Mul"):
        return first + second if node.op == "Add" else first * second
    value = scalar(node.inputs[1])
    if node.op == "Div":
        return first * _Polynomial({0: 1 / value}) if value else None
    return first * first * first if value == 3 else first * first if value == 2 else None


def _times_half_of(context: Context, x: Tensor, last: Node) -> Node | None:
    product = _Polynomial({0: 1.0})
    while (step := next_node(context, last.outputs[0], "Mul", "Div")) is not None:
        other = other_input(step, last.outputs[0])
        if step.op == "Div":
            factor = _Polynomial({0: 1 / value}) if (value := scalar(step.inputs[1])) else None
        else:
            factor = _in_terms_of(x, other)
        if factor is None:
            return None
        product, last = product * factor, step
        if product.is_about({1: 0.5}):
            return last
    return None
