"""Graph to ModelProto. Every constant becomes an initializer of the top graph."""

import functools
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from trtbuild.graph.ir import Constant, Graph, Model, Node, Tensor
from trtbuild.graph.walk import all_constants
from trtbuild.graph.weights import onnx_type, point_at
from trtbuild.ops import schema_of


def to_proto(model: Model, *, inline: bool = False) -> onnx.ModelProto:
    """Stored weights stay references to absolute paths, which `from_proto` accepts, unless `inline`."""
    proto = without_weights(model)
    proto.graph.initializer.extend(tensor_proto(c, inline=inline) for c in all_constants(model.graph))
    return proto


def without_weights(model: Model) -> onnx.ModelProto:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.header)
    proto.opset_import.extend(helper.make_opsetid(*entry) for entry in model.opsets.items())
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", model.opset)], ignore_unknown=True)
    proto.ir_version = max(proto.ir_version, needed, 4)  # before 4, initializers must be inputs
    _write_graph(model, model.graph, proto.graph)
    return proto


def tensor_header(constant: Constant) -> onnx.TensorProto:
    return onnx.TensorProto(name=constant.name, data_type=onnx_type(constant.dtype), dims=constant.shape)


def tensor_proto(constant: Constant, *, inline: bool = True) -> onnx.TensorProto:
    if (stored := constant.stored) and not inline:
        proto = tensor_header(constant)
        point_at(proto, str(stored.path), stored.offset, stored.length)
        return proto
    return numpy_helper.from_array(constant.values, constant.name)


def node_proto(model: Model, node: Node, proto: onnx.NodeProto | None = None) -> onnx.NodeProto:
    proto = onnx.NodeProto() if proto is None else proto
    if node.extras:
        proto.MergeFrom(node.extras)
    proto.op_type, proto.name = node.op, node.name
    if node.domain:
        proto.domain = node.domain
    proto.input.extend([tensor.name for tensor in node.inputs])
    proto.output.extend([tensor.name for tensor in node.outputs])
    for name, value in node.attrs.items():
        if isinstance(value, Graph):
            _write_graph(model, value, proto.attribute.add(name=name, type=AttributeProto.GRAPH).g)
        else:
            declared = _attribute_types(node.op, node.domain, model.opsets.get(node.domain, 1)).get(name)
            proto.attribute.append(_attribute(name, value, declared))
    return proto


def _write_graph(model: Model, graph: Graph, proto: onnx.GraphProto) -> None:
    proto.name = graph.name
    if graph.doc_string:
        proto.doc_string = graph.doc_string
    for tensor in graph.inputs:
        _describe(tensor, proto.input.add())
    outputs = set(graph.outputs)
    for node in graph.nodes:
        node_proto(model, node, proto.node.add())
        for made in node.outputs:
            if made.name and (made.dtype is not None or made.other_type) and made not in outputs:
                _describe(made, proto.value_info.add())
    for output in graph.outputs:
        info = proto.output.add()
        _describe(output, info)
        if graph is not model.graph and not (output.producer and output.producer.owner is graph):
            # A subgraph may only return what one of its own nodes makes.
            info.name = model.fresh_name(output.name)
            proto.node.add(op_type="Identity", name=info.name, input=[output.name], output=[info.name])


def _describe(tensor: Tensor, info: onnx.ValueInfoProto) -> None:
    info.name = tensor.name
    if not isinstance(tensor, Constant) and tensor.other_type:
        info.type.CopyFrom(tensor.other_type)
    elif tensor.dtype is not None:
        declared = info.type.tensor_type
        declared.elem_type = onnx_type(tensor.dtype)
        if tensor.shape is not None:
            declared.shape.SetInParent()
            for size in tensor.shape:
                dim = declared.shape.dim.add()
                if isinstance(size, str):
                    dim.dim_param = size
                elif size is not None:
                    dim.dim_value = size


def type_code(declared: Any) -> int:
    """The AttributeProto type of a schema's attribute, which onnx's stubs do not show to be an integer."""
    return int(declared.type)


@functools.cache
def _attribute_types(op: str, domain: str, opset: int) -> dict[str, int]:
    schema = schema_of(op, opset, domain)
    return {name: type_code(attribute) for name, attribute in schema.attributes.items()} if schema else {}


def _attribute(name: str, value: Any, declared: int | None) -> AttributeProto:
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, Constant):
        value = tensor_proto(value)
    elif isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif isinstance(value, list | tuple):
        if not value:
            empty = AttributeProto(name=name)
            empty.type = declared or AttributeProto.INTS  # type: ignore[assignment]
            return empty
        if declared == AttributeProto.FLOATS and not isinstance(value[0], str):
            value = [float(item) for item in value]
    elif declared == AttributeProto.FLOAT and not isinstance(value, str):
        value = float(value)
    return helper.make_attribute(name, value)
