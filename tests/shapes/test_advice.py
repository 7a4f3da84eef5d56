"""What is offered in place of sizes that do not run."""

import re

import numpy as np
import pytest

from tests.shapes.support import RUN_FAILURES
from tests.shapes.test_proof import images, proved, reshaping, skip_connection
from tests.support.models import model, profile, run
from tests.support.passes import Refusing, context_for
from trtbuild import graph, shapes
from trtbuild.errors import ConfigError, ModelError
from trtbuild.passes import driver
from trtbuild.passes.explicit_batch import explicit_batch

IMAGE = {0: "batch", 2: "height", 3: "width"}


def rewritten(source, size):
    subject = graph.from_proto(graph.to_proto(source, inline=True))
    context = context_for(subject, [profile(x=size)])
    explicit_batch(context)
    shapes.remember_nearest_sizes(subject, context.shapes, context.profiles)
    remembered = list(subject.header.metadata_props)
    config = context.config.model_validate(
        {"model": {"path": "unused.onnx"}, "profiles": [{"x": list(size)}]}
    )
    result = driver.rewrite(subject, config, Refusing())
    subject.header.ClearField("metadata_props")
    subject.header.metadata_props.extend(remembered)
    return result


def offered(source, size):
    """The sizes that the error offers, after seeing that the source runs at them, and not at `size`."""
    with pytest.raises(RUN_FAILURES):
        run(source, {"x": np.ones(size, np.float32)})
    result = rewritten(source, size)
    with pytest.raises(ConfigError, match=r"The one size of the profile .* does not run") as caught:
        shapes.prove(result.model, result.analysis, result.profiles, strict=False)
    sizes = [tuple(map(int, found.split("x"))) for found in re.findall(r"x=([\dx]+)", caught.value.remedy)]
    for each in sizes:
        run(source, {"x": np.ones(each, np.float32)})
    return sizes


def test_one_fixed_size_gets_the_nearest_that_run():
    assert offered(skip_connection(), (1, 1, 30, 64)) == [(1, 1, 24, 64), (1, 1, 32, 64)]


def test_sizes_that_the_passes_write_into_the_graph_do_not_mislead():
    """The first Resize goes to a computed size, as tf2onnx writes it, and is folded to a constant one."""
    source = model(
        """g (float[1,1,h,w] x) => (y) {
            size = Shape(x)  half = Div(size, halves)  small = Resize(x, , , half)
            up = Resize(small, , twice)  y = Add(up, x) }""",
        halves=np.array([1, 1, 4, 4]), twice=np.float32([1, 1, 4, 4]),
    )  # fmt: skip
    assert offered(source, (1, 1, 30, 64)) == [(1, 1, 28, 64), (1, 1, 32, 64)]


@pytest.mark.parametrize(
    ("kind", "size", "nearest"),
    [
        ("UNet", (1, 2, 45, 80), [(1, 2, 40, 80), (1, 2, 48, 80)]),
        ("FPN", (1, 2, 40, 64), [(1, 2, 32, 64), (1, 2, 45, 64)]),
        ("Swin", (1, 2, 45, 48), [(1, 2, 43, 48), (1, 2, 48, 48)]),
        ("ViT", (1, 2, 28, 24), [(1, 2, 27, 24)]),
    ],
)
def test_exported_networks(kind, size, nearest):
    nets = pytest.importorskip("tests.shapes.architectures")
    example = (1, 2, 24, 24) if kind == "ViT" else (1, 2, 48, 48)
    assert offered(nets.exported(getattr(nets, kind), example, IMAGE), size) == nearest


def test_a_size_that_runs_leaves_no_record():
    assert not rewritten(skip_connection(), (1, 1, 32, 64)).model.header.metadata_props


def test_an_axis_that_the_source_fixes_is_not_offered():
    result = rewritten(reshaping("float[3,3] x", [-1, 2]), (3, 3))
    with pytest.raises(ModelError, match="its own input shapes"):
        shapes.prove(result.model, result.analysis, result.profiles, strict=False)


def kept(subject, *profiles):
    return shapes.prove(subject, shapes.infer(subject, profiles), profiles, strict=False, keep_ranges=True)


def test_a_range_that_shrinks_to_one_size_is_an_error():
    with pytest.raises(
        ConfigError, match=r"height \(axis 2 of 'x'\) from 30 to 36.* 32: .*Concat 'join'"
    ) as caught:
        kept(skip_connection(), images(30, 32, 36))
    assert re.search(r"Fix that axis at 32.*dynamic sizes.*pad: true", caught.value.remedy)
    assert caught.value.key == ("profiles", 0, "x")


def test_padding_is_not_offered_where_it_could_not_reach_the_max():
    with pytest.raises(ConfigError, match="Reshape 'fold'") as caught:
        kept(reshaping("float[n,3] x", [6]), profile(x=[(1, 3), (2, 3), (4, 3)]))
    assert "pad" not in caught.value.remedy


def test_it_is_never_quiet():
    assert "shrinks to the one size 32" in proved(skip_connection(), images(30, 32, 36)).outcome.warnings[0]
    with pytest.raises(ConfigError, match="shrinks to the one size"):
        proved(skip_connection(), images(30, 32, 36), strict=True)


def test_tied_sizes_each_keep_a_range_if_they_can():
    subject = model(
        """g (float[a] x, float[b] z) => (y) {
            both = Concat<axis=0>(x, z)  n = Size(both)  i = Range(zero, n, one)  y = Gather(table, i) }""",
        table=np.ones(16, np.float32), zero=np.int64(0), one=np.int64(1),
    )  # fmt: skip
    (moved,) = kept(subject, profile(x=[(1,), (1,), (15,)], z=[(1,), (1,), (15,)])).profiles
    assert all(span.min < span.max for span in moved.shapes.values())
