"""Round weights to INT8 so that the layer's output changes least, not so that each weight does.

Each rounding error is made up for by the weights still to be rounded, in proportion to how their inputs
move together (Frantar and others' GPTQ). The file has the same form as with plain rounding.
"""

import math

import numpy as np

from trtbuild.graph import Array, Node
from trtbuild.precision.qdq import LEVELS, scales_for

_BLOCK = 256  # inputs are correlated only within blocks, which keeps time and memory linear
_ROWS_AT_ONCE = 512  # many small products are slow


class Correlations:
    """Sums of products of the values that a layer multiplies by its weights."""

    def __init__(self) -> None:
        self.rows = 0
        self._blocks: list[Array] = []
        self._waiting: list[Array] = []

    def add(self, rows: Array) -> None:
        self._waiting.append(rows[np.isfinite(rows).all(axis=1)])
        self.rows += len(self._waiting[-1])
        if sum(map(len, self._waiting)) >= _ROWS_AT_ONCE:
            self.blocks()

    def blocks(self) -> list[Array]:
        if self._waiting:
            rows, self._waiting = np.concatenate(self._waiting), []
            parts = [rows[:, start : start + _BLOCK] for start in range(0, rows.shape[1], _BLOCK)]
            self._blocks = self._blocks or [np.zeros((part.shape[1],) * 2, np.float32) for part in parts]
            for block, part in zip(self._blocks, parts, strict=True):
                block += part.T @ part
        return self._blocks


def input_rows(layer: Node, values: Array, most: int, random: np.random.Generator) -> Array:
    """Up to `most` of the vectors that a Conv, Gemm or MatMul multiplies by its weights."""
    if layer.op == "Conv":
        return _patches(layer, values, most, random)
    rows = values.T if layer.attrs.get("transA") else values.reshape(-1, values.shape[-1])
    return rows[random.permutation(len(rows))[:most]]


def _patches(conv: Node, values: Array, most: int, random: np.random.Generator) -> Array:
    kernel = np.array(conv.inputs[1].shape)[2:]
    rank = len(kernel)
    dilations, strides = (conv.attrs.get(name, [1] * rank) for name in ("dilations", "strides"))
    extent = (kernel - 1) * dilations + 1
    same = conv.attrs.get("auto_pad", "").startswith("SAME")
    pads = [*(extent - 1) // 2, *extent // 2] if same else conv.attrs.get("pads", [0] * 2 * rank)
    if any(pads):
        values = np.pad(values, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    windows = np.lib.stride_tricks.sliding_window_view(values, tuple(extent), tuple(range(2, 2 + rank)))
    windows = np.moveaxis(
        windows[tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))], 1, 1 + rank
    )
    places = windows.shape[: 1 + rank]
    chosen = random.choice(math.prod(places), min(most, math.prod(places)), replace=False)
    patches: Array = windows[np.unravel_index(chosen, places)].reshape(len(chosen), -1)
    return patches


def quantize(weights: Array, axis: int, seen: Correlations | None) -> tuple[Array, Array]:
    """The integers, and a scale for each channel along `axis`."""
    by_channel = np.moveaxis(weights, axis, 0)
    matrix = by_channel.reshape(len(by_channel), -1)
    scales = scales_for(np.abs(matrix).max(axis=1))
    steps = np.ascontiguousarray(matrix.T / scales)
    for index, block in enumerate(seen.blocks() if seen else ()):
        assert seen
        if np.isfinite(block).all() and block.any():
            _round_together(steps[index * _BLOCK : (index + 1) * _BLOCK], block, seen.rows)
    integers = np.clip(np.rint(steps), -LEVELS, LEVELS).astype(np.int8).T.reshape(by_channel.shape)
    return np.ascontiguousarray(np.moveaxis(integers, 0, axis)), scales


def _round_together(steps: Array, products: Array, rows: int) -> None:
    """`steps` has a row for each input. The fewer the rows seen, the less their correlations are trusted."""
    energy = np.diag(products).astype(np.float64)
    damped = products + np.diag(energy * (0.01 + 0.1 * len(energy) / rows) + 1e-3 * energy.mean())
    order = np.argsort(-energy)
    spread = np.linalg.cholesky(np.linalg.inv(damped[np.ix_(order, order)])).astype(np.float32)
    errors = np.zeros_like(steps)
    for done, index in enumerate(order):
        wanted = steps[index] - spread[done, :done] @ errors[:done]
        steps[index] = np.clip(np.rint(wanted), -LEVELS, LEVELS)
        errors[done] = (wanted - steps[index]) / spread[done, done]
