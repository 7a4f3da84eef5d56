"""Choose the library through which the GPU is used."""

from trtbuild.device.cuda import Cuda
from trtbuild.device.with_bindings import CudaBindings
from trtbuild.device.with_pycuda import PyCuda
from trtbuild.errors import MachineError


def open_cuda() -> Cuda:
    """cuda-bindings, which has CUDA graphs, or else pycuda."""
    faults = []
    for bindings in (CudaBindings, PyCuda):
        try:
            return bindings()
        except ImportError as error:  # pycuda may also be compiled against libraries that are not here
            faults.append(f"{bindings.name}: {error}")
    raise MachineError(
        "Running an engine needs cuda-bindings or pycuda, and neither loads.",
        "Install one with: pip install cuda-bindings",
        details=faults,
    )
