"""Run FP16 and BF16 graphs honestly on the CPU.

ONNX Runtime computes most FP16 operators in FP32 and skips the rounding between them, which hides overflow,
and it has few BF16 kernels. So it is given a twin: the graph in FP32, with a Cast down and up after every
tensor that was narrow.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx

from trtbuild import graph
from trtbuild.cpu import simulation
from trtbuild.graph import Builder, Constant, DType, Graph, Model, Node, Tensor, Variable
from trtbuild.ops import MOVERS

FP32, FP16, BF16 = np.dtype(np.float32), np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
_NARROW = (FP16, BF16)
_NARROW_CODES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = (
    "to", "dtype", "output_dtype", "output_datatype", "precision", "softmax_precision", "stash_type"
)  # fmt: skip
# These only pick among their inputs, so what they return is rounded already.
_EXACT = MOVERS | {"Abs", "Max", "MaxPool", "Min", "Relu"}
# The runtime would widen a weight anew in each run. Above this many in all, memory matters more than that.
_MOST_WEIGHTS_TO_WIDEN, _SMALL = 1 << 28, 1 << 12


def runnable(onnx: Path, work: Path) -> Path:
    """A file that ONNX Runtime runs with real rounding: `onnx` itself if nothing in it is narrow.

    FP16 inputs and outputs stay FP16. BF16 ones, which ONNX Runtime cannot exchange, become FP32.
    """
    model = graph.load(onnx)
    if not simulation.simulate(model) and not _has_narrow(model):
        return onnx
    from trtbuild import shapes

    analysis = shapes.infer(model)
    make_twin(model, lambda tensor: tensor.dtype if (found := analysis.dtype(tensor)) is None else found)
    work.mkdir(parents=True, exist_ok=True)
    path = Path(tempfile.mkdtemp(prefix="rounded-", dir=work)) / onnx.name
    graph.save(model, path)
    return path


def make_twin(
    model: Model, dtype_of: Callable[[Variable], DType | None] = lambda x: x.dtype, *, rounds: bool = True
) -> None:
    """Turn `model` into its twin, in place. Without `rounds`, it is plain FP32 behind its old interface."""
    graphs = list(graph.all_graphs(model.graph))
    nodes = list(graph.all_nodes(model.graph))
    made = [x for each in graphs for x in each.inputs] + [x for node in nodes for x in node.outputs]
    narrow = {x: dtype for x in made if x.name and _is_narrow(dtype := dtype_of(x))}
    twin = _Twin(model, {x: dtype for x, dtype in narrow.items() if dtype is not None}, rounds)
    for tensor in made:
        _widen_declaration(tensor, tensor in narrow)
    for node in nodes:
        if not twin.folds(node):
            twin.widen_node(node)
    for body in graphs[1:]:
        body.outputs = [twin.widened(x) for x in body.outputs]
    twin.restore_interface()
    graph.tidy(model)


def _is_narrow(dtype: DType | None) -> bool:
    return dtype is not None and dtype in _NARROW


def _has_narrow(model: Model) -> bool:
    tensors: list[Tensor] = [*model.graph.inputs, *graph.all_constants(model.graph)]
    return any(_is_narrow(x.dtype) for x in tensors) or any(
        _narrow_attributes(node) for node in graph.all_nodes(model.graph) if node.attrs
    )


def _narrow_attributes(node: Node) -> list[str]:
    return [
        name
        for name, value in node.attrs.items()
        if (isinstance(value, Constant) and _is_narrow(value.dtype))
        or (name in _TYPE_ATTRIBUTES and isinstance(value, int) and value in _NARROW_CODES)
    ]


def _widen_declaration(tensor: Variable, narrow: bool) -> None:
    if narrow and not tensor.other_type:
        tensor.dtype = FP32
    declared = tensor.other_type
    while declared is not None and (kind := declared.WhichOneof("value")):
        if kind == "tensor_type" and declared.tensor_type.elem_type in _NARROW_CODES:
            declared.tensor_type.elem_type = onnx.TensorProto.FLOAT
        declared = getattr(declared, kind).elem_type if kind in ("sequence_type", "optional_type") else None


class _Twin:
    def __init__(self, model: Model, narrow: dict[Variable, DType], rounds: bool) -> None:
        self.model = model
        self.narrow = narrow
        self.rounds = rounds
        self.constants: dict[Constant, Tensor] = {}
        self.widens_weights = sum(c.size for c in graph.all_constants(model.graph)) < _MOST_WEIGHTS_TO_WIDEN

    def widened(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Constant) or not _is_narrow(tensor.dtype):
            return tensor
        if tensor not in self.constants:
            edit = Builder(self.model, self.model.graph, tensor.name)
            now = self.widens_weights or tensor.size < _SMALL or not self.rounds
            self.constants[tensor] = edit.const(tensor.values, FP32) if now else edit.cast(tensor, FP32)
        return self.constants[tensor]

    def folds(self, node: Node) -> bool:
        """Dequantize a large weight now, if the node does that."""
        is_large = (
            node.is_op("DequantizeLinear") and isinstance(x := node.inputs[0], Constant) and x.size >= _SMALL
        )
        if (
            not (is_large and self.widens_weights and self.rounds)
            or (values := simulation.dequantized(node)) is None
        ):
            return False
        edit = Builder.at(self.model, node)
        edit.replace(node, edit.const(values, FP32))
        return True

    def widen_node(self, node: Node) -> None:
        edit = Builder.at(self.model, node)
        # The result of these may depend on the real type, so they are given it.
        opaque = node.op == "BitCast" or node.domain not in ("", "com.microsoft")
        for index, tensor in enumerate(node.inputs):
            if not opaque and (wide := self.widened(tensor)) is not tensor:
                node.inputs[index] = wide
            elif opaque and isinstance(tensor, Variable) and tensor in self.narrow:
                node.inputs[index] = edit.cast(tensor, self.narrow[tensor])
        for name in () if opaque else _narrow_attributes(node):
            value = node.attrs[name]
            is_tensor = isinstance(value, Constant)
            node.attrs[name] = edit.const(value.values, FP32) if is_tensor else graph.onnx_type(FP32)
        if node.is_op(*_EXACT) or "Sequence" in node.op or not (self.rounds or opaque):
            return
        for index, output in enumerate(list(node.outputs)):
            if output in self.narrow and not output.other_type:
                raw = node.outputs[index] = Variable(self.model.fresh_name(output.name))
                self._cast_into(node.owner, raw if opaque else edit.cast(raw, self.narrow[output]), output)

    def restore_interface(self) -> None:
        top = self.model.graph
        for index, inner in enumerate(top.inputs):
            if inner in self.narrow and not inner.other_type:
                outer = top.inputs[index] = self._outer(inner, self.narrow[inner])
                self._cast_into(
                    top, Builder(self.model, top, outer.name).cast(outer, self.narrow[inner]), inner
                )
                top.outputs = [outer if x is inner else x for x in top.outputs]
        outers: dict[Tensor, Tensor] = {}
        for result in dict.fromkeys(top.outputs):
            if isinstance(result, Constant):
                if self._outside(result.dtype) != result.dtype:
                    outers[result] = Constant(result.name, result.values.astype(FP32))
            elif (
                result in self.narrow and self._outside(self.narrow[result]) != FP32 and not result.other_type
            ):
                outers[result] = outer = self._outer(result, self.narrow[result])
                self._cast_into(top, result, outer)
        top.outputs = [outers.get(x, x) for x in top.outputs]

    def _outside(self, dtype: DType) -> DType:
        return FP32 if self.rounds and dtype == BF16 else dtype

    def _outer(self, inner: Variable, dtype: DType) -> Variable:
        """A variable that takes over the name of `inner`."""
        outer = Variable(inner.name, self._outside(dtype), inner.shape)
        inner.name = self.model.fresh_name(inner.name)
        return outer

    def _cast_into(self, owner: Graph, source: Tensor, result: Variable) -> None:
        assert result.dtype is not None
        Builder(self.model, owner, result.name).define(
            result, "Cast", source, to=graph.onnx_type(result.dtype)
        )
