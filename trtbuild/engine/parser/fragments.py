"""Some nodes of a model, written out as a model of their own."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx

from trtbuild import graph
from trtbuild.graph import Constant, Model, Node, Tensor
from trtbuild.graph.weights import LARGE_BYTES, point_at
from trtbuild.ops import QDQ

ZEROS = "zeros"
_SPACING = 64


def with_bodies(nodes: Iterable[Node]) -> list[Node]:
    found = []
    for node in nodes:
        found.append(node)
        if node.attrs:
            found += [inner for body in node.bodies for inner in graph.all_nodes(body)]
    return found


def boundary(nodes: Sequence[Node]) -> list[Tensor]:
    """The variables that `nodes` read and do not make."""
    made = {tensor for node in nodes for tensor in node.outputs}
    read = dict.fromkeys(tensor for node in nodes for tensor in graph.reads(node))
    return [t for t in read if t.name and not isinstance(t, Constant) and t not in made]


def constants(nodes: Sequence[Node]) -> list[Constant]:
    inner = with_bodies(nodes)
    read = [tensor for node in inner for tensor in node.inputs]
    read += [tensor for node in inner if node.attrs for body in node.bodies for tensor in body.outputs]
    return [tensor for tensor in dict.fromkeys(read) if isinstance(tensor, Constant)]


def value_info(
    name: str, dtype: graph.DType | None, shape: Sequence[int | str | None] | None
) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, graph.onnx_type(dtype or np.float32), shape)


def outline(
    model: Model,
    nodes: Sequence[Node],
    inputs: Iterable[onnx.ValueInfoProto],
    outputs: Iterable[onnx.ValueInfoProto],
) -> onnx.ModelProto:
    """The model without its initializers."""
    proto = onnx.ModelProto(ir_version=max(model.header.ir_version, 7), functions=model.header.functions)
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in model.opsets.items())
    proto.graph.name = "fragment"
    proto.graph.input.extend(inputs)
    proto.graph.output.extend(outputs)
    for node in nodes:
        graph.node_proto(model, node, proto.graph.node.add())
    return proto


def values_matter(constant: Constant) -> bool:
    """Whether the parser looks at a constant's values. It checks scales and zero points of any size."""
    if graph.byte_size(constant.dtype, constant.shape) <= LARGE_BYTES:
        return True
    return any(node.op in QDQ and node.inputs[0] is not constant for node in constant.outputs)


def add_hollow_weights(proto: onnx.ModelProto, weights: Iterable[Constant]) -> int:
    """Add initializers, the large ones as references to a file of zeros, whose length is returned."""
    longest = 0
    for index, constant in enumerate(weights):
        if values_matter(constant) or constant.dtype.kind == "O":
            proto.graph.initializer.append(graph.tensor_proto(constant))
            continue
        length = graph.byte_size(constant.dtype, constant.shape)
        hollow = proto.graph.initializer.add(
            name=constant.name, data_type=graph.onnx_type(constant.dtype), dims=constant.shape
        )
        offset = _SPACING * index  # TensorRT takes weights at one address for the same weights
        point_at(hollow, ZEROS, offset, length)
        longest = max(longest, offset + length)
    return longest
