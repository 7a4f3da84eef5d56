"""The one walk, over nodes, tensors, names or anything else that has neighbours."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def reach(starts: Iterable[T], step: Callable[[T], Iterable[T]], nearest_first: bool = False) -> Iterator[T]:
    """`starts` and all that steps lead to, once each. Each is yielded before its own step is taken."""
    seen = dict.fromkeys(starts)
    waiting = deque(seen)
    while waiting:
        yield (item := waiting.popleft() if nearest_first else waiting.pop())
        for neighbour in step(item):
            if neighbour not in seen:
                seen[neighbour] = None
                waiting.append(neighbour)
