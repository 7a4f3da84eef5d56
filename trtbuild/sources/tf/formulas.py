"""Operators that tf2onnx lacks or gets wrong, written as formulas. Keras' GELU needs Erfc, for one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper
from tf2onnx import utils
from tf2onnx.onnx_opset.controlflow import Select

# Operators whose result is not negative if their first inputs, this many, are not. None is for all.
_KEEP_SIGN = {
    **dict.fromkeys(("Cast", "Slice", "Gather", "Squeeze", "Unsqueeze", "Identity", "ReduceProd"), 1),
    **dict.fromkeys(("Add", "Mul", "Div", "Mod", "Concat"), None),
}


class _Writer:
    """Adds ONNX nodes to a graph of tf2onnx, in the element type of the node that they replace."""

    def __init__(self, graph: Any, node: Any) -> None:
        self.graph, self.scope, self.dtype = graph, node.name, graph.get_dtype(node.input[0])

    def __call__(self, op: str, *operands: str | int, **attributes: int) -> str:
        inputs = [self._number(each) if isinstance(each, int) else each for each in operands]
        return str(self.graph.make_node(op, inputs, attributes, op_name_scope=self.scope).output[0])

    def _number(self, value: int) -> str:
        array = np.array(value, helper.tensor_dtype_to_np_dtype(self.dtype))
        return str(self.graph.make_const(utils.make_name(self.scope), array).output[0])

    def zero_where_zero(self, test: str, value: str) -> str:
        return self("Where", self("Cast", test, to=TensorProto.BOOL), value, 0)

    @property
    def on_integers(self) -> bool:
        return helper.tensor_dtype_to_np_dtype(self.dtype).kind in "iu"

    def never_negative(self, tensor: str, depth: int = 12) -> bool:
        """True of sizes, and of what is made from them without subtracting."""
        node = self.graph.get_node_by_output(tensor)
        if node is None or not depth:
            return False
        if node.is_const():
            return bool((node.get_tensor_value(as_list=False) >= 0).all())
        if node.type in _KEEP_SIGN:
            return all(self.never_negative(each, depth - 1) for each in node.input[: _KEEP_SIGN[node.type]])
        return node.type in ("Shape", "Size")


def _floor_mod(op: _Writer, x: str, y: str) -> str:
    if op.on_integers:
        return op("Mod", x, y)
    return op("Sub", x, op("Mul", _floor_div(op, x, y), y))


def _floor_div(op: _Writer, x: str, y: str) -> str:
    """tf2onnx divides integers towards zero, so that -3 // 2 is -1 and `-size % 32` is negative."""
    if not op.on_integers:
        return op("Floor", op("Div", x, y))
    exact = op.never_negative(x) and op.never_negative(y)
    return op("Div", x if exact else op("Sub", x, op("Mod", x, y)), y)


_FORMULAS: dict[str, Callable[..., str]] = {
    "Erfc": lambda op, x: op("Sub", 1, op("Erf", x)),
    "Expm1": lambda op, x: op("Sub", op("Exp", x), 1),
    "Log1p": lambda op, x: op("Log", op("Add", x, 1)),
    "Inv": lambda op, x: op("Reciprocal", x),
    "MulNoNan": lambda op, x, y: op.zero_where_zero(y, op("Mul", x, y)),
    "Xdivy": lambda op, x, y: op.zero_where_zero(x, op("Div", x, y)),
    "Xlogy": lambda op, x, y: op.zero_where_zero(x, op("Mul", x, op("Log", y))),
    "Xlog1py": lambda op, x, y: op.zero_where_zero(x, op("Mul", x, op("Log", op("Add", y, 1)))),
    "Snapshot": lambda op, x: x,
    "FloorDiv": _floor_div,
    "FloorMod": _floor_mod,
}
_FIRST_OPSET = 10  # of Mod


def _replace(graph: Any, node: Any, name: str, arguments: list[str]) -> None:
    result = _FORMULAS[node.type](_Writer(graph, node), *node.input)
    graph.replace_inputs(node, [result])
    node.type = "Identity"
    node.attr.clear()


def _select(graph: Any, node: Any, name: str, arguments: list[str]) -> None:
    """Left alone, tf2onnx multiplies by the mask, which lets a NaN through from the side not taken."""
    if helper.tensor_dtype_to_np_dtype(graph.get_dtype(node.output[0])).kind == "f":
        node.set_attr("handles_nan", 1)
    Select.version_9(graph, node)


def handlers(opset: int) -> dict[str, tuple[Callable[..., None], list[str]]]:
    """What tf2onnx takes as `custom_op_handlers`."""
    ours = dict.fromkeys(_FORMULAS, _replace) | dict.fromkeys(("Select", "SelectV2"), _select)
    return {op: (handler, []) for op, handler in ours.items()} if opset >= _FIRST_OPSET else {}
