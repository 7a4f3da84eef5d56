"""The three ways in which every pass is tested."""

from dataclasses import dataclass

import numpy as np

from tests.support.models import run
from trtbuild import graph
from trtbuild.config import Config
from trtbuild.profiles import Profile, Range
from trtbuild.rewrite.context import Context, Pass
from trtbuild.target import Target


@dataclass
class Refusing:
    """A backend that refuses the given operators."""

    ops: tuple = ()
    name: str = "tensorrt-rtx"
    version: tuple = (1, 7)
    gpu = None

    @property
    def target(self):
        return Target(self.name, self.version)

    def refusals(self, model, analysis, profiles):
        return {node: "refused" for node in graph.all_nodes(model.graph) if node.op in self.ops}


def context_for(model, profiles=None, target=None, **config):
    if profiles is None:
        static = all(
            x.shape is not None and all(isinstance(d, int) for d in x.shape) for x in model.graph.inputs
        )
        shapes = {x.name: Range(*[tuple(x.shape)] * 3) for x in model.graph.inputs} if static else None
        profiles = [Profile(shapes)] if static else []
    settings = Config.model_validate({"model": {"path": "unused.onnx"}, **config})
    return Context(model, settings, list(profiles), target or Refusing())


def apply(rewrite, context):
    """Run one pass until it stops changing the graph, and return how many changes it made."""
    start = len(context.changes)
    for _ in range(20):
        before = len(context.changes)
        rewrite(context)
        graph.tidy(context.model)
        context.forget()
        if len(context.changes) == before:
            return before - start
    raise AssertionError("the pass keeps changing the graph")


def assert_fires(rewrite, model, *feeds, reference=None, atol=1e-5, **options):
    """The pass changes the graph, keeps its outputs, and leaves it alone on a second run."""
    expected = [run(model if reference is None else reference, feed) for feed in feeds]
    context = context_for(model, **options)
    assert apply(rewrite, context), f"the pass did not fire: {list(context.refused)}"
    for feed, wanted in zip(feeds, expected, strict=True):
        for got, want in zip(run(model, feed), wanted, strict=True):
            assert got.shape == want.shape
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=atol)
            else:
                np.testing.assert_array_equal(got, want)
    _assert_stable(rewrite, context)
    return context


def assert_untouched(rewrite, model, **options):
    context = context_for(model, **options)
    graph.tidy(model)
    _assert_stable(rewrite, context)
    return context


def _outline(model):
    return [(n.name, n.op, [t.name for t in n.inputs], list(n.attrs)) for n in graph.all_nodes(model.graph)]


def _assert_stable(rewrite, context):
    before = _outline(context.model)
    assert not apply(rewrite, context), context.changes
    assert _outline(context.model) == before


def changing(op, edit, correction=False):
    """A faulty pass named `sabotage`, which calls `edit(context, node)` on each node of this type."""

    def sabotage(context):
        for node in context.nodes(op):
            edit(context, node)
            context.changed(node, "a mistake", correction)

    return Pass("sabotage", sabotage)
