"""ModelProto to graph. Constant nodes become constants, and every name becomes unique in the model."""

from collections import ChainMap
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from trtbuild.errors import ModelError
from trtbuild.graph.collecting import no_full_collections
from trtbuild.graph.ir import Constant, Graph, Model, Node, Tensor, Variable
from trtbuild.graph.walk import all_graphs, sort
from trtbuild.graph.weights import LARGE_BYTES, Array, Stored, numpy_type

MAX_NESTING = 24
_MEANS_ANY_SIZE = (1 << 31) - 1  # as -1 does
_MAX_SPARSE_ELEMENTS = 1 << 29
_CONSTANT_TYPES = {"int": np.int64, "float": np.float32, "string": np.object_}
Scope = ChainMap[str, Tensor]


@no_full_collections()
def from_proto(proto: onnx.ModelProto, *, lenient: bool = False) -> Model:
    """External references in `proto` must be absolute, as `to_proto` writes them."""
    header = onnx.ModelProto()
    for descriptor, value in proto.ListFields():
        if descriptor.name in ("graph", "opset_import", "training_info"):
            continue
        if isinstance(value, int | str | bytes):
            setattr(header, descriptor.name, _text(value) if isinstance(value, bytes) else value)
        else:
            getattr(header, descriptor.name).extend(value)
    opsets = {_domain(entry.domain): entry.version for entry in proto.opset_import}
    model = Model(Graph(), {"": 1 if proto.ir_version < 3 else 11} | opsets, header)
    model.graph = _Importer(model).graph(proto.graph, ChainMap())
    model.graph.outputs = list(dict.fromkeys(model.graph.outputs))  # listed twice, it is still one output
    try:
        for graph in reversed(list(all_graphs(model.graph))):
            sort(graph)
    except ModelError as cycle:
        model.faults.append(cycle.message)
    if model.faults and not lenient:
        raise ModelError(
            "The ONNX graph is malformed.",
            "Export the model again, or mend the script that edited it.",
            details=model.faults[:10],
        )
    return model


def import_nodes(
    model: Model, owner: Graph, nodes: onnx.GraphProto, bound: dict[str, Tensor]
) -> list[Tensor]:
    """Add a graph's nodes to `owner`, reading free names from `bound`, and return its outputs."""
    made = _Importer(model).graph(nodes, ChainMap(bound))
    for node in made.nodes:
        node.owner = owner
    owner.nodes += made.nodes
    return made.outputs


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else _text(name)


def _declare(variable: Variable, declared: onnx.TypeProto) -> None:
    kind = declared.WhichOneof("value")
    if kind == "tensor_type":
        tensor = declared.tensor_type
        variable.dtype = numpy_type(tensor.elem_type) if tensor.elem_type else None
        if tensor.HasField("shape"):
            variable.shape = [
                dim.dim_value
                if dim.HasField("dim_value") and 0 <= dim.dim_value < _MEANS_ANY_SIZE
                else _text(dim.dim_param) or None
                for dim in tensor.shape.dim
            ]
    elif kind:
        variable.other_type = declared


def _values(tensor: onnx.TensorProto) -> Array | Stored:
    dtype, shape = numpy_type(tensor.data_type), tuple(tensor.dims)
    if any(size < 0 for size in shape):
        raise ValueError("it has a negative dimension")
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return numpy_helper.to_array(tensor)
    entries = {entry.key: entry.value for entry in tensor.external_data}
    stored = Stored(Path(entries["location"]), int(entries["offset"]), dtype, shape)
    if stored.length != int(entries["length"]):
        raise ValueError("its bytes do not fit its shape")
    return stored


def _dense(sparse: onnx.SparseTensorProto) -> Array:
    values, indices = (Constant("", _values(part)).values for part in (sparse.values, sparse.indices))
    if np.prod(sparse.dims, dtype=np.float64) > _MAX_SPARSE_ELEMENTS:
        raise ValueError("it is too large to make dense")
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


class _Importer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.node_names: set[str] = set()
        self.depth = 0

    def graph(self, proto: onnx.GraphProto, outer: Scope) -> Graph:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ModelError(f"Subgraphs are nested more than {MAX_NESTING} deep, which is the limit.")
        graph, scope = Graph(_text(proto.name) or "graph"), outer.new_child()
        graph.doc_string = _text(proto.doc_string)
        for weight in proto.initializer:
            self._define(scope, self._constant(weight.name, weight), weight.name, "an initializer")
        for sparse in proto.sparse_initializer:
            name = sparse.values.name
            self._define(scope, self._constant(name, sparse), name, "an initializer")
        for info in proto.input:
            if isinstance(scope.maps[0].get(info.name), Constant):
                self.model.overridable.append(_text(info.name))
                continue
            graph.inputs.append(Variable(_text(info.name)))
            self._define(scope, graph.inputs[-1], info.name, "an input")
        made = [self._node(graph, node, index, scope) for index, node in enumerate(proto.node)]
        for source, node in zip(proto.node, made, strict=True):
            if node:
                node.inputs.extend([self._find(scope, name, node.label) for name in source.input])
                node.attrs.update(
                    (_text(a.name), self._attribute(source, a, scope)) for a in source.attribute
                )
        graph.outputs = [self._find(scope, info.name, "the graph's output list") for info in proto.output]
        for info in (*proto.value_info, *proto.output, *proto.input):
            if isinstance(tensor := scope.maps[0].get(info.name), Variable):
                _declare(tensor, info.type)
        self.depth -= 1
        return graph

    def _node(self, graph: Graph, proto: onnx.NodeProto, index: int, scope: Scope) -> Node | None:
        op, domain = _text(proto.op_type), _domain(proto.domain)
        name = _text(proto.name) or f"{op}_{index}"
        if op == "Constant" and not domain and len(proto.output) == len(proto.attribute) == 1:
            constant = self._constant(proto.output[0], proto.attribute[0])
            self._define(scope, constant, proto.output[0], f"Constant '{name}'")
            return None
        if name in self.node_names:
            name = self.model.fresh_name(name)
        self.node_names.add(name)
        outputs = [Variable(_text(output)) for output in proto.output]
        node = Node(graph, op, name, (), outputs, domain=domain)
        for output, key in zip(outputs, proto.output, strict=True):
            if key:
                self._define(scope, output, key, node.label)
        if "~" in name:
            self.model.names.add(name)
        if proto.doc_string or proto.overload or proto.metadata_props:
            node.extras = onnx.NodeProto(
                doc_string=_text(proto.doc_string) or None,
                overload=_text(proto.overload) or None,
                metadata_props=proto.metadata_props,
            )
        return node

    def _define(self, scope: Scope, tensor: Tensor, key: str, by: str) -> None:
        if not key:
            self.model.faults.append(f"{by} has no name")
        elif key in scope.maps[0]:
            self.model.faults.append(f"the tensor name '{tensor.name}' is a duplicate: {by} defines it again")
        if tensor.name in self.model.names:
            tensor.name = self.model.fresh_name(tensor.name)
        self.model.names.add(tensor.name)
        scope.maps[0][key] = tensor

    def _find(self, scope: Scope, name: str, reader: str) -> Tensor:
        if not name:
            return Variable("")
        for names in scope.maps:
            if name in names:
                return names[name]
        self.model.faults.append(f"{reader} reads '{_text(name)}', which nothing produces (a dangling input)")
        scope[name] = Variable(_text(name))
        return scope[name]

    def _constant(
        self, name: str, proto: onnx.TensorProto | onnx.SparseTensorProto | AttributeProto
    ) -> Constant:
        try:
            held: Any = onnx.helper.get_attribute_value(proto) if isinstance(proto, AttributeProto) else proto
            if isinstance(held, onnx.TensorProto):
                values = _values(held)
                if isinstance(values, Stored) and values.length <= LARGE_BYTES and self._readable(values):
                    values = values.read()
            elif isinstance(held, onnx.SparseTensorProto):
                values = _dense(held)
            else:
                assert isinstance(proto, AttributeProto)
                values = np.array(held, _CONSTANT_TYPES[proto.name.removeprefix("value_").removesuffix("s")])
        except (ValueError, TypeError, KeyError, IndexError, OSError, MemoryError) as error:
            raise ModelError(f"The constant '{_text(name)}' is damaged: {error}.") from error
        return Constant(_text(name), values)

    @staticmethod
    def _readable(stored: Stored) -> bool:
        return stored.path.is_file() and stored.path.stat().st_size >= stored.offset + stored.length

    def _attribute(self, node: onnx.NodeProto, proto: AttributeProto, scope: Scope) -> Any:
        """A Python value where that loses nothing, and otherwise the AttributeProto itself."""
        match proto.type:
            case AttributeProto.INT:
                return proto.i
            case AttributeProto.FLOAT:
                return proto.f
            case AttributeProto.INTS:
                return list(proto.ints)
            case AttributeProto.FLOATS if proto.floats or not node.domain:
                return list(proto.floats)
            case AttributeProto.STRING if _text(proto.s).encode() == proto.s:
                return proto.s.decode()
            case AttributeProto.STRINGS if proto.strings or not node.domain:
                return [_text(item) for item in proto.strings]
            case AttributeProto.TENSOR:
                return self._constant(proto.t.name, proto.t)
            case AttributeProto.GRAPH:
                return self.graph(proto.g, scope)
        return proto
