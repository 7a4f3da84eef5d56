"""Mend nodes whose inputs have types that ONNX does not allow together."""

import functools
from collections import defaultdict

import numpy as np
import onnx

from trtbuild.graph import Constant, DType, Node, Tensor
from trtbuild.passes.context import Context

_INT64 = np.dtype(np.int64)
_REQUIRED: dict[str, DType] = {
    "tensor(int64)": _INT64,
    "tensor(float)": np.dtype(np.float32),
    "tensor(bool)": np.dtype(np.bool_),
}


def mixed_types(context: Context) -> None:
    """Cast inputs that must share a type to the widest of theirs, and an input that can have only one type
    (sizes, axes, scales, conditions) to that. A constant follows the other inputs instead, where it loses
    nothing that they could hold.
    """
    for node in context.nodes():
        if node.domain:
            continue
        formal = _formal_types(node.op, context.model.opset)
        groups: defaultdict[str, list[int]] = defaultdict(list)
        for index, tensor in enumerate(node.inputs):
            if formal and tensor.name and (name := formal[min(index, len(formal) - 1)]):
                groups[name].append(index)
        for name, indices in groups.items():
            if len(indices) > 1 or name in _REQUIRED:
                _unify(context, node, indices, _REQUIRED.get(name))


@functools.cache
def _formal_types(op: str, opset: int) -> list[str]:
    """Each input's only type or else its type variable; nothing where its values may differ in type."""
    if not onnx.defs.has(op, opset):
        return []
    schema = onnx.defs.get_schema(op, opset)
    only = {
        c.type_param_str: c.allowed_type_strs[0]
        for c in schema.type_constraints
        if len(c.allowed_type_strs) == 1
    }
    return [
        only.get(entry.type_str, entry.type_str) if entry.is_homogeneous else "" for entry in schema.inputs
    ]


def _unify(context: Context, node: Node, indices: list[int], required: DType | None) -> None:
    typed = {i: dtype for i in indices if (dtype := context.shapes.dtype(node.inputs[i])) is not None}
    found = set(typed.values())
    if len(found | ({required} if required else set())) < 2 or any(
        dtype.kind not in "biuf" for dtype in found
    ):
        return
    if required and not all(
        _converts(context, node.inputs[i], dtype, required) for i, dtype in typed.items()
    ):
        return
    common = required or _common_type([(node.inputs[index], dtype) for index, dtype in typed.items()])
    build = context.edit(node)
    for index, dtype in typed.items():
        if dtype != common:
            tensor = node.inputs[index]
            is_constant = isinstance(tensor, Constant)
            node.inputs[index] = (
                build.const(tensor.values, common) if is_constant else build.cast(tensor, common)
            )
    given = " and ".join(sorted(dtype.name for dtype in found))
    context.changed(node, f"ONNX does not allow {given} here; the inputs are now {common}", correction=True)


def _converts(context: Context, tensor: Tensor, dtype: DType, required: DType) -> bool:
    if dtype.kind != "f" or required.kind == "f":
        return dtype.kind != "b" or dtype == required
    return required == _INT64 and None not in (context.shapes.whole_numbers(tensor) or [None])


def _common_type(inputs: list[tuple[Tensor, DType]]) -> DType:
    computed = [dtype for tensor, dtype in inputs if not isinstance(tensor, Constant)]
    if computed:
        candidate = _widest(computed)
        if all(_fits(tensor, candidate) for tensor, _ in inputs if isinstance(tensor, Constant)):
            return candidate
    return _widest([dtype for _, dtype in inputs])


def _widest(dtypes: list[DType]) -> DType:
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    widest: DType = np.result_type(*(floats or dtypes))
    return widest if floats or widest.kind != "f" else _INT64


def _fits(constant: Constant, dtype: DType) -> bool:
    with np.errstate(all="ignore"):
        cast = constant.values.astype(dtype)
    if dtype.kind == "f":
        return bool(np.allclose(cast, constant.values, rtol=1e-6, atol=0, equal_nan=True))
    return constant.dtype.kind != "f" and dtype.kind != "b" and np.array_equal(cast, constant.values)
