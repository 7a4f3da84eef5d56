"""The exact passes together, for rewrites that take several of them."""

import onnx

import trtbuild
from tests.support.passes import assert_fires
from trtbuild import graph
from trtbuild.passes import table


def exact(context):
    """One sweep, in the driver's order."""
    start = len(context.changes)
    for rewrite in (*table.EXACT, *table.FOR_THE_BACKEND):
        before = len(context.changes)
        if rewrite in table.EXACT or (before == start and rewrite.name != "lower"):
            rewrite(context)
        if len(context.changes) > before:
            graph.tidy(context.model)
            context.forget()


def fired(model, *feeds, **options):
    """The names of the passes that changed `model`, which keeps its outputs."""
    return {record.rule for record in assert_fires(exact, model, *feeds, **options).changes}


def assert_builds(folder, proto, **shapes):
    """The real builder takes the model, and it is verified. Each shape is a list of min, opt and max."""
    onnx.save(proto, folder / "source.onnx")
    profile = {name: dict(zip(("min", "opt", "max"), span, strict=True)) for name, span in shapes.items()}
    config = {"model": str(folder / "source.onnx"), "profiles": [profile] if profile else []}
    stages = trtbuild.build(config, out=folder / "build", until="engine").report["stages"]
    assert (stages["verify"]["status"], stages["engine"]["status"]) == ("ok", "ok")
