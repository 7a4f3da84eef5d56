"""CUDA through pycuda, which has no graph capture."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from trtbuild.device.cuda import Cuda, CudaError, Handle, Pinned


@functools.cache
def _primary_context(driver: Any) -> Any:
    """Kept for the life of the process, as pycuda.autoprimaryctx does: detaching would leave it pushed."""
    driver.init()
    return driver.Device(0).retain_primary_context()


class PyCuda(Cuda):
    name = "pycuda"

    def __init__(self) -> None:
        import pycuda.driver

        super().__init__()
        self._driver = pycuda.driver
        self._context = self._call(_primary_context, self._driver)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except self._driver.Error as error:
            raise CudaError.of(str(error), isinstance(error, self._driver.MemoryError)) from None

    def _push(self) -> None:
        self._call(self._context.push)

    def _pop(self) -> None:
        self._call(self._context.pop)

    def free_bytes(self) -> int:
        return int(self._call(self._driver.mem_get_info)[0])

    def device_memory(self, size: int) -> Handle:
        allocation = self._call(self._driver.mem_alloc, size)
        handle = Handle(allocation, int(allocation))
        self._owned[handle] = lambda: self._call(allocation.free)
        return handle

    def pinned_memory(self, size: int) -> Pinned:
        array = self._call(self._driver.pagelocked_empty, size, np.uint8)
        handle = Pinned(array, array.ctypes.data)
        self._owned[handle] = lambda: self._call(array.base.free)
        return handle

    def stream(self) -> Handle:
        stream = self._call(self._driver.Stream)
        return self._destroyed_with_last_reference(Handle(stream, stream.handle))

    def event(self) -> Handle:
        return self._destroyed_with_last_reference(Handle(self._call(self._driver.Event)))

    def _destroyed_with_last_reference(self, handle: Handle) -> Handle:
        # pycuda has no call for it, and its destructor needs the context: so drop the object in `free`.
        self._owned[handle] = lambda: setattr(handle, "native", None)
        return handle

    def upload(self, target: Handle, source: Pinned, size: int, stream: Handle) -> None:
        self._call(self._driver.memcpy_htod_async, target.native, source.native[:size], stream.native)

    def download(self, target: Pinned, source: Handle, size: int, stream: Handle) -> None:
        self._call(self._driver.memcpy_dtoh_async, target.native[:size], source.native, stream.native)

    def record(self, event: Handle, stream: Handle) -> None:
        self._call(event.native.record, stream.native)

    def follow(self, stream: Handle, event: Handle) -> None:
        self._call(stream.native.wait_for_event, event.native)

    def wait_for_stream(self, stream: Handle) -> None:
        self._call(stream.native.synchronize)

    def wait_for_event(self, event: Handle) -> None:
        self._call(event.native.synchronize)

    def drain(self) -> None:
        self._call(self._context.synchronize)

    def elapsed_ms(self, start: Handle, end: Handle) -> float:
        return float(self._call(end.native.time_since, start.native))
