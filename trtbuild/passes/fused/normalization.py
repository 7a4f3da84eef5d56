import numpy as np

from trtbuild.graph import Tensor
from trtbuild.passes.fused.call import Call, Results

_STANDARD_FROM = 17


def _normalized(call: Call, x: Tensor, scale: Tensor, shift: Tensor | None, epsilon: float) -> Results:
    """The result, the mean and the reciprocal deviation, computed in 32 bits at least."""
    axis, centres = call.attr("axis", -1), "Simplified" not in call.fused.op
    statistics = "Embed" not in call.fused.op and (call.wants(1) or call.wants(2))
    if centres and call.model.opset >= _STANDARD_FROM and not statistics:
        return [call.op("LayerNormalization", x, scale, shift, axis=axis, epsilon=epsilon), None, None]
    axes = range(axis, 0 if axis < 0 else call.rank(call[0]))
    narrow = call.dtype.itemsize < 4
    x, mean = call.cast(x, np.float32) if narrow else x, None
    if centres:
        mean = call.over_axes("ReduceMean", x, axes)
        x = call.op("Sub", x, mean)
    wide = np.float32 if narrow else call.dtype
    variance = call.over_axes("ReduceMean", call.op("Pow", x, call.const(2, wide)), axes)
    deviation = call.op("Sqrt", call.op("Add", variance, call.const(epsilon, wide)))
    x = call.op("Div", x, deviation)
    x = call.op("Mul", call.cast(x, call.dtype) if narrow else x, scale)
    return [call.plus(x, shift), mean, call.op("Reciprocal", deviation)]


def layer_norm(call: Call) -> Results:
    return _normalized(call, call[0], call[1], call.optional(2), call.attr("epsilon", 1e-5))


def simplified_layer_norm(call: Call) -> Results:
    result, _, reciprocal = _normalized(call, call[0], call[1], None, call.attr("epsilon", 1e-5))
    return [result, reciprocal]


def skip_layer_norm(call: Call) -> Results:
    simplified = "Simplified" in call.fused.op
    if simplified:
        call.refuse(outputs=[1])
    shift, bias = (None, call.optional(3)) if simplified else (call.optional(3), call.optional(4))
    total = call.plus(call.op("Add", call[0], call[1]), bias)
    return [*_normalized(call, total, call[2], shift, call.attr("epsilon", 1e-12)), total]


def embed_layer_norm(call: Call) -> Results:
    ids, mask = call[0], call.optional(7)
    positions = call.optional(8) or call.op("Range", 0, call.dims(ids, 1), 1)
    total = call.op("Add", call.op("Gather", call[2], ids), call.op("Gather", call[3], positions))
    if call.optional(1) and call.optional(4):
        total = call.op("Add", total, call.op("Gather", call[4], call[1]))
    if mask is None:
        lengths = call.op("Expand", np.int32(0), call.dims(ids, [0]))
    else:
        ones = call.cast(call.op("Equal", mask, np.int32(1)), np.int32)
        lengths = call.over_axes("ReduceSum", ones, [1], keepdims=0)
    return [_normalized(call, total, call[5], call[6], call.attr("epsilon", 1e-12))[0], lengths, total]


def group_norm(call: Call) -> Results:
    groups, channels_last = call.attr("groups"), call.attr("channels_last", 1)
    x = call.op("Transpose", call[0], perm=[0, 3, 1, 2]) if channels_last else call[0]
    grouped = call.op("Reshape", x, [0, groups, -1])
    unit, zero = call.number(np.ones(groups)), call.number(np.zeros(groups))
    grouped = call.op("InstanceNormalization", grouped, unit, zero, epsilon=call.attr("epsilon", 1e-5))
    scale, shift = (call.op("Reshape", call.cast(call[i], call.dtype), [-1, 1, 1]) for i in (1, 2))
    x = call.op("Add", call.op("Mul", call.op("Reshape", grouped, call.op("Shape", x)), scale), shift)
    if call.attr("activation"):
        x = call.op("Mul", x, call.op("Sigmoid", x))
    return [call.op("Transpose", x, perm=[0, 2, 3, 1]) if channels_last else x]
