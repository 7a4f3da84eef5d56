"""What each of TensorRT's layers computes, by its reference manual, in numpy or through one ONNX node.

Each function takes the real layer and its inputs (None for one that is not set). 16-bit floats are held
in float32.
"""

import numpy as np
import onnx
from onnx import helper

from tests.support.models import run

TYPES = {"INT8": np.int8, "UINT8": np.uint8, "INT32": np.int32, "INT64": np.int64, "BOOL": np.bool_}
_UNARY = {"RECIP": "reciprocal", "NEG": "negative", "NOT": "logical_not", "ROUND": "rint"}
_BINARY = {"SUM": "add", "PROD": "multiply", "MAX": "maximum", "MIN": "minimum", "SUB": "subtract"}
_BINARY |= {"POW": "power", "FLOOR_DIV": "floor_divide", "DIV": "divide"}
_BINARY |= {name: f"logical_{name.lower()}" for name in ("AND", "OR", "XOR")}
_ACTIVATIONS = {
    "RELU": lambda x, a, b: np.maximum(x, 0),
    "SIGMOID": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "TANH": lambda x, a, b: np.tanh(x),
    "LEAKY_RELU": lambda x, a, b: np.where(x < 0, a * x, x),
    "ELU": lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    "SELU": lambda x, a, b: b * np.where(x < 0, a * np.expm1(x), x),
    "SOFTSIGN": lambda x, a, b: x / (1 + abs(x)),
    "SOFTPLUS": lambda x, a, b: a * np.logaddexp(0, b * x),
    "CLIP": lambda x, a, b: np.maximum(a, np.minimum(b, x)),
    "HARD_SIGMOID": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "SCALED_TANH": lambda x, a, b: a * np.tanh(b * x),
    "THRESHOLDED_RELU": lambda x, a, b: np.where(x > a, x, 0),
    "GELU_ERF": lambda x, a, b: _node("Gelu", x),
    "GELU_TANH": lambda x, a, b: _node("Gelu", x, approximate="tanh"),
}


def _node(op, *operands, **attrs):
    names = ["" if value is None else f"x{index}" for index, value in enumerate(operands)]
    given = [
        onnx.numpy_helper.from_array(np.asarray(v), n) for n, v in zip(names, operands, strict=True) if n
    ]
    nodes = [helper.make_node(op, names, ["y"], **attrs)]
    body = helper.make_graph(nodes, "g", [], [onnx.ValueInfoProto(name="y")], given)
    return run(helper.make_model(body, opset_imports=[helper.make_opsetid("", 23)], ir_version=10), {})[0]


def _axes(mask):
    return tuple(axis for axis in range(8) if mask >> axis & 1)


def _weights(held):
    if not isinstance(held, np.ndarray):
        raise NotImplementedError(f"the bindings do not show weights of type {held.dtype}")
    return held.astype(np.float32) if held.dtype.kind == "f" else held.copy()


def constant(layer):
    return (
        _weights(layer.weights).reshape(tuple(layer.shape)) if 0 not in layer.shape else np.zeros(layer.shape)
    )


def identity(layer, x):
    return x


cast = conditional_input = identity


def activation(layer, x, kind):
    return _ACTIVATIONS[kind](x, layer.alpha, layer.beta)


def unary(layer, x):
    name = layer.op.name
    if name == "ERF":
        return _node("Erf", x)
    inverse = name[0] == "A" and name != "ABS"
    return getattr(np, "arc" + name[1:].lower() if inverse else _UNARY.get(name, name.lower()))(x)


def elementwise(layer, a, b):
    if layer.op.name == "DIV" and a.dtype.kind == "i":
        return (a - np.fmod(a, b)) // b
    return getattr(np, _BINARY.get(layer.op.name, layer.op.name.lower()))(a, b)


def select(layer, condition, a, b):
    return np.where(condition, a, b)


def parametric_relu(layer, x, slope):
    return np.where(x < 0, slope * x, x)


def shape(layer, x):
    return np.array(x.shape)


def shuffle(layer, x, sizes=None):
    x = x.transpose([layer.first_transpose[axis] for axis in range(x.ndim)])
    if sizes is None:
        sizes = x.shape if layer.reshape_dims is None else tuple(layer.reshape_dims)
    x = x.reshape([x.shape[i] if n == 0 and layer.zero_is_placeholder else n for i, n in enumerate(sizes)])
    return x.transpose([layer.second_transpose[axis] for axis in range(x.ndim)])


def squeeze(layer, x, axes=None):
    return x.squeeze(None if axes is None else tuple(axes))


def unsqueeze(layer, x, axes):
    return np.expand_dims(x, tuple(axes))


def concatenation(layer, *parts):
    return np.concatenate(parts, layer.axis)


def slice_(layer, x, start=None, size=None, stride=None, fill=None, axes=None):
    start = layer.start if start is None else start
    size = layer.shape if size is None else size
    stride = layer.stride if stride is None else stride
    if axes is None:
        axes = layer.axes or range(x.ndim)
    for axis, first, count, step in zip(axes, start, size, stride, strict=True):
        at, length = first + step * np.arange(count), x.shape[axis]
        if layer.mode.name == "FILL":
            edge = [1 if index == axis else n for index, n in enumerate(x.shape)]
            x = np.concatenate([x, np.full(edge, 0 if fill is None else fill.item(), x.dtype)], axis)
            at = np.where((at < 0) | (at >= length), length, at)
        elif layer.mode.name == "REFLECT":
            at = length - 1 - abs(at % max(2 * length - 2, 1) - length + 1)
        elif layer.mode.name != "STRICT_BOUNDS":
            at = at % length if layer.mode.name == "WRAP" else at.clip(0, length - 1)
        x = x.take(at, axis)
    return x


def gather(layer, x, indices):
    if layer.mode.name == "ND":
        return _node("GatherND", x, indices.astype(np.int64), batch_dims=layer.num_elementwise_dims)
    if layer.mode.name == "ELEMENT":
        return _node("GatherElements", x, indices, axis=layer.axis)
    return x.take(indices, layer.axis)


def scatter(layer, x, indices, updates):
    if layer.mode.name == "ND":
        return _node("ScatterND", x, indices.astype(np.int64), updates)
    return _node("ScatterElements", x, indices, updates, axis=layer.axis)


def one_hot(layer, indices, values, depth):
    hot = _node("OneHot", indices.astype(np.int64), np.int64(depth), np.int64([0, 1]), axis=layer.axis)
    return values[hot]


def reverse_sequence(layer, x, lengths):
    axes = {"batch_axis": layer.batch_axis, "time_axis": layer.sequence_axis}
    return _node("ReverseSequence", x, lengths.astype(np.int64), **axes)


def fill(layer, sizes=None, alpha=None, beta=None):
    if layer.operation.name != "LINSPACE":
        raise NotImplementedError("random values")
    sizes = tuple(layer.shape if sizes is None else sizes)
    steps = np.reshape(layer.beta if beta is None else beta, -1)
    return (layer.alpha if alpha is None else alpha) + np.tensordot(steps, np.indices(sizes), 1)


def reduce(layer, x):
    if x.size == 0 and layer.op.name in ("MAX", "MIN"):
        raise NotImplementedError("the extreme of nothing")
    function = getattr(np, "mean" if layer.op.name == "AVG" else layer.op.name.lower())
    return function(x, _axes(layer.axes), keepdims=layer.keep_dims)


def cumulative(layer, x, axis):
    return _node("CumSum", x, axis, exclusive=int(layer.exclusive), reverse=int(layer.reverse))


def topk(layer, x, k=None):
    (axis,) = _axes(layer.axes)
    order = np.argsort((~x if x.dtype.kind == "i" else -x) if layer.op.name == "MAX" else x, axis, "stable")
    order = order.take(np.arange(layer.k if k is None else k), axis)
    return np.take_along_axis(x, order, axis), order


def softmax(layer, x):
    return _node("Softmax", x, axis=_axes(layer.axes)[0])


def matrix_multiply(layer, a, b):
    a, b = (x.swapaxes(-1, -2) if op.name == "TRANSPOSE" else x for x, op in ((a, layer.op0), (b, layer.op1)))
    return a @ b


def einsum(layer, *operands):
    return np.einsum(layer.equation, *operands)


def scale(layer, x):
    spread = (-1, *[1] * (x.ndim - 1 - layer.channel_axis))
    return x * _weights(layer.scale).reshape(spread) + _weights(layer.shift).reshape(spread)


def normalization(layer, x, gain, bias):
    groups = layer.num_groups
    grouped, axes = (x, _axes(layer.axes)) if groups == 1 else (x.reshape(len(x), groups, -1), 2)
    centred = grouped - grouped.mean(axes, keepdims=True)
    normal = (centred / np.sqrt(grouped.var(axes, keepdims=True) + layer.epsilon)).reshape(x.shape)
    if groups > 1 and not layer.is_v2:
        gain, bias = (each.repeat(x.shape[1] // groups, 1) for each in (gain, bias))
    return normal * gain + bias


def lrn(layer, x):
    return _node("LRN", x, size=layer.window_size, alpha=layer.alpha, beta=layer.beta, bias=layer.k)


def _pads(layer, lengths, kernel, dilations, transposed=False):
    if not layer.padding_mode.name.startswith("SAME"):
        return [*layer.pre_padding, *layer.post_padding]
    stride, reach = np.array(layer.stride_nd), (np.array(kernel) - 1) * dilations + 1
    total = np.maximum(reach - stride + (0 if transposed else -np.array(lengths) % stride), 0)
    before = total // 2 if layer.padding_mode.name == "SAME_UPPER" else total - total // 2
    return np.concatenate([before, total - before]).tolist()


def _convolve(op, layer, x, leading, kernel, bias):
    size, dilations = list(layer.kernel_size_nd), list(layer.dilation_nd)
    kernel = (_weights(layer.kernel) if kernel is None else kernel).reshape(leading, -1, *size)
    if bias is None and layer.bias is not None and layer.bias.size:
        bias = _weights(layer.bias)
    pads = _pads(layer, x.shape[2:], size, dilations, op == "ConvTranspose")
    settings = {"strides": list(layer.stride_nd), "dilations": dilations, "group": layer.num_groups}
    return _node(op, x, kernel, None if bias is None else bias.reshape(-1), pads=pads, **settings)


def convolution(layer, x, kernel=None, bias=None):
    return _convolve("Conv", layer, x, layer.num_output_maps, kernel, bias)


def deconvolution(layer, x, kernel=None, bias=None):
    return _convolve("ConvTranspose", layer, x, x.shape[1], kernel, bias)


def pooling(layer, x, kind):
    size = list(layer.window_size_nd)
    settings = {"kernel_shape": size, "strides": list(layer.stride_nd)}
    settings["pads"] = _pads(layer, x.shape[-len(size) :], size, 1)
    settings["ceil_mode"] = int(layer.padding_mode.name == "EXPLICIT_ROUND_UP")
    if kind == "MAX":
        return _node("MaxPool", x, **settings)
    return _node(
        "AveragePool", x, count_include_pad=int(not layer.average_count_excludes_padding), **settings
    )


def resize(layer, x, sizes=None):
    if sizes is None:
        sizes = (
            np.floor(np.float32(layer.scales) * np.float32(x.shape)) if layer.scales else list(layer.shape)
        )
    transform = layer.coordinate_transformation.name.lower()
    rounding = {"HALF_UP": "round_prefer_ceil", "HALF_DOWN": "round_prefer_floor"}
    settings = {
        "mode": layer.resize_mode.name.lower(),
        "coordinate_transformation_mode": "pytorch_" * (layer.selector_for_single_pixel.name == "UPPER")
        + transform,
        "nearest_mode": rounding.get(layer.nearest_rounding.name, layer.nearest_rounding.name.lower()),
        "cubic_coeff_a": layer.cubic_coeff,
        "exclude_outside": int(layer.exclude_outside),
    }
    return _node("Resize", x, None, None, np.int64(sizes), **settings)


def grid_sample(layer, x, grid):
    padding = {"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}[layer.sample_mode.name]
    settings = {"mode": layer.interpolation_mode.name.lower(), "align_corners": int(layer.align_corners)}
    return _node("GridSample", x, grid, padding_mode=padding, **settings)


def _steps(layer, x, step):
    if step.size == 1:
        return step.reshape(())
    if step.ndim == 1:
        return step.reshape(-1, *[1] * (x.ndim - 1 - layer.axis))
    for axis, count in enumerate(step.shape):
        step = step.repeat(x.shape[axis] // count, axis)
    return step


def quantize(layer, x, step, zero=None):
    if layer.to_type.name != "INT8":
        raise NotImplementedError(layer.to_type.name)
    return np.rint(x / _steps(layer, x, step)).clip(-128, 127)


def dequantize(layer, x, step, zero=None):
    return x * _steps(layer, x, step)


def rotary_embedding(layer, x, cos, sin, positions=None):
    settings = {"interleaved": int(layer.interleaved), "rotary_embedding_dim": layer.rotary_embedding_dim}
    return _node("RotaryEmbedding", x, cos, sin, positions, **settings)


def kv_cache_update(layer, cache, update, starts, lengths=None):
    cache = cache.copy()
    for row, start in enumerate(starts):
        cache[row, :, start : start + update.shape[2]] = update[row]
    return cache


def attention(settings, query, key, value, mask=None):
    key, value = (each.repeat(query.shape[1] // each.shape[1], 1) for each in (key, value))
    scores = query @ key.swapaxes(-1, -2)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if settings.causal_kind.name != "NONE":
        rows, columns = scores.shape[-2:]
        offset = columns - rows if settings.causal_kind.name == "LOWER_RIGHT" else 0
        scores = np.where(np.tri(rows, columns, offset, bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ value
