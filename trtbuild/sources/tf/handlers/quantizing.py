"""The fake quantizers of quantization-aware training: Q/DQ where their steps are int8's, else arithmetic."""

from dataclasses import dataclass

import numpy as np

from trtbuild.graph import Array
from trtbuild.rewrite.terms import FLOAT, Term
from trtbuild.sources.tf.handlers.call import Call, formula

FAKE_QUANT = "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel"
QUANTIZE_AND_DEQUANTIZE = (
    "QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4"
)
_INT8 = np.dtype(np.int8)


@dataclass(frozen=True)
class _Grid:
    """The values are whole multiples of `scale`, from `low` to `high`. Vectors lie along `axis`."""

    scale: Array
    low: Array
    high: Array
    axis: int
    ties_go_up: bool

    @property
    def fits_int8(self) -> bool:
        return bool(np.all((self.scale > 0) & (self.low >= -128) & (self.high <= 127)))

    @property
    def invites_ties(self) -> bool:
        """With a step such as 0.25, round numbers fall halfway, and QuantizeLinear takes the even side."""
        return self.ties_go_up and bool(np.any(np.frexp(self.scale)[0] * 256 % 1 == 0))


def _rounded(steps: Term, ties_go_up: bool) -> Term:
    return (steps + 0.5).op("Floor") if ties_go_up else steps.op("Round")


def _on_grid(call: Call, grid: _Grid) -> Term:
    def spread(values: Array) -> Array:
        return values.reshape(-1, *[1] * (call.rank() - 1 - grid.axis)) if values.ndim else values

    x, scale = call.input().to(FLOAT), spread(grid.scale)
    low, high = spread(grid.low) * scale, spread(grid.high) * scale
    inverse = 1 / np.where(scale == 0, np.float32(1), scale)
    if (weights := call.known(0)) is not None:
        steps = np.clip(weights, low, high) * inverse
        x = x.like((np.floor(steps + 0.5) if grid.ties_go_up else np.rint(steps)) * scale)
    else:
        if np.any(grid.low != -128) or np.any(grid.high != 127) or grid.invites_ties:
            x = x.at_least(low).at_most(high) if scale.ndim else x.clip(float(low), float(high))
        if grid.invites_ties or not grid.fits_int8:
            x = _rounded(x * inverse, grid.ties_go_up) * scale
    if grid.fits_int8:
        parameters = x.like(grid.scale), call.term(np.zeros(grid.scale.shape), _INT8)
        axis = grid.axis if grid.scale.ndim else None
        x = x.op("QuantizeLinear", *parameters, axis=axis).op("DequantizeLinear", *parameters, axis=axis)
    return x.to(call.dtype())


def _limits(call: Call, names: tuple[str, str]) -> tuple[Array, Array] | None:
    low, high = (call.known(1), call.known(2)) if call.has(1) else (call.attrs[name] for name in names)
    return None if low is None or high is None else (np.asarray(low, FLOAT), np.asarray(high, FLOAT))


@formula(FAKE_QUANT)
def fake_quant(call: Call) -> Term:
    """The range is nudged so that zero is on a step."""
    first, last = int(call.attrs["narrow_range"]), (1 << int(call.attrs["num_bits"])) - 1
    if limits := _limits(call, ("min", "max")):
        scale = np.asarray((limits[1] - limits[0]) / np.float32(last - first))
        zero = np.floor(np.clip(first - limits[0] / np.where(scale == 0, 1, scale), first, last) + 0.5)
        axis = call.rank() - 1 if scale.ndim else 0
        return _on_grid(call, _Grid(scale, np.asarray(first - zero), np.asarray(last - zero), axis, True))
    x, low, high = call.operands(3)
    step = (high - low) / (last - first)
    divisor = step.where(~step.equals(0), 1)
    middle = _rounded((first - low / divisor).clip(first, last), True)
    return _rounded(x * (1 / divisor), True).at_least(first - middle).at_most(last - middle) * step


@formula(QUANTIZE_AND_DEQUANTIZE)
def quantize_and_dequantize(call: Call) -> Term:
    """The step is the least at which both ends of the range fit."""
    bits = int(call.constant(3) if call.op.endswith("V3") else call.attrs["num_bits"])
    first, last = 0, (1 << bits) - 1
    if call.attrs["signed_input"]:
        first, last = int(call.attrs.get("narrow_range", 0)) - (1 << bits - 1), (1 << bits - 1) - 1
    axis, ties_go_up = call.attrs.get("axis", -1), call.attrs.get("round_mode") == "HALF_UP"
    if call.attrs["range_given"] and (limits := _limits(call, ("input_min", "input_max"))):
        scale = np.maximum(limits[1] / np.float32(last), limits[0] / np.float32(first) if first else 0)
        ends = (np.full_like(scale, end) for end in (first, last))
        return _on_grid(call, _Grid(np.asarray(scale), next(ends), next(ends), axis, ties_go_up))
    x = call.input()
    if call.attrs["range_given"]:
        low, high = (call.input(i).trailing(0 if axis < 0 else call.rank() - 1 - axis) for i in (1, 2))
    else:
        others = [other for other in range(call.rank()) if other != axis]
        low, high = (x.reduce(end, others, keep=True) if others else x for end in ("Min", "Max"))
    step = (high / last).at_least(low / first if first else 0)
    steps = _rounded(x / step.where(step > 0, 1), ties_go_up)
    return (steps.clip(first, last) if call.attrs["range_given"] else steps) * step
