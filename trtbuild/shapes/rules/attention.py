"""Attention and rotary positions."""

import dataclasses

from trtbuild.shapes.facts import Sizes
from trtbuild.shapes.indices.demands import Allowed, into, require_inside
from trtbuild.shapes.rules.layers import INNER
from trtbuild.shapes.site import Result, Rule, RuleSite
from trtbuild.shapes.symbolic.expr import Size

NO_POSITIONS = "run out of positions"
_ANGLES = "get another number of angles than its heads need"


def by_head(s: RuleSite, index: int, heads: str) -> Sizes:
    """The input's shape as batch, heads, tokens and the size of a head."""
    if len(s.shape(index)) == 4:
        return s.shape(index)
    (batch, tokens, width), count = s.shape(index, 3), s.positive(heads)
    return batch, count, tokens, s.divide(width, count)


def attention(s: RuleSite) -> Result:
    q, k, v = by_head(s, 0, "q_num_heads"), by_head(s, 1, "kv_num_heads"), by_head(s, 2, "kv_num_heads")
    batch, total = s.agree(s.agree(q[0], k[0]), v[0]), s.agree(k[2], v[2])
    s.agree(q[3], k[3], INNER)
    s.filled(*q, *k, v[3])
    s.divide(q[1], s.agree(k[1], v[1]), "share its heads unevenly")
    if s.has(4):
        past = s.shape(4, 4)
        batch, total = s.agree(batch, past[0]), total + s.agree(past[2], s.shape(5, 4)[2])
        s.has_shape(4, (past[0], k[1], past[2], k[3]))
        s.has_shape(5, (past[0], v[1], past[2], v[3]))
    if s.has(3):
        _require_mask(s, s.shape(3, least_rank=1), (batch, q[1], q[2]), total)
    s.has_shape(6, (batch,), "get lengths for another batch size")
    require_inside(s, 6, Allowed(0, total, total, "count more keys than there are", "{} of {}"))
    output = (batch, q[1], q[2], v[3]) if len(s.shape(0)) == 4 else (batch, q[2], q[1] * v[3])
    return [output, (batch, k[1], total, k[3]), (batch, v[1], total, v[3]), (batch, q[1], q[2], total)]


def _require_mask(s: RuleSite, mask: Sizes, queries: Sizes, keys: Size) -> None:
    s.stretches_to(mask[:-1], queries)
    s.at_most(mask[-1], keys, "get a mask longer than its keys")
    for size, wanted, may_be_short in zip(
        mask[::-1], (keys, queries[-1]), (s.opset >= 24, False), strict=False
    ):
        if may_be_short or isinstance(
            size, int
        ):  # the standard pads or stretches it, and ONNX Runtime does not
            s.doubt_unless(s.algebra.equal(size, wanted), "has a mask that may not cover every query and key")
        else:
            s.agree(size, wanted, "get a mask of another size than its queries and keys")


def require_angles(s: RuleSite, shape: Sizes, tables: tuple[int, int]) -> None:
    """`shape` is the input's, by head."""
    cosines = s.shape(tables[0], least_rank=2)
    s.has_shape(tables[1], cosines)
    if rotated := s.integer("rotary_embedding_dim", 0):
        s.at_most(rotated, shape[3], "rotate more than a head holds")
    s.agree(cosines[-1], (rotated or shape[3]) // 2, _ANGLES)


def require_positions(s: RuleSite, shape: Sizes, index: int, rows: Size) -> None:
    s.has_shape(index, (shape[0], shape[2]), "get another number of positions than of tokens")
    s.at_most(shape[2], rows, NO_POSITIONS)
    require_inside(s, index, dataclasses.replace(into(rows, from_the_end=False), fault=NO_POSITIONS))


def rotary_embedding(s: RuleSite) -> Sizes:
    shape = by_head(s, 0, "num_heads")
    require_angles(s, shape, (1, 2))
    if s.has(3):
        require_positions(s, shape, 3, s.shape(1, 2)[0])
    else:
        s.has_shape(
            1, (shape[0], shape[2], s.shape(1, 3)[2]), "get another number of positions than of tokens"
        )
    return s.shape(0)


RULES: dict[str, Rule] = {"Attention": attention, "RotaryEmbedding": rotary_embedding}
