"""Forms that the parser takes and builds as something else, where they are still in a graph."""

import functools
from collections.abc import Callable

import onnx

from trtbuild import graph, shapes
from trtbuild.errors import listed
from trtbuild.graph import Model, Node
from trtbuild.ops import RECURRENT, schema_of
from trtbuild.target import gaps
from trtbuild.target.clamping import changed_by_clamping
from trtbuild.target.description import Target
from trtbuild.target.form import Form
from trtbuild.target.refusal import Cause, Refusal

# These mean in their own domains what they mean in ONNX's, or are TensorRT's own.
_HARMLESS_NAMESAKES = {
    ("com.microsoft", op) for op in ("QuantizeLinear", "DequantizeLinear", "Gelu", "Trilu")
}
_TAKES_ALPHA = ("affine", "elu", "hardsigmoid", "leakyrelu", "scaledtanh", "thresholdedrelu")
_TAKES_BETA = ("affine", "hardsigmoid", "scaledtanh")
_TANH_SATURATES = 9.1  # from here on it is 1 in float32

_WRITE_OUT = "export the cell written out in MatMul and elementwise operators"
SOFTPLUS = Refusal("TensorRT would compute 0 for its Softplus activation", remedy=_WRITE_OUT)
CLIPS_CELL = Refusal(
    "TensorRT would apply its clip to the cell state too, which ONNX Runtime does not", remedy=_WRITE_OUT
)
MISPLACES = Refusal(
    "TensorRT would give activation_alpha or activation_beta to the wrong activation", remedy=_WRITE_OUT
)
SATURATES = Refusal(
    "TensorRT would ignore saturate=0, and give the largest float8 where ONNX gives NaN",
    remedy="export it with saturate=1",
)
OPEN_ENDED = Refusal(
    "it stacks results but has no trip count, which TensorRT refuses or takes for 1,024",
    remedy="export the loop with a greatest number of steps",
)


def misread(target: Target, model: Model, analysis: shapes.Analysis | None = None) -> dict[Node, Refusal]:
    """Each such node, with the reason."""
    analysed = functools.cache(lambda: analysis or shapes.infer(model))
    return without_a_rule(target, model) | misread_by_release(target, model, analysed)


def misread_by_release(
    target: Target, model: Model, analysis: Callable[[], shapes.Analysis]
) -> dict[Node, Refusal]:
    """What other releases read rightly. It is left by a rule that declined, or that ran for one of those."""
    found = {} if target.has_int64 else changed_by_clamping(model)
    for node in graph.all_nodes(model.graph):
        if node.op in gaps.GAPS and (
            gap := gaps.found(Form(target, node, model.opset, analysis), silent=True)
        ):
            found[node] = Refusal(f"TensorRT {gap.effect}")
    return found


def without_a_rule(target: Target, model: Model) -> dict[Node, Refusal]:
    outputs = graph.graph_outputs(model.graph)
    found = {}
    for node in graph.all_nodes(model.graph):
        if node.domain:
            reason = _mistaken_identity(node)
        elif node.op in RECURRENT:
            reason = of_recurrent(node, target)
        elif node.op == "Loop":
            reason = _open_ended(node, outputs)
        else:
            reason = _unsaturated(node) if node.attrs.get("saturate") == 0 else None
        if reason:
            found[node] = reason
    return found


def _mistaken_identity(node: Node) -> Refusal | None:
    """The parser ignores domains, and would build ONNX's operator in place of another of the same name."""
    if node.domain in ("trt", "trt.plugins") or (node.domain, node.op) in _HARMLESS_NAMESAKES:
        return None
    reason = f"TensorRT would take this operator of the domain '{node.domain}' for ONNX's own {node.op}"
    return Refusal(reason, Cause.NAMESAKE) if onnx.defs.has(node.op) else None


def of_recurrent(node: Node, target: Target) -> Refusal | None:
    activations = [name.lower() for name in node.attrs.get("activations", ())]
    if "softplus" in activations:
        return SOFTPLUS
    if node.op == "LSTM":
        clip = node.attrs.get("clip")
        harmless = clip is None or (clip >= _TANH_SATURATES and set(activations[2::3]) <= {"tanh"})
        return None if harmless else CLIPS_CELL
    # ONNX hands each value to the next activation that takes one; classic TensorRT goes by position.
    for attribute, takers in (("activation_alpha", _TAKES_ALPHA), ("activation_beta", _TAKES_BETA)):
        given = len(node.attrs.get(attribute, ()))
        places = [index for index, name in enumerate(activations) if name in takers][:given]
        if target.places_activation_values_by_position and places != list(range(len(places))):
            return MISPLACES
    return None


def _open_ended(node: Node, outputs: set[graph.Tensor]) -> Refusal | None:
    count, stacked = node.input(0), node.outputs[max(len(node.inputs) - 2, 0) :]
    unlimited = count is None or (isinstance(count, graph.Constant) and (count.values >= gaps.NO_COUNT).any())
    return OPEN_ENDED if unlimited and any(t.name and (t.outputs or t in outputs) for t in stacked) else None


def _unsaturated(node: Node) -> Refusal | None:
    like = node.input(2 if node.op == "QuantizeLinear" else 1)
    code = node.attrs.get("to") or node.attrs.get("output_dtype")
    dtype = graph.numpy_type(code) if code else like.dtype if like is not None else None
    return SATURATES if dtype is not None and graph.type_name(dtype).startswith("float8_e4m3") else None


def caveats(model: Model) -> list[str]:
    """Warnings about nodes that are built, and whose results may differ from the source's."""
    groups: dict[tuple[str, str], list[str]] = {}
    for node in graph.all_nodes(model.graph):
        if not node.domain and (caveat := _caveat(node, model.opset)):
            groups.setdefault((node.op, caveat), []).append(node.source_name)
    return [f"{op} {listed(dict.fromkeys(names), 3)}: {why}." for (op, why), names in groups.items()]


def _caveat(node: Node, opset: int) -> str | None:
    if node.op == "NonMaxSuppression":
        return "TensorRT orders its rows by score and not by class, and considers only the best 5,000 boxes"
    if node.op.startswith("Random") and "seed" in node.attrs:
        return "TensorRT ignores its seed"
    if (schema := schema_of(node.op, opset)) and schema.since_version > Target.audited_opset:
        return (
            f"ONNX changed it after opset {Target.audited_opset}, and TensorRT may read it as it was before"
        )
    return None
