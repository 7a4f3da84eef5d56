"""What the ONNX parser of each classic TensorRT release reads, noted from onnx-tensorrt's importers.

It is the judge of graphs that are prepared for a release which is not installed, and so shares nothing with
`trtbuild.target`. That lists what goes wrong; this lists what is read, and objects to everything else.
Releases after 10.1 are judged as 10.1, with what the parser's changelog adds.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_MANY = 1 << 31
_WINDOW = "auto_pad kernel_shape pads strides"
_CELL = "activation_alpha activation_beta activations clip direction hidden_size"
_REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare"
_RESIZE = "coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value mode nearest_mode"
_FLOAT_UNARY = """Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor HardSwish Log Reciprocal Relu
    Round Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh"""

# By the release that first does so: the operators, how many inputs are read, and which attributes.
_READ = {
    (8, 6): {
        f"{_FLOAT_UNARY} Abs GlobalAveragePool GlobalMaxPool Identity IsNaN Neg NonZero Not": (1, ""),
        "Shape Sign Size": (1, ""),
        "Add And Div Equal Expand Greater GreaterOrEqual Less LessOrEqual MatMul Mul Or": (2, ""),
        "Pow PRelu Sub Tile Xor": (2, ""),
        "Clip Range ScatterND Where": (3, ""),
        "Max Mean Min Sum": (_MANY, ""),
        "ArgMax ArgMin": (1, "axis keepdims select_last_index"),
        "AveragePool": (1, f"{_WINDOW} ceil_mode count_include_pad"),
        "BatchNormalization": (5, "epsilon momentum"),
        "Cast": (1, "to"),
        "Celu Elu LeakyRelu ThresholdedRelu": (1, "alpha"),
        "Concat": (_MANY, "axis"),
        "Constant": (0, "value value_float value_floats"),
        "ConstantOfShape": (1, "value"),
        "Conv": (3, f"{_WINDOW} dilations group"),
        "ConvTranspose": (3, f"{_WINDOW} dilations group output_padding output_shape"),
        "CumSum": (2, "exclusive reverse"),
        "DepthToSpace": (1, "blocksize mode"),
        "DequantizeLinear QuantizeLinear ScatterElements": (3, "axis"),
        "Dropout": (3, "ratio seed"),
        "Einsum": (2, "equation"),
        "EyeLike": (1, "dtype k"),
        "Flatten LogSoftmax Softmax": (1, "axis"),
        "Gather GatherElements": (2, "axis"),
        "GatherND": (2, "batch_dims"),
        "Gemm": (3, "alpha beta transA transB"),
        "GlobalLpPool": (1, "p"),
        "GridSample": (2, "align_corners mode padding_mode"),
        "GroupNormalization": (3, "epsilon num_groups"),
        "GRU": (6, f"{_CELL} linear_before_reset"),
        "HardSigmoid": (1, "alpha beta"),
        "If": (1, "else_branch then_branch"),
        "InstanceNormalization": (3, "epsilon"),
        "IsInf": (1, "detect_negative detect_positive"),
        "LayerNormalization": (3, "axis epsilon stash_type"),
        "Loop": (_MANY, "body"),
        "LpNormalization": (1, "axis p"),
        "LpPool": (1, f"{_WINDOW} p"),
        "LRN": (1, "alpha beta bias size"),
        "LSTM": (8, _CELL),
        "MaxPool": (1, f"{_WINDOW} ceil_mode storage_order"),
        "MeanVarianceNormalization": (1, "axes"),
        "Mod": (2, "fmod"),
        "NonMaxSuppression": (5, "center_point_box"),
        "OneHot": (3, "axis"),
        "Pad": (3, "mode"),
        "RandomNormal RandomNormalLike": (1, "dtype mean scale seed shape"),
        "RandomUniform RandomUniformLike": (1, "dtype high low seed shape"),
        _REDUCTIONS: (1, "axes keepdims"),
        "ReduceLogSum ReduceSum": (2, "axes keepdims"),
        "Reshape": (2, "allowzero"),
        "Resize": (4, _RESIZE),
        "ReverseSequence": (2, "batch_axis time_axis"),
        "RNN": (6, _CELL),
        "RoiAlign": (
            3,
            "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
        ),
        "Scan": (
            _MANY,
            "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
            "scan_output_directions",
        ),
        "Selu": (1, "alpha gamma"),
        "Shrink": (1, "bias lambd"),
        "Slice": (5, ""),
        "SpaceToDepth": (1, "blocksize"),
        "Split": (2, "axis split"),
        "Squeeze Unsqueeze": (2, "axes"),
        "TopK": (2, "axis largest sorted"),
        "Transpose": (1, "perm"),
        "Trilu": (2, "upper"),
    },
    (9, 1): {"CastLike": (2, "")},
    (9, 2): {"Hardmax": (1, "axis")},
    (10, 0): {
        f"{_REDUCTIONS} ReduceLogSum ReduceSum": (2, "axes keepdims noop_with_empty_axes"),
        "DequantizeLinear": (3, "axis block_size"),
        "Einsum": (_MANY, "equation"),
        "Gelu": (1, "approximate"),
        "LpPool": (1, f"{_WINDOW} ceil_mode p"),
        "Mish": (1, ""),
        "Pad": (4, "mode"),
        "QuantizeLinear": (3, "axis block_size output_dtype"),
        "ReduceLogSumExp": (1, "axes keepdims noop_with_empty_axes"),
        "Resize": (4, f"{_RESIZE} axes"),
        "ScatterElements": (3, "axis reduction"),
        "Shape": (1, "end start"),
        "Split": (2, "axis num_outputs split"),
    },
}
# The parser's default is not ONNX's.
_MUST_BE_NAMED = {"RoiAlign": "sampling_ratio", "Trilu": "upper"}
_VALUES = {
    ("GridSample", "mode"): (b"nearest", b"bilinear", b"bicubic"),
    ("LpNormalization", "p"): (1, 2),
    ("LpPool", "p"): (1, 2),
    ("Resize", "coordinate_transformation_mode"): (
        b"half_pixel", b"pytorch_half_pixel", b"asymmetric", b"align_corners", b"tf_half_pixel_for_nn",
    ),
}  # fmt: skip
# The input that must be an initializer, and the release from which it need not.
_INITIALIZERS = {
    **dict.fromkeys(f"{_REDUCTIONS} ReduceLogSum ReduceSum".split(), (1, (99,))),
    "CumSum": (1, (10, 8)), "Dropout": (2, (99,)), "Pad": (3, (10, 4)), "Slice": (3, (10, 3)),
    "Squeeze": (1, (10, 7)), "Unsqueeze": (1, (10, 7)),
}  # fmt: skip
_TAKES_EMPTY_NAMES = ("Clip", "GRU", "Loop", "LSTM", "NonMaxSuppression", "Pad", "Resize", "RNN")
_ONE_OUTPUT = ("BatchNormalization", "LayerNormalization", "MaxPool")
_NO_INTEGERS = f"{_FLOAT_UNARY} Gemm MatMul PRelu ReduceL2 ReduceLogSum ReduceLogSumExp".split()
_INTEGERS = (TensorProto.INT32, TensorProto.INT64)
_TYPES_IN_8 = (
    *_INTEGERS, TensorProto.BOOL, TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16,
    TensorProto.INT8, TensorProto.UINT8,
)  # fmt: skip


@dataclass(frozen=True)
class _Seen:
    release: tuple[int, ...]
    opset: int
    types: dict[str, int]
    weights: dict[str, TensorProto]


def objections(model: onnx.ModelProto, release: str) -> list[str]:
    """Each thing in `model` that this release would ignore, misread or refuse."""
    graphs = list(_graphs(model.graph))
    weights = {each.name: each for graph in graphs for each in graph.initializer}
    declared = [info for graph in graphs for info in (*graph.input, *graph.value_info, *graph.output)]
    types = {info.name: info.type.tensor_type.elem_type for info in declared}
    seen = _Seen(
        tuple(map(int, release.split("."))),
        next(each.version for each in model.opset_import if not each.domain),
        types | {name: each.data_type for name, each in weights.items()},
        weights,
    )
    table = {
        op: entry
        for since, rows in _READ.items()
        if since <= seen.release
        for ops, entry in rows.items()
        for op in ops.split()
    }
    found = []
    for node in (node for graph in graphs for node in graph.node):
        if node.domain or node.op_type not in table:
            reasons = ["there is no importer"]
        else:
            reasons = [
                *_unread(node, *table[node.op_type], seen),
                *_unfit(node, seen),
                *_mistyped(node, seen),
            ]
        found += [f"{node.op_type}: {reason}" for reason in reasons]
    return list(dict.fromkeys(found))


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from _graphs(attribute.g)


def _unread(node: onnx.NodeProto, inputs: int, attributes: str, seen: _Seen) -> Iterator[str]:
    if any(node.input[inputs:]):
        yield f"only {inputs} input(s) are read"
    schema = onnx.defs.get_schema(node.op_type, seen.opset)
    for each in node.attribute:
        value, default = helper.get_attribute_value(each), schema.attributes[each.name].default_value
        is_default = default.type and value == helper.get_attribute_value(default)
        is_idle = each.name in ("saturate", "round_mode") or (each.name == "dilations" and set(value) == {1})
        if each.name not in attributes.split() and not is_default and not is_idle:
            yield f"{each.name} is not read"
        if value not in _VALUES.get((node.op_type, each.name), [value]):
            yield f"{each.name}={value} is not known"


def _unfit(node: onnx.NodeProto, seen: _Seen) -> Iterator[str]:
    op, attrs = node.op_type, {each.name: helper.get_attribute_value(each) for each in node.attribute}
    constants = {i: seen.weights[name] for i, name in enumerate(node.input) if name in seen.weights}
    index, freed = _INITIALIZERS.get(op, (0, ()))
    is_old = seen.release < (10,)
    faults = {
        "its default is another": op in _MUST_BE_NAMED and _MUST_BE_NAMED[op] not in attrs,
        "an input must be an initializer": seen.release < freed
        and any(node.input[index : index + 1])
        and index not in constants,
        "an empty name is taken for an input": op not in _TAKES_EMPTY_NAMES and not all(node.input),
        "there is only one output": op in _ONE_OUTPUT and len(node.output) > 1,
        "it cannot wrap": op == "Pad" and is_old and attrs.get("mode") == b"wrap",
        "it cannot crop": op == "Pad" and 1 in constants and np.any(numpy_helper.to_array(constants[1]) < 0),
        "it needs a zero point": op.endswith("uantizeLinear") and is_old and len(node.input) < 3,
        "any reduction is refused": op == "ScatterND"
        and (10,) <= seen.release < (10, 9)
        and "reduction" in attrs,
        "its weights are read by group": op == "GroupNormalization"
        and seen.release < (10, 9)
        and seen.opset >= 21,
        "the kernel's shape is not inferred": op == "Conv"
        and seen.release < (10, 4)
        and len(constants) - (0 in constants) < len(node.input) - 1
        and "kernel_shape" not in attrs,
        "its axes count back from 8": op == "Scan"
        and min([0, *attrs.get("scan_input_axes", ()), *attrs.get("scan_output_axes", ())]) < 0,
        "its body reads an input that is not bound": op == "Loop"
        and any(
            not given and _is_read(inner.name, attrs["body"])
            for given, inner in zip(node.input[:2], attrs["body"].input, strict=False)
        ),
    }
    yield from (fault for fault, holds in faults.items() if holds)


def _is_read(name: str, body: onnx.GraphProto) -> bool:
    return any(name in node.input for graph in _graphs(body) for node in graph.node)


def _mistyped(node: onnx.NodeProto, seen: _Seen) -> Iterator[str]:
    op, types = node.op_type, [seen.types.get(name, 0) for name in node.input]
    first = types[0] if types else 0
    is_integral = first in _INTEGERS and (op in _NO_INTEGERS or (op == "Sign" and seen.release < (10,)))
    if is_integral or (op == "Pow" and seen.release < (10, 8) and set(types) & set(_INTEGERS)):
        yield "it takes no integers"
    if first == TensorProto.UINT8 and op not in ("Cast", "Identity", "Shape"):
        yield "it takes no uint8"
    if first == TensorProto.BOOL and (op.startswith("Reduce") or op == "Trilu"):
        yield "it takes no bool"
    if seen.release < (9,):
        if not {*types, *(seen.types.get(name, 0) for name in node.output)} <= {0, *_TYPES_IN_8}:
            yield "it has a type that is not known"
        if op.endswith(("uantizeLinear", "InstanceNormalization")) and types[1] not in (0, TensorProto.FLOAT):
            yield "its scale is read as float32"
