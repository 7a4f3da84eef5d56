"""A node alone in a model, with just the context that the parser needs to judge it fairly.

The parser treats a tensor differently when it follows from constants and shapes, or comes from a Q/DQ node,
so those producers come along. Anything else becomes an input. Nodes with equal signatures get equal answers.
"""

from __future__ import annotations

from collections.abc import Container, Hashable
from typing import TYPE_CHECKING, Any

import onnx

from trtbuild import graph
from trtbuild.engine.parser import fragments
from trtbuild.graph import Constant, Model, Node, Tensor
from trtbuild.ops import QDQ

if TYPE_CHECKING:
    from trtbuild.shapes import Analysis

_LARGEST_CONTEXT = 200
_GUESSED_RANK = 4


class Probes:
    """`cut` nodes are left out of every context. `numbers` gives each signature a lasting number."""

    def __init__(
        self, model: Model, analysis: Analysis, cut: Container[Node], numbers: dict[Hashable, int]
    ) -> None:
        self._model, self._analysis, self._numbers = model, analysis, numbers
        self._outputs = set(model.graph.outputs)
        self._derived: dict[Node, int] = {}  # with a bound on how many nodes each one brings along
        self._context: set[Node] = set()
        self._leaves: dict[Tensor, Hashable] = {}
        self.signatures: dict[Node, int] = {}
        for node in graph.all_nodes(model.graph):
            self.signatures[node] = self._number(node)
            if node not in cut:
                self._consider(node)

    def _consider(self, node: Node) -> None:
        if node.attrs and node.bodies:
            return
        variables = {t for t in node.inputs if t.name and not isinstance(t, Constant)}
        if node.is_op("Shape", "Size"):
            self._derived[node] = 1
        elif all(tensor.producer in self._derived for tensor in variables):
            size = 1 + sum(self._derived[tensor.inputs[0]] for tensor in variables)
            if size <= _LARGEST_CONTEXT:
                self._derived[node] = size
        if node in self._derived or node.op in QDQ:
            self._context.add(node)

    def _brings(self, node: Node, tensor: Tensor) -> Node | None:
        """The producer that comes along when `node` reads `tensor`."""
        producer = tensor.producer
        if producer not in self._context or node.is_op("Shape", "Size"):
            return None
        # One Q/DQ pair is context enough: a chain of them would drag the whole graph in.
        return None if node.op == "QuantizeLinear" and producer not in self._derived else producer

    def _number(self, node: Node) -> int:
        attributes = tuple((name, self._attribute(value)) for name, value in node.attrs.items())
        operands = tuple(self._operand(node, tensor) for tensor in graph.reads(node))
        results = tuple((bool(t.name), t in self._outputs) for t in node.outputs)
        key = (node.op, node.domain, self._model.opsets.get(node.domain), attributes, operands, results)
        return self._numbers.setdefault(key, len(self._numbers))

    def _attribute(self, value: Any) -> Hashable:
        if isinstance(value, int | float | str):
            return value
        if isinstance(value, Constant):
            return self._leaf(value)
        if isinstance(value, list | tuple):
            return tuple(map(self._attribute, value))
        if isinstance(value, onnx.AttributeProto):
            return bytes(value.SerializeToString())
        return len(self._numbers), id(value)  # a subgraph is never taken for another

    def _operand(self, node: Node, tensor: Tensor) -> Hashable:
        if not tensor.name:
            return None
        if producer := self._brings(node, tensor):
            return self.signatures[producer], producer.outputs.index(tensor)
        if tensor not in self._leaves:
            self._leaves[tensor] = self._leaf(tensor)
        return self._leaves[tensor]

    def _leaf(self, tensor: Tensor) -> Hashable:
        if not isinstance(tensor, Constant):
            return "input", str(self._dtype(tensor)), self._dims(tensor), self._is_vague(tensor)
        held = tensor.values if fragments.values_matter(tensor) and tensor.dtype.kind != "O" else None
        return "constant", str(tensor.dtype), tensor.shape, None if held is None else hash(held.tobytes())

    def _dtype(self, tensor: Tensor) -> graph.DType | None:
        return self._analysis.dtype(tensor)

    def _dims(self, tensor: Tensor) -> tuple[int | None, ...] | None:
        shape = self._analysis.shape(tensor)
        if shape is None:
            return None
        return tuple(d if d is None or isinstance(d, int) else self._analysis.fixed(d) for d in shape)

    def nodes(self, target: Node) -> list[Node]:
        """The target after its context, in order."""
        ordered: dict[Node, None] = {}

        def visit(node: Node) -> None:
            for tensor in graph.reads(node):
                if (producer := self._brings(node, tensor)) and producer not in ordered:
                    visit(producer)
            ordered[node] = None

        visit(target)
        return list(ordered)

    def is_faithful(self, nodes: list[Node]) -> bool:
        """Whether all is known of the probe's inputs that the parser may know in the whole graph."""
        shapes = [(self._dtype(t), self._analysis.shape(t)) for t in fragments.boundary(nodes)]
        return all(dtype is not None and shape is not None for dtype, shape in shapes)

    def has_unknown_sizes(self, nodes: list[Node]) -> bool:
        return any(map(self._is_vague, fragments.boundary(nodes)))

    def _is_vague(self, tensor: Tensor) -> bool:
        return any(dim is None for dim in self._analysis.shape(tensor) or ())

    def outline(self, nodes: list[Node]) -> onnx.ModelProto:
        inputs = []
        for tensor in fragments.boundary(nodes):
            dims = self._dims(tensor)
            shape = (None,) * _GUESSED_RANK if dims is None else dims
            inputs.append(fragments.value_info(tensor.name, self._dtype(tensor), shape))
        returned = [t for node in nodes for t in node.outputs if t in self._outputs]
        outputs = [fragments.value_info(t.name, self._dtype(t), None) for t in returned]
        return fragments.outline(self._model, nodes, inputs, outputs)
