"""Run the samples, and gather what each tensor and layer that is to be quantized gets."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from trtbuild import graph
from trtbuild.graph import Array, Model, Tensor, clone
from trtbuild.precision import weights
from trtbuild.precision.feeds import Example, TrialRunner
from trtbuild.precision.placement import Layer
from trtbuild.precision.ranges import Ranges
from trtbuild.precision.thresholds import Histogram

_ELEMENTS_AT_ONCE = 1 << 26  # beyond this, the samples are run again for the next tensors
_ROWS, _ROWS_KEPT = 6144, 1024
_EXAMPLES_FOR_WEIGHTS = 256


@dataclass
class Inputs:
    """The vectors that one layer multiplies by its weights: their correlations, and some of them."""

    correlations: weights.Correlations = field(default_factory=weights.Correlations)
    kept: list[Array] = field(default_factory=list)

    @property
    def rows(self) -> Array | None:
        rows = np.concatenate(self.kept) if self.kept else np.zeros((0, 1))
        rows = rows[np.isfinite(rows).all(1)]
        return rows if len(rows) else None


@dataclass
class Watched:
    tensor: Tensor
    histogram: Histogram
    inputs: dict[Layer, Inputs]
    peaks: Array | None = None  # by channel, if its layers agree on which axis has those

    @property
    def channel_axis(self) -> int | None:
        axes = {
            -1 if x.is_dense and not x.node.attrs.get("transA") else int(not x.is_dense) for x in self.inputs
        }
        return axes.pop() if len(axes) == 1 else None

    def add(self, values: Array, rows: int, random: np.random.Generator) -> None:
        if (axis := self.channel_axis) is not None:
            others = tuple(each for each in range(values.ndim) if each != axis % values.ndim)
            peaks = np.nan_to_num(np.maximum(values.max(others), -values.min(others)), posinf=0)
            self.peaks = peaks if self.peaks is None else np.maximum(self.peaks, peaks)
        for layer, inputs in self.inputs.items() if rows else ():
            inputs.correlations.add(taken := weights.input_rows(layer.node, values, rows, random))
            inputs.kept.append(taken[: -(-rows * _ROWS_KEPT // _ROWS)].copy())


def watch(
    model: Model,
    tensors: Collection[Tensor],
    layers: Sequence[Layer],
    ranges: Ranges,
    trial_runner: TrialRunner,
    examples: Sequence[Example],
    *,
    needs_histograms: bool,
) -> Iterator[Watched]:
    """A tensor in a subgraph cannot be watched from outside, and is given with nothing seen of it."""
    readers: dict[Tensor, list[Layer]] = {tensor: [] for tensor in tensors}
    for layer in layers:
        if layer.is_a_product and layer.node.owner is model.graph:
            readers[layer.tensor].append(layer)
    outer = {*model.graph.inputs, *(y for node in model.graph.nodes for y in node.outputs)}
    for group in _groups(tensors, ranges):
        watched = [
            Watched(x, Histogram(ranges.largest.get(x.name, 0)), {layer: Inputs() for layer in readers[x]})
            for x in group
        ]
        if visible := [
            each for each in watched if each.tensor in outer and (needs_histograms or each.inputs)
        ]:
            _run(model, visible, trial_runner, examples, needs_histograms)
        while watched:
            yield watched.pop(0)


def _groups(tensors: Collection[Tensor], ranges: Ranges) -> Iterator[list[Tensor]]:
    group: list[Tensor] = []
    size = 0
    for tensor in tensors:
        size += (own := ranges.sizes.get(tensor.name, 0))
        if group and size > _ELEMENTS_AT_ONCE:
            yield group
            group, size = [], own
        group.append(tensor)
    yield group


def _run(
    model: Model,
    watched: list[Watched],
    trial_runner: TrialRunner,
    examples: Sequence[Example],
    needs_histograms: bool,
) -> None:
    cut, names = clone(model), {each.tensor.name for each in watched}
    made = [*cut.graph.inputs, *(tensor for node in cut.graph.nodes for tensor in node.outputs)]
    cut.graph.outputs = [tensor for tensor in made if tensor.name in names]
    graph.tidy(cut)
    random = np.random.default_rng(0)
    rows = -(-_ROWS // min(len(examples), _EXAMPLES_FOR_WEIGHTS))
    for done, (_, values) in enumerate(trial_runner.run(cut, examples, "Calibrating")):
        for each in (each for each in watched if values[each.tensor.name].size):
            each.add(values[each.tensor.name], rows * (done < _EXAMPLES_FOR_WEIGHTS), random)
            if needs_histograms and each.histogram.largest:
                each.histogram.add(values[each.tensor.name])
