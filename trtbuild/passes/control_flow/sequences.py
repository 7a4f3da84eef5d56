import numpy as np

from trtbuild.graph import Builder, Node, Tensor, Variable, copy_into, onnx_type
from trtbuild.passes.control_flow.linear import scalar
from trtbuild.passes.control_flow.stacking import merge_leading_axis, move_axis, stack
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import fresh_variable, known, made_by, origin

_MOST_PIECES = 4096
_LONGEST_SPELT_OUT = 256
_LISTINGS = ("SequenceConstruct", "SequenceEmpty")
_READERS = ("SequenceAt", "SequenceLength", "ConcatFromSequence")


def lower_sequences(context: Context) -> None:
    """Replace sequences, which TensorRT lacks, by plain tensors: one for each element where the length is
    known, and the unsplit tensor where a SplitToSequence made them."""
    ops = ("SequenceInsert", "SequenceErase", "SplitToSequence")
    if context.focus is None and not any(context.nodes(*_LISTINGS, *ops)):
        return
    lists = _Lists(context)
    for node in context.nodes(*ops, *_READERS, "SequenceMap"):
        lists.visit(node)
    for node in reversed(list(context.nodes("If"))):
        lists.split_results(node)


class _Lists:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.elements: dict[Tensor, list[Tensor]] = {}

    def of(self, sequence: Tensor) -> list[Tensor] | None:
        sequence = origin(sequence)
        if sequence not in self.elements and (maker := made_by(sequence, *_LISTINGS)):
            self.elements[sequence] = list(maker.inputs)
        return self.elements.get(sequence)

    def visit(self, node: Node) -> None:
        if node.op == "SplitToSequence":
            if (pieces := _split(self.context, node)) is not None:
                self._construct(node, [pieces])
        elif (elements := self.of(node.inputs[0])) is None:
            self._read_unsplit(node)
        elif node.op == "SequenceMap":
            self._map(node, len(elements))
        elif node.op in _READERS:
            self._read(node, elements)
        else:
            self._edit(node, elements)

    def split_results(self, node: Node) -> None:
        """Let an If return the elements of a sequence that has one length in both branches."""
        for index in reversed(range(len(node.outputs))):
            lists = [self.of(body.outputs[index]) or [] for body in node.bodies]
            if not lists[0] or len(lists[0]) != len(lists[1]):
                continue
            sequence = node.outputs.pop(index)
            results = [fresh_variable(self.context, sequence) for _ in lists[0]]
            node.outputs.extend(results)
            for body, elements in zip(node.bodies, lists, strict=True):
                inside = Builder(self.context.model, body, node.name)
                del body.outputs[index]
                body.outputs += [inside.op("Identity", element) for element in elements]
            self.context.edit(node).define(sequence, "SequenceConstruct", *results)
            self.context.changed(node, "both branches return sequences of one length")

    def _construct(self, node: Node, lists: list[list[Tensor]]) -> None:
        edit, outputs = self.context.edit(node), list(node.outputs)
        edit.replace(node, *(edit.op("SequenceConstruct", *elements) for elements in lists))
        self.elements.update(zip(outputs, lists, strict=True))
        self.context.changed(node, "the sequence's length is known")

    def _position(self, node: Node, index: int, default: int) -> int | None:
        if node.input(index) is None:
            return default
        value = known(self.context, node.inputs[index])
        return None if value is None else int(value.item())

    def _edit(self, node: Node, elements: list[Tensor]) -> None:
        inserts = node.op == "SequenceInsert"
        position = self._position(node, 1 + inserts, len(elements) if inserts else -1)
        if position is None or not -len(elements) <= position < len(elements) + inserts:
            return self.context.declined(node, "its position is not a constant inside the sequence")
        # Taking over the list of a sequence that nothing else reads keeps a long chain linear.
        taken_over = node.inputs[0] in self.elements and self.context.sole_consumer(node.inputs[0]) is node
        edited = self.elements[node.outputs[0]] = elements if taken_over else list(elements)
        if inserts:
            edited.insert(position, member := node.inputs[1])
        else:
            member = edited.pop(position)
        if self.context.focus is not None and len(edited) <= _LONGEST_SPELT_OUT:
            self._spell_out(node, edited, member)
        return None

    def _spell_out(self, node: Node, elements: list[Tensor], member: Tensor) -> None:
        """In a cascade, the node's readers are shown to a later call, which lacks these lists."""
        if elements:
            self._construct(node, [elements])
        elif (dtype := self.context.shapes.dtype(member)) is not None:
            edit = self.context.edit(node)
            edit.replace(node, edit.op("SequenceEmpty", dtype=onnx_type(dtype)))
            self.context.changed(node, "the sequence's length is known")

    def _read(self, node: Node, elements: list[Tensor]) -> None:
        edit = self.context.edit(node)
        result: Tensor
        if node.op == "SequenceLength":
            result = edit.const(len(elements), np.int64)
        elif not elements:
            return
        elif node.op == "ConcatFromSequence":
            axis = node.attrs["axis"]
            joined = node.attrs.get("new_axis")
            result = stack(edit, elements, axis) if joined else edit.op("Concat", *elements, axis=axis)
        elif (position := self._position(node, 1, 0)) is not None:
            if not -len(elements) <= position < len(elements):
                self.context.declined(node, "its position is outside the sequence")
                return
            result = elements[position]
        elif self._alike(elements):
            result = edit.op("Gather", stack(edit, elements, 0), scalar(edit, node.inputs[1]), axis=0)
        else:
            self.context.declined(node, "its position is computed, and the elements may differ in shape")
            return
        edit.replace(node, result)
        self.context.changed(node, "the sequence's length is known")

    def _alike(self, elements: list[Tensor]) -> bool:
        shape, *others = {self.context.shapes.shape(element) for element in elements}
        return not others and shape is not None and None not in shape

    def _map(self, node: Node, length: int) -> None:
        lists = [self.of(x) for x in node.inputs]
        for x, elements in zip(node.inputs, lists, strict=True):
            if len(elements) != length if elements is not None else not is_tensor(self.context, x):
                return
        rows = [
            copy_into(
                self.context.model,
                node.attrs["body"],
                node.owner,
                [
                    x if elements is None else elements[index]
                    for x, elements in zip(node.inputs, lists, strict=True)
                ],
            )
            for index in range(length)
        ]
        if rows:
            self._construct(node, [list(column) for column in zip(*rows, strict=True)])

    def _read_unsplit(self, node: Node) -> None:
        split = made_by(origin(node.inputs[0]), "SplitToSequence")
        if split and node.op in _READERS and (result := _from_unsplit(self.context, split, node)) is not None:
            self.context.edit(node).replace(node, result)
            self.context.changed(node, "the sequence is a tensor cut into equal pieces")


def is_tensor(context: Context, value: Tensor) -> bool:
    """Whether `value` is known to be neither a sequence nor an optional."""
    source = origin(value)
    if isinstance(source, Variable) and source.other_type is not None:
        return False
    if (maker := source.producer) is None or maker.bodies:
        return context.shapes.rank(source) is not None
    return maker.op in _READERS or not ("Sequence" in maker.op or "Optional" in maker.op)


def _split(context: Context, node: Node) -> list[Tensor] | None:
    x, given, axis, edit = node.inputs[0], node.input(1), node.attrs.get("axis", 0), context.edit(node)
    sizes = known(context, given)
    if given is not None and sizes is None:
        layout = context.shapes.static(given)
        if layout is None or len(layout) != 1 or not layout[0] or context.model.opset < 13:
            return None
        return list(edit.node("Split", [x, edit.cast(given, np.int64)], layout[0], axis=axis).outputs)
    if sizes is not None and sizes.ndim:
        lengths = sizes.tolist()
    else:
        shape, chunk = context.shapes.shape(x), 1 if sizes is None else int(sizes)
        total = context.shapes.fixed(shape[axis]) if shape else None
        if not total or chunk < 1 or total > chunk * _MOST_PIECES:
            return None
        lengths = [min(chunk, total - start) for start in range(0, total, chunk)]
    if not lengths:
        return None
    if _drops_axis(context, node):
        return [edit.op("Gather", x, index, axis=axis) for index in range(len(lengths))]
    if context.model.opset < 13:
        return list(edit.node("Split", [x], len(lengths), axis=axis, split=lengths).outputs)
    return list(edit.node("Split", [x, lengths], len(lengths), axis=axis).outputs)


def _drops_axis(context: Context, split: Node) -> bool:
    """The standard ignores `keepdims` once `split` is given; PyTorch and ONNX Runtime heed it for size 1."""
    size = known(context, split.input(1))
    unit = split.input(1) is None or (size is not None and size.ndim == 0 and size.item() == 1)
    return unit and not split.attrs.get("keepdims", 1)


def _from_unsplit(context: Context, split: Node, reader: Node) -> Tensor | None:
    x, given, edit = split.inputs[0], split.input(1), context.edit(reader)
    axis, drops = split.attrs.get("axis", 0), _drops_axis(context, split)
    if given is not None and context.shapes.rank(given) != 0:
        return None
    if reader.op == "ConcatFromSequence":
        return _rejoined(context, split, reader)
    if reader.op == "SequenceAt" and (drops or given is None):
        position = edit.op("Reshape", reader.inputs[1], [] if drops else [1])
        return edit.op("Gather", x, position, axis=axis)
    chunk = edit.const(1, np.int64) if given is None else scalar(edit, given)
    length = edit.op("Div", edit.op("Add", edit.dims(x, axis), edit.op("Sub", chunk, 1)), chunk)
    if reader.op == "SequenceLength":
        return length
    position = scalar(edit, reader.inputs[1])
    position = edit.op("Where", edit.op("Less", position, 0), edit.op("Add", position, length), position)
    start = edit.op("Reshape", edit.op("Mul", position, chunk), [1])
    return edit.op("Slice", x, start, edit.op("Add", start, chunk), [axis])


def _rejoined(context: Context, split: Node, reader: Node) -> Tensor | None:
    x, edit = split.inputs[0], context.edit(reader)
    source, target, stacks = split.attrs.get("axis", 0), reader.attrs["axis"], reader.attrs.get("new_axis")
    drops = _drops_axis(context, split)
    if source == target and drops == bool(stacks):
        return x
    if not (rank := context.shapes.rank(x)) or (not drops and split.input(1) is not None):
        return None
    if not drops:
        x, rank, source = edit.over_axes("Unsqueeze", x, [source % rank]), rank + 1, source % rank + 1
        x, source = move_axis(edit, x, source, 0, rank), 0
    if stacks:
        return move_axis(edit, x, source % rank, target % rank, rank)
    return merge_leading_axis(edit, move_axis(edit, x, source % rank, 0, rank), target % (rank - 1), rank - 1)
