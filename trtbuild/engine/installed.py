"""The two builders, and which release of each is installed, found without importing it."""

import importlib.util
import re
from pathlib import Path

from trtbuild import device
from trtbuild.errors import MachineError, missing_extra
from trtbuild.target import CLASSIC, RTX
from trtbuild.version import installed_version

MODULES = {CLASSIC: "tensorrt", RTX: "tensorrt_rtx"}
CUDA_RELEASES = (13, 12, 11)


def release(name: str) -> str | None:
    """The installed release of a builder, as in "10.16.1.11"; None if it is not installed."""
    module = MODULES[name]
    spec = importlib.util.find_spec(module)
    if spec is None or not spec.origin:  # a mere folder of that name has no origin
        return None
    # NVIDIA's Debian packages and tarballs may come without pip's metadata, and state it in the source.
    source = Path(spec.origin).read_text(encoding="utf-8", errors="replace")
    if stated := re.search(r"""^__version__ = ["']([\d.]+)""", source, re.MULTILINE):
        return stated[1].rstrip(".")
    return installed_version(*(f"{module}_cu{cuda}" for cuda in CUDA_RELEASES), module)


def not_installed(name: str) -> MachineError:
    if name == CLASSIC:
        return missing_extra("Classic TensorRT", "tensorrt")
    driver = device.driver_release()
    package = f"{RTX}-cu12" if driver and driver < (13, 0) else RTX
    return MachineError(
        "TensorRT-RTX is not installed.",
        f"Install it with: pip install {package} (x86-64 Linux and Windows). Elsewhere, prepare the build"
        " with --until verify and finish it with `trtbuild build DIR` on a machine that has TensorRT.",
    )
