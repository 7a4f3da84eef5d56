"""The build hook that fits trtbuild's requirements to the machine that it is being installed on.

pip cannot say "one of these", and knows a library only by its distribution's name. So a fixed list would
write onnxruntime over onnxruntime-gpu, and a CUDA 13 TensorRT over the one that a container came with.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

# The libraries that come in several builds with the same files, and the module that each of them holds.
MODULES = {
    "onnxruntime": "onnxruntime",
    "tensorrt": "tensorrt",
    "tensorrt-rtx": "tensorrt_rtx",
    "cuda-bindings": "cuda.bindings",
}
CUDA_RELEASES = ("12", "13")
_SURVEY = """
import importlib.metadata, json, pathlib, sys
places = [pathlib.Path(place) for place in sys.path if place]
modules = [m for m in sys.argv[1:] if any(p.joinpath(*m.split("."), "__init__.py").is_file() for p in places)]
print(json.dumps([modules, [each.metadata["Name"] or "" for each in importlib.metadata.distributions()]]))
"""


class FitToMachine(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        cuda, (modules, distributions) = cuda_release(), survey()
        declared = re.findall(r"[\w-]+", os.environ.get("TRTBUILD_KEEP", ""))
        if unknown := set(declared) - set(MODULES):
            sys.exit(f"error: TRTBUILD_KEEP names '{min(unknown)}'; choose from: {', '.join(MODULES)}")

        def is_wanted(requirement: str) -> bool:
            name = re.split(r"[^\w.-]", requirement)[0]
            library = re.sub(r"-cu\d+$", "", name)
            # Engines fit one release of TensorRT, so not even the same distribution of it is upgraded.
            is_ours = name in distributions and library != "tensorrt"
            return library not in declared and (MODULES.get(library) not in modules or is_ours)

        def fitted(requirements: list[str]) -> list[str]:
            return list(filter(is_wanted, (each.replace("-cu13", f"-cu{cuda}") for each in requirements)))

        metadata["dependencies"] = fitted(self.config["dependencies"])
        extras = self.config["optional-dependencies"]
        metadata["optional-dependencies"] = {name: fitted(group) for name, group in extras.items()}


def cuda_release() -> str:
    """TRTBUILD_CUDA, or else the driver's. A driver runs builds for its own release and earlier ones."""
    if asked := os.environ.get("TRTBUILD_CUDA"):
        if asked not in CUDA_RELEASES:
            sys.exit(f"error: TRTBUILD_CUDA is '{asked}'; choose from: {', '.join(CUDA_RELEASES)}")
        return asked
    version = ctypes.c_int()
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "13"
    driver.cuDriverGetVersion(ctypes.byref(version))
    return "12" if 0 < version.value < 13000 else "13"


def survey() -> tuple[set[str], set[str]]:
    """The modules and distributions that are there, asked of a Python from which pip does not hide them."""
    env = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    answer = subprocess.check_output([sys.executable, "-c", _SURVEY, *MODULES.values()], env=env, text=True)
    modules, names = json.loads(answer.splitlines()[-1])
    return set(modules), {re.sub(r"[-_.]+", "-", name).lower() for name in names}
