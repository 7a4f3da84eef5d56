"""Load, save, sort, walk and edit graphs without graphsurgeon's losses."""

from trtbuild.graph.cloning import clone
from trtbuild.graph.editing import Builder, Operand, absorb, copy_into, redirect
from trtbuild.graph.exporting import node_proto, tensor_proto, to_proto
from trtbuild.graph.importing import from_proto, import_nodes
from trtbuild.graph.ir import Constant, Graph, Model, Node, Tensor, Variable, source_name
from trtbuild.graph.reading import load, weight_files
from trtbuild.graph.walk import (
    all_constants,
    all_graphs,
    all_nodes,
    captured,
    graph_outputs,
    reads,
    sort,
    tidy,
    tidy_graph,
    unlink,
)
from trtbuild.graph.weights import Array, DType, byte_size, numpy_type, onnx_type, type_name
from trtbuild.graph.writing import save

__all__ = [
    "Array", "Builder", "Constant", "DType", "Graph", "Model", "Node", "Operand", "Tensor", "Variable",
    "absorb", "all_constants", "all_graphs", "all_nodes", "byte_size", "captured", "clone", "copy_into",
    "from_proto", "graph_outputs", "import_nodes", "load", "node_proto", "numpy_type", "onnx_type", "reads",
    "redirect", "save", "sort", "source_name", "tensor_proto", "tidy", "tidy_graph", "to_proto", "type_name",
    "unlink", "weight_files",
]  # fmt: skip
