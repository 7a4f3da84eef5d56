"""Find the attentions that the builder did not make one kernel of, and tell why."""

from collections.abc import Iterator, Sequence

from trtbuild.engine.plan.kernels import Kernel
from trtbuild.graph import Constant, Node, Tensor, type_name
from trtbuild.shapes import Analysis

_FUSIBLE = frozenset(["Add", "Cast", "Div", "IsNaN", "Mul", "Reshape", "Sub", "Where"])
_ON_THE_WAY = _FUSIBLE | {
    "Clip",
    "DequantizeLinear",
    "Dropout",
    "Max",
    "Min",
    "QuantizeLinear",
    "Tanh",
    "Transpose",
}
_LONGEST_WAY = 8
_WIDEST_HEAD, _HEAD_STEP = 256, 8


def unfused_attention(
    nodes: Sequence[Node], analysis: Analysis, kernels: Sequence[Kernel]
) -> Iterator[tuple[str, Node]]:
    fused = {node for kernel in kernels if kernel.kind == "attention" for node in kernel.nodes}
    built = {node for kernel in kernels for node in kernel.nodes}
    for node in nodes:
        if node in built and node not in fused and (chain := _chain(node)):
            message = (
                f"This attention is not one kernel, so its scores go through memory: {_why(chain, analysis)}"
            )
            yield from ((message, each) for each in dict.fromkeys((chain[0], node, chain[-1])))


def _chain(node: Node) -> list[Node]:
    """From the product of queries and keys to that with the values."""
    if not node.is_op("Softmax"):
        return [node] if node.is_op("Attention") else []
    before, after = _way(node, backwards=True), _way(node, backwards=False)
    return [*before[::-1], node, *after] if before and after else []


def _way(start: Node, *, backwards: bool) -> list[Node]:
    """The shortest, to a product of two computed tensors."""
    ways: dict[Node, list[Node]] = {start: []}
    level = [start]
    for _ in range(_LONGEST_WAY):
        steps = {
            step: [*ways[node], step]
            for node in level
            for tensor in (node.inputs if backwards else node.outputs)
            for step in (tensor.inputs if backwards else tensor.outputs)
            if step not in ways
        }
        for step, way in steps.items():
            if step.is_op("Einsum", "MatMul") and not any(isinstance(x, Constant) for x in step.inputs):
                return way
        ways |= steps
        level = [step for step in steps if step.op in _ON_THE_WAY]
    return []


def _why(chain: list[Node], analysis: Analysis) -> str:
    def dtype(tensor: Tensor) -> str:
        return type_name(analysis.dtype(tensor))

    wide = [node for node in chain if dtype(node.outputs[0]) == "float32" and node.op != "Cast"]
    if any(x.producer and x.producer.is_op("DequantizeLinear") for node in chain for x in node.inputs):
        return "its products are quantized. Leave them in FP16."
    if chain[0] in wide and chain[-1] in wide:
        return (
            "it is in FP32, for which there is no such kernel. It fuses with precision: fp16, unless"
            " kept in FP32."
        )
    if wide:
        return f"its {wide[0].op} is in FP32. The precision stage's kept_fp32 gives the reason."
    width = analysis.fixed((analysis.shape(chain[0].inputs[0]) or (None,))[-1])
    if width and analysis.rank(chain[0].inputs[0]) == 3:
        width //= chain[0].attrs.get("q_num_heads", 1)
    if width is None or width % _HEAD_STEP or width > _WIDEST_HEAD:
        return (
            f"its heads are {width or 'not of a fixed size'}{' wide' * bool(width)}, and the kernels take"
            f" multiples of {_HEAD_STEP} up to {_WIDEST_HEAD}."
        )
    inside = set(chain)
    readers = (reader for node in chain[:-1] for reader in node.outputs[0].outputs)
    if any(reader not in inside and not reader.is_op("IsNaN", "Shape") for reader in readers) or any(
        node.outputs[0] in node.owner.outputs for node in chain[:-1]
    ):
        return (
            "its scores or weights are also used elsewhere. Export the model without its attention weights."
        )
    if unusual := [node.op for node in chain[1:-1] if node.op not in {*_FUSIBLE, "Softmax"}]:
        return f"a {unusual[0]} stands between its products, and the kernels take only a scale and a mask."
    return "the builder has no kernel for this form or these sizes, on some of the GPUs that it builds for."
