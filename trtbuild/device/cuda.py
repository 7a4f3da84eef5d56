"""The little that running an engine needs of CUDA, whichever bindings provide it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from trtbuild.errors import MachineError

Bytes = npt.NDArray[np.uint8]


class CudaError(MachineError):
    """A CUDA call failed."""

    @classmethod
    def of(cls, what: str, out_of_memory: bool = False) -> "CudaError":
        if out_of_memory:
            return cls(f"The GPU is out of memory ({what}).", "Free some, or use smaller inputs.")
        return cls(f"CUDA reports an error: {what}.", "Check the GPU and its driver with nvidia-smi.")


@dataclass(eq=False)
class Handle:
    """Memory, a stream, an event or a graph. `address` is what TensorRT takes."""

    native: Any
    address: int = 0


@dataclass(eq=False)
class Pinned(Handle):
    native: Bytes


class Cuda(ABC):
    """The first GPU's primary context, which TensorRT and other libraries share. Owns all that it makes.

    Every method but `close` must be called inside `current()`.
    """

    name: str

    def __init__(self) -> None:
        self._owned: dict[Handle, Callable[[], object]] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context this thread's, and give the caller's own back afterwards."""
        self._push()
        try:
            yield
        finally:
            self._pop()

    def free(self, handle: Handle) -> None:
        self._owned.pop(handle)()

    def close(self) -> None:
        """Free everything, even after an error that makes each call fail."""
        if not self._owned:
            return
        with suppress(CudaError), self.current():
            with suppress(CudaError):
                self.drain()
            for handle in reversed(list(self._owned)):
                with suppress(CudaError):
                    self.free(handle)

    def capture(self, stream: Handle, enqueue: Callable[[], bool]) -> Handle | None:
        """What `enqueue` puts on `stream`, as a graph; None if that cannot be captured."""
        return None

    def launch(self, graph: Handle, stream: Handle) -> None:
        raise CudaError(f"{self.name} has no CUDA graphs.")

    @abstractmethod
    def _push(self) -> None: ...

    @abstractmethod
    def _pop(self) -> None: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def device_memory(self, size: int) -> Handle: ...

    @abstractmethod
    def pinned_memory(self, size: int) -> Pinned: ...

    @abstractmethod
    def stream(self) -> Handle: ...

    @abstractmethod
    def event(self) -> Handle: ...

    @abstractmethod
    def upload(self, target: Handle, source: Pinned, size: int, stream: Handle) -> None: ...

    @abstractmethod
    def download(self, target: Pinned, source: Handle, size: int, stream: Handle) -> None: ...

    @abstractmethod
    def record(self, event: Handle, stream: Handle) -> None: ...

    @abstractmethod
    def follow(self, stream: Handle, event: Handle) -> None:
        """Hold `stream`'s later work back until `event`."""

    @abstractmethod
    def wait_for_stream(self, stream: Handle) -> None: ...

    @abstractmethod
    def wait_for_event(self, event: Handle) -> None: ...

    @abstractmethod
    def drain(self) -> None:
        """Wait for all streams."""

    @abstractmethod
    def elapsed_ms(self, start: Handle, end: Handle) -> float: ...
