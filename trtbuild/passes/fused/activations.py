import math

from trtbuild.graph import Tensor
from trtbuild.passes.fused.call import Call, NotExpandableError, Results

_PARAMETERS = {
    "Elu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "HardSwish": (), "LeakyRelu": ("alpha",), "Relu": (),
    "Selu": ("alpha", "gamma"), "Sigmoid": (), "Softplus": (), "Softsign": (), "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}  # fmt: skip


def activate(call: Call, x: Tensor, parameters: dict[str, float]) -> Tensor:
    """Apply the activation that a FusedConv or FusedGemm names."""
    name = call.attr("activation", "")
    listed = call.attr("activation_params", [])
    listed = listed if isinstance(listed, list) else []
    if not name:
        return x
    if name == "Clip" and len(listed) == 2:
        return call.op("Clip", x, *map(call.number, listed))
    if name not in _PARAMETERS:
        raise NotExpandableError(f"there is no rule for its activation '{name}'")
    if name == "HardSwish":
        return call.op("Mul", x, call.op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
    given = dict(zip(_PARAMETERS[name], listed, strict=False)) | parameters
    return call.op(name, x, **{key: given.get(key) for key in _PARAMETERS[name]})


def exact_gelu(call: Call, x: Tensor) -> Tensor:
    if call.model.opset >= 20:
        return call.op("Gelu", x)
    gate = call.op("Erf", call.op("Div", x, call.number(math.sqrt(2))))
    return call.times(call.op("Mul", x, call.op("Add", gate, call.number(1))), 0.5)


def tanh_gelu(call: Call, x: Tensor) -> Tensor:
    if call.model.opset >= 20:
        return call.op("Gelu", x, approximate="tanh")
    cubic = call.op("Add", x, call.times(call.op("Pow", x, call.number(3)), 0.044715))
    gate = call.op("Tanh", call.times(cubic, math.sqrt(2 / math.pi)))
    return call.op("Mul", call.times(x, 0.5), call.op("Add", gate, call.number(1)))


def gelu(call: Call) -> Results:
    return [exact_gelu(call, call.plus(call[0], call.optional(1)))]


def fast_gelu(call: Call) -> Results:
    return [tanh_gelu(call, call.plus(call[0], call.optional(1)))]


def quick_gelu(call: Call) -> Results:
    return [call.op("Mul", call[0], call.op("Sigmoid", call.times(call[0], call.attr("alpha", 1.702))))]


def bias_split_gelu(call: Call) -> Results:
    x = call.op("Add", call[0], call[1])
    half = call.op("Div", call.dims(call[1], [0]), 2)
    return [call.op("Mul", call.part(x, 0, half, -1), exact_gelu(call, call.part(x, half, None, -1)))]


def bias_add(call: Call) -> Results:
    return [call.op("Add", call.op("Add", call[0], call[1]), call[2])]
