"""Run a TorchScript graph node by node in Python, so that torch.export can capture it.

TorchScript's own interpreter turns every size into a plain integer, and its exporter takes no decompositions.
"""

import math
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from trtbuild.sources.pytorch import blockers
from trtbuild.sources.pytorch.capturing import STAND_INS


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    return a // b if rounding_mode == "floor" else math.trunc(a / b) if rounding_mode else a / b


# On numbers, which may be symbolic, and on lists.
_ON_VALUES: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ["eq", "ne", "lt", "le", "gt", "ge", "mul", "neg", "pow", "floordiv", "__and__", "__or__"]
    },
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else b * alpha),
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "div": _divide,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "floor": math.floor,
    "ceil": math.ceil,
    "detach": lambda a: a,
    "Int": torch.sym_int,
    "Float": torch.sym_float,
    "Bool": bool,
    "ScalarImplicit": lambda a: a,
    "__not__": operator.not_,
    "__contains__": operator.contains,
}
_ON_ANYTHING: dict[str, Callable[..., Any]] = {
    "aten::__interpolate": torch.nn.functional.interpolate,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::__getitem__": operator.getitem,
    "aten::_convolution": lambda *arguments: torch.convolution(*arguments[:9]),  # the rest tunes cuDNN
    "aten::_set_item": lambda items, key, value: operator.setitem(items, key, value) or items,
    "aten::append": lambda items, value: items.append(value) or items,
    "aten::dim": lambda x: x.ndim,
    "aten::format": lambda text, *_: text,
    "aten::len": lambda x: x.shape[0] if torch.is_tensor(x) else len(x),
    "aten::list": list,
    "aten::numel": lambda x: x.numel(),
    "aten::size": lambda x, axis=None: list(x.shape) if axis is None else x.size(axis),
    "aten::warn": lambda *_: None,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::ListConstruct": lambda *items: list(items),
    "prim::NumToTensor": lambda n: torch.scalar_tensor(n, dtype=_type_of(n)),
    "prim::TupleConstruct": lambda *items: items,
    "prim::TupleIndex": operator.getitem,
    "prim::Uninitialized": lambda: None,
    "prim::device": lambda x: x.device,
    "prim::dtype": lambda x: x.dtype,
    "prim::unchecked_cast": lambda x: x,
}


def _type_of(number: Any) -> Any:
    return torch.float64 if isinstance(number, float | torch.SymFloat) else torch.int64


def nodes_of(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from nodes_of(inner)


class Replay(torch.nn.Module):  # type: ignore[misc]
    """Takes the arguments of the script's forward, in order."""

    def __init__(self, script: Any) -> None:
        super().__init__()
        self.program = script.inlined_graph
        self.known: dict[int, Any] = {next(self.program.inputs()).unique(): script}
        self.numbers: dict[int, Any] = {}
        for node in nodes_of(self.program):
            if node.kind() == "prim::Constant":
                value = self.known[node.output().unique()] = node.output().toIValue()
                if torch.is_tensor(value) and not value.ndim and value.dtype in (torch.int64, torch.float64):
                    self.numbers[node.output().unique()] = value.item()
            elif node.kind() == "prim::GetAttr" and node.input().unique() in self.known:
                self.known[node.output().unique()] = getattr(
                    self.known[node.input().unique()], node.s("name")
                )
        # As plain tensors, weights become constants of the program.
        self.known = pytree.tree_map_only(torch.nn.Parameter, torch.Tensor.detach, self.known)
        self.known = {key: None if isinstance(v, torch.nn.Module) else v for key, v in self.known.items()}

    def forward(self, *arguments: Any) -> Any:
        with torch.fx.traceback.preserve_node_meta():
            return _Run(self.known, self.numbers).block(self.program, [None, *arguments])[0]


class _Run:
    """A trace computes sizes in tensors. `numbers` holds what each of those stands for."""

    def __init__(self, known: dict[int, Any], numbers: dict[int, Any]) -> None:
        self.known, self.numbers = known, dict(numbers)
        self.values: dict[int, Any] = {}

    def block(self, block: Any, arguments: list[Any]) -> list[Any]:
        self._keep(block.inputs(), arguments)
        for node in block.nodes():
            with torch.fx.traceback.annotate({blockers.PLACE: _place(node)}):
                self._keep(node.outputs(), self._results(node))
        return [self.values[each.unique()] for each in block.outputs()]

    def _keep(self, names: Any, values: list[Any]) -> None:
        self.values.update((name.unique(), value) for name, value in zip(names, values, strict=False))

    def _results(self, node: Any) -> list[Any]:
        kind, given = node.kind(), [self.values[each.unique()] for each in node.inputs()]
        if kind in ("prim::Constant", "prim::GetAttr"):
            value = self.known[node.output().unique()]
            return [list(value) if isinstance(value, list) else value]
        if kind in ("prim::ListUnpack", "prim::TupleUnpack"):
            return list(given[0])
        if kind == "prim::If":
            return self.block(list(node.blocks())[0 if given[0] else 1], [])
        if kind == "prim::Loop":
            return self._loop(next(node.blocks()), *given)
        if kind == "prim::NumToTensor":
            self.numbers[node.output().unique()] = given[0]
        result = _ON_ANYTHING[kind](*given) if kind in _ON_ANYTHING else self._computed(node, given)
        return list(result) if node.outputsSize() > 1 else [result]

    def _loop(self, body: Any, most: Any, goes_on: Any, *carried: Any) -> list[Any]:
        step, values = 0, list(carried)
        while goes_on and step < most:
            goes_on, *values = self.block(body, [step, *values])
            step += 1
        return values

    def _computed(self, node: Any, given: list[Any]) -> Any:
        name = node.kind().partition("::")[2]
        plain = [self.numbers.get(each.unique(), v) for each, v in zip(node.inputs(), given, strict=True)]
        if name in _ON_VALUES and not any(map(torch.is_tensor, plain)):
            result = _ON_VALUES[name](*plain)
            if not isinstance(node.output().type(), torch.TensorType):
                return result
            self.numbers[node.output().unique()] = result
        if name in ("Int", "Float", "Bool", "ScalarImplicit"):
            return _ON_VALUES[name](given[0].item())
        return _called(node, given)


def _called(node: Any, given: list[Any]) -> Any:
    if node.schema() == "(no schema)" or node.kind() == "prim::RaiseException":
        raise NotImplementedError(f"{node.kind()} {_place(node)} has no translation")
    schema = torch._C.parse_schema(node.schema())
    space, _, name = schema.name.partition("::")
    if (op := STAND_INS.get(name)) is None:
        op = getattr(getattr(getattr(torch.ops, space), name), schema.overload_name or "default")
    named = {a.name: value for a, value in zip(schema.arguments, given, strict=False) if a.kwarg_only}
    return op(*given[: len(given) - len(named)], **named)


def _place(node: Any) -> str:
    """A script's own line comes last in its node's source, and a trace's first."""
    source = node.sourceRange()
    frames = blockers.frames_in(source) + re.findall(r"(?m)^(\S+)\((\d+)\): (\S+)", source)[::-1]
    modules = re.findall(r"(\w+)\((\w+)\)", node.getModuleHierarchy())
    path = ".".join(name for name, _ in modules)
    return blockers.spelt_place(path, modules[-1][1] if modules else "", frames)
