"""TensorRT's own list of an engine's layers, from its log or its inspector, in one form."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_TYPES = {
    "bfloat16": r"BFloat16|BF16", "float16": r"Half|FP16", "float8": r"FP8|E4M3|E8M0", "float4": r"FP4|E2M1",
    "float32": r"Float|FP32|TF32", "float64": r"Double", "uint8": r"UInt8", "int4": r"Int4", "int8": r"Int8",
    "int32": r"Int32", "int64": r"Int64", "bool": r"Bool",
}  # fmt: skip
_LAYOUTS = {"channels last": r"Channel major|HWC", "vectorized": r"wide channel|vectorized|CHW\d"}
_LATER_PROFILE = re.compile(r" \[profile \d+\]")
_REGION = re.compile(r"_myl(\d+)_\d+$")
# These launch nothing: they work out sizes, steer loops and streams, or give memory another name.
_ON_THE_HOST = frozenset(
    [
        "add",
        "cast",
        "cjmp",
        "constant",
        "jmp",
        "noop",
        "reshape",
        "shape_call",
        "shapehosttodevice",
        "signal",
        "wait",
    ]
)


class UnreadableError(Exception):
    """The listing is missing, or not in a form that is known."""


@dataclass(frozen=True)
class Port:
    """A size that varies is -1."""

    name: str
    dims: tuple[int, ...]
    dtype: str
    layout: str
    strides: tuple[int, ...] = ()

    @classmethod
    def of(cls, name: str, dims: Iterable[int], description: str, strides: Iterable[int] = ()) -> "Port":
        dtypes = [dtype for dtype, words in _TYPES.items() if re.search(words, description, re.IGNORECASE)]
        layouts = [layout for layout, words in _LAYOUTS.items() if re.search(words, description)]
        return cls(
            name, tuple(dims), next(iter(dtypes), "unknown"), next(iter(layouts), "linear"), tuple(strides)
        )

    @property
    def density(self) -> float:
        """The share of its buffer that it covers, as far as its last free axis shows."""
        last = max((axis for axis, size in enumerate(self.dims) if size < 0), default=len(self.strides))
        if (
            self.layout != "linear"
            or last + 1 >= len(self.strides)
            or self.strides[-1] != 1
            or self.strides[last] <= 0
        ):
            return 1.0
        return min(1.0, math.prod(self.dims[last + 1 :]) / self.strides[last])

    @property
    def bits(self) -> int | None:
        digits = re.search(r"\d+", self.dtype)
        return int(digits[0]) if digits else 8 if self.dtype == "bool" else None


@dataclass(frozen=True)
class Layer:
    """`metadata` names its ONNX nodes."""

    name: str
    type: str
    tactic: str
    inputs: tuple[Port, ...]
    constants: tuple[Port, ...]
    outputs: tuple[Port, ...]
    metadata: str

    @property
    def nodes(self) -> list[str]:
        return [entry.rpartition("]")[0] for entry in self.metadata.split("[ONNX Layer: ")[1:]]


@dataclass(frozen=True)
class Listing:
    """`kernels` are those of the first profile. `activation_bytes` is the most that any profile needs."""

    origin: str
    kernels: list[Layer]
    has_branches: bool
    activation_bytes: int | None
    weight_bytes: int | None

    @classmethod
    def of(
        cls, origin: str, layers: Sequence[Layer], activation_bytes: int | None, weight_bytes: int | None
    ) -> "Listing":
        launched = [layer for layer in _of_first_profile(layers) if layer.type.lower() not in _ON_THE_HOST]
        has_branches = any(layer.type == "cjmp" for layer in layers)
        return cls(origin, launched, has_branches, activation_bytes, weight_bytes)


def _of_first_profile(layers: Sequence[Layer]) -> list[Layer]:
    """Later profiles follow the first. Only some of their layers say so, and give their region away."""

    def region(layer: Layer) -> str | None:
        return found[1] if (found := _REGION.search(layer.name)) else None

    def is_later(layer: Layer) -> bool:
        names = [layer.name, layer.metadata, *(port.name for port in (*layer.inputs, *layer.outputs))]
        return any(map(_LATER_PROFILE.search, names))

    later = {region(layer) for layer in layers if is_later(layer)} - {None}
    return [layer for layer in layers if not is_later(layer) and region(layer) not in later]
