"""Where Q/DQ nodes go: before each layer, and before the nodes that TensorRT fuses with quantized layers."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from trtbuild import graph
from trtbuild.graph import Constant, Model, Node, Tensor
from trtbuild.ops import COPIERS, UNARY
from trtbuild.precision.operators import is_fp32
from trtbuild.walk import reach

_POOLS = ("AveragePool", "GlobalAveragePool", "MaxPool")
_FUSED_AFTER_A_CONV = UNARY | {"Add", "BatchNormalization", "Clip", "Concat", "MaxPool", "Mul"}
_KEEP_A_SCALE = ("LeakyRelu", "MaxPool", "Relu")  # f(c * x) = c * f(x) for each channel's c > 0
_AROUND_A_SOFTMAX = COPIERS | {"Add", "Cast", "Div", "Mul", "Where"}
Port = tuple[Node, int]


@dataclass(frozen=True)
class Layer:
    """A node with constant weights. `axis` is that of the output channels in them."""

    node: Node
    axis: int

    @property
    def tensor(self) -> Tensor:
        return self.node.inputs[0]

    @property
    def weights(self) -> Constant:
        weights = self.node.inputs[1]
        assert isinstance(weights, Constant)
        return weights

    @property
    def is_dense(self) -> bool:
        return self.node.op in ("Gemm", "MatMul")

    @property
    def is_a_product(self) -> bool:
        """Whether each output is the product of one whole vector of inputs with one row of the weights."""
        return self.is_dense or (self.node.op == "Conv" and self.node.attrs.get("group", 1) == 1)


def layers(model: Model) -> tuple[list[Layer], dict[str, str]]:
    """The layers that can be quantized, and why the other ones cannot."""
    found, unsuited = [], {}
    for node in graph.all_nodes(model.graph):
        if not node.is_op("Conv", "ConvTranspose", "Gemm", "MatMul") or not is_fp32(node.inputs[0]):
            continue
        source, weights = node.inputs[:2]
        if not isinstance(weights, Constant) or isinstance(source, Constant):
            continue
        if node.op == "ConvTranspose" and node.attrs.get("group", 1) > 1:
            unsuited[node.name] = "a grouped ConvTranspose has no axis for its output channels' scales"
        elif not weights.size or (node.op == "MatMul" and len(weights.shape) != 2):
            unsuited[node.name] = "its weights are not a matrix"
        else:
            found.append(Layer(node, 0 if node.op == "Conv" or node.attrs.get("transB") else 1))
    return found, unsuited


def bias_of(layer: Node) -> Port | None:
    """Where the constant is that is added to each of the layer's output channels."""
    holder, port = layer, 2
    if layer.op == "MatMul":
        readers = layer.outputs[0].consumers
        if len(readers) != 1 or not readers[0].is_op("Add") or layer.outputs[0] in layer.owner.outputs:
            return None
        holder, port = readers[0], int(readers[0].inputs[0] is layer.outputs[0])
    bias, made = holder.input(port), layer.outputs[0].shape or [None]
    channels = made[1 if "Conv" in layer.op else -1]
    is_plain = layer.attrs.get("alpha", 1) == layer.attrs.get("beta", 1) == 1
    fits = isinstance(bias, Constant) and bias.size == channels and bias.shape[-1:] == (channels,)
    return (holder, port) if fits and is_plain else None


def scaled_by(tensor: Tensor) -> Node | None:
    """The Conv whose output channels could be scaled in place of the tensor's, which has one reader."""
    while (maker := tensor.producer) and len(tensor.consumers) == 1 and tensor not in maker.owner.outputs:
        if maker.is_op("Conv"):
            return maker
        if not maker.is_op(*_KEEP_A_SCALE):
            break
        tensor = maker.inputs[0]
    return None


def companions(model: Model, quantized: Collection[str]) -> Iterator[Port]:
    """With these in 8 bits too, a tensor need not be written in 16 between two quantized convolutions."""
    convs = [node for node in graph.all_nodes(model.graph) if node.name in quantized and "Conv" in node.op]
    if not convs:
        return
    after = set(
        reach(
            convs, lambda node: (r for y in node.outputs for r in y.consumers if r.op in _FUSED_AFTER_A_CONV)
        )
    )
    read = {node.inputs[0] for node in convs}
    for node in graph.all_nodes(model.graph):
        computed = [x for x in node.inputs if is_fp32(x) and not isinstance(x, Constant)]
        if node.domain or len(computed) < len(node.inputs):
            continue
        if node.op == "Add":
            yield from _shortcut(node, quantized, after, read)
        elif (
            node.op in _POOLS
            and computed[0].producer in after
            and (node.op != "MaxPool" or node.outputs[0] in read)
        ):
            yield node, 0
        elif node.op == "Concat" and node.outputs[0] in read:
            yield from ((node, port) for port in range(len(computed)))


def _shortcut(add: Node, quantized: Collection[str], after: set[Node], read: set[Tensor]) -> Iterator[Port]:
    """One branch stays as its convolution makes it, to fuse. Where both end in one, the longer does."""
    ports = [port for port, branch in enumerate(add.inputs) if _ends_in_a_conv(branch, quantized)]
    if not ports:
        return
    fused = max(ports, key=lambda port: _is_deeper(add.inputs[port]))
    shortcut = add.inputs[1 - fused]
    if shortcut.shape == add.inputs[fused].shape and (shortcut in read or shortcut.producer in after):
        yield add, 1 - fused


def _conv_behind(branch: Tensor) -> Node | None:
    maker = branch.producer
    maker = maker.inputs[0].producer if maker and maker.is_op("BatchNormalization") else maker
    return maker if maker and maker.is_op("Conv") else None


def _ends_in_a_conv(branch: Tensor, quantized: Collection[str]) -> bool:
    return bool((conv := _conv_behind(branch)) and conv.name in quantized and len(branch.outputs) == 1)


def _is_deeper(branch: Tensor) -> bool:
    """A projection reads what the other branch starts from."""
    conv = _conv_behind(branch)
    return bool(conv and len(conv.inputs[0].consumers) == 1)


def sharing_a_scale(ports: Collection[Port]) -> list[list[Tensor]]:
    """A Concat or a MaxPool only moves steps, so its inputs and its result need one scale."""
    linked: dict[Tensor, list[Tensor]] = {}
    for node, port in ports:
        if node.op in ("Concat", "MaxPool"):
            linked.setdefault(node.inputs[port], []).append(node.outputs[0])
            linked.setdefault(node.outputs[0], []).append(node.inputs[port])
    groups: list[list[Tensor]] = []
    grouped: set[Tensor] = set()
    for tensor in linked:
        if tensor not in grouped:
            groups.append(list(reach([tensor], linked.__getitem__)))
            grouped.update(groups[-1])
    return groups


def attention_products(model: Model) -> list[Node]:
    """The two MatMuls around each Softmax that are of computed tensors alone."""
    return [product for node in model.graph.nodes if node.is_op("Softmax") for product in _around(node)]


def _around(softmax: Node) -> list[Node]:
    def leads_on(node: Node) -> bool:
        return node is softmax or node.op in _AROUND_A_SOFTMAX

    before = reach([softmax], lambda n: (x.producer for x in n.inputs if x.producer and leads_on(n)))
    behind = reach([softmax], lambda n: (r for y in n.outputs for r in y.consumers if leads_on(n)))
    sides = [[node for node in side if node.is_op("MatMul")] for side in (before, behind)]
    products = [side[0] for side in sides if len(side) == 1]
    are_computed = all(x.producer and is_fp32(x) for node in products for x in node.inputs)
    return products if len(products) == 2 and are_computed else []
