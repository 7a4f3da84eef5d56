"""How Q/DQ nodes are written: symmetric, per channel or block for weights, and none on a bias."""

import numpy as np

from trtbuild import graph
from trtbuild.graph import Array, Builder, Constant, DType, Model, Node, Tensor, Variable
from trtbuild.precision.placement import bias_of
from trtbuild.precision.plan import Activation, Plan, Weights


def insert(model: Model, plan: Plan) -> None:
    """Comes after narrowing: each pair of nodes takes the type of the tensor that it stands on."""
    made: dict[tuple[Tensor, Activation, object], Tensor] = {}
    for node in [node for node in graph.all_nodes(model.graph) if node.name in plan.quantized]:
        form, edit, dtype = plan.quantized[node.name], Builder.at(model, node), node.inputs[0].dtype
        assert dtype is not None
        for port, activation in form.inputs.items():
            key = (node.inputs[port], activation, node.owner if plan.shares_pairs else node)
            if key not in made:
                made[key] = _activation(edit, node.inputs[port], activation, dtype)
            node.inputs[port] = made[key]
        if form.weights:
            _shift_bias(edit, node, form.weights.bias_shift)
            node.inputs[1] = _weights(edit, form.weights, dtype, plan.integer_weights)


def _activation(edit: Builder, source: Tensor, form: Activation, dtype: DType) -> Variable:
    if form.smoothing is not None:
        shape, source = source.shape, edit.op("Mul", source, edit.const(form.smoothing, dtype))
        source.dtype, source.shape = dtype, shape
    return _pair(edit, source, _scale(form.format.scales_for(form.limit), dtype), form.format.dtype)


def _shift_bias(edit: Builder, layer: Node, shift: Array | None) -> None:
    if shift is not None and (found := bias_of(layer)):
        holder, port = found
        bias = holder.inputs[port]
        assert isinstance(bias, Constant)
        holder.inputs[port] = edit.const(
            bias.values.astype(np.float32) + shift.reshape(bias.shape), bias.dtype
        )


def _scale(scales: Array, dtype: DType) -> Array:
    """TensorRT refuses a scale of zero."""
    return np.asarray(np.maximum(scales.astype(dtype), np.finfo(dtype).smallest_subnormal))


def _weights(edit: Builder, form: Weights, dtype: DType, as_integers: bool) -> Variable:
    scale = _scale(form.scales, dtype)
    if form.block:
        return _dequantized(edit, edit.const(form.steps), [edit.const(scale)], form.axis, form.block)
    if as_integers:
        return _dequantized(
            edit, edit.const(form.steps), _parameters(edit, scale, form.format.dtype), form.axis
        )
    along = [-1 if axis == form.axis else 1 for axis in range(form.steps.ndim)]
    return _pair(
        edit, edit.const(form.steps * scale.reshape(along), dtype), scale, form.format.dtype, form.axis
    )


def _parameters(edit: Builder, scale: Array, stored: DType) -> list[Constant]:
    return [edit.const(scale), edit.const(np.zeros(scale.shape, stored))]


def _pair(edit: Builder, source: Tensor, scale: Array, stored: DType, axis: int | None = None) -> Variable:
    parameters = _parameters(edit, scale, stored)
    steps = edit.op("QuantizeLinear", source, *parameters, axis=axis)
    steps.dtype, steps.shape = stored, source.shape
    return _dequantized(edit, steps, parameters, axis)


def _dequantized(
    edit: Builder, steps: Tensor, parameters: list[Constant], axis: int | None, block: int | None = None
) -> Variable:
    result = edit.op("DequantizeLinear", steps, *parameters, axis=axis, block_size=block)
    result.dtype, result.shape = parameters[0].dtype, steps.shape
    return result
