"""The memory of an engine's inputs and outputs, kept from one call to the next and grown when need be."""

import math
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from trtbuild.device.cuda import Cuda, CudaError, Handle, Pinned
from trtbuild.errors import ConfigError, ModelError

Array = npt.NDArray[Any]
_TYPES: dict[str, npt.DTypeLike] = {
    "BF16": ml_dtypes.bfloat16,
    "BOOL": np.bool_,
    "FLOAT": np.float32,
    "FP8": ml_dtypes.float8_e4m3fn,
    "HALF": np.float16,
    "INT8": np.int8,
    "INT32": np.int32,
    "INT64": np.int64,
    "UINT8": np.uint8,
}


class Buffer:
    """A tensor `on_host` is one that TensorRT reads on the CPU, to work out shapes.

    One that `stays` is never copied to or from the GPU.
    """

    def __init__(self, cuda: Cuda, name: str, data_type: str, on_host: bool) -> None:
        if data_type not in _TYPES:
            raise ModelError(
                f"The engine's tensor '{name}' has the type {data_type}, which numpy cannot hold."
            )
        self._cuda, self.name, self.on_host = cuda, name, on_host
        self.dtype = np.dtype(_TYPES[data_type])
        self.shape: tuple[int, ...] = ()
        self.size = 0
        self.capacity = 0
        self.stays = False
        self.allocator: Any = None
        self.failure: CudaError | None = None
        self._host: Pinned | None = None
        self._device: Handle | None = None

    @property
    def address(self) -> int:
        memory = self._host if self.on_host else self._device
        assert memory
        return memory.address

    def reserve(self, size: int) -> None:
        size = max(size, 1)  # TensorRT wants an address even for an empty tensor
        if size <= self.capacity:
            return
        stale = [memory for memory in (self._host, self._device) if memory]
        self._host, self._device, self.capacity = None, None, 0
        if stale:
            self._cuda.drain()
        for memory in stale:
            self._cuda.free(memory)
        size *= 2 if self.stays else 1  # a cache grows at every step
        self._host = None if self.stays else self._cuda.pinned_memory(size)
        self._device = None if self.on_host else self._cuda.device_memory(size)
        self.capacity = size

    def reshape(self, shape: tuple[int, ...]) -> None:
        self.shape, self.size = shape, math.prod(shape) * self.dtype.itemsize

    def resize(self, shape: tuple[int, ...]) -> None:
        self.reshape(shape)
        self.reserve(self.size)

    def view(self) -> Array:
        assert self._host
        return self._host.native[: self.size].view(self.dtype).reshape(self.shape)

    def fill(self, array: Array) -> None:
        self._require_fit(array)
        self.resize(array.shape)
        if not self.stays:
            np.copyto(self.view(), array, casting="unsafe")

    def take_over(self, other: "Buffer") -> None:
        """What `other` holds on the GPU, in exchange for this one's memory."""
        self._device, other._device = other._device, self._device
        self.capacity, other.capacity = other.capacity, self.capacity
        self.reshape(other.shape)

    def _require_fit(self, array: Array) -> None:
        """Any number may be rounded to a float, but an integer must arrive unchanged."""
        if array.dtype == self.dtype or not array.size:
            return
        exact = self.dtype.kind in "iub"
        if array.dtype.kind not in ("iub" if exact else "iubfV") or array.dtype.names:
            raise ConfigError(f"The input '{self.name}' must hold {self.dtype} values, not {array.dtype}.")
        if exact and not np.array_equal(array.astype(self.dtype), array):
            raise ConfigError(
                f"The input '{self.name}' has values that do not fit the engine's {self.dtype}."
            )

    def upload(self, stream: Handle) -> None:
        if self._host and self._device and self.size:
            self._cuda.upload(self._device, self._host, self.size, stream)

    def download(self, stream: Handle) -> None:
        if self._host and self._device and self.size:
            self._cuda.download(self._host, self._device, self.size, stream)


def output_allocator(trt: Any, buffer: Buffer) -> Any:
    """For an output whose size depends on the data. TensorRT calls it before `execute_async_v3` returns."""

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)

        def reallocate_output(self, tensor_name: str, memory: Any, size: int, alignment: int) -> int:
            try:
                buffer.reserve(-(-size // alignment) * alignment)
            except CudaError as error:  # it cannot pass through TensorRT's frames
                buffer.failure = error
                return 0
            return buffer.address

        def reallocate_output_async(
            self, tensor_name: str, memory: Any, size: int, alignment: int, stream: Any
        ) -> int:
            return self.reallocate_output(tensor_name, memory, size, alignment)

        def notify_shape(self, tensor_name: str, shape: Any) -> None:
            buffer.reshape(tuple(shape))

    return Allocator()
