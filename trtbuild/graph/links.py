"""The two lists that link a node and the tensors that it reads. Each edit takes constant time.

graphsurgeon searches its lists, which is quadratic for a much-read constant or a Concat of many inputs.
This is the one file that reaches into its internals.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from onnx_graphsurgeon.util.misc import SynchronizedList

_SEARCHED_UP_TO = 32
_Positions = defaultdict[Any, list[int]]


def _positions(items: Iterable[Any]) -> _Positions:
    found: _Positions = defaultdict(list)
    for position, item in enumerate(items):
        found[item].append(position)
    return found


class Readers(list[Any]):
    """A tensor's readers, once for each input that names it, in no set order. Only `Inputs` edits it."""

    __slots__ = ("_positions",)

    def __init__(self) -> None:
        self._positions: _Positions | None = None

    def link(self, node: Any) -> None:
        if self._positions is not None:
            self._positions[node].append(len(self))
        self.append(node)

    def unlink(self, node: Any) -> None:
        if self._positions is None:
            if len(self) <= _SEARCHED_UP_TO:
                self.remove(node)
                return
            self._positions = _positions(self)
        gap, last = self._positions[node].pop(), self.pop()
        if not self._positions[node]:
            del self._positions[node]
        if gap < len(self):
            self[gap], places = last, self._positions[last]
            places[places.index(len(self))] = gap


class Inputs(SynchronizedList):  # type: ignore[misc]
    """A node's inputs. Editing it keeps their `Readers` up to date."""

    _positions: _Positions | None = None

    def __init__(self, node: Any, tensors: list[Any]) -> None:
        super().__init__(node, "outputs", tensors)

    def _add_to_elem(self, tensor: Any) -> None:
        self._positions = None
        tensor.outputs.link(self.parent_obj)

    def _remove_from_elem(self, tensor: Any) -> None:
        self._positions = None
        tensor.outputs.unlink(self.parent_obj)

    def replace(self, old: Any, new: Any) -> None:
        """Read `new` wherever `old` is read."""
        positions = self._positions or _positions(self)
        for position in positions.pop(old, ()):
            self[position] = new
            positions[new].append(position)
        self._positions = positions if len(self) > _SEARCHED_UP_TO else None


def outputs_of(node: Any, tensors: list[Any]) -> Any:
    return SynchronizedList(node, "inputs", tensors)
