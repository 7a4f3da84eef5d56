"""Forms that are valid ONNX but that ONNX Runtime does not run, and their equals that it does."""

from trtbuild.graph.ir import Model, Node
from trtbuild.graph.walk import all_nodes


def make_runnable(model: Model) -> bool:
    """Whether anything had to change."""
    return bool(unpad_single_cell_pools(model) + spell_einsum_results(model))


def spell_einsum_results(model: Model) -> list[Node]:
    """The runtime takes capital subscripts only in an equation with an arrow."""
    changed = []
    for node in all_nodes(model.graph):
        equation = node.attrs.get("equation") if node.is_op("Einsum") else None
        if isinstance(equation, str) and "->" not in equation and equation != equation.lower():
            node.attrs["equation"] = f"{equation}->{'...' * ('...' in equation)}{implied_result(equation)}"
            changed.append(node)
    return changed


def implied_result(operands: str) -> str:
    """The subscripts that occur once, capitals first, as NumPy orders them."""
    return "".join(sorted(c for c in operands if c.isalpha() and operands.count(c) == 1))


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
