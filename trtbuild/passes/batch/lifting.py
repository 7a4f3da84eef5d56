"""Give a batch of 1 an axis of its own, where the model squeezed it away or works along the axis that has it.

A *lifted* node computes the same with one more axis in front. At a batch of 1 that changes no result, and the
batch can then be followed through it like any other.
"""

import string
from collections.abc import Callable
from typing import Any

from trtbuild.graph import Builder, Node, Operand, Tensor
from trtbuild.ops import ELEMENTWISE, QDQ, RESHAPES, Axes, default_axis, with_axes
from trtbuild.passes.batch.repairs import runtime_batch
from trtbuild.passes.batch.tracking import Place, Tracker

_BROADCASTS = ELEMENTWISE - {"Clip"}
_BY_ELEMENT = ("GatherElements", "ScatterElements")
_ANY_INPUT_MAY_VARY = _BROADCASTS | {"Concat", "Einsum", "MatMul", *_BY_ELEMENT}
_WITH_AN_AXIS = with_axes(Axes.ALONG_ONE, Axes.FROM_ONE_ON) | {"ArgMax", "ArgMin", "Gather"}


def can_lift(tracker: Tracker, node: Node) -> bool:
    if node.domain or node.op not in _RULES or not _is_spelt_out(node):
        return False
    if any(place.outer != 1 for x in node.inputs if (place := tracker.places.get(x))):
        return False
    if any(tracker.pinned.rank(x) is None for x in (*node.inputs, *node.outputs) if x.name):
        return False
    settings = [] if node.op in _ANY_INPUT_MAY_VARY else [x for x in node.inputs[1:] if x.name]
    axes = node.input(3 if node.op == "Slice" else 1) if node.op in _NEED_KNOWN_AXES else None
    if axes is not None and tracker.pinned.constant(axes) is None:
        return False
    return all(x not in tracker.places and _is_that_of_one_sample(tracker, x) for x in settings)


def is_about_one_sample(tracker: Tracker, node: Node) -> bool:
    """False of a node that works along an axis which is the batch and nothing else: that may be meant."""
    if node.op in ("Concat", "Expand", "Squeeze", "Tile"):
        return True
    if node.op == "Gather" and all(x.is_op("Gather", "Shape") for x in node.inputs[0].consumers):
        return True
    return any(_is_merged(tracker, x, tracker.places.get(x)) for x in node.inputs)


def would_leave_it_merged(tracker: Tracker, node: Node, place: Place) -> bool:
    return node.op in RESHAPES and _is_merged(tracker, node.outputs[0], place)


def _is_merged(tracker: Tracker, tensor: Tensor, place: Place | None) -> bool:
    return place is not None and tracker.shape(tensor)[place.axis] != 1


def plan_lift(tracker: Tracker, node: Node) -> list[Place]:
    """Other nodes find the batch in a result's first axis of 1, or else merged into its first axis."""
    shapes = [list(tracker.shape(y)) if y.name else [] for y in node.outputs]
    cause = next((tracker.apart[x] for x in node.inputs if x in tracker.apart), node)
    tracker.lifts.append(node)
    if not (node.op in ("Reshape", "Unsqueeze") and shapes[0][:1] == [1]):  # the model restores the axis
        tracker.apart.update({y: cause for y in node.outputs if y.name})
    return [Place(shape.index(1) if 1 in shape else 0) for shape in shapes]


def lift(tracker: Tracker) -> None:
    lifted: dict[Tensor, Tensor] = {}
    for node in tracker.lifts:
        Lifter(tracker, node, lifted).replace()


def _is_spelt_out(node: Node) -> bool:
    if node.op == "Einsum":
        return "->" in node.attrs["equation"] and "." not in node.attrs["equation"]
    return not (node.op == "Pad" and node.input(3))


def _is_that_of_one_sample(tracker: Tracker, setting: Tensor) -> bool:
    """Each entry is a number at a batch of 1, or does not depend on the batch."""
    entries = tracker.pinned.value(setting)
    if entries is None:
        return tracker.pinned.static(setting) is not None
    return all(
        isinstance(x, int) or not tracker.follows_batch(setting, n) for n, x in enumerate(entries.flat)
    )


def _later(axis: int) -> int:
    return axis + (axis >= 0)


class Lifter:
    def __init__(self, tracker: Tracker, node: Node, lifted: dict[Tensor, Tensor]) -> None:
        self.tracker, self.node, self.lifted = tracker, node, lifted
        self.build: Builder = tracker.context.edit(node)
        self.rank = tracker.rank(node.outputs[0])

    def replace(self, rule: Callable[[Any], list[Tensor]] | None = None) -> None:
        outputs = list(self.node.outputs)
        results = (rule or _RULES[self.node.op])(self)
        self.lifted.update(zip(outputs, results, strict=True))
        self.build.replace(self.node, *(self._as_it_was(y) if y.name else None for y in outputs))
        for y in outputs:
            for reader in [each for each in y.consumers if each.is_op("Shape", "Size")]:
                self._measure(reader, y)

    def _as_it_was(self, tensor: Tensor) -> Tensor:
        build, x, shape = self.build, self.lifted[tensor], list(self.tracker.shape(tensor))
        if not shape:
            return build.over_axes("Squeeze", x, [0])
        if 1 not in shape:
            return build.op("Reshape", x, build.vector(-1, *self._sizes(x, range(2, len(shape) + 1))))
        axis = shape.index(1)
        x = build.over_axes("Squeeze", x, [axis + 1])
        order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape))]
        return build.op("Transpose", x, perm=order) if axis else x

    def _measure(self, reader: Node, tensor: Tensor) -> None:
        build, axes = self.tracker.context.edit(reader), range(1, self.tracker.rank(tensor) + 1)
        sizes = build.dims(
            self.lifted[tensor], list(axes[reader.attrs.get("start") : reader.attrs.get("end")])
        )
        build.replace(reader, sizes if reader.op == "Shape" else build.op("ReduceProd", sizes, keepdims=0))

    def _sizes(self, x: Tensor, axes: range) -> list[Tensor]:
        return [self.build.dims(x, list(axes))] if axes else []

    def _up(self, tensor: Tensor, rank: int = 0) -> Tensor:
        """With the batch in front, and then as many axes of 1 as make up `rank`."""
        x = self.lifted.get(tensor) or self._with_batch_in_front(tensor)
        missing = list(range(1, 1 + rank - self.tracker.rank(tensor)))
        return self.build.over_axes("Unsqueeze", x, missing) if missing else x

    def _with_batch_in_front(self, x: Tensor) -> Tensor:
        build, rank, place = self.build, self.tracker.rank(x), self.tracker.places.get(x)
        if place is None:
            return build.over_axes("Unsqueeze", x, [0])
        axis = place.axis
        if self.tracker.shape(x)[axis] == 1:
            x = build.over_axes("Unsqueeze", x, [axis + 1])
        else:
            before, after = self._sizes(x, range(axis)), self._sizes(x, range(axis + 1, rank))
            x = build.op("Reshape", x, build.vector(*before, runtime_batch(self.tracker, build), -1, *after))
        order = [axis, *range(axis), *range(axis + 1, rank + 1)]
        return build.op("Transpose", x, perm=order) if axis else x

    def _if_it_varies(self, tensor: Tensor, rank: int = 0) -> Tensor:
        return self._up(tensor, rank) if tensor in self.tracker.places else tensor

    def _setting(self, index: int) -> Operand:
        """As it is at a batch of 1."""
        if (tensor := self.node.input(index)) is None:
            return None
        if (entries := self.tracker.pinned.value(tensor)) is None or tensor.producer is None:
            return tensor
        if (known := self.tracker.pinned.constant(tensor)) is not None:
            return known
        dtype = self.tracker.pinned.dtype(tensor) or "int64"
        return (
            self.build.cast(self.build.vector(*self._entries(index)), dtype) if entries.ndim == 1 else tensor
        )

    def _entries(self, index: int) -> list[Operand]:
        tensor = self.node.inputs[index]
        entries = self.tracker.pinned.whole_numbers(tensor) or [None] * self._length(index)
        return [
            x if isinstance(x, int) else self.build.cast(self.build.op("Gather", tensor, [n]), "int64")
            for n, x in enumerate(entries)
        ]

    def _length(self, index: int) -> int:
        return (self.tracker.pinned.static(self.node.inputs[index]) or [0])[0]

    def _again(self, *operands: Operand, **attrs: Any) -> list[Tensor]:
        """The inputs that are not given are settings."""
        node = self.node
        inputs = [*operands, *map(self._setting, range(len(operands), len(node.inputs)))]
        return [*self.build.node(node.op, inputs, len(node.outputs), **node.attrs | attrs).outputs]

    @property
    def _x(self) -> Tensor:
        return self._up(self.node.inputs[0])

    @property
    def _axis(self) -> int:
        node = self.node
        return _later(node.attrs.get("axis", default_axis(node.op, self.tracker.context.model.opset)))

    def unchanged(self) -> list[Tensor]:
        return self._again(self._x)

    def broadcast(self) -> list[Tensor]:
        return self._again(*(self._if_it_varies(x, self.rank) for x in self.node.inputs))

    def quantizer(self) -> list[Tensor]:
        return self._again(self._x, axis=self._axis if self.tracker.rank(self.node.inputs[1]) else None)

    def along_an_axis(self) -> list[Tensor]:
        return self._again(self._x, axis=self._axis)

    def all_along_an_axis(self) -> list[Tensor]:
        return self._again(*map(self._up, self.node.inputs), axis=self._axis)

    def over_axes(self) -> list[Tensor]:
        node, shape = self.node, self.tracker.shape(self.node.inputs[0])
        unnamed = [axis for axis, size in enumerate(shape) if size == 1 or node.op != "Squeeze"]
        named = self.tracker.integers(node, 1, "axes")
        attrs = {name: value for name, value in node.attrs.items() if name != "axes"}
        if axes := named or ([] if node.attrs.get("noop_with_empty_axes") else unnamed):
            return [self.build.over_axes(node.op, self._x, [*map(_later, axes)], **attrs)]
        if node.op == "Squeeze":
            return [self.build.op("Identity", self._x)]
        alone = self.build.over_axes("Unsqueeze", self._x, [-1])  # a norm of one value is not that value
        return [self.build.over_axes(node.op, alone, [-1], keepdims=0)]

    def running_sum(self) -> list[Tensor]:
        (axis,) = self.tracker.integers(self.node, 1) or [0]
        return self._again(self._x, _later(axis))

    def transpose(self) -> list[Tensor]:
        order = self.node.attrs.get("perm") or range(self.rank)[::-1]
        return self._again(self._x, perm=[0, *map(_later, order)])

    def slice_(self) -> list[Tensor]:
        build, axes = self.build, self.tracker.integers(self.node, 3) or range(self._length(1))
        starts, ends, steps = (self._setting(index) for index in (1, 2, 4))
        bounds = [build.cast(each, "int64") for each in (starts, ends)]
        stepping = None if steps is None else build.cast(steps, "int64")
        return [build.op("Slice", self._x, *bounds, [*map(_later, axes)], stepping)]

    def reshape(self) -> list[Tensor]:
        x = self._x
        return self._again(x, self.build.vector(self.build.dims(x, [0]), *self._entries(1)))

    def stretch(self) -> list[Tensor]:
        """Expand and Tile."""
        ones = [1] * (1 + self.rank - self._length(1))
        return self._again(
            self._up(self.node.inputs[0], self.rank), self.build.vector(*ones, *self._entries(1))
        )

    def pad(self) -> list[Tensor]:
        pads = self._entries(1)
        return self._again(self._x, self.build.vector(0, *pads[: self.rank], 0, *pads[self.rank :]))

    def matmul(self) -> list[Tensor]:
        """A vector that varies becomes a row or a column."""
        build, (left, right) = self.build, self.node.inputs
        ranks = [self.tracker.rank(x) for x in (left, right)]
        if right not in self.tracker.places and ranks[1] <= 2:
            return self._again(self._x, right)
        rank = max(*ranks, 2)
        if ranks[1] == 1:
            column = build.over_axes("Unsqueeze", self._if_it_varies(right, rank - 1), [-1])
        else:
            column = self._if_it_varies(right, rank)
        row = self._if_it_varies(left, rank)
        if ranks[0] == 1 and row is left:
            row = build.over_axes("Unsqueeze", left, [0])
        (product,) = self._again(row, column)
        added = [axis for axis, each in zip((-2, -1), ranks, strict=True) if each == 1]
        return [build.over_axes("Squeeze", product, added) if added else product]

    def einsum(self) -> list[Tensor]:
        equation, inputs = self.node.attrs["equation"].replace(" ", ""), self.node.inputs
        letter = next(each for each in string.ascii_letters if each not in equation)
        terms, _, result = equation.partition("->")
        spelt = [
            letter * (x in self.tracker.places) + t for x, t in zip(inputs, terms.split(","), strict=True)
        ]
        return self._again(*map(self._if_it_varies, inputs), equation=f"{','.join(spelt)}->{letter}{result}")


_OVER_AXES = with_axes(Axes.REDUCED) - _WITH_AN_AXIS | {"Squeeze", "Unsqueeze"}
_NEED_KNOWN_AXES = _OVER_AXES | {"CumSum", "Slice"}
_RULES: dict[str, Callable[[Lifter], list[Tensor]]] = {
    **dict.fromkeys(_BROADCASTS, Lifter.broadcast),
    **dict.fromkeys(("Clip", "Dropout", "Trilu"), Lifter.unchanged),
    **dict.fromkeys(QDQ, Lifter.quantizer),
    **dict.fromkeys(_WITH_AN_AXIS, Lifter.along_an_axis),
    **dict.fromkeys(("Concat", *_BY_ELEMENT), Lifter.all_along_an_axis),
    **dict.fromkeys(_OVER_AXES, Lifter.over_axes),
    **dict.fromkeys(("Expand", "Tile"), Lifter.stretch),
    "CumSum": Lifter.running_sum,
    "Einsum": Lifter.einsum,
    "MatMul": Lifter.matmul,
    "Pad": Lifter.pad,
    "Reshape": Lifter.reshape,
    "Slice": Lifter.slice_,
    "Transpose": Lifter.transpose,
}
