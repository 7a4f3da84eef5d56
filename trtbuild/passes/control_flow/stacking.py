"""Go between a list of tensors of one shape and one tensor with an axis more."""

from collections.abc import Sequence

from trtbuild.graph import Builder, Tensor, Variable


def stack(edit: Builder, pieces: Sequence[Tensor], axis: int) -> Variable:
    return edit.op("Concat", *(edit.over_axes("Unsqueeze", piece, [axis]) for piece in pieces), axis=axis)


def move_axis(edit: Builder, x: Tensor, source: int, target: int, rank: int) -> Variable:
    order = [axis for axis in range(rank) if axis != source]
    order.insert(target, source)
    return edit.op("Transpose", x, perm=order)


def merge_leading_axis(
    edit: Builder, stacked: Tensor, axis: int, rank: int, like: Tensor | None = None
) -> Variable:
    """The pieces of `stacked`, each of `rank` axes, joined along `axis`. `like` has their other sizes."""
    source, shift = (stacked, 1) if like is None else (like, 0)
    sizes = [-1 if each == axis else edit.dims(source, [each + shift]) for each in range(rank)]
    return edit.op("Reshape", move_axis(edit, stacked, 0, axis, rank + 1), edit.vector(*sizes))
