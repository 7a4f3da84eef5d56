"""The edits that make a constant follow the batch."""

import math
from functools import partial

import numpy as np

from trtbuild.graph import Builder, Constant, Node, Operand, Tensor
from trtbuild.ops import ELEMENTWISE
from trtbuild.passes.batch.tracking import LostError, MixesSamplesError, Place, Tracker
from trtbuild.rewrite.rewiring import made_by
from trtbuild.walk import reach


def set_entries(build: Builder, node: Node, index: int, length: int, entries: dict[int, Operand]) -> None:
    """Change some entries of one of the node's vector inputs, leaving it as it is for other readers."""
    vector = node.inputs[index]
    if isinstance(vector, Constant):
        old: list[Operand] = [int(value) for value in vector.values]
    else:
        old = [build.op("Gather", vector, [position], axis=0) for position in range(length)]
    parts = [entries.get(position, entry) for position, entry in enumerate(old)]
    numbers = [part for part in parts if isinstance(part, int)]
    node.inputs[index] = (
        build.const(numbers, vector.dtype) if len(numbers) == length else build.vector(*parts)
    )


def runtime_batch(tracker: Tracker, build: Builder) -> Tensor:
    """The batch as a vector of one."""
    tensor, axis = next(
        (tensor, axis)
        for tensor in tracker.context.model.graph.inputs
        for axis, dim in enumerate(tensor.shape or ())
        if dim in tracker.baked.names
    )
    return build.dims(tensor, [axis])


def plan_spread(tracker: Tracker, node: Node, index: int, place: Place) -> None:
    """Plan to repeat an input that has no batch of its own for every sample, along `place.axis`."""
    tensor, size = node.inputs[index], tracker.baked.size
    length = tracker.shape(tensor)[place.axis]
    if not isinstance(length, int) or not isinstance(place.outer, int) or length % (place.outer * size):
        raise LostError
    inner = length // (place.outer * size)
    if size > 1 and not (
        _same_for_each_sample(tracker, tensor, place, inner) or _repeats(tracker, tensor, place.axis, inner)
    ):
        raise MixesSamplesError(
            node, f"reads '{tensor.name}', which has other values for each of {size} samples"
        )
    tracker.spreads.append((node, partial(_spread, tracker, node, index, place.axis, place.outer, inner)))


def _spread(tracker: Tracker, node: Node, index: int, axis: int, outer: int, inner: int) -> None:
    build, tensor, size = tracker.context.edit(node), node.inputs[index], tracker.baked.size
    batch = runtime_batch(tracker, build)
    if outer == inner == 1:
        one = tensor if size == 1 else build.op("Slice", tensor, [0], [1], [axis])
        target = build.vector(*(batch if each == axis else 1 for each in range(tracker.rank(tensor))))
        node.inputs[index] = build.op("Expand", one, target)
        return
    first_sample = np.arange(outer * size * inner, dtype=np.int64).reshape(outer, size, inner)[:, :1]
    rows = build.op("Reshape", build.op("Expand", first_sample, build.vector(1, batch, 1)), [-1])
    node.inputs[index] = build.op("Gather", tensor, rows, axis=axis)


def _same_for_each_sample(tracker: Tracker, tensor: Tensor, place: Place, inner: int) -> bool:
    def is_open(x: Tensor, axis: int) -> bool:
        return (
            (x, axis, inner) not in tracker.same_for_each_sample and axis >= 0 and tracker.shape(x)[axis] != 1
        )

    def operands(item: tuple[Tensor, int]) -> list[tuple[Tensor, int]]:
        x, axis = item
        node = made_by(x, "Expand", "Tile", *ELEMENTWISE) if is_open(x, axis) else None
        read = node.inputs[: None if node.op in ELEMENTWISE else 1] if node else []
        return [(each, axis - tracker.rank(x) + tracker.rank(each)) for each in read if each.name]

    seen = set()
    for x, axis in reach([(tensor, place.axis)], operands):
        if is_open(x, axis):
            if not made_by(x, "ConstantOfShape", "Expand", "Tile", *ELEMENTWISE) and not _repeats(
                tracker, x, axis, inner
            ):
                return False
            seen.add((x, axis, inner))
    tracker.same_for_each_sample |= seen
    return True


def _repeats(tracker: Tracker, tensor: Tensor, axis: int, inner: int) -> bool:
    values, size = tracker.values(tensor), tracker.baked.size
    if values is None or values.shape[axis] % (size * inner):
        return False
    samples = values.reshape(-1, size, inner * math.prod(values.shape[axis + 1 :]))
    if values.dtype.kind == "f" and tensor.producer:  # a product may round each row in its own way
        return bool(np.allclose(samples, samples[:, :1], rtol=1e-5, atol=1e-6))
    return bool((samples == samples[:, :1]).all())
