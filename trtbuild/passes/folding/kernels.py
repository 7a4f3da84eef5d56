"""The operators that exporters leave on constants, in numpy. Those that can grow check their size first."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtbuild.graph import Array, Node, numpy_type


@dataclass(frozen=True)
class Call:
    node: Node
    inputs: Sequence[Array | None]
    room: int  # the most elements that a result may have

    def __getitem__(self, index: int) -> Array:
        if (value := self.inputs[index]) is None:
            raise ValueError("a required input is absent")
        return value

    @property
    def given(self) -> list[Array]:
        return [value for value in self.inputs if value is not None]

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attrs.get(name, default)

    def ints(self, index: int, attribute: str = "") -> list[int] | None:
        """A list of integers that is an input, or in older opsets an attribute."""
        if index < len(self.inputs) and self.inputs[index] is not None:
            return [int(value) for value in self[index].flat]
        return None if self.attr(attribute) is None else list(self.attr(attribute))

    def allow(self, shape: Sequence[int]) -> None:
        if math.prod(shape) > self.room:
            raise MemoryError


Kernel = Callable[[Call], Any]


def _one_type(values: Sequence[Array]) -> Sequence[Array]:
    if len({value.dtype for value in values}) != 1:
        raise ValueError("the inputs differ in type")
    return values


def _elementwise(function: Callable[..., Any]) -> Kernel:
    def kernel(call: Call) -> Any:
        call.allow(np.broadcast_shapes(*(value.shape for value in call.given)))
        return functools.reduce(function, _one_type(call.given))

    return kernel


def _unary(function: Callable[[Array], Any]) -> Kernel:
    return lambda call: np.asarray(function(call[0])).astype(call[0].dtype, copy=False)


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ZeroDivisionError
    return (a - np.fmod(a, b)) // b  # ONNX truncates, where numpy rounds down


def _mod(call: Call) -> Any:
    if not call[1].all():
        raise ZeroDivisionError
    return _elementwise(np.fmod if call.attr("fmod") else np.mod)(call)


def _pow(call: Call) -> Any:
    call.allow(np.broadcast_shapes(call[0].shape, call[1].shape))
    return np.asarray(np.power(call[0], call[1])).astype(call[0].dtype)


def _where(call: Call) -> Any:
    call.allow(np.broadcast_shapes(*(value.shape for value in call.given)))
    return np.where(call[0], *_one_type(call.given[1:]))


def _cast(call: Call) -> Any:
    x, to = call[0], numpy_type(call.attr("to"))
    if to.isbuiltin != 1 or to.kind not in "biuf":
        raise ValueError("numpy does not saturate as the narrow types do")
    call.allow(x.shape)
    if x.dtype.kind == "f" and to.kind in "iu" and x.size:
        limits = np.iinfo(to)
        if not limits.min - 1 < float(x.min()) <= float(x.max()) < limits.max + 1:
            raise ValueError("the result is undefined")
    return x.astype(to)


def _reshape(call: Call) -> Any:
    sizes = call.ints(1) or []
    if not call.attr("allowzero"):
        sizes = [size or call[0].shape[axis] for axis, size in enumerate(sizes)]
    return call[0].reshape(sizes)


def _flatten(call: Call) -> Any:
    shape, axis = call[0].shape, call.attr("axis", 1)
    return call[0].reshape(math.prod(shape[:axis]), math.prod(shape[axis:]))


def _squeeze(call: Call) -> Any:
    axes = call.ints(1, "axes")
    return np.squeeze(call[0], tuple(axes) if axes else None)


def _concat(call: Call) -> Any:
    call.allow([sum(value.size for value in call.given)])
    return np.concatenate(_one_type(call.given), call.attr("axis"))


def _gather(call: Call) -> Any:
    data, axis = call[0], call.attr("axis", 0)
    if call[1].dtype.kind not in "iu":
        raise ValueError("the indices are not integers")
    call.allow([data.size // max(data.shape[axis], 1), call[1].size])
    return np.take(data, call[1], axis)


def _slice(call: Call) -> Any:
    starts, ends = call.ints(1, "starts") or [], call.ints(2, "ends") or []
    axes, steps = call.ints(3, "axes") or range(len(starts)), call.ints(4) or [1] * len(starts)
    index = [slice(None)] * call[0].ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and end >= np.iinfo(np.int32).max:
            raise ValueError("runtimes disagree on this end")
        # Going backwards, ONNX clamps a start before the axis to its first element; numpy takes nothing.
        index[axis] = slice(max(start, -call[0].shape[axis]), end, step)
    return call[0][tuple(index)]


def _split(call: Call) -> Any:
    axis, parts = call.attr("axis", 0), len(call.node.outputs)
    sizes = call.ints(1, "split") or [-(-call[0].shape[axis] // parts)] * parts
    return np.split(call[0], np.cumsum(sizes[:-1], dtype=np.int64), axis)


def _expand(call: Call) -> Any:
    shape = np.broadcast_shapes(call[0].shape, tuple(call.ints(1) or ()))
    call.allow(shape)
    return np.broadcast_to(call[0], shape)


def _tile(call: Call) -> Any:
    repeats = call.ints(1) or []
    call.allow([size * repeat for size, repeat in zip(call[0].shape, repeats, strict=True)])
    return np.tile(call[0], repeats)


def fill_value(node: Node) -> Array:
    """The scalar with which a ConstantOfShape fills its output."""
    value = node.attrs.get("value", np.zeros((), np.float32))
    return np.asarray(getattr(value, "values", value)).reshape(())


def _constant_of_shape(call: Call) -> Any:
    shape = call.ints(0) or []
    call.allow(shape)
    return np.full(shape, fill_value(call.node))


def _range(call: Call) -> Any:
    start, limit, delta = (value.item() for value in _one_type(call.given))
    count = max(int(-((start - limit) // delta)), 0)
    if call[0].dtype.kind == "f" and not all(float(value).is_integer() for value in (start, delta)):
        count = max(math.ceil((limit - start) / delta), 0)
        call.allow([count])
        steps = np.full(count, delta, call[0].dtype)
        steps[:1] = start
        return np.cumsum(steps, dtype=steps.dtype)  # the standard defines it by repeated addition
    call.allow([count])
    return (start + delta * np.arange(count)).astype(call[0].dtype)


def _nonzero(call: Call) -> Any:
    call.allow([call[0].ndim, int(np.count_nonzero(call[0]))])
    return np.array(np.nonzero(call[0]), np.int64)


def _reduction(function: Callable[..., Any]) -> Kernel:
    def kernel(call: Call) -> Any:
        axes = call.ints(1, "axes")
        if not axes and call.attr("noop_with_empty_axes"):
            return call[0]
        result = function(call[0], tuple(axes) if axes else None, keepdims=bool(call.attr("keepdims", 1)))
        return np.asarray(result).astype(call[0].dtype)

    return kernel


_BINARY: dict[str, Callable[..., Any]] = {
    "Add": np.add, "And": np.logical_and, "Div": _divide, "Equal": np.equal, "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal, "Less": np.less, "LessOrEqual": np.less_equal, "Max": np.maximum,
    "Min": np.minimum, "Mul": np.multiply, "Or": np.logical_or, "Sub": np.subtract, "Sum": np.add,
    "Xor": np.logical_xor,
}  # fmt: skip
_UNARY: dict[str, Callable[[Array], Any]] = {
    "Abs": np.abs, "Ceil": np.ceil, "Cos": np.cos, "Exp": np.exp, "Floor": np.floor, "Identity": np.asarray,
    "Log": np.log, "Neg": np.negative, "Not": np.logical_not, "Reciprocal": np.reciprocal, "Round": np.rint,
    "Relu": lambda x: np.maximum(x, 0), "Sign": np.sign, "Sin": np.sin, "Sqrt": np.sqrt, "Tanh": np.tanh,
}  # fmt: skip
KERNELS: dict[str, Kernel] = {
    **{op: _elementwise(function) for op, function in _BINARY.items()},
    **{op: _unary(function) for op, function in _UNARY.items()},
    "Cast": _cast,
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Mod": _mod,
    "NonZero": _nonzero,
    "Pow": _pow,
    "Range": _range,
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Reshape": _reshape,
    "Shape": lambda call: np.array(call[0].shape[call.attr("start", 0) : call.attr("end")], np.int64),
    "Size": lambda call: np.array(call[0].size, np.int64),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda call: np.transpose(call[0], call.attr("perm")),
    "Unsqueeze": lambda call: np.expand_dims(call[0], tuple(call.ints(1, "axes") or ())),
    "Where": _where,
}
