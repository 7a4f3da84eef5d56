"""What the decompositions share.

A decomposition takes the arguments of its operator. It returns NotImplemented to leave a form to the
exporter, and raises NotImplementedError, with the reason, for one that cannot be built. A size may be
symbolic, and a Python branch on one narrows the sizes that the engine accepts.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from trtbuild.ops import OWN_DOMAIN

Tensor: TypeAlias = Any
Size: TypeAlias = Any  # an int, or a symbolic one
Table: TypeAlias = dict[Any, Callable[..., Any]]
aten = torch.ops.aten


def table(functions: Mapping[str, Callable[..., Any]]) -> Table:
    """Keys list operators: `name`, `name.overload`, `prims::name`. Any that PyTorch lacks is skipped."""
    found = {}
    for names, function in functions.items():
        for spelt in names.split():
            space, _, name = spelt.rpartition("::")
            name, _, overload = name.partition(".")
            packet = getattr(getattr(torch.ops, space or "aten"), name, None)
            if (op := getattr(packet, overload or "default", None)) is not None:
                found[op] = function
    return found


def onnx(
    op: str, *inputs: Tensor, shape: Sequence[Size] | None = None, dtype: Any = None, **attrs: Any
) -> Tensor:
    """One ONNX node, whose result is like its first input unless `shape` or `dtype` says otherwise."""
    return torch.onnx.ops.symbolic(
        op,
        inputs,
        attrs,
        dtype=dtype or inputs[0].dtype,
        shape=inputs[0].shape if shape is None else shape,
        version=1 if "::" in op else None,
    )


def own(op: str, *inputs: Tensor, **settings: Any) -> Tensor:
    return onnx(f"{OWN_DOMAIN}::{op}", *inputs, **settings)


def places(count: Size, like: Tensor, dim: int = -1) -> Tensor:
    """0 to `count`, laid along an axis of `like`."""
    return trailing(torch.arange(count), like.ndim - 1 - dim % like.ndim)


def trailing(x: Tensor, count: int) -> Tensor:
    return x[(..., *[None] * count)] if count else x


def number(value: Size, dtype: Any = torch.float32) -> Tensor:
    return torch.scalar_tensor(value, dtype=dtype)


def extreme(dtype: Any, *, greatest: bool) -> float:
    if dtype.is_floating_point:
        return math.inf if greatest else -math.inf
    return int(torch.iinfo(dtype).max if greatest else torch.iinfo(dtype).min)


def are_fixed(*sizes: Size) -> bool:
    return all(isinstance(size, int) for size in sizes)


def as_vector_if_scalar(function: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch lets an operator work along axis 0 of a scalar, and gives scalars."""

    def lifted(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.ndim:
            return function(x, *args, **kwargs)
        result = function(x[None], *args, **kwargs)
        return tuple(each.reshape(()) for each in result) if isinstance(result, tuple) else result.reshape(())

    return lifted
