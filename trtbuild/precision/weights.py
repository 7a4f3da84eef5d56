"""Round weights so that the layer's output changes least, not so that each weight does.

Each rounding error is made up for by the weights still to be rounded, in proportion to how their inputs
move together (Frantar and others' GPTQ). The file has the same form as with plain rounding.
"""

import math

import numpy as np

from trtbuild.graph import Array, Node
from trtbuild.precision.formats import Format
from trtbuild.precision.plan import Weights

_BLOCK = 256  # inputs are correlated only within blocks, which keeps time and memory linear
_ROWS_AT_ONCE = 512  # many small products are slow
_CUTS = (1, 0.93, 0.86, 0.78, 0.7)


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


def as_matrix(weights: Array, axis: int) -> Array:
    """[inputs, outputs]."""
    by_channel = np.moveaxis(weights, axis, 0)
    return by_channel.reshape(len(by_channel), -1).T


def quantize(
    weights: Array,
    axis: int,
    form: Format,
    seen: Correlations | None,
    factors: Array | None = None,
    block: int | None = None,
) -> Weights:
    """`factors` multiply the layer's inputs, one each. A `block` of inputs has a scale of its own."""
    matrix = as_matrix(weights, axis)
    matrix = matrix if factors is None else matrix / factors[:, None]
    products = seen.blocks() if seen else []
    scales = _block_scales(matrix, form, block, products) if block else form.scales_for(np.abs(matrix).max(0))
    each = np.repeat(scales, block, 0) if block else np.broadcast_to(scales, matrix.shape)
    steps = np.ascontiguousarray(matrix / each)
    for index, together in enumerate(products):
        assert seen
        part = slice(index * _BLOCK, (index + 1) * _BLOCK)
        together = together if factors is None else together * np.outer(factors[part], factors[part])
        if np.isfinite(together).all() and together.any():
            _round_together(steps[part], each[part], together, seen.rows, form)
    stored = np.moveaxis(form.rounded(steps).T.reshape(np.moveaxis(weights, axis, 0).shape), 0, axis)
    stored = (
        np.ascontiguousarray(stored).astype(np.int8 if form.is_integer else np.float32).astype(form.dtype)
    )
    if block:
        return Weights(form, stored, np.ascontiguousarray(scales if axis else scales.T), 1 - axis, block)
    return Weights(form, stored, scales, axis)


def restored(weights: Weights) -> Array:
    """As a matrix, for scales by channel."""
    return np.asarray(as_matrix(weights.steps.astype(np.float32), weights.axis) * weights.scales)


def _block_scales(matrix: Array, form: Format, block: int, products: list[Array]) -> Array:
    """With so few steps it pays to cut the largest weights short. Inputs count by their energy."""
    blocks = matrix.reshape(-1, block, matrix.shape[1])
    energy = np.concatenate([np.diag(each) for each in products]) if products else np.ones(len(matrix))
    energy = np.nan_to_num(energy + 0.01 * energy.mean()).reshape(-1, block, 1).astype(np.float32)
    reach = np.maximum(blocks.max(1), blocks.min(1) * (form.highest / form.lowest))
    best, least = np.ones_like(reach), np.full_like(reach, np.inf)
    for cut in _CUTS:
        scales = form.scales_for(reach * cut)[:, None]
        error = (np.square(form.rounded(blocks / scales) * scales - blocks) * energy).sum(1)
        best, least = np.where(error < least, scales[:, 0], best), np.minimum(error, least)
    return np.asarray(best)


def _round_together(steps: Array, scales: Array, products: Array, rows: int, form: Format) -> None:
    """`steps` has a row for each input. The fewer the rows seen, the less their correlations are trusted."""
    energy = np.diag(products).astype(np.float64)
    damped = products + np.diag(energy * (0.01 + 0.1 * len(energy) / rows) + 1e-3 * energy.mean())
    order = np.argsort(-energy)
    spread = np.linalg.cholesky(np.linalg.inv(damped[np.ix_(order, order)])).astype(np.float32)
    errors = np.zeros_like(steps)
    for done, index in enumerate(order):
        wanted = steps[index] - spread[done, :done] @ errors[:done] / scales[index]
        steps[index] = form.rounded(wanted)
        errors[done] = (wanted - steps[index]) * scales[index] / spread[done, done]
