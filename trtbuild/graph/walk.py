"""Walk, sort and prune graphs, in linear time and without recursing along chains of nodes."""

from collections.abc import Iterator

from trtbuild.errors import ModelError
from trtbuild.graph.ir import Constant, Graph, Model, Node, Tensor, Variable


def all_graphs(graph: Graph) -> Iterator[Graph]:
    """`graph`, then its subgraphs, each before its own."""
    yield graph
    for node in graph.nodes:
        if node.attrs:
            for body in node.bodies:
                yield from all_graphs(body)


def all_nodes(graph: Graph) -> Iterator[Node]:
    """Every node in order; the nodes of a subgraph follow the node that holds it."""
    for node in graph.nodes:
        yield node
        if node.attrs:
            for body in node.bodies:
                yield from all_nodes(body)


def all_constants(graph: Graph) -> list[Constant]:
    used = [tensor for node in all_nodes(graph) for tensor in node.inputs]
    used += [tensor for each in all_graphs(graph) for tensor in each.outputs]
    return [tensor for tensor in dict.fromkeys(used) if isinstance(tensor, Constant)]


def graph_outputs(graph: Graph) -> set[Tensor]:
    """The outputs of `graph` and of its subgraphs: they are in use even if no node reads them."""
    return {tensor for each in all_graphs(graph) for tensor in each.outputs}


def captured(body: Graph) -> list[Variable]:
    """The variables that a subgraph takes from the graphs around it."""
    own = {*body.inputs, *(tensor for node in body.nodes for tensor in node.outputs)}
    used = dict.fromkeys([*(tensor for node in body.nodes for tensor in reads(node)), *body.outputs])
    return [tensor for tensor in used if isinstance(tensor, Variable) and tensor.name and tensor not in own]


def reads(node: Node) -> list[Tensor]:
    """The node's inputs, and what its subgraphs capture."""
    if not node.attrs:
        return node.inputs
    return [*node.inputs, *(tensor for body in node.bodies for tensor in captured(body))]


def sort(graph: Graph) -> None:
    """Put producers before consumers, keeping the present order where it already is so."""
    finished: dict[Node, None] = {}
    started: set[Node] = set()
    listed = set(graph.nodes)
    for root in graph.nodes:
        if root in started:
            continue
        started.add(root)
        stack = [(root, iter(reads(root)))]
        while stack:
            node, needs = stack[-1]
            for tensor in needs:
                producer = tensor.inputs[0] if tensor.inputs else None
                if producer is None or producer in finished or producer not in listed:
                    continue
                if producer in started:
                    raise ModelError(f"{producer.label} depends on its own output '{tensor.name}' (a cycle)")
                started.add(producer)
                stack.append((producer, iter(reads(producer))))
                break
            else:
                finished[node] = None
                stack.pop()
    graph.nodes = list(finished)


def tidy(model: Model) -> int:
    """Drop the nodes that no output needs, sort the rest, and return how many were dropped."""
    return tidy_graph(model.graph)


def tidy_graph(graph: Graph) -> int:
    """As `tidy`, for one graph and those inside it."""
    dropped = 0
    live: set[Node] = set()
    wanted = list(graph.outputs)
    while wanted:
        producer = wanted.pop().producer
        if producer is not None and producer.owner is graph and producer not in live:
            live.add(producer)
            if producer.attrs:
                dropped += sum(tidy_graph(body) for body in producer.bodies)
            wanted += reads(producer)
    dead = [node for node in graph.nodes if node not in live]
    for node in dead:
        unlink(node)
    graph.nodes = [node for node in graph.nodes if node in live]
    sort(graph)
    return dropped + len(dead)


def unlink(node: Node) -> None:
    """Cut a node, and those of its subgraphs, off from their tensors. `tidy` then drops it."""
    for each in (node, *(inner for body in node.bodies for inner in all_nodes(body))):
        each.inputs.clear()
        each.outputs.clear()
