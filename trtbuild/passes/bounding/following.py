"""Follow the sizes that the data decides through one graph, and build its twin of fixed sizes."""

from collections.abc import Sequence

from trtbuild.graph import Node, Tensor, all_nodes, reads
from trtbuild.ops import operator
from trtbuild.passes.bounding import arithmetic, extents, indexing, layout, selections
from trtbuild.passes.bounding.padded import Length, Padded
from trtbuild.passes.bounding.step import Bounding, Made, Step, UnboundedError, either
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.terms import UNKNOWN, Term
from trtbuild.shapes.facts import is_known

_RULES = {**arithmetic.RULES, **layout.RULES, **extents.RULES, **indexing.RULES, **selections.RULES}


class StuckError(DeclinedError):
    def __init__(self, node: Node, cause: DeclinedError) -> None:
        self.node, self.is_unbounded = node, isinstance(cause, UnboundedError)
        super().__init__(str(cause) if self.is_unbounded else f"no fixed size passes {node.label}: {cause}")


def is_sized_by_data(node: Node, from_data: set[Tensor]) -> bool:
    record = operator(node.op)
    deciding = node.inputs if record.is_sized_by_data else [node.input(index) for index in record.sizes]
    return not node.domain and not from_data.isdisjoint(deciding)


class Follower:
    """The original nodes are left as they are. `results` has new values for those at which the sizes end."""

    def __init__(self, whole: Bounding) -> None:
        self.whole = whole
        self.followed: list[Node] = []
        self.results: dict[Node, list[Tensor | None]] = {}

    def follow(self, nodes: Sequence[Node]) -> None:
        whole = self.whole
        for node in nodes:
            step = Step(whole, node)
            try:
                if self._is_concerned(node):
                    self._note(step, self._rewritten(step))
                    self.followed.append(node)
                elif node.owner is not whole.graph:
                    self._note(step, self._copied(step))
            except StuckError:
                raise
            except DeclinedError as cause:
                raise StuckError(node, cause) from None
            if is_measure := node.is_op("Shape", "Size"):
                self.measure(node.inputs[0])
            if self._reads_padded(node) or not (is_measure or whole.from_data.isdisjoint(reads(node))):
                whole.from_data.update(node.outputs)

    def measure(self, tensor: Tensor) -> None:
        for axis, size in enumerate(self.whole.sizes.shape(tensor) or ()):
            if is_known(size):
                self.whole.measured.setdefault(size, (tensor, axis))

    def _reads_padded(self, node: Node) -> bool:
        return any(x in self.whole.values and self.whole.values[x].lengths for x in reads(node))

    def _is_concerned(self, node: Node) -> bool:
        whole = self.whole
        if self._reads_padded(node):
            return True
        if node.is_op("If"):
            inner = (each for body in node.bodies for each in all_nodes(body))
            return any(is_sized_by_data(each, whole.from_data) for each in inner) or self._forks_a_size(node)
        return is_sized_by_data(node, whole.from_data) or operator(node.op).is_sized_by_data

    def _forks_a_size(self, node: Node) -> bool:
        shapes = [self.whole.sizes.shape(y) for y in node.outputs]
        return node.inputs[0] in self.whole.from_data and any(not all(map(is_known, x or ())) for x in shapes)

    def _rewritten(self, step: Step) -> Made:
        node = step.node
        if node.is_op("If"):
            return self._both_branches(step)
        if node.domain or node.op not in _RULES:
            raise DeclinedError("there is no rule for it")
        return _RULES[node.op](step)

    def _copied(self, step: Step) -> Made:
        """Out of a branch."""
        if step.node.is_op("If"):
            return self._both_branches(step)
        if step.node.bodies or step.node.domain:
            raise DeclinedError("it cannot be taken out of its branch")
        return arithmetic.repeated(step, step.inputs(), {})

    def _both_branches(self, step: Step) -> Made:
        """Both are computed, which is harmless: a padded operator runs on anything."""
        branches = [step.attrs["then_branch"], step.attrs["else_branch"]]
        for branch in branches:
            self.follow(list(branch.nodes))
        condition = step.input().reshape()
        return [_selected(step, condition, pair) for pair in zip(*(b.outputs for b in branches), strict=True)]

    def _note(self, step: Step, made: Made) -> None:
        whole, node = self.whole, step.node
        plain: list[Tensor | None] = []
        for output, result in zip(node.outputs, [made] if isinstance(made, Padded) else made, strict=False):
            fitted = _fitted(step, output, result) if result and output.name else None
            stays = fitted and not fitted.lengths and node.owner is whole.graph
            plain.append(fitted.term.tensor if fitted and stays else None)
            if fitted:
                whole.values[output] = fitted
        if any(plain):
            self.results[node] = plain


def _fitted(step: Step, output: Tensor, result: Padded) -> Padded:
    """No more room than the size can need, and no count for one that is the same whatever the data."""
    dtype, shape = step.context.shapes.dtype(output), step.data.shape(output)
    x, lengths = Term(step.builder, result.term.tensor, UNKNOWN if dtype is None else dtype), {}
    for axis, length in result.lengths.items():
        size = None if shape is None else shape[axis]
        if size is not None and is_known(size):
            x = step.refitted(x, axis, length.room, step.settled(size))
            continue
        lengths[axis] = Length(
            length.count, room := max(min(length.room, step.data.most(size) or length.room), 1)
        )
        if room < length.room:
            step.note_limit(output, lengths[axis])
        x = step.refitted(x, axis, length.room, room)
        step.data.limit(size, room)
    return Padded(x, lengths)


def _selected(step: Step, condition: Term, pair: Sequence[Tensor]) -> Padded:
    shapes, sides = [step.data.shape(x) for x in pair], [step.padded(x) for x in pair]
    if shapes[0] is None or shapes[1] is None or len(shapes[0]) != len(shapes[1]):
        raise DeclinedError("its branches give tensors of different ranks")
    terms, lengths = [side.term for side in sides], {}
    for axis, sizes in enumerate(zip(shapes[0], shapes[1], strict=True)):
        if sizes[0] == sizes[1] and is_known(sizes[0]):
            continue
        known = [side.lengths.get(axis) for side in sides]
        rooms = [each.room if each else step.data.most(size) for each, size in zip(known, sizes, strict=True)]
        if None in rooms:
            raise DeclinedError("a size in one of its branches has no bound")
        room, counts = max(*filter(None, rooms), 1), []
        for index, length in enumerate(known):
            size = length.room if length else terms[index].dims(axis)
            counts.append(length.count if length else step.term(size))
            if sizes[index] == 0:
                shape = [1 if each == axis else step.settled(x) for each, x in enumerate(shapes[index] or ())]
                terms[index], size = terms[index].like(0).expand(*shape), 1
            terms[index] = step.refitted(terms[index], axis, size, room)
        lengths[axis] = Length(counts[0].where(condition, counts[1]), room)
    return Padded(either(condition, *terms), lengths)
