"""A TensorFlow graph with its weights, as every reader hands it on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from trtbuild.errors import ModelError
from trtbuild.graph import Array
from trtbuild.sources.request import Dims, Feed
from trtbuild.sources.tf.compat import op_def_registry
from trtbuild.sources.tf.graphdef import GraphDef, all_nodes, become_placeholder

_LARGE_BYTES = 4096
_LEFTOVERS = ("_output_shapes", "_class")
_FLOATS = {dtype.as_datatype_enum: dtype for dtype in (tf.float16, tf.float32, tf.float64)}


@dataclass
class Program:
    """`inputs` and `outputs` map the user's names to tensors, where the format declares them.

    Large constants are held in `weights`, and their nodes are hollow: TensorFlow and tf2onnx copy a graph
    dozens of times. `read_variables` gives the values of the named variable nodes.
    """

    graph: GraphDef
    weights: dict[str, Array] = field(default_factory=dict)
    read_variables: Callable[[list[str]], dict[str, Array]] | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    output_dims: dict[str, Dims] = field(default_factory=dict)
    native: Callable[[Feed], Feed] | None = None  # runs the whole model without a session
    framework: str = f"TensorFlow {tf.__version__}"
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def strip_leftovers(graph: GraphDef) -> None:
    """Drop devices, colocation, and recorded shapes, which go stale when a graph is edited or cut."""
    for node in all_nodes(graph):
        node.device = ""
        for name, default in _defaults(node.op):  # a saver may have left these out
            if name not in node.attr:
                node.attr[name].CopyFrom(default)
    for node in graph.node:
        # A call's recorded shapes go too: it is about to be inlined. Function bodies keep theirs.
        for name in _LEFTOVERS:
            if name in node.attr:
                del node.attr[name]
        # Before version 22, an empty shape on a placeholder meant an unknown one.
        if node.op == "Placeholder" and graph.versions.producer <= 21 and not node.attr["shape"].shape.dim:
            node.attr["shape"].shape.unknown_rank = True


@cache
def _defaults(op: str) -> list[tuple[str, Any]]:
    definition = op_def_registry.get(op)
    attributes = definition.attr if definition else ()
    return [(each.name, each.default_value) for each in attributes if each.HasField("default_value")]


def hollow(graph: GraphDef, weights: dict[str, Array]) -> GraphDef:
    """Move the large float constants into `weights`. The result is a copy, which frees their memory."""
    for node in graph.node:
        if node.op != "Const" or node.input or node.attr["dtype"].type not in _FLOATS:
            continue
        tensor: Any = node.attr["value"].tensor
        if len(content := tensor.tensor_content) > _LARGE_BYTES:
            flat = np.frombuffer(content, _FLOATS[node.attr["dtype"].type].as_numpy_dtype)
            dims = [dim.size for dim in tensor.tensor_shape.dim]
            if flat.size != np.prod(dims):
                raise ModelError(f"The constant '{node.name}' is damaged: its data does not fit its shape.")
            weights[node.name] = flat.reshape(dims)
            tensor.ClearField("tensor_content")
    return type(graph).FromString(graph.SerializeToString())


def as_placeholders(graph: GraphDef, weights: dict[str, Array]) -> GraphDef:
    """A copy in which the hollow constants are placeholders, so that nothing takes them for zeros."""
    copy = type(graph).FromString(graph.SerializeToString())
    for node in copy.node:
        if node.op == "Const" and node.name in weights:
            become_placeholder(node, node.attr["dtype"].type, weights[node.name].shape)
    return copy
