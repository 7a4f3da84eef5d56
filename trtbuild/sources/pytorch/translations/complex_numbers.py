"""Complex arithmetic by parts. The exporter holds a complex tensor as pairs of reals on a last axis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from trtbuild.sources.pytorch.translations.kit import Table, Tensor, aten, table

Parts = tuple[Tensor, Tensor]
# Each of these does to the real parts of its operands what it does to the imaginary ones.
_LINEAR = """
    _to_copy _unsafe_index.Tensor _unsafe_view as_strided avg_pool1d avg_pool2d broadcast_to cat chunk
    concat concatenate contiguous cumsum detach diagonal diagonal_copy expand flatten.using_ints flip gather
    index.Tensor index_select lift_fresh_copy mT mean mean.dim narrow neg new_zeros permute
    prims::broadcast_in_dim prims::convert_element_type prims::reshape prims::squeeze prims::sum
    prims::transpose reflection_pad1d reflection_pad2d repeat replication_pad1d replication_pad2d reshape
    resolve_conj resolve_neg roll select.int slice.Tensor split.Tensor split_with_sizes squeeze squeeze.dim
    squeeze.dims stack sum sum.dim_IntList t tile transpose.int tril triu unbind.int unflatten.int unfold
    unsqueeze view view_copy zeros zeros_like
"""
# So do these, once the operands at these places are complex.
_LINEAR_IN = {
    "add.Tensor add.Scalar sub.Tensor sub.Scalar prims::add prims::sub copy select_scatter slice_scatter": (
        0,
        1,
    ),
    "where.self where.ScalarOther where.ScalarSelf prims::where": (1, 2),
    "constant_pad_nd index_put masked_fill.Scalar masked_fill.Tensor": (0, 2),
    "pad scatter.src scatter_add": (0, 3),
    "full full_like fill.Scalar": (1,),
    "new_full": (2,),
    "scalar_tensor": (0,),
}
_PRODUCTS = "mul.Tensor mul.Scalar multiply.Tensor prims::mul matmul mm bmm mv dot"


def is_complex(value: Any) -> bool:
    if isinstance(value, torch.dtype):
        return bool(value.is_complex)
    return isinstance(value, complex) or (torch.is_tensor(value) and value.is_complex())


def _parts(x: Any) -> Parts:
    if not torch.is_tensor(x):
        return (x.real, x.imag) if isinstance(x, complex) else (x, 0)
    if not x.is_complex():
        return x, torch.zeros_like(x)
    pairs = torch.view_as_real(x)
    return pairs.select(-1, 0), pairs.select(-1, 1)


def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
    if not real.is_floating_point():
        real, imaginary = real.float(), imaginary.float()
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary.to(real.dtype)), -1))


def _by_parts(op: Any, operands: tuple[int, ...], *args: Any, **kwargs: Any) -> Any:
    if isinstance(kwargs.get("alpha"), complex):
        return op(args[0], args[1] * kwargs["alpha"])

    def split(value: Any, is_operand: bool, side: int) -> Any:
        if isinstance(value, torch.dtype):
            return value.to_real()
        if isinstance(value, list | tuple):
            return [split(each, is_operand, side) for each in value]
        is_value = torch.is_tensor(value) or (operands and isinstance(value, int | float))
        return _parts(value)[side] if is_complex(value) or (is_operand and is_value) else value

    def half(side: int) -> Any:
        positional = [split(each, place in (operands or (0,)), side) for place, each in enumerate(args)]
        return op(*positional, **{name: split(each, False, side) for name, each in kwargs.items()})

    wanted = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.dtype)]
    if wanted and not wanted[0].is_complex:
        return half(0) | half(1) if wanted[0] == torch.bool else half(0)
    return pytree.tree_map(_joined, half(0), half(1))


def _product(op: Callable[..., Tensor], x: Any, y: Any) -> Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    if not is_complex(y):
        return _joined(op(a, y), op(b, y))
    if not is_complex(x):
        return _joined(op(x, c), op(x, d))
    return _joined(op(a, c) - op(b, d), op(a, d) + op(b, c))


def einsum(equation: str, tensors: list[Tensor], **how: Any) -> Tensor:
    """It is linear in each operand, so they are split one after another."""
    place = next((i for i, each in enumerate(tensors) if each.is_complex()), None)
    if place is None:
        return aten.einsum(equation, tensors, **how)
    first, second = (
        einsum(equation, [*tensors[:place], x, *tensors[place + 1 :]], **how) for x in _parts(tensors[place])
    )
    if not first.is_complex():
        return _joined(first, second)
    (a, b), (c, d) = _parts(first), _parts(second)
    return _joined(a - d, b + c)


def linear(x: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    return x @ weight.mT if bias is None else x @ weight.mT + bias


def convolution(op: Any, x: Tensor, weight: Tensor, bias: Tensor = None, *rest: Any) -> Tensor:
    result = _product(lambda a, b: op(a, b, None, *rest), x, weight)
    return result if bias is None else result + bias[(..., *[None] * (weight.ndim - 2))]


def magnitude(x: Tensor) -> Tensor:
    a, b = _parts(x)
    return (a * a + b * b).sqrt()


def conjugate(x: Tensor) -> Tensor:
    a, b = _parts(x)
    return _joined(a, -b)


def reciprocal(x: Tensor) -> Tensor:
    a, b = _parts(x)
    return _joined(a / (a * a + b * b), -b / (a * a + b * b))


def divide(x: Tensor, y: Any) -> Tensor:
    if is_complex(y):
        return x * (reciprocal(y) if torch.is_tensor(y) else 1 / y)
    return _joined(*(part / y for part in _parts(x)))


def angle(x: Tensor) -> Tensor:
    return torch.atan2(*_parts(x)[::-1])


def _polar(length: Tensor, turn: Tensor) -> Tensor:
    return _joined(length * turn.cos(), length * turn.sin())


def exp(x: Tensor) -> Tensor:
    a, b = _parts(x)
    return _polar(a.exp(), b)


def power(x: Tensor, exponent: Any) -> Tensor:
    if isinstance(exponent, int | float) and exponent in (1, 2, 3):
        return x if exponent == 1 else _product(torch.mul, x, power(x, exponent - 1))
    if not is_complex(exponent):
        return _polar(magnitude(x) ** exponent, angle(x) * exponent)
    return exp(log(x) * exponent)


def log(x: Tensor) -> Tensor:
    return _joined(magnitude(x).log(), angle(x))


def sine(x: Tensor) -> Tensor:
    a, b = _parts(x)
    return _joined(a.sin() * b.cosh(), a.cos() * b.sinh())


def cosine(x: Tensor) -> Tensor:
    a, b = _parts(x)
    return _joined(a.cos() * b.cosh(), -a.sin() * b.sinh())


def sign(x: Tensor) -> Tensor:
    length = magnitude(x)
    return divide(x, length.masked_fill(length == 0, 1))


def equal(x: Tensor, y: Any) -> Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    return (a == c) & (b == d)


def _ones(op: Any, *args: Any, **kwargs: Any) -> Tensor:
    real = op(
        *pytree.tree_map_only(torch.Tensor, lambda x: _parts(x)[0], args), **kwargs | _real_type(kwargs)
    )
    return _joined(*_parts(real)) if kwargs.get("dtype") is None or kwargs["dtype"].is_complex else real


def _real_type(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {"dtype": kwargs["dtype"].to_real()} if kwargs.get("dtype") else {}


def _for_each(names: str, function: Callable[..., Any], *settings: Any) -> Table:
    return {op: partial(function, op, *settings) for op in table({names: function})}


DECOMPOSITIONS = {
    **_for_each(_LINEAR, _by_parts, ()),
    **{
        op: f for names, places in _LINEAR_IN.items() for op, f in _for_each(names, _by_parts, places).items()
    },
    **_for_each(_PRODUCTS, _product),
    **_for_each("conv1d conv2d conv3d convolution", convolution),
    **_for_each("ones ones_like new_ones", _ones),
    **table(
        {
            "abs prims::abs": magnitude,
            "alias": torch.clone,
            "angle": angle,
            "_conj conj _conj_physical conj_physical prims::conj prims::conj_physical": conjugate,
            "mH": lambda x: conjugate(x).mT,
            "real prims::real": lambda x: _parts(x)[0],
            "imag prims::imag": lambda x: _parts(x)[1],
            "div.Tensor div.Scalar true_divide.Tensor prims::div": divide,
            "reciprocal": reciprocal,
            "exp prims::exp": exp,
            "log prims::log": log,
            "sin prims::sin": sine,
            "cos prims::cos": cosine,
            "sqrt prims::sqrt": partial(power, exponent=0.5),
            "pow.Tensor_Scalar pow.Tensor_Tensor": power,
            "sgn": sign,
            "eq.Tensor eq.Scalar": equal,
            "ne.Tensor ne.Scalar": lambda x, y: ~equal(x, y),
            "isnan": lambda x: ~equal(x, x),
            "einsum": einsum,
            "linear": linear,
            "linalg_vector_norm": lambda x, *rest, **how: aten.linalg_vector_norm(magnitude(x), *rest, **how),
        }
    ),
}
