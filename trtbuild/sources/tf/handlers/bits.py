"""The bits of numbers. Keras reads a float's sign bit in every argmax and argmin."""

from typing import Any

import numpy as np

from trtbuild.passes.lowering.bits import bit_cast
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results
from trtbuild.rewrite.terms import FLOAT, Term
from trtbuild.sources.tf.handlers.arithmetic import has_sign_bit
from trtbuild.sources.tf.handlers.call import Call, formula
from trtbuild.sources.tf.handlers.deferring import dtype_of


def find_sign_bits(host: Any) -> None:
    """`bitcast(x, int32) & INT32_MIN < 0` needs no other bit to be worked out."""

    def is_always(node: Any, value: int) -> bool:
        return bool(node.is_const() and node.is_scalar() and node.get_tensor_value() == value)

    for node in host.get_nodes():
        if node.type != "Less" or (masked := node.inputs[0]).type != "BitwiseAnd":
            continue
        bits, mask = masked.inputs
        is_of_float = bits.type == "Bitcast" and dtype_of(host, bits.input[0]) == FLOAT
        if is_of_float and is_always(mask, np.iinfo(np.int32).min) and is_always(node.inputs[1], 0):
            host.replace_inputs(node, bits.input[:1])
            node.type = "SignBit"


@formula("SignBit")
def sign_bit(call: Call) -> Term:
    return has_sign_bit(call.input())


@formula("BitwiseAnd BitwiseOr BitwiseXor Invert", opset=18)
def bitwise(call: Call) -> Term:
    return call.input().op("BitwiseNot") if call.op == "Invert" else call.input().op(call.op, call.input(1))


@formula("Bitcast")
def same_bits(call: Call) -> Results:
    if call.dtype().itemsize != call.result_dtype.itemsize:
        raise DeclinedError("only types of one width can be read as each other")
    call.attrs["to"] = call.attrs["type"]
    return bit_cast(call)
