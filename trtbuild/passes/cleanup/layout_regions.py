"""A region is a connected set of nodes that would do the same work in any order of the axes."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from trtbuild.graph import Constant, Node, Tensor, Variable
from trtbuild.passes.cleanup.transposes import merge_transposes, permutation
from trtbuild.passes.cleanup.weights import is_rewritable
from trtbuild.passes.context import Context
from trtbuild.passes.rewiring import (
    ELEMENTWISE,
    QUANTIZERS,
    REDUCTIONS,
    axes_of,
    fresh_variable,
    integers,
    made_by,
)

Order = tuple[int, ...]
_WITH_AXIS = {"Concat": 0, "Split": 0, "Softmax": -1, "LogSoftmax": -1}
_MOVABLE = ELEMENTWISE | REDUCTIONS | {*_WITH_AXIS, "Pad", "Slice"}


def cancel_transposes(context: Context) -> None:
    """Run a region of elementwise operators, Concats, Pads, Slices and reductions in the layout from before
    its Transposes, where that leaves fewer Transposes. Nothing is put next to a quantizer."""
    transposes = list(context.nodes("Transpose"))
    seeds = [r for node in transposes for r in node.outputs[0].consumers if r.is_op(*_MOVABLE)]
    if not seeds or not any(made_by(node.inputs[0], *_MOVABLE) for node in transposes):
        return
    if merge_transposes.__name__ in context.config.rewrite.skip:
        return  # it finishes the job
    seen: set[Node] = set()
    for seed in seeds:
        if seed not in seen and _is_movable(context, seed):
            region = _Region(context, seed)
            seen.update(region.nodes)
            if (order := region.best_order()) is not None:
                context.changed(region.neighbours(), "the operators between them work in either layout")
                region.move(order)


def _data(node: Node) -> list[int]:
    """The positions of the inputs that have the layout."""
    many = node.op in ELEMENTWISE or node.op == "Concat"
    return [index for index in range(len(node.inputs) if many else 1) if node.input(index)]


def _is_movable(context: Context, node: Node) -> bool:
    if not node.is_op(*_MOVABLE) or not node.outputs or not (rank := context.shapes.rank(node.outputs[0])):
        return False
    if any(context.shapes.rank(node.inputs[index]) is None for index in _data(node)):
        return False
    if node.op in REDUCTIONS:
        return bool(node.attrs.get("keepdims", 1)) and axes_of(node) is not None
    if node.op == "Pad":
        return node.input(3) is None and len(integers(node.input(1)) or ()) == 2 * rank
    if node.op == "Slice":
        return integers(node.input(3)) is not None
    return "Softmax" not in node.op or context.model.opset >= 13  # before, it flattens the trailing axes


def _inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


class _Region:
    def __init__(self, context: Context, seed: Node) -> None:
        self.context, self.graph = context, seed.owner
        self.rank = context.shapes.rank(seed.outputs[0]) or 0
        self.nodes = {seed: None}
        pending = [seed]
        while pending:
            for other in self._adjacent(pending.pop()):
                if other not in self.nodes and self._belongs(other):
                    self.nodes[other] = None
                    pending.append(other)
        inputs = (node.inputs[index] for node in self.nodes for index in _data(node))
        self.entries = [x for x in dict.fromkeys(inputs) if x.producer not in self.nodes]
        self.results = [x for node in self.nodes for x in node.outputs if x.name]

    def _adjacent(self, node: Node) -> Iterator[Node]:
        for tensor in (node.inputs[index] for index in _data(node)):
            if (maker := tensor.producer) is not None:
                yield maker
                if maker.is_op("Transpose") and tensor.outputs[0] is not node:
                    yield tensor.outputs[0]
                elif maker.is_op("Transpose"):
                    yield from tensor.outputs
        for tensor in node.outputs:
            yield from tensor.outputs

    def _belongs(self, node: Node) -> bool:
        movable = node.owner is self.graph and _is_movable(self.context, node)
        return movable and self.context.shapes.rank(node.outputs[0]) == self.rank

    def _order(self, node: Node | None) -> Order | None:
        order = permutation(self.context, node) if node and node.is_op("Transpose") else None
        return tuple(order) if order and len(order) == self.rank else None

    def _outside(self, tensor: Tensor) -> list[Node]:
        return [reader for reader in tensor.consumers if reader not in self.nodes]

    def neighbours(self) -> list[Node]:
        around = [x.producer for x in self.entries] + [r for x in self.results for r in self._outside(x)]
        return [node for node in dict.fromkeys(around) if node is not None and self._order(node)]

    def best_order(self) -> Order | None:
        """The permutation that the region can do without, if that saves Transposes."""
        if any(not self._can_enter(x) for x in self.entries):
            return None
        if any(reader.op in QUANTIZERS for x in self.results for reader in self._outside(x)):
            return None
        orders = Counter(order for x in self.entries if (order := self._order(x.producer)))
        return next((order for order, _ in orders.most_common(2) if self._saving(order) > 0), None)

    def _can_enter(self, tensor: Tensor) -> bool:
        if isinstance(tensor, Constant):
            return is_rewritable(tensor)
        if self.context.shapes.rank(tensor) == 0:
            return True
        quantized = tensor.producer is not None and tensor.producer.op in QUANTIZERS
        return not quantized and self.context.shapes.rank(tensor) is not None

    def _has_layout(self, tensor: Tensor) -> bool:
        shape = self.context.shapes.shape(tensor)
        return shape is None or any(dim != 1 for dim in shape)

    def _saving(self, order: Order) -> int:
        saving, inner = 0, set()
        for x in self.entries:
            if (
                x.producer is not None
                and self._order(x.producer)
                and x.producer.inputs[0].producer in self.nodes
            ):
                inner.add(x.producer)  # from the region back into it, so it stays in any layout
                saving -= bool(self._outside(x)) or self.context.is_output(x)
            elif isinstance(x, Variable) and self._has_layout(x):
                own = self._order(x.producer)
                goes = own is not None and not self._outside(x) and not self.context.is_output(x)
                saving += goes - (own != order)
        for x in self.results:
            readers = [self._order(reader) for reader in self._outside(x) if reader not in inner]
            saving += readers.count(_inverse(order)) - (None in readers or self.context.is_output(x))
        return saving

    def move(self, order: Order) -> None:
        """Transposes that end up next to each other are left to `merge_transposes`."""
        moved = {x: self._entering(x, order) for x in self.entries if self._has_layout(x)}
        for x in self.results:
            maker = x.inputs[0]
            moved[x] = maker.outputs[maker.outputs.index(x)] = fresh_variable(self.context, x)
            name = self.context.model.fresh_name(maker.name)
            Node(self.graph, "Transpose", name, [moved[x]], [x], {"perm": list(order)})
        for node in self.nodes:
            for index in _data(node):
                if node.inputs[index] in moved:
                    node.inputs[index] = moved[node.inputs[index]]
            self._renumber_axes(node, order)

    def _entering(self, x: Tensor, order: Order) -> Tensor:
        edit, back = self.context.edit(next(r for r in x.outputs if r in self.nodes)), _inverse(order)
        if isinstance(x, Constant):
            return edit.const(x.values.reshape((1,) * (self.rank - len(x.shape)) + x.shape).transpose(back))
        if x.producer is not None and self._order(x.producer) == order:
            return x.producer.inputs[0]
        if missing := self.rank - (self.context.shapes.rank(x) or 0):
            x = edit.over_axes("Unsqueeze", x, range(missing))
        return edit.op("Transpose", x, perm=list(back))

    def _renumber_axes(self, node: Node, order: Order) -> None:
        edit = self.context.edit(node)
        if node.op in _WITH_AXIS:
            node.attrs["axis"] = order[node.attrs.get("axis", _WITH_AXIS[node.op])]
        elif node.op == "Pad":
            pads = np.reshape(integers(node.inputs[1]) or (), (2, -1))
            node.inputs[1] = edit.const(pads[:, _inverse(order)].reshape(-1), np.int64)
        elif "axes" in node.attrs:
            node.attrs["axes"] = [order[axis] for axis in node.attrs["axes"]]
        elif node.op not in ELEMENTWISE and (axes := node.input(index := 3 if node.op == "Slice" else 1)):
            node.inputs[index] = edit.const([order[axis] for axis in integers(axes) or ()], axes.dtype)
