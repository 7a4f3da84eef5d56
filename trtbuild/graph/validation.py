"""Find nodes that break their operator's definition, so that passes need not expect them."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto

from trtbuild.errors import ModelError
from trtbuild.graph.exporting import to_proto, type_code
from trtbuild.graph.ir import Constant, Graph, Model, Node
from trtbuild.graph.reading import load
from trtbuild.graph.walk import all_nodes
from trtbuild.ops import schema_of

_EXPORT_AGAIN = "Export the model again, or mend the script that edited it."
LARGEST_WINDOW = 1 << 20
_WINDOW_ATTRIBUTES = {
    "kernel_shape": 1,
    "strides": 1,
    "dilations": 1,
    "pads": -LARGEST_WINDOW,
}  # least values
_PYTHON_TYPES: dict[int, type | tuple[type, ...]] = {
    AttributeProto.INT: int,
    AttributeProto.FLOAT: (float, int),
    AttributeProto.STRING: str,
    AttributeProto.TENSOR: Constant,
    AttributeProto.GRAPH: Graph,
}
_LISTS: dict[int, int] = {
    AttributeProto.INTS: AttributeProto.INT,
    AttributeProto.FLOATS: AttributeProto.FLOAT,
    AttributeProto.STRINGS: AttributeProto.STRING,
}


@dataclass(frozen=True)
class _Definition:
    inputs: range
    outputs: range
    optional_inputs: tuple[bool, ...]
    attribute_types: dict[str, int]
    required_attributes: frozenset[str]


def check_nodes(model: Model) -> None:
    """Looser than onnx.checker, which also refuses what passes repair and what TensorRT takes."""
    faults = [
        f"{node.label} {fault}"
        for node in all_nodes(model.graph)
        if not node.domain and (definition := _definition(node.op, model.opset))
        if (fault := _fault(node, definition))
    ]
    if faults:
        raise ModelError("The model is not valid ONNX.", _EXPORT_AGAIN, details=faults[:10])


def check_types_and_shapes(path: Path) -> None:
    """onnx's own strict inference. It is slow and can crash, so it only explains failures, in a child."""
    model = load(path)
    for node in all_nodes(model.graph):
        for tensor in node.outputs:
            tensor.shape = None
    try:
        onnx.shape_inference.infer_shapes(to_proto(model), check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        first = " ".join(str(error).strip().splitlines()[0].split())[:400]
        raise ModelError(f"The model is not valid ONNX: {first}", _EXPORT_AGAIN) from None


@functools.cache
def _definition(op: str, opset: int) -> _Definition | None:
    if (schema := schema_of(op, opset)) is None:
        return None
    return _Definition(
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        tuple(entry.option == onnx.defs.OpSchema.FormalParameterOption.Optional for entry in schema.inputs),
        {name: type_code(attribute) for name, attribute in schema.attributes.items()},
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
    )


def _fault(node: Node, definition: _Definition) -> str | None:
    for side, given, allowed in (
        ("in", node.inputs, definition.inputs),
        ("out", node.outputs, definition.outputs),
    ):
        if len(given) not in allowed:
            bound = (
                f"at least {allowed.start}" if len(given) < allowed.start else f"at most {allowed.stop - 1}"
            )
            return f"has {len(given)} {side}puts, and takes {bound}"
    optional = definition.optional_inputs
    for index, tensor in enumerate(node.inputs):
        # Exporters leave out the unused `roi` and `scales` of a Resize before opset 13 allowed that.
        if (
            not tensor.name
            and not optional[min(index, len(optional) - 1)]
            and not (index and node.op == "Resize")
        ):
            return f"leaves out input {index}, which it needs"
    if missing := definition.required_attributes - node.attrs.keys():
        return f"lacks the attribute '{min(missing)}'"
    for name, value in node.attrs.items():
        if name not in definition.attribute_types:
            continue
        if not _has_type(value, definition.attribute_types[name]):
            return f"has an attribute '{name}' of the wrong type"
        least = _WINDOW_ATTRIBUTES.get(name)
        if least and (wrong := [size for size in value if not least <= size <= LARGEST_WINDOW]):
            return f"has {wrong[0]} in its '{name}', which must be from {least} to {LARGEST_WINDOW}"
    return _loop_fault(node) if node.op == "Loop" else None


def _loop_fault(node: Node) -> str | None:
    """TensorRT's parser crashes on these."""
    takes = len(node.attrs["body"].inputs)
    if max(len(node.inputs), 2) != takes:
        return f"has {len(node.inputs)} inputs, and its body takes {takes}"
    if any(isinstance(x, Constant) and x.size != 1 for x in node.inputs[:2]):
        return "has a trip count or a condition that is not one value"
    return None


def _has_type(value: Any, declared: int) -> bool:
    if declared in _LISTS:
        return isinstance(value, list) and all(_has_type(item, _LISTS[declared]) for item in value[:1])
    return isinstance(value, _PYTHON_TYPES.get(declared, AttributeProto))
