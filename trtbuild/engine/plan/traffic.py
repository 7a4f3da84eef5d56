"""The bytes that each kernel reads and writes.

The builder gives -1 for a size that varies, and merges and splits axes. Such a tensor takes its size from the
one, at the borders of the kernel's nodes, whose fixed sizes fit best.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from trtbuild.engine.plan.kernels import Kernel
from trtbuild.engine.plan.listing import Port
from trtbuild.graph import Model, Tensor, Variable
from trtbuild.ops import LAYERS
from trtbuild.profiles import Profile
from trtbuild.shapes import Analysis, Expr
from trtbuild.shapes.symbolic.evaluation import at

_REGROUPED, _PADDED = (
    2,
    3,
)  # how loosely two shapes fit; at 0 they are equal, and at 1 their fixed sizes multiply alike
_MOST_PADDING = 32  # channels


@dataclass(frozen=True)
class _Sized:
    dims: tuple[int, ...]  # as the builder would give them
    elements: int


@dataclass(frozen=True)
class Traffic:
    """None is a size that could not be found."""

    moved: int | None
    written: int | None


class Meter:
    """For one corner of one profile."""

    def __init__(self, model: Model, analysis: Analysis, profile: Profile | None, corner: str) -> None:
        self.analysis = analysis
        spans = analysis.signature.spans(profile) if profile else ()
        self.sizes = {name: span.at(corner)[index] for name, _, span, index in spans}
        ends = {x.name: self._sized(x) for x in (*model.graph.inputs, *model.graph.outputs)}
        self.ends = {name: sized.elements for name, sized in ends.items() if sized}
        self.held = dict(self.ends)  # the elements in each buffer so far
        self.last_written: int | None = None

    def measure(self, kernels: Sequence[Kernel]) -> list[Traffic]:
        return [self._traffic(kernel) for kernel in kernels]

    def elements(self, tensor: Tensor) -> int | None:
        return sized.elements if (sized := self._sized(tensor)) else None

    def _traffic(self, kernel: Kernel) -> Traffic:
        layer = kernel.layer
        made = [x for node in kernel.nodes for x in node.outputs]
        inside = set(kernel.nodes)
        taken = [x for node in kernel.nodes for x in node.inputs if x.producer not in inside]
        given = [x for x in made if not x.outputs or not inside.issuperset(x.outputs)]
        inputs = (
            layer.inputs if kernel.multiplies else dict.fromkeys(layer.inputs)
        )  # the same twice is read once
        read = [(port, self._read(port, taken, made)) for port in inputs]
        if not kernel.nodes:  # the builder's own step, on what the kernel before it wrote
            read = [(port, self.last_written if count is None else count) for port, count in read]
        most_read = max((count or 0 for _, count in read), default=0)
        written = [
            (port, self._written(kernel, port, most_read, given, made + taken)) for port in layer.outputs
        ]
        self.held |= {port.name: count for port, count in written if count is not None}
        most_written = max((count or 0 for _, count in written), default=0)
        self.last_written = most_written or None
        tables = {self.elements(node.inputs[0]) for node in kernel.nodes if node.is_op("Gather", "Slice")}
        for port in layer.constants:  # of a table, only some rows are read
            count = abs(math.prod(port.dims))
            read.append((port, min(count, most_written) if count in tables else count))
        return Traffic(_bytes(read + written), _bytes(written))

    def _read(self, port: Port, *candidates: Sequence[Tensor]) -> int | None:
        """A kernel may read only a part of a buffer."""
        if -1 not in port.dims:
            return math.prod(port.dims)
        counts = [count for _, count in self._best_fit(port, candidates)]
        if port.name in self.held:
            counts.append(round(self.held[port.name] * port.density))
        return min(counts, default=None)

    def _written(
        self, kernel: Kernel, port: Port, most_read: int, *candidates: Sequence[Tensor]
    ) -> int | None:
        if -1 not in port.dims:
            return math.prod(port.dims)
        if port.name in self.ends:
            return self.ends[port.name]
        if merged := self._merged_layers(kernel):
            return merged
        for looseness, count in self._best_fit(port, candidates):
            is_doubtful = looseness == _REGROUPED and most_read and not kernel.multiplies
            return min(count, most_read) if is_doubtful else count
        is_guess = any(self._sized(x) is None for node in kernel.nodes for x in node.outputs if x.name)
        return None if is_guess else most_read or None

    def _merged_layers(self, kernel: Kernel) -> int | None:
        """The elements of its one result, if it was made of several layers with the same input."""
        layers = [node for node in kernel.nodes if node.op in LAYERS]
        if (
            not kernel.multiplies
            or len(layers) < 2
            or kernel.kind == "attention"
            or len(kernel.layer.outputs) > 1
        ):
            return None
        counts = [self.elements(node.outputs[0]) for node in layers]
        is_side_by_side = len({node.inputs[0] for node in layers}) == 1
        return sum(filter(None, counts)) if is_side_by_side and None not in counts else None

    def _best_fit(self, port: Port, candidates: Sequence[Sequence[Tensor]]) -> list[tuple[int, int]]:
        """Its looseness and its elements, if any tensor fits."""
        fits = sorted(
            (looseness, tier, surplus, -count)
            for tier, tensors in enumerate(candidates)
            for sized in filter(None, (self._sized(x) for x in tensors if isinstance(x, Variable)))
            for looseness, surplus, count in _fit(port, sized)
        )
        return [(fit[0], -fit[-1]) for fit in fits[:1]]

    def _sized(self, tensor: Tensor) -> _Sized | None:
        shape = self.analysis.shape(tensor) if tensor.name else None
        if shape is None or None in shape:
            return None
        try:
            sizes = [at(dim, self.sizes) if isinstance(dim, Expr) else dim or 0 for dim in shape]
        except (KeyError, ArithmeticError):
            return None
        fixed = map(self.analysis.fixed, shape)
        return _Sized(tuple(-1 if size is None else size for size in fixed), math.prod(sizes))


def _fit(port: Port, tensor: _Sized) -> Iterator[tuple[int, int, int]]:
    """If they fit: how loosely, what the port's free sizes take in, and the elements that it then has."""
    wanted, fixed = abs(math.prod(port.dims)), abs(math.prod(tensor.dims))
    if not wanted or not fixed or tensor.dims.count(-1) < port.dims.count(-1):
        return
    if fixed % wanted == 0:
        yield int(port.dims != tensor.dims) + int(fixed != wanted), fixed // wanted, tensor.elements
        return
    for axis in (1, -1) if min(len(port.dims), len(tensor.dims)) > 1 else ():
        padded, size = port.dims[axis], tensor.dims[axis]
        if 0 < size < padded < size + _MOST_PADDING and (fixed // size * padded) % wanted == 0:
            yield _PADDED, 1, tensor.elements // size * padded


def _bytes(counts: Iterable[tuple[Port, int | None]]) -> int | None:
    bits = 0
    for port, count in counts:
        if count is None or port.bits is None:
            return None
        bits += count * port.bits
    return -(-bits // 8)
