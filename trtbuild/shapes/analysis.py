"""The result of shape inference, as the rest of trtbuild sees it."""

import contextlib
import functools
import gc
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from trtbuild.graph import Array, Constant, DType, Model, Tensor, Variable, all_graphs
from trtbuild.profiles import Profile
from trtbuild.shapes.facts import Demand, Dim, Fact, elements, is_known, read
from trtbuild.shapes.guards import Assumed, assumed, guards_of
from trtbuild.shapes.inference import Inference
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE, Bounds, Interval
from trtbuild.shapes.symbolic.evaluation import Evaluator
from trtbuild.shapes.symbolic.expr import Atom, Expr


class Analysis:
    """Each answer holds at every size inside the profiles at which the graph runs. None means unknown.

    Without profiles, each free size is taken to be at least 1.
    """

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._algebra = inference.algebra
        self.signature = inference.signature
        self.demands: list[Demand] = list(inference.demands.values())
        self.unproved: list[str] = list(inference.unproved.values())
        self._guards = guards_of(inference.model)

    @functools.cached_property
    def assumed(self) -> Assumed:
        """What the exporter took for granted. No other answer here relies on it."""
        return assumed(self._guards, self.signature, self._algebra)

    @property
    def ranges(self) -> Mapping[str, Interval]:
        return self._algebra.ranges

    def fact(self, tensor: Tensor) -> Fact:
        """With the names of the sizes that the other answers call unknown."""
        return self._inference.fact(tensor)

    def dtype(self, tensor: Tensor) -> DType | None:
        return tensor.dtype if isinstance(tensor, Constant) else self._inference.fact(tensor).dtype

    def rank(self, tensor: Tensor) -> int | None:
        shape = self.shape(tensor)
        return None if shape is None else len(shape)

    def shape(self, tensor: Tensor) -> tuple[Dim, ...] | None:
        if isinstance(tensor, Constant):
            return tensor.shape
        shape = self._inference.fact(tensor).shape
        return None if shape is None else tuple(size if is_known(size) else None for size in shape)

    def bounds(self, dim: Dim) -> tuple[int, int | None]:
        """No value is outside them, though not every value between them need occur."""
        if not isinstance(dim, Expr):
            return (0, None) if dim is None else (dim, dim)
        low, high = self._algebra.bounds(dim)
        if any(self._algebra.ranges[name][1] == LARGEST_SIZE for name in dim.symbols):
            least, most = self._wider.bounds(dim)
            return min(low, least), high if most <= high else None
        return low, high

    @functools.cached_property
    def _wider(self) -> Bounds:
        ranges = self._algebra.ranges.items()
        return Bounds(
            {name: (low, high << 16 if high == LARGEST_SIZE else high) for name, (low, high) in ranges}
        )

    def fixed(self, dim: Dim) -> int | None:
        return self._algebra.fixed(dim) if isinstance(dim, Expr) else dim

    def static(self, tensor: Tensor) -> tuple[int, ...] | None:
        shape = self.shape(tensor)
        sizes = tuple(size for dim in shape or () if (size := self.fixed(dim)) is not None)
        return sizes if shape is not None and len(sizes) == len(shape) else None

    def value(self, tensor: Tensor) -> Array | None:
        """The elements of a small integer or boolean tensor, each a `Dim`. A condition is 0 or 1."""
        fact = self._inference.fact(tensor)
        if fact.value is None or fact.dtype is None or fact.dtype.kind not in "iub":
            return None
        return elements([item if is_known(item) else None for item in fact.value.flat], fact.value.shape)

    def whole_numbers(self, tensor: Tensor) -> list[Dim] | None:
        """As `value`, but flat and for floats too: an element that may have a fraction is None."""
        value = self._inference.fact(tensor).value
        return None if value is None else [_whole(item) for item in value.flat]

    def constant(self, tensor: Tensor) -> Array | None:
        """The tensor's value, if it is the same throughout the profiles. For a Constant, this reads it."""
        if isinstance(tensor, Constant):
            return read(tensor)
        fact = self._inference.fact(tensor)
        if fact.value is None:
            return None
        items = [self._settled(item) for item in fact.value.flat]
        if None in items:
            return None
        try:
            return np.array(items, fact.dtype).reshape(fact.value.shape)
        except OverflowError:
            return None

    def _settled(self, item: object) -> object:
        if not isinstance(item, Atom):
            return self._algebra.fixed(item) if isinstance(item, Expr) else item
        ranges = {name: self._algebra.ranges[name] for name in item.symbols}
        if any(low != high for low, high in ranges.values()):
            return None
        return Evaluator({name: low for name, (low, _) in ranges.items()})(item)


def _whole(item: object) -> Dim:
    if isinstance(item, float):
        return int(item) if item.is_integer() else None
    return item if isinstance(item, int | Expr) and is_known(item) else None


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Each full collection walks the whole graph, which would make a large one more than linearly slow."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_uninterrupted()
def infer(model: Model, profiles: Sequence[Profile] = ()) -> Analysis:
    """Work out every tensor's type and shape from the inputs alone. The model is not changed."""
    inference = Inference(model, profiles)
    inference.run()
    return Analysis(inference)


@_uninterrupted()
def annotate(model: Model, analysis: Analysis) -> None:
    """Replace what the graph declares of its tensors with what is known. The model's inputs are kept."""
    for graph in all_graphs(model.graph):
        inner = graph.inputs if graph is not model.graph else []
        ends = {*graph.inputs, *graph.outputs}
        for tensor in (*inner, *(tensor for node in graph.nodes for tensor in node.outputs)):
            if tensor.name and not tensor.other_type:
                _declare(tensor, analysis, keep_rank=tensor in ends)


def _declare(tensor: Variable, analysis: Analysis, *, keep_rank: bool) -> None:
    dtype, shape = analysis.dtype(tensor), analysis.shape(tensor)
    if dtype is not None:
        tensor.dtype = dtype
    if shape is not None:
        tensor.shape = [str(dim) if isinstance(dim, Expr) else dim for dim in shape]
    else:  # the checker wants a rank on a graph's outputs
        tensor.shape = [None] * len(tensor.shape) if keep_rank and tensor.shape is not None else None
