"""Where Q/DQ nodes go, and how they are written: symmetric, per channel for weights, none on a bias."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from trtbuild import graph
from trtbuild.cpu.rounding import FP16
from trtbuild.graph import Array, Builder, Constant, DType, Graph, Model, Node, Tensor, Variable
from trtbuild.precision.operators import is_fp32
from trtbuild.precision.plan import Plan, Quantized

LEVELS = 127


@dataclass(frozen=True)
class Quantizable:
    """A node with an input to quantize. `axis` is that of the output channels in its weights."""

    node: Node
    port: int = 0
    axis: int | None = None

    @property
    def tensor(self) -> Tensor:
        return self.node.inputs[self.port]


def layers(model: Model) -> tuple[list[Quantizable], dict[str, str]]:
    """The layers that INT8 suits, and why it does not suit the other ones."""
    sites, unsuited = [], {}
    for node in graph.all_nodes(model.graph):
        if not node.is_op("Conv", "ConvTranspose", "Gemm", "MatMul") or not is_fp32(node.inputs[0]):
            continue
        source, weights = node.inputs[:2]
        if not isinstance(weights, Constant) or isinstance(source, Constant):
            continue
        if node.attrs.get("group", 1) > 1:
            unsuited[node.name] = "a grouped convolution loses much in INT8, and gains little"
        elif not weights.size or (node.op == "MatMul" and len(weights.shape) != 2):
            unsuited[node.name] = "its weights are not a matrix"
        else:
            sites.append(Quantizable(node, axis=0 if node.op == "Conv" or node.attrs.get("transB") else 1))
    return sites, unsuited


def shortcuts(model: Model, quantized: Iterable[str]) -> list[Quantizable]:
    """Residual inputs that are in INT8 anyway. Read in that form, the Add fuses with its convolution."""
    names = set(quantized)
    found = []
    for node in graph.all_nodes(model.graph):
        if not node.is_op("Add"):
            continue
        for port, (shortcut, branch) in enumerate((node.inputs, node.inputs[::-1])):
            maker = branch.producer
            if maker is not None and maker.is_op("BatchNormalization"):
                maker = maker.inputs[0].producer
            fusable = maker is not None and maker.is_op("Conv") and maker.name in names
            if fusable and len(branch.outputs) == 1 and _is_quantized_by(shortcut, names):
                found.append(Quantizable(node, port))
                break
    return found


def _is_quantized_by(tensor: Tensor, names: set[str]) -> bool:
    return any(n.name in names and n.op != "Add" and n.inputs[0] is tensor for n in tensor.outputs)


def scales_for(limits: Array | float) -> Array:
    """Rounded up to FP16 where that is close, so that the same integers serve in either type."""
    exact = np.where(np.asarray(limits) > 0, np.asarray(limits, np.float32) / LEVELS, 1).astype(np.float32)
    with np.errstate(over="ignore"):
        near = exact.astype(FP16)
    near = np.where(near < exact, np.nextafter(near, FP16.type(np.inf)), near).astype(np.float32)
    return np.where(near <= 1.1 * exact, near, exact)


def insert(model: Model, plan: Plan) -> None:
    """Comes after narrowing: each pair of nodes takes the type of the tensor that it stands on."""
    made: dict[tuple[Tensor, Graph], Tensor] = {}
    for node in [node for node in graph.all_nodes(model.graph) if node.name in plan.quantized]:
        form, edit = plan.quantized[node.name], Builder.at(model, node)
        source = node.inputs[form.port]
        assert source.dtype is not None
        if (source, node.owner) not in made:
            made[source, node.owner] = _pair(edit, source, _scale(scales_for(form.limit), source.dtype))
        node.inputs[form.port] = made[source, node.owner]
        if form.weights is not None:
            node.inputs[1] = _weights(edit, form, source.dtype, plan.integer_weights)


def _scale(scales: Array, dtype: DType) -> Array:
    """TensorRT refuses a scale of zero."""
    return np.asarray(np.maximum(scales.astype(dtype), np.finfo(dtype).smallest_subnormal))


def _weights(edit: Builder, form: Quantized, dtype: DType, as_integers: bool) -> Variable:
    assert form.weights is not None and form.scales is not None
    scale = _scale(form.scales, dtype)
    if as_integers:
        return _dequantized(edit, edit.const(form.weights), _parameters(edit, scale), form.axis)
    along = [-1 if axis == form.axis else 1 for axis in range(form.weights.ndim)]
    return _pair(edit, edit.const(form.weights * scale.reshape(along), dtype), scale, form.axis)


def _parameters(edit: Builder, scale: Array) -> tuple[Constant, Constant]:
    return edit.const(scale), edit.const(np.zeros(scale.shape, np.int8))


def _pair(edit: Builder, source: Tensor, scale: Array, axis: int | None = None) -> Variable:
    parameters = _parameters(edit, scale)
    integers = edit.op("QuantizeLinear", source, *parameters, axis=axis)
    integers.dtype, integers.shape = np.dtype(np.int8), source.shape
    return _dequantized(edit, integers, parameters, axis)


def _dequantized(
    edit: Builder, integers: Tensor, parameters: tuple[Constant, Constant], axis: int | None
) -> Variable:
    result = edit.op("DequantizeLinear", integers, *parameters, axis=axis)
    result.dtype, result.shape = parameters[0].dtype, integers.shape
    return result
