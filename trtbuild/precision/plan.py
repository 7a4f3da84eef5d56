"""What to write into a graph. Nodes go by name, so that one plan fits every copy of the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from trtbuild.graph import Array, DType
from trtbuild.precision.formats import Format


@dataclass(frozen=True, eq=False)
class Activation:
    """A tensor's quantized form. It is multiplied by `smoothing` first, which the weights make up for."""

    format: Format
    limit: float
    smoothing: Array | None = None


@dataclass(frozen=True, eq=False)
class Weights:
    """There is a scale for each entry of `axis`, or for each `block` along it."""

    format: Format
    steps: Array
    scales: Array
    axis: int
    block: int | None = None
    bias_shift: Array | None = None  # what the rounding takes from each output channel on average


@dataclass(frozen=True)
class Quantized:
    inputs: Mapping[int, Activation] = field(default_factory=dict)
    weights: Weights | None = None


@dataclass(frozen=True)
class Plan:
    dtype: DType
    kept: Mapping[str, str] = field(default_factory=dict)  # nodes that stay in FP32, and why
    quantized: Mapping[str, Quantized] = field(default_factory=dict)
    narrow_io: frozenset[str] = frozenset()  # the model's inputs and outputs that change type
    unbuildable: frozenset[str] = frozenset()  # operators that the backend lacks in `dtype`
    narrow_scales: bool = True  # whether Q/DQ nodes may be 16-bit
    integer_weights: bool = True  # whether the file may hold INT8 weights, instead of floats and a Q node
    shares_pairs: bool = True  # whether several nodes may read one Q/DQ pair

    def keeping(self, reasons: Mapping[str, str]) -> "Plan":
        """A node's first reason stands."""
        return replace(self, kept={**reasons, **self.kept})

    def quantizing(self, forms: Mapping[str, Quantized]) -> "Plan":
        return replace(self, quantized=forms)
