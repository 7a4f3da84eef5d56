"""Compute one node from the values of its inputs, in this process."""

import warnings
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtbuild.graph import Array, Model, Node, node_proto, numpy_type, onnx_type
from trtbuild.passes.folding.kernels import KERNELS, Call

# Left to onnx's reference operators, which are slow to import and to run. No operator here is random.
_BY_REFERENCE = frozenset({
    "Acos", "Acosh", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atanh", "BitShift", "BitwiseAnd",
    "BitwiseNot", "BitwiseOr", "BitwiseXor", "BlackmanWindow", "Clip", "Compress", "Cosh", "CumSum", "Det",
    "Einsum", "Erf", "EyeLike", "GatherElements", "GatherND", "Gemm", "HammingWindow", "HannWindow", "IsInf",
    "IsNaN", "MatMul", "MelWeightMatrix", "OneHot", "Pad", "ReduceL1", "ReduceL2", "ReduceMean",
    "ReduceSumSquare", "ScatterElements", "ScatterND", "Sigmoid", "Sinh", "Softplus", "Tan", "TopK", "Trilu",
    "Unique",
})  # fmt: skip
_NO_LARGER_THAN_INPUT = ("Compress", "Unique")
_REFERENCE_ELEMENTS = 1 << 18
_PARAMETER_ELEMENTS = 64


def can_evaluate(node: Node) -> bool:
    return not node.domain and (node.op in KERNELS or node.op in _BY_REFERENCE)


def evaluate(model: Model, node: Node, inputs: Sequence[Array | None], room: int) -> list[Array] | None:
    """The node's outputs; None if it cannot be computed here, or a result would exceed `room` elements."""
    return try_evaluating(model, node, inputs, room) if can_evaluate(node) else None


def try_evaluating(model: Model, node: Node, inputs: Sequence[Array | None], room: int) -> list[Array] | None:
    """As `evaluate`, for any standard operator. The result may inform a decision, but not be folded."""
    call = Call(node, inputs, room)
    if any(x.dtype.isbuiltin != 1 or x.dtype.kind not in "biuf" for x in call.given):
        return None
    try:
        with np.errstate(all="ignore"):
            result = KERNELS[node.op](call) if node.op in KERNELS else _by_reference(model, call)
    except (ArithmeticError, LookupError, MemoryError, ValueError):
        return None  # an invalid node stays, for the stages that can explain it
    results = [np.asarray(value) for value in (result if isinstance(result, list) else [result])]
    return results if len(results) == len(node.outputs) else None


def _by_reference(model: Model, call: Call) -> list[Array]:
    if sum(value.size for value in call.given) > _REFERENCE_ELEMENTS:
        raise MemoryError
    proto = node_proto(model, call.node)
    feed = {name: value for name, value in zip(proto.input, call.inputs, strict=True) if value is not None}
    try:
        expected = _inferred(model, proto, feed)
        for _, shape in expected:
            if shape is None and call.node.op not in _NO_LARGER_THAN_INPUT:
                raise MemoryError
            call.allow(shape or ())
        from onnx.reference import ReferenceEvaluator

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = ReferenceEvaluator(proto, opsets={"": model.opset}).run(None, feed)
    except Exception as error:  # the reference operators raise anything
        raise ValueError(str(error)) from error
    checked = []
    for value, (code, shape) in zip(results, expected, strict=True):
        checked.append(np.asarray(value).astype(numpy_type(code), copy=False))
        if shape not in (None, checked[-1].shape):
            raise ValueError("the reference disagrees with the standard")
    return checked


def _inferred(
    model: Model, proto: onnx.NodeProto, feed: dict[str, Array]
) -> list[tuple[int, tuple[int, ...] | None]]:
    """Each output's element type and shape, found without computing it."""
    types = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(proto.op_type, model.opset),
        proto,
        {name: helper.make_tensor_type_proto(onnx_type(x.dtype), x.shape) for name, x in feed.items()},
        {name: numpy_helper.from_array(x, name) for name, x in feed.items() if x.size <= _PARAMETER_ELEMENTS},
        opset_imports=[helper.make_opsetid("", model.opset)],
    )
    found = []
    for tensor in (types[name].tensor_type for name in proto.output):
        whole = tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
        found.append((tensor.elem_type, tuple(dim.dim_value for dim in tensor.shape.dim) if whole else None))
    return found
