"""Which types are really in a graph."""

from collections import Counter

from trtbuild import records
from trtbuild.graph import Constant, DType, Model, Node, all_constants, all_nodes, byte_size
from trtbuild.ops import QDQ

_NAMES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "uint8": "int8", "uint4": "int4"}


def precision_name(dtype: DType) -> str:
    family = dtype.name.partition("_")[0]
    return _NAMES.get(family, family.replace("float", "fp"))


def has_qdq(model: Model) -> bool:
    return any(node.op in QDQ for node in all_nodes(model.graph))


def precision_of(model: Model) -> str:
    """The commonest quantized type if there is one, else the commonest 16-bit type, else fp32."""
    quantized: Counter[str] = Counter()
    narrow: Counter[str] = Counter()
    for node in all_nodes(model.graph):
        if node.op == "DequantizeLinear":
            quantized[_quantized_type(node)] += 1
        elif node.op not in ("Cast", "Identity"):
            dtypes = [x.dtype for x in (*node.inputs, *node.outputs) if x.dtype is not None]
            narrow.update(precision_name(dtype) for dtype in dtypes if "float16" in dtype.name)
    del quantized["int32"]
    found = quantized or narrow
    return found.most_common(1)[0][0] if found else "fp32"


def describe(model: Model) -> records.Precision:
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
    return {
        "precision": precision_of(model),
        "weights": {name: count / total for name, count in counts.most_common() if count},
        "size_ratio": size / (4 * total) if total else 1.0,
        "kept_fp32": [],
    }


def _quantized_type(dequantize: Node) -> str:
    known = [
        x.dtype for x in (dequantize.input(0), dequantize.input(2)) if x is not None and x.dtype is not None
    ]
    return precision_name(known[0]) if known else "int8"


def _weight_type(weight: Constant) -> str:
    """A float weight that feeds a QuantizeLinear is quantized by the builder."""
    reader = weight.consumers[0]
    dtype = reader.outputs[0].dtype if reader.op == "QuantizeLinear" else None
    return (weight.dtype if dtype is None else dtype).name
