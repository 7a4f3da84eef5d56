"""Carry formulas through tf2onnx as single opaque nodes, and write them out in the converted graph.

So its optimizers, which assume things of the nodes that they meet, never see inside one.
"""

from collections.abc import Collection, Container
from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from trtbuild import graph
from trtbuild.graph.opset import raise_opset
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.terms import UNKNOWN, Term
from trtbuild.sources.request import Dims
from trtbuild.sources.tf.handlers.call import FORMULAS, Call, Facts, Formula

_OPAQUE, _REFUSED = "TrtbuildFormula", "TrtbuildRefused"


class Deferred:
    """`users` are the operators that a user handles. `refused` has, by node, its operator and the reason."""

    def __init__(self, users: Collection[str]) -> None:
        self.users = users
        self.refused: dict[str, tuple[str, str]] = {}
        self._calls: list[tuple[Formula, Facts]] = []
        self._opset = 0
        self.warnings: list[str] = []

    def take(self, host: Any, ops: Container[str] = FORMULAS) -> None:
        """Make opaque each node of a tf2onnx graph that has a formula."""
        for node in host.get_nodes():
            if node.type in ops and node.type not in self.users and not node.need_skip():
                self.defer(node, FORMULAS[node.type], facts_of(node))

    def defer(self, node: Any, formula: Formula, facts: Facts) -> None:
        trial = _trial(node, facts)
        try:
            if not formula.when(trial):
                return
            formula.write(trial)
        except DeclinedError as reason:
            self.refuse(node, str(reason))
            return
        self._opset = max(self._opset, formula.opset, trial.opset)
        node.type, node.skip_conversion = _OPAQUE, True
        node.attr.clear()
        node.set_attr("call", len(self._calls))
        self._calls.append((formula, facts))

    def refuse(self, node: Any, reason: str) -> None:
        """It is reported only if an output needs it: tf2onnx then says that it lacks the operator."""
        self.refused[node.name] = node.type, reason
        node.type, node.skip_conversion = _REFUSED, False

    def write_out(self, model: graph.Model) -> None:
        if any(node.op == _OPAQUE for node in graph.all_nodes(model.graph)):
            raise_opset(model, self._opset)
        for node in [node for node in graph.all_nodes(model.graph) if node.op == _OPAQUE]:
            formula, facts = self._calls[node.attrs["call"]]
            builder = graph.Builder.at(model, node)
            results = formula.write(call := Call(builder, node, facts))
            self.warnings += [f"{facts.op} '{node.name}': {message}." for message in call.warnings]
            terms = [results] if isinstance(results, Term) else results
            builder.replace(node, *(None if term is None else term.tensor for term in terms))
        graph.tidy(model)
        for node in graph.all_nodes(model.graph):
            model.opsets.setdefault(node.domain, 1)


def facts_of(node: Any, imaginary: dict[int, int] | None = None) -> Facts:
    host = node.graph
    return Facts(
        node.type,
        {name: _plain(attribute) for name, attribute in node.attr.items()},
        [dtype_of(host, name) for name in node.input],
        [dims_of(host, name) for name in node.input],
        [dtype_of(host, name) for name in node.output],
        [maker.type if maker else "" for maker in node.inputs],
        imaginary or {},
    )


def dtype_of(host: Any, tensor: str) -> graph.DType:
    code = host.get_dtype(tensor)
    return graph.numpy_type(code) if isinstance(code, int) and code else UNKNOWN


def dims_of(host: Any, tensor: str) -> Dims | None:
    shape = host.get_shape(tensor)
    return None if shape is None else tuple(None if n is None or n < 0 else int(n) for n in shape)


def _plain(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _trial(node: Any, facts: Facts) -> Call:
    """The call in a graph of its own: what a formula declines is then known along with all other faults."""
    model = graph.Model(graph.Graph(), {"": 18})
    inputs = [
        graph.Constant(name, np.asarray(maker.get_tensor_value(as_list=False)))
        if maker is not None and maker.is_const()
        else graph.Variable(name)
        for name, maker in zip(node.input, node.inputs, strict=True)
    ]
    twin = graph.Node(model.graph, facts.op, node.name, inputs)
    return Call(graph.Builder.at(model, twin), twin, facts)
