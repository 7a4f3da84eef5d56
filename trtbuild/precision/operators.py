"""What each operator does with its floats, from ONNX's schemas and from building them with TensorRT."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from trtbuild.graph import DType, Node, Tensor
from trtbuild.verify.rounding import BF16, FP32


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They pass values on unchanged, so they add no error, and can take the type that their inputs have.
MOVERS = names(
    """Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Pad Reshape Slice
    SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze Where"""
)
LAYERS = names("Attention Conv ConvTranspose Einsum GRU Gemm LSTM MatMul RNN")
# The attribute that sets the result's type.
TYPED_BY = {
    "Cast": "to", "ConstantOfShape": "value", "EyeLike": "dtype", "RandomNormal": "dtype",
    "RandomNormalLike": "dtype", "RandomUniform": "dtype", "RandomUniformLike": "dtype",
}  # fmt: skip
TAKES_ANY_TYPE = names("Cast EyeLike RandomNormalLike RandomUniformLike Shape Size")
# Inputs that are positions, sizes or scales.
COORDINATES = {
    "AffineGrid": (0,), "GridSample": (1,), "MaxRoiPool": (1,), "OneHot": (0, 1), "Range": (0, 1, 2),
    "Resize": (1, 2), "RoiAlign": (1,), "Upsample": (1,),
}  # fmt: skip
_NEVER = names(
    "AffineGrid BitCast CastLike DequantizeLinear GridSample MaxRoiPool QuantizeLinear Range RoiAlign"
)
# Found by building ONNX's operator tests with TensorRT-RTX 1.7. ConvTranspose parses, and then fails.
_UNBUILDABLE = {
    "float16": names("Celu"),
    "bfloat16": names("Celu ConvTranspose GRU HardSwish LpNormalization Mish"),
}


@dataclass(frozen=True)
class Ports:
    """The positions of the FP32 inputs and outputs that change type when the node is narrowed."""

    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.inputs or self.outputs)


def is_fp32(tensor: Tensor) -> bool:
    return bool(tensor.name) and tensor.dtype is not None and tensor.dtype == FP32


def unbuildable(node: Node, dtype: DType) -> bool:
    return node.op in _UNBUILDABLE[dtype.name]


def ports(node: Node, dtype: DType, opset: int) -> Ports:
    """Empty for a node that has no narrow form. Control flow has none: its borders stay FP32."""
    form = None if node.domain or node.op in _NEVER else _form(node.op, opset, dtype == BF16)
    tensors = [x for x in (*node.inputs, *node.outputs) if x.name]
    if form is None or any(x.dtype is None for x in tensors) or (node.attrs and node.bodies):
        return Ports()
    if node.op in TYPED_BY:
        return Ports((), (0,) if is_fp32(node.outputs[0]) and form.outputs[0] else ())
    if node.op in TAKES_ANY_TYPE:
        return Ports()
    fixed = COORDINATES.get(node.op, ())
    inputs = [i for i, x in enumerate(node.inputs) if is_fp32(x) and _at(form.inputs, i) and i not in fixed]
    read = {_at(form.inputs, i) for i in inputs}
    outputs = [i for i, x in enumerate(node.outputs) if is_fp32(x) and _at(form.outputs, i) in read]
    return Ports(tuple(inputs), tuple(outputs))


@dataclass(frozen=True)
class _Form:
    """Each parameter's type variable, or "" where that cannot be the narrow type."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def _at(variables: Sequence[str], index: int) -> str:
    return variables[min(index, len(variables) - 1)] if variables else ""


@functools.cache
def _form(op: str, opset: int, brain: bool) -> _Form | None:
    if not onnx.defs.has(op, opset) or "Sequence" in op.removeprefix("ReverseSequence") or "Optional" in op:
        return None
    schema = onnx.defs.get_schema(op, opset)
    wanted = "tensor(bfloat16)" if brain else "tensor(float16)"
    free = {rule.type_param_str for rule in schema.type_constraints if wanted in rule.allowed_type_strs}
    inputs, outputs = (
        tuple(p.type_str if p.type_str in free else "" for p in side)
        for side in (schema.inputs, schema.outputs)
    )
    return _Form(inputs, outputs)
