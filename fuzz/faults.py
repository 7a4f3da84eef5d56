"""Faults to plant in trtbuild, to show that the fuzzer finds them."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from trtbuild.graph import Constant
from trtbuild.passes import table
from trtbuild.rewrite.context import Context, Pass
from trtbuild.rewrite.rewiring import substitute


def drops_a_high_bound(context: Context) -> None:
    """Takes a Clip's upper bound for none if it is above 1."""
    for node in context.nodes("Clip"):
        if isinstance(high := node.input(2), Constant) and high.values > 1:
            node.inputs.pop()
            context.changed(node, "planted")


def tanh_for_a_sine(context: Context) -> None:
    """Is wrong everywhere, so `verify` itself must stop it."""
    for node in context.nodes("Sin"):
        node.op = "Tanh"
        context.changed(node, "planted")


def skips_a_rare_branch(context: Context) -> None:
    """Takes the else branch of an If on `size == number`, as if that size never came."""
    for node in context.nodes("Equal"):
        if any(r.is_op("If") for r in node.outputs[0].outputs):
            context.changed(node, "planted")
            substitute(context, node, [context.edit(node).const(False)])


FAULTS = {fault.__name__: fault for fault in (drops_a_high_bound, skips_a_rare_branch, tanh_for_a_sine)}


@contextmanager
def planted(name: str | None) -> Iterator[None]:
    with mock.patch.object(table, "EXACT", (*table.EXACT, *([Pass(name, FAULTS[name])] if name else []))):
        yield
