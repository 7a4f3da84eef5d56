"""The oldest opset and IR version that say what a graph means, since ONNX Runtime refuses newer ones."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO

import onnx

from trtbuild import wire
from trtbuild.graph.exporting import to_proto
from trtbuild.graph.ir import Model, Node
from trtbuild.graph.walk import all_constants, all_nodes
from trtbuild.graph.weights import onnx_type
from trtbuild.ops import schema_of

OLDEST_OPSET = 19  # every Triton since 23.05 reads it
_MODEL_IR_VERSION, _MODEL_OPSET_IMPORT, _OPSET_VERSION = 1, 8, 2
_IR_OF_FUNCTIONS = 10
# By the start of an element type's name in ONNX. The first that fits stands.
_IR_OF_TYPES = {
    "FLOAT6": 14, "INT2": 13, "UINT2": 13, "FLOAT8E8M0": 12, "FLOAT4": 11, "INT4": 10, "UINT4": 10,
    "FLOAT8": 9,
}  # fmt: skip
# At these opsets an operator's text changed, but not what it does with the inputs that it took before.
_REWORDED = {
    "AveragePool": {22}, "Cast": {24}, "DequantizeLinear": {21, 23}, "GatherND": {29}, "Gemm": {29},
    "MaxPool": {22}, "QuantizeLinear": {21, 23, 25}, "Range": {27}, "ReduceMax": {20}, "ReduceMin": {20},
    "SpaceToDepth": {28},
}  # fmt: skip


@dataclass(frozen=True)
class Versions:
    ir: int
    opsets: dict[str, int]

    @property
    def opset(self) -> int:
        return self.opsets[""]


def lowest(model: Model) -> Versions:
    """No node changes: the opset goes down only as far as each one means the same there."""
    nodes, types = list(all_nodes(model.graph)), _type_ir(model)
    opsets = dict(model.opsets)
    if not model.header.functions:
        used = {"", *(node.domain for node in nodes)}
        opsets = {domain: version if domain in used else 1 for domain, version in opsets.items()}
        # What a Cast does with 8-bit floats has changed between opsets.
        opsets[""] = model.opset if types else _lowest_opset(model, nodes)
    imports = [onnx.helper.make_opsetid(*entry) for entry in opsets.items()]
    needed = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
    if model.header.functions:
        needed = max(needed, min(model.header.ir_version, _IR_OF_FUNCTIONS))
    if any(getattr(tensor, "other_type", None) for node in nodes for tensor in node.outputs):
        needed = max(needed, 8)  # optional and sparse values
    return Versions(min(max(needed, types, 4), model.header.ir_version), opsets)


def _type_ir(model: Model) -> int:
    """The IR version that its newest element type needs; 0 if all are old."""
    nodes = list(all_nodes(model.graph))
    tensors = [*model.graph.inputs, *model.graph.outputs, *all_constants(model.graph)]
    tensors += [tensor for node in nodes for tensor in node.outputs]
    codes = {onnx_type(tensor.dtype) for tensor in tensors if tensor.dtype is not None}
    codes |= {node.attrs.get(key, 0) for node in nodes if not node.domain for key in ("to", "output_dtype")}
    names = [name for name, code in onnx.TensorProto.DataType.items() if code in codes]
    return max(
        (next((ir for start, ir in _IR_OF_TYPES.items() if name.startswith(start)), 0) for name in names),
        default=0,
    )


def _lowest_opset(model: Model, nodes: list[Node]) -> int:
    least = model.opset
    while least > OLDEST_OPSET and all(node.domain or _predates(node, least) for node in nodes):
        least -= 1
    return next((opset for opset in range(least, model.opset) if _types_fit(model, opset)), model.opset)


def _predates(node: Node, opset: int) -> bool:
    """Whether the node means in the opset before this one what it means in this one."""
    new, old = schema_of(node.op, opset), schema_of(node.op, opset - 1)
    if new is None or old is None:
        return new is old
    if new.since_version == old.since_version:
        return True
    reworded = opset in _REWORDED.get(node.op, ()) and not node.attrs.get("ceil_mode")
    kept = new.attributes.keys() & old.attributes.keys()
    return (
        (reworded or (new.doc or "").split() == (old.doc or "").split())
        and node.attrs.keys() <= kept
        and len(node.inputs) <= old.max_input
        and all(new.attributes[key].default_value == old.attributes[key].default_value for key in kept)
    )


def _types_fit(model: Model, opset: int) -> bool:
    proto = to_proto(model)
    next(entry for entry in proto.opset_import if not entry.domain).version = opset
    try:
        onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return False
    return True


def stamp(path: Path, versions: Versions) -> None:
    """Lower the file's versions in place, without reading its graph."""
    with path.open("rb+") as file:
        for part in list(wire.fields(file, 0, path.stat().st_size)):
            if part.number == _MODEL_IR_VERSION:
                _overwrite(file, part, versions.ir)
            elif part.number == _MODEL_OPSET_IMPORT:
                entry = onnx.OperatorSetIdProto.FromString(wire.read(file, part.payload, part.end))
                for inner in list(wire.fields(file, part.payload, part.end)):
                    if inner.number == _OPSET_VERSION:
                        _overwrite(file, inner, versions.opsets[entry.domain])


def _overwrite(file: IO[bytes], field: wire.Field, value: int) -> None:
    """A number of another width would move the rest of the file. Only private domains have such versions."""
    spelt = wire.varint(field.number << 3) + wire.varint(value)
    if len(spelt) == field.end - field.start:
        file.seek(field.start)
        file.write(spelt)
