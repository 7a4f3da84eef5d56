"""Operators that compute with shapes and positions."""

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results
from trtbuild.rewrite.terms import INT64, Term
from trtbuild.sources.tf.handlers.call import Call, formula


def _length(call: Call, index: int) -> int:
    if (length := call.fixed(0, index)) is None:
        raise DeclinedError(f"its input {index} must have a fixed length")
    return length


@formula("ShapeN")
def shapes(call: Call) -> Results:
    return [x.shape().to(call.result_dtype) for x in call.operands(len(call.node.inputs))]


@formula("BroadcastArgs")
def broadcast_shape(call: Call) -> Term:
    lengths = [_length(call, index) for index in range(2)]
    first, second = (
        call.term([1] * (max(lengths) - length), shape.dtype).op("Concat", shape, axis=0)
        if length < max(lengths)
        else shape
        for shape, length in zip(call.operands(2), lengths, strict=True)
    )
    return second.where(first.equals(1), first)


@formula("UnravelIndex")
def coordinates(call: Call) -> Term:
    rest, found = call.input().to(INT64), []
    for axis in reversed(range(_length(call, 1))):
        found.append((rest % call.entry(1, axis)).unsqueeze(0))
        rest = rest // call.entry(1, axis)
    return found[-1].op("Concat", *found[-2::-1], axis=0).to(call.result_dtype)
