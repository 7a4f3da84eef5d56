"""Where the builder made less of the graph than it can, with the nodes and the remedy."""

from collections.abc import Iterable, Iterator, Sequence

from trtbuild import graph, records, text
from trtbuild.engine.plan.attention import unfused_attention
from trtbuild.engine.plan.kernels import Kernel
from trtbuild.engine.plan.traffic import Traffic
from trtbuild.graph import Constant, Model, Node, Tensor
from trtbuild.ops import MOVERS, TAKES_ANY_TYPE
from trtbuild.shapes import Analysis

Findings = Iterator[tuple[str, Node]]
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_HALVES = ("float16", "bfloat16")
_MULTIPLES = {"float16": 8, "bfloat16": 8, "int8": 16, "float8": 16}
_PICTURE_CHANNELS = 4  # nobody can change these, nor a single output
_WASTEFUL, _NOTABLE_BYTES = 8, 32 << 20


def on_kernels(model: Model, analysis: Analysis, kernels: Sequence[Kernel]) -> list[records.Advice]:
    """One entry for each reason."""
    nodes = list(graph.all_nodes(model.graph))
    topics = {
        "attention": unfused_attention(nodes, analysis, kernels),
        "int8": _unfused_int8(kernels),
        "fp32": _islands(nodes, analysis),
        "channels": _odd_channels(kernels),
    }
    grouped: dict[tuple[str, str], dict[str, None]] = {}
    for topic, findings in topics.items():
        for message, node in findings:
            grouped.setdefault((topic, message), {})[node.source_name] = None
    return [
        {"topic": topic, "message": said, "nodes": list(names)} for (topic, said), names in grouped.items()
    ]


def on_profiles(
    activations: int,
    kernels: Sequence[Kernel],
    usual: Sequence[list[Traffic]],
    largest: Sequence[list[Traffic]],
) -> list[records.Advice]:
    """TensorRT takes the memory for a profile's maximum, whatever size it is given."""
    found: list[records.Advice] = []
    for index, corners in enumerate(zip(usual, largest, strict=True) if kernels else ()):
        at_opt, at_max = ([each.written or 0 for each in corner] for corner in corners)
        if max(at_opt) and max(at_max) > max(_WASTEFUL * max(at_opt), _NOTABLE_BYTES):
            which = f"profile {index}" if len(usual) > 1 else "the profile"
            held = f" The engine holds {text.size(activations)} for its activations at any size." * bool(
                activations
            )
            message = (
                f"The largest tensor of {which} takes {text.size(max(at_max))} at max, and"
                f" {text.size(max(at_opt))} at opt.{held} Lower the max, or build a second engine for the"
                " rare sizes."
            )
            nodes = kernels[at_max.index(max(at_max))].source_names
            found.append({"topic": "profile", "message": message, "nodes": nodes})
    return found


def _weighted(kernels: Iterable[Kernel]) -> Iterator[tuple[Kernel, Node]]:
    return (
        (each, node) for each in kernels if each.multiplies for node in each.nodes if node.is_op(*_WEIGHTED)
    )


def _is_dequantized(tensor: Tensor) -> bool:
    while (maker := tensor.producer) and maker.is_op("Reshape", "Transpose"):
        tensor = maker.inputs[0]
    return maker is not None and maker.is_op("DequantizeLinear")


def _unfused_int8(kernels: Sequence[Kernel]) -> Findings:
    alone = {
        node for each in kernels if not each.multiplies for node in each.nodes if node.is_op("QuantizeLinear")
    }
    for kernel, node in _weighted(kernels):
        if not all(map(_is_dequantized, node.inputs[:2])):
            continue
        if kernel.dtype not in ("int8", "float8"):
            yield (
                f"These layers did not fuse with their Q/DQ nodes, so they multiply in {kernel.dtype} and"
                " pay for the"
                " conversions too. Compare with precision: fp16, or name them in precision.keep_nodes.",
                node,
            )
        elif (source := node.inputs[0].producer) and source.inputs[0].producer in alone:
            yield (
                "These INT8 layers have their input quantized by a kernel before them, which did not fuse"
                " with a"
                " layer. Where that costs more than INT8 saves, name them in precision.keep_nodes.",
                node,
            )


def _islands(nodes: Sequence[Node], analysis: Analysis) -> Findings:
    """FP32 nodes that compute on what a 16-bit node made."""
    widened: set[Tensor] = set()
    for node in nodes:
        made = [x for x in node.outputs if x.name and graph.type_name(analysis.dtype(x)) == "float32"]
        if node.is_op("Cast") and graph.type_name(analysis.dtype(node.inputs[0])) in _HALVES:
            widened.update(made)
        elif made and not widened.isdisjoint(node.inputs) and node.op not in TAKES_ANY_TYPE:
            widened.update(made)
            if node.op not in MOVERS:
                yield (
                    "These nodes run in FP32 inside a 16-bit graph, which doubles their bytes and adds"
                    " conversions."
                    " The precision stage's kept_fp32 gives the reason for those that trtbuild kept.",
                    node,
                )


def _odd_channels(kernels: Sequence[Kernel]) -> Findings:
    for kernel, node in _weighted(kernels):
        weights = node.inputs[1]
        while (maker := weights.producer) and maker.is_op("DequantizeLinear", "QuantizeLinear"):
            weights = maker.inputs[0]
        multiple = _MULTIPLES.get(kernel.dtype)
        if not multiple or not isinstance(weights, Constant) or node.attrs.get("group", 1) > 1:
            continue
        counts = weights.shape[:2] if "Conv" in node.op else weights.shape[-2:]
        if odd := [
            count for count in dict.fromkeys(counts) if count % multiple and count > _PICTURE_CHANNELS
        ]:
            wanted = " and ".join(f"{count + -count % multiple:,} for {count:,}" for count in odd)
            yield (
                f"Tensor cores take {kernel.dtype} channels in multiples of {multiple}, so these layers"
                " are padded or"
                f" run slower. If the model can be trained again, use {wanted}.",
                node,
            )
