"""cuda-bindings and pycuda over the simulated GPU."""

import functools
from contextlib import suppress
from types import SimpleNamespace

import numpy as np

from tests.support.simulated.gpu import DriverError, require

_checked = set()


def cuda_bindings(gpu, real):
    """`real` is cuda.bindings.driver. Its own types are used, and it must accept each call's arguments."""

    def event_time(start, end):
        return gpu.elapsed(int(start), int(end))

    def instantiate(graph, flags):
        return real.CUgraphExec(gpu.create("graphs", gpu.graphs[int(graph)]))

    def freeing(kind):
        return lambda handle: gpu.free(kind, int(handle))

    def over_ints(method):
        return lambda *arguments: method(*map(int, arguments))

    functions = {
        "cuInit": lambda flags: None,
        "cuDeviceGet": real.CUdevice,
        "cuDevicePrimaryCtxRetain": lambda device: real.CUcontext(1),
        "cuCtxPushCurrent": lambda context: gpu.push(),
        "cuCtxPopCurrent": gpu.pop,
        "cuCtxSynchronize": gpu.drain,
        "cuMemGetInfo": gpu.free_bytes,
        "cuMemAlloc": lambda size: real.CUdeviceptr(gpu.alloc(size)),
        "cuMemFree": freeing("device"),
        "cuMemHostAlloc": lambda size, flags: gpu.alloc_pinned(size),
        "cuMemFreeHost": freeing("pinned"),
        "cuMemcpyHtoDAsync": over_ints(gpu.upload),
        "cuMemcpyDtoHAsync": over_ints(gpu.download),
        "cuStreamCreate": lambda flags: real.CUstream(gpu.create("streams")),
        "cuStreamDestroy": freeing("streams"),
        "cuStreamSynchronize": over_ints(gpu.wait_for_stream),
        "cuStreamWaitEvent": lambda stream, event, flags: gpu.follow(int(stream), int(event)),
        "cuStreamBeginCapture": lambda stream, mode: gpu.begin_capture(int(stream)),
        "cuStreamEndCapture": lambda stream: real.CUgraph(gpu.end_capture(int(stream))),
        "cuEventCreate": lambda flags: real.CUevent(gpu.create("events")),
        "cuEventDestroy": freeing("events"),
        "cuEventRecord": over_ints(gpu.record),
        "cuEventSynchronize": over_ints(gpu.wait_for_event),
        "cuEventElapsedTime": event_time,
        "cuGraphInstantiate": instantiate,
        "cuGraphLaunch": over_ints(gpu.launch),
        "cuGraphDestroy": freeing("graphs"),
        "cuGraphExecDestroy": freeing("graphs"),
    }

    def with_status(name, function):
        def call(*arguments):
            _check_arguments(real, name, arguments)
            try:
                return real.CUresult.CUDA_SUCCESS, function(*arguments)
            except DriverError as error:
                return getattr(real.CUresult, error.args[0]), None

        call.__name__ = name
        return call

    members = {name: with_status(name, function) for name, function in functions.items()}
    return _Module(CUresult=real.CUresult, CUstreamCaptureMode=real.CUstreamCaptureMode, **members)


class _Module(SimpleNamespace):
    __hash__ = object.__hash__


@functools.cache
def _has_driver(real):
    with suppress(RuntimeError):
        real.cuDriverGetVersion()
        return True
    return False


def _check_arguments(real, name, arguments):
    """Without a driver, the real function converts its arguments, and only then raises RuntimeError."""
    function = getattr(real, name)
    if name not in _checked and not _has_driver(real):
        _checked.add(name)
        with suppress(RuntimeError):
            function(*arguments)


def pycuda_driver(gpu):  # noqa: C901 - a module's worth of small classes
    """After pycuda's src/wrapper/wrap_cudadrv.cpp: a copy's length is that of its host buffer."""

    class Error(Exception):
        pass

    class OutOfMemoryError(Error):
        pass

    def guarded(method, *arguments):
        try:
            return method(*arguments)
        except DriverError as error:
            raise (OutOfMemoryError if "MEMORY" in error.args[0] else Error)(error.args[0]) from None

    class Destroyed:
        def __init__(self):
            self.handle = None
            self.handle = guarded(gpu.create, self.kind)

        def __del__(self):
            if self.handle:
                del getattr(gpu, self.kind)[self.handle]

    class Stream(Destroyed):
        kind = "streams"

        def synchronize(self):
            guarded(gpu.wait_for_stream, self.handle)

        def wait_for_event(self, event):
            guarded(gpu.follow, self.handle, event.handle)

    class Event(Destroyed):
        kind = "events"

        def record(self, stream):
            guarded(gpu.record, self.handle, stream.handle)

        def synchronize(self):
            guarded(gpu.wait_for_event, self.handle)

        def time_since(self, start):
            return guarded(gpu.elapsed, start.handle, self.handle)

    class Allocation:
        def __init__(self, size, kind="device"):
            self.kind, self.address = kind, guarded(gpu.alloc if kind == "device" else gpu.alloc_pinned, size)
            self.__array_interface__ = getattr(gpu, kind)[self.address].__array_interface__

        def __int__(self):
            return self.address

        def free(self):
            gpu.free(self.kind, self.address)

    def pagelocked_empty(size, dtype):
        require(dtype is np.uint8, "the double pins only bytes")
        return np.asarray(Allocation(size, "pinned"))

    context = SimpleNamespace(push=gpu.push, pop=gpu.pop, synchronize=lambda: guarded(gpu.drain))
    return _Module(
        Error=Error,
        MemoryError=OutOfMemoryError,
        Stream=Stream,
        Event=Event,
        init=lambda: None,
        Device=lambda index: SimpleNamespace(retain_primary_context=lambda: context),
        mem_get_info=lambda: (guarded(gpu.free_bytes), gpu.memory),
        mem_alloc=Allocation,
        pagelocked_empty=pagelocked_empty,
        memcpy_htod_async=lambda to, host, on: guarded(
            gpu.upload, int(to), host.ctypes.data, host.nbytes, on.handle
        ),
        memcpy_dtoh_async=lambda host, at, on: guarded(
            gpu.download, host.ctypes.data, int(at), host.nbytes, on.handle
        ),
    )
