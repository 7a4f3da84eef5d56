"""Make a graph measure itself: each tensor is reduced to a number as soon as it is made.

So the runtime holds no more activations than it would anyway. Subgraphs hand their numbers outwards.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from trtbuild.cpu.rounding import FP32
from trtbuild.graph import Builder, Constant, Graph, Model, Node, Variable


class Measure(Enum):
    """Each is combined over samples and iterations by taking the maximum."""

    LARGEST = "the largest magnitude"
    LARGEST_FINITE = "the same without infinities, which is slower"
    MINUS_SMALLEST = "the smallest magnitude that is not zero, negated"
    SIZE = "the number of elements"
    STEP = "of a body: 0 if it ran, or for a Loop's the last step that did"


@dataclass(frozen=True)
class Probe:
    name: str  # of a tensor, or as `body_name` gives it
    measure: Measure


Chooser = Callable[[Variable], Iterable[Measure]]


def body_name(node: Node, body: Graph) -> str:
    return next(f"{node.name} {role}" for role, value in node.attrs.items() if value is body)


def instrument(model: Model, choose: Chooser) -> list[Probe]:
    """Add a vector of measures as the model's last output. One that was never reached is minus infinity."""
    vector, probes = _Instrumenter(model, choose).collect(model.graph)
    model.graph.outputs = [*model.graph.outputs, vector]
    return probes


class _Instrumenter:
    def __init__(self, model: Model, choose: Chooser) -> None:
        self.model, self.choose = model, choose
        self.shared = Builder(model, model.graph, "probe")
        self.one_axis = self.shared.const([1], np.int64)
        self.infinity = self.shared.const(np.inf, FP32)
        self.zero = self.shared.const(0, FP32)

    def collect(self, owner: Graph, holder: Node | None = None) -> tuple[Variable, list[Probe]]:
        """Nodes are added right after what they measure, so the graph stays sorted."""
        edit = Builder(self.model, owner, "probe")
        parts: list[Variable] = []
        probes: list[Probe] = []

        def watch(tensors: Iterable[Variable]) -> None:
            for tensor in (x for x in tensors if x.name and x.dtype is not None and x.dtype == FP32):
                for measure in self.choose(tensor):
                    parts.append(self._measured(edit, tensor, measure))
                    probes.append(Probe(tensor.name, measure))

        nodes, owner.nodes = owner.nodes, []
        if holder:
            step = edit.cast(owner.inputs[0], FP32) if holder.op == "Loop" else self.zero
            parts.append(edit.op("Reshape", step, self.one_axis))
            probes.append(Probe(body_name(holder, owner), Measure.STEP))
        watch(owner.inputs)
        for node in nodes:
            owner.nodes.append(node)
            watch(node.outputs)
            if node.is_op("If", "Loop", "Scan"):
                vector, inner = self._from_branches(node) if node.op == "If" else self._from_loop(node)
                parts.append(vector)
                probes += inner
        return self._joined(edit, [*parts, self._unreached(0)]), probes

    def _measured(self, edit: Builder, tensor: Variable, measure: Measure) -> Variable:
        if measure is Measure.SIZE:
            return edit.op("Reshape", edit.cast(edit.op("Size", tensor), FP32), self.one_axis)
        size = edit.op("Abs", tensor)
        if measure is Measure.LARGEST_FINITE:
            size = edit.op("Where", edit.op("Less", size, self.infinity), size, self.zero)
        elif measure is Measure.MINUS_SMALLEST:
            size = edit.op("Neg", edit.op("Where", edit.op("Greater", size, self.zero), size, self.infinity))
        return edit.op("Reshape", edit.op("ReduceMax", size), self.one_axis)

    def _unreached(self, count: int) -> Constant:
        return self.shared.const(np.full(count, -np.inf), FP32)

    def _joined(self, edit: Builder, parts: Iterable[Variable | Constant]) -> Variable:
        vector = edit.op("Concat", *parts, axis=0)
        vector.dtype, vector.shape = FP32, [None]
        return vector

    def _result(self) -> Variable:
        return Variable(self.model.fresh_name("probe"), FP32, [None])

    def _from_branches(self, node: Node) -> tuple[Variable, list[Probe]]:
        first, second = node.bodies
        (one, ones), (other, others) = self.collect(first, node), self.collect(second, node)
        for body, parts in (
            (first, (one, self._unreached(len(others)))),
            (second, (self._unreached(len(ones)), other)),
        ):
            body.outputs.append(self._joined(Builder(self.model, body, "probe"), parts))
        node.outputs.append(self._result())
        return node.outputs[-1], ones + others

    def _from_loop(self, node: Node) -> tuple[Variable, list[Probe]]:
        """The running maximum becomes the first value that the Loop or Scan carries."""
        (body,) = node.bodies
        vector, probes = self.collect(body, node)
        before = self._result()
        after = Builder(self.model, body, "probe").op("Max", before, vector)
        after.dtype, after.shape = FP32, [None]
        is_loop = node.op == "Loop"
        while is_loop and len(node.inputs) < 2:
            node.inputs.append(Variable(""))
        node.inputs.insert(2 if is_loop else 0, self._unreached(len(probes)))
        body.inputs.insert(2 if is_loop else 0, before)
        body.outputs.insert(1 if is_loop else 0, after)
        node.outputs.insert(0, self._result())
        return node.outputs[0], probes
