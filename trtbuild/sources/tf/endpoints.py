"""Find the inputs and outputs of a graph that does not declare them."""

import re

from trtbuild.errors import ConfigError, ModelError, listed
from trtbuild.sources.tf import graphdef
from trtbuild.sources.tf.graphdef import PLACEHOLDERS, VARIABLES, GraphDef, NodeDef, data_inputs, node_of
from trtbuild.walk import reach

PIPELINES = re.compile(r"IteratorGetNext\w*|QueueDequeue\w*|Unstage|MultiDeviceIteratorGetNext\w*")
_UPDATES = re.compile(r"(Resource)?(Sparse)?Apply[A-Z]\w*")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients|gradient_tape)(_\d+)?/")
_NO_RESULT = re.compile(
    r"\w*Summary\w*|Assign\w*|Assert|NoOp|Save\w*|Restore\w*|Print\w*|QueueEnqueue\w*|Switch|Stack\w*"
    r"|Scatter(Add|Sub|Update)|ResourceScatter\w*|MakeIterator|\w*Dataset\w*|TensorArray(Size|Close)\w*"
)
_MEASURES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_LAYERS = re.compile(r"\w*Conv\dD\w*|\w*MatMul\w*|Einsum|Gather\w*|ResourceGather|\w*LSTM\w*|CudnnRNN\w*")
_LOSS_SCOPE = re.compile(r"(?i)(cross_?entropy|xentropy|logistic_loss)[^/]*/")


def find_outputs(graph: GraphDef, inputs: list[str]) -> list[str]:
    """`inputs` are the nodes that the user named, if any."""
    training = any(_UPDATES.fullmatch(node.op) or _GRADIENT_SCOPE.search(node.name) for node in graph.node)
    nodes = _forward(graph)
    read_by = graphdef.readers(nodes.values())
    feeds = [name for name, node in nodes.items() if node.op in PLACEHOLDERS or PIPELINES.fullmatch(node.op)]
    feeds = feeds or [name for name, node in nodes.items() if node.op == "PlaceholderWithDefault"]
    if not feeds:
        raise ModelError("The graph has no placeholder.", "Name the tensor to feed in model.inputs.")
    # In a graph without variables, as a frozen one is, all that was kept was kept on purpose.
    if training or any(node.op in VARIABLES for node in nodes.values()):
        labels = [name for name in feeds if name not in inputs and not _reaches_a_layer(name, read_by)]
        labels = labels if len(labels) < len(feeds) and (training or inputs) else []
    else:
        labels = []
    scoring = graphdef.descendants(read_by, labels)
    live = _carrying_values(read_by, inputs or [name for name in feeds if name not in labels]) - scoring
    found = [name for name in nodes if name in live and _is_end(nodes[name], read_by, live, scoring)]
    if training:
        found = list(dict.fromkeys(_before_loss(name, nodes, live) for name in found))
    found = [name for name in found if name not in feeds]
    found = [name for name in found if not _is_spare(nodes[name], nodes)] or found
    if not found or (training and len(found) > 1) or len(found) > 16:
        raise ConfigError(
            f"The outputs of this {'training ' if training else ''}graph are ambiguous.",
            "Name the ones you want in model.outputs."
            + (f" Candidates: {listed(found, 12)}." if found else ""),
            key=("model", "outputs"),
        )
    return found


def _forward(graph: GraphDef) -> dict[str, NodeDef]:
    """The nodes that do not belong to gradients or optimizers."""
    backward = [n.name for n in graph.node if _UPDATES.fullmatch(n.op) or _GRADIENT_SCOPE.search(n.name)]
    dropped = graphdef.descendants(graphdef.readers(graph.node), backward)
    return {node.name: node for node in graph.node if node.name not in dropped}


def _reaches_a_layer(name: str, read_by: dict[str, list[NodeDef]]) -> bool:
    after = graphdef.descendants(read_by, [name])
    return any(
        _LAYERS.fullmatch(reader.op) and not _LOSS_SCOPE.search(reader.name)
        for each in after
        for reader in read_by.get(each, ())
    )


def _carrying_values(read_by: dict[str, list[NodeDef]], roots: list[str]) -> set[str]:
    """The nodes that depend on the values of `roots`, and not just on their shapes."""
    return set(reach(roots, lambda n: (r.name for r in read_by.get(n, ()) if r.op not in _MEASURES)))


def _is_end(node: NodeDef, read_by: dict[str, list[NodeDef]], live: set[str], scoring: set[str]) -> bool:
    users = read_by.get(node.name, [])
    if _NO_RESULT.fullmatch(node.op) or re.search(r"(^|/)(switch_[tf]|pred_id|Assert\w*/.*)$", node.name):
        return False
    if any(user.name in scoring and user.op not in _MEASURES for user in users):
        return True
    return not users or all(user.op in _MEASURES and user.name not in read_by for user in users)


def _is_spare(node: NodeDef, nodes: dict[str, NodeDef]) -> bool:
    """TensorFlow gives every result of a loop or a branch a node, whether or not anything reads it."""
    if node.op == "Identity" and re.search(r"/Identity(_\d+)?$", node.name):
        producer = nodes.get(node_of(node.input[0]))
        return producer is not None and producer.op.removeprefix("Stateless") in ("While", "If", "Case")
    return bool(node.op == "Exit")


def _before_loss(name: str, nodes: dict[str, NodeDef], live: set[str]) -> str:
    """Step back over the first nodes of a loss, which do not read the labels yet."""
    while _LOSS_SCOPE.search(name) or nodes[name].op in ("Log", "ClipByValue"):
        earlier = [node_of(reference) for reference in data_inputs(nodes[name]) if node_of(reference) in live]
        if not earlier:
            break
        name = earlier[0]
    return name
