"""`pad: true`: make every size in the profiles run."""

from collections.abc import Mapping

import numpy as np

from trtbuild.graph import Builder, Node, Operand, Tensor, Variable, all_graphs
from trtbuild.rewrite.context import Context
from trtbuild.shapes import guards
from trtbuild.shapes.padding import Cells, Line, Padding, Pattern, plan_padding, refusal


def pad(context: Context) -> None:
    """Add zeros at the end of each input axis up to the next size that runs, and crop the outputs to the part
    that belongs to the real input. A size that already ran is neither padded nor cropped.
    """
    plan = plan_padding(context.model, context.shapes, context.profiles) if context.config.pad else None
    if plan is None:
        return
    graph = context.model.graph
    slots = plan.unpadded.signature.shapes
    inputs = [tensor for tensor in graph.inputs if plan.leaders.keys() & set(slots[tensor.name])]
    readers = {tensor: tensor.consumers for tensor in inputs}
    edit = Builder(context.model, graph, "pad")
    sizes = {name: _size(edit, inputs, slots, name) for name in plan.patterns}
    valid = {name: _next_valid(edit, size, plan, name) for name, size in sizes.items()}
    amounts = {name: edit.op("Sub", valid[name], size) for name, size in sizes.items()}
    for tensor in inputs:
        after = [amounts[plan.leaders[slot]] if slot in plan.leaders else 0 for slot in slots[tensor.name]]
        _pad_input(edit, tensor, readers[tensor], edit.vector([0] * len(after), *after))
        names = ", ".join(slot for slot in slots[tensor.name] if slot in plan.leaders)
        context.changed(
            [tensor.name], f"padded with zeros to the next size that runs ({names})", correction=True
        )
    for output, crops in plan.crops.items():
        if crops and isinstance(output, Variable) and output.producer:
            if isinstance(crops, Cells):
                places = _kept_cells(edit, crops, sizes, valid, plan)
                _crop_output(edit, output, "Gather", places, axis=crops.axis)
                context.notes.setdefault("pad_cells", {})[output.name] = crops.to_json()
            else:
                ends = edit.vector(*(_kept(edit, sizes, crop.kept, plan) for crop in crops))
                _crop_output(edit, output, "Slice", [0] * len(crops), ends, [crop.axis for crop in crops])
            context.changed([output.name], "cropped to match the input before padding", correction=True)
    for output in plan.uncropped:
        context.warn(
            f"Some sizes of the output '{output.name}' are not known, so `pad` does not crop those axes."
        )
    guards.forget(context.model, plan.unpadded.signature, plan.leaders)
    context.notes["pad"] = plan.unpadded.to_json()
    context.notes["pad_axes"] = plan.leaders
    context.notes["pad_blends"] = {output.name: node.label for output, node in plan.blended.items()}


def _size(
    edit: Builder, inputs: list[Variable], slots: Mapping[str, tuple[int | str, ...]], name: str
) -> Tensor:
    holder = next(tensor for tensor in inputs if name in slots[tensor.name])
    return edit.dims(holder, [slots[holder.name].index(name)])


def _larger(edit: Builder, a: Operand, b: Operand) -> Tensor:
    return edit.op("Where", edit.op("Less", a, b), b, a)  # Max takes integers only from opset 12


def _next_valid(edit: Builder, size: Tensor, plan: Padding, name: str) -> Tensor:
    pattern, (low, high) = plan.patterns[name], plan.ranges[name]
    result = _next_repeat(edit, size, pattern, low) if pattern.period else None
    for first, last in reversed(pattern.runs):
        inside = _larger(edit, size, [first]) if first > low else size
        always = result is None or high <= last
        result = inside if always else edit.op("Where", edit.op("Less", size, [last + 1]), inside, result)
    assert result is not None
    return result


def _next_repeat(edit: Builder, size: Tensor, pattern: Pattern, low: int) -> Tensor:
    period, options = pattern.period, []
    start = _larger(edit, size, [pattern.since]) if pattern.repeats_within(low, pattern.since - 1) else size
    for top, below in pattern.windows:
        periods = edit.op("Div", edit.op("Add", start, [period - 1 - top]), [period])
        first = edit.op("Add", edit.op("Mul", periods, [period]), [top - below])
        options.append(_larger(edit, start, first) if below else first)
    result = options[0]
    for option in options[1:]:
        result = edit.op("Where", edit.op("Less", option, result), option, result)
    return result


def _pad_input(edit: Builder, tensor: Variable, readers: list[Node], pads: Tensor) -> None:
    dtype = tensor.dtype
    if dtype is None or dtype.kind not in "fiubV":
        raise refusal(f"the input '{tensor.name}' does not hold numbers")
    if dtype == np.uint8 and all(reader.is_op("Cast") and reader.owner is edit.graph for reader in readers):
        # TensorRT can do nothing with uint8 but cast it.
        for cast in readers:
            _insert_after(edit, cast.outputs[0], "Pad", pads)
        return
    if dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize < 4):
        padded = edit.cast(edit.op("Pad", edit.cast(tensor, np.int32), pads), dtype)
    else:
        padded = edit.op("Pad", tensor, pads)
    _reroute(edit, readers, tensor, padded)


def _reroute(edit: Builder, readers: list[Node], old: Tensor, new: Tensor) -> None:
    """Make `readers`, and subgraphs that return `old`, use `new`."""
    for reader in readers:
        for index, operand in enumerate(reader.inputs):
            if operand is old:
                reader.inputs[index] = new
    for body in all_graphs(edit.graph):
        if body is not edit.graph:
            body.outputs = [new if output is old else output for output in body.outputs]


def _insert_after(edit: Builder, tensor: Variable, op: str, *operands: Operand, **attrs: int) -> Variable:
    """`tensor` becomes the result of `op` on what it was, which is returned."""
    producer, before = tensor.inputs[0], Variable(edit.model.fresh_name(tensor.name))
    producer.outputs[producer.outputs.index(tensor)] = before
    edit.define(tensor, op, before, *operands, **attrs)
    return before


def _kept(edit: Builder, sizes: Mapping[str, Tensor], line: Line, plan: Padding) -> Tensor:
    size = sizes[line.name]
    for op, number, neutral in (("Mul", line.times, 1), ("Add", line.plus, 0), ("Div", line.per, 1)):
        size = edit.op(op, size, [number]) if number != neutral else size
    empty = line.times * plan.ranges[line.name][0] + line.plus < line.per
    return _larger(edit, size, [1]) if empty else size


def _kept_cells(
    edit: Builder, cells: Cells, real: Mapping[str, Tensor], padded: Mapping[str, Tensor], plan: Padding
) -> Tensor:
    """Their places in the list."""
    parts, start = [], edit.tensor([0])
    for grid in cells.grids:
        places, count = start, edit.tensor([1])
        for depth, side in enumerate(side for side in reversed(grid) if side != 1):
            kept, whole = (
                edit.tensor([side]) if isinstance(side, int) else _kept(edit, sizes, side, plan)
                for sizes in (real, padded)
            )
            steps = edit.op("Mul", edit.op("Range", 0, edit.op("Gather", kept, 0), 1), count)
            along = edit.over_axes("Unsqueeze", steps, range(1, depth + 1)) if depth else steps
            places, count = edit.op("Add", places, along), edit.op("Mul", count, whole)
        parts.append(edit.op("Reshape", places, [-1]))
        start = edit.op("Add", start, count)
    return edit.vector(*parts)


def _crop_output(edit: Builder, output: Variable, op: str, *operands: Operand, **attrs: int) -> None:
    readers = output.consumers
    _reroute(edit, readers, output, _insert_after(edit, output, op, *operands, **attrs))
