"""Replace single nodes of an exported graph by their decompositions.

PyTorch's own pass runs the whole graph again, stops at the first failure, and lets a decomposition change the
strides that later views count on. Here each node keeps its name, its value and its place in the source.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import decompose, make_fx
from torch.utils import _pytree as pytree

from trtbuild.sources.pytorch.translations import COMPLEX
from trtbuild.sources.pytorch.translations.complex_numbers import is_complex
from trtbuild.sources.pytorch.translations.kit import Table

_ORIGIN = ("stack_trace", "nn_module_stack", "torch_fn", "source_fn_stack", "custom")
_CIA = torch._C.DispatchKey.CompositeImplicitAutograd


class _LeftAloneError(Exception):
    pass


class Expansion(Mapping[Any, Callable[..., Any]]):
    """As a mapping, it gives the tracer a decomposition for every operator.

    `is_translated` says whether the exporter knows an operator for real or for complex arguments.
    `fallbacks` are PyTorch's decompositions, and `promote` writes out the implicit casts of a graph.
    """

    def __init__(
        self,
        ours: Table,
        fallbacks: Table,
        is_translated: Callable[[Any, bool], bool],
        promote: Callable[[Any], None],
    ) -> None:
        self.ours, self.fallbacks, self.is_translated, self.promote = ours, fallbacks, is_translated, promote
        self.active: set[tuple[Any, bool, int]] = set()

    def __getitem__(self, op: Any) -> Callable[..., Any]:
        return partial(self._decomposed, op)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.ours)

    def __len__(self) -> int:
        return len(self.ours)

    def _choices(self, op: Any, arguments: Any) -> list[Callable[..., Any]]:
        if not isinstance(op, torch._ops.OpOverload):
            return []
        has_complex = any(map(is_complex, pytree.tree_leaves(arguments)))
        found = [COMPLEX[op] if has_complex and op in COMPLEX else self.ours.get(op)]
        if not self.is_translated(op, has_complex):
            is_composite = op.has_kernel_for_dispatch_key(_CIA)
            found.append(op.decompose if is_composite else self.fallbacks.get(op))
        return [each for each in found if each]

    def _decomposed(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        """A decomposition that calls its own operator gets the next choice, and in the end the exporter's."""
        has_complex = any(map(is_complex, pytree.tree_leaves((args, kwargs))))
        for rank, function in enumerate(self._choices(op, (args, kwargs))):
            if (key := (op, has_complex, rank)) not in self.active:
                self.active.add(key)
                try:
                    result = function(*args, **kwargs)
                finally:
                    self.active.remove(key)
                if result is not NotImplemented:
                    return result
        return NotImplemented

    def expand(self, node: Any) -> None:
        """Raises whatever the decomposition raises, and then the graph is as it was."""
        sources = node.all_input_nodes
        if node.op != "call_function" or not all("val" in each.meta for each in sources):
            return
        values = [each.meta["val"] for each in sources]
        if not self._choices(node.target, _arguments(node, values)):
            return
        try:
            traced = self._traced(node, values)
        except _LeftAloneError:
            return
        _inline(node, traced)

    def _traced(self, node: Any, values: list[Any]) -> Any:
        def call(*inputs: Any) -> Any:
            args, kwargs = _arguments(node, inputs)
            with decompose(self):  # make_fx would copy it into a dict
                result = self._decomposed(node.target, *args, **kwargs)
            if result is NotImplemented:
                raise _LeftAloneError
            return pytree.tree_leaves(result)

        mode = torch._guards.detect_fake_mode([*values, node.meta.get("val")])
        with mode, torch._dispatch.python.enable_python_dispatcher(), torch.no_grad():
            # Fresh ones: a lazy conjugate has been computed by then, and two nodes may share one value.
            fresh = pytree.tree_map_only(torch.Tensor, lambda x: torch.empty(x.shape, dtype=x.dtype), values)
            traced = make_fx(call, pre_dispatch=True)(*fresh)
        traced.graph.eliminate_dead_code()
        self.promote(traced)
        return traced


def _arguments(node: Any, values: Any) -> Any:
    return torch.fx.map_arg(
        (node.args, node.kwargs), dict(zip(node.all_input_nodes, values, strict=True)).get
    )


def _inline(node: Any, traced: Any) -> None:
    results, graph = traced.graph.output_node().args[0], node.graph
    is_single = not isinstance(node.meta["val"], list | tuple)
    takers = [(node, 0)] if is_single else [(user, user.args[1]) for user in node.users]
    for taker, index in takers:
        if results[index] is None and taker.users:
            raise NotImplementedError(f"its result {index} has no translation")
    if any(each.op == "get_attr" for each in traced.graph.nodes):
        raise NotImplementedError(
            "its decomposition makes a tensor from data; use torch.full or torch.arange"
        )
    copies = dict(zip(traced.graph.find_nodes(op="placeholder"), node.all_input_nodes, strict=True))
    with graph.inserting_before(node):
        for inner in traced.graph.nodes:
            if inner.op == "call_function":
                args, kwargs = torch.fx.map_arg((inner.args, inner.kwargs), copies.get)
                copy = graph.create_node(inner.op, inner.target, args, kwargs, f"{node.name}_{inner.name}")
                copy.meta = inner.meta | {key: node.meta[key] for key in _ORIGIN if key in node.meta}
                copies[inner] = copy
    for taker, index in takers:
        if results[index] is None:
            graph.erase_node(taker)
        else:  # the program's signature knows its outputs by name, so the node stays
            taker.target, taker.args, taker.kwargs = (
                torch.ops.aten.clone.default,
                (copies[results[index]],),
                {},
            )
    if not is_single:
        graph.erase_node(node)
