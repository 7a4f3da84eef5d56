"""Cumulative operators, searches in sorted values, and ranks."""

from trtbuild.rewrite.site import Results
from trtbuild.rewrite.terms import FLOAT, INT32, INT64, Size, Term
from trtbuild.sources.tf.handlers.call import Call, formula


@formula("Cumprod CumulativeLogsumexp")
def running(call: Call) -> Term:
    return call.own(
        "Running",
        call.input(),
        axis=call.axis(int(call.constant(1))),
        combine="Mul" if call.op == "Cumprod" else "LogAddExp",
        exclusive=call.attrs["exclusive"],
        reverse=call.attrs["reverse"],
    )


@formula("LowerBound UpperBound")
def search(call: Call) -> Term:
    places = call.own("SearchSorted", *call.operands(2), gives=INT64, right=int(call.op == "UpperBound"))
    return places.to(call.result_dtype)


@formula("Bucketize")
def bucketize(call: Call) -> Term:
    x = call.input().to(FLOAT) if call.dtype().kind != "f" else call.input()
    if not call.attrs["boundaries"]:
        return call.term(0, INT32).op("Expand", x.shape())
    return call.own("SearchSorted", x.like(call.attrs["boundaries"]), x, gives=INT64, right=1).to(INT32)


def _top(x: Term, count: Size, axis: int, largest: int) -> tuple[Term, Term]:
    node = x.builder.node("TopK", [x.tensor, x.vector([count])], 2, axis=axis, largest=largest)
    return Term(x.builder, node.outputs[0], x.dtype), Term(x.builder, node.outputs[1], INT64)


@formula("NthElement")
def nth_element(call: Call) -> Term:
    return _top(call.input(), call.entry(1) + 1, call.axis(-1), call.attrs["reverse"])[0].take(
        call.entry(1), -1
    )


@formula("ApproxTopK")
def approximate_top(call: Call) -> Results:
    """The exact answer, which is also TensorFlow's on a CPU or a GPU."""
    axis = call.axis(call.attrs["reduction_dimension"])
    values, places = _top(call.input(), call.attrs["k"], axis, call.attrs["is_max_k"])
    return values, places.to(INT32)


@formula("InTopK InTopKV2")
def in_top(call: Call) -> Term:
    """A class that ties at the edge is in. A row that is not all finite, or an unknown class, is out."""
    scores, classes = call.input(), call.input(1).to(INT64)
    is_known = classes.indexes(call.size(1))
    own = scores.op("GatherElements", classes.where(is_known, 0).unsqueeze(1), axis=1)
    better = (scores > own).to(INT64).reduce("Sum", [1])
    faults = (~(scores.op("Abs") < float("inf"))).to(INT64).reduce("Sum", [1])
    return (better < (call.entry(2) if call.has(2) else call.attrs["k"])) & is_known & faults.equals(0)
