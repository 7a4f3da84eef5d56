import dataclasses

import numpy as np

from trtbuild.graph import Array, Constant, Node, Tensor, byte_size, onnx_type, redirect
from trtbuild.graph.weights import Stored
from trtbuild.ops import RESHAPES
from trtbuild.passes.folding.evaluation import can_evaluate, evaluate
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import release, substitute

_FREE_BYTES = 256  # no more than the node that it replaces takes in the file
_LARGEST_READ = 16 << 20  # the builder folds heavier weights itself, without our holding them in memory


def fold_constants(context: Context) -> None:
    """Replace each node whose inputs are all constants by its result. Random operators and quantizers are
    never folded, large weights are not read, and the file grows by at most `limits.folded_constant`."""
    for node in context.nodes():
        if node.is_op("CastLike") and isinstance(node.inputs[1], Constant):
            _name_the_type(context, node)
        if can_evaluate(node) and all(isinstance(x, Constant) or not x.name for x in node.inputs):
            if node.op == "Identity":
                _forward(context, node)
            elif (results := _affordable_results(context, node)) is not None:
                context.changed(node, "its inputs are constants")
                names = [_name_for(context, output) for output in node.outputs]
                substitute(context, node, list(map(Constant, names, results)))


def _name_the_type(context: Context, node: Node) -> None:
    like = node.inputs[1]
    assert like.dtype is not None
    node.op, node.attrs["to"] = "Cast", onnx_type(like.dtype)
    node.inputs.pop()
    context.changed(node, "the type that it casts to is a constant's")


def _forward(context: Context, node: Node) -> None:
    """An Identity that is an output stays, since an output keeps its name."""
    if node.outputs[0].outputs:
        context.changed(node, "its inputs are constants")
        redirect(node.outputs[0], node.inputs[0])
        release(context, [node.outputs[0]])


def _name_for(context: Context, output: Tensor) -> str:
    return context.model.fresh_name(output.name) if context.is_output(output) else output.name


def _affordable_results(context: Context, node: Node) -> list[Array | Stored] | None:
    constants = [x for x in dict.fromkeys(node.inputs) if isinstance(x, Constant)]
    freed = sum(_bytes(x) for x in constants if _is_only_reader(context, node, x))
    grown = context.memory.folded_bytes
    room = max(context.config.limits.folded_constant - grown + freed, _FREE_BYTES)
    results = _results(context, node, constants, room)
    if results is None or (size := sum(map(_bytes, results))) > room:
        return None
    if max(size, freed) > _FREE_BYTES and size != freed:
        context.memory.folded_bytes = max(grown + size - freed, 0)
    # A copy, so that a slice does not keep its whole source alive.
    return [result if isinstance(result, Stored) else np.array(result, order="C") for result in results]


def _results(
    context: Context, node: Node, constants: list[Constant], room: int
) -> list[Array | Stored] | None:
    values: list[Array | None]
    stored = constants[0].stored if constants else None
    if node.op in ("Shape", "Size") or (stored and node.op in RESHAPES):
        # Only the shape matters, so an array without memory stands in for the weight.
        values = [np.broadcast_to(np.False_, constants[0].shape), *(x.values for x in constants[1:])]
        shaped = evaluate(context.model, node, values, room)
        if shaped and stored and node.op in RESHAPES:
            return [dataclasses.replace(stored, shape=shaped[0].shape)]
        return None if shaped is None else list(shaped)
    if sum(map(_bytes, constants)) > _LARGEST_READ or _must_outgrow(node, constants, room):
        return None
    values = [x.values if isinstance(x, Constant) else None for x in node.inputs]
    results = evaluate(context.model, node, values, room)
    return None if results is None else list(results)


def _must_outgrow(node: Node, constants: list[Constant], room: int) -> bool:
    """Spares reading a shared weight on every round only to find that its copy is too large."""
    return node.op in ("Transpose", "Add", "Sub", "Mul", "Div") and max(map(_bytes, constants)) > room


def _is_only_reader(context: Context, node: Node, constant: Constant) -> bool:
    few = len(constant.outputs) <= len(node.inputs)
    return few and all(reader is node for reader in constant.outputs) and not context.is_output(constant)


def _bytes(values: Constant | Array | Stored) -> int:
    return byte_size(values.dtype, values.shape)
