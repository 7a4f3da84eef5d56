"""The data for a picture of which sizes run. `Accepted.grid` describes it."""

import numpy as np

from trtbuild.graph import Array
from trtbuild.outcome import Json
from trtbuild.shapes.proof.patterns import runs_of
from trtbuild.shapes.proof.search import Env, holding
from trtbuild.shapes.proof.space import Space
from trtbuild.shapes.symbolic.bounds import Interval

_WIDEST = {1: 4096, 2: 96}
_MOST_TIED_NAMES = 16


def panels(space: Space, opt: Env) -> list[Json]:
    found = []
    for group in space.groups():
        varying = [name for name in group if space.ranges[name][0] < space.ranges[name][1]]
        for start in range(0, min(len(varying), _MOST_TIED_NAMES), 2):
            found.append(_panel(space, opt, varying[start : start + 2]))
    return found


def _panel(space: Space, opt: Env, names: list[str]) -> Json:
    conditions = space.about(names)
    shown = [_around(opt[name], space.ranges[name], _WIDEST[len(names)]) for name in names]
    panel = {"axes": names, "ranges": [list(space.ranges[name]) for name in names]}
    if not conditions:
        return {**panel, "shown": panel["ranges"], "valid": panel["ranges"]}
    axes = [np.arange(low, high + 1) for low, high in shown]
    held = {name: opt[name] for condition in conditions for name in condition.names}
    env = {**held, **dict(zip(names, np.meshgrid(*axes, indexing="ij", sparse=True), strict=True))}
    mask = holding(conditions, env, tuple(map(len, axes)))
    valid = [list(run) for run in runs_of(axes[0][mask])] if len(names) == 1 else _rectangles(axes, mask)
    return {**panel, "shown": [list(span) for span in shown], "valid": valid}


def _around(middle: int, span: Interval, width: int) -> Interval:
    low = max(span[0], min(middle - width // 2, span[1] - width + 1))
    return low, min(span[1], low + width - 1)


def _rectangles(axes: list[Array], mask: Array) -> list[list[int]]:
    starts = [0, *(np.flatnonzero((mask[1:] != mask[:-1]).any(axis=1)) + 1)]
    return [
        [int(axes[0][start]), int(axes[0][end - 1]), *run]
        for start, end in zip(starts, [*starts[1:], len(mask)], strict=True)
        for run in runs_of(axes[1][mask[start]])
    ]
