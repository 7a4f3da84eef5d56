"""Every layer of a graph, as the document that `inspect --json` prints and the page's table shows."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import onnx

from trtbuild import shapes
from trtbuild.graph import (
    Constant,
    Graph,
    Model,
    Node,
    Tensor,
    all_constants,
    byte_size,
    source_name,
    type_name,
)
from trtbuild.graph.collecting import no_full_collections
from trtbuild.outcome import Json
from trtbuild.profiles import Profile

_MOST_VALUES = 8
_MOST_ITEMS = 64


@no_full_collections()
def describe(
    model: Model,
    profiles: Sequence[Profile] = (),
    *,
    analysis: shapes.Analysis | None = None,
    accepted: "shapes.Accepted | None" = None,
) -> Json:
    """With `accepted`, the document also holds `sizes`, from which the page draws which sizes run."""
    tensors = _Tensors(shapes.infer(model, profiles) if analysis is None else analysis)
    nodes = list(_nodes(model.graph, tensors, None))
    constants = all_constants(model.graph)
    document = {
        "opset": model.opset,
        "inputs": [tensors[tensor] for tensor in model.graph.inputs],
        "outputs": [tensors[tensor] for tensor in model.graph.outputs],
        "totals": {
            "nodes": len(nodes),
            "parameters": sum(map(_parameters, constants)),
            "weight_bytes": sum(byte_size(constant.dtype, constant.shape) for constant in constants),
            "ops": dict(Counter(node["op"] for node in nodes).most_common()),
        },
        "faults": list(model.faults),
        "nodes": nodes,
    }
    if accepted is not None:
        document["sizes"] = [accepted.grid(index) for index in range(len(profiles))]
    return document


class _Tensors(dict[Tensor, Json]):
    """Each tensor is described once, however many nodes read it."""

    def __init__(self, analysis: shapes.Analysis) -> None:
        self.analysis = analysis
        self.types: dict[Any, str] = {}

    def __missing__(self, tensor: Tensor) -> Json:
        record = self[tensor] = {
            "name": tensor.name,
            "dtype": self._type(tensor),
            "shape": self._shape(tensor),
        }
        if isinstance(tensor, Constant):
            record["constant"] = True
            if tensor.size <= _MOST_VALUES and not tensor.stored:
                record["value"] = _plain(tensor.values.tolist())
        elif tensor.producer:
            record["producer"] = tensor.producer.name
        return record

    def _type(self, tensor: Tensor) -> str:
        if not isinstance(tensor, Constant) and tensor.other_type:
            return str(tensor.other_type.WhichOneof("value")).removesuffix("_type")
        dtype = self.analysis.dtype(tensor)
        dtype = tensor.dtype if dtype is None else dtype
        key = None if dtype is None else dtype.type
        if key not in self.types:  # numpy spells a name anew each time
            self.types[key] = type_name(dtype)
        return self.types[key]

    def _shape(self, tensor: Tensor) -> list[int | str | None] | None:
        shape = self.analysis.shape(tensor)
        if shape is None:
            return None
        return [dim if dim is None or isinstance(dim, int) else self._size(dim) for dim in shape]

    def _size(self, dim: shapes.Expr) -> int | str:
        return str(dim)


def _nodes(graph: Graph, tensors: _Tensors, parent: Json | None) -> Iterator[Json]:
    for node in graph.nodes:
        record = {
            "name": node.name,
            "op": node.op,
            "inputs": [tensors[tensor] for tensor in node.inputs],
            "outputs": [tensors[tensor] for tensor in node.outputs],
            "attributes": {name: _attribute(value, tensors) for name, value in node.attrs.items()},
            "parameters": sum(_parameters(tensor) for tensor in dict.fromkeys(node.inputs)),
            "consumers": _consumers(node),
        }
        if node.domain:
            record["domain"] = node.domain
        if parent:
            record["parent"] = parent
        yield record
        for name, value in node.attrs.items():
            if isinstance(value, Graph):
                yield from _nodes(value, tensors, {"node": node.name, "attribute": name})


def _consumers(node: Node) -> list[str]:
    return list(dict.fromkeys(reader.name for made in node.outputs if made.name for reader in made.outputs))


def _parameters(tensor: Tensor) -> int:
    """Shapes, axes and indices are constants too, but nobody trained them."""
    if not isinstance(tensor, Constant) or tensor.dtype.kind in "bOUS":
        return 0
    return 0 if tensor.dtype.kind in "iu" and tensor.dtype.itemsize >= 4 else tensor.size


def _attribute(value: Any, tensors: _Tensors) -> Any:
    if isinstance(value, Graph):
        return {"inputs": [tensors[t] for t in value.inputs], "outputs": [tensors[t] for t in value.outputs]}
    if isinstance(value, Constant):
        record = {
            "name": source_name(value.name),
            "dtype": type_name(value.dtype),
            "shape": list(value.shape),
        }
        small = value.size <= _MOST_VALUES and not value.stored
        return record | {"value": _plain(value.values.tolist())} if small else record
    if isinstance(value, onnx.AttributeProto):
        return f"<{onnx.AttributeProto.AttributeType.Name(value.type).lower()}>"
    if isinstance(value, list | tuple) and len(value) > _MOST_ITEMS:
        return f"<{len(value)} values>"
    return _plain(value)


def _plain(value: Any) -> Any:
    """Strict JSON: no NaN, no bytes, and a float32 without the digits that widening gave it."""
    if isinstance(value, bool | int | str):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)
