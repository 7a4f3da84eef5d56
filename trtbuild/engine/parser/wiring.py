"""Which tensors of a parsed network are computed from which. Runs in the builder's child."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Wiring:
    """All by name. `sources` has, for each tensor, those whose values its layer reads.

    `touched` has every tensor that a layer reads in any way, or that the network returns.
    """

    inputs: list[str] = field(default_factory=list)
    sources: dict[str, list[str]] = field(default_factory=dict)
    touched: set[str] = field(default_factory=set)


def trace(trt: Any, network: Any) -> Wiring:
    inputs = _names(network.get_input, network.num_inputs)
    wiring = Wiring(
        inputs, {name: [] for name in inputs}, set(_names(network.get_output, network.num_outputs))
    )
    for layer in map(network.get_layer, range(network.num_layers)):
        read = _names(layer.get_input, layer.num_inputs)
        wiring.touched.update(read)
        for name in _names(layer.get_output, layer.num_outputs):
            wiring.sources.setdefault(name, []).extend([] if layer.type == trt.LayerType.SHAPE else read)
    return wiring


def _names(tensor_at: Any, count: int) -> list[str]:
    return [tensor.name for tensor in map(tensor_at, range(count)) if tensor is not None]
