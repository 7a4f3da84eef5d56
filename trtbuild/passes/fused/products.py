from trtbuild.graph import Tensor
from trtbuild.passes.fused.activations import activate, tanh_gelu
from trtbuild.passes.fused.call import Call, Results

_CONV_ATTRIBUTES = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
_GEMM_ATTRIBUTES = ("alpha", "beta", "transA", "transB")


def _copied(call: Call, names: tuple[str, ...]) -> dict[str, object]:
    return {name: call.fused.attrs.get(name) for name in names}


def fused_conv(call: Call) -> Results:
    x = call.op("Conv", call[0], call[1], call.optional(2), **_copied(call, _CONV_ATTRIBUTES))
    return [activate(call, call.plus(x, call.optional(3)), {})]


def nhwc_conv(call: Call) -> Results:
    last = call.rank(call[1]) - 1
    x, weight = (call.op("Transpose", call[i], perm=[0, last, *range(1, last)]) for i in (0, 1))
    x = call.op("Conv", x, weight, call.optional(2), **_copied(call, _CONV_ATTRIBUTES))
    return [call.op("Transpose", x, perm=[0, *range(2, last + 1), 1])]


def fused_gemm(call: Call) -> Results:
    x = call.op("Gemm", call[0], call[1], call.optional(2), **_copied(call, _GEMM_ATTRIBUTES))
    own = [key for key in ("alpha", "beta", "gamma") if f"activation_{key}" in call.fused.attrs]
    return [activate(call, x, {key: call.attr(f"activation_{key}") for key in own})]


def fused_matmul(call: Call) -> Results:
    product = call.op("MatMul", _operand(call, call[0], "A"), _operand(call, call[1], "B"))
    return [call.times(product, call.attr("alpha", 1.0))]


def _operand(call: Call, x: Tensor, side: str) -> Tensor:
    swaps, moves_batch = call.attr(f"trans{side}", 0), call.attr(f"transBatch{side}", 0)
    if not (swaps or moves_batch) or (rank := call.rank(x)) < 2:
        return x
    order = [*range(1, rank - 1), 0, rank - 1] if moves_batch else list(range(rank))
    return call.op("Transpose", x, perm=[*order[:-2], order[-1], order[-2]] if swaps else order)


def gemm_fast_gelu(call: Call) -> Results:
    return [tanh_gelu(call, call.plus(call.op("MatMul", call[0], call[1]), call.optional(2)))]
