"""CUDA through NVIDIA's cuda-bindings. Its driver API needs no runtime library that matches TensorRT's."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from trtbuild.device import survey
from trtbuild.device.cuda import Cuda, CudaError, Handle, Pinned

_DEFAULT_FLAGS = 0
_SECOND_TIMER = (12, 8)  # the CUDA release that brought cuEventElapsedTime_v2


def _call(driver: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """The call's first result, if it has any, once its status is checked."""
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:  # there is no driver, or it lacks this function
        raise CudaError(
            f"cuda-bindings cannot call the NVIDIA driver: {error}",
            "`trtbuild doctor` names the release of cuda-bindings that fits this driver.",
        ) from None
    if status != driver.CUresult.CUDA_SUCCESS:
        what = f"{function.__name__} returned {status.name}"
        raise CudaError.of(what, status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY)
    return results[0] if results else None


@functools.cache
def _primary_context(driver: Any) -> Any:
    """Kept for the life of the process: TensorRT holds state in it that outlives any one engine."""
    _call(driver, driver.cuInit, _DEFAULT_FLAGS)
    return _call(driver, driver.cuDevicePrimaryCtxRetain, _call(driver, driver.cuDeviceGet, 0))


class CudaBindings(Cuda):
    name = "cuda-bindings"

    def __init__(self) -> None:
        from cuda.bindings import driver

        super().__init__()
        self._driver = driver
        self._call = functools.partial(_call, driver)
        self._context = _primary_context(driver)
        # Of all that is called here, cuda-bindings 13 wants a later driver than 12.0 only for this.
        is_old = (survey.driver_release() or _SECOND_TIMER) < _SECOND_TIMER
        self._first_timer = survey.driver_library().cuEventElapsedTime if is_old else None

    def _own(self, native: Any, release: Callable[..., Any]) -> Handle:
        handle = Handle(native, int(native))
        self._owned[handle] = lambda: self._call(release, native)
        return handle

    def _push(self) -> None:
        self._call(self._driver.cuCtxPushCurrent, self._context)

    def _pop(self) -> None:
        self._call(self._driver.cuCtxPopCurrent)

    def free_bytes(self) -> int:
        return int(self._call(self._driver.cuMemGetInfo))

    def device_memory(self, size: int) -> Handle:
        return self._own(self._call(self._driver.cuMemAlloc, size), self._driver.cuMemFree)

    def pinned_memory(self, size: int) -> Pinned:
        address = int(self._call(self._driver.cuMemHostAlloc, size, _DEFAULT_FLAGS))
        handle = Pinned(np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address)), address)
        self._owned[handle] = lambda: self._call(self._driver.cuMemFreeHost, address)
        return handle

    def stream(self) -> Handle:
        return self._own(
            self._call(self._driver.cuStreamCreate, _DEFAULT_FLAGS), self._driver.cuStreamDestroy
        )

    def event(self) -> Handle:
        return self._own(self._call(self._driver.cuEventCreate, _DEFAULT_FLAGS), self._driver.cuEventDestroy)

    def upload(self, target: Handle, source: Pinned, size: int, stream: Handle) -> None:
        self._call(self._driver.cuMemcpyHtoDAsync, target.native, source.address, size, stream.native)

    def download(self, target: Pinned, source: Handle, size: int, stream: Handle) -> None:
        self._call(self._driver.cuMemcpyDtoHAsync, target.address, source.native, size, stream.native)

    def record(self, event: Handle, stream: Handle) -> None:
        self._call(self._driver.cuEventRecord, event.native, stream.native)

    def follow(self, stream: Handle, event: Handle) -> None:
        self._call(self._driver.cuStreamWaitEvent, stream.native, event.native, _DEFAULT_FLAGS)

    def wait_for_stream(self, stream: Handle) -> None:
        self._call(self._driver.cuStreamSynchronize, stream.native)

    def wait_for_event(self, event: Handle) -> None:
        self._call(self._driver.cuEventSynchronize, event.native)

    def drain(self) -> None:
        self._call(self._driver.cuCtxSynchronize)

    def elapsed_ms(self, start: Handle, end: Handle) -> float:
        if self._first_timer is None:
            return float(self._call(self._driver.cuEventElapsedTime, start.native, end.native))
        elapsed = ctypes.c_float()
        events = map(ctypes.c_void_p, (start.address, end.address))
        if status := self._first_timer(ctypes.pointer(elapsed), *events):
            raise CudaError.of(f"cuEventElapsedTime returned {self._driver.CUresult(status).name}")
        return elapsed.value

    def capture(self, stream: Handle, enqueue: Callable[[], bool]) -> Handle | None:
        driver = self._driver
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self._call(driver.cuStreamBeginCapture, stream.native, mode)
        enqueued = False
        try:
            enqueued = enqueue()
        finally:  # the stream is of no use until its capture has ended
            graph = self._end_capture(stream, enqueued)
        return graph

    def _end_capture(self, stream: Handle, keep: bool) -> Handle | None:
        driver = self._driver
        status, recorded = driver.cuStreamEndCapture(stream.native)
        if status != driver.CUresult.CUDA_SUCCESS:  # the work did something that capture forbids
            return None
        try:
            if not keep:
                return None
            status, graph = driver.cuGraphInstantiate(recorded, _DEFAULT_FLAGS)
            return (
                self._own(graph, driver.cuGraphExecDestroy)
                if status == driver.CUresult.CUDA_SUCCESS
                else None
            )
        finally:
            self._call(driver.cuGraphDestroy, recorded)

    def launch(self, graph: Handle, stream: Handle) -> None:
        self._call(self._driver.cuGraphLaunch, graph.native, stream.native)
