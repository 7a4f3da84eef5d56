"""What to write into a graph. Nodes go by name, so that one plan fits every copy of the model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from trtbuild.graph import Array, DType


@dataclass(frozen=True)
class Quantized:
    """One node's INT8 form: which input is quantized and to what range, and its weights if it has any."""

    port: int
    limit: float
    weights: Array | None = None
    scales: Array | None = None
    axis: int = 0


@dataclass(frozen=True)
class Plan:
    dtype: DType
    kept: Mapping[str, str] = field(default_factory=dict)  # nodes that stay in FP32, and why
    quantized: Mapping[str, Quantized] = field(default_factory=dict)
    narrow_io: frozenset[str] = frozenset()  # the model's inputs and outputs that change type
    unbuildable: frozenset[str] = frozenset()  # operators that the backend lacks in `dtype`
    narrow_scales: bool = True  # whether Q/DQ nodes may be 16-bit
    integer_weights: bool = True  # whether the file may hold INT8 weights, instead of floats and a Q node

    def keeping(self, reasons: Mapping[str, str]) -> "Plan":
        """A node's first reason stands."""
        return replace(self, kept={**reasons, **self.kept})

    def quantizing(self, names: Iterable[str]) -> "Plan":
        return replace(self, quantized={name: self.quantized[name] for name in names})
