"""A region is a connected set of nodes that would do the same work in any order of the axes.

A region is moved only if the graph then has fewer Transposes, counted on the graph as it is at that moment,
and the move itself leaves exactly that many. No clean-up adds a Transpose, so the moves come to an end.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from trtbuild.graph import Constant, Node, Tensor, Variable, unlink
from trtbuild.ops import ELEMENTWISE, QUANTIZERS, REDUCTIONS, default_axis
from trtbuild.passes.cleanup.transposes import permutation
from trtbuild.passes.cleanup.weights import is_rewritable
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import axes_of, fresh_variable, integers, made_by, substitute
from trtbuild.shapes import Dim

Order = tuple[int, ...]
_WITH_AXIS = ("Concat", "LogSoftmax", "Softmax", "Split")
_MOVABLE = ELEMENTWISE | REDUCTIONS | {*_WITH_AXIS, "Pad", "Slice"}


def cancel_transposes(context: Context) -> None:
    """Run a region of elementwise operators, Concats, Pads, Slices and reductions in the layout from before
    its Transposes, where that leaves fewer Transposes. Nothing is put next to a quantizer."""
    transposes = list(context.nodes("Transpose"))
    seeds = [r for node in transposes for r in node.outputs[0].consumers if r.is_op(*_MOVABLE)]
    if not seeds or not any(made_by(node.inputs[0], *_MOVABLE) for node in transposes):
        return
    new_shapes: dict[Tensor, tuple[Dim, ...]] = {}
    for nodes in _connected(context, seeds):
        region = _Region(context, nodes, new_shapes)
        if (order := region.best_order()) is not None:
            context.changed(region.neighbours(), "the operators between them work in either layout")
            region.move(order)


def _connected(context: Context, seeds: list[Node]) -> list[dict[Node, None]]:
    """The regions of the seeds. No node is in two."""
    kinds = {
        node: (node.owner, context.shapes.rank(node.outputs[0]))
        for node in context.nodes(*_MOVABLE)
        if _is_movable(context, node)
    }
    regions, asked = [], set[Tensor]()

    def adjacent(node: Node) -> Iterator[Node]:
        for tensor in (node.inputs[index] for index in _data(node)):
            yield from tensor.inputs
            if made_by(tensor, "Transpose") and tensor not in asked:
                asked.add(tensor)
                if all(reader in kinds for reader in tensor.outputs):
                    yield from tensor.outputs  # it only goes if they all move
        for tensor in node.outputs:
            yield from tensor.outputs

    taken: set[Node] = set()
    for seed in seeds:
        if seed in kinds and seed not in taken:
            taken.add(seed)
            nodes = [seed]
            for node in nodes:
                for other in adjacent(node):
                    if other not in taken and kinds.get(other) == kinds[seed]:
                        taken.add(other)
                        nodes.append(other)
            regions.append(dict.fromkeys(nodes))
    return regions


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


def _then(first: Order, second: Order) -> Order:
    return tuple(first[axis] for axis in second)


class _Region:
    """Moved by an order, each tensor in it becomes the one whose Transpose by that order it was."""

    def __init__(
        self, context: Context, nodes: dict[Node, None], new_shapes: dict[Tensor, tuple[Dim, ...]]
    ) -> None:
        """`new_shapes` is for the tensors that earlier moves made."""
        self.context, self.nodes, self.new_shapes = context, nodes, new_shapes
        self.results = [x for node in nodes for x in node.outputs if x.name]
        self.rank = len(self._shape(self.results[0]) or ())
        self.as_it_is = tuple(range(self.rank))
        reads = [(node.inputs[index], node) for node in nodes for index in _data(node)]
        self.times_read = Counter(x for x, _ in reads)
        self.entries = {x: reader for x, reader in reads if x.producer not in nodes}
        self.moving = [x for x in self.entries if self._has_layout(x)]
        self.made_redundant = {
            x.inputs[0] for x in self.moving if self._order(x.producer) and not self._is_needed_as_it_is(x)
        }

    def _shape(self, tensor: Tensor) -> tuple[Dim, ...] | None:
        return self.new_shapes.get(tensor) or self.context.shapes.shape(tensor)

    def _has_layout(self, tensor: Tensor) -> bool:
        shape = self._shape(tensor)
        return shape is None or any(dim != 1 for dim in shape)

    def _order(self, node: Node | None) -> Order | None:
        order = permutation(self.context, node) if node and node.is_op("Transpose") else None
        return tuple(order) if order and len(order) == self.rank else None

    def _is_needed_as_it_is(self, tensor: Tensor, other_reads: int = 0) -> bool:
        return len(tensor.outputs) > self.times_read[tensor] + other_reads or self.context.is_output(tensor)

    def _transposes_of(self, result: Tensor) -> dict[Node, Order]:
        return {reader: order for reader in result.outputs if (order := self._order(reader))}

    def neighbours(self) -> list[Node]:
        before = [x.inputs[0] for x in self.entries if self._order(x.producer)]
        return list(dict.fromkeys([*before, *(r for x in self.results for r in self._transposes_of(x))]))

    def best_order(self) -> Order | None:
        """The permutation that the region can do without, if that saves Transposes."""
        if any(not self._can_enter(x) for x in self.entries):
            return None
        if any(reader.op in QUANTIZERS for x in self.results for reader in x.outputs):
            return None
        orders = Counter(order for x in self.entries if (order := self._order(x.producer)))
        return next((order for order, _ in orders.most_common(2) if self._saving(order) > 0), None)

    def _can_enter(self, tensor: Tensor) -> bool:
        if isinstance(tensor, Constant):
            return is_rewritable(tensor)
        quantized = tensor.producer is not None and tensor.producer.op in QUANTIZERS
        return (shape := self._shape(tensor)) is not None and not (shape and quantized)

    def _way_in(self, entry: Tensor, order: Order) -> tuple[Tensor, Order]:
        """The moved entry is this tensor, moved too if the region makes it, transposed by this order."""
        if (own := self._order(entry.producer)) is None:
            return entry, _inverse(order)
        source = entry.inputs[0].inputs[0]
        return source, _then(_then(order, own) if source.producer in self.nodes else own, _inverse(order))

    def _saving(self, order: Order) -> int:
        """By how many the graph's Transposes would fall. It must count what `move` does."""
        computed = [x for x in self.moving if isinstance(x, Variable)]
        saving = len(self.made_redundant) - sum(self._way_in(x, order)[1] != self.as_it_is for x in computed)
        back = _inverse(order)
        for x in self.results:
            after = self._transposes_of(x)
            saving += sum(own == back and node not in self.made_redundant for node, own in after.items())
            saving -= self._is_needed_as_it_is(x, len(after))
        return saving

    def move(self, order: Order) -> None:
        after = {x: self._transposes_of(x) for x in self.results}
        still_needed = {x for x in self.results if self._is_needed_as_it_is(x, len(after[x]))}
        twins = {x: self._twin(x, order) for x in self.results}
        moved: dict[Tensor, Tensor] = dict(twins.items())
        moved |= {x: self._entering(x, order, moved) for x in self.moving}
        for node in self.made_redundant:
            unlink(node)
        for node in self.nodes:
            for index in _data(node):
                if node.inputs[index] in moved:
                    node.inputs[index] = moved[node.inputs[index]]
            self._renumber_axes(node, order)
            for index, x in enumerate(node.outputs):
                node.outputs[index] = twins.get(x, x)
                if x in still_needed:
                    self.context.edit(node).define(x, "Transpose", twins[x], perm=list(order))
        for x, transposes in after.items():
            for node, own in transposes.items():
                if node not in self.made_redundant:
                    node.inputs[0], node.attrs["perm"] = moved[x], list(_then(order, own))
                    if own == _inverse(order):
                        substitute(self.context, node, [moved[x]])

    def _twin(self, tensor: Tensor, order: Order) -> Variable:
        twin = fresh_variable(self.context, tensor)
        self.new_shapes[twin] = self._moved_shape(tensor, order)
        return twin

    def _moved_shape(self, tensor: Tensor, order: Order) -> tuple[Dim, ...]:
        shape = self._shape(tensor) or ()
        whole = (1,) * (self.rank - len(shape)) + shape
        return tuple(whole[axis] for axis in _inverse(order))

    def _entering(self, x: Tensor, order: Order, moved: dict[Tensor, Tensor]) -> Tensor:
        edit, missing = self.context.edit(self.entries[x]), self.rank - len(self._shape(x) or ())
        source, perm = self._way_in(x, order)
        if isinstance(x, Constant):
            return edit.const(x.values.reshape((1,) * missing + x.shape).transpose(perm))
        source = moved.get(source, source)
        if perm == self.as_it_is:
            return source
        source = edit.over_axes("Unsqueeze", source, range(missing)) if missing else source
        made = edit.op("Transpose", source, perm=list(perm))
        self.new_shapes[made] = self._moved_shape(x, order)
        return made

    def _renumber_axes(self, node: Node, order: Order) -> None:
        edit = self.context.edit(node)
        if node.op in _WITH_AXIS:
            node.attrs["axis"] = order[node.attrs.get("axis", default_axis(node.op, edit.model.opset))]
        elif node.op == "Pad":
            pads = np.reshape(integers(node.inputs[1]) or (), (2, -1))
            node.inputs[1] = edit.const(pads[:, _inverse(order)].reshape(-1), np.int64)
        elif "axes" in node.attrs:
            node.attrs["axes"] = [order[axis] for axis in node.attrs["axes"]]
        elif node.op not in ELEMENTWISE and (axes := node.input(index := 3 if node.op == "Slice" else 1)):
            node.inputs[index] = edit.const([order[axis] for axis in integers(axes) or ()], axes.dtype)
