"""Run a whole graph that was made for one sample on each sample of a batch, side by side.

Nothing is guessed about which axis was meant for the batch, so this suits graphs that have none left: a
detector that was traced for one picture, once its sizes are fixed.
"""

from collections.abc import Callable, Collection

from trtbuild.graph import Builder, Tensor, Variable, reads
from trtbuild.ops import ELEMENTWISE, OWN_DOMAIN, Axes, with_axes
from trtbuild.passes.batch import lifting
from trtbuild.passes.batch.repairs import runtime_batch
from trtbuild.passes.batch.tracking import LostError, Place, Tracker
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.terms import INT64, Term

_BY_ROW = with_axes(Axes.PER_SAMPLE, Axes.WINDOWS) | {"Gemm", "Resize"}


def lift_whole(tracker: Tracker, without_batch: Collection[Tensor]) -> list[str]:
    """An output gains an axis in front, unless it starts with one of 1 and is not among `without_batch`.

    Returns the names of those that do.
    """
    graph = tracker.context.model.graph
    lifted: dict[Tensor, Tensor] = {}
    for x in list(tracker.places):
        for reader in [each for each in x.consumers if each.is_op("Shape", "Size")]:
            _Lifter(tracker, reader, lifted).measure_one(x)
    for node in list(graph.nodes):
        if not node.outputs or node.is_op("Shape", "Size") or tracker.places.keys().isdisjoint(reads(node)):
            continue
        outputs, lifter = list(node.outputs), _Lifter(tracker, node, lifted)
        try:
            lifter.apply()
        except LostError:
            raise DeclinedError(f"the shapes around {node.label} are not known") from None
        tracker.places |= dict.fromkeys(outputs, Place(0))
    gained = []
    for index, y in enumerate(graph.outputs):
        if isinstance(y, Variable) and y in lifted and (y in without_batch or tracker.shape(y)[:1] != [1]):
            gained.append(y.name)
            graph.outputs[index] = result = Variable(y.name, y.dtype)
            y.name = tracker.context.model.fresh_name(y.name)
            Builder(tracker.context.model, graph, result.name).define(result, "Identity", lifted[y])
    return gained


class _Lifter(lifting.Lifter):
    def apply(self) -> None:
        node, tracker = self.node, self.tracker
        is_measured = any(reader.is_op("Shape", "Size") for reader in node.outputs[0].consumers)
        if self._keeps_its_first_axis() and not is_measured and not (node.op == "Resize" and node.input(3)):
            return
        if (node.domain, node.op) in _RULES:
            self.replace(_RULES[node.domain, node.op])
        elif lifting.can_lift(tracker, node):
            self.replace()
        else:
            raise DeclinedError(f"{node.label} cannot be run for each sample apart")

    def measure_one(self, x: Tensor) -> None:
        self.lifted[x] = self._up(x)
        self._measure(self.node, x)

    def _keeps_its_first_axis(self) -> bool:
        """Whether that is an axis of 1 throughout, which can hold the batch with no change to the node."""
        node, tracker = self.node, self.tracker
        varying = [x for x in node.inputs if x in tracker.places]
        is_by_row = node.op in _BY_ROW and varying == node.inputs[:1] and not node.attrs.get("transA")
        shapes = [tracker.shape(x) for x in (*varying, node.outputs[0])]
        is_alike = all(shape[:1] == [1] and len(shape) == self.rank for shape in shapes)
        return (
            not node.domain and len(node.outputs) == 1 and is_alike and (is_by_row or node.op in ELEMENTWISE)
        )

    def _term(self, tensor: Tensor) -> Term:
        return Term(self.build, tensor, INT64)

    def _each(self, index: int) -> Term:
        """An input with the whole batch in front, even if it is the same for each sample."""
        tensor = self.node.inputs[index]
        x = self._term(self._up(tensor))
        if tensor in self.tracker.places:
            return x
        ones = [1] * self.tracker.rank(tensor)
        return x.op("Expand", self.build.vector(runtime_batch(self.tracker, self.build), *ones))

    def _merged(self, index: int) -> Term:
        x = self._each(index)
        return x.op("Reshape", self.build.vector(-1, x.shape().slice(0, 2).tensor))

    def _apart(self, y: Tensor) -> Tensor:
        batch, rest = runtime_batch(self.tracker, self.build), self._term(y).shape().slice(0, 1)
        return self.build.op("Reshape", y, self.build.vector(batch, -1, rest.tensor))

    def _samples(self, rank: int) -> Term:
        """Each sample's number, on the first of `rank` axes."""
        count = self._term(runtime_batch(self.tracker, self.build)).take(0)
        return count.like(0).op("Range", count, 1).trailing(rank - 1)

    def _require_fixed(self, *indices: int) -> None:
        if any(self.node.input(index) in self.tracker.places for index in indices):
            raise DeclinedError(f"{self.node.label} takes its weights or settings from the samples")

    def _indices(self, index: int) -> Term:
        return self._each(index).cast(INT64)

    def by_row(self) -> list[Tensor]:
        node = self.node
        self._require_fixed(*range(1, len(node.inputs)))
        if node.attrs.get("transA") or node.attrs.get("training_mode") or "axes" in node.attrs:
            raise DeclinedError(f"{node.label} works across its rows")
        x, rest = self._merged(0), list(node.inputs[1:])
        if node.op == "Resize" and node.input(3):
            rest[2] = self.build.vector(x.dims([0]).tensor, *self._entries(3)[1:])
        return [self._apart(y) for y in self._again(x.tensor, *rest)]

    def all_along_an_axis(self) -> list[Tensor]:
        return self._again(*(self._each(i).tensor for i in range(len(self.node.inputs))), axis=self._axis)

    def flatten(self) -> list[Tensor]:
        axis = self.node.attrs.get("axis", 1)
        return [self._apart(self.build.op("Flatten", self._x, axis=axis + (axis >= 0)))]

    def gather(self) -> list[Tensor]:
        table, indices = self.node.inputs
        if indices not in self.tracker.places:
            return self.along_an_axis()
        rank, added = self.tracker.rank(table), self.tracker.rank(indices)
        axis = self.node.attrs.get("axis", 0) % rank
        others, at = [each for each in range(rank) if each != axis], self._indices(1)
        if table in self.tracker.places:
            x = self._each(0).transpose(0, axis + 1, *(each + 1 for each in others))
            size = x.dims(1)
            at = (at + size).where(at < 0, at) + self._samples(added + 1) * size
            x = x.op("Reshape", self.build.vector(-1, x.shape().slice(0, 2).tensor))
        else:
            x = self._term(table).transpose(axis, *others)
        rest = range(added + 1, added + rank)
        return [x.take(at).transpose(0, *rest[:axis], *range(1, added + 1), *rest[axis:]).tensor]

    def by_tuples(self) -> list[Tensor]:
        """GatherND and ScatterND, with the sample's number in front of each tuple."""
        if self.node.attrs.get("batch_dims"):
            raise DeclinedError(f"{self.node.label} has batch axes of its own")
        tuples = self._indices(1)
        own = self._samples(self.tracker.rank(self.node.inputs[1]) + 1) + tuples.slice(
            -1, 0, 1
        ) * tuples.like(0)
        updates = [self._each(2).tensor] if self.node.op == "ScatterND" else []
        return self._again(self._each(0).tensor, own.op("Concat", tuples, axis=-1).tensor, *updates)

    def roi_align(self) -> list[Tensor]:
        images = (self._indices(2) + self._samples(2) * self._each(0).dims(1)).reshape(-1)
        return [*map(self._apart, self._again(self._merged(0).tensor, self._merged(1).tensor, images.tensor))]

    def suppress(self) -> list[Tensor]:
        self._require_fixed(3, 4)
        inputs = [x if i in (3, 4) else self._merged(i).tensor for i, x in enumerate(self.node.inputs)]
        made = self.build.node(self.node.op, inputs, 2, **self.node.attrs)
        made.domain = OWN_DOMAIN
        return [*map(self._apart, made.outputs)]


_RULES: dict[tuple[str, str], Callable[[_Lifter], list[Tensor]]] = {
    **{("", op): _Lifter.by_row for op in _BY_ROW},
    **{("", op): _Lifter.all_along_an_axis for op in ("Concat", "GatherElements", "ScatterElements")},
    **{("", op): _Lifter.by_tuples for op in ("GatherND", "ScatterND")},
    ("", "Flatten"): _Lifter.flatten,
    ("", "Gather"): _Lifter.gather,
    ("", "RoiAlign"): _Lifter.roi_align,
    (OWN_DOMAIN, "Suppress"): _Lifter.suppress,
}
