"""A form of pooling that is valid ONNX, but that ONNX Runtime does not run."""

from trtbuild.graph.ir import Model, Node
from trtbuild.graph.walk import all_nodes


def unpad_single_cell_pools(model: Model) -> list[Node]:
    """A window of one cell needs no padding, but with a stride SAME asks for a negative amount."""
    pools = [
        node
        for node in all_nodes(model.graph)
        if node.is_op("MaxPool", "AveragePool", "LpPool")
        and node.attrs.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")
        and set(node.attrs.get("kernel_shape", ())) == {1}
    ]
    for node in pools:
        node.attrs["auto_pad"] = "VALID"
        node.attrs.pop("ceil_mode", None)
    return pools
