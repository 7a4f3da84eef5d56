"""What is known of each backend without asking it.

`instead_of_parser` stands in where no builder can start. It errs towards refusing, since a needless exact
rewrite costs less than a build that fails on another machine. The classic rows come from onnx-tensorrt's
operator tables for 8.6 and 10.1, which also serve for later releases; the RTX row from its 1.7 parser.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from trtbuild import graph
from trtbuild.engine import misreadings, wording
from trtbuild.engine.installed import RTX
from trtbuild.graph import Constant, Model, Node

if TYPE_CHECKING:
    from trtbuild.engine.backend import Backend
    from trtbuild.shapes import Analysis


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_IN_ALL = _names(
    """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil
    Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear
    Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gemm
    GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample HardSigmoid HardSwish
    Identity If ImageScaler InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less
    LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool Mean MeanVarianceNormalization
    Min Mod Mul Neg NonMaxSuppression Not OneHot Or PRelu Pad ParametricSoftplus Pow QuantizeLinear RNN
    RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu
    Reshape Resize ReverseSequence Round ScaledTanh Scan Scatter ScatterElements ScatterND Selu Shape Shrink
    Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan
    Tanh ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Upsample Where Xor"""
)
_CLASSIC = _names("NonZero RoiAlign")
_SINCE_10 = _names("CastLike Gelu GroupNormalization Hardmax Mish")
_RTX = _names("BlackmanWindow HammingWindow HannWindow RMSNormalization RotaryEmbedding Swish")
_TYPES = _names(
    """bool int8 uint8 int32 int64 float16 bfloat16 float32 float64 float8_e4m3fn float8_e8m0fnu int4
    float4_e2m1fn"""
)
_TYPES_IN_8 = _names("bool int8 uint8 int32 int64 float16 float32 float64")
_FLOATS_ONLY = _names("ArgMax ArgMin Conv ConvTranspose Einsum Gemm MatMul MaxPool Resize")
_NO_BOOL = _names("Max Min ReduceMax ReduceMin ReduceProd ReduceSum")
_REDUCTIONS = frozenset(op for op in _IN_ALL if op.startswith("Reduce"))
_ONE_OUTPUT = _names("BatchNormalization LayerNormalization MaxPool")
_ATTRIBUTE_VALUES: dict[str, dict[str, tuple[object, ...]]] = {
    "BatchNormalization": {"training_mode": (0,)},
    "GlobalLpPool": {"p": (1, 2)},
    "LpPool": {"p": (1, 2)},
    "Resize": {
        "antialias": (0,),
        "keep_aspect_ratio_policy": ("stretch",),
        "coordinate_transformation_mode": (
            "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners",
        ),
    },
}  # fmt: skip
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_LARGEST_K = 3840
MOST_AXES = 8
DATA_DEPENDENT = "the size of its output depends on the data, and TensorRT-RTX does not have this operator"


def lacks_type(dtype: graph.DType | None, version: tuple[int, ...] | None = None) -> bool:
    """`version` is that of classic TensorRT."""
    known = _TYPES_IN_8 if version and version < (10,) else _TYPES
    return dtype is not None and graph.type_name(dtype) not in known


def missing_type(node: Node, analysis: Analysis, version: tuple[int, ...] | None = None) -> str | None:
    for tensor in (*node.inputs, *node.outputs):
        if tensor.name and lacks_type(dtype := analysis.dtype(tensor), version):
            return f"TensorRT has no {graph.type_name(dtype)} type"
        if tensor.name and (analysis.rank(tensor) or 0) > MOST_AXES:
            return f"a tensor has {analysis.rank(tensor)} axes, and TensorRT allows {MOST_AXES}"
    return None


def beyond_parser(backend: Backend, model: Model, analysis: Analysis) -> dict[Node, str]:
    """Nodes that parse, and then fail in the builder or are built as something else."""
    found = {}
    for node in graph.all_nodes(model.graph):
        if node.domain:
            continue
        if node.op == "NonMaxSuppression" and backend.name == RTX:
            reason: str | None = DATA_DEPENDENT
        elif node.op == "Attention" and len(set(node.inputs[:3])) < len(node.inputs[:3]):
            reason = "TensorRT's builder can crash when one tensor is more than one of query, key and value"
        else:
            reason = _large_k(node, analysis) if node.op == "TopK" else None
        if reason:
            found[node] = reason
    return found | misreadings.misread(backend, model)


def _large_k(node: Node, analysis: Analysis) -> str | None:
    k = analysis.constant(node.inputs[1]) if len(node.inputs) > 1 else None
    if k is not None and k.size == 1 and int(k.item()) > _LARGEST_K:
        return f"K is {int(k.item())}, and TensorRT allows {_LARGEST_K}"
    return None


def instead_of_parser(backend: Backend, model: Model, analysis: Analysis) -> dict[Node, str]:
    classic = None if backend.name == RTX else backend.version
    operators = _IN_ALL | (_CLASSIC if classic else _RTX)
    if not classic or classic >= (10,):
        operators |= _SINCE_10
    outputs = set(model.graph.outputs)
    found = {}
    for node in graph.all_nodes(model.graph):
        if node.op not in operators:
            reason: str | None = wording.NO_PLUGIN if node.domain else wording.NOT_IMPLEMENTED
        else:
            reason = missing_type(node, analysis, classic) or _wrong_type(node, analysis, outputs)
            reason = reason or next(filter(None, (rule(node) for rule in _FORM_RULES)), None)
        if reason:
            found[node] = reason
    return found


def _wrong_type(node: Node, analysis: Analysis, outputs: set[graph.Tensor]) -> str | None:
    read = [dtype for t in node.inputs if t.name and (dtype := analysis.dtype(t)) is not None]
    if any(t.name and t not in outputs and analysis.dtype(t) == "uint8" for t in node.outputs) or (
        "uint8" in read and node.op not in ("Cast", "Identity", "Shape")
    ):
        return "TensorRT allows uint8 only where an input or output is cast"
    if not read:
        return None
    kind = read[0].kind
    refused = (node.op in _FLOATS_ONLY and kind in "iub") or (node.op in _NO_BOOL and kind == "b")
    refused |= node.op == "Clip" and read[0] == "int8"
    refused |= node.op == "Mod" and kind == "f" and not node.attrs.get("fmod")
    if refused or (node.op == "DequantizeLinear" and read[0] == "int32"):
        return f"TensorRT does not run it on {read[0].name}"
    return None


def _extra_outputs(node: Node) -> str | None:
    if node.op in _ONE_OUTPUT and any(tensor.name for tensor in node.outputs[1:]):
        return "TensorRT gives only its first output"
    return None


def _attributes(node: Node) -> str | None:
    if node.op.endswith("Pool") and any(step != 1 for step in node.attrs.get("dilations", ())):
        return "TensorRT has no dilated pooling"
    if node.op.startswith("Scatter") and node.attrs.get("reduction", "none") != "none":
        return "TensorRT has no scatter with a reduction"
    if node.op == "Einsum" and any(c == "." or c.isupper() for c in node.attrs.get("equation", "")):
        return "TensorRT allows only lower-case letters in the equation"
    for name, allowed in _ATTRIBUTE_VALUES.get(node.op, {}).items():
        if node.attrs.get(name, allowed[0]) not in allowed:
            return f"TensorRT does not support {name}={node.attrs[name]}"
    return None


def _operands(node: Node) -> str | None:
    if node.op in _REDUCTIONS and (axes := node.input(1)) and not isinstance(axes, Constant):
        return "its axes must be a constant"
    if node.op in _QUANTIZERS and isinstance(zero := node.input(2), Constant) and zero.values.any():
        return "TensorRT allows only a zero point of zero"
    return None


_FORM_RULES: tuple[Callable[[Node], str | None], ...] = (_extra_outputs, _attributes, _operands)
