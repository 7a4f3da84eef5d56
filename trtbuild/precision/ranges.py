"""Measure how large and how small each value gets, and find the nodes that a narrow type cannot hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from trtbuild import graph
from trtbuild.cpu.probes import Chooser, Measure, Probe, instrument
from trtbuild.cpu.rounding import FP32
from trtbuild.graph import Constant, DType, Model, Node, Tensor, Variable, clone
from trtbuild.ops import LAYERS, MOVERS, TAKES_ANY_TYPE
from trtbuild.precision import rules
from trtbuild.precision.feeds import Example, TrialRunner
from trtbuild.precision.narrowing import largest
from trtbuild.precision.operators import is_fp32

HEADROOM = 2.0  # other data will go further than the samples did
# For these inputs a value that became zero is a disaster, not a small error.
_FEARS_ZERO = {"Div": 1, "Log": 0, "Reciprocal": 0}
_GUARDS = MOVERS | {"Abs", "Add", "Clip", "Max", "Pow", "Sqrt"}
_BOUNDS = {"Clip", "Max", "Min"}


@dataclass
class Ranges:
    """By tensor name."""

    largest: dict[str, float] = field(default_factory=dict)
    smallest: dict[str, float] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)


def measure(
    model: Model, trial_runner: TrialRunner, examples: Sequence[Example], sized: frozenset[str] = frozenset()
) -> Ranges:
    def first(tensor: Variable) -> Iterator[Measure]:
        yield Measure.LARGEST
        if any(_fears_zero(reader, tensor) for reader in tensor.outputs):
            yield Measure.MINUS_SMALLEST
        if tensor.name in sized:
            yield Measure.SIZE

    found = _probe(model, trial_runner, examples, first)
    # An infinity is as good in a narrow type as in FP32, but it hides the finite values beside it.
    if hidden := {probe.name for probe, value in found.items() if not value < np.inf}:
        found |= _probe(
            model, trial_runner, examples, lambda x: [Measure.LARGEST_FINITE] if x.name in hidden else []
        )
    ranges = Ranges()
    for probe, value in found.items():
        if not np.isfinite(value):
            continue
        if probe.measure is Measure.MINUS_SMALLEST:
            ranges.smallest[probe.name] = -value
        elif probe.measure is Measure.SIZE:
            ranges.sizes[probe.name] = int(value)
        elif probe.measure is not Measure.STEP:
            ranges.largest[probe.name] = value
    return ranges


def _probe(
    model: Model, trial_runner: TrialRunner, examples: Sequence[Example], choose: Chooser
) -> dict[Probe, float]:
    probed = clone(model)
    if not (probes := instrument(probed, choose)):
        return {}
    probed.graph.outputs, most = probed.graph.outputs[-1:], np.full(len(probes), -np.inf)
    for _, outputs in trial_runner.run(probed, examples, "Measuring ranges"):
        most = np.maximum(most, *outputs.values())
    return dict(zip(probes, most.tolist(), strict=True))


def _fears_zero(node: Node, tensor: Tensor) -> bool:
    return node.op in _FEARS_ZERO and node.inputs[_FEARS_ZERO[node.op]] is tensor


def unfit_constants(model: Model, dtype: DType) -> rules.Reasons:
    """Nodes that read a constant which `dtype` cannot hold, and what an epsilon is there to protect."""
    reasons: rules.Reasons = {}
    sizes: dict[Constant, float] = {}
    for node in graph.all_nodes(model.graph):
        for index, constant in enumerate([*node.inputs, node.attrs.get("value")]):
            if not isinstance(constant, Constant) or constant.dtype != FP32:
                continue
            if constant not in sizes:
                sizes[constant] = _largest_finite(constant)
            size = sizes[constant]
            if size > largest(dtype) and node.op not in _BOUNDS:
                reasons[node.name] = f"its constant '{_shown(constant)}' reaches {size:.3g}, {_above(dtype)}"
            elif 0 < size < _tiny(dtype) and not _is_bias(node, index):
                reason = f"the constant '{_shown(constant)}' is at most {size:.3g}, {_below(dtype)}"
                guarded = _protected_by(node) if node.op in _GUARDS else []
                if node.op in ("Add", "Sub") and not guarded and _feeds_only_layers(node):
                    continue
                reasons |= dict.fromkeys((each.name for each in (node, *guarded)), reason)
    return reasons


def unfit_tensors(model: Model, ranges: Ranges, dtype: DType) -> tuple[rules.Reasons, set[str]]:
    """The nodes that make or read a tensor which `dtype` cannot hold, and those tensors."""
    reasons: rules.Reasons = {}
    unfit = set()
    made = [x for each in graph.all_graphs(model.graph) for x in each.inputs]
    made += [x for node in graph.all_nodes(model.graph) for x in node.outputs]
    for tensor in filter(is_fp32, made):
        size, least = ranges.largest.get(tensor.name, 0.0), ranges.smallest.get(tensor.name, np.inf)
        affected = [*tensor.inputs, *(node for node in tensor.outputs if node.op not in TAKES_ANY_TYPE)]
        if size > largest(dtype) / HEADROOM:
            beyond = (
                _above(dtype) if size > largest(dtype) else f"too near {dtype.name}'s {largest(dtype):.5g}"
            )
            reason = f"'{_shown(tensor)}' reaches {size:.3g}, {beyond}"
        elif 0 < size < _tiny(dtype):
            reason = f"'{_shown(tensor)}' is at most {size:.3g}, {_below(dtype)}"
        elif least < _tiny(dtype):
            reason = (
                f"'{_shown(tensor)}' falls to {least:.3g} before a logarithm or division, {_below(dtype)}"
            )
            guards = rules.upstream([tensor], _GUARDS - {"Add"})
            affected += [*guards, *(x.producer for node in guards for x in node.inputs if x.producer)]
        else:
            continue
        unfit.add(tensor.name)
        for node in affected:
            reasons.setdefault(node.name, reason)
    return reasons, unfit


def _protected_by(guard: Node) -> list[Node]:
    reached = rules.downstream([guard], lambda node: node.op in _GUARDS or node.op in _FEARS_ZERO, _GUARDS)
    return reached if any(node.op in _FEARS_ZERO or node.op in ("Pow", "Sqrt") for node in reached) else []


def _feeds_only_layers(node: Node) -> bool:
    """Then a tiny addend is a bias like any other."""
    readers = rules.downstream([node], lambda _: True, MOVERS)
    return bool(readers) and all(reader.op in LAYERS | MOVERS for reader in readers)


def _is_bias(node: Node, index: int) -> bool:
    """A bias that rounds to zero does no harm. If the result is tiny too, measuring it shows that."""
    return (node.op in LAYERS and index >= 2) or (node.op == "BatchNormalization" and index in (2, 3))


def _largest_finite(constant: Constant) -> float:
    values = constant.values
    if not values.size:
        return 0.0
    size = float(max(values.max(), -values.min()))
    return size if np.isfinite(size) else float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _tiny(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).smallest_normal)


def _shown(tensor: Tensor) -> str:
    return graph.source_name(tensor.name) or "value"


def _above(dtype: DType) -> str:
    return f"above {dtype.name}'s {largest(dtype):.5g}"


def _below(dtype: DType) -> str:
    return f"below {dtype.name}'s {_tiny(dtype):.2g}"
