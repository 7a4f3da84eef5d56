"""Nodes that make a selection, or work on each selected element alone."""

from collections.abc import Sequence

from trtbuild.graph import Constant, Node, Tensor
from trtbuild.ops import default_axis
from trtbuild.passes.nonzero.mask import Mask
from trtbuild.passes.nonzero.selections import Index, Leading, Meaning, Selected, Sizes
from trtbuild.rewrite.rewiring import axes_of, integers

Given = Sequence[Meaning | None]
ROW_WISE = ("Gemm", "LayerNormalization", "LogSoftmax", "MatMul", "Softmax")


def select(mask: Mask, node: Node, given: Given) -> Meaning | None:
    x, index = node.inputs[0], given[1]
    axis = node.attrs.get("axis", None if node.op == "Compress" else 0)
    if node.op == "Compress":
        if index is None and axis is None and mask.covers_flat(x):
            return Selected(mask.edit.op("Reshape", x, [-1]), 0)
        fits = index is None and axis == 0
    elif node.op == "Gather":
        fits = axis == 0 and mask.is_index(index, "n")
    else:
        fits = not node.attrs.get("batch_dims") and mask.is_index(index, "nc", "n1")
    if fits and (trailing := mask.trailing(x)) is not None:
        return Selected(x, trailing)
    return _look_up(mask, node, index) if node.op == "Gather" and axis == 0 else None


def _look_up(mask: Mask, node: Node, given: Meaning | None) -> Meaning | None:
    """A Gather at selected positions. Those that were left out may be out of range, so they read row 0."""
    shapes, edit = mask.context.shapes, mask.edit
    table, dtype = shapes.shape(node.inputs[0]), shapes.dtype(node.inputs[1])
    positions = mask.as_values(given, node.inputs[1])
    if not isinstance(positions, Selected) or not table or shapes.bounds(table[0])[0] < 1 or dtype is None:
        return None
    safe = edit.op("Where", mask.spread(positions.trailing), positions.dense, edit.const(0, dtype))
    return Selected(edit.op("Gather", node.inputs[0], safe), positions.trailing + len(table) - 1)


def shape(mask: Mask, node: Node, given: Given) -> Meaning | None:
    entries: list[int | Tensor | None]
    if isinstance(subject := given[0], Index):
        entries = [{"n": None, "1": 1, "c": len(subject.axes)}[axis] for axis in subject.layout]
    elif isinstance(subject, Selected):
        entries = [None, *(mask.edit.dims(subject.dense, [axis]) for axis in range(-subject.trailing, 0))]
    else:
        return None
    kept = entries[node.attrs.get("start", 0) : node.attrs.get("end")]
    return Sizes(tuple(kept)) if kept else None


def sized(mask: Mask, node: Node, given: Given) -> Meaning | None:
    """A node whose shape input is the number of selected elements, then other sizes."""
    subject, sizes, edit = given[0], given[-1], mask.edit
    assert isinstance(sizes, Sizes)
    first, *rest = sizes.entries
    if first is not None or None in rest:
        return None
    if isinstance(subject, Index):
        return subject if subject.layout == "n" + "1" * len(rest) and set(rest) <= {1} else None
    if isinstance(subject, Selected) and not rest and not subject.trailing:
        return subject
    ones = edit.vector(*[1] * mask.rank, *rest)
    if node.op == "ConstantOfShape":
        return Selected(edit.op(node.op, ones, **node.attrs), len(rest))
    if isinstance(subject, Selected) and node.op == "Reshape":
        return (
            Selected(edit.op(node.op, subject.dense, edit.vector(*[0] * mask.rank, *rest)), len(rest))
            if 0 not in rest
            else None
        )
    if isinstance(subject, Selected) and subject.trailing == len(rest):
        return Selected(edit.op(node.op, subject.dense, ones), len(rest))
    if node.op == "Expand" and subject is None and mask.is_same_for_all(node.inputs[0], len(rest)):
        return Selected(edit.op(node.op, node.inputs[0], ones), len(rest))
    return None


def reshaped(mask: Mask, node: Node, given: Given) -> Meaning | None:
    x = given[0]
    assert isinstance(x, Selected)
    if node.op == "Reshape":
        rows = (mask.context.shapes.shape(node.inputs[0]) or (None, None))[1:] if x.trailing else ()
        if integers(node.inputs[1]) != [-1] or any(size != 1 for size in rows):
            return None
        return Selected(mask.edit.op("Reshape", x.dense, [0] * mask.rank), 0) if rows else x
    named = axes_of(node) or []
    added = len(named) if node.op == "Unsqueeze" else -len(named)
    axes = [axis % (1 + x.trailing + max(added, 0)) for axis in named]
    if not axes or 0 in axes:
        return None
    dense = mask.edit.over_axes(node.op, x.dense, [mask.rank + axis - 1 for axis in axes])
    return Selected(dense, x.trailing + added)


def leading(mask: Mask, node: Node, given: Given) -> Meaning | None:
    """A Slice of as many rows as were selected."""
    defaults = ((3, [0]), (4, [1]))
    plain = all(node.input(i) is None or integers(node.input(i)) == value for i, value in defaults)
    if not plain or integers(node.input(1)) != [0] or given[2] != Sizes((None,)):
        return None
    return (
        Leading(node.inputs[0]) if given[0] is None else given[0] if isinstance(given[0], Selected) else None
    )


def elementwise(mask: Mask, node: Node, given: Given) -> Meaning | None:
    values = [mask.as_values(meaning, x) for meaning, x in zip(given, node.inputs, strict=True)]
    if len(ranks := {each.trailing for each in values if isinstance(each, Selected)}) != 1:
        return None
    trailing = ranks.pop()
    operands: list[Tensor] = []
    for x, meaning in zip(node.inputs, values, strict=True):
        if isinstance(meaning, Selected):
            operands.append(meaning.dense)
        elif meaning is None and (not x.name or mask.is_same_for_all(x, trailing)):
            operands.append(x)
        else:
            return None
    if node.op in ("Div", "Mod") and not isinstance(node.inputs[1], Constant):
        dtype = mask.context.shapes.dtype(node.inputs[0])
        if dtype is None or dtype.kind in "iu":
            return None  # the divisors that were left out may be the zeros
    return Selected(mask.edit.op(node.op, *operands, **node.attrs), trailing)


def row_wise(mask: Mask, node: Node, given: Given) -> Meaning | None:
    """A dense layer or a normalization along the last axis."""
    x, edit, attrs = given[0], mask.edit, node.attrs
    if not isinstance(x, Selected) or not x.trailing or any(given[1:]) or len(node.outputs) > 1:
        return None
    if node.op not in ("Gemm", "MatMul"):
        if attrs.get("axis", default_axis(node.op, edit.model.opset)) not in (-1, x.trailing):
            return None
        return Selected(edit.op(node.op, x.dense, *node.inputs[1:], **(attrs | {"axis": -1})), x.trailing)
    weight, bias = node.inputs[1], node.input(2)
    plain = attrs.get("alpha", 1) == attrs.get("beta", 1) == 1 and not attrs.get("transA")
    if not plain or mask.context.shapes.rank(weight) != 2 or (bias and not mask.is_same_for_all(bias, 1)):
        return None
    product = edit.op(
        "MatMul", x.dense, edit.op("Transpose", weight, perm=[1, 0]) if attrs.get("transB") else weight
    )
    return Selected(edit.op("Add", product, bias) if bias else product, x.trailing)
