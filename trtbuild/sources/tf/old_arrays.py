"""Write the `concat` of a TensorFlow 1 TensorArray through its `stack`, which alone tf2onnx reads."""

import tensorflow as tf

from trtbuild.sources.tf import graphdef
from trtbuild.sources.tf.graphdef import GraphDef, NodeDef

_INT32 = tf.int32.as_datatype_enum


def gather_before_joining(graph: GraphDef) -> None:
    nodes = graphdef.by_name(graph)
    for node in [node for node in graph.node if node.op == "TensorArrayConcatV3"]:
        _rewrite(graph, nodes, node)


def _rewrite(graph: GraphDef, nodes: dict[str, NodeDef], node: NodeDef) -> None:
    def add(op: str, *inputs: str, **types: int) -> str:
        return str(
            graphdef.become(graphdef.add_node(graph, nodes, f"{node.name}/{op}"), op, inputs, **types).name
        )

    def constant(value: int | list[int]) -> str:
        return str(graphdef.become_constant(nodes[add("Const")], value, _INT32).name)

    (handle, flow), dtype = graphdef.data_inputs(node), node.attr["dtype"].type
    places = add("Range", constant(0), add("TensorArraySizeV3", handle, flow), constant(1), Tidx=_INT32)
    rows = add("TensorArrayGatherV3", handle, places, flow, dtype=dtype)
    element = tf.TensorShape([None]).concatenate(node.attr["element_shape_except0"].shape)
    nodes[rows].attr["element_shape"].shape.CopyFrom(element.as_proto())
    rest = add("Slice", add("Shape", rows, T=dtype), constant([2]), constant([-1]), T=_INT32, Index=_INT32)
    shape = add("ConcatV2", constant([-1]), rest, constant(0), T=_INT32)
    nodes[shape].attr["N"].i = 2
    graphdef.become(node, "Reshape", [rows, shape], T=dtype)
