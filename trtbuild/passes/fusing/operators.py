"""Put one operator in the place of the formula that an exporter wrote out."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from trtbuild import shapes
from trtbuild.errors import ModelError
from trtbuild.graph import Array, Node, Tensor, clone
from trtbuild.graph.opset import raise_opset
from trtbuild.passes.fusing.matching import between, is_private, require_unpinned
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.terms import FLOAT

_OPSETS = {"LayerNormalization": 17, "Gelu": 20, "RMSNormalization": 23}


@dataclass(frozen=True)
class Formula:
    """`last` makes its result from `x` and constants alone."""

    op: str
    x: Tensor
    last: Node
    constants: tuple[Array, ...]
    attrs: dict[str, Any]


def replace_formulas(context: Context, find: Callable[[Context], Iterator[Formula]]) -> None:
    """Only a 16-bit graph gains, so only for that is the opset raised."""
    found = [formula for formula in find(context) if _can_replace(context, formula)]
    needed = max((_OPSETS[formula.op] for formula in found), default=0)
    if (
        needed > context.model.opset
        and context.config.precision.type != "fp32"
        and _can_raise(context, needed)
    ):
        reason = f"the opset was raised from {context.model.opset} to {needed}, which its operator needs"
        context.changed(found[0].last, reason)
        raise_opset(context.model, needed)
        return
    for formula in found:
        if _OPSETS[formula.op] <= context.model.opset:
            context.changed(between(formula.x, formula.last)[::-1], f"they are one {formula.op}")
            edit = context.edit(formula.last)
            edit.replace(formula.last, edit.op(formula.op, formula.x, *formula.constants, **formula.attrs))


def _can_replace(context: Context, formula: Formula) -> bool:
    analysis, last, nodes = context.shapes, formula.last, between(formula.x, formula.last)
    if formula.op not in context.target.operators or analysis.dtype(formula.x) != FLOAT:
        return False
    keeps_rank = analysis.rank(formula.x) is not None and analysis.rank(formula.x) == analysis.rank(
        last.outputs[0]
    )
    if keeps_rank and is_private(context, nodes, last):
        with context.attempt(context.edit(last), last):
            require_unpinned(context, nodes)
            return True
    return False


def _can_raise(context: Context, opset: int) -> bool:
    """Whether that loses no node which builds now."""
    with suppress(ModelError):
        raise_opset(raised := clone(context.model), opset)
        refused = context.parser.refusals(raised, shapes.infer(raised, context.profiles), context.profiles)
        return not refused
    return False
