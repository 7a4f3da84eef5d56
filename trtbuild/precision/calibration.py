"""Watch what each layer reads on the samples, and from that settle its INT8 range and weights."""

from collections.abc import Iterator, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from trtbuild import graph, progress
from trtbuild.graph import Constant, Model, clone
from trtbuild.precision import weights
from trtbuild.precision.feeds import Example, TrialRunner
from trtbuild.precision.plan import Quantized
from trtbuild.precision.qdq import Quantizable
from trtbuild.precision.ranges import Ranges
from trtbuild.precision.thresholds import Histogram

_ELEMENTS_AT_ONCE = 1 << 26  # beyond this, the samples are run again for the next layers
_ROWS = 6144
_EXAMPLES_FOR_WEIGHTS = 256


# Many small products gain nothing from threads, which spin on a busy machine and reorder the sums.
@threadpool_limits.wrap(limits=1)  # type: ignore[untyped-decorator]
def calibrate(
    model: Model,
    sites: Sequence[Quantizable],
    ranges: Ranges,
    trial_runner: TrialRunner,
    examples: Sequence[Example],
    method: str,
) -> dict[str, Quantized]:
    """A layer in a subgraph cannot be watched from outside: it gets its full range and plain rounding."""
    forms = {}
    for group in _groups(sites, ranges):
        outer = [site for site in group if site.node.owner is model.graph]
        histograms = {site.tensor.name: Histogram(ranges.largest[site.tensor.name]) for site in outer}
        seen = {site: weights.Correlations() for site in outer if site.node.op != "ConvTranspose"}
        if outer:
            _watch(model, trial_runner, examples, histograms, seen, method)
        for done, site in enumerate(group):
            progress.step("Quantizing weights", done, len(group))
            name, matrix = site.tensor.name, site.node.inputs[1]
            assert isinstance(matrix, Constant) and site.axis is not None
            limit = histograms[name].threshold(method) if name in histograms else ranges.largest[name]
            integers, scales = weights.quantize(matrix.values, site.axis, seen.pop(site, None))
            forms[site.node.name] = Quantized(site.port, limit, integers, scales, site.axis)
    return forms


def _groups(sites: Sequence[Quantizable], ranges: Ranges) -> Iterator[list[Quantizable]]:
    group: list[Quantizable] = []
    sizes: dict[str, int] = {}
    for site in sites:
        sizes[site.tensor.name] = ranges.sizes.get(site.tensor.name, 0)
        if group and sum(sizes.values()) > _ELEMENTS_AT_ONCE:
            yield group
            group, sizes = [], {site.tensor.name: sizes[site.tensor.name]}
        group.append(site)
    yield group


def _watch(
    model: Model,
    trial_runner: TrialRunner,
    examples: Sequence[Example],
    histograms: dict[str, Histogram],
    seen: dict[Quantizable, weights.Correlations],
    method: str,
) -> None:
    cut = clone(model)
    made = [*cut.graph.inputs, *(tensor for node in cut.graph.nodes for tensor in node.outputs)]
    cut.graph.outputs = [tensor for tensor in made if tensor.name in histograms]
    graph.tidy(cut)
    random = np.random.default_rng(0)
    rows = -(-_ROWS // min(len(examples), _EXAMPLES_FOR_WEIGHTS))
    needed = examples[:_EXAMPLES_FOR_WEIGHTS] if method == "minmax" else examples
    for done, (_, values) in enumerate(trial_runner.run(cut, needed, "Calibrating")):
        for name, histogram in histograms.items() if method != "minmax" else ():
            histogram.add(values[name])
        for site, correlations in seen.items() if done < _EXAMPLES_FOR_WEIGHTS else ():
            if values[site.tensor.name].size:
                correlations.add(weights.input_rows(site.node, values[site.tensor.name], rows, random))
