"""Mend nodes whose inputs have types that ONNX does not allow together."""

import functools
from collections import defaultdict

import numpy as np

from trtbuild.graph import Array, Constant, DType, Node, Tensor, opset
from trtbuild.ops import operator, schema_of
from trtbuild.rewrite.context import Context
from trtbuild.shapes import Analysis
from trtbuild.shapes.editing import infer_while_editing

_INT64 = np.dtype(np.int64)
_REQUIRED: dict[str, DType] = {
    "tensor(int64)": _INT64,
    "tensor(float)": np.dtype(np.float32),
    "tensor(bool)": np.dtype(np.bool_),
}
_INTEGER_CLIP_SINCE = 12


def mixed_types(context: Context) -> None:
    """Cast inputs that must share a type to the widest of theirs, and an input that can have only one type
    (sizes, axes, scales, conditions) to that. A constant follows the other inputs instead, where neither
    it nor anything computed from it can lose by that.
    """
    if any(_clashes(context, context.shapes, node) for node in context.nodes()):
        mender = _Mender(context)
        infer_while_editing(context.model, context.profiles, mender.mend)
    elif context.model.opset < _INTEGER_CLIP_SINCE and (
        clips := [node for node in context.nodes("Clip") if _is_integer(context.shapes.dtype(node.inputs[0]))]
    ):
        context.changed(clips, f"Clip takes integers only from opset {_INTEGER_CLIP_SINCE}", correction=True)
        opset.raise_opset(context.model, _INTEGER_CLIP_SINCE)


def _is_integer(dtype: DType | None) -> bool:
    return dtype is not None and dtype.kind in "iu"


def _clashes(context: Context, analysis: Analysis, node: Node) -> list[tuple[dict[int, DType], DType | None]]:
    """Each group of inputs that disagree, by position, with the only type that they may have, if any."""
    formal = [] if node.domain else _formal_types(node.op, context.model.opset)
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for index, tensor in enumerate(node.inputs):
        if formal and tensor.name and (name := formal[min(index, len(formal) - 1)]):
            groups[name].append(index)
    clashes = []
    for name, indices in groups.items():
        required = _REQUIRED.get(name)
        if len(indices) == 1 and not required:
            continue
        typed = {i: dtype for i in indices if (dtype := analysis.dtype(node.inputs[i])) is not None}
        if len({*typed.values(), *filter(None, [required])}) < 2:
            continue
        if all(
            dtype.kind in "biuf" and (not required or _converts(analysis, node.inputs[i], dtype, required))
            for i, dtype in typed.items()
        ):
            clashes.append((typed, required))
    return clashes


@functools.cache
def _formal_types(op: str, opset: int) -> list[str]:
    """Each input's only type or else its type variable; nothing where its values may differ in type."""
    if (schema := schema_of(op, opset)) is None:
        return []
    only = {
        c.type_param_str: c.allowed_type_strs[0]
        for c in schema.type_constraints
        if len(c.allowed_type_strs) == 1
    }
    return [
        only.get(entry.type_str, entry.type_str) if entry.is_homogeneous else "" for entry in schema.inputs
    ]


class _Mender:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.growing: set[Node] = set()  # these, or nodes that keep their type after them, can overflow
        for node in reversed(list(context.nodes())):
            readers = (reader for made in node.outputs for reader in made.outputs)
            inner_output = node.owner is not context.model.graph and any(map(context.is_output, node.outputs))
            passes_on = not node.is_op("Cast") and (inner_output or not self.growing.isdisjoint(readers))
            if operator(node.op).grows or node.bodies or passes_on:
                self.growing.add(node)

    def mend(self, node: Node, analysis: Analysis) -> None:
        for typed, required in _clashes(self.context, analysis, node):
            common = required or self._common_type(node, typed)
            build = self.context.edit(node)
            for index, dtype in typed.items():
                if dtype != common:
                    tensor = node.inputs[index]
                    node.inputs[index] = (
                        build.const(_saturated(tensor, common))
                        if isinstance(tensor, Constant)
                        else build.cast(tensor, common)
                    )
            given = " and ".join(sorted({dtype.name for dtype in typed.values()}))
            reason = f"ONNX does not allow {given} here; the inputs are now {common}"
            self.context.changed(node, reason, correction=True)

    def _common_type(self, node: Node, typed: dict[int, DType]) -> DType:
        if node.is_op("Clip") and _is_integer(typed.get(0)) and _stays_integer(node):
            return typed[0]
        constants = [x for index in typed if isinstance(x := node.inputs[index], Constant)]
        if computed := [dtype for i, dtype in typed.items() if not isinstance(node.inputs[i], Constant)]:
            candidate = _widest(computed)
            is_roomy = candidate == _INT64 or (candidate.kind == "f" and candidate.itemsize >= 4)
            if (is_roomy or node not in self.growing) and all(_fits(each, candidate) for each in constants):
                return candidate
        return _widest(list(typed.values()))


def _stays_integer(clip: Node) -> bool:
    """A Clip has the type of what it clips, unless the file or a fractional bound says otherwise."""
    if (declared := clip.outputs[0].dtype) is not None:
        return _is_integer(declared)
    bounds = [x for x in clip.inputs[1:] if x.name]
    return all(isinstance(x, Constant) and bool((x.values == np.trunc(x.values)).all()) for x in bounds)


def _saturated(constant: Constant, dtype: DType) -> Array:
    """A bound such as infinity means "none", which for integers is the end of their range."""
    values = constant.values
    if values.dtype.kind != "f" or not _is_integer(dtype):
        return np.asarray(values.astype(dtype))
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    fitted = [int(min(max(value, low), high)) for value in np.nan_to_num(values).ravel().tolist()]
    return np.array(fitted, dtype).reshape(values.shape)


def _converts(analysis: Analysis, tensor: Tensor, dtype: DType, required: DType) -> bool:
    if dtype.kind != "f" or required.kind == "f":
        return dtype.kind != "b" or dtype == required
    return required == _INT64 and None not in (analysis.whole_numbers(tensor) or [None])


def _widest(dtypes: list[DType]) -> DType:
    """A float that meets integers is float32 at least: float16 holds few of them."""
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    if floats and any(_is_integer(dtype) and dtype.itemsize > 1 for dtype in dtypes):
        floats.append(np.dtype(np.float32))
    widest: DType = np.result_type(*(floats or dtypes))
    return widest if floats or widest.kind != "f" else _INT64


def _fits(constant: Constant, dtype: DType) -> bool:
    with np.errstate(all="ignore"):
        cast = constant.values.astype(dtype)
    if dtype.kind == "f":
        return bool(np.allclose(cast, constant.values, rtol=1e-6, atol=0, equal_nan=True))
    return constant.dtype.kind != "f" and dtype.kind != "b" and np.array_equal(cast, constant.values)
