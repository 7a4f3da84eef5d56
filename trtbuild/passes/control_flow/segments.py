"""The Loop that exporters write for embedding bags and other reductions over ranges of rows."""

from collections.abc import Callable

from trtbuild.graph import Node, Tensor
from trtbuild.ops import ELEMENTWISE
from trtbuild.passes.control_flow.loops import Loop, loops
from trtbuild.rewrite.context import Context, DeclinedError
from trtbuild.rewrite.rewiring import axes_of, integers, made_by, origin, steps_by_one
from trtbuild.rewrite.site import Site
from trtbuild.rewrite.terms import INT64, UNKNOWN, Term, extremes
from trtbuild.shapes import Dim

_Combine = Callable[[Term, Term], Term]
_COMBINED_BY: dict[str, _Combine] = {
    "ReduceSum": Term.__add__,
    "ReduceMean": Term.__add__,
    "ReduceMax": Term.at_least,
    "ReduceMin": Term.at_most,
}
_ROW_BY_ROW = ELEMENTWISE - {"Div", "Mod"}  # those two may fail on a row that no range holds


class _OtherLoopError(Exception):
    """It does something else, which is no reason to report."""


def reduce_segments(context: Context) -> None:
    """Replace a Loop whose every step reduces the rows between two looked-up offsets by one reduction of
    all those ranges, since TensorRT lets no shape depend on the step."""
    for loop in loops(context):
        reductions = [made_by(origin(each.piece), *_COMBINED_BY) for each in loop.stacked]
        if loop.carried or not loop.is_counted or not reductions or None in reductions:
            continue
        site = Site(context, loop.node)
        with context.attempt(site.builder, loop.node):
            try:
                results = [_Segments(site, loop).reduced(node) for node in reductions if node]
            except _OtherLoopError:
                site.builder.roll_back()
            else:
                site.commit(results, "each step reduces a range of rows, which is done for all at once")


class _Segments:
    def __init__(self, site: Site, loop: Loop) -> None:
        self.site, self.loop, self.shapes = site, loop, site.context.shapes
        self.offsets: tuple[Tensor, Tensor] | None = None  # the tables of starts and of ends
        self.sliced: Tensor | None = None
        self.done: dict[Tensor, Term] = {}

    def reduced(self, reduction: Node) -> Term:
        if axes_of(reduction) != [0] or reduction.owner is not self.loop.body:
            raise _OtherLoopError
        rows, rank = self._rows(reduction.inputs[0]), self._rank(reduction.inputs[0])
        assert self.offsets and self.sliced
        if rows.dtype.kind not in "fi":
            raise DeclinedError(f"it reduces ranges of rows of type {rows.dtype}")
        if width := self._even_width(*self.offsets):
            ranges = rows.unsqueeze(1).reshape(-1, width, *[0] * (rank - 1))
            total = ranges.over(reduction.op, [1], keepdims=0)
        else:
            total = self._of_any_ranges(reduction.op, rows, rank)
        return total.unsqueeze(1) if reduction.attrs.get("keepdims", 1) else total

    def _of_any_ranges(self, op: str, rows: Term, rank: int) -> Term:
        assert self.offsets and self.sliced
        length, steps = self._outer(self.sliced).dims(0), self.site.arange(self.site.entry(0))
        start, end = (_clamped(self._outer(table).to(INT64).take(steps), length) for table in self.offsets)
        count = (end - start).at_least(0)
        idle = dict(zip(("ReduceMax", "ReduceMin"), extremes(rows.dtype), strict=True)).get(op, 0)
        total = _in_powers_of_two(rows, rank, start, count, self._longest(), _COMBINED_BY[op], idle)
        return total / count.at_least(1).to(rows.dtype).trailing(rank - 1) if op == "ReduceMean" else total

    def _is_outer(self, tensor: Tensor) -> bool:
        maker = tensor.producer
        return tensor not in self.loop.body.inputs and (maker is None or maker.owner is not self.loop.body)

    def _outer(self, tensor: Tensor) -> Term:
        if not self._is_outer(tensor):
            raise _OtherLoopError
        dtype = self.shapes.dtype(tensor)
        return Term(self.site.builder, tensor, UNKNOWN if dtype is None else dtype)

    def _rank(self, tensor: Tensor) -> int:
        if (rank := self.shapes.rank(tensor)) is None:
            raise _OtherLoopError
        return rank

    def _rows(self, tensor: Tensor) -> Term:
        """What the body computes for one range of rows, for every row."""
        if tensor not in self.done:
            node, dtype = tensor.producer, self.shapes.dtype(tensor)
            if node is None or self._is_outer(tensor) or node.domain or dtype is None:
                raise _OtherLoopError
            self.done[tensor] = Term(self.site.builder, self._for_every_row(node).tensor, dtype)
        return self.done[tensor]

    def _for_every_row(self, node: Node) -> Term:
        rank = self._rank(node.outputs[0])
        if node.op == "Slice":
            return self._whole(node)
        if node.op == "Gather" and not node.attrs.get("axis"):
            table = self._outer(node.inputs[0])
            # An index that no range holds need not be valid.
            return table.take(self._rows(node.inputs[1]).to(INT64) % table.dims(0))
        if node.op == "Unsqueeze" and (axes := axes_of(node)) and all(axis % rank for axis in axes):
            return self._rows(node.inputs[0]).unsqueeze(*axes)
        if node.op not in _ROW_BY_ROW or not all(tensor.name for tensor in node.inputs):
            raise _OtherLoopError
        first, *rest = (self._rows(x) if self._rank(x) == rank else self._outer(x) for x in node.inputs)
        return first.op(node.op, *rest, **node.attrs)

    def _whole(self, node: Node) -> Term:
        """The tensor of which `node` takes this step's rows."""
        source = node.inputs[0]
        if (node.input(3) and integers(node.input(3)) != [0]) or not steps_by_one(node):
            raise _OtherLoopError
        offsets = (self._table(node.inputs[1]), self._table(node.inputs[2]))
        if self.offsets not in (None, offsets):
            raise _OtherLoopError
        self.offsets, self.sliced = offsets, self.sliced or source
        whole = self._outer(source)
        if source is self.sliced:
            return whole
        mine, first = (self.shapes.shape(each) for each in (source, self.sliced))
        if mine and first and mine[0] is not None and mine[0] == first[0]:
            return whole
        # The ranges of both are as long, or the model fails. So no range holds a row that only one has.
        length = self._outer(self.sliced).dims(0)
        return whole.pad(self._rank(source), 0, 0, length).slice(0, 0, length)

    def _table(self, bound: Tensor) -> Tensor:
        """The vector in which the step number looks `bound` up."""
        bound = _unwrapped(bound)
        lookup = made_by(bound, "Gather")
        if lookup is None or _unwrapped(lookup.inputs[1]) is not self.loop.iteration:
            raise _OtherLoopError
        if self._rank(lookup.inputs[0]) != 1 or not self._is_outer(lookup.inputs[0]):
            raise _OtherLoopError
        return lookup.inputs[0]

    def _longest(self) -> int:
        if (length := self._length()) is None or (most := self.shapes.bounds(length)[1]) is None:
            raise DeclinedError("it reduces ranges of rows, whose number has no known upper bound")
        return most

    def _length(self) -> Dim:
        assert self.sliced
        shape = self.shapes.shape(self.sliced)
        return shape[0] if shape else None

    def _even_width(self, starts: Tensor, ends: Tensor) -> int | None:
        """If the ranges are all this long, and follow each other from the first row to the last."""
        length, count = self._length(), self.shapes.whole_numbers(self.site.tensor(0))
        if length is None or not count or count[0] is None:
            return None
        if isinstance(length, int) and isinstance(count[0], int) and count[0] > 0:
            width = length // count[0]
            first, last = (integers(table) or [] for table in (starts, ends))
            edges = list(range(0, length + 1, max(width, 1)))
            is_even = width and first[: count[0]] == edges[:-1] and last[: count[0]] == edges[1:]
            return width if is_even and edges[-1] == length else None
        # For a matrix of indices, the offsets are a Range up to the number of rows, and then that number.
        joined, shifted = made_by(starts, "Concat"), made_by(ends, "Slice")
        steps = made_by(joined.inputs[0], "Range") if joined and len(joined.inputs) == 2 else None
        if not (joined and shifted and steps and shifted.inputs[0] is starts and steps_by_one(shifted)):
            return None
        settings = [integers(each) for each in (shifted.inputs[1], steps.inputs[0])]
        limits = [self.shapes.whole_numbers(each) for each in (steps.inputs[1], joined.inputs[1])]
        (width,) = integers(steps.inputs[2]) or [0]
        is_even = settings == [[1], [0]] and limits == [[length]] * 2 and count[0] * width == length
        return width if is_even and width > 0 else None


def _unwrapped(tensor: Tensor) -> Tensor:
    while node := made_by(tensor, "Identity", "Reshape", "Squeeze", "Unsqueeze"):
        tensor = node.inputs[0]
    return tensor


def _clamped(position: Term, length: Term) -> Term:
    """As a Slice reads it."""
    return (position + length).where(position < 0, position).at_least(0).at_most(length)


def _in_powers_of_two(
    rows: Term, rank: int, start: Term, count: Term, most: int, combine: _Combine, idle: float
) -> Term:
    """Each range is made of one block for each bit of its length, so no row outside it can affect it."""
    blocks, total = rows.pad(rank, 0, 0, 1), rows.like(idle)  # a range may start just past the last row
    for bit in range(max(most.bit_length(), 1)):
        if bit:
            half = 1 << (bit - 1)
            blocks = combine(blocks, blocks.pad(rank, 0, 0, half).part(0, half))
        is_set = count / (1 << bit) % 2
        total = combine(total, blocks.take(start)).where((is_set > 0).trailing(rank - 1), total)
        start = start + is_set * (1 << bit)
    return total
