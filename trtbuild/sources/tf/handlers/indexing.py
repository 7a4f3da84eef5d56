"""One-hot codes, and writing into rows of a tensor."""

from trtbuild.rewrite.terms import BOOL, INT32, INT64, Term
from trtbuild.sources.tf.handlers.call import Call, formula


@formula("OneHot", when=lambda call: call.attrs["axis"] == -1 or call.facts.shapes[0] is not None)
def one_hot(call: Call) -> Term:
    """A negative index sets nothing, where ONNX counts it from the end."""
    axis, dtype = call.attrs["axis"], call.result_dtype
    classes = call.arange(call.entry(1)).trailing(0 if axis == -1 else call.rank() - axis)
    is_hot = call.input().to(INT64).unsqueeze(axis).equals(classes)
    carrier = INT32 if dtype == BOOL or (dtype.kind in "iu" and dtype.itemsize < INT32.itemsize) else dtype
    return call.input(2).to(carrier).where(is_hot, call.input(3).to(carrier)).to(dtype)


@formula("Empty")
def empty(call: Call) -> Term:
    return call.term(0, call.result_dtype).op("Expand", call.input().to(INT64))


@formula("InplaceUpdate InplaceAdd InplaceSub", opset=16)
def write_rows(call: Call) -> Term:
    table, rows, new = call.operands(3)
    reduction = None if call.op == "InplaceUpdate" else "add"
    new = -new if call.op == "InplaceSub" else new
    return table.op("ScatterND", rows.to(INT64).unsqueeze(1), new, reduction=reduction)
