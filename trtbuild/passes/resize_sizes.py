"""Give a Resize the integer sizes that its scales were computed from."""

import itertools

import numpy as np

from trtbuild.graph import Builder, Constant, Node, Operand, Tensor
from trtbuild.passes.provenance import Traced, Tracer, same_axis
from trtbuild.rewrite.context import Context


def resize_sizes(context: Context) -> None:
    """Where scales are new size / old size, pass the new size itself: in floats, old * (new / old) can come
    out just below new, and lose a row. Constant scales stay, and so do scales that are data.
    """
    for node in context.nodes("Resize"):
        scales = node.input(2)
        if scales is None or isinstance(scales, Constant) or node.input(3):
            continue
        entries = Tracer(context.model, context.shapes).entries(scales)
        if not entries or not any(entry.ratio for entry in entries):
            continue
        axes = node.attrs.get("axes", range(len(entries)))
        if len(axes) != len(entries):
            continue
        if objection := _objection(context, node, list(zip(axes, entries, strict=True))):
            context.declined(node, objection)
            continue
        build = context.edit(node)
        sizes = _sizes(build, node.inputs[0], list(zip(axes, entries, strict=True)))
        no_scales = None if context.model.opset >= 13 else np.empty(0, np.float32)
        node.inputs = [node.inputs[0], node.inputs[1], build.tensor(no_scales), sizes]
        node.attrs.pop("keep_aspect_ratio_policy", None)  # it has no effect on scales, but has on sizes
        context.notes.setdefault("resized", []).append(node.source_name)
        context.changed(
            node, "takes integer sizes in place of scales of new size / old size", correction=True
        )


def _objection(context: Context, node: Node, scales: list[tuple[int, Traced]]) -> str | None:
    if node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return "its output size also depends on its region of interest"
    for axis, scale in scales:
        if scale.ratio is None:
            if not scale.is_whole_number:
                return f"its scale for axis {axis} is neither a ratio of sizes nor a whole number"
        elif not (scale.ratio[0].source or scale.ratio[0].is_whole_number):
            return f"its scale for axis {axis} is data, not a ratio of sizes"
        elif not _is_old_size(context, scale.ratio[1], node.inputs[0], axis):
            return f"its scale for axis {axis} does not divide by the input's own size"
    return None


def _is_old_size(context: Context, entry: Traced, image: Tensor, axis: int) -> bool:
    if entry.size_of and same_axis(context.shapes, entry.size_of, (image, axis)):
        return True
    shape = context.shapes.shape(image)
    old = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
    if old is None:
        return False
    if entry.number is not None:
        return entry.number == context.shapes.fixed(old)
    values = context.shapes.whole_numbers(entry.source[0]) if entry.source else None
    return entry.source is not None and values is not None and bool(values[entry.source[1]] == old)


def _sizes(build: Builder, image: Tensor, scales: list[tuple[int, Traced]]) -> Tensor:
    def origin(item: tuple[int, Traced]) -> Tensor | str:
        ratio = item[1].ratio
        return "scaled" if ratio is None else ratio[0].source[0] if ratio[0].source else "fixed"

    parts: list[Operand] = []
    for source, group in itertools.groupby(scales, origin):
        run = list(group)
        new = [scale.ratio[0] if scale.ratio else scale for _, scale in run]
        numbers = [int(entry.number or 0) for entry in new]
        if source == "fixed":
            parts.append(numbers)
        elif isinstance(source, str):
            old = build.dims(image, [axis for axis, _ in run])
            parts.append(old if set(numbers) == {1} else build.op("Mul", old, numbers))
        else:
            flat = build.op("Reshape", build.cast(source, np.int64), [-1])
            parts.append(build.op("Gather", flat, [entry.source[1] for entry in new if entry.source], axis=0))
    return build.vector(*parts)
