"""Write FP16 or BF16 into a graph, with Casts only at the borders between narrow and FP32 regions."""

import ml_dtypes
import numpy as np

from trtbuild import graph
from trtbuild.cpu.rounding import FP32
from trtbuild.graph import Array, Builder, Constant, DType, Graph, Model, Node, Tensor, Variable
from trtbuild.ops import MOVERS, TAKES_ANY_TYPE, operator
from trtbuild.precision.operators import Ports, is_fp32, ports
from trtbuild.precision.plan import Plan


def largest(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def rounded(values: Array, dtype: DType) -> Array:
    """Finite values stay finite. Only a bound, such as a Clip's, gets here with one that is too large."""
    limit = largest(dtype)
    if values.size and not -limit <= values.min() <= values.max() <= limit:
        values = np.where(np.isinf(values), values, np.clip(values, -limit, limit))
    return np.asarray(values).astype(dtype)


def follows_inputs(node: Node, found: Ports) -> bool:
    """Whether the node rounds nothing itself: a mover or a comparison, of values computed at run time."""
    exact = node.op in MOVERS or not found.outputs
    return exact and any(isinstance(node.inputs[index], Variable) for index in found.inputs)


def choose(model: Model, plan: Plan) -> dict[Node, Ports]:
    """The nodes that `plan` narrows."""
    chosen: dict[Node, Ports] = {}
    interface = set(model.graph.inputs)
    narrow: set[Tensor] = {x for x in interface if x.name in plan.narrow_io}
    sources = []
    for node in graph.all_nodes(model.graph):
        found = ports(node, plan.dtype, model.opset)
        wide_layer = node.name in plan.quantized and not plan.narrow_scales
        if not found or node.name in plan.kept or wide_layer or node.op in plan.unbuildable:
            continue
        if follows_inputs(node, found):
            read = [node.inputs[index] for index in found.inputs]
            computed = [x for x in read if isinstance(x, Variable) and (x in narrow or x not in interface)]
            if not computed or not narrow.issuperset(computed):
                continue
            if not found.outputs and not all(_fits_exactly(x, plan.dtype) for x in read):
                continue
        chosen[node] = found
        narrow.update(node.outputs[index] for index in found.outputs)
        if operator(node.op).typed_by:
            sources.append(node)
    returned = graph.graph_outputs(model.graph)
    for node in sources:
        made = node.outputs[0]
        if made in returned or not all(n in chosen or n.op in TAKES_ANY_TYPE for n in made.consumers):
            del chosen[node]
    return chosen


def _fits_exactly(tensor: Tensor, dtype: DType) -> bool:
    """A comparison with a rounded threshold would be another comparison."""
    if not isinstance(tensor, Constant):
        return True
    values = tensor.values
    return bool(np.array_equal(rounded(values, dtype).astype(FP32), values))


def narrow(model: Model, plan: Plan) -> None:
    """`model` must be annotated with its types, and stays so. It is left unsorted."""
    chosen = choose(model, plan)
    nodes = list(graph.all_nodes(model.graph))
    wanted = {node: _wanted_types(node, chosen.get(node, Ports()), plan.dtype) for node in nodes}
    writer = _Writer(model, plan.dtype)
    for tensor in model.graph.inputs:
        if tensor.name in plan.narrow_io:
            writer.mark(tensor)
    for node, found in chosen.items():
        writer.retype(node, found)
    for node in nodes:
        for index, dtype in wanted[node].items():
            if (converted := writer.as_type(node.inputs[index], dtype)) is not node.inputs[index]:
                node.inputs[index] = converted
    for each in list(graph.all_graphs(model.graph)):
        writer.restore_outputs(each, plan)
    writer.hand_over_names()


def _wanted_types(node: Node, found: Ports, dtype: DType) -> dict[int, DType]:
    if node.is_op(*TAKES_ANY_TYPE) and (operator(node.op).typed_by in ("", *node.attrs)):
        return {}
    return {i: dtype if i in found.inputs else FP32 for i, x in enumerate(node.inputs) if is_fp32(x)}


class _Writer:
    def __init__(self, model: Model, dtype: DType) -> None:
        self.model, self.dtype = model, dtype
        self.converted: dict[Tensor, Tensor] = {}
        self.narrowed: set[Tensor] = set()
        self.homes: dict[Tensor, Graph] = {x: g for g in graph.all_graphs(model.graph) for x in g.inputs}

    def retype(self, node: Node, found: Ports) -> None:
        for index in found.outputs:
            self.mark(node.outputs[index])
        if (attribute := operator(node.op).typed_by) == "value":
            value = node.attrs["value"].values if "value" in node.attrs else np.zeros(1, FP32)
            node.attrs["value"] = Constant("", rounded(value, self.dtype))
        elif attribute:
            node.attrs[attribute] = graph.onnx_type(self.dtype)

    def mark(self, tensor: Variable) -> None:
        tensor.dtype = self.dtype
        self.narrowed.add(tensor)

    def as_type(self, tensor: Tensor, dtype: DType) -> Tensor:
        if tensor.dtype == dtype:
            return tensor
        if tensor not in self.converted:
            if isinstance(tensor, Constant):
                name = self.model.fresh_name(tensor.name)
                self.converted[tensor] = Constant(name, rounded(tensor.values, dtype))
            else:
                maker = tensor.producer
                home, origin = (maker.owner, maker.name) if maker else (self.homes[tensor], tensor.name)
                cast = self.converted[tensor] = Builder(self.model, home, origin).cast(tensor, dtype)
                cast.dtype, cast.shape = dtype, tensor.shape
        return self.converted[tensor]

    def restore_outputs(self, owner: Graph, plan: Plan) -> None:
        """Give each output its type, and at the top its name."""
        top = owner is self.model.graph
        results: dict[Tensor, Tensor] = {}
        for tensor in dict.fromkeys(owner.outputs):
            if isinstance(tensor, Constant) or (top and tensor in owner.inputs):
                continue
            if tensor in self.narrowed or is_fp32(tensor):
                asked = top and tensor.name in plan.narrow_io
                result = results[tensor] = self.as_type(tensor, self.dtype if asked else FP32)
                if top:
                    tensor.name, result.name = result.name, tensor.name
        owner.outputs = [results.get(tensor, tensor) for tensor in owner.outputs]

    def hand_over_names(self) -> None:
        returned = graph.graph_outputs(self.model.graph)
        for old, new in self.converted.items():
            if isinstance(old, Constant) and not old.outputs and old not in returned:
                new.name = old.name
