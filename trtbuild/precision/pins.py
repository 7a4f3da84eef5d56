"""The nodes that the config keeps in FP32."""

import onnx

from trtbuild import graph
from trtbuild.config.precision import PrecisionSection
from trtbuild.errors import ConfigError, suggest
from trtbuild.graph import Model, Node
from trtbuild.profiles import matching


def pinned(model: Model, section: PrecisionSection) -> tuple[dict[str, str], list[str]]:
    """The nodes with their reasons, and a warning for each operator type that the graph does not have."""
    if not section.keep_nodes and not section.keep_ops:
        return {}, []
    nodes = list(graph.all_nodes(model.graph))
    reasons: dict[str, str] = {}
    warnings = []
    for index, op in enumerate(section.keep_ops):
        matches = [node for node in nodes if node.op.lower() == op.lower()]
        if not matches and not onnx.defs.has(op):
            remedy = suggest(op, sorted({node.op for node in nodes}))
            raise ConfigError(
                f"'{op}' is not an operator type.", remedy, key=("precision", "keep_ops", index)
            )
        if not matches:
            warnings.append(f"precision.keep_ops names {op}, but the rewritten graph has no such node.")
        reasons |= {node.name: "pinned by precision.keep_ops" for node in matches}
    for index, pattern in enumerate(section.keep_nodes):
        if not (matches := _named(nodes, pattern)):
            remedy = suggest(pattern, dict.fromkeys(node.source_name for node in nodes))
            key = ("precision", "keep_nodes", index)
            raise ConfigError(f"No node of the rewritten graph is named '{pattern}'.", remedy, key=key)
        reasons |= {node.name: "pinned by precision.keep_nodes" for node in matches}
    return reasons, warnings


def is_pinned(nodes: list[Node], section: PrecisionSection) -> bool:
    ops = {op.lower() for op in section.keep_ops}
    return any(node.op.lower() in ops for node in nodes) or any(_named(nodes, p) for p in section.keep_nodes)


def _named(nodes: list[Node], pattern: str) -> list[Node]:
    """By the node's name, or failing that by its output's, since some exporters name only tensors."""
    by_node = [node for node in nodes if matching(pattern, (node.name, node.source_name))]
    return by_node or [node for node in nodes if matching(pattern, (made.name for made in node.outputs))]
