"""Which GPUs there are. Asks the driver's own library, so it needs neither pycuda nor cuda-bindings."""

import ctypes
import functools
import os
import sys
from contextlib import suppress
from dataclasses import dataclass

from trtbuild import child
from trtbuild.errors import Error

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_NO_DEVICE = 100
_ANSWER_SECONDS = 60


@dataclass(frozen=True)
class Gpu:
    """`capability` is the compute capability, as in (8, 6); `memory` is in bytes."""

    name: str
    capability: tuple[int, int]
    memory: int

    @property
    def level(self) -> str:
        return f"{self.capability[0]}.{self.capability[1]}"

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.level})"


def gpus() -> list[Gpu]:
    """The visible GPUs, in CUDA's order. Engines are built and timed on the first."""
    return list(_survey(os.environ.get("CUDA_VISIBLE_DEVICES"))[0])


def absence() -> str:
    """Why there is no GPU, as a phrase; empty if there is one."""
    return _survey(os.environ.get("CUDA_VISIBLE_DEVICES"))[1]


def driver_release() -> tuple[int, int] | None:
    """The newest CUDA release that the driver is for, as in (12, 4). Asking does not start CUDA."""
    version = ctypes.c_int()
    with suppress(OSError):
        driver_library().cuDriverGetVersion(ctypes.pointer(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


@functools.cache
def _survey(visible: str | None) -> tuple[list[Gpu], str]:
    try:
        driver_library()
    except OSError:
        return [], f"no NVIDIA driver was found ({_DRIVER} does not load)"
    # In a child: a process that has started CUDA cannot use it again after a fork.
    role = child.Role("the NVIDIA driver", () if visible is None else (("CUDA_VISIBLE_DEVICES", visible),))
    try:
        found, status = child.call(role, _ask_driver, _ANSWER_SECONDS)
    except Error as error:
        return [], f"the NVIDIA driver does not answer ({error.message.rstrip('.')})"
    finally:
        child.release(role)
    if found:
        return found, ""
    if status not in (0, _NO_DEVICE):
        return [], f"the NVIDIA driver does not start (CUDA error {status})"
    hidden = "" if visible is None else f" (CUDA_VISIBLE_DEVICES is '{visible}')"
    return [], f"the NVIDIA driver sees no GPU{hidden}"


def driver_library() -> ctypes.CDLL:
    return ctypes.CDLL(_DRIVER)


def _ask_driver() -> tuple[list[Gpu], int]:
    """The GPUs, or else the status of the call that failed."""
    cuda, count = driver_library(), ctypes.c_int()
    if status := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.pointer(count)):
        return [], status
    found = []
    for index in range(count.value):
        handle, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
        if status := (
            cuda.cuDeviceGet(ctypes.pointer(handle), index)
            or cuda.cuDeviceGetName(name, len(name), handle)
            or cuda.cuDeviceGetAttribute(ctypes.pointer(major), _CAPABILITY_ATTRIBUTES[0], handle)
            or cuda.cuDeviceGetAttribute(ctypes.pointer(minor), _CAPABILITY_ATTRIBUTES[1], handle)
            or cuda.cuDeviceTotalMem_v2(ctypes.pointer(memory), handle)
        ):
            return [], status
        found.append(Gpu(name.value.decode(errors="replace"), (major.value, minor.value), memory.value))
    return found, 0
