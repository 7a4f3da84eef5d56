"""Attention operators, with the masking of ONNX Runtime's CPU kernels."""

import itertools

import numpy as np

from trtbuild.graph import Constant, Tensor
from trtbuild.passes.fused.call import Call, NotExpandableError, Results
from trtbuild.passes.fused.rotary import cache_width, join_heads, rotate, split_heads

_COMMON = ("num_heads", "scale", "mask_filter_value", "unidirectional")
_LOWEST = {2: -65504.0, 4: float(np.finfo(np.float32).min)}


def attention(call: Call) -> Results:
    call.know_attributes(*_COMMON, "qkv_hidden_sizes", "rotary_embedding_dim")
    call.refuse(inputs=[6])
    weight, heads = call[1], call.attr("num_heads")
    sizes = call.attr("qkv_hidden_sizes", []) or [(call.size(weight, 1) or 0) // 3] * 3
    if not all(sizes):
        raise NotExpandableError("the shape of its weights is unknown")
    packed = call.plus(call.op("MatMul", call[0], weight), call.optional(2))
    query, key, value = (split_heads(call, part, heads) for part in _cut(call, packed, sizes, 2))
    if (past := call.optional(4)) is not None:
        key, value = (
            call.op("Concat", call.op("Gather", past, i), x, axis=2) for i, x in enumerate((key, value))
        )
    scores = _scores(call, query, key, sizes[0] // heads)
    result = _attend(call, _masked(call, scores, call.optional(3), call.optional(5)), value)
    present = (
        call.op("Concat", call.unsqueeze(key, 0), call.unsqueeze(value, 0), axis=0) if call.wants(1) else None
    )
    return [result, present]


def multi_head_attention(call: Call) -> Results:
    call.know_attributes(*_COMMON)
    call.refuse(inputs=[8, 9], outputs=[3])
    query, key, value = _projections(call, call.attr("num_heads"))
    if call.optional(6) and (call.optional(1) is None or call.rank(call[1]) != 4):
        key, value = call.op("Concat", call[6], key, axis=2), call.op("Concat", call[7], value, axis=2)
    scores = _scores(call, query, key, None)
    return [_attend(call, _masked(call, scores, call.optional(4), call.optional(5)), value), key, value]


def _projections(call: Call, heads: int) -> list[Tensor]:
    """Query, key and value as [batch, heads, tokens, size], from any of the operator's layouts."""
    key, bias = call.optional(1), call.optional(3)
    if key is None:  # [batch, tokens, heads, 3, size]
        parts = [call.op("Gather", call[0], index, axis=3) for index in range(3)]
    elif call.optional(2) is None:  # [batch, tokens, heads, 2, size]
        parts = [call[0], *(call.op("Gather", key, index, axis=3) for index in range(2))]
    else:
        parts = [call[0], key, call[2]]
    flat = [call.op("Reshape", part, [0, 0, -1]) for part in parts]
    projected = key is not None and call.rank(key) == 4  # cached by cross attention, with the bias in it
    if bias is not None:
        width = call.dims(flat[0], [2])
        edges: list[int | Tensor | None] = [0, width, call.op("Mul", width, 2), None]
        flat = [
            call.op("Add", x, call.part(bias, edges[i] or 0, edges[i + 1], 0)) for i, x in enumerate(flat)
        ]
    split = [split_heads(call, x, heads) for x in flat]
    return [split[0], *parts[1:]] if projected else split


def _cut(call: Call, x: Tensor, sizes: list[int], axis: int) -> list[Tensor]:
    edges = np.cumsum([0, *sizes]).tolist()
    return [call.part(x, start, end, axis) for start, end in itertools.pairwise(edges)]


def _scores(call: Call, query: Tensor, key: Tensor, head_size: int | None) -> Tensor:
    if scale := call.attr("scale", 0.0) or (head_size and head_size**-0.5):
        query = call.times(query, scale)
    else:
        size = call.op("Sqrt", call.cast(call.dims(query, 3), np.float32))
        query = call.op("Div", query, call.cast(size, call.dtype))
    return call.op("MatMul", query, call.op("Transpose", key, perm=[0, 1, 3, 2]))


def _attend(call: Call, scores: Tensor, value: Tensor) -> Tensor:
    return join_heads(call, call.op("MatMul", call.op("Softmax", scores, axis=3), value))


def _lowest(call: Call) -> Constant:
    return call.number(_LOWEST[min(call.dtype.itemsize, 4)])


def _masked(call: Call, scores: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor:
    keys = call.op("Range", 0, call.dims(scores, 3), 1)
    scores = call.plus(scores, bias)
    if mask is not None:
        penalty = call.number(max(call.attr("mask_filter_value", -10000.0), float(_lowest(call).values)))
        scores = call.op("Add", scores, call.op("Where", _visible(call, mask, keys), call.number(0), penalty))
    if call.attr("unidirectional", 0):
        total = call.dims(scores, 3)
        past = 0 if _has_no_past(call) else call.op("Sub", total, call.dims(scores, 2))
        rows = call.op("Add", call.op("Range", 0, call.dims(scores, 2), 1), past)
        scores = call.op("Where", call.op("Greater", keys, call.unsqueeze(rows, 1)), _lowest(call), scores)
    return scores


def _has_no_past(call: Call) -> bool:
    return call.optional(4 if call.fused.op == "Attention" else 6) is None


def _visible(call: Call, mask: Tensor, keys: Tensor) -> Tensor:
    """Which keys may be attended to, in a shape that broadcasts to the scores'."""
    if (rank := call.rank(mask)) in (2, 3):
        return call.unsqueeze(call.op("Greater", mask, np.int32(0)), *range(1, 5 - rank))
    if rank != 1:
        raise NotExpandableError(f"there is no rule for a mask of rank {rank}")
    # Each sample's end, then perhaps each sample's start; zeros stand in for starts that are not given.
    batch = call.dims(call[0], [0])
    edges = call.op("Concat", call.cast(mask, np.int64), call.op("Expand", [0], batch), axis=0)
    twice = call.op("Mul", batch, 2)
    ends = call.unsqueeze(call.part(edges, 0, batch, 0), 1, 2, 3)
    starts = call.unsqueeze(call.part(edges, batch, twice, 0), 1, 2, 3)
    has_starts = call.cast(call.op("Equal", call.op("Shape", mask), twice), np.int64)
    before = call.op("Less", keys, call.op("Mul", starts, has_starts))
    return call.op("And", call.op("Less", keys, ends), call.op("Not", before))


def group_query_attention(call: Call) -> Results:
    """With a cache that grows by the new tokens, as opposed to one buffer of the longest length."""
    known = (
        "num_heads",
        "kv_num_heads",
        "scale",
        "softcap",
        "local_window_size",
        "do_rotary",
        "rotary_interleaved",
    )
    call.know_attributes(*known, *(["smooth_softmax"] if call.attr("smooth_softmax", 0) < 0 else []))
    call.refuse(inputs=range(10, len(call.fused.inputs)), outputs=[3])
    heads, shared = call.attr("num_heads"), call.attr("kv_num_heads")
    if call.optional(1) is None:
        query, key, value = _cut(
            call, split_heads(call, call[0], heads + 2 * shared), [heads, shared, shared], 1
        )
    else:
        query, key, value = (
            split_heads(call, call[i], count) for i, count in enumerate((heads, shared, shared))
        )
    tokens = call.dims(query, 2)
    lengths = call.op("Add", call.op("Reshape", call.cast(call[5], np.int64), [-1, 1]), 1)
    cached = call.op("Sub", lengths, tokens)  # negative for a first prompt that is padded
    cached = call.op("Where", call.op("Less", cached, 0), 0, cached)
    positions = call.op("Add", call.op("Range", 0, tokens, 1), cached)
    if call.attr("do_rotary", 0):
        angles = (call.optional(9) or positions, (call[7], call[8]), cache_width(call, call[7]))
        query, key = (
            rotate(call, x, *angles, bool(call.attr("rotary_interleaved", 0))) for x in (query, key)
        )
    if call.optional(3):
        call.context.warn(
            "GroupQueryAttention now returns a cache that is longer than its past by the new tokens. "
            "Feed it a past of the true length, not one buffer of the longest."
        )
        key, value = _appended(call, call[3], key, cached), _appended(call, call[4], value, cached)
    group = [head * shared // heads for head in range(heads)]
    scores = _scores(call, query, call.op("Gather", key, group, axis=1), None)
    if cap := call.attr("softcap", 0.0):
        scores = call.times(call.op("Tanh", call.times(scores, 1 / cap)), cap)
    keys, rows = call.op("Range", 0, call.dims(key, 2), 1), call.unsqueeze(positions, 1, 3)
    hidden = call.op(
        "Or",
        call.op("Greater", keys, rows),
        call.op("Greater", call.op("Add", keys, 1), call.unsqueeze(lengths, 2, 3)),
    )
    if (window := call.attr("local_window_size", -1)) > 0:
        hidden = call.op("Or", hidden, call.op("Greater", call.op("Sub", rows, keys), window - 1))
    scores = call.op("Where", hidden, _lowest(call), scores)
    return [_attend(call, scores, call.op("Gather", value, group, axis=1)), key, value]


def _appended(call: Call, past: Tensor, new: Tensor, cached: Tensor) -> Tensor:
    """Each sample's first `cached` entries of `past`, then `new`, then zeros."""
    held, tokens = call.dims(past, 2), call.dims(new, 2)
    joined = call.op("Concat", past, new, axis=2)
    slots = call.op("Range", 0, call.op("Add", held, tokens), 1)
    offset = call.op("Sub", slots, cached)
    filled = call.op("Less", offset, tokens)
    source = call.op("Where", call.op("Less", offset, 0), slots, call.op("Add", offset, held))
    source = call.unsqueeze(call.op("Where", filled, source, 0), 1, 3)
    moved = call.op("GatherElements", joined, call.op("Expand", source, call.op("Shape", joined)), axis=2)
    return call.op("Where", call.unsqueeze(filled, 1, 3), moved, call.number(0))
