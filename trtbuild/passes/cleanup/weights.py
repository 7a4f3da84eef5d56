"""When a clean-up may rewrite a weight."""

from trtbuild.graph import Constant, Tensor, byte_size

_FREE_COPY_BYTES = 4096
_LARGEST_READ = 256 << 20


def is_rewritable(tensor: Tensor | None) -> bool:
    """A constant whose changed copy would neither inflate the file nor crowd the memory."""
    if not isinstance(tensor, Constant):
        return False
    size = byte_size(tensor.dtype, tensor.shape)
    return size <= _FREE_COPY_BYTES or (len(tensor.outputs) == 1 and size <= _LARGEST_READ)
