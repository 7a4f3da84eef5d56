"""ONNX Runtime's fused floating-point operators, in standard ones."""

from collections.abc import Callable

from trtbuild.graph import Node
from trtbuild.graph.opset import raise_opset
from trtbuild.passes.fused import activations, adopted, attention, normalization, products, rotary
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.site import Results, Site

Rule = Callable[[Site], Results]
RULES: dict[str, Rule] = {
    "Attention": attention.attention,
    "BiasAdd": activations.bias_add,
    "BiasGelu": activations.gelu,
    "BiasSplitGelu": activations.bias_split_gelu,
    "EmbedLayerNormalization": normalization.embed_layer_norm,
    "FastGelu": activations.fast_gelu,
    "FusedConv": products.fused_conv,
    "FusedGemm": products.fused_gemm,
    "FusedMatMul": products.fused_matmul,
    "Gelu": activations.gelu,
    "GemmFastGelu": products.gemm_fast_gelu,
    "GroupNorm": normalization.group_norm,
    "GroupQueryAttention": attention.group_query_attention,
    "MultiHeadAttention": attention.multi_head_attention,
    "NhwcConv": products.nhwc_conv,
    "QuickGelu": activations.quick_gelu,
    "RotaryEmbedding": rotary.rotary_embedding,
    "SkipLayerNormalization": normalization.skip_layer_norm,
    "SkipSimplifiedLayerNormalization": normalization.skip_layer_norm,
    "TransposeMatMul": products.fused_matmul,
    **dict.fromkeys(adopted.STANDARD_SINCE, adopted.standard),
}


def expand_fused(context: Context) -> None:
    """Write ONNX Runtime's fused floating-point operators in standard ones, which TensorRT fuses again in
    its own way."""
    early: dict[Node, int] = {}
    before = len(context.changes)
    for node in context.nodes():
        if node.domain == "com.microsoft" and adopted.STANDARD_SINCE.get(node.op, 0) > context.model.opset:
            early[node] = adopted.STANDARD_SINCE[node.op]
        elif node.domain == "com.microsoft.nchwc":
            context.declined(
                node, "its layout is for one CPU: save the model at a level below ORT_ENABLE_ALL"
            )
        elif rule := _rule(context, node):
            site = Site(context, node)
            with context.attempt(site.builder, node):
                site.commit(rule(site), f"{node.op} is ONNX Runtime's own operator")
    if early and len(context.changes) == before and context.focus is None:
        context.changed(list(early), f"the opset is raised to {max(early.values())}, which has this operator")
        raise_opset(context.model, max(early.values()))


def _rule(context: Context, node: Node) -> Rule | None:
    if node.domain == "com.microsoft":
        return RULES.get(node.op)
    # ONNX Runtime also puts these two in the standard domain, at opsets that do not have them.
    if node.is_op("SimplifiedLayerNormalization"):
        return normalization.simplified_layer_norm
    if node.is_op("LayerNormalization") and context.model.opset < 17:
        return normalization.layer_norm
    return None
