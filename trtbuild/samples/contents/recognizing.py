"""Tell from what the graph does with an input what it must hold."""

from collections.abc import Iterator

import numpy as np

from trtbuild.graph import Model, Node, Tensor, Variable
from trtbuild.ops import COMPARISONS, ELEMENTWISE, OWN_DOMAIN, RECURRENT, RESHAPES, SCATTERS, operator
from trtbuild.samples import flow
from trtbuild.samples.contents.kinds import Contents, Kind
from trtbuild.shapes import Analysis, Dim, Expr
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.expr import symbol
from trtbuild.walk import reach

_SPREADS = RESHAPES | {"Cast", "Expand", "Identity", "Tile", "Transpose"}
_RESCALES = frozenset({"Add", "Ceil", "Div", "Floor", "Sub"})  # as a length is, after a strided window
_LONGEST_COUNTER = 1 << 20
_FREE_SEGMENTS = 10


def recognized(model: Model, analysis: Analysis, tensor: Variable) -> Contents | None:
    if tensor.dtype is None or tensor.name in analysis.signature.values:
        return None
    reader = _Reader(model, analysis, tensor)
    if tensor.dtype.kind not in "iu":
        return reader.definite() or reader.matrices() or reader.searched()
    ordered = reader.counts() or reader.offsets() or reader.lengths() or reader.searched()
    return ordered or reader.indices() or reader.classes()


class _Reader:
    def __init__(self, model: Model, analysis: Analysis, tensor: Variable) -> None:
        self.model, self.analysis, self.tensor = model, analysis, tensor
        self.shape = analysis.shape(tensor) or ()
        self.uses = flow.uses(tensor, flow.MOVES_VALUES | {"Where"})
        self.is_a_list = sum(size != 1 for size in self.shape) <= 1 and bool(self.shape)

    def _found(self, kind: Kind, limits: list[Dim]) -> Contents | None:
        contents = Contents.of(kind, self.analysis, limits)
        return contents if contents.limits else None

    def definite(self) -> Contents | None:
        """A Cholesky factorization that is written out takes the root of one cell after another."""
        if len(self.shape) < 2 or self.shape[-1] != self.shape[-2] or self.shape[-1] == 1:
            return None
        roots = [
            node
            for node, _ in flow.uses(self.tensor, flow.MOVES_VALUES | {"Sub", "Where"})
            if node.is_op("Sqrt")
        ]
        of_cells = [node for node in roots if (self.analysis.shape(node.inputs[0]) or ())[-2:] == (1, 1)]
        return Contents.of(Kind.DEFINITE, self.analysis) if len(of_cells) > 1 else None

    def matrices(self) -> Contents | None:
        if len(self.shape) < 2 or not any(_inverts(*use) for use in self.uses):
            return None
        is_whole = any(_inverts(*use) for use in flow.uses(self.tensor, _SPREADS))
        is_cut = any(node.is_op("Gather", "Slice", "Split", "Trilu", "Where") for node, _ in self.uses)
        return Contents.of(Kind.MATRICES if is_whole and not is_cut else Kind.BLOCKS, self.analysis)

    def searched(self) -> Contents | None:
        is_searched = any(_is_a_search(node) and not position for node, position in self.uses)
        return Contents.of(Kind.SORTED, self.analysis) if is_searched and self.shape else None

    def counts(self) -> Contents | None:
        """Their running sum says where each run of positions ends."""
        sums = [node.outputs[0] for node, position in self.uses if node.is_op("CumSum") and not position]
        ends = [n for each in sums for n in self._counters_met(flow.uses(each, flow.MOVES_VALUES))]
        is_a_mask = any(end == self.shape[-1] for end in ends) if self.shape else True
        return None if is_a_mask else self._found(Kind.COUNTS, ends)

    def offsets(self) -> Contents | None:
        if not self.is_a_list or self.shape == (1,) * len(self.shape):
            return None
        ends = [n for n in self._counters_met(self.uses) if self._is_one_list_for_all(n)]
        ends += self._sliced_between()
        ends += [rows - 1 for rows in self._marked_and_summed() if rows is not None]
        return self._found(Kind.BOUNDARIES if ends and self._has_one_part_less() else Kind.OFFSETS, ends)

    def lengths(self) -> Contents | None:
        if any(node.op in flow.TAKES_INDICES and position == 1 for node, position in self.uses):
            return None
        limits = [
            *self._steps(self.uses),
            *self._counters_met(self.uses),
            *self._last_steps(),
            *self._masked(),
        ]
        if not limits and any(node.op in _RESCALES for node, _ in self.uses):
            later = flow.uses(self.tensor, flow.MOVES_VALUES | _RESCALES)
            limits = [*self._steps(later), *self._counters_met(later)]
            is_divided = any(node.is_op("Div") and not position for node, position in later)
            limits = [_input_size_behind(limit) for limit in limits] if is_divided else []
        is_one_for_each = self.is_a_list or not self.shape
        return self._found(Kind.LENGTHS, limits) if is_one_for_each else None

    def indices(self) -> Contents | None:
        lookups = flow.lookups(self.tensor)
        if not lookups or not self._is_only_looked_up():
            return None
        limits = [self._own_rows(node, rows) for node in lookups for rows in self._rows(node)]
        is_counted = any(node.is_op("ReduceMax") for node, _ in self.uses)  # the table is made to fit
        limits = [(_FREE_SEGMENTS if is_counted else 1) if rows is None else rows for rows in limits]
        combines = any(node.attrs.get("reduction", "none") != "none" for node in lookups)
        return self._found(Kind.SEGMENTS if combines and self.is_a_list else Kind.ROWS, limits)

    def classes(self) -> Contents | None:
        if flow.lookups(self.tensor):
            return None
        limits: list[Dim] = []
        for node, position in self.uses:
            if node.is_op("OneHot") and not position:
                limits += self.analysis.whole_numbers(node.inputs[1]) or []
            elif node.is_op("Equal"):
                limits.append(self._counts_to(node.inputs[1 - position]))
        return self._found(Kind.CLASSES, limits)

    def _rows(self, lookup: Node) -> list[Dim]:
        return flow.indexed_sizes(lookup, self.tensor, self.analysis.shape)

    def _is_only_looked_up(self) -> bool:
        """Arithmetic on the way to a table, or any use as a size, may need smaller values."""
        return not any(
            position in operator(node.op).sizes or (node.op in flow.ARITHMETIC and not flow.wraps(node))
            for node, position in self.uses
        )

    def _own_rows(self, lookup: Node, rows: Dim) -> Dim:
        if rows is None:
            return None
        # An index that is out of range is sent to a spare last row. The source may refuse it instead.
        for node, position in self.uses:
            if node.is_op("Where") and position and lookup.op in SCATTERS:
                spare = self.analysis.whole_numbers(node.inputs[3 - position])
                if spare == [rows - 1]:
                    return rows - 1
        # Where each sample has its own indices, the source may see one sample at a time.
        first = self.shape[0] if self.shape else None
        if isinstance(rows, Expr) and isinstance(first, Expr):
            return Algebra(dict.fromkeys(rows.symbols, (1, 1 << 31))).substitute(rows, {str(first): 1})
        return rows

    def _counters_met(self, uses: list[tuple[Node, int]]) -> list[Dim]:
        """The length of each 0, 1, 2, ... that the values are ranked against."""
        ranked = [
            node.inputs[1 - position]
            for node, position in uses
            if (node.op in COMPARISONS and node.op != "Equal") or (_is_a_search(node) and not position)
        ]
        return [count for other in ranked if (count := self._counts_to(other)) is not None]

    def _counts_to(self, tensor: Tensor) -> Dim:
        while (maker := tensor.producer) is not None and maker.op in _SPREADS:
            tensor = maker.inputs[0]
        if maker is not None and maker.is_op("Range"):
            is_plain = [self.analysis.whole_numbers(x) for x in maker.inputs[::2]] == [[0], [1]]
            return (self.analysis.shape(tensor) or [None])[0] if is_plain else None
        size = int(np.prod(self.analysis.static(tensor) or 0))
        values = self.analysis.constant(tensor) if 1 < size <= _LONGEST_COUNTER else None
        return size if values is not None and np.array_equal(values.ravel(), np.arange(size)) else None

    def _is_one_list_for_all(self, length: Dim) -> bool:
        """Offsets point into one list. With lengths, each has a row of its own in the padded input."""
        own = {self.analysis.bounds(size) for size in self.shape if size != 1}
        shapes = [self.analysis.shape(x) or () for x in self.model.graph.inputs if x is not self.tensor]
        lists = [shape for shape in shapes if shape[:1] == (length,)]
        return bool(lists) and not any(shape[1:] and self.analysis.bounds(shape[1]) in own for shape in lists)

    def _sliced_between(self) -> Iterator[Dim]:
        for node, position in self.uses:
            if node.is_op("Slice") and position == 1 and node.inputs[2] in self._reached():
                (axis, *_) = (node.input(3) and self.analysis.whole_numbers(node.inputs[3])) or [0]
                shape = self.analysis.shape(node.inputs[0])
                yield shape[axis] if shape and isinstance(axis, int) else None

    def _reached(self) -> set[Tensor]:
        return {x for node, _ in self.uses if node.op in flow.MOVES_VALUES for x in node.outputs}

    def _marked_and_summed(self) -> Iterator[Dim]:
        """A mark at each offset, whose running sum numbers the parts."""
        for node in flow.lookups(self.tensor):
            if node.op in SCATTERS and self._is_made_of_sizes(node.inputs[2]):
                after = flow.uses(node.outputs[0], flow.MOVES_VALUES)
                if any(reader.is_op("CumSum") for reader, _ in after):
                    yield from self._rows(node)

    def _is_made_of_sizes(self, tensor: Tensor) -> bool:
        def read(x: Tensor) -> list[Tensor]:
            return [] if x.producer is None or x.producer.is_op("Shape", "Size") else list(x.producer.inputs)

        return set(self.model.graph.inputs).isdisjoint(reach([tensor], read))

    def _has_one_part_less(self) -> bool:
        """Then the last offset only ends the last part."""
        count = next(size for size in self.shape if size != 1)
        results = [x for x in flow.dependents(self.model, [self.tensor]) if self._holds_floats(x)]
        return count is not None and any((self.analysis.shape(x) or ())[:1] == (count - 1,) for x in results)

    def _holds_floats(self, tensor: Tensor) -> bool:
        return (dtype := self.analysis.dtype(tensor)) is not None and dtype.kind == "f"

    def _steps(self, uses: list[tuple[Node, int]]) -> Iterator[Dim]:
        for node, position in uses:
            if node.op in RECURRENT and position == 4:
                axis = node.attrs.get("layout", 0)
            elif node.is_op("ReverseSequence") and position == 1:
                axis = node.attrs.get("time_axis", 0)
            else:
                continue
            yield from (self.analysis.shape(node.inputs[0]) or ())[axis : axis + 1]

    def _masked(self) -> Iterator[Dim]:
        """A mask that is as long as the greatest of the values must fit what it is applied to."""
        if not any(node.is_op("ReduceMax") for node, _ in self.uses):
            return
        for mask in [node.outputs[0] for node, _ in self.uses if node.op in COMPARISONS]:
            for node, position in flow.uses(mask, _SPREADS | {"Not"}):
                own = (self.analysis.shape(node.inputs[position]) or ())[::-1]
                for other in node.inputs if node.op in ELEMENTWISE else ():
                    pairs = zip(own, (self.analysis.shape(other) or ())[::-1], strict=False)
                    yield from (size for unknown, size in pairs if unknown is None and size not in (None, 1))

    def _last_steps(self) -> Iterator[Dim]:
        """As in `x[arange(batch), lengths - 1]`."""
        for node, position in self.uses:
            less = {"Add": [-1], "Sub": [1]}.get(node.op)
            if less and not position and self.analysis.whole_numbers(node.inputs[1]) == less:
                for lookup in flow.lookups(last := node.outputs[0]):
                    yield from flow.indexed_sizes(lookup, last, self.analysis.shape)


def _inverts(node: Node, position: int) -> bool:
    return not position and (node.op in ("Det", "Inverse") or (node.domain, node.op) == (OWN_DOMAIN, "Solve"))


def _is_a_search(node: Node) -> bool:
    return (node.domain, node.op) == (OWN_DOMAIN, "SearchSorted")


def _input_size_behind(size: Dim) -> Dim:
    return symbol(min(size.symbols)) if isinstance(size, Expr) and len(size.symbols) == 1 else size
