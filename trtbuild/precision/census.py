"""Which types are really in a graph."""

from collections import Counter
from collections.abc import Iterable, Sequence

from trtbuild import records
from trtbuild.cpu import cost
from trtbuild.graph import Constant, DType, Model, Node, Tensor, all_constants, all_nodes, byte_size
from trtbuild.ops import COPIERS, QDQ
from trtbuild.profiles import Profile, Shape
from trtbuild.samples import flow

_NAMES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "uint8": "int8", "uint4": "int4"}


def precision_name(dtype: DType) -> str:
    family = dtype.name.partition("_")[0]
    return _NAMES.get(family, family.replace("float", "fp"))


def has_qdq(model: Model) -> bool:
    return any(node.op in QDQ or _dequantizes(node) for node in all_nodes(model.graph))


def precision_of(model: Model) -> str:
    """The commonest quantized type if there is one, else the commonest 16-bit type, else fp32."""
    quantized: Counter[str] = Counter()
    narrow: Counter[str] = Counter()
    for node in all_nodes(model.graph):
        if _dequantizes(node):
            quantized[_quantized_type(node)] += not _gives_scales(node)
        elif node.op not in ("Cast", "Identity"):
            dtypes = [x.dtype for x in (*node.inputs, *node.outputs) if x.dtype is not None]
            narrow.update(precision_name(dtype) for dtype in dtypes if "float16" in dtype.name)
    del quantized["int32"]
    found = +quantized or narrow
    return found.most_common(1)[0][0] if found else "fp32"


def _dequantizes(node: Node) -> bool:
    return node.op.endswith("DequantizeLinear")


def _gives_scales(node: Node) -> bool:
    """NVFP4's blocks have scales that are quantized themselves."""
    return any(
        _dequantizes(reader) and reader.input(1) is node.outputs[0] for reader in node.outputs[0].consumers
    )


def _is_quantized(tensor: Tensor) -> bool:
    while tensor.producer and tensor.producer.op in COPIERS | {"Cast"}:
        tensor = tensor.producer.inputs[0]
    return tensor.producer is not None and _dequantizes(tensor.producer)


def shares(model: Model, sizes: dict[str, Shape]) -> tuple[float, float]:
    """The share of multiply-adds by weights that has them quantized, and of all that has both sides so."""
    work, from_data = cost.multiply_adds(model, sizes), flow.dependents(model, model.graph.inputs)
    layers = [node for node in all_nodes(model.graph) if node.name in work]
    weights = {node: [x for x in node.inputs[:2] if x not in from_data] for node in layers}

    def share(part: Iterable[Node], whole: Iterable[Node]) -> float:
        return sum(work[node.name] for node in part) / max(sum(work[node.name] for node in whole), 1)

    return (
        share((n for n in layers if any(map(_is_quantized, weights[n]))), (n for n in layers if weights[n])),
        share((node for node in layers if all(map(_is_quantized, node.inputs[:2]))), layers),
    )


def describe(model: Model, profiles: Sequence[Profile] = ()) -> records.Precision:
    """The precision, the share of the weights in each type, and their bytes against the same in FP32."""
    counts: Counter[str] = Counter()
    size = 0
    for constant in all_constants(model.graph):
        readers = [(node.op, node.inputs[0] is constant) for node in constant.consumers]
        if readers and all(op in QDQ for op, _ in readers):
            if any(is_data for _, is_data in readers):
                counts[_weight_type(constant)] += constant.size
            size += byte_size(constant.dtype, constant.shape)
        elif "float" in constant.dtype.name:
            counts[constant.dtype.name] += constant.size
            size += byte_size(constant.dtype, constant.shape)
    total = counts.total()
    quantized, computed = (
        shares(model, profiles[0].at("opt").shapes) if profiles and has_qdq(model) else (0.0, 0.0)
    )
    return {
        "quantized_share": quantized,
        "quantized_products": computed,
        "precision": precision_of(model),
        "weights": {name: count / total for name, count in counts.most_common() if count},
        "size_ratio": size / (4 * total) if total else 1.0,
        "kept_fp32": [],
    }


def _quantized_type(dequantize: Node) -> str:
    known = [
        x.dtype for x in (dequantize.input(0), dequantize.input(2)) if x is not None and x.dtype is not None
    ]
    return "fp8" if "FP8" in dequantize.op else precision_name(known[0]) if known else "int8"


def _weight_type(weight: Constant) -> str:
    """A float weight that feeds a QuantizeLinear is quantized by the builder."""
    reader = weight.consumers[0]
    dtype = reader.outputs[0].dtype if reader.op == "QuantizeLinear" else None
    return (weight.dtype if dtype is None else dtype).name
