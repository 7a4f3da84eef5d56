"""From what was seen of a tensor to its quantized form, and to those of its layers' weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtbuild.precision import placement, scaling, weights
from trtbuild.precision.formats import Format
from trtbuild.precision.placement import Layer
from trtbuild.precision.plan import Activation, Quantized
from trtbuild.precision.watching import Watched

_FEWEST_ROWS_FOR_A_MEAN = 64


@dataclass(frozen=True)
class Calibration:
    """With any `method` but "mse", a range is just what that method says, and nothing is smoothed."""

    format: Format
    method: str

    def activation(self, seen: Watched, layers: Sequence[Layer], *, is_shared: bool) -> Activation:
        """`is_shared`: other nodes than these layers read its quantized form, or take its scale."""
        if not self.format.is_integer:  # FP8's steps grow with its values, so a shorter range gains nothing
            return Activation(self.format, seen.histogram.largest)
        rows = {layer: inputs.rows for layer, inputs in seen.inputs.items()}
        readers = [
            scaling.Reader(found, weights.as_matrix(layer.weights.values, layer.axis))
            for layer, found in rows.items()
            if found is not None
        ]
        limit = seen.histogram.threshold(self.method)
        if (
            self.method != "mse"
            or is_shared
            or len(readers) < len(layers)
            or seen.peaks is None
            or not seen.peaks.any()
        ):
            return Activation(self.format, limit)
        is_dense = seen.channel_axis == -1
        smooths = is_dense or (seen.channel_axis == 1 and placement.scaled_by(seen.tensor) is not None)
        limit, factors = scaling.choose(readers, seen.peaks, self.format, smooths=smooths)
        along = [-1] + [1] * (len(layers[0].weights.shape) - 2)
        return Activation(self.format, limit, None if factors is None else factors.reshape(along))

    def layer(self, layer: Layer, activation: Activation, seen: Watched | None) -> Quantized:
        inputs, values = seen.inputs.get(layer) if seen else None, layer.weights.values
        matrix, smoothing = weights.as_matrix(values, layer.axis), activation.smoothing
        factors = None if smoothing is None else scaling.spread(smoothing.ravel(), len(matrix))
        correlations, rows = (inputs.correlations, inputs.rows) if inputs else (None, None)
        rounded = weights.quantize(values, layer.axis, self.format, correlations, factors)
        if rows is not None and len(rows) >= _FEWEST_ROWS_FOR_A_MEAN and placement.bias_of(layer.node):
            step = self.format.scales_for(activation.limit)
            given = self.format.rounded((rows if factors is None else rows * factors) / step) * step
            shift = rows.mean(0) @ matrix - given.mean(0) @ weights.restored(rounded)
            rounded = replace(rounded, bias_shift=np.asarray(shift, np.float32))
        return Quantized({0: activation}, rounded)
