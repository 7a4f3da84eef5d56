"""Give the axes that several operands share one room, and broadcast where the data asks for that."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtbuild.passes.bounding.padded import Length
from trtbuild.passes.bounding.step import Step, picked
from trtbuild.rewrite.terms import Term

Place = tuple[int, int]  # an input, and one of its axes


@dataclass
class Operands:
    """A node's inputs, as they are changed to fit each other."""

    step: Step

    def __post_init__(self) -> None:
        self.terms = {i: self.step.input(i) for i in range(len(self.step.node.inputs)) if self.step.has(i)}

    def __getitem__(self, index: int) -> Term:
        return self.terms[index]

    def all(self) -> list[Term | None]:
        return [self.terms.get(index) for index in range(len(self.step.node.inputs))]

    def align(self, places: Sequence[Place], *, broadcasts: bool = False) -> Length | None:
        """The length that these axes share, if the data decides any of them."""
        step = self.step
        if not any(axis in step.lengths(index) for index, axis in places):
            return None
        places = [(i, axis) for i, axis in places if not (broadcasts and step.symbolic(axis, i) == 1)]
        lengths = [step.as_length(axis, index) for index, axis in places]
        sizes = {step.symbolic(axis, index) for index, axis in places}
        are_equal = (len(sizes) == 1 and None not in sizes) or len({x.count.tensor for x in lengths}) == 1
        if are_equal or not broadcasts:
            shared = min(lengths, key=lambda length: length.room)
            for index, axis in places:
                self.terms[index] = step.refitted(self[index], axis, step.size(axis, index), shared.room)
            return shared
        count, room = lengths[0].count, max(length.room for length in lengths)
        for (index, axis), length in zip(places, lengths, strict=True):
            count = count.where(length.count.equals(1), length.count)
            positions = step.arange(room).at_most(length.count - 1)
            self.terms[index] = picked(self[index], positions, axis, step.size(axis, index))
        return Length(count, room)

    def broadcast(self, ranks: dict[int, int]) -> dict[int, Length]:
        """Over the first `ranks[i]` axes of each input, which line up at their ends."""
        rank = max(ranks.values())
        shared = {
            axis: self.align(
                [(index, axis - rank + own) for index, own in ranks.items() if axis >= rank - own],
                broadcasts=True,
            )
            for axis in range(rank)
        }
        return {axis: length for axis, length in shared.items() if length}

    def clear(self, length: Length | None, places: Sequence[Place]) -> None:
        """Zero what lies beyond a shared length that is summed over."""
        for index, axis in places if length else ():
            assert length
            self.terms[index] = self[index].where(self.step.valid(length, axis, self.step.rank(index)), 0)
