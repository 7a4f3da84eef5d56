"""Work out each layer's quantized forms, and search for the layers that must take a milder one.

The forms are tried from the mildest on: 8-bit weights, and then 4-bit weights or 8-bit products. A layer that
the tolerance spares one step keeps the step before it.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import threadpool_limits

from trtbuild import graph, progress
from trtbuild.around import ends
from trtbuild.compare.comparison import Tolerance
from trtbuild.config.precision import PrecisionSection
from trtbuild.errors import ConfigError
from trtbuild.graph import Model, Node, Tensor
from trtbuild.ops import GATHERS
from trtbuild.precision import calibration_cache, placement, ranges, rules, weights
from trtbuild.precision.calibration import Calibration
from trtbuild.precision.feeds import Example, TrialRunner
from trtbuild.precision.formats import FP8, INT4, INT8
from trtbuild.precision.placement import Layer, Port
from trtbuild.precision.plan import Activation, Plan, Quantized
from trtbuild.precision.screening import Screened
from trtbuild.precision.search import Found, blame
from trtbuild.precision.trials import Judge, Verdict, realize
from trtbuild.precision.watching import watch
from trtbuild.target import Target

Forms = dict[str, Quantized]
Search = Callable[[dict[str, int], Screened], Found]
_FP8_CHANNELS = 16
# Room for samples that it has not seen. Twice the error, as for 16 bits, would cost most of the layers.
_MARGIN = 1.25


@dataclass
class Quantizer:
    """`reasons` says of each layer why it does not have the form that was asked for."""

    model: Model
    asked: PrecisionSection
    target: Target
    pins: rules.Reasons
    mild: Forms = field(default_factory=dict)
    strong: Forms = field(default_factory=dict)
    beside: dict[Tensor, Activation] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.layers, self.reasons = placement.layers(self.model)
        self.has_products = self.asked.type in ("int8", "fp8")
        self.products: list[Node] = []
        self.ports: list[Port] = []
        if self.has_products:
            self.ports = list(placement.companions(self.model, [layer.node.name for layer in self.layers]))
            fuses = self.target.fuses_quantized_attention
            self.products = placement.attention_products(self.model) if fuses else []

    @property
    def tensors(self) -> list[Tensor]:
        """Those that may be quantized."""
        others = [
            *(node.inputs[port] for node, port in self.ports),
            *(x for n in self.products for x in n.inputs),
        ]
        return list(dict.fromkeys([*(layer.tensor for layer in self.layers), *others]))

    # Many small products gain nothing from threads, which spin on a busy machine and reorder the sums.
    @threadpool_limits.wrap(limits=1)  # type: ignore[untyped-decorator]
    def calibrate(self, seen: ranges.Ranges, trial_runner: TrialRunner, examples: Sequence[Example]) -> None:
        cached = self._cached_limits()
        limits = seen.largest if cached is None else cached
        self.reasons |= {x.node.name: why for x in self.layers if (why := self._unsuited(x, limits))}
        self.layers = [layer for layer in self.layers if layer.node.name not in self.reasons]
        self.products = [
            n for n in self.products if n.name not in self.pins and all(limits.get(x.name) for x in n.inputs)
        ]
        for layer in self.layers:
            if not self.has_products or (
                layer.is_dense and not _is_a_table(layer) and self.target.takes_int8_weights
            ):
                self.mild[layer.node.name] = Quantized(
                    {}, weights.quantize(layer.weights.values, layer.axis, INT8, None)
                )
        if self.asked.type == "int4-weights":
            self._in_four_bits(seen, trial_runner, examples)
        elif self.has_products:
            self._in_eight_bits(seen, trial_runner, examples, cached)

    def _cached_limits(self) -> dict[str, float] | None:
        if (path := self.asked.calibration_cache) is None:
            return None
        limits = calibration_cache.read_limits(path)
        if front := ends.front_of(self.model):
            limits |= {front.result: limits[front.input]} if front.input in limits else {}
        found = {x.name: limit for x in self.tensors if (limit := calibration_cache.limit_of(x, limits))}
        if self.layers and not any(layer.tensor.name in found for layer in self.layers):
            first = graph.source_name(self.layers[0].tensor.name)
            raise ConfigError(
                f"{path} has a range for no layer's input, such as '{first}'.",
                "Give the cache that was made for this very ONNX file, or calibrate with data.path.",
                key=calibration_cache.KEY,
            )
        return found

    def _unsuited(self, layer: Layer, limits: Mapping[str, float]) -> str | None:
        shape, kind = layer.weights.shape, self.asked.type
        if layer.node.name in self.pins:
            return self.pins[layer.node.name]
        if not np.isfinite(layer.weights.values).all():
            return "its weights are not all finite"
        if not self.has_products:
            return (
                "its weights are an embedding table too, and would be held twice"
                if _is_a_table(layer)
                else None
            )
        if not limits.get(layer.tensor.name):
            cached = self.asked.calibration_cache
            return (
                "the calibration cache has no range for its input"
                if cached
                else "no sample gives it anything but zeros"
            )
        if (
            kind == "fp8"
            and not layer.is_dense
            and (not layer.is_a_product or any(n % _FP8_CHANNELS for n in shape[:2]))
        ):
            return f"TensorRT has FP8 kernels only for plain convolutions with channels in {_FP8_CHANNELS}s"
        return None

    def _in_four_bits(
        self, seen: ranges.Ranges, trial_runner: TrialRunner, examples: Sequence[Example]
    ) -> None:
        blocks = {}
        for layer in self.layers:
            fitting = (n for n in self.target.int4_blocks if layer.weights.shape[1 - layer.axis] % n == 0)
            if layer.is_dense and layer.weights.shape[layer.axis] % 2 == 0 and (block := next(fitting, None)):
                blocks[layer] = block
            else:
                self.reasons[layer.node.name] = "INT4 is for matrices of whole blocks, so it has INT8 weights"
        tensors = dict.fromkeys(layer.tensor for layer in blocks)
        watching = watch(
            self.model, tensors, list(blocks), seen, trial_runner, examples, needs_histograms=False
        )
        for done, each in enumerate(watching):
            progress.step("Quantizing weights", done, len(tensors))
            for layer in (layer for layer in blocks if layer.tensor is each.tensor):
                inputs = each.inputs.get(layer)
                rounded = weights.quantize(
                    layer.weights.values,
                    layer.axis,
                    INT4,
                    inputs.correlations if inputs else None,
                    block=blocks[layer],
                )
                self.strong[layer.node.name] = Quantized({}, rounded)

    def _in_eight_bits(
        self,
        seen: ranges.Ranges,
        trial_runner: TrialRunner,
        examples: Sequence[Example],
        cached: dict[str, float] | None,
    ) -> None:
        calibration = Calibration(FP8 if self.asked.type == "fp8" else INT8, self.asked.calibration)
        readers: dict[Tensor, list[Layer]] = {}
        for layer in self.layers:
            readers.setdefault(layer.tensor, []).append(layer)
        groups = placement.sharing_a_scale(self.ports)
        shared = {*(node.inputs[port] for node, port in self.ports), *(x for group in groups for x in group)}
        tensors = [x for x in self.tensors if (seen.largest if cached is None else cached).get(x.name)]
        if cached is None:
            counts = calibration.format.is_integer and self.asked.calibration != "minmax"
            watching = watch(
                self.model, tensors, self.layers, seen, trial_runner, examples, needs_histograms=counts
            )
        for done, tensor in enumerate(tensors):
            progress.step("Quantizing weights", done, len(tensors))
            each, own = next(watching) if cached is None else None, readers.get(tensor, [])
            if each:
                self.beside[tensor] = calibration.activation(each, own, is_shared=tensor in shared or not own)
            elif cached:
                self.beside[tensor] = Activation(INT8, cached[tensor.name])
            self.strong |= {x.node.name: calibration.layer(x, self.beside[tensor], each) for x in own}
        for group in groups:
            self._share_a_scale([tensor for tensor in group if tensor in self.beside], readers)
        self.strong |= {
            n.name: Quantized(dict(enumerate(self.beside[x] for x in n.inputs))) for n in self.products
        }

    def _share_a_scale(self, group: list[Tensor], readers: dict[Tensor, list[Layer]]) -> None:
        widest = max((self.beside[tensor] for tensor in group), key=lambda each: each.limit, default=None)
        for tensor in group if widest else ():
            assert widest
            self.beside[tensor] = widest
            for name in (layer.node.name for layer in readers.get(tensor, ())):
                self.strong[name] = Quantized({0: widest}, self.strong[name].weights)

    def with_companions(self, forms: Forms, kept: Collection[str]) -> Forms:
        inputs: dict[str, dict[int, Activation]] = {}
        possible = set(self.ports)
        for node, port in placement.companions(
            self.model, {name for name, form in forms.items() if form.inputs}
        ):
            form = self.beside.get(node.inputs[port]) if (node, port) in possible else None
            if form and node.name not in kept:
                inputs.setdefault(node.name, {})[port] = form
        return forms | {name: Quantized(ports) for name, ports in inputs.items()}

    def settle(
        self, plan: Plan, judge: Judge, tolerance: Tolerance, search: Search | None, work: Mapping[str, int]
    ) -> Plan:
        """`work` has each layer's multiply-adds. Without `search`, each layer gets its strongest form."""
        chosen: Forms = {}
        sizes = {layer.node.name: layer.weights.size for layer in self.layers}
        for forms, title in ((self.mild, "int8-weights"), (self.strong, self.asked.type)):
            if not (forms and search):
                chosen |= forms
                continue
            costs = work if self.has_products and forms is self.strong else sizes
            found = search(
                {name: costs.get(name, 0) for name in forms},
                self._trial(plan, judge, tolerance, chosen, forms, title),
            )
            spared = found.spared if found.verdict.margin else list(forms)
            for name in spared:
                is_mild = forms is self.strong and name in chosen
                self.reasons[name] = blame(found, name, title) + "; its weights are INT8" * is_mild
            chosen |= {name: form for name, form in forms.items() if name not in spared}
        self.reasons = {
            name: why
            for name, why in self.reasons.items()
            if chosen.get(name, why) is not self.strong.get(name)
        }
        return plan.quantizing(self.with_companions(chosen, plan.kept))

    def _trial(
        self, plan: Plan, judge: Judge, tolerance: Tolerance, earlier: Forms, forms: Forms, title: str
    ) -> Screened:
        # Alone, a layer's error is clearer and quicker to get without the rounding of all the others.
        alone = plan.keeping(dict.fromkeys((node.name for node in graph.all_nodes(self.model.graph)), ""))
        earlier = dict(earlier)

        def trial(spared: frozenset[str], examples: Sequence[Example], safe: Collection[Example]) -> Verdict:
            tried = {name: form for name, form in forms.items() if name not in spared}
            if examples:
                return judge.probe(alone.quantizing(tried), tolerance, examples)
            whole = plan.quantizing(self.with_companions(earlier | tried, plan.kept))
            return judge.verdict(
                realize(self.model, whole),
                tolerance,
                f"Trying {title}, sparing {len(spared)} layers",
                safe,
                wide=_MARGIN,
            )

        return trial


def _is_a_table(layer: Layer) -> bool:
    return any(reader.op in GATHERS for reader in layer.weights.consumers)
