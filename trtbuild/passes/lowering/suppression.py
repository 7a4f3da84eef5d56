"""Exact non-maximum suppression from standard operators.

Each round takes the best boxes that are still undecided. One that no better box among them overlaps is kept
for certain, since every better undecided box is among them too. The kept ones then remove all that they
overlap. The best box is always kept, so `limit` rounds suffice; a handful are usual.
"""

from dataclasses import dataclass

import numpy as np

from trtbuild.graph import Builder, Graph, Variable
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import BOOL, FLOAT, INT32, INT64, Size, Term
from trtbuild.shapes import notes

_PAIRS_AT_ONCE = 1 << 22
_MOST_AT_ONCE = 128


@dataclass(frozen=True)
class _Boxes:
    """Each is [images, lists, boxes]. `features` are the four sides, the area, and perhaps the class."""

    features: list[Term]
    scores: Term
    positions: Term
    overlap: Term
    limit: Term


def in_rounds(site: Site) -> Results:
    """written as a Loop that settles many boxes at a time"""
    notes.add(site.context.model, notes.WIDE_NODES, site.node.source_name)
    notes.write(site.context.model, notes.SELECTS, True)
    most, longest = site.required("most"), site.longest(2, 1)
    pairs = longest * site.longest(0, 1) * site.longest(1, 1)
    block = max(1, min(_PAIRS_AT_ONCE // max(pairs, 1), _MOST_AT_ONCE, longest))
    spare = max(max(most, block) - site.bounds(2, 1)[0], 0)  # a TopK needs that many to choose from

    def lengthened(x: Term) -> Term:
        return x.pad(3, 2, 0, spare) if spare else x

    scores = lengthened(site.input(1).at_least(np.finfo(FLOAT).min))
    left, top, right, bottom = (site.input().take(side, 2) for side in range(4))
    features = [left, top, right, bottom, (right - left) * (bottom - top)]
    features += [site.input(5).to(FLOAT)] if site.has(5) else []
    spread = [lengthened(each.unsqueeze(1)).op("Expand", scores.shape()) for each in features]
    count = site.size(2, 1) + spare
    boxes = _Boxes(spread, scores, site.term(0).op("Range", count, 1), site.input(3), site.input(4))
    kept = _settled(site, boxes, lengthened(site.input(2).to(FLOAT)) > 0, block, count)
    total = kept.to(INT32).reduce("Sum", [2]).to(INT64)
    return [_best(scores.where(kept, -np.inf), most), total.at_most(boxes.limit)]


def _best(scores: Term, count: int) -> Term:
    made = scores.builder.node("TopK", [scores.tensor, [count]], 2, axis=2)
    return Term(scores.builder, made.outputs[1], INT64)


def _any(flags: Term, *axes: int) -> Term:
    return flags.to(FLOAT).reduce("Max", axes) > 0


def _settled(site: Site, boxes: _Boxes, alive: Term, block: int, count: Size) -> Term:
    model, body = site.context.model, Graph("suppression")
    inside = Builder(model, body, site.node.name)
    kinds = [(dtype, [None] * rank) for dtype, rank in ((INT64, 0), (BOOL, 0), (BOOL, 3), (BOOL, 3))]
    body.inputs = [Variable(model.fresh_name(site.node.name), dtype, shape) for dtype, shape in kinds]

    def within(x: Term) -> Term:
        return Term(inside, x.tensor, x.dtype)

    shared = [within(each) for each in (boxes.scores, boxes.positions, boxes.overlap, boxes.limit)]
    undecided, kept = (Term(inside, tensor, BOOL) for tensor in body.inputs[2:])
    results = _round(_Boxes([*map(within, boxes.features)], *shared), undecided, kept, block)
    for result, (dtype, shape) in zip(results, kinds[1:], strict=True):
        assert isinstance(result.tensor, Variable)
        result.tensor.dtype, result.tensor.shape = dtype, shape
        body.outputs.append(result.tensor)
    start = [boxes.limit.at_most(count).tensor, np.bool_(True), alive.tensor, (alive & ~alive).tensor]
    return Term(site.builder, site.builder.node("Loop", start, 2, body=body).outputs[1], BOOL)


def _round(boxes: _Boxes, alive: Term, kept: Term, block: int) -> list[Term]:
    """Whether to go on, and the boxes that are then undecided and kept."""
    best = _best(boxes.scores.where(alive, -np.inf), block)
    is_live = alive.to(FLOAT).op("GatherElements", best, axis=2) > 0
    chosen = [each.op("GatherElements", best, axis=2) for each in boxes.features]
    rows = [each.unsqueeze(3) for each in chosen]
    ranks = best.like(np.arange(block))
    rivals = _overlaps(rows, [each.unsqueeze(2) for each in chosen], boxes.overlap)
    is_sure = (is_live & ~_any(rivals & (ranks.unsqueeze(1) < ranks), 2)).unsqueeze(3)
    taken = _any(best.unsqueeze(3).equals(boxes.positions) & is_sure, 2)
    covered = _overlaps(rows, [each.unsqueeze(2) for each in boxes.features], boxes.overlap)
    alive, kept = alive & ~(taken | _any(covered & is_sure, 2)), kept | taken
    next_best = boxes.scores.where(alive, -np.inf).reduce("Max", [2], keep=True)
    final = (kept & (boxes.scores > next_best)).to(INT32).reduce("Sum", [2]).to(INT64)
    return [_any(_any(alive, 2) & (final < boxes.limit), 0, 1), alive, kept]


def _overlaps(one: list[Term], other: list[Term], most: Term) -> Term:
    """With the operations of ONNX Runtime's and torchvision's kernels, so that it rounds as they do."""
    width = (one[2].at_most(other[2]) - one[0].at_least(other[0])).at_least(0)
    height = (one[3].at_most(other[3]) - one[1].at_least(other[1])).at_least(0)
    common = width * height
    too_much = common / (one[4] + other[4] - common) > most
    return too_much & one[5].equals(other[5]) if len(one) > 5 else too_much
