"""`pad: true`: make every size in the profiles run."""

from collections.abc import Mapping

import numpy as np

from trtbuild.graph import Builder, Node, Operand, Tensor, Variable, all_graphs
from trtbuild.rewrite.context import Context
from trtbuild.shapes import guards
from trtbuild.shapes.padding import Crop, Padding, Pattern, plan_padding, refusal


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
    amounts = {
        name: edit.op("Sub", _next_valid(edit, size, plan, name), size) for name, size in sizes.items()
    }
    for tensor in inputs:
        after = [amounts[plan.leaders[slot]] if slot in plan.leaders else 0 for slot in slots[tensor.name]]
        _pad_input(edit, tensor, readers[tensor], edit.vector([0] * len(after), *after))
        names = ", ".join(slot for slot in slots[tensor.name] if slot in plan.leaders)
        context.changed(
            [tensor.name], f"padded with zeros to the next size that runs ({names})", correction=True
        )
    for output, crops in plan.crops.items():
        if crops and isinstance(output, Variable) and output.producer:
            _crop_output(edit, output, crops, [_kept(edit, sizes[crop.name], crop, plan) for crop in crops])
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


def _insert_after(edit: Builder, tensor: Variable, op: str, *operands: Operand) -> Variable:
    """`tensor` becomes the result of `op` on what it was, which is returned."""
    producer, before = tensor.inputs[0], Variable(edit.model.fresh_name(tensor.name))
    producer.outputs[producer.outputs.index(tensor)] = before
    edit.define(tensor, op, before, *operands)
    return before


def _kept(edit: Builder, size: Tensor, crop: Crop, plan: Padding) -> Tensor:
    for op, number, neutral in (("Mul", crop.times, 1), ("Add", crop.plus, 0), ("Div", crop.per, 1)):
        size = edit.op(op, size, [number]) if number != neutral else size
    empty = crop.times * plan.ranges[crop.name][0] + crop.plus < crop.per
    return _larger(edit, size, [1]) if empty else size


def _crop_output(edit: Builder, output: Variable, crops: list[Crop], ends: list[Tensor]) -> None:
    readers, axes = output.consumers, [crop.axis for crop in crops]
    whole = _insert_after(edit, output, "Slice", [0] * len(axes), edit.vector(*ends), axes)
    _reroute(edit, readers, output, whole)
