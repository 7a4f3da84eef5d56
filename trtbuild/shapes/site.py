"""What a shape rule is given: one node, the facts about its inputs, and ways to state its demands."""

from collections.abc import Callable

from trtbuild.shapes import broadcasts
from trtbuild.shapes.facts import Fact, Sizes, is_known
from trtbuild.shapes.reading import UNEQUAL, Reader, expect
from trtbuild.shapes.symbolic.expr import Size, product, symbols_of

# One entry for each output; a bare shape stands for a fact. Types are filled in from the operator's schema.
Result = Fact | Sizes | list[Fact | Sizes]
Rule = Callable[["RuleSite"], Result]
EMPTY = "get an empty input"
CHANNELS = "get another number of channels than its weights have"


class RuleSite(Reader):
    __slots__ = ()

    def doubt_unless(self, condition: Size, reason: str) -> None:
        """For a condition that is enough, though the node may run without it. `reason` follows its label."""
        if condition != 1:
            self.run.doubt(self.node, condition, reason)

    def at_least(self, size: Size, least: int, fault: str, detail: str = "", *sizes: Size) -> Size:
        if self.algebra.low(size) < least:
            self.require(self.algebra.at_least(size, least), fault, detail, *sizes)
            self.run.assume(size, least)
        return size

    def at_most(self, size: Size, most: Size, fault: str, unless: Size = 0) -> None:
        fits = self.algebra.at_least(most, size)
        if fits != 1:
            self.require(self.algebra.any_of(fits, unless), fault, "{} of {}", size, most)

    def natural(self, size: Size) -> Size:
        if not is_known(size) and self.algebra.low(size) < 0:
            if self.run.data_values.isdisjoint(symbols_of(size)):
                self.doubt_unless(0, "may make a negative size")
            return self.algebra.maximum(size, 0)
        return self.at_least(size, 0, "make a negative size", "{}", size)

    def is_empty(self, *sizes: Size) -> Size:
        """The condition that one of the sizes is 0."""
        tests = [self.algebra.equal(size, 0) for size in sizes if self.algebra.low(size) < 1]
        return self.algebra.any_of(*tests) if tests else 0

    def filled(self, *sizes: Size, fault: str = EMPTY, unless: Size = 0) -> None:
        for size in sizes:
            if self.algebra.low(size) < 1:
                self.require(self.algebra.any_of(self.algebra.at_least(size, 1), unless), fault)

    def has_shape(self, index: int, wanted: Sizes, fault: str = UNEQUAL) -> None:
        """Of an input that may be left out, and whose shape does not decide the result's."""
        if not self.has(index) or (shape := self.fact(index).shape) == wanted:
            return
        if shape is not None and len(shape) != len(wanted):
            self.doubt_unless(0, "has an input of an unexpected rank")
            return
        for a, b in zip(self.shape(index, len(wanted)), wanted, strict=True):
            self.agree(a, b, fault)

    def has_count(self, index: int, *counts: Size, fault: str = "get a list of the wrong length") -> None:
        """An input that may be left out has one of these numbers of elements."""
        if not self.has(index):
            return
        fact = self.fact(index)
        if fact.shape is None:
            self.run.give_up(fact.culprit or self.node)
        elif (have := product(fact.shape)) not in counts:
            fits = self.algebra.any_of(*(self.algebra.equal(have, count) for count in counts))
            self.require(fits, fault, "{} and {}", have, counts[0])

    def single(self, *indices: int) -> None:
        for index in indices:
            self.has_count(index, 1, fault="get a list where it takes one number")

    def sizes(self, index: int, count: int | None = None) -> list[Size]:
        """The elements of an integer input. `count` is how many to expect, if its own length varies."""
        items = self.listed(index, count)
        if self.fact(index).value is None:
            self.has_count(index, len(items))
        return items

    def number(self, index: int) -> Size:
        expect(len(items := self.sizes(index, 1)) == 1)
        return items[0]

    def setting(self, name: str, index: int, count: int | None = None) -> list[Size]:
        """Integers that are an attribute in older opsets and an input in newer ones."""
        if name in self.attrs:
            return list(self.integers(name))
        return self.sizes(index, count) if self.has(index) else []

    def nonzero(self, size: Size, fault: str) -> None:
        low, high = self.algebra.bounds(size)
        if low <= 0 <= high:
            self.require(self.algebra.negate(self.algebra.equal(size, 0)), fault)

    def divide(self, size: Size, parts: Size, fault: str = "divide a size unevenly") -> Size:
        self.filled(parts, fault=fault)
        if parts == 0:
            return 0
        self.require(self.algebra.equal(size % parts, 0), fault, "{} by {}", size, parts)
        return size // parts

    def broadcast(self, *shapes: Sizes) -> Sizes:
        result = shapes[0]
        for shape in shapes[1:]:
            if shape and shape != result:
                rank = max(len(shape), len(result))
                pairs = zip(padded(result, rank), padded(shape, rank), strict=True)
                result = tuple(broadcasts.join(self, a, b) for a, b in pairs)
        return result

    def stretches_to(self, shape: Sizes, target: Sizes) -> None:
        """One-way broadcasting."""
        expect(len(shape) <= len(target))
        for a, b in zip(padded(shape, len(target)), target, strict=True):
            if a != b and a != 1:
                fits = self.algebra.any_of(self.algebra.equal(a, b), self.algebra.equal(a, 1))
                self.require(fits, "combine unequal sizes", "{} and {}", a, b)


def padded(shape: Sizes, rank: int) -> Sizes:
    return (1,) * (rank - len(shape)) + shape


def replaced(shape: Sizes, axis: int, *sizes: Size) -> Sizes:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
