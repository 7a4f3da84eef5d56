"""Take the padding off pools that have no use for it."""

from trtbuild.graph.runtime_gaps import unpad_single_cell_pools
from trtbuild.rewrite.context import Context


def unpad_pools(context: Context) -> None:
    """Write a pool of one cell as VALID instead of SAME, which ONNX Runtime fails on when it has a stride."""
    if pools := unpad_single_cell_pools(context.model):
        context.changed(pools, "a window of one cell needs no padding")
