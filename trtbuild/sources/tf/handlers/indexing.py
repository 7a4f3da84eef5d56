"""One-hot codes, and reading and writing parts of a tensor."""

from trtbuild.rewrite.terms import BOOL, END, INT64, Size, Term, product
from trtbuild.sources.tf.handlers.arithmetic import chosen
from trtbuild.sources.tf.handlers.call import Call, formula


@formula("OneHot", when=lambda call: call.attrs["axis"] == -1 or call.facts.shapes[0] is not None)
def one_hot(call: Call) -> Term:
    """A negative index sets nothing, where ONNX counts it from the end."""
    axis = call.attrs["axis"]
    classes = call.arange(call.entry(1)).trailing(0 if axis == -1 else call.rank() - axis)
    is_hot = call.input().to(INT64).unsqueeze(axis).equals(classes)
    return chosen(call.input(2), is_hot, call.input(3))


@formula("Empty")
def empty(call: Call) -> Term:
    return call.term(0, call.result_dtype).op("Expand", call.input().to(INT64))


@formula("InplaceUpdate InplaceAdd InplaceSub", opset=16)
def write_rows(call: Call) -> Term:
    table, rows, new = call.operands(3)
    reduction = None if call.op == "InplaceUpdate" else "add"
    new = -new if call.op == "InplaceSub" else new
    return table.op("ScatterND", rows.to(INT64).unsqueeze(1), new, reduction=reduction)


def _starts(call: Call, index: int, sizes: list[Size]) -> list[Term]:
    """XLA moves a window back until it fits."""
    starts = call.input(index).to(INT64)
    return [starts.take(axis).at_most(call.size(axis) - size).at_least(0) for axis, size in enumerate(sizes)]


@formula("XlaDynamicSlice")
def window(call: Call) -> Term:
    x, sizes = call.input(), [call.entry(2, axis) for axis in range(call.rank())]
    for axis, start in enumerate(_starts(call, 1, sizes)):
        x = x.take(call.arange(sizes[axis]) + start, axis)
    return x


@formula("XlaDynamicUpdateSlice")
def write_window(call: Call) -> Term:
    """Keras' slice_update. Gathers, so that the start need not be known as a size."""
    new, sizes, is_inside = call.input(1), call.sizes(1), call.term(True, BOOL)
    for axis, start in enumerate(_starts(call, 2, sizes)):
        places = call.arange(call.size(axis)) - start
        new = new.take(places.where(places.indexes(sizes[axis]), 0), axis)
        is_inside = is_inside & places.indexes(sizes[axis]).trailing(len(sizes) - 1 - axis)
    return chosen(new, is_inside, call.input())


@formula("TensorStridedSliceUpdate")
def write_slice(call: Call) -> Term:
    """The same slice of the cells' numbers says where each new value goes."""
    x, rank = call.input(), call.rank()
    places = call.arange(product(call.sizes())).op("Reshape", x.shape())
    count, axis = len(call.constant(3)), 0

    def has(mask: str, entry: int) -> bool:
        return bool(call.attrs[f"{mask}_mask"] >> entry & 1)

    for entry, stride in enumerate(call.constant(3).tolist()):
        if has("ellipsis", entry):
            axis += rank - sum(not has("new_axis", other) for other in range(count) if other != entry)
        elif has("new_axis", entry):
            places, axis = places.unsqueeze(axis), axis + 1
        elif has("shrink_axis", entry):
            places = places.take(call.entry(1, entry), axis)
        else:
            first, beyond = (0, END) if stride > 0 else (-1, -END)
            start = first if has("begin", entry) else call.entry(1, entry)
            stop = beyond if has("end", entry) else call.entry(2, entry)
            places = places.op("Slice", x.vector([start]), x.vector([stop]), [axis], [stride])
            axis += 1
    new = call.input(4).op("Expand", places.shape()).reshape(-1)
    return x.reshape(-1).op("ScatterElements", places.reshape(-1), new).op("Reshape", x.shape())


@formula("MirrorPad", when=lambda call: call.attrs["mode"] == "SYMMETRIC")
def pad_symmetrically(call: Call) -> Term:
    """tf2onnx uses Compress, whose size TensorRT takes to depend on the data."""
    x = call.input()
    for axis in range(call.rank()):
        before, after = call.entry(1, 2 * axis), call.entry(1, 2 * axis + 1)
        if before != 0 or after != 0:
            length = call.size(axis)
            places = call.arange(length + before + after) - before
            x = x.take(places.at_least(-1 - places).at_most(length * 2 - 1 - places), axis)
    return x
