from typing import Any

import numpy as np

from trtbuild.graph import Array, Constant, Node, source_name
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.site import Site

_LEAST_ELEMENTS = 1 << 12


def share_tied_weights(context: Context) -> None:
    """Where a layer's weights are a copy of an embedding table, let it read the table. Exporters store the
    transposed copy, and TensorRT would too."""
    for table, layers in _ties(context).items():
        is_padded = table.shape[0] % 2 and _is_paddable(context, table, layers)
        weights = _grown(context, table) if is_padded else table
        for layer in layers:
            if layer.inputs[1] is not weights:
                _read(Site(context, layer), table, weights)


def _ties(context: Context) -> dict[Constant, list[Node]]:
    looked_up = dict.fromkeys(lookup.inputs[0] for lookup in context.nodes("Gather"))
    tables = [
        x for x in looked_up if isinstance(x, Constant) and len(x.shape) == 2 and x.size >= _LEAST_ELEMENTS
    ]
    shapes = {table.shape for table in tables}
    layers = [
        (layer, weights)
        for layer in context.nodes("MatMul", "Gemm")
        if isinstance(weights := layer.inputs[1], Constant) and weights.dtype.kind == "f"
        if weights.shape[:: 1 if layer.attrs.get("transB") else -1] in shapes
        if context.shapes.rank(layer.inputs[0]) and (layer.op == "Gemm" or weights not in looked_up)
    ]
    by_corner = {_corner(table.values): table for table in tables} if layers else {}
    ties: dict[Constant, list[Node]] = {}
    for layer, weights in layers:
        rows = weights.values if layer.attrs.get("transB") else weights.values.T
        table = by_corner.get(_corner(rows))
        if table is not None and np.array_equal(table.values, rows):
            ties.setdefault(table, []).append(layer)
    return ties


def _corner(rows: Array) -> tuple[object, ...]:
    return rows.dtype, rows.shape, rows[-1].tobytes()


def _is_paddable(context: Context, table: Constant, layers: list[Node]) -> bool:
    lookups = [node for node in table.consumers if node not in layers]
    by_row = all(node.is_op("Gather") and not node.attrs.get("axis", 0) for node in lookups)
    has_bias = any(layer.input(2) is not None for layer in layers)
    return (
        by_row and not has_bias and all(context.shapes.dtype(node.inputs[1]) is not None for node in lookups)
    )


def _grown(context: Context, table: Constant) -> Constant:
    """With one more row. TensorRT would make such a copy for a layer with an odd number of outputs."""
    grown = Constant(context.model.fresh_name(table.name), np.pad(table.values, [(0, 1), (0, 0)]))
    for lookup in [node for node in table.consumers if node.is_op("Gather")]:
        indices = Site(context, lookup).input(1)
        lookup.inputs[0], lookup.inputs[1] = (
            grown,
            (indices + table.shape[0]).where(indices < 0, indices).tensor,
        )
    return grown


def _read(site: Site, table: Constant, weights: Constant) -> None:
    (count, width), is_gemm = table.shape, site.node.op == "Gemm"
    rows = site.input() if is_gemm else site.input().reshape(-1, width)
    attrs: dict[str, Any] = site.attrs | {"transB": 1}
    product = rows.op("Gemm", weights, site.optional(2), **attrs)
    product = product if weights is table else product.slice(1, 0, count)
    result = product if is_gemm else product.reshape(*site.sizes()[:-1], count)
    site.commit(result, f"its weights are the table '{source_name(table.name)}'")
