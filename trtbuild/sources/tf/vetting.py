"""Refuse a graph before TensorFlow runs any of it: for its operators, or for text that it takes."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from trtbuild.errors import ModelError, listed
from trtbuild.sources.refusals import untrusted
from trtbuild.sources.tf import graphdef
from trtbuild.sources.tf.compat import op_def_registry
from trtbuild.sources.tf.graphdef import GraphDef, NodeDef
from trtbuild.walk import reach

# State that stays inside the process. Any other stateful operator may touch files, the network or Python.
_HARMLESS_STATE = re.compile(
    r"Variable(V2|Shape)?|Var(HandleOp|IsInitializedOp)|IsVariableInitialized|(Disable)?CopyOnRead"
    r"|ReadVariableOp|Assign\w*|Resource(Gather|Scatter|StridedSlice)\w*|(Destroy)?TemporaryVariable"
    r"|Random\w*|\w*TruncatedNormal|Multinomial|Rng\w*|Stateful(Uniform|StandardNormal)\w*"
    r"|TensorArray\w*|Stack\w*|If|While|Case|For|StatefulPartitionedCall|Assert|Print|CheckNumerics(V2)?"
    r"|Empty|Timestamp|(Mutable|Anonymous)?\w*HashTable\w*|LookupTable\w*|CudnnRNN\w*|_Arg|_Retval"
)
_HARMFUL_WITHOUT_STATE = re.compile(
    r"\w*PyFunc\w*|\w*File(s|System\w*)?|ImmutableConst|Debug\w*|Abort|\w*Dataset\w*|Xla\w*Call\w*|\w*Rpc\w*"
    r"|DecodeProto\w*|EncodeProto|GenerateVocabRemapping"
)
_PREPROCESSING = (
    "Cast", "ExpandDims", "Squeeze", "Identity", "Reshape", "EnsureShape", "StridedSlice", "TensorListStack",
    "TensorArrayGatherV3", "ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea",
)  # fmt: skip


def is_harmful(op: str) -> bool:
    definition = op_def_registry.get(op)
    if definition is None:
        return False
    if _HARMFUL_WITHOUT_STATE.fullmatch(op):
        return True
    return bool(definition.is_stateful) and not _HARMLESS_STATE.fullmatch(op)


def require_harmless(graph: GraphDef, name: str) -> None:
    def prints_to_console(node: NodeDef) -> bool:
        stream = node.attr["output_stream"].s if node.op == "PrintV2" else b"file:"
        return not stream.startswith(b"file:")

    found = [n for n in graphdef.all_nodes(graph) if is_harmful(n.op) and not prints_to_console(n)]
    if found:
        raise untrusted(
            name,
            [f"{line} can run Python or reach outside the process" for line in grouped(found)],
            "Or cut these nodes off with model.inputs or model.outputs: no engine can hold them.",
        )


def require_known_operators(graph: GraphDef) -> None:
    functions = {function.signature.name for function in graph.library.function}
    ops = {node.op for node in graphdef.all_nodes(graph)} - functions
    if unknown := {op for op in ops if op_def_registry.get(op) is None}:
        raise ModelError(
            f"The graph uses operators that TensorFlow {tf.__version__} does not have.",
            "Cut them off with model.inputs or model.outputs, or export the model without custom operators.",
            details=grouped(node for node in graphdef.all_nodes(graph) if node.op in unknown),
        )


def grouped(nodes: Iterable[NodeDef]) -> list[str]:
    """One line for each operator, naming its first few nodes."""
    names = defaultdict(list)
    for node in nodes:
        names[node.op].append(node.name)
    return [f"{op} at {listed(where, 2)}" for op, where in names.items()][:8]


def require_numeric_inputs(graph: GraphDef, built: Any, inputs: dict[str, str], outputs: list[str]) -> None:
    """`built` is the imported graph. Text must be turned into numbers before the engine."""
    texts = {name: t for name, t in inputs.items() if built.get_tensor_by_name(t).dtype == tf.string}
    if not texts:
        return
    cuts = _first_numbers(graph, built, [graphdef.node_of(tensor) for tensor in texts.values()], outputs)
    names = [*(name for name in inputs if name not in texts), *(cut.name.removesuffix(":0") for cut in cuts)]
    advice = f"cut the graph after that step, with model.inputs: [{', '.join(names)}]"
    raise ModelError(
        f"The input {listed(texts)} is a string, and a TensorRT engine takes only numbers.",
        f"Decode or tokenize outside the engine, and {advice if cuts else 'cut the graph with model.inputs'}",
        details=[f"'{cut.name}' is {cut.dtype.name} of shape {cut.shape}" for cut in cuts[:6]],
    )


def _first_numbers(graph: GraphDef, built: Any, roots: list[str], outputs: list[str]) -> list[Any]:
    """The tensors at which the part of the graph that handles text ends."""
    nodes, read_by = graphdef.by_name(graph), graphdef.readers(graph.node)
    after = graphdef.descendants(read_by, roots)
    operations = [op for op in built.get_operations() if op.name in after]
    textual = {op.name for op in operations if any(t.dtype == tf.string for t in (*op.inputs, *op.outputs))}
    head = graphdef.ancestors(nodes, textual | _rest_of_frames(textual, nodes, read_by)) & after
    for op in operations:  # an array of decoded images belongs to the head until it is stacked
        if any(t.op.name in head and t.dtype in (tf.resource, tf.variant) for t in op.inputs):
            head.add(op.name)
    head = graphdef.ancestors(nodes, head) & after
    needed = set(
        reach(
            map(graphdef.node_of, outputs),
            lambda n: () if n in head else map(graphdef.node_of, graphdef.data_inputs(nodes[n])),
        )
    )
    crossing = {
        tensor.name: tensor
        for op in operations
        if op.name in needed - head
        for tensor in op.inputs
        if tensor.op.name in head
    }
    cuts = {tensor.name: tensor for tensor in (_past_preprocessing(t, outputs) for t in crossing.values())}
    return [tensor for tensor in cuts.values() if tensor.dtype.is_numeric or tensor.dtype.is_bool]


def _rest_of_frames(
    names: set[str], nodes: dict[str, NodeDef], read_by: dict[str, list[NodeDef]]
) -> set[str]:
    """A decoder inside a TensorFlow 1 loop or conditional can only be cut off together with it."""
    before = set(
        reach(
            names, lambda n: () if nodes[n].op in ("Exit", "Merge") else map(graphdef.node_of, nodes[n].input)
        )
    )
    ops = {nodes[name].op for name in before}
    last = "Exit" if "Enter" in ops else "Merge" if "Switch" in ops else None
    if last is None:
        return set()
    later = set(reach(names, lambda n: () if nodes[n].op == last else (r.name for r in read_by.get(n, ()))))
    return {name for name in later if nodes[name].op == last}


def _past_preprocessing(tensor: Any, outputs: list[str]) -> Any:
    while len(users := tensor.consumers()) == 1 and users[0].type in _PREPROCESSING:
        if users[0].outputs[0].name in outputs:
            break
        tensor = users[0].outputs[0]
    return tensor
