"""Make and replace nodes. Order and dead nodes are left to `tidy`."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import numpy.typing as npt

from trtbuild.graph.ir import Constant, Graph, Model, Node, Tensor, Variable
from trtbuild.graph.walk import unlink
from trtbuild.graph.weights import Array, onnx_type
from trtbuild.ops import schema_of

# A Python int, or a list of them, stands for an int64 constant; None for an input that is left out.
Operand = Tensor | Array | np.generic | int | Sequence[int] | None


def redirect(old: Tensor, new: Tensor) -> None:
    """Make every node that reads `old` read `new`, except the producer of `new`. Graph outputs stay."""
    for reader in old.consumers:
        if reader is not new.producer:
            reader.replace_input(old, new)


def absorb(follower: Node, source: Tensor) -> None:
    """Remove `follower`, and let the producer of its input `source` make its result instead."""
    result = follower.outputs[0]
    unlink(follower)
    _make_instead(source, result)


def _make_instead(old: Tensor, new: Variable) -> None:
    maker = old.inputs[0]
    maker.outputs[maker.outputs.index(cast(Variable, old))] = new


class Builder:
    """Adds nodes to one graph, named after `origin` so that messages can give the user's own name."""

    def __init__(self, model: Model, graph: Graph, origin: str) -> None:
        self.model, self.graph, self.origin = model, graph, origin
        self._made: set[Tensor] = set()
        self._first_new = len(graph.nodes)

    @classmethod
    def at(cls, model: Model, node: Node) -> "Builder":
        return cls(model, node.owner, node.name)

    def const(self, values: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Constant:
        return Constant(self.model.fresh_name(self.origin), np.asarray(values, dtype))

    def tensor(self, operand: Operand) -> Tensor:
        if operand is None:
            return Variable("")
        if isinstance(operand, Variable | Constant):
            return operand
        return self.const(operand, None if isinstance(operand, np.ndarray | np.generic) else np.int64)

    def node(self, op: str, inputs: Sequence[Operand], outputs: int | list[Variable], **attrs: Any) -> Node:
        """`outputs` is how many to make, or tensors that lack a producer. None leaves an attribute out."""
        if isinstance(outputs, int):
            outputs = [Variable(self.model.fresh_name(self.origin)) for _ in range(outputs)]
            self._made.update(outputs)
        operands = list(inputs)
        while operands and operands[-1] is None:
            operands.pop()
        given = {name: value for name, value in attrs.items() if value is not None}
        return Node(
            self.graph, op, self.model.fresh_name(self.origin), map(self.tensor, operands), outputs, given
        )

    def define(self, output: Variable, op: str, *inputs: Operand, **attrs: Any) -> None:
        self.node(op, inputs, [output], **attrs)

    def op(self, op: str, *inputs: Operand, **attrs: Any) -> Variable:
        return self.node(op, inputs, 1, **attrs).outputs[0]

    def cast(self, x: Operand, dtype: npt.DTypeLike) -> Variable:
        return self.op("Cast", x, to=onnx_type(dtype))

    def over_axes(self, op: str, x: Operand, axes: Sequence[int], **attrs: Any) -> Variable:
        """Squeeze, Unsqueeze or a reduction, with `axes` where the model's opset wants them."""
        if (schema := schema_of(op, self.model.opset)) and schema.max_input > 1:
            return self.op(op, x, list(axes), **attrs)
        return self.op(op, x, axes=list(axes), **attrs)

    def dims(self, x: Operand, axes: int | Sequence[int]) -> Variable:
        """The run-time sizes of some axes of `x`: a scalar for one int, a vector for a list."""
        return self.op("Gather", self.op("Shape", x), axes, axis=0)

    def vector(self, *parts: Operand) -> Variable:
        """One int64 vector from vectors and Python ints."""
        return self.op("Concat", *([part] if isinstance(part, int) else part for part in parts), axis=0)

    def replace(
        self, node: Node, *results: Tensor | None, is_output: Callable[[Tensor], bool] = lambda _: True
    ) -> None:
        """Give the node's outputs new values, in order. None, or no entry, is for an unused output."""
        outputs = list(node.outputs)
        node.outputs.clear()
        node.inputs.clear()
        for old, new in zip(outputs, results, strict=False):
            if new is None or not old.name:
                continue
            if new in self._made and not new.outputs and results.count(new) == 1:
                _make_instead(new, old)
                self._made.remove(new)
            else:
                redirect(old, new)
                if is_output(old):  # graph outputs still name `old`; if none does, `tidy` drops this node
                    Builder.at(self.model, node).define(old, "Identity", new)

    def roll_back(self) -> None:
        """Remove every node that the graph has gained since this builder was made."""
        for node in self.graph.nodes[self._first_new :]:
            unlink(node)
        del self.graph.nodes[self._first_new :]


def copy_into(model: Model, body: Graph, owner: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Copy the nodes of `body` into `owner`, reading `inputs` for its own, and return its outputs' copies."""
    return _copy_nodes(model, body, owner, dict(zip(body.inputs, inputs, strict=True)))


def _copy_nodes(model: Model, body: Graph, owner: Graph, copies: dict[Tensor, Tensor]) -> list[Tensor]:
    def twin(tensor: Variable) -> Variable:
        made = copies[tensor] = Variable(model.fresh_name(tensor.name) if tensor.name else "")
        return made

    for node in list(body.nodes):
        attrs = dict(node.attrs)
        for name, value in attrs.items():
            if isinstance(value, Graph):
                inner = attrs[name] = Graph(value.name)
                inner.inputs = [twin(tensor) for tensor in value.inputs]
                inner.outputs = _copy_nodes(model, value, inner, copies)
                for old, new in zip(
                    (*value.inputs, *value.outputs), (*inner.inputs, *inner.outputs), strict=True
                ):
                    if isinstance(old, Variable) and isinstance(new, Variable) and new.dtype is None:
                        new.dtype, new.other_type = old.dtype, old.other_type
                        new.shape = None if old.shape is None else [None] * len(old.shape)
        inputs = [copies.get(tensor, tensor) for tensor in node.inputs]
        Node(owner, node.op, model.fresh_name(node.name), inputs, map(twin, node.outputs), attrs, node.domain)
    return [copies.get(tensor, tensor) for tensor in body.outputs]
