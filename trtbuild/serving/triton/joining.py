"""The largest batch that Triton can make of requests, whatever their other sizes."""

import math
from collections.abc import Iterator

import numpy as np

from trtbuild.shapes import Accepted
from trtbuild.shapes.proof.space import Space, holding
from trtbuild.shapes.symbolic.bounds import Interval

Box = dict[str, Interval]
_MOST_SIZES_TRIED = 1 << 24


def largest_joined(accepted: Accepted, batch: str) -> tuple[int, str]:
    """Up to this batch, whatever runs also runs with one more sample. With it comes why it ends there."""
    boxes = [accepted.ranges(profile) for profile in accepted.profiles]
    largest = max(box[batch][1] for box in boxes)
    limits = [(largest, "")]
    for box in boxes:
        low, high = box[batch]
        if high < largest:
            beyond = box | {batch: (high + 1, high + 1)}
            if (gap := next(_outside(beyond, boxes), None)) is not None:
                limits.append((high, _fails({name: span[0] for name, span in gap.items()}, batch)))
        limits += _by_conditions(accepted, box | {batch: (max(low, 1), min(high + 1, largest))}, batch)
    return min(limits, key=lambda limit: limit[0])


def _outside(box: Box, covers: list[Box]) -> Iterator[Box]:
    """The pieces of `box` that lie in none of `covers`."""
    touching = [
        cover
        for cover in covers
        if all(cover[name][0] <= high and low <= cover[name][1] for name, (low, high) in box.items())
    ]
    if not touching:
        yield box
        return
    cover, *others = touching
    for name, (low, high) in list(box.items()):
        least, most = cover[name]
        for piece in ((low, least - 1), (most + 1, high)):
            if piece[0] <= piece[1]:
                yield from _outside(box | {name: piece}, others)
        box = box | {name: (max(low, least), min(high, most))}


def _by_conditions(accepted: Accepted, box: Box, batch: str) -> list[tuple[int, str]]:
    """Where the graph itself stops a batch from growing. Every size that is tied to the batch is tried."""
    space, (low, high) = Space(accepted.conditions, box), box[batch]
    if not space.about([batch]):
        return []
    others = [name for group in space.groups() if batch in group for name in group if name != batch]
    room = _MOST_SIZES_TRIED // math.prod(box[name][1] - box[name][0] + 1 for name in others)
    if room < 2:
        return [(low, "too many sizes are tied to the batch to show that every joined batch runs")]
    last = min(high, low + room - 1)
    names = [batch, *others]
    axes = [np.arange(low, last + 1), *(np.arange(box[name][0], box[name][1] + 1) for name in others)]
    runs = holding(space.about(names), dict(zip(names, np.ix_(*axes), strict=True)), tuple(map(len, axes)))
    lost = runs[:-1] & ~runs[1:]
    if lost.any():
        place = np.unravel_index(lost.argmax(), lost.shape)
        sizes = {name: int(axis[index]) for name, axis, index in zip(names, axes, place, strict=True)}
        return [(sizes[batch], _fails(sizes | {batch: sizes[batch] + 1}, batch))]
    return [(last, "larger batches were not shown to run")] if last < high else []


def _fails(sizes: dict[str, int], batch: str) -> str:
    where = ", ".join(f"{name} = {size}" for name, size in sizes.items() if name != batch)
    return f"a batch of {sizes[batch]} does not run" + (f" at {where}" if where else "")
