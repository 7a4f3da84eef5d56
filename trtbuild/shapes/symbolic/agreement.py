"""The condition that many sizes broadcast, in a form whose length grows only as their number does."""

import functools
from collections.abc import Iterable

from trtbuild.shapes.symbolic.expr import Size, atom_of, call

_ABOVE_ANY_SIZE = 1 << 40


def equal_or_one(sizes: Iterable[Size]) -> Size:
    """The least of those that are not 1 is also the greatest."""
    members = [size for size in dict.fromkeys(sizes) if size != 1]
    if sum(isinstance(size, int) for size in members) > 1:
        return 0
    if len(members) < 2:
        return 1

    def with_one_as(other: int) -> list[Size]:
        return [x if isinstance(x, int) else call("if", call("==", x, 1), other, x) for x in members]

    return call(">=", call("min", *with_one_as(_ABOVE_ANY_SIZE)), call("max", *with_one_as(0)))


@functools.lru_cache(maxsize=256)
def members_of(condition: Size) -> tuple[Size, ...]:
    """The sizes that `equal_or_one` made this condition of; none if it is another kind."""
    order = atom_of(condition, ">=")
    greatest = order and atom_of(order.args[1], "max")
    if not greatest:
        return ()
    members = tuple(choice.sizes[2] if (choice := atom_of(x, "if")) else x for x in greatest.sizes)
    return members if equal_or_one(members) == condition else ()
