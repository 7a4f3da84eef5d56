"""Which inputs and outputs of a node change type when it is narrowed."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtbuild.cpu.rounding import BF16, FP32
from trtbuild.graph import DType, Node, Tensor
from trtbuild.ops import TAKES_ANY_TYPE, operator, type_variables


@dataclass(frozen=True)
class Ports:
    """The positions of the FP32 inputs and outputs that change type when the node is narrowed."""

    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.inputs or self.outputs)


def is_fp32(tensor: Tensor) -> bool:
    return bool(tensor.name) and tensor.dtype is not None and tensor.dtype == FP32


def ports(node: Node, dtype: DType, opset: int) -> Ports:
    """Empty for a node that has no narrow form. Control flow has none: its borders stay FP32."""
    record, tensors = operator(node.op), [x for x in (*node.inputs, *node.outputs) if x.name]
    holds_lists = "Sequence" in node.op.removeprefix("ReverseSequence") or "Optional" in node.op
    if node.domain or not record.can_narrow or holds_lists or (node.attrs and node.bodies):
        return Ports()
    if any(x.dtype is None for x in tensors) or (node.op in TAKES_ANY_TYPE and not record.typed_by):
        return Ports()
    takes, gives = type_variables(node.op, opset, "bfloat16" if dtype == BF16 else "float16")
    if record.typed_by:
        return Ports((), (0,) if is_fp32(node.outputs[0]) and _at(gives, 0) else ())
    inputs = [
        i for i, x in enumerate(node.inputs) if is_fp32(x) and _at(takes, i) and i not in record.coordinates
    ]
    read = {_at(takes, i) for i in inputs}
    outputs = [i for i, x in enumerate(node.outputs) if is_fp32(x) and _at(gives, i) in read]
    return Ports(tuple(inputs), tuple(outputs))


def _at(variables: Sequence[str], index: int) -> str:
    return variables[min(index, len(variables) - 1)] if variables else ""
