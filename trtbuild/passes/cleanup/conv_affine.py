import numpy as np

from trtbuild.graph import Array, Constant, Node, Tensor, absorb
from trtbuild.passes.cleanup.weights import is_rewritable
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import release

Affine = tuple[Array, Array]  # one factor and one addend for each output channel


def fold_into_conv(context: Context) -> None:
    """Fold a BatchNormalization, or a constant that is added to or multiplied with each channel, into the
    weights and the bias of the Conv or ConvTranspose before it. Quantized weights stay as they are."""
    for conv in context.nodes("Conv", "ConvTranspose"):
        weight, bias = conv.input(1), conv.input(2)
        if isinstance(weight, Constant) and (bias is None or isinstance(bias, Constant)):
            while (follower := context.sole_consumer(conv.outputs[0])) and _fold(context, conv, follower):
                pass


def _fold(context: Context, conv: Node, follower: Node) -> bool:
    weight, bias = conv.inputs[1], conv.input(2)
    assert isinstance(weight, Constant)
    if follower.owner is not conv.owner or len(weight.shape) < 3 or weight.dtype.kind != "f":
        return False
    groups = conv.attrs.get("group", 1)
    channels = weight.shape[0] if conv.op == "Conv" else weight.shape[1] * groups
    with np.errstate(all="ignore"):
        if (affine := _affine(follower, conv.outputs[0], channels, len(weight.shape))) is None:
            return False
        factor, addend = affine
        scales = bool((factor != 1).any())
        # In 16 bits, the rounding of new weights would show in the result.
        if scales and (weight.dtype.itemsize < 4 or not is_rewritable(weight)):
            return False
        new_bias = (addend + factor * (bias.values if isinstance(bias, Constant) else 0)).astype(weight.dtype)
        new_weight = _scaled(conv, weight.values, factor) if scales else None
    if not all(np.isfinite(values).all() for values in (new_bias, new_weight) if values is not None):
        return False
    edit = context.edit(conv)
    if new_weight is not None:
        conv.inputs[1] = edit.const(new_weight)
    if len(conv.inputs) > 2:
        conv.inputs.pop()
    conv.inputs.append(edit.const(new_bias))
    inputs = list(follower.inputs)
    absorb(follower, conv.outputs[0])
    release(context, inputs)
    context.changed([conv, follower], "the convolution's weights and bias can do its work")
    return True


def _scaled(conv: Node, weight: Array, factor: Array) -> Array:
    spatial = (1,) * (weight.ndim - 2)
    factor = factor.astype(weight.dtype)
    if conv.op == "Conv":
        return np.asarray(weight * factor.reshape(-1, 1, *spatial))
    groups = conv.attrs.get("group", 1)
    grouped = weight.reshape(groups, -1, *weight.shape[1:])
    return np.asarray(grouped * factor.reshape(groups, 1, -1, *spatial)).reshape(weight.shape)


def _affine(node: Node, x: Tensor, channels: int, rank: int) -> Affine | None:
    if node.is_op("BatchNormalization"):
        return _normalization(node, x, channels)
    if not node.is_op("Add", "Sub", "Mul", "Div"):
        return None
    first = node.inputs[0] is x
    other = node.inputs[1 if first else 0]
    if not isinstance(other, Constant) or len(other.shape) > rank or (node.op == "Div" and not first):
        return None
    shape = (1,) * (rank - len(other.shape)) + other.shape
    if other.size != shape[1] or shape[1] not in (1, channels):
        return None
    values = np.broadcast_to(other.values.reshape(-1).astype(np.float64), channels)
    ones, zeros = np.ones(channels), np.zeros(channels)
    if node.op == "Sub":
        return (ones, -values) if first else (-ones, values)
    return (ones, values) if node.op == "Add" else (values if node.op == "Mul" else 1 / values, zeros)


def _normalization(node: Node, x: Tensor, channels: int) -> Affine | None:
    training = node.attrs.get("training_mode") or any(output.name for output in node.outputs[1:])
    parameters = [p for p in node.inputs[1:] if isinstance(p, Constant) and p.shape == (channels,)]
    if training or node.inputs[0] is not x or len(parameters) != 4:
        return None
    scale, shift, mean, variance = (p.values.astype(np.float64) for p in parameters)
    factor = scale / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
    return factor, shift - mean * factor
