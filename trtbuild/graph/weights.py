"""Weights that stay in their file until something reads them."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import numpy_helper

from trtbuild.errors import ModelError

Array = npt.NDArray[Any]
DType = np.dtype[Any]
LARGE_BYTES = 4096
_COPY_CHUNK = 4 << 20
_PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}


def onnx_type(dtype: npt.DTypeLike) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def numpy_type(code: int) -> DType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"The model uses element type {code}, which ONNX does not define.") from None


def type_name(dtype: DType | None) -> str:
    return "unknown" if dtype is None else "string" if dtype.kind in "OUS" else dtype.name


def byte_size(dtype: DType, shape: tuple[int, ...]) -> int:
    bits = _PACKED_BITS.get(dtype.name, 8 * dtype.itemsize)
    return (math.prod(shape) * bits + 7) // 8


@dataclass(frozen=True)
class Stored:
    path: Path
    offset: int
    dtype: DType
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def length(self) -> int:
        return byte_size(self.dtype, self.shape)

    def read(self) -> Array:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            raw = file.read(self.length)
        if len(raw) != self.length:
            raise self._cut_short()
        if self.dtype.name in _PACKED_BITS:
            packed = onnx.TensorProto(data_type=onnx_type(self.dtype), dims=self.shape, raw_data=raw)
            return numpy_helper.to_array(packed)
        return np.frombuffer(raw, self.dtype).reshape(self.shape)

    def copy_to(self, target: IO[bytes]) -> None:
        with self.path.open("rb", buffering=0) as file:
            file.seek(self.offset)
            left = self.length
            while left:
                if not (chunk := file.read(min(left, _COPY_CHUNK))):
                    raise self._cut_short()
                target.write(chunk)
                left -= len(chunk)

    def _cut_short(self) -> ModelError:
        return ModelError(f"The weights in {self.path} end too early.", "Copy or export the model again.")


def point_at(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    """Make `tensor` an external-data reference."""
    tensor.data_location = onnx.TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
