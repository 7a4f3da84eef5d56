"""Follows one mask's selections through the graph, and builds their equivalent on whole tensors."""

import heapq
from collections.abc import Sequence

import numpy as np

from trtbuild.graph import Builder, Constant, DType, Graph, Node, Tensor
from trtbuild.passes.context import Context
from trtbuild.passes.masking import MASKABLE, masked
from trtbuild.passes.nonzero.bookkeeping import next_index, next_sizes
from trtbuild.passes.nonzero.selections import Index, Leading, Meaning, Selected, Sizes
from trtbuild.passes.rewiring import ELEMENTWISE, axes_of, integers

_SCATTER_REDUCTIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


class DataDependentError(Exception):
    """Its text names what needs the selection as it is."""


class DenseForm:
    def __init__(self, context: Context, graph: Graph, mask: Tensor, name: str) -> None:
        self.context, self.graph, self.source = context, graph, mask
        self.edit = Builder(context.model, Graph(), name)
        self.shape = context.shapes.shape(mask) or ()
        self.rank = len(self.shape)
        self.meanings: dict[Tensor, Meaning] = {}
        self.results: dict[Node, Tensor] = {}

    def follow(self, roots: Sequence[Node], place: dict[Node, int]) -> None:
        """Fills `results` with a new value for each node at which the selections end."""
        queued = set(roots)
        queue = [(place[root], root) for root in roots]
        while queue:
            _, node = heapq.heappop(queue)
            found = self._visit(node) if self.rank and node.owner is self.graph and not node.domain else None
            if found is None:
                raise DataDependentError(node.label)
            if not isinstance(found, list):
                self.results[node] = found
                continue
            for output, meaning in zip(node.outputs, found, strict=True):
                if self.context.is_output(output):
                    raise DataDependentError(f"the output '{output.name}'")
                self.meanings[output] = meaning
                for reader in (reader for reader in output.consumers if reader not in queued):
                    if reader not in place:
                        raise DataDependentError(reader.label)
                    queued.add(reader)
                    heapq.heappush(queue, (place[reader], reader))

    def _visit(self, node: Node) -> list[Meaning] | Tensor | None:
        """The meanings of the node's outputs, or their plain value, or None if it needs the real thing."""
        given = [self.meanings.get(x) for x in node.inputs]
        if node.op == "NonZero":
            return None if given[0] else [Index("cn", tuple(range(self.rank)))]
        if node.op in ("Compress", "Gather", "GatherND") and given[0] is None:
            return self._select(node, given[1])
        if node.op == "ScatterND":
            return self._scatter(node, given)
        if node.op == "Shape" and given[0] is not None:
            return self._shape(node, given[0])
        if node.op in ("Expand", "Reshape", "ConstantOfShape") and isinstance(given[-1], Sizes):
            return self._sized(node, given[0], given[-1])
        if node.op == "Slice" and given[0] is None:
            return self._leading(node, given)
        if node.op in (*MASKABLE, "ReduceMean") and isinstance(given[0], Selected):
            return self._reduce(node, given[0])
        if node.op in ELEMENTWISE and any(isinstance(each, Selected) for each in given):
            return self._elementwise(node, given)
        if any(isinstance(each, Sizes) for each in given):
            return next_sizes(self.context, self.edit, node, given)
        return next_index(node, given)

    def _mask(self, trailing: int) -> Tensor:
        mask = self.edit.cast(self.source, np.bool_)
        axes = range(self.rank, self.rank + trailing)
        return self.edit.over_axes("Unsqueeze", mask, axes) if trailing else mask

    def _trailing(self, x: Tensor) -> int | None:
        """How many axes `x` has beyond the mask's, if its first ones are proved to be the mask's."""
        shape = self.context.shapes.shape(x)
        if shape is None or None in self.shape or len(shape) < self.rank:
            return None
        fixed = self.context.shapes.fixed
        pairs = zip(shape, self.shape, strict=False)
        alike = all(a == b or (fixed(a) is not None and fixed(a) == fixed(b)) for a, b in pairs)
        return len(shape) - self.rank if alike else None

    def _is_index(self, meaning: Meaning | None, *layouts: str) -> bool:
        whole = tuple(range(self.rank))
        return isinstance(meaning, Index) and meaning.axes == whole and meaning.layout in layouts

    def _select(self, node: Node, index: Meaning | None) -> list[Meaning] | None:
        x, axis = node.inputs[0], node.attrs.get("axis", None if node.op == "Compress" else 0)
        if node.op == "Compress":
            fits = index is None and (axis == 0 or (axis is None and self.context.shapes.rank(x) == 1))
            if index is None and axis is None and not fits and self._is_as_long_as_the_mask(x):
                return [Selected(self.edit.op("Reshape", x, [-1]), 0)]
        elif node.op == "Gather":
            fits = axis == 0 and self._is_index(index, "n")
        else:
            fits = not node.attrs.get("batch_dims") and self._is_index(index, "nc", "n1")
        trailing = self._trailing(x)
        return [Selected(x, trailing)] if fits and trailing is not None else None

    def _is_as_long_as_the_mask(self, x: Tensor) -> bool:
        count = 1
        for dim in self.context.shapes.shape(x) or (None,):
            if dim is None:
                return False
            count = count * dim  # type: ignore[assignment]
        return self.shape == (count,)

    def _shape(self, node: Node, subject: Meaning) -> list[Meaning] | None:
        entries: list[int | Tensor | None]
        if isinstance(subject, Index):
            entries = [{"n": None, "1": 1, "c": len(subject.axes)}[axis] for axis in subject.layout]
        elif isinstance(subject, Selected):
            entries = [None, *(self.edit.dims(subject.dense, [axis]) for axis in range(-subject.trailing, 0))]
        else:
            return None
        kept = entries[node.attrs.get("start", 0) : node.attrs.get("end")]
        return [Sizes(tuple(kept))] if kept else None

    def _sized(self, node: Node, subject: Meaning | None, sizes: Sizes) -> list[Meaning] | None:
        """A node whose shape input is the number of selected elements, then other sizes."""
        first, *rest = sizes.entries
        if first is not None or None in rest:
            return None
        if isinstance(subject, Index):
            return [subject] if subject.layout == "n" + "1" * len(rest) and set(rest) <= {1} else None
        if isinstance(subject, Selected) and not rest:
            return None if subject.trailing else [subject]
        shape = self.edit.vector(*[1] * self.rank, *rest)
        if node.op == "ConstantOfShape":
            return [Selected(self.edit.op(node.op, shape, **node.attrs), len(rest))]
        if isinstance(subject, Selected) and subject.trailing == len(rest):
            if node.op == "Reshape":
                shape = self.edit.vector(*[0] * self.rank, *rest)
            return [Selected(self.edit.op(node.op, subject.dense, shape), len(rest))]
        if node.op == "Expand" and subject is None and self._is_same_for_all(node.inputs[0], len(rest)):
            return [Selected(self.edit.op("Expand", node.inputs[0], shape), len(rest))]
        return None

    def _leading(self, node: Node, given: list[Meaning | None]) -> list[Meaning] | None:
        plain = integers(node.input(1)) == [0] and all(
            node.input(index) is None or integers(node.input(index)) == [value]
            for index, value in ((3, 0), (4, 1))
        )
        return [Leading(node.inputs[0])] if plain and given[2] == Sizes((None,)) else None

    def _is_same_for_all(self, x: Tensor, trailing: int) -> bool:
        shape = self.context.shapes.shape(x)
        return shape is not None and (
            len(shape) <= trailing or (len(shape) == trailing + 1 and shape[0] == 1)
        )

    def _elementwise(self, node: Node, given: list[Meaning | None]) -> list[Meaning] | None:
        trailing, *others = {each.trailing for each in given if isinstance(each, Selected)}
        operands: list[Tensor] = []
        for x, meaning in zip(node.inputs, given, strict=True):
            if isinstance(meaning, Selected):
                operands.append(meaning.dense)
            elif meaning is None and (not x.name or self._is_same_for_all(x, trailing)):
                operands.append(x)
            else:
                return None
        # The elements that were left out may be the zeros.
        divides = node.op in ("Div", "Mod") and not isinstance(node.inputs[1], Constant)
        if others or (divides and getattr(self._dtype(node), "kind", "i") in "iu"):
            return None
        return [Selected(self.edit.op(node.op, *operands, **node.attrs), trailing)]

    def _dtype(self, node: Node) -> DType | None:
        return self.context.shapes.dtype(node.inputs[0])

    def _scatter(self, node: Node, given: list[Meaning | None]) -> Tensor | None:
        x, edit, updates = node.inputs[0], self.edit, given[2]
        trailing = self._trailing(x)
        if given[0] is not None or trailing is None or not self._is_index(given[1], "nc", "n1"):
            return None
        if isinstance(updates, Selected) and updates.trailing == trailing:
            new = updates.dense
        elif isinstance(updates, Leading) or updates is None:
            new = self._in_turn(node.inputs[2] if updates is None else updates.source)
        else:
            return None
        if (reduction := node.attrs.get("reduction", "none")) != "none":
            new = edit.op(_SCATTER_REDUCTIONS[reduction], x, new)
        return edit.op("Where", self._mask(trailing), new, x)

    def _in_turn(self, rows: Tensor) -> Tensor:
        """At each true element of the mask, the next of `rows`. A spare row serves the false ones."""
        edit = self.edit
        hits = edit.op("Reshape", edit.cast(self._mask(0), np.int32), [-1])
        turn = edit.op("Mul", edit.op("CumSum", hits, 0), hits)
        row = edit.op("Slice", edit.op("Shape", rows), [1], [np.iinfo(np.int32).max])
        spare = edit.op("Expand", edit.const(0, self.context.shapes.dtype(rows)), edit.vector(1, row))
        padded = edit.op("Concat", spare, rows, axis=0)
        return edit.op("Gather", padded, edit.op("Reshape", turn, edit.op("Shape", self.source)), axis=0)

    def _reduce(self, node: Node, x: Selected) -> list[Meaning] | Tensor | None:
        given, dtype, edit = axes_of(node), self._dtype(node), self.edit
        if given is None or dtype is None or (not given and node.attrs.get("noop_with_empty_axes")):
            return None
        axes = sorted(axis % (x.trailing + 1) for axis in given or range(x.trailing + 1))
        keepdims = node.attrs.get("keepdims", 1)
        inner = [self.rank + axis - 1 for axis in axes if axis]
        if axes[0] != 0:
            reduced = edit.over_axes(node.op, x.dense, inner, keepdims=keepdims)
            return [Selected(reduced, x.trailing - (0 if keepdims else len(inner)))]
        outer, op = list(range(self.rank)), "ReduceSum" if node.op == "ReduceMean" else node.op
        kept = masked(edit, op, x.dense, self._mask(x.trailing), dtype)
        result: Tensor = edit.over_axes(op, kept, outer + inner, keepdims=0)
        if node.op == "ReduceMean":
            ones = edit.op("Expand", edit.cast(self._mask(x.trailing), np.int32), edit.op("Shape", kept))
            count = edit.over_axes("ReduceSum", ones, outer + inner, keepdims=0)
            # The mean of nothing is undefined; ONNX Runtime makes it zero.
            count = edit.op("Where", edit.op("Equal", count, np.int32(0)), np.int32(1), count)
            result = edit.op("Div", result, edit.cast(count, dtype))
        return edit.over_axes("Unsqueeze", result, axes) if keepdims else result
