"""Nodes whose result has a shape that no longer depends on the mask."""

import numpy as np

from trtbuild.graph import Node, Tensor
from trtbuild.ops import COMBINED_BY
from trtbuild.passes.nonzero.mask import Mask
from trtbuild.passes.nonzero.selections import Leading, Meaning, Selected, Sizes
from trtbuild.passes.nonzero.steps import Given
from trtbuild.rewrite.masking import masked
from trtbuild.rewrite.rewiring import axes_of, made_by


def scatter(mask: Mask, node: Node, given: Given) -> Tensor | None:
    x, edit, updates = node.inputs[0], mask.edit, given[2]
    trailing = mask.trailing(x)
    if given[0] is not None or trailing is None or not mask.is_index(given[1], "nc", "n1"):
        return None
    new: Tensor | None = None
    if isinstance(updates, Selected) and updates.trailing == trailing:
        new = updates.dense
    elif updates is None and (value := _one_value(mask, node.inputs[2])) is not None:
        new = value
    elif isinstance(updates, Leading) or updates is None:
        new = _in_turn(mask, node.inputs[2] if updates is None else updates.source)
    if new is None:
        return None
    if (reduction := node.attrs.get("reduction", "none")) != "none":
        new = edit.op(COMBINED_BY[reduction], x, new)
    return edit.op("Where", mask.spread(trailing), new, x)


def _one_value(mask: Mask, tensor: Tensor) -> Tensor | None:
    """The scalar that fills the tensor, if it is only that, expanded."""
    while step := made_by(tensor, "Expand", "Reshape"):
        tensor = step.inputs[0]
    return tensor if mask.context.shapes.rank(tensor) == 0 else None


def _in_turn(mask: Mask, rows: Tensor) -> Tensor | None:
    """At each true element of the mask, the next of `rows`. A spare row serves the false ones."""
    edit = mask.edit
    if (dtype := mask.context.shapes.dtype(rows)) is None:
        return None
    hits = edit.op("Reshape", edit.cast(mask.spread(0), np.int32), [-1])
    turn = edit.op("Mul", edit.op("CumSum", hits, 0), hits)
    row = edit.op("Slice", edit.op("Shape", rows), [1], [np.iinfo(np.int32).max])
    padded = edit.op("Concat", edit.op("Expand", edit.const(0, dtype), edit.vector(1, row)), rows, axis=0)
    return edit.op("Gather", padded, edit.op("Reshape", turn, edit.op("Shape", mask.source)), axis=0)


def count(mask: Mask, node: Node, given: Given) -> Tensor | None:
    """Cast to a float, the number of selected elements is a value like any other."""
    sizes, edit = given[0], mask.edit
    if not isinstance(sizes, Sizes) or sizes.entries != (None,):
        return None
    total = edit.op("ReduceSum", edit.cast(mask.spread(0), np.int32), keepdims=0)
    return edit.op("Cast", edit.op("Reshape", total, [] if sizes.is_scalar else [1]), **node.attrs)


def reduce(mask: Mask, node: Node, given: Given) -> Meaning | Tensor | None:
    x, edit = given[0], mask.edit
    assert isinstance(x, Selected)
    named, dtype = axes_of(node), mask.context.shapes.dtype(node.inputs[0])
    if named is None or dtype is None or (not named and node.attrs.get("noop_with_empty_axes")):
        return None
    axes = sorted(axis % (x.trailing + 1) for axis in named or range(x.trailing + 1))
    keepdims = node.attrs.get("keepdims", 1)
    inner = [mask.rank + axis - 1 for axis in axes if axis]
    if axes[0] != 0:
        reduced = edit.over_axes(node.op, x.dense, inner, keepdims=keepdims)
        return Selected(reduced, x.trailing - (0 if keepdims else len(inner)))
    every, op = [*range(mask.rank), *inner], "ReduceSum" if node.op == "ReduceMean" else node.op
    kept = masked(edit, op, x.dense, mask.spread(x.trailing), dtype)
    result: Tensor = edit.over_axes(op, kept, every, keepdims=0)
    if node.op == "ReduceMean":
        ones = edit.op("Expand", edit.cast(mask.spread(x.trailing), np.int32), edit.op("Shape", kept))
        total = edit.over_axes("ReduceSum", ones, every, keepdims=0)
        # The mean of nothing is undefined; ONNX Runtime makes it zero.
        total = edit.op("Where", edit.op("Equal", total, np.int32(0)), np.int32(1), total)
        result = edit.op("Div", result, edit.cast(total, dtype))
    return edit.over_axes("Unsqueeze", result, axes) if keepdims else result
