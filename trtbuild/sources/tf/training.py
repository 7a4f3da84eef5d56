"""Find and remove what only training needs: branches on a flag, and dropout that keeps everything."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import tensorflow as tf

from trtbuild.graph import Array
from trtbuild.sources.tf import graphdef, grappler, vetting
from trtbuild.sources.tf.compat import op_def_registry
from trtbuild.sources.tf.graphdef import GraphDef, NodeDef, data_inputs, node_of, tensor_of
from trtbuild.walk import reach

SWITCHES = ("Switch", "RefSwitch")
_IFS = ("If", "StatelessIf")
_NEVER_CONSTANT = re.compile(
    r"Placeholder\w*|(Ref)?(Switch|Merge|Exit|NextIteration)|LoopCond|\w*(Call|If|While|Case)"
)
_FLAG_NAME = re.compile(r"(?i)train|phase")
_RATE_NAME = re.compile(r"(?i)keep_?(prob|rate)|drop")
_BOOL = tf.bool.as_datatype_enum
_MOST_NODES = 64  # in an expression that is evaluated to decide a branch


def find_flags(graph: GraphDef, inputs: dict[str, str]) -> dict[str, str]:
    """A warning for each input that looks like a training flag or a dropout rate."""
    nodes, read_by = graphdef.by_name(graph), graphdef.readers(graph.node)
    found = {}
    for name, tensor in inputs.items():
        node = nodes[node_of(tensor)]
        if graphdef.declared_dims(node):
            continue
        near = level = [node]
        for _ in range(3):
            level = [reader for each in level for reader in read_by.get(each.name, ())]
            near = near + level
        dtype = tf.as_dtype(node.attr["dtype"].type)
        decides = any(each.op in SWITCHES + _IFS for each in near)
        if dtype.is_bool and (decides or _FLAG_NAME.search(name)):
            found[name] = (
                f"The input '{name}' looks like a training flag: left free, it puts the training branch "
                f"in the engine. Freeze it with constants: {{{name}: false}}"
            )
        elif dtype.is_floating and (_RATE_NAME.search(name) or _is_rate(near, nodes)):
            found[name] = (
                f"The input '{name}' looks like a dropout setting: left free, it puts random dropout in the "
                f"engine. Freeze it with constants: {{{name}: 1.0}} for a keep probability, or 0.0 for a rate"
            )
    return found


def _is_rate(near: list[NodeDef], nodes: dict[str, NodeDef]) -> bool:
    direct = [node for node in near if node.op in ("GreaterEqual", "Add", "AddV2")]
    return any(_uniform_behind(reference, nodes) for node in direct for reference in data_inputs(node))


def evaluate(reference: str, nodes: dict[str, NodeDef], weights: dict[str, Array]) -> Any:
    """The value of a small expression over constants, or None."""
    names = set()
    for name in reach([node_of(reference)], lambda name: map(node_of, data_inputs(nodes[name]))):
        names.add((node := nodes[name]).name)
        definition = op_def_registry.get(node.op)
        if definition is None or definition.is_stateful or vetting.is_harmful(node.op):
            return None
        if _NEVER_CONSTANT.fullmatch(node.op) or node.name in weights or len(names) > _MOST_NODES:
            return None
    node = nodes[node_of(reference)]
    while node.op in ("Identity", "Enter"):
        node = nodes[node_of(reference := node.input[0])]
    if node.op == "Const":
        return tf.make_ndarray(node.attr["value"].tensor)
    expression = tf.compat.v1.GraphDef(node=[nodes[name] for name in names])
    for node in expression.node:
        node.input[:] = data_inputs(node)
        if node.op == "Enter":
            graphdef.become(node, "Identity", node.input, T=node.attr["T"].type)
    try:
        with graphdef.session(graphdef.imported(expression)) as session:
            return session.run(tensor_of(reference))
    except (ValueError, tf.errors.OpError):
        return None


def fold_branches(graph: GraphDef, roots: list[str], weights: dict[str, Array]) -> GraphDef:
    """Keep only the taken side of each conditional whose predicate is constant."""
    while True:
        nodes = graphdef.by_name(graph)
        predicates = {n.name: n.input[n.op in SWITCHES] for n in graph.node if n.op in SWITCHES + _IFS}
        values = {reference: evaluate(reference, nodes, weights) for reference in set(predicates.values())}
        taken = {
            name: bool(values[p])
            for name, p in predicates.items()
            if np.size(values[p]) == 1 and values[p] is not None
        }
        if not taken:
            return graph
        _fold_switches(
            graph, nodes, {name: side for name, side in taken.items() if nodes[name].op in SWITCHES}
        )
        calls = [(nodes[name], side) for name, side in taken.items() if nodes[name].op in _IFS]
        for node, side in calls:
            _become_call(node, "then_branch" if side else "else_branch")
        graph = graphdef.pruned(graph, roots)
        if calls:
            graph = graphdef.pruned(grappler.inlined(graph, roots), roots)


def _become_call(node: NodeDef, branch: str) -> None:
    node.op = "StatefulPartitionedCall"
    del node.input[0]
    node.attr["f"].CopyFrom(node.attr[branch])
    for name in set(node.attr) - {"f", "Tin", "Tout"}:
        del node.attr[name]


def _fold_switches(graph: GraphDef, nodes: dict[str, NodeDef], taken: dict[str, bool]) -> None:
    dead_ports = {f"{name}:{int(not side)}" for name, side in taken.items()}
    dead: set[str] = set()

    def is_dead(reference: str) -> bool:
        return node_of(reference) in dead or tensor_of(reference) in dead_ports

    def live_inputs(merge: NodeDef) -> list[str]:
        return [reference for reference in data_inputs(merge) if not is_dead(reference)]

    users = defaultdict(list)
    for node in graph.node:
        for reference in node.input:
            users[node_of(reference)].append(node)
    pending = [user for name in taken for user in users[name]]
    while pending:
        node = pending.pop()
        if node.op in ("Merge", "RefMerge"):  # a loop's back edge does not keep it alive
            dies = all(nodes[node_of(r)].op.endswith("NextIteration") for r in live_inputs(node))
        else:
            dies = any(map(is_dead, node.input))
        if dies and node.name not in dead:
            dead.add(node.name)
            pending += users[node.name]
    for node in graph.node:
        if node.op in ("Merge", "RefMerge") and node.name not in dead:
            live = live_inputs(node)
            if len(live) == 1:
                graphdef.become(node, "Identity", live, T=node.attr["T"].type)
    for name in taken.keys() - dead:
        node = nodes[name]
        op = "RefIdentity" if node.op == "RefSwitch" else "Identity"
        graphdef.become(node, op, [node.input[0], *node.input[2:]], T=node.attr["T"].type)
    graphdef.rewire(graph, {f"{name}:1": name for name, side in taken.items() if side})


def drop_idle_dropout(graph: GraphDef, weights: dict[str, Array]) -> None:
    """Replace each dropout mask that keeps everything, `u >= 0` or `floor(1 + u)`, with ones."""
    nodes, read_by = graphdef.by_name(graph), graphdef.readers(graph.node)

    def equals(reference: str, number: float) -> bool:
        value = evaluate(reference, nodes, weights)
        return value is not None and np.ndim(value) == 0 and bool(value == number)

    def fill(node: NodeDef, uniform: NodeDef, dtype: int) -> None:
        one = graphdef.add_node(graph, nodes, f"{node.name}/one")
        graphdef.become_constant(one, tf.as_dtype(dtype).as_numpy_dtype(1), dtype)
        one.input.append(f"^{node_of(uniform.input[0])}")  # keeps it in the same loop or branch
        graphdef.become(
            node, "Fill", [uniform.input[0], one.name], T=dtype, index_type=uniform.attr["T"].type
        )

    def remove(mask: NodeDef, uniform: NodeDef, dtype: int) -> None:
        fill(mask, uniform, dtype)
        for reader in read_by.get(mask.name, ()):
            others = [reference for reference in data_inputs(reader) if node_of(reference) != mask.name]
            if reader.op == "Cast":
                remove(reader, uniform, reader.attr["DstT"].type)
            elif others and _is_shape_of(uniform.input[0], others[0], nodes):
                selects = reader.op == "SelectV2" and len(others) == 2 and equals(others[1], 0)
                if selects or reader.op == "Mul":
                    graphdef.become(reader, "Identity", others[:1], T=reader.attr["T"].type)

    for node in list(graph.node):
        if node.op == "GreaterEqual":
            if (uniform := _uniform_behind(node.input[0], nodes)) and equals(node.input[1], 0):
                remove(node, uniform, _BOOL)
        elif node.op == "Floor" and (total := nodes[node_of(node.input[0])]).op in ("Add", "AddV2"):
            for keep, noise in (total.input[:2], total.input[1::-1]):
                if (uniform := _uniform_behind(noise, nodes)) and equals(keep, 1):
                    remove(node, uniform, node.attr["T"].type)


def _is_shape_of(shape: str, scaled: str, nodes: dict[str, NodeDef]) -> bool:
    """Whether `shape` is that of the tensor which, multiplied or divided, gives `scaled`."""
    measure, product = nodes[node_of(shape)], nodes[node_of(scaled)]
    source = product.input[0] if product.op in ("Mul", "RealDiv", "Div") else scaled
    return bool(measure.op == "Shape" and tensor_of(measure.input[0]) == tensor_of(source))


def _uniform_behind(reference: str, nodes: dict[str, NodeDef]) -> NodeDef | None:
    """The RandomUniform node, if the tensor is uniform in [0, 1); old graphs spell it `u * (1 - 0) + 0`."""
    node = nodes[node_of(reference)]
    for ops, neutral in ((("Add", "AddV2"), 0), (("Mul",), 1)):
        if node.op in ops:
            value = evaluate(node.input[1], nodes, {})
            if value is None or np.ndim(value) or value != neutral:
                return None
            node = nodes[node_of(node.input[0])]
    return node if node.op == "RandomUniform" else None
