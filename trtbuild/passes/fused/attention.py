"""Attention operators, with the masking of ONNX Runtime's CPU kernels."""

import itertools

import numpy as np

from trtbuild.passes.fused.rotary import cache_width, columns, join_heads, rotate, split_heads
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, INT32, INT64, Term

_COMMON = ("num_heads", "scale", "mask_filter_value", "unidirectional")
_GROUPED = (
    "num_heads",
    "kv_num_heads",
    "scale",
    "softcap",
    "local_window_size",
    "do_rotary",
    "rotary_interleaved",
)
_LOWEST = {2: -65504.0, 4: float(np.finfo(np.float32).min)}


def attention(site: Site) -> Results:
    site.know_attributes(*_COMMON, "qkv_hidden_sizes", "rotary_embedding_dim")
    site.refuse(inputs=[6])
    heads = site.required("num_heads")
    sizes = site.attrs.get("qkv_hidden_sizes") or [columns(site, 1, "shape of its weights") // 3] * 3
    if not all(sizes):
        raise DeclinedError("the shape of its weights is unknown")
    packed = site.real().op("MatMul", site.input(1)).plus(site.optional(2))
    query, key, value = (split_heads(part, heads) for part in _cut(packed, sizes, 2))
    if site.has(4):
        key, value = (
            site.real(4).op("Gather", i).op("Concat", x, axis=2) for i, x in enumerate((key, value))
        )
    scores = _masked(site, _scores(site, query, key, sizes[0] // heads), mask=3, past=4)
    present = key.unsqueeze(0).op("Concat", value.unsqueeze(0), axis=0) if site.used(1) else None
    return [_attend(scores, value), present]


def multi_head_attention(site: Site) -> Results:
    site.know_attributes(*_COMMON)
    site.refuse(inputs=[8, 9], outputs=[3])
    query, key, value = _projections(site, site.required("num_heads"))
    if site.has(6) and (not site.has(1) or site.rank(1) != 4):
        key, value = site.input(6).op("Concat", key, axis=2), site.input(7).op("Concat", value, axis=2)
    return [_attend(_masked(site, _scores(site, query, key, None), mask=4, past=6), value), key, value]


def _projections(site: Site, heads: int) -> list[Term]:
    """Query, key and value as [batch, heads, tokens, size], from any of the operator's layouts."""
    if not site.has(1):  # [batch, tokens, heads, 3, size]
        parts = [site.real().take(index, 3) for index in range(3)]
    elif not site.has(2):  # [batch, tokens, heads, 2, size]
        parts = [site.real(), *(site.input(1).take(index, 3) for index in range(2))]
    else:
        parts = [site.real(), site.input(1), site.input(2)]
    flat = [part.reshape(0, 0, -1) for part in parts]
    projected = site.has(1) and site.rank(1) == 4  # cached by cross attention, with the bias in it
    if site.has(3):
        width = flat[0].dims([2])
        bias, twice = site.input(3), width * 2
        thirds = (bias.part(0, 0, width), bias.part(0, width, twice), bias.part(0, twice))
        flat = [x + third for x, third in zip(flat, thirds, strict=True)]
    split = [split_heads(x, heads) for x in flat]
    return [split[0], *parts[1:]] if projected else split


def _cut(x: Term, sizes: list[int], axis: int) -> list[Term]:
    return [x.part(axis, *ends) for ends in itertools.pairwise(np.cumsum([0, *sizes]).tolist())]


def _scores(site: Site, query: Term, key: Term, head_size: int | None) -> Term:
    if scale := site.attrs.get("scale") or (head_size and head_size**-0.5):
        query = query * scale
    else:
        query = query / query.dims(3).cast(FLOAT).op("Sqrt").cast(query.dtype)
    return query.op("MatMul", key.transpose(0, 1, 3, 2))


def _attend(scores: Term, value: Term) -> Term:
    return join_heads(scores.op("Softmax", axis=3).op("MatMul", value))


def _lowest(scores: Term) -> float:
    return _LOWEST[min(scores.dtype.itemsize, 4)]


def _masked(site: Site, scores: Term, mask: int, past: int) -> Term:
    """`mask` and `past` are the positions of those inputs."""
    keys = site.arange(scores.dims(3))
    scores = scores.plus(site.optional(5))
    if site.has(mask):
        penalty = max(site.attrs.get("mask_filter_value", -10000.0), _lowest(scores))
        scores = scores + scores.like(0).where(_visible(site, mask, keys), penalty)
    if site.attrs.get("unidirectional"):
        earlier = scores.dims(3) - scores.dims(2) if site.has(past) else 0
        rows = site.arange(scores.dims(2)).op("Add", earlier)
        scores = scores.like(_lowest(scores)).where(keys > rows.unsqueeze(1), scores)
    return scores


def _visible(site: Site, index: int, keys: Term) -> Term:
    """Which keys may be attended to, in a shape that broadcasts to the scores'."""
    mask, rank = site.input(index), site.rank(index)
    if rank in (2, 3):
        return (mask > site.term(0, INT32)).unsqueeze(*range(1, 5 - rank))
    if rank != 1:
        raise DeclinedError(f"there is no rule for a mask of rank {rank}")
    # Each sample's end, then perhaps each sample's start; zeros stand in for starts that are not given.
    batch = site.input().dims([0])
    edges, twice = mask.cast(INT64).op("Concat", site.term([0]).op("Expand", batch), axis=0), batch * 2
    ends, starts = edges.part(0, 0, batch).unsqueeze(1, 2, 3), edges.part(0, batch, twice).unsqueeze(1, 2, 3)
    return (keys < ends) & ~(keys < starts * mask.shape().equals(twice).cast(INT64))


def group_query_attention(site: Site) -> Results:
    """With a cache that grows by the new tokens, as opposed to one buffer of the longest length."""
    site.know_attributes(*_GROUPED, *(["smooth_softmax"] if site.attrs.get("smooth_softmax", 0) < 0 else []))
    site.refuse(inputs=range(10, len(site.node.inputs)), outputs=[3])
    heads, shared = site.required("num_heads"), site.required("kv_num_heads")
    if site.has(1):
        query, key, value = (split_heads(site.real(i), n) for i, n in enumerate((heads, shared, shared)))
    else:
        query, key, value = _cut(split_heads(site.real(), heads + 2 * shared), [heads, shared, shared], 1)
    tokens, lengths = query.dims(2), site.input(5).cast(INT64).reshape(-1, 1) + 1
    cached = lengths - tokens  # negative for a first prompt that is padded
    cached = site.term(0).where(cached < 0, cached)
    positions = site.arange(tokens) + cached
    if site.attrs.get("do_rotary"):
        turns, caches = site.input(9) if site.has(9) else positions, (site.input(7), site.input(8))
        width, interleaved = cache_width(site, 7), bool(site.attrs.get("rotary_interleaved"))
        query, key = (rotate(x, turns, caches, width, interleaved) for x in (query, key))
    if site.has(3):
        site.context.warn(
            "GroupQueryAttention now returns a cache that is longer than its past by the new tokens. "
            "Feed it a past of the true length, not one buffer of the longest."
        )
        key, value = _appended(site, site.real(3), key, cached), _appended(site, site.real(4), value, cached)
    group = [head * shared // heads for head in range(heads)]
    scores = _scores(site, query, key.take(group, 1), None)
    if cap := site.attrs.get("softcap"):
        scores = (scores * (1 / cap)).op("Tanh") * cap
    keys, rows = site.arange(key.dims(2)), positions.unsqueeze(1, 3)
    hidden = (keys > rows) | (keys + 1 > lengths.unsqueeze(2, 3))
    if (window := site.attrs.get("local_window_size", -1)) > 0:
        hidden = hidden | (rows - keys > window - 1)
    return [_attend(scores.like(_lowest(scores)).where(hidden, scores), value.take(group, 1)), key, value]


def _appended(site: Site, past: Term, new: Term, cached: Term) -> Term:
    """Each sample's first `cached` entries of `past`, then `new`, then zeros."""
    held, tokens, joined = past.dims(2), new.dims(2), past.op("Concat", new, axis=2)
    slots = site.arange(held + tokens)
    offset = slots - cached
    filled = offset < tokens
    source = slots.where(offset < 0, offset + held).where(filled, 0).unsqueeze(1, 3)
    moved = joined.op("GatherElements", source.op("Expand", joined.shape()), axis=2)
    return moved.where(filled.unsqueeze(1, 3), 0)
