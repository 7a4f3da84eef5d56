"""Choose the library through which the GPU is used."""

import importlib.util

from trtbuild.device.cuda import Cuda
from trtbuild.errors import MachineError


def open_cuda() -> Cuda:
    """pycuda where it is installed, and cuda-bindings otherwise."""
    faults = []
    if importlib.util.find_spec("pycuda"):
        from trtbuild.device.with_pycuda import PyCuda

        try:
            return PyCuda()
        except ImportError as error:  # it was compiled against libraries that are not here
            faults.append(f"pycuda: {error}")
    from trtbuild.device.with_bindings import CudaBindings

    try:
        return CudaBindings()
    except ImportError as error:
        raise MachineError(
            "Running an engine needs pycuda or cuda-bindings, and neither loads.",
            "Install one with: pip install cuda-bindings",
            details=[*faults, f"cuda-bindings: {error}"],
        ) from None
