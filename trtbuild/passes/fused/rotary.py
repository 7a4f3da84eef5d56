from trtbuild.graph import Tensor
from trtbuild.passes.fused.call import Call, NotExpandableError, Results


def split_heads(call: Call, x: Tensor, heads: int) -> Tensor:
    """[batch, tokens, heads * size] to [batch, heads, tokens, size]."""
    return call.op("Transpose", call.op("Reshape", x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])


def join_heads(call: Call, x: Tensor) -> Tensor:
    return call.op("Reshape", call.op("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, -1])


def rotate(
    call: Call, x: Tensor, positions: Tensor, caches: tuple[Tensor, Tensor], width: int, interleaved: bool
) -> Tensor:
    """Rotate the first `width` entries of each head of `x`, by the angles at `positions` [batch, tokens]."""
    half = width // 2
    cos, sin = (
        call.unsqueeze(call.op("Gather", call.part(cache, 0, half, 1), positions), 1) for cache in caches
    )
    if interleaved:
        a, b = call.part(x, 0, width, 3, step=2), call.part(x, 1, width, 3, step=2)
    else:
        a, b = call.part(x, 0, half, 3), call.part(x, half, width, 3)
    pair = [
        call.op("Sub", call.op("Mul", a, cos), call.op("Mul", b, sin)),
        call.op("Add", call.op("Mul", b, cos), call.op("Mul", a, sin)),
    ]
    if interleaved:
        woven = call.op("Concat", *(call.unsqueeze(each, 4) for each in pair), axis=4)
        pair = [call.op("Reshape", woven, [0, 0, 0, width])]
    return call.op("Concat", *pair, call.part(x, width, None, 3), axis=3)


def cache_width(call: Call, cache: Tensor) -> int:
    if not (half := call.size(cache, 1)):
        raise NotExpandableError("the width of its rotary cache is unknown")
    return 2 * half


def rotary_embedding(call: Call) -> Results:
    call.know_attributes("interleaved", "num_heads", "rotary_embedding_dim", "scale")
    if call.attr("scale", 1.0) != 1:
        call.refuse(attrs=["scale"])
    x, positions, packed = call[0], call[1], call.rank(call[0]) == 3
    partial = call.attr("rotary_embedding_dim", 0)
    width = partial or cache_width(call, call[2])
    if packed:
        layout = [0, 0, call.attr("num_heads"), -1] if partial else [0, 0, -1, width]
        x = call.op("Transpose", call.op("Reshape", x, layout), perm=[0, 2, 1, 3])
    if call.rank(positions) < 2:  # the first token's position
        steps = call.op("Range", 0, call.dims(x, 2), 1)
        positions = call.unsqueeze(call.op("Add", steps, positions), 0)
    x = rotate(call, x, positions, (call[2], call[3]), width, bool(call.attr("interleaved", 0)))
    return [join_heads(call, x) if packed else x]
