"""Which axes have a padded size, and which numbers in the graph are computed from one."""

from trtbuild.graph import Constant, Node, Tensor
from trtbuild.ops import those
from trtbuild.shapes.analysis import Analysis
from trtbuild.shapes.facts import Dim
from trtbuild.shapes.symbolic.expr import Expr, slope, symbols_of

# Their first input gives the values, and the others only say where those go.
_PLACES_VALUES = those(lambda op: op.sizes and 0 not in op.sizes) - {"OneHot"} | {
    "Gather",
    "Squeeze",
    "Unsqueeze",
}


class PaddedSizes:
    def __init__(self, analysis: Analysis, names: set[str]) -> None:
        self.analysis, self.names = analysis, names
        self._counts: set[Tensor] = set()

    def axes(self, tensor: Tensor) -> list[int]:
        shape = self.analysis.shape(tensor) or ()
        return [axis for axis, dim in enumerate(shape) if symbols_of(dim) & self.names]

    def grows(self, size: Dim) -> bool:
        """False of a remainder, which stays small."""
        if not isinstance(size, Expr) or not size.symbols & self.names:
            return False
        return slope(size) != 0 if len(size.symbols) == 1 else True

    def is_count(self, tensor: Tensor) -> bool:
        """Whether its values grow with the padded size, where they should have followed the real one."""
        return tensor in self._counts

    def note(self, node: Node) -> None:
        """Nodes must come in order."""
        if node.is_op("Shape", "Size"):
            derived = bool(self.axes(node.inputs[0]))
        elif node.is_op("ConstantOfShape", "Range") or node.bodies:
            derived = node.op == "Range" and self.is_count(node.inputs[0])
        elif node.op in _PLACES_VALUES:
            derived = self.is_count(node.inputs[0])
        else:
            meets_padding = any(self.axes(x) and not self.is_count(x) for x in node.inputs)
            derived = not meets_padding and any(map(self.is_count, node.inputs))
        for tensor in node.outputs if derived else ():
            values = self.analysis.whole_numbers(tensor)
            if values is None or any(value is None or self.grows(value) for value in values):
                self._counts.add(tensor)

    def counts_from_the_end(self, node: Node) -> bool:
        """As in `size - 1 - positions`. Scaling by the size, or clamping to it, changes little."""
        if node.is_op("Range"):
            return self.is_count(node.inputs[0])
        with_count = node.is_op("Add", "Equal", "Mod", "Sub") and any(map(self.is_count, node.inputs))
        return with_count and any(self.axes(x) and not self.is_count(x) for x in node.inputs)

    def may_be_negative(self, indices: Tensor) -> bool:
        """As in `positions - 1`, whose first entry wraps around to the padding."""
        maker = indices.producer
        while maker and (maker.is_op("Cast", "Transpose") or maker.op in _PLACES_VALUES):
            maker = maker.inputs[0].producer
        if maker is None or not self.axes(maker.outputs[0]):
            return False
        constants = [x for x in maker.inputs if isinstance(x, Constant)]
        below_zero = maker.is_op("Add", "Concat", "Mul", "Range") and any(
            (x.values < 0).any() for x in constants
        )
        return below_zero or maker.is_op("Neg", "Sub")
