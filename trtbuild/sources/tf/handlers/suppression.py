"""Non-maximum suppression over several classes, whose results have a fixed size."""

import numpy as np

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results
from trtbuild.rewrite.suppression import suppress
from trtbuild.rewrite.terms import FLOAT, INT32, INT64, Term
from trtbuild.sources.tf.handlers.call import Call, formula


@formula("CombinedNonMaxSuppression")
def combined(call: Call) -> Results:
    each, total = (int(call.constant(index)) for index in (2, 3))
    if (classes := call.fixed(2, 1)) is None:
        raise DeclinedError("its number of classes is not known; give it with tf.ensure_shape")
    total = min(total, each * classes) if call.attrs["pad_per_class"] else total
    each, batch, count = min(each, total), call.size(0), call.size(1)
    boxes = call.input().transpose(0, 2, 1, 3).expand(1, classes, 1, 1).reshape(batch * classes, count, 4)
    scores = call.input(1).transpose(0, 2, 1).reshape(batch * classes, 1, count)
    first, second = boxes.slice(2, 0, 2), boxes.slice(2, 2, 4)
    corners = first.at_most(second).op("Concat", first.at_least(second), axis=2)
    order, kept = suppress(corners, scores, scores > call.input(5), call.input(4), call.term(each), each)
    order = order.at_most(count - 1)
    found = scores.op("GatherElements", order, axis=2).where(call.arange(each) < kept.trailing(1), -np.inf)
    found = found.reshape(batch, classes * each).pad(2, 1, 0, total, -np.inf)
    values, places = call.builder.node("TopK", [found.tensor, [total]], 2, axis=1).outputs
    best = Term(call.builder, places, INT64).at_most(classes * each - 1)
    valid = kept.reshape(batch, classes).reduce("Sum", [1]).at_most(total)
    is_valid = call.arange(total) < valid.trailing(1)
    boxes = boxes.op("GatherElements", order.transpose(0, 2, 1).expand(1, 1, 4), axis=1)
    boxes = boxes.reshape(batch, classes * each, 4).op(
        "GatherElements", best.trailing(1).expand(1, 1, 4), axis=1
    )
    return [
        (boxes.clip(0, 1) if call.attrs["clip_boxes"] else boxes).where(is_valid.trailing(1), 0),
        Term(call.builder, values, FLOAT).where(is_valid, 0),
        (best // each).to(FLOAT).where(is_valid, 0),
        valid.to(INT32),
    ]


def _is_soft(call: Call) -> bool:
    sigma = call.known(5)
    return sigma is None or bool(sigma)


@formula("NonMaxSuppressionV5", when=_is_soft)
def soft(call: Call) -> Results:
    raise DeclinedError("soft NMS has no equal in ONNX; set soft_nms_sigma to 0")
