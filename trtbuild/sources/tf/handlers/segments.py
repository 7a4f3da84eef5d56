"""Segments, scatters and counts, as ScatterND with a reduction, so that duplicates combine."""

import re

import numpy as np

from trtbuild.graph import Constant, DType
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.terms import BOOL, FLOAT, INT32, INT64, Size, Term
from trtbuild.sources.tf.handlers.call import Call, formula

_REDUCTIONS = {"Sum": "add", "Mean": "add", "SqrtN": "add", "Prod": "mul", "Max": "max", "Min": "min"}
_KINDS = ("Sum", "Prod", "Max", "Min")


def _scattered(call: Call, table: Term, indices: Term, updates: Term, reduction: str) -> Term:
    call.needs_opset(18 if reduction in ("max", "min") else 16)
    return table.op("ScatterND", indices.to(INT64), updates, reduction=reduction)


def _neutral(reduction: str, dtype: DType) -> float:
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    limits = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype)
    return limits.min if reduction == "max" else limits.max


def _combined(call: Call, rows: Term, ids: Term, count: Size, rest: list[Size], reduction: str) -> Term:
    """Rows whose id is out of range go to a spare segment, which is dropped."""
    ids = ids.to(INT64)
    table = rows.like(_neutral(reduction, rows.dtype)).expand(count + 1, *rest)
    places = ids.where(ids.indexes(count), count).trailing(1)
    return _scattered(call, table, places, rows, reduction).slice(0, 0, count)


def _tally(call: Call, ids: Term, count: Size, dtype: DType) -> Term:
    return _combined(call, call.term(1, dtype).op("Expand", ids.shape()), ids, count, [], "add")


def _segments(call: Call, rows: Term, ids: int, counted_by: int, rest: list[Size]) -> Term:
    kind = re.findall("|".join(_REDUCTIONS), call.op)[0]
    count = call.entry(counted_by) if call.has(counted_by) else _count_from_ids(call, ids)
    totals = _combined(call, rows, call.input(ids), count, rest, _REDUCTIONS[kind])
    if kind in ("Sum", "Prod") or (kind in _KINDS and call.has(counted_by)):
        return totals
    members = _tally(call, call.input(ids), count, FLOAT).trailing(len(rest))
    if kind in _KINDS:
        return totals.where(members > 0, 0)
    members = members.at_least(1)
    return totals / (members.op("Sqrt") if kind == "SqrtN" else members).to(totals.dtype)


def _count_from_ids(call: Call, index: int) -> Size:
    if (ids := call.known(index)) is not None:
        return int(ids.max(initial=-1)) + 1
    return call.input(index).to(INT64).op("ReduceMax", keepdims=0).at_least(-1) + 1


@formula(" ".join(f"UnsortedSegment{kind} Segment{kind} Segment{kind}V2" for kind in _KINDS))
@formula("SegmentMean")
def segment(call: Call) -> Term:
    return _segments(call, call.input(), 1, 2, call.sizes()[call.rank(1) :])


@formula(" ".join(f"SparseSegment{k} SparseSegment{k}WithNumSegments" for k in ("Sum", "Mean", "SqrtN")))
def sparse_segment(call: Call) -> Term:
    return _segments(call, call.input().take(call.input(1)), 2, 3, call.sizes()[1:])


@formula("ScatterNd")
def scatter_into_zeros(call: Call) -> Term:
    updates = call.input(1).to(INT32) if call.dtype(1) == BOOL else call.input(1)
    zeros = updates.like(0).op("Expand", call.input(2).to(INT64))
    return _scattered(call, zeros, call.input(0), updates, "add").to(call.dtype(1))


@formula("TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin")
def scatter_into_tensor(call: Call) -> Term:
    table, indices, updates = call.operands(3)
    if (reduction := call.op[-3:].lower()) == "sub":
        reduction, updates = "add", -updates
    return _scattered(call, table, indices, updates, reduction)


@formula("SparseTensorDenseMatMul")
def sparse_product(call: Call) -> Term:
    """Each entry adds a multiple of one row of the dense matrix to one row of the result."""
    own, other = (1, 0) if call.attrs["adjoint_a"] else (0, 1)
    dense = call.input(3).transpose(1, 0) if call.attrs["adjoint_b"] else call.input(3)
    rows = dense.take(call.input().take(other, 1)) * call.input(1).unsqueeze(1)
    return _combined(call, rows, call.input().take(own, 1), call.entry(2, own), [dense.dims(1)], "add")


@formula("SparseTensorDenseAdd")
def sparse_sum(call: Call) -> Term:
    return _scattered(call, call.input(3), call.input(), call.input(1), "add")


def _bins(call: Call) -> Size:
    """With equal `minlength` and `maxlength`, the count only seems to depend on the data."""
    size, limits = call.tensor(1), []
    for op in ("Min", "Max"):
        if (node := size.producer) is not None and node.op == op and isinstance(node.inputs[0], Constant):
            limits.append(int(node.inputs[0].values))
            size = node.inputs[1]
    return limits[0] if len(limits) == 2 and limits[0] <= limits[1] else call.entry(1)


@formula("Bincount DenseBincount")
def bin_count(call: Call) -> Term:
    ids, count, dtype = call.input().to(INT64), _bins(call), call.dtype(2)
    by_row = call.op == "DenseBincount" and call.rank() == 2
    shape = [call.size(0), count] if by_row else [count]
    if by_row:
        ids = (ids + (call.arange(shape[0]) * count).unsqueeze(1)).where(ids.indexes(count), -1)
    total = shape[0] * count if by_row else count
    if call.attrs.get("binary_output"):
        return _tally(call, ids, total, dtype).at_most(1).reshape(*shape)
    if 0 in (call.facts.shapes[2] or ()):
        return _tally(call, ids, total, dtype).reshape(*shape)
    return _combined(call, call.input(2), ids, total, [], "add").reshape(*shape)


@formula("HistogramFixedWidth")
def histogram(call: Call) -> Term:
    if call.dtype().kind != "f":
        raise DeclinedError("its values must be floats; cast them first")
    low, high, count = call.input(1).take(0), call.input(1).take(1), call.entry(2)
    bins = call.term(count, call.dtype())
    ids = ((call.input() - low) * bins / (high - low)).at_least(0).at_most(bins - 1)
    return _tally(call, ids.to(INT64), count, call.result_dtype)
