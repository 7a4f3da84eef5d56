"""The reshaping of indices and the arithmetic on shapes that exporters put around a NonZero."""

from collections.abc import Sequence

import numpy as np

from trtbuild.graph import Builder, Node, Tensor, onnx_type
from trtbuild.graph.axes import axis_map
from trtbuild.passes.nonzero.selections import Index, Meaning, Sizes
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import axes_of, integers, steps_by_one

_INDEX_TYPES = (onnx_type(np.int32), onnx_type(np.int64))


def _is_copy(node: Node) -> bool:
    return node.op == "Identity" or (node.op == "Cast" and node.attrs["to"] in _INDEX_TYPES)


def next_index(node: Node, given: Sequence[Meaning | None], opset: int) -> list[Meaning] | None:
    if not isinstance(index := given[0], Index):
        return None
    layout, axes = index.layout if len(index.axes) > 1 else index.layout.replace("c", "1"), index.axes
    axis = node.attrs.get("axis", 0) % len(layout)
    if node.op == "Concat":
        return _joined(given, axis)
    if node.op == "Split" and layout[axis] == "c" and len(node.outputs) == len(axes):
        single = node.input(1) is None and "split" not in node.attrs
        if single or set(integers(node.input(1)) or node.attrs.get("split", ())) == {1}:
            return [Index(layout.replace("c", "1"), (each,)) for each in axes]
    if (
        node.op == "Slice"
        and layout.count("c")
        and integers(node.input(3)) in ([layout.index("c")], [layout.index("c") - len(layout)])
    ):
        start, end = integers(node.input(1)), integers(node.input(2))
        return [Index(layout, axes[start[0] : end[0]])] if start and end and steps_by_one(node) else None
    if node.op == "Gather" and layout[axis] != "n" and node.inputs[1].shape == ():
        picked, choices = integers(node.inputs[1]), axes if layout[axis] == "c" else (None,)
        if picked and -len(choices) <= picked[0] < len(choices):
            rest = layout[:axis] + layout[axis + 1 :]
            return [Index(rest, (axes[picked[0]],) if layout[axis] == "c" else axes)]
    moved = _moved(node, layout, opset)
    return None if moved is None else [Index(moved, axes)]


def _moved(node: Node, layout: str, opset: int) -> str | None:
    if _is_copy(node):
        return layout
    if node.op == "Reshape" and "c" not in layout:
        sizes = integers(node.inputs[1]) or ()
        fits = sizes.count(-1) == 1 and set(sizes) <= {-1, 1}
        return "".join("n" if size < 0 else "1" for size in sizes) if fits else None
    named = axes_of(node) if node.op in ("Squeeze", "Unsqueeze") else None
    axes = axis_map(node, len(layout), opset, named or ()) if named or node.op == "Transpose" else None
    if axes is None or any(layout[axis] != "1" for axis in axes.touched):
        return None
    return "".join("1" if axis is None else layout[axis] for axis in axes.origins)


def _joined(given: Sequence[Meaning | None], axis: int) -> list[Meaning] | None:
    parts = [part for part in given if isinstance(part, Index)]
    layouts = {part.layout.replace("c", "1") for part in parts}
    if (
        len(parts) < len(given)
        or len(layouts) > 1
        or len(layout := layouts.pop()) != 2
        or layout[axis] != "1"
    ):
        return None
    return [Index(layout.replace("1", "c"), tuple(each for part in parts for each in part.axes))]


def next_sizes(
    context: Context, edit: Builder, node: Node, given: Sequence[Meaning | None]
) -> list[Meaning] | Tensor | None:
    entries: list[int | Tensor | None] = []
    first, is_scalar = given[0], False
    if node.op == "Concat":
        for x, meaning in zip(node.inputs, given, strict=True):
            if (part := _entries(context, edit, x, meaning)) is None:
                return None
            entries += part
    elif not isinstance(first, Sizes) or any(given[1:]):
        return None
    elif _is_copy(node):
        return [first] if node.op == "Identity" or first.entries == (None,) else None
    elif node.op == "Gather" and (picked := integers(node.inputs[1])) and len(node.inputs[1].shape or ()) < 2:
        if not all(-len(first.entries) <= each < len(first.entries) for each in picked):
            return None
        entries, is_scalar = [first.entries[each] for each in picked], not node.inputs[1].shape
    elif node.op == "Slice" and steps_by_one(node):
        start, end = integers(node.input(1)), integers(node.input(2))
        entries = list(first.entries[start[0] : end[0]]) if start and end else []
    elif node.op in ("Squeeze", "Unsqueeze", "Reshape") and len(first.entries) == 1:
        rank = context.shapes.rank(node.outputs[0])
        entries, is_scalar = list(first.entries) if rank in (0, 1) else [], rank == 0
    if not entries:
        return None
    if None in entries:
        return [Sizes(tuple(entries), is_scalar)]
    plain = edit.vector(*entries)
    return edit.op("Reshape", plain, []) if is_scalar else plain


def _entries(
    context: Context, edit: Builder, x: Tensor, meaning: Meaning | None
) -> list[int | Tensor | None] | None:
    if meaning is not None:
        return list(meaning.entries) if isinstance(meaning, Sizes) else None
    if (values := integers(x)) is not None:
        return list(values)
    shape = context.shapes.static(x)
    return [edit.op("Gather", x, [index]) for index in range(shape[0])] if shape else None
