"""Walk and edit a GraphDef."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from trtbuild.walk import reach

GraphDef = Any
NodeDef = Any
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
PLACEHOLDERS = ("Placeholder", "PlaceholderV2")


def node_of(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]


def port_of(reference: str) -> int:
    return int(reference.partition(":")[2] or 0)


def tensor_of(reference: str) -> str:
    return reference if ":" in reference else f"{reference}:0"


def by_name(graph: GraphDef) -> dict[str, NodeDef]:
    return {node.name: node for node in graph.node}


def data_inputs(node: NodeDef) -> list[str]:
    return [reference for reference in node.input if not reference.startswith("^")]


def readers(nodes: Iterable[NodeDef]) -> dict[str, list[NodeDef]]:
    """The nodes that read each node's outputs."""
    found = defaultdict(list)
    for node in nodes:
        for reference in data_inputs(node):
            found[node_of(reference)].append(node)
    return found


def ancestors(nodes: dict[str, NodeDef], roots: Iterable[str]) -> set[str]:
    return set(
        reach(map(node_of, roots), lambda name: map(node_of, nodes[name].input) if name in nodes else ())
    )


def descendants(read_by: dict[str, list[NodeDef]], roots: Iterable[str]) -> set[str]:
    return set(reach(roots, lambda name: (reader.name for reader in read_by.get(name, ()))))


def called(node: NodeDef) -> Iterator[str]:
    """The names of the functions that the node may call."""
    yield node.op
    for attribute in node.attr.values():
        which = attribute.WhichOneof("value")
        if which == "func":
            yield attribute.func.name
        elif which == "list":
            yield from (function.name for function in attribute.list.func)


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def pruned(graph: GraphDef, roots: Iterable[str]) -> GraphDef:
    """A copy with only the nodes and functions that `roots` need."""
    kept = ancestors(by_name(graph), roots)
    result = tf.compat.v1.GraphDef(versions=graph.versions)
    result.node.extend(node for node in graph.node if node.name in kept)
    if functions := {function.signature.name: function for function in graph.library.function}:

        def calls(nodes: Iterable[NodeDef]) -> set[str]:
            return {name for node in nodes for name in called(node) if name in functions}

        used = set(reach(calls(result.node), lambda name: calls(functions[name].node_def)))
        result.library.function.extend(function for name, function in functions.items() if name in used)
    return result


def callees_first(graph: GraphDef) -> list[Any]:
    """The graph's functions, each after those that it calls."""
    functions = {function.signature.name: function for function in graph.library.function}
    calls = {
        name: [callee for node in function.node_def for callee in called(node) if callee in functions]
        for name, function in functions.items()
    }
    return sorted(functions.values(), key=lambda f: len(set(reach([f.signature.name], calls.__getitem__))))


def copy_function(library: Any, function: Any) -> Any:
    """A copy under a new name, without the notes on its arguments, so that it may be given others."""
    copy = _twin(library, function)
    copy.signature.name += f"_copy{len(library)}"
    copy.ClearField("arg_attr")
    copy.attr.pop("_input_shapes", None)
    return copy


def unshare_functions(graph: GraphDef) -> None:
    """Give each loop and conditional a body of its own: tf2onnx changes a body as it converts its node."""
    library = graph.library.function
    functions, used = {function.signature.name: function for function in library}, set()
    pending = list(graph.node)
    while pending:
        for _, attribute in sorted(pending.pop().attr.items()):
            if (function := functions.get(attribute.func.name)) is None:
                continue
            if function.signature.name in used:
                name, function = f"{function.signature.name}_use{len(library)}", _twin(library, function)
                attribute.func.name = function.signature.name = name
                functions[name] = function
            used.add(function.signature.name)
            pending += function.node_def


def _twin(library: Any, function: Any) -> Any:
    library.append(function)
    return library[-1]


def become(node: NodeDef, op: str, inputs: Iterable[str] = (), **types: int) -> NodeDef:
    """Turn the node into another operator, whose only attributes are the given element types."""
    references = list(inputs)
    node.op = op
    node.input[:] = references
    node.ClearField("attr")
    for name, dtype in types.items():
        node.attr[name].type = dtype
    return node


def become_constant(node: NodeDef, value: Any, dtype: int) -> NodeDef:
    become(node, "Const", dtype=dtype).attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, dtype))
    return node


def become_placeholder(node: NodeDef, dtype: int, dims: Iterable[int | None] | None) -> NodeDef:
    become(node, "Placeholder", dtype=dtype).attr["shape"].shape.CopyFrom(tf.TensorShape(dims).as_proto())
    return node


def declared_dims(node: NodeDef) -> list[int | None] | None:
    if "shape" not in node.attr or node.attr["shape"].shape.unknown_rank:
        return None
    return [dim.size if dim.size >= 0 else None for dim in node.attr["shape"].shape.dim]


def add_node(graph: GraphDef, nodes: dict[str, NodeDef], stem: str) -> NodeDef:
    name, number = stem, 0
    while name in nodes:
        number += 1
        name = f"{stem}_{number}"
    node = nodes[name] = graph.node.add(name=name)
    return node


def rewire(graph: GraphDef, moves: dict[str, str]) -> None:
    """Make the readers of each tensor in `moves` read its replacement."""
    for node in graph.node if moves else ():
        for index, reference in enumerate(node.input):
            if target := moves.get(tensor_of(reference)):
                node.input[index] = target


def imported(graph: GraphDef) -> Any:
    with tf.Graph().as_default() as result:
        tf.import_graph_def(graph, name="")
    return result


def session(graph: Any) -> Any:
    """A session that runs the graph as written, on the CPU."""
    options = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    options.graph_options.rewrite_options.disable_meta_optimizer = True
    options.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return tf.compat.v1.Session(graph=graph, config=options)
