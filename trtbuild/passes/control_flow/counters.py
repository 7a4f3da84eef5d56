"""Reads the small integer tensors of a Loop's body as linear functions of the step number."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trtbuild.graph import Constant, Node, Tensor, all_graphs, numpy_type
from trtbuild.ops import RESHAPES
from trtbuild.passes.control_flow.linear import Linear
from trtbuild.passes.control_flow.loops import Loop
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import integers, made_by, origin, steps_by_one
from trtbuild.shapes import Dim

_FEW = 16
_DEEPEST = 60
_EXACT_IN_FLOAT32 = 1 << 24


@dataclass(frozen=True)
class Positive:
    """The condition that every one of `values` is above zero."""

    values: frozenset[Linear]


Element = Linear | Positive | bool | None
Elements = list[Element]


class Counters:
    """tf2onnx compares and clamps integers as float32; they are read as the integers that they were."""

    def __init__(self, context: Context, loop: Loop) -> None:
        self.context, self.loop = context, loop
        self._graphs = set(all_graphs(loop.body))
        self._local: set[Tensor] = {x for graph in self._graphs for x in graph.inputs}
        given: dict[Tensor, Elements | None] = {
            loop.iteration: [Linear.of(loop.iteration)],
            loop.body.inputs[1]: [True],
        }
        self._known = dict(given)
        self._known.update({each.inside: [Linear.of(each.inside)] for each in loop.carried})
        for each in loop.carried:
            first, following = self.single(each.initial), self.single(each.updated)
            if isinstance(first, Linear) and isinstance(following, Linear):
                step = following - Linear.of(each.inside)
                if not step.terms and self._is_wide_integer(each.initial):
                    given[each.inside] = [first + Linear.of(loop.iteration) * step.offset]
        self._known = given

    def single(self, tensor: Tensor) -> Element:
        elements = self.elements(tensor)
        return elements[0] if elements is not None and len(elements) == 1 else None

    def elements(self, tensor: Tensor, depth: int = 0) -> Elements | None:
        """The elements of a scalar or vector, None for each that is not understood."""
        if tensor not in self._known:
            found = _literal(tensor) if isinstance(tensor, Constant) else self._computed(tensor, depth)
            if found in (None, [None]) and self._is_outer_scalar(tensor):
                found = [Linear.of(tensor)]
            self._known[tensor] = found
        return self._known[tensor]

    def lowest(self, value: Linear, plus: Dim = 0) -> int | None:
        """A lower bound of `value + plus` over every step and every shape in the profiles."""
        total = None if plus is None else plus + value.offset
        for tensor, factor in value.terms:
            if tensor is not self.loop.iteration:
                dim = self._dim(tensor)
            elif factor > 0:
                dim = 0
            else:
                count = self._dim(self.loop.limit)
                dim = None if count is None else count - 1
            total = None if total is None or dim is None else total + dim * factor
        return None if total is None else self.context.shapes.bounds(total)[0]

    def _dim(self, tensor: Tensor | None) -> Dim:
        value = None if tensor is None else self.context.shapes.value(tensor)
        return None if value is None or value.size != 1 else value.item()

    def _is_wide_integer(self, tensor: Tensor) -> bool:
        return self.context.shapes.dtype(tensor) in (np.int32, np.int64)

    def _is_outer_scalar(self, tensor: Tensor) -> bool:
        inner = tensor in self._local or (
            tensor.producer is not None and tensor.producer.owner in self._graphs
        )
        return (
            not inner and self._is_wide_integer(tensor) and self.context.shapes.static(tensor) in ((), (1,))
        )

    def _computed(self, tensor: Tensor, depth: int) -> Elements | None:
        node = tensor.producer
        if node is None or node.domain or depth > _DEEPEST:
            return None
        if node.op == "Shape":
            return self._growing_shape(node)
        rule = self._rule(node)
        if rule is None and node.op not in ("Concat", "Gather", "Slice", "Identity", *RESHAPES):
            return None
        operands = node.inputs if rule or node.op == "Concat" else node.inputs[:1]
        parts = [part for x in operands if (part := self.elements(x, depth + 1)) is not None]
        if len(parts) < len(operands):
            return None
        if rule is None:
            return self._moved(node, parts)
        width = max(map(len, parts))
        if any(len(part) not in (1, width) for part in parts):
            return None
        return [rule(*(part[index % len(part)] for part in parts)) for index in range(width)]

    def _moved(self, node: Node, parts: list[Elements]) -> Elements | None:
        if node.op in RESHAPES and len(parts[0]) > 1:
            return None
        if node.op in ("Concat", "Gather", "Slice") and self.context.shapes.rank(node.inputs[0]) != 1:
            return None
        if node.op == "Gather":
            index = integers(node.inputs[1])
            valid = index is not None and len(index) == 1 and -len(parts[0]) <= index[0] < len(parts[0])
            return [parts[0][index[0]]] if valid and index else None
        if node.op == "Slice":
            start, end = integers(node.input(1)), integers(node.input(2))
            return (parts[0][start[0] : end[0]] or None) if start and end and steps_by_one(node) else None
        return [element for part in parts for element in part]

    def _growing_shape(self, node: Node) -> Elements | None:
        """The shape of a carried tensor to which every step joins a piece of one size."""
        subject = origin(node.inputs[0])
        for each in self.loop.carried:
            join, shape = made_by(origin(each.updated), "Concat"), self.context.shapes.shape(each.initial)
            if not join or not shape or subject not in (each.inside, join.outputs[0]):
                continue
            axis = join.attrs["axis"]
            added = [self.context.shapes.shape(x) for x in join.inputs if x is not each.inside]
            sizes = [self.context.shapes.fixed(s[axis]) if s else None for s in (shape, *added)]
            if None in sizes or len(added) != len(join.inputs) - 1:
                return None
            first, *pieces = (size or 0 for size in sizes)
            dims: Elements = [None] * len(shape)
            dims[axis] = (Linear.of(self.loop.iteration) + int(subject is not each.inside)) * sum(
                pieces
            ) + first
            return dims[node.attrs.get("start", 0) : node.attrs.get("end")] or None
        return None

    def _rule(self, node: Node) -> Callable[..., Element] | None:
        if node.op == "Cast":
            return lambda x: _cast(x, numpy_type(node.attrs["to"]).name)
        if node.op in ("Max", "Min") and len(node.inputs) == 2:
            return lambda a, b: self._extreme(a, b, larger=node.op == "Max")
        return _RULES.get(node.op)

    def _extreme(self, a: Element, b: Element, *, larger: bool) -> Element:
        if isinstance(a, Linear) and isinstance(b, Linear):
            for high, low in ((a, b), (b, a)):
                if (gap := self.lowest(high - low)) is not None and gap >= 0:
                    return high if larger else low
        return None


def _literal(constant: Constant) -> Elements | None:
    if not 0 < constant.size <= _FEW or len(constant.shape) > 1 or constant.dtype.kind not in "bif":
        return None
    values = constant.values.reshape(-1).tolist()
    return [v if isinstance(v, bool) else Linear(int(v)) if float(v).is_integer() else None for v in values]


def _cast(x: Element, to: str) -> Element:
    if not isinstance(x, Linear):
        return x if to == "bool" else None
    exact = {"int64": 1 << 63, "int32": 1 << 31, "float64": 1 << 53, "float32": _EXACT_IN_FLOAT32}
    if to == "float32" and not x.terms:
        return Linear(int(np.float32(x.offset)))
    return x if abs(x.offset) < exact.get(to, 0) else None


def _numbers(rule: Callable[..., Element]) -> Callable[..., Element]:
    return lambda *values: rule(*values) if all(isinstance(x, Linear) for x in values) else None


def _positive(value: Linear) -> Element:
    return Positive(frozenset([value])) if value.terms else value.offset > 0


def _and(a: Element, b: Element) -> Element:
    if isinstance(a, Positive) and isinstance(b, Positive):
        return Positive(a.values | b.values)
    return False if a is False or b is False else b if a is True else a if b is True else None


def _not(a: Element) -> Element:
    if isinstance(a, Positive) and len(a.values) == 1:
        return _positive(next(iter(a.values)) * -1 + 1)
    return not a if isinstance(a, bool) else None


_RULES: dict[str, Callable[..., Element]] = {
    "Add": _numbers(lambda a, b: a + b),
    "Sub": _numbers(lambda a, b: a - b),
    "Neg": _numbers(lambda a: a * -1),
    "Mul": _numbers(lambda a, b: a * b.offset if not b.terms else b * a.offset if not a.terms else None),
    "Less": _numbers(lambda a, b: _positive(b - a)),
    "LessOrEqual": _numbers(lambda a, b: _positive(b - a + 1)),
    "Greater": _numbers(lambda a, b: _positive(a - b)),
    "GreaterOrEqual": _numbers(lambda a, b: _positive(a - b + 1)),
    "Equal": _numbers(lambda a, b: None if (a - b).terms else a == b),
    "And": _and,
    "Not": _not,
    "Where": lambda condition, a, b: a if condition is True else b if condition is False else None,
}
