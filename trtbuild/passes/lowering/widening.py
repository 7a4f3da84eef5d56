"""Carry the integer types that TensorRT lacks in int32 or int64, with the same wrap-around.

int8 and uint8 stay as they are at the model's inputs and outputs, and next to the operators that need
them (Q/DQ, plugins). Every widened value is still offered in its old type through a Cast, which `tidy`
drops unless one of those reads it.
"""

import ml_dtypes
import numpy as np

from trtbuild.graph import Builder, Constant, DType, Graph, Node, Tensor, Variable, onnx_type, unlink
from trtbuild.ops import operator, those
from trtbuild.passes.lowering.carriers import CARRIERS, UINT64, in_signed_order, unsigned_quotient, wrapped
from trtbuild.passes.lowering.doubles import note_retyped
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.terms import BOOL, FLOAT, INT32, INT64, UNKNOWN, Term, extremes

_NEED_THE_TYPE = (
    "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinear", "ConvInteger", "MatMulInteger",
    "Bit", "Sequence", "SplitToSequence", "ConcatFromSequence", "Optional", "CastLike", "ImageDecoder",
)  # fmt: skip
_OVERFLOW = those(lambda op: op.grows) | {"Abs", "Div", "Neg", "Shrink"}  # these do at the end of a range
_COMPACT_FROM = 1024  # elements
_STEPS_BACK = 16
_ANY = (-np.inf, np.inf)


def widen_integers(context: Context) -> None:
    sweep = _Sweep(context)
    sweep.interface(context.model.graph)
    sweep.graph(context.model.graph)
    if sweep.changed:
        context.changed(sweep.changed, "integer types that TensorRT lacks are carried in int32 or int64")


class _Sweep:
    def __init__(self, context: Context) -> None:
        self.context, self.analysis = context, context.shapes
        self.wide: dict[Tensor, Term] = {}
        self.retyped: set[Tensor] = set()
        self.outputs = set(context.model.graph.outputs)
        self.changed: list[Node | str] = []

    def lacking(self, tensor: Tensor) -> DType | None:
        dtype = self.analysis.dtype(tensor) if tensor.name else None
        return dtype if dtype in CARRIERS else None

    def builder(self, graph: Graph, origin: str) -> Builder:
        return Builder(self.context.model, graph, origin)

    def interface(self, graph: Graph) -> None:
        for tensor in dict.fromkeys((*graph.inputs, *graph.outputs)):
            if (dtype := self.lacking(tensor)) is None:
                continue
            if dtype.itemsize == 1 and not _is_constant(tensor):  # the parser retypes an 8-bit constant
                continue
            if tensor.producer and self.needs_the_type(tensor.producer):
                continue
            remark = "; values from 2^63 have the same bits, and read as negative" if dtype == UINT64 else ""
            note_retyped(self.context, tensor.name, dtype, CARRIERS[dtype], remark)
            self.changed.append(tensor.name)
            if isinstance(tensor, Constant):
                widened = Constant(tensor.name, tensor.values.astype(CARRIERS[dtype]))
                graph.outputs = [widened if each is tensor else each for each in graph.outputs]
            else:
                self.retype(graph, tensor, dtype)

    def retype(self, graph: Graph, variable: Variable, dtype: DType) -> None:
        variable.dtype = CARRIERS[dtype]
        self.retyped.add(variable)
        if variable.producer is None:
            self.wide[variable] = Term(self.builder(graph, variable.name), variable, variable.dtype)

    def graph(self, graph: Graph) -> None:
        for node in list(graph.nodes):
            for body in node.bodies:
                self.body(body)
            if any(self.lacking(tensor) is not None for tensor in (*node.inputs, *node.outputs)):
                self.node(node)

    def body(self, body: Graph) -> None:
        for variable in body.inputs:
            if (dtype := self.lacking(variable)) is not None:
                self.retype(body, variable, dtype)
        self.graph(body)
        for index, tensor in enumerate(body.outputs):
            if self.lacking(tensor) is not None:
                carrier = self.carrier(self.builder(body, tensor.name), tensor).op("Identity")
                assert isinstance(carrier.tensor, Variable)
                carrier.tensor.dtype = carrier.dtype
                body.outputs[index] = carrier.tensor

    def needs_the_type(self, node: Node) -> bool:
        untyped = any(tensor.name and self.analysis.dtype(tensor) is None for tensor in node.outputs)
        return bool(node.domain) or node.op.startswith(_NEED_THE_TYPE) or (untyped and not node.bodies)

    def node(self, node: Node) -> None:
        builder = self.context.edit(node)
        if self.needs_the_type(node):
            for index, tensor in enumerate(node.inputs):
                if tensor in self.retyped and (dtype := self.lacking(tensor)) is not None:
                    node.inputs[index] = builder.cast(tensor, dtype)
        elif node.op == "Cast":
            self.cast(builder, node)
        else:
            self.widen(builder, node)
            self.changed.append(node)

    def carrier(self, builder: Builder, tensor: Tensor) -> Term:
        """The tensor in its carrier type, or as it is if TensorRT has its type."""
        dtype = self.analysis.dtype(tensor) if tensor.name else None
        if tensor in self.wide:
            return Term(builder, self.wide[tensor].tensor, self.wide[tensor].dtype)
        if dtype is None or dtype not in CARRIERS:
            return Term(builder, tensor, UNKNOWN if dtype is None else dtype)
        if isinstance(tensor, Constant):
            return _constant(builder, tensor, CARRIERS[dtype])
        # Where the tensor is made, since a subgraph cannot read a uint8 from outside.
        cast = self.builder(self.home(tensor), builder.origin).cast(tensor, CARRIERS[dtype])
        return Term(builder, cast, CARRIERS[dtype])

    def home(self, tensor: Tensor) -> Graph:
        return tensor.producer.owner if tensor.producer else self.context.model.graph

    def offer(self, old: Variable, value: Term) -> None:
        """Record `value` as the carrier of `old`, which has no producer for now."""
        dtype = self.lacking(old)
        builder = value.builder
        if dtype is not None:
            self.wide[old] = value
            if value.dtype == INT64 and not self.context.target.has_int64:
                self.context.warn(
                    f"{dtype.name} is exact only below 2^31: TensorRT 8 computes int64 in 32 bits."
                )
        op, attrs = "Identity", {}
        if dtype is not None and old not in self.retyped:
            op, attrs = "Cast", {"to": onnx_type(dtype)}
            if old in self.outputs and not self.fits(value.tensor, dtype):
                value = wrapped(value, dtype)
        builder.define(old, op, value.tensor, **attrs)

    def widen(self, builder: Builder, node: Node) -> None:
        inputs = [self.carrier(builder, tensor) for tensor in node.inputs]
        types = [self.lacking(tensor) for tensor in node.inputs]
        outputs, op = list(node.outputs), node.op
        has_top_bit = bool(types) and types[0] == UINT64 and self.context.target.has_int64
        flipped = operator(op).orders and has_top_bit
        in_float = op in self.context.target.lacks_in_int32 and inputs[0].dtype == INT32
        if flipped:
            inputs = [in_signed_order(x) if t is not None else x for x, t in zip(inputs, types, strict=True)]
        elif in_float:
            inputs[0] = inputs[0].to(FLOAT)
        node.outputs.clear()  # not `unlink`: the node is used again, with any bodies that it has
        node.inputs.clear()
        if has_top_bit and (result := self.unsigned(node, inputs)) is not None:
            self.offer(outputs[0], result)
            return
        node.inputs.extend([x.tensor for x in inputs])
        _widen_attributes(node, self.lacking(outputs[0]))
        for old in outputs:
            if (dtype := self.lacking(old)) is None:
                node.outputs.append(old)
                continue
            node.outputs.append(Variable(builder.model.fresh_name(old.name)))
            value = Term(builder, node.outputs[-1], FLOAT if in_float else CARRIERS[dtype]).to(
                CARRIERS[dtype]
            )
            if op in _OVERFLOW or node.attrs.get("reduction") in ("add", "mul"):
                value = wrapped(value, dtype)
            self.offer(old, in_signed_order(value) if flipped else value)

    def unsigned(self, node: Node, inputs: list[Term]) -> Term | None:
        """The result of an operator that would read a carried uint64's top bit as a sign."""
        x = inputs[0]
        if node.op in ("Div", "Mod"):
            quotient = unsigned_quotient(x, inputs[1])
            return quotient if node.op == "Div" else x - quotient * inputs[1]
        if node.op in ("Abs", "Sign"):
            return x if node.op == "Abs" else (~x.equals(0)).to(INT64)
        if node.op in ("ReduceMean", "ReduceL1", "ReduceL2", "PRelu", "Shrink") or "reduction" in node.attrs:
            self.context.warn(f"{node.label}: uint64 is computed as int64, which is exact below 2^63.")
        return None

    def cast(self, builder: Builder, node: Node) -> None:
        (source,), (old,) = node.inputs, node.outputs
        is_local = isinstance(source, Constant) or self.home(source) is node.owner
        if self.cast_can_stay(source, old) and (is_local or self.lacking(source) is None):
            return
        self.changed.append(node)
        target = self.analysis.dtype(old)
        assert target is not None
        if isinstance(source, Constant) and source.dtype in CARRIERS and target == FLOAT:
            x = _constant(builder, source, FLOAT) if source.dtype != UINT64 else self.carrier(builder, source)
        else:
            x = self.carrier(builder, source)
        if target in CARRIERS:
            if not self.fits(source, target):
                x = wrapped(x.to(INT64 if INT64 in (x.dtype, CARRIERS[target]) else INT32), target)
            x = x.to(CARRIERS[target])
        elif self.lacking(source) == UINT64 and target.kind in "fV" and self.context.target.has_int64:
            x = (((x - -(1 << 63)).to(FLOAT)) + 2.0**63).where(x < 0, x.to(FLOAT))
        unlink(node)
        self.offer(old, x if target in CARRIERS else x.to(target))

    def cast_can_stay(self, source: Tensor, result: Variable) -> bool:
        if source in self.wide or (isinstance(source, Constant) and source.dtype != np.uint8):
            return False
        if (target := self.lacking(result)) is None:
            return True
        inner_output = self.context.is_output(result) and result not in self.outputs
        if result in self.retyped or inner_output or not all(map(self.needs_the_type, result.consumers)):
            return False
        kind = self.analysis.dtype(source)
        return kind is None or kind.kind not in "iu" or self.fits(source, target)

    def fits(self, tensor: Tensor, dtype: DType) -> bool:
        low, high = self.span(tensor)
        least, most = extremes(dtype)
        return dtype == UINT64 or (least <= low and high <= most)

    def span(self, tensor: Tensor, steps: int = _STEPS_BACK) -> tuple[float, float]:
        """Bounds on a tensor's values, as far as the last few operators show them."""
        dtype, node = self.analysis.dtype(tensor), tensor.producer
        if dtype is not None and (dtype == BOOL or dtype in CARRIERS):
            return (0, 1) if dtype == BOOL else extremes(dtype)
        if dtype is None or dtype.kind not in "ifV" or node is None or node.domain or not steps:
            return _ANY
        low, high = _ANY
        rest = [t.values.item() for t in node.inputs[1:] if isinstance(t, Constant) and t.size == 1]
        if node.op == "Clip" and len(rest) == 2:
            low, high = min(rest), rest[1]
        elif node.op == "Mod" and rest and rest[0] > 0 and not node.attrs.get("fmod"):
            low, high = 0, rest[0] - 1
        elif node.op in ("Identity", "Cast") or (node.op == "Sub" and rest):
            low, high = (end - sum(rest) for end in self.span(node.inputs[0], steps - 1))
        # Beyond what its own type holds exactly, a value wraps around or is rounded.
        most = 2 ** (ml_dtypes.finfo(dtype).nmant + 1) if "float" in dtype.name else None
        least, most = extremes(dtype) if most is None else (-most, most)
        return (low, high) if least <= low and high <= most else _ANY


def _is_constant(tensor: Tensor) -> bool:
    maker = tensor.producer
    return isinstance(maker.inputs[0] if maker and maker.is_op("Identity") else tensor, Constant)


def _constant(builder: Builder, constant: Constant, dtype: DType) -> Term:
    """A large 8-bit constant stays that small in the file, as uint8: only Q/DQ may read an int8 one."""
    if constant.dtype.itemsize > 1 or constant.size <= _COMPACT_FROM:
        return Term(builder, builder.const(constant.values.astype(dtype)), dtype)
    if constant.dtype == np.uint8:
        return Term(builder, constant, np.uint8).to(dtype)
    return (
        Term(builder, builder.const(constant.values.view(np.uint8) ^ np.uint8(128)), np.uint8).to(dtype) - 128
    )


def _widen_attributes(node: Node, dtype: DType | None) -> None:
    if dtype is None:
        return
    for name, value in node.attrs.items():
        if isinstance(value, Constant) and value.dtype == dtype:
            node.attrs[name] = Constant(value.name, value.values.astype(CARRIERS[dtype]))
        elif name in ("dtype", "output_datatype"):
            node.attrs[name] = onnx_type(CARRIERS[dtype])
