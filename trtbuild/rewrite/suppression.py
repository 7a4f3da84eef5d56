"""Non-maximum suppression with results of a fixed size, as one node that lowering writes out."""

from trtbuild.ops import OWN_DOMAIN
from trtbuild.rewrite.terms import INT64, Term


def suppress(
    boxes: Term, scores: Term, alive: Term, overlap: Term, limit: Term, most: int, classes: Term | None = None
) -> tuple[Term, Term]:
    """The best `most` boxes that are kept, [images, lists, most], and how many are, up to `limit`.

    `boxes` is [images, boxes, 4], with the lesser corner first. `scores` and `alive` are [images, lists,
    boxes]. Given `classes`, [images, boxes], a box suppresses only those of its own class.
    """
    builder, operands = scores.builder, (boxes, scores, alive, overlap, limit, classes)
    node = builder.node("Suppress", [each.tensor for each in operands if each is not None], 2, most=most)
    node.domain = OWN_DOMAIN
    builder.model.opsets.setdefault(OWN_DOMAIN, 1)
    order, count = (Term(builder, tensor, INT64) for tensor in node.outputs)
    return order, count
