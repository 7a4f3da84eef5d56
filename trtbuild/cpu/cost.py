"""What one run of a graph takes, estimated from its shapes alone, and so the same on every machine."""

import math
from contextlib import suppress
from dataclasses import dataclass

from trtbuild import graph, shapes
from trtbuild.graph import Graph, Model, Node, Tensor, reads
from trtbuild.profiles import Shape

_RUNTIME_OVERHEAD = 3  # scratch buffers, and the reference running beside the result
_COPIES_OF_WEIGHTS = 8  # in a framework or the runtime, for the source and for two graphs, packed and not
_INPUT_BYTES, _OUTPUT_BYTES = 32, 80  # for each element: copies between processes, and comparing in float64
# Work is counted in seconds of two ordinary cores.
_MULTIPLY_ADDS, _ELEMENTS, _NODES, _CALL = 6e10, 4e8, 1e5, 1e-3
_NODES_LOADED, _BYTES_LOADED, _LOAD = 1500, 1.5e8, 0.01
_ASSUMED_STEPS = 32


@dataclass(frozen=True)
class Cost:
    memory: int
    work: float


def dimensions(model: Model, sizes: dict[str, Shape]) -> dict[str, int]:
    """The size that each named input dimension has."""
    pairs = (pair for x in model.graph.inputs for pair in zip(x.shape or (), sizes[x.name], strict=False))
    return {name: size for name, size in pairs if isinstance(name, str)}


def of_loading(model: Model) -> float:
    """The work of writing a changed copy of the graph, and opening it."""
    return (
        _LOAD + sum(1 for _ in graph.all_nodes(model.graph)) / _NODES_LOADED + _weights(model) / _BYTES_LOADED
    )


def held_at_any_size(model: Model) -> int:
    return _COPIES_OF_WEIGHTS * _weights(model)


def _weights(model: Model) -> int:
    """As they are run: in 32 bits."""
    return 4 * sum(each.size for each in graph.all_constants(model.graph))


def of_running(model: Model, sizes: dict[str, Shape]) -> Cost:
    """`model` must be annotated. An unknown size counts as 1."""
    estimate = _Estimate(dimensions(model, sizes))
    inner = estimate.of(model.graph)
    given, returned = (
        sum(map(estimate.elements, ends)) for ends in (model.graph.inputs, model.graph.outputs)
    )
    held = _INPUT_BYTES * given + _OUTPUT_BYTES * returned
    return Cost(_RUNTIME_OVERHEAD * inner.memory + held, _CALL + inner.work + held / _ELEMENTS / 4)


def multiply_adds(model: Model, sizes: dict[str, Shape]) -> dict[str, int]:
    """Of each node that has any, for one run of it. `model` must be annotated."""
    estimate = _Estimate(dimensions(model, sizes))
    return {
        node.name: count for node in graph.all_nodes(model.graph) if (count := estimate.products(node)[0])
    }


class _Estimate:
    def __init__(self, named: dict[str, int]) -> None:
        self.named, self.sizes = named, dict(named)

    def shape(self, tensor: Tensor) -> list[int]:
        for dim in tensor.shape or ():
            if isinstance(dim, str) and dim not in self.sizes:
                self.sizes[dim] = 1
                with suppress(KeyError, ValueError, ArithmeticError):
                    self.sizes[dim] = shapes.evaluate(dim, self.named)
        return [self.sizes[dim] if isinstance(dim, str) else dim or 1 for dim in tensor.shape or ()]

    def elements(self, tensor: Tensor) -> int:
        return math.prod(self.shape(tensor))

    def of(self, owner: Graph) -> Cost:
        """Memory is that of the tensors which are alive at the same time."""
        read = {node: reads(node) for node in owner.nodes}
        last_reader: dict[Tensor, Node | None] = {
            tensor: node for node in owner.nodes for tensor in read[node]
        }
        last_reader |= dict.fromkeys(owner.outputs)
        alive: dict[Tensor, int] = {}
        now, peak, work = 0, 0, 0.0
        for node in owner.nodes:
            for made in node.outputs:
                alive[made] = self.elements(made) * max(4, made.dtype.itemsize if made.dtype else 0)
                now += alive[made]
            inside = self._inside(node)
            peak = max(peak, now + inside.memory)
            work += 1 / _NODES + inside.work + sum(map(self.elements, node.outputs)) / _ELEMENTS
            now -= sum(alive.pop(tensor, 0) for tensor in read[node] if last_reader[tensor] is node)
        return Cost(peak, work)

    def _inside(self, node: Node) -> Cost:
        """What the node holds and does beyond writing its outputs."""
        if node.attrs and (bodies := [self.of(body) for body in node.bodies]):
            steps = 1 if node.op == "If" else _ASSUMED_STEPS
            return Cost(max(each.memory for each in bodies), steps * max(each.work for each in bodies))
        products, scratch = self.products(node)
        return Cost(4 * scratch, products / _MULTIPLY_ADDS + scratch / _ELEMENTS)

    def products(self, node: Node) -> tuple[int, int]:
        """Its multiply-adds, and the elements that it holds for them."""
        if len(node.inputs) < 2 or not node.outputs or not node.outputs[0].name:
            return 0, 0
        first, second, result = (self.shape(x) or [1] for x in (*node.inputs[:2], node.outputs[0]))
        scratch = products = 0
        if node.op in ("Conv", "ConvTranspose"):
            places = result if node.op == "Conv" else first
            scratch = math.prod(places[2:]) * math.prod(second[1:]) * (node.op != "Conv" or len(first) > 4)
            products = math.prod(places) * math.prod(second[1:])
        elif node.op in ("Einsum", "Gemm", "MatMul"):
            products = math.prod(result) * first[0 if node.attrs.get("transA") else -1]
        elif node.op in ("GRU", "LSTM", "RNN"):
            products = 2 * math.prod(first[:2]) * math.prod(second)
        elif node.op == "Attention" and len(second) > 2:
            scratch = (
                math.prod(first[:-1])
                * second[-2]
                * (node.attrs.get("q_num_heads", 1) if len(first) == 3 else 1)
            )
            products = 2 * math.prod(first) * second[-2]
        return products, scratch
