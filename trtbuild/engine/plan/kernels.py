"""The builder's layers, joined to the nodes of the graph that they came from."""

import re
from dataclasses import dataclass
from functools import cached_property

from trtbuild import graph
from trtbuild.engine.plan.listing import Layer, Listing, Port
from trtbuild.graph import Model, Node

# By the layer's type, its name and its tactic. A generated kernel's name spells its steps.
_KINDS = {
    "attention": r"\b_gem[mv]_mha|\b_?fmha",
    "convolution": r"^(correlation|deconv|\w*Conv\w*|\w*Deconv\w*) |^\S+ __myl_\w*?(Corr|Deco)",
    "matmul": r"^(gemm|fc|\w*Gemm\w*|MatrixMultiply|FullyConnected) |^\S+ __myl_\w*?Fc",
    "copy": r"^(copy|memset|Reformat|Shuffle) |^\S+ __myl_(Move|Cast|Tran|Resh|Repl|Conc|Slic)+_",
    "pooling": r"^\w*[Pp]ool\w* |^\S+ __myl_\w*?Pool",
    "plugin": r"^(custom_layer|Plugin\w*) ",
}
_NUMBERS = ("float4", "int4", "float8", "int8", "float16", "bfloat16", "float32")  # narrowest first


@dataclass(frozen=True, eq=False)
class Kernel:
    layer: Layer
    nodes: list[Node]

    @cached_property
    def kind(self) -> str:
        said = f"{self.layer.type} {self.layer.name} {self.layer.tactic}"
        kind = next((kind for kind, words in _KINDS.items() if re.search(words, said)), "pointwise")
        return "convolution" if kind == "matmul" and any(node.is_op("Conv") for node in self.nodes) else kind

    @property
    def source_names(self) -> list[str]:
        return list(dict.fromkeys(node.source_name for node in self.nodes))

    @property
    def multiplies(self) -> bool:
        return self.kind in ("attention", "convolution", "matmul")

    @property
    def dtype(self) -> str:
        """The type in which a layer multiplies, or else that of the kernel's result."""
        layer = self.layer
        for ports in (layer.inputs,) * self.multiplies + (layer.outputs, layer.inputs):
            if ports and (found := _narrowest(ports) or (ports is layer.outputs and ports[0].dtype)):
                return found
        return "unknown"

    @property
    def changes(self) -> list[str]:
        """Each type and layout of the numbers that it writes, where it read none like that."""
        read, written = (
            [port for port in ports if port.dtype in _NUMBERS]
            for ports in (self.layer.inputs, self.layer.outputs)
        )
        found = []
        for aspect in ("dtype", "layout"):
            before = list(dict.fromkeys(getattr(port, aspect) for port in read))
            after = dict.fromkeys(getattr(port, aspect) for port in written)
            found += [f"{before[0]} to {each}" for each in after if before and each not in before]
        return found


def _narrowest(ports: tuple[Port, ...]) -> str | None:
    return next((dtype for dtype in _NUMBERS if any(port.dtype == dtype for port in ports)), None)


def kernels_of(listing: Listing, model: Model) -> list[Kernel]:
    nodes = list(graph.all_nodes(model.graph))
    places = {node: place for place, node in enumerate(nodes)}
    # The first is the parser's name for a node that has none.
    named = {f"node_of_{n.outputs[0].name}": n for n in nodes if n.outputs} | {n.name: n for n in nodes}

    def found(layer: Layer) -> list[Node]:
        # In a subgraph, the parser adds " | " and the way there.
        matches = {named.get(name) or named.get(name.split(" | ")[0]) for name in layer.nodes}
        return sorted(filter(None, matches), key=places.__getitem__)

    return [Kernel(layer, found(layer)) for layer in listing.kernels]
