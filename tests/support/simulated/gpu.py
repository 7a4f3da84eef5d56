"""A GPU that does its work only when someone waits for it, and rejects misuse.

Work is queued on streams, and runs when a wait needs it. So a missing wait gives poisoned data, and a missing
dependency between streams gives stale data. Time is a clock of its own, which tests control.
"""

import ctypes
import itertools
from collections import deque
from dataclasses import dataclass, field

import numpy as np

POISON = 0xFB
COPY_MS = 0.1


class MisuseError(AssertionError):
    pass


class DriverError(Exception):
    """What a real driver would answer with a status; `args[0]` is its name."""


@dataclass(eq=False)
class Work:
    stream: int
    action: object = None
    ms: float = 0.0
    after: "Work | None" = None
    touches: tuple = ()
    ended: float | None = None


@dataclass
class Stream:
    queue: deque = field(default_factory=deque)
    clock: float = 0.0
    captured: list | None = None
    spoiled: bool = False


def require(condition, message):
    if not condition:
        raise MisuseError(message)


class Gpu:
    def __init__(self, name="Simulated GPU", capability=(8, 6), memory=1 << 30, driver=13000, dla_cores=0):
        self.name, self.capability, self.memory = name, capability, memory
        self.driver, self.dla_cores = driver, dla_cores
        self.device, self.pinned, self.streams, self.events, self.graphs = {}, {}, {}, {}, {}
        self.contexts = 0
        self.now = 0.0
        self.calls = []
        self.fail_at = None  # the index in `calls` of a call that fails
        self.kernel_ms = lambda: 1.0
        self.capturable = True
        self.most_in_flight = 0
        self._numbers = itertools.count(1)

    def enter(self, call):
        require(self.contexts, f"{call} with no current context")
        self.calls.append(call)
        if self.fail_at == len(self.calls) - 1:
            raise DriverError("CUDA_ERROR_OUT_OF_MEMORY" if "alloc" in call else "CUDA_ERROR_UNKNOWN")

    def push(self):
        self.contexts += 1

    def pop(self):
        require(self.contexts, "no context to pop")
        self.contexts -= 1

    def leaks(self):
        held = {
            kind: len(getattr(self, kind)) for kind in ("device", "pinned", "streams", "events", "graphs")
        }
        return {kind: count for kind, count in (held | {"contexts": self.contexts}).items() if count}

    def free_bytes(self):
        self.enter("memory info")
        return self.memory - sum(block.size for block in self.device.values())

    def alloc(self, size):
        self.enter("alloc")
        require(size > 0, "an allocation of no bytes")
        if size > self.memory - sum(block.size for block in self.device.values()):
            raise DriverError("CUDA_ERROR_OUT_OF_MEMORY")
        address = next(self._numbers) << 32
        self.device[address] = np.full(size, POISON, np.uint8)
        return address

    def alloc_pinned(self, size):
        self.enter("alloc pinned")
        require(size > 0, "an allocation of no bytes")
        block = np.full(size, POISON, np.uint8)
        self.pinned[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, kind, address):
        require(self.contexts, "free with no current context")
        require(address in getattr(self, kind), f"a double or wild free in {kind}")
        waiting = [work for stream in self.streams.values() for work in stream.queue]
        require(all(address not in work.touches for work in waiting), "a free of memory that is in use")
        del getattr(self, kind)[address]

    def create(self, kind, value=None):
        self.enter(f"create {kind}")
        number = next(self._numbers)
        getattr(self, kind)[number] = Stream() if kind == "streams" else value
        return number

    def block(self, kind, address, size):
        require(address in getattr(self, kind), f"{address:#x} is not {kind} memory")
        require(size <= getattr(self, kind)[address].size, "an access past the end")
        return getattr(self, kind)[address][:size]

    def put(self, stream, action=None, ms=0.0, after=None, touches=()):
        require(stream in self.streams, "work on the default stream, or on a destroyed one")
        work = Work(stream, action, ms, after, touches)
        target = self.streams[stream]
        (target.queue if target.captured is None else target.captured).append(work)
        return work

    def upload(self, device, host, size, stream):
        self.enter("upload")
        target, source = self.block("device", device, size), self.block("pinned", host, size)
        before = source.copy()

        def copy():
            require(np.array_equal(source, before), "the host wrote to memory that was being copied")
            target[:] = source

        self.put(stream, copy, COPY_MS, touches=(device, host))

    def download(self, host, device, size, stream):
        self.enter("download")
        target, source = self.block("pinned", host, size), self.block("device", device, size)
        target[:] = POISON
        self.put(stream, lambda: np.copyto(target, source), COPY_MS, touches=(device, host))

    def kernel(self, stream, action, touches):
        self.enter("kernel")
        target = self.streams[stream]
        if target.captured is not None and not self.capturable:
            target.spoiled = True
            return False
        self.put(stream, action, self.kernel_ms(), touches=touches)
        self._count_in_flight(stream)
        return True

    def _count_in_flight(self, stream):
        kernels = sum(1 for work in self.streams[stream].queue if work.ms > COPY_MS)
        self.most_in_flight = max(self.most_in_flight, kernels)

    def record(self, event, stream):
        self.enter("record")
        require(event in self.events, "a destroyed event")
        self.events[event] = self.put(stream, after=Work(0, ended=self.now))

    def follow(self, stream, event):
        self.enter("follow")
        require(self.events[event], "a wait for an event that was never recorded")
        self.put(stream, after=self.events[event])

    def _finish(self, work):
        while work.ended is None:
            stream = self.streams[work.stream]
            first = stream.queue.popleft()
            ready = self._finish(first.after) if first.after else 0.0
            if first.action:
                first.action()
            stream.clock = first.ended = max(stream.clock, ready) + first.ms
        return work.ended

    def wait_for_event(self, event):
        self.enter("wait")
        self.now = max(self.now, self._finish(self.events[event]))

    def wait_for_stream(self, stream):
        self.enter("wait")
        require(self.streams[stream].captured is None, "a wait for a stream that is being captured")
        self.now = max(self.now, self._finish(self.put(stream)))

    def drain(self):
        for stream in self.streams:
            self.now = max(self.now, self._finish(self.put(stream)))
        self.enter("drain")

    def elapsed(self, start, end):
        self.enter("elapsed")
        times = [getattr(self.events[event], "ended", None) for event in (start, end)]
        require(None not in times, "the time of an event that has not happened")
        return times[1] - times[0]

    def begin_capture(self, stream):
        self.enter("capture")
        self.streams[stream].captured, self.streams[stream].spoiled = [], False

    def end_capture(self, stream):
        target = self.streams[stream]
        works, target.captured = target.captured, None
        if target.spoiled:
            raise DriverError("CUDA_ERROR_STREAM_CAPTURE_INVALIDATED")
        return self.create("graphs", works)

    def launch(self, graph, stream):
        self.enter("launch")
        for work in self.graphs[graph]:
            require(
                all(a in self.device or a in self.pinned for a in work.touches), "a graph over freed memory"
            )
            self.put(stream, work.action, self.kernel_ms(), touches=work.touches)
        self._count_in_flight(stream)


class DriverLibrary:
    """libcuda, as far as `device.gpus` calls it."""

    def __init__(self, gpus, init_status=0):
        def store(pointer, value):
            pointer.contents.value = value
            return 0

        def write_name(buffer, length, handle):
            ctypes.memmove(buffer, text := gpus[handle.value].name.encode() + b"\0", min(length, len(text)))
            return 0

        self.cuDriverGetVersion = lambda out: store(out, gpus[0].driver if gpus else 13000)
        self.cuEventElapsedTime = lambda out, *events: store(out, gpus[0].elapsed(*(e.value for e in events)))
        self.cuInit = lambda flags: init_status
        self.cuDeviceGetCount = lambda count: store(count, len(gpus))
        self.cuDeviceGet = store
        self.cuDeviceGetName = write_name
        self.cuDeviceGetAttribute = lambda out, which, at: store(out, gpus[at.value].capability[which - 75])
        self.cuDeviceTotalMem_v2 = lambda out, at: store(out, gpus[at.value].memory)
