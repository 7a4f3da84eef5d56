"""Where the batch lies in each tensor, and which constants have to change for it to vary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from trtbuild import shapes
from trtbuild.graph import Array, Node, Tensor
from trtbuild.ops import RANDOM
from trtbuild.passes.batch.detection import Baked
from trtbuild.passes.batch.views import mentions
from trtbuild.passes.folding.evaluation import try_evaluating
from trtbuild.rewrite.context import Context

Size = int | shapes.Expr
Mark = tuple[int, list[int]]
_ROOM = 1 << 24


@dataclass(frozen=True)
class Place:
    """The batch is part of `axis`, which is `outer` blocks of the batch, each sample perhaps several long."""

    axis: int
    outer: Size = 1

    def at(self, axis: int) -> "Place":
        return Place(axis, self.outer)


class MixesSamplesError(Exception):
    def __init__(self, node: Node, how: str) -> None:
        super().__init__(f"{node.label} {how}")
        self.node = node


class DropsBatchError(Exception):
    """A Squeeze drops the batch, and can keep it instead. That changes ranks, so tracking must start over."""

    def __init__(self, repair: Callable[[], list[Node]]) -> None:
        self.repair = repair


class LostError(Exception):
    """The shapes around a node are not known well enough to follow the batch through it."""


@dataclass
class Tracker:
    context: Context
    baked: Baked
    pinned: shapes.Analysis  # at the batch that the graph was made for
    free: shapes.Analysis  # of the graph as it is, for any batch
    may_lift: bool = False
    # A batch of 1 fits any of several axes of 1 after a Reshape: the ones tried, and those that could be.
    chosen: dict[Node, Place | None] = field(default_factory=dict)
    alternatives: dict[Node, list[Place]] = field(default_factory=dict)
    places: dict[Tensor, Place] = field(default_factory=dict)
    # Sizes are mended first: until they are, a tensor that seems to lack the batch may only have lost it.
    size_repairs: list[tuple[Node, Callable[[], None]]] = field(default_factory=list)
    spreads: list[tuple[Node, Callable[[], None]]] = field(default_factory=list)
    lost_at: list[Node] = field(default_factory=list)
    joins: list[Node] = field(default_factory=list)  # they lay batches end to end
    lifts: list[Node] = field(default_factory=list)
    apart: dict[Tensor, Node] = field(default_factory=dict)  # lifted results, with the node that began it
    followed: int = 0  # nodes
    mixing: MixesSamplesError | None = None  # what stopped it
    counts_samples: dict[Tensor, bool] = field(default_factory=dict)
    same_for_each_sample: set[tuple[Tensor, int, int]] = field(default_factory=set)  # with axis and inner
    _values: dict[Tensor, Array | None] = field(default_factory=dict)

    def mark(self) -> Mark:
        return self.followed, [len(record) for record in self._records]

    def go_back(self, mark: Mark) -> None:
        """Forget what was found since the mark."""
        (self.followed, lengths), self.mixing = mark, None
        for record, length in zip(self._records, lengths, strict=True):
            while len(record) > length:
                record.popitem() if isinstance(record, dict) else record.pop()

    @property
    def _records(self) -> list[dict[Any, Any] | list[Any]]:
        """These only grow as the batch is followed."""
        plans: list[list[Any]] = [self.size_repairs, self.spreads, self.joins, self.lifts]
        return [self.alternatives, self.places, self.apart, self.lost_at, *plans]

    def shape(self, tensor: Tensor) -> Sequence[Size]:
        shape = self.pinned.shape(tensor)
        sizes = [size for size in shape or () if size is not None]
        if shape is None or len(sizes) != len(shape):
            raise LostError
        return sizes

    def rank(self, tensor: Tensor) -> int:
        if (rank := self.pinned.rank(tensor)) is None:
            raise LostError
        return rank

    def place(self, node: Node, index: int = 0) -> Place | None:
        return self.places.get(node.inputs[index]) if index < len(node.inputs) else None

    def integers(self, node: Node, index: int, attribute: str = "") -> list[int] | None:
        """An input's values, or an attribute's at the opsets that have one; None if there is neither."""
        if (tensor := node.input(index)) is None:
            return node.attrs.get(attribute)
        if (values := self.pinned.constant(tensor)) is None:
            raise LostError
        return [int(value) for value in values.flat]

    def values(self, tensor: Tensor) -> Array | None:
        """The tensor at the batch that the graph was made for, if no input decides it and it is not huge."""
        waiting, known = [tensor], self._values
        while waiting:
            current = waiting[-1]
            node = current.producer
            if current in known:
                waiting.pop()
            elif (fixed := self.pinned.constant(current)) is not None or not current.name:
                known[current] = fixed
            elif node is None or node.domain or node.bodies or node.op in RANDOM or current in self.places:
                return None
            elif missing := [x for x in node.inputs if x not in known]:
                waiting += missing
            elif made := try_evaluating(self.context.model, node, [known[x] for x in node.inputs], _ROOM):
                known.update(zip(node.outputs, made, strict=True))
            else:
                return None
        return known[tensor]

    def follows_batch(self, tensor: Tensor, index: int) -> bool:
        """Whether this entry of a vector of sizes is already computed from the batch."""
        values = self.free.value(tensor)
        return values is not None and index < values.size and mentions(values.flat[index], self.baked.names)

    def visible_place(self, tensor: Tensor) -> Place | None:
        """Where the tensor's symbolic shape shows the batch."""
        axes = [
            axis for axis, dim in enumerate(self.free.shape(tensor) or ()) if mentions(dim, self.baked.names)
        ]
        return Place(axes[0]) if len(axes) == 1 else None
