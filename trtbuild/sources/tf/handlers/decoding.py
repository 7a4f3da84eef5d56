"""Greedy CTC decoding. tf2onnx ignores `blank_index`, and needs NonZero even for a dense result."""

from typing import Any

from trtbuild.rewrite.site import Results
from trtbuild.rewrite.terms import INT64, Term
from trtbuild.sources.tf.handlers.call import Call, formula


def find_dense_labels(host: Any) -> None:
    """Let `tf.sparse.to_dense` of decoded labels read the scores themselves."""
    for node in host.get_nodes():
        if node.type == "SparseToDense" and (decoder := node.inputs[0]).type == "CTCGreedyDecoder":
            indices, shape, values, fill = node.input
            if [indices, values] == decoder.output[:2]:
                host.replace_inputs(node, [*decoder.input, shape, fill])
                node.type = "CTCGreedyLabels"
                node.attr.update(decoder.attr)


def _decoded(call: Call) -> tuple[Term, Term, Term, Term]:
    """By sample and step: whether the step counts, its label, whether that is kept, and its place if so."""
    counts = call.arange(call.size(0)) < call.input(1).to(INT64).unsqueeze(1)
    labels = call.input().op("ArgMax", axis=2, keepdims=0, gives=INT64).transpose(1, 0)
    blank = call.attrs.get("blank_index", -1)
    is_kept = counts & ~labels.equals(call.size(2) + blank if blank < 0 else blank)
    if call.attrs["merge_repeated"]:
        is_kept = is_kept & ~labels.equals(labels.pad(2, 1, 1, 0, -1).slice(1, 0, -1))
    return counts, labels, is_kept, is_kept.to(INT64).op("CumSum", 1) - 1


@formula("CTCGreedyLabels")
def dense_labels(call: Call) -> Term:
    """Each label that is dropped goes to a spare place of its own."""
    _, labels, is_kept, places = _decoded(call)
    steps, width = call.size(0), call.entry(2, 1)
    places = places.where(is_kept, call.arange(steps) + width)
    table = call.input(3).expand(call.size(1), steps + width)
    return table.op("ScatterElements", places, labels, axis=1).slice(1, 0, width)


@formula("CTCGreedyDecoder")
def sparse_labels(call: Call) -> Results:
    counts, labels, is_kept, places = _decoded(call)
    found = is_kept.op("NonZero", gives=INT64).transpose(1, 0)
    indices = found.take([0], 1).op("Concat", places.op("GatherND", found).unsqueeze(1), axis=1)
    shape = call.input().dims([1]).op("Concat", places.reduce("Max", [0, 1]).unsqueeze(0) + 1, axis=0)
    scores = call.input().reduce("Max", [2]).transpose(1, 0).where(counts, 0)
    return indices, labels.op("GatherND", found), shape, -scores.reduce("Sum", [1], keep=True)
