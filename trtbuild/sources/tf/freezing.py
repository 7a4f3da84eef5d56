"""Turn a cut graph into one without state, in the form that tf2onnx expects."""

import re
from dataclasses import dataclass

import tensorflow as tf

from trtbuild.errors import listed
from trtbuild.graph import Array
from trtbuild.sources.tf import graphdef, grappler, old_arrays, raw_loops, switches, training
from trtbuild.sources.tf.graphdef import GraphDef, NodeDef, data_inputs, node_of
from trtbuild.sources.tf.program import as_placeholders, hollow
from trtbuild.walk import reach

_WRITES = re.compile(r"Assign\w*|ResourceScatter\w*|ResourceStridedSliceAssign|Scatter(Add|Sub|Update)")
_PASS_THROUGH = ("CheckNumerics", "CheckNumericsV2", "Print", "RefIdentity", "PreventGradient", "Snapshot")
_WITHOUT_REFERENCES = {
    "RefSwitch": "Switch", "RefEnter": "Enter", "RefMerge": "Merge", "RefExit": "Exit",
    "RefNextIteration": "NextIteration",
}  # fmt: skip
_RANDOM = re.compile(r"Random\w*|\w*TruncatedNormal|Multinomial")


@dataclass
class Frozen:
    graph: GraphDef
    weights: dict[str, Array]
    warnings: list[str]


def freeze(
    source: GraphDef, roots: list[str], constants: dict[str, Array], variables: dict[str, Array]
) -> Frozen:
    graph, weights = graphdef.pruned(source, roots), dict(constants)
    warnings = []
    if writes := [node.name for node in graphdef.all_nodes(graph) if _WRITES.fullmatch(node.op)]:
        warnings.append(
            f"The model updates variables as it runs ({listed(writes, 2)}). An engine keeps no state: "
            "every run starts from the saved values."
        )
    _drop_effects(graph)
    graph = graphdef.pruned(graph, roots)
    if variables:
        graph = hollow(_without_variables(graph, roots, variables), weights)
        graph = training.fold_branches(graph, roots, weights)
    training.drop_idle_dropout(graph, weights)
    graph = _folded(graph, roots, weights)
    switches.chain_cases(graph)
    raw_loops.add_counters(graph)
    old_arrays.gather_before_joining(graph)
    if graph.library.function:
        graphdef.unshare_functions(graph)
        graph = graphdef.pruned(graph, roots)
    if random := [node.name for node in graphdef.all_nodes(graph) if _RANDOM.fullmatch(node.op)]:
        warnings.append(
            f"The model draws random numbers ({listed(random, 2)}), so no two runs agree. "
            "If that is dropout, turn it off with constants, or export the model for inference."
        )
    return Frozen(graph, weights, warnings)


def _drop_effects(graph: GraphDef) -> None:
    """Drop assertions, printing and updates, with the control edges that ask for them."""
    nodes = graphdef.by_name(graph)

    def is_pivot(node: NodeDef) -> bool:
        """Whether a control edge from here places its target inside a TensorFlow 1 loop or branch."""
        producer = nodes[node_of(node.input[0])].op if node.input else ""
        return (node.op, producer) in (("Identity", "Switch"), ("Merge", "Enter"))

    for node in graph.node:
        node.op = _WITHOUT_REFERENCES.get(node.op, node.op)
    for node in graph.node:
        node.input[:] = [r for r in node.input if not r.startswith("^") or is_pivot(nodes[r[1:]])]
        if node.op in _PASS_THROUGH:
            graphdef.become(node, "Identity", node.input[:1], T=node.attr["T"].type)
        elif node.op == "Assign":
            graphdef.become(node, "Identity", node.input[1:], T=node.attr["T"].type)
        elif node.op in ("AssignAdd", "AssignSub"):
            graphdef.become(node, node.op.removeprefix("Assign"), node.input, T=node.attr["T"].type)
    for function in graph.library.function:
        function.ClearField("control_ret")
        function.signature.ClearField("control_output")
        inner = {node.name: node for node in function.node_def}
        for node in inner.values():
            node.input[:] = data_inputs(node)
        needed = graphdef.ancestors(inner, function.ret.values())
        for index in reversed(range(len(function.node_def))):
            if function.node_def[index].name not in needed:
                del function.node_def[index]


class _Values:
    """Stands in for the session from which TensorFlow's freezer reads the variables."""

    def __init__(self, variables: dict[str, Array]) -> None:
        self.variables = variables

    def run(self, tensors: list[str]) -> list[Array]:
        return [self.variables[node_of(name).removesuffix("/Read/ReadVariableOp")] for name in tensors]


def _without_variables(graph: GraphDef, roots: list[str], variables: dict[str, Array]) -> GraphDef:
    names = [node_of(root) for root in roots]
    frozen = tf.compat.v1.graph_util.convert_variables_to_constants(_Values(variables), graph, names)
    frozen.versions.CopyFrom(graph.versions)
    return frozen


def _folded(graph: GraphDef, roots: list[str], weights: dict[str, Array]) -> GraphDef:
    """Fold constants, showing the optimizer only the weights that a constant expression reads."""
    nodes, read_by = graphdef.by_name(graph), graphdef.readers(graph.node)
    moves: dict[str, str] = {}
    for name in weights.keys() & nodes.keys():
        copies = set(reach([name], lambda n: (r.name for r in read_by.get(n, ()) if _is_copy(r))))
        moves |= {f"{copy}:0": name for copy in copies - {name}}
    graphdef.rewire(graph, moves)
    graph = graphdef.pruned(graph, roots)
    nodes, read_by = graphdef.by_name(graph), graphdef.readers(graph.node)
    varying = graphdef.descendants(
        read_by, [n for n, node in nodes.items() if node.op in graphdef.PLACEHOLDERS]
    )
    for name in list(weights):
        if name not in nodes:
            del weights[name]
        elif any(reader.name not in varying and reader.op != "Enter" for reader in read_by.get(name, ())):
            nodes[name].attr["value"].tensor.tensor_content = weights.pop(name).tobytes()
    result = grappler.folded(as_placeholders(graph, weights), roots)
    for node in result.node:
        if node.name in weights:
            node.CopyFrom(nodes[node.name])
    return hollow(graphdef.pruned(result, roots), weights)


def _is_copy(node: NodeDef) -> bool:
    return bool(node.op == "Identity" and len(node.input) == 1)
