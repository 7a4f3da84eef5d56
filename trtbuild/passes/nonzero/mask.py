"""One mask, and what the rules that follow its selections share."""

import math

import numpy as np

from trtbuild.graph import Node, Tensor, type_name
from trtbuild.passes.nonzero.selections import Index, Meaning, Selected
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import made_by


class Mask:
    def __init__(self, context: Context, source: Tensor, first: Node) -> None:
        self.context, self.source = context, source
        self.edit = context.edit(first)
        self.shape = context.shapes.shape(source) or ()
        self.rank = len(self.shape)

    def spread(self, trailing: int) -> Tensor:
        """The mask as booleans, with `trailing` more axes of size one."""
        mask = self.edit.cast(self.source, np.bool_)
        axes = range(self.rank, self.rank + trailing)
        return self.edit.over_axes("Unsqueeze", mask, axes) if trailing else mask

    def trailing(self, x: Tensor) -> int | None:
        """How many axes `x` has beyond the mask's, if its first ones are proved to be the mask's."""
        shape = self.context.shapes.shape(x)
        if shape is None or None in self.shape or len(shape) < self.rank:
            return None
        fixed = self.context.shapes.fixed
        pairs = zip(shape, self.shape, strict=False)
        alike = all(a == b or (fixed(a) is not None and fixed(a) == fixed(b)) for a, b in pairs)
        return len(shape) - self.rank if alike else None

    def covers_flat(self, x: Tensor) -> bool:
        shape = self.context.shapes.shape(x) or (None,)
        return None not in shape and self.shape == (math.prod(shape),)  # type: ignore[arg-type]

    def is_index(self, meaning: Meaning | None, *layouts: str) -> bool:
        whole = tuple(range(self.rank))
        return isinstance(meaning, Index) and meaning.axes == whole and meaning.layout in layouts

    def as_values(self, meaning: Meaning | None, x: Tensor) -> Meaning | None:
        """A vector of coordinates along one axis is also a selection, from that axis's numbering."""
        dtype = self.context.shapes.dtype(x)
        if not isinstance(meaning, Index) or meaning.layout != "n" or dtype is None:
            return meaning
        (axis,), edit = meaning.axes, self.edit
        numbers = edit.cast(edit.op("Range", 0, edit.dims(self.source, axis), 1), dtype)
        layout = [-1 if each == axis else 1 for each in range(self.rank)]
        return Selected(edit.op("Reshape", numbers, layout), 0)

    def is_same_for_all(self, x: Tensor, trailing: int) -> bool:
        """Whether broadcasting gives every selected element the same `x`."""
        shape = self.context.shapes.shape(x)
        return shape is not None and (
            len(shape) <= trailing or (len(shape) == trailing + 1 and shape[0] == 1)
        )

    def is_count(self, x: Tensor) -> bool:
        """Whether `x` is the sum of the mask, which is how PyTorch's dynamo exporter sizes a selection."""
        total, shapes = made_by(x, "ReduceSum"), self.context.shapes
        if (
            total is None
            or shapes.static(x) not in ((), (1,))
            or type_name(shapes.dtype(self.source)) != "bool"
        ):
            return False
        summed = total.inputs[0]
        while summed is not self.source and (step := made_by(summed, "Cast", "Flatten", "Reshape")):
            if type_name(shapes.dtype(summed)) not in ("bool", "int32", "int64"):
                return False
            summed = step.inputs[0]
        return summed is self.source
