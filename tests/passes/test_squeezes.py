import numpy as np
import pytest

from tests.support import models
from tests.support.passes import assert_fires, assert_untouched
from trtbuild.passes.squeezes import name_squeezed_axes

PROFILES = [models.profile(x=[(1, 4, 1), (3, 4, 1), (8, 4, 1)])]


def head(nodes):
    text = f"g (float[n,4,1] x) => (float[a,b] y) {{ q = Squeeze(x) {nodes} }}"
    return models.model(text, w=models.random(4, 2), rows=np.array([-1, 2]), copying=np.array([0, -1]))


@pytest.mark.parametrize(
    "nodes",
    [
        "m = MatMul(q, w) s = Softmax(m) y = Reshape(s, rows)",
        "f = Flatten(x) y = Mul(q, f)",
        "m = ReduceMean<axes=[-1]>(q) d = Div(q, m) y = Reshape(d, rows)",
    ],
)
def test_the_batch_is_kept_where_it_comes_back(nodes):
    feeds = [{"x": models.random(count, 4, 1)} for count in (1, 3)]
    context = assert_fires(name_squeezed_axes, head(nodes), *feeds, profiles=PROFILES)
    assert context.shapes.rank(context.model.graph.outputs[0]) == 2


@pytest.mark.parametrize(
    "nodes", ["y = Relu(q)", "y = Reshape(q, copying)", "s = Softmax<axis=0>(q) y = Reshape(s, rows)"]
)
def test_it_stays_where_the_rank_shows(nodes):
    assert_untouched(name_squeezed_axes, head(nodes), profiles=PROFILES)


def test_the_batch_is_kept_for_a_gemm():
    model, x = head("r = Relu(q) y = Gemm(r, w)"), models.random(3, 4, 1)
    (expected,) = models.run(model, {"x": x})
    assert_fires(name_squeezed_axes, model, {"x": x}, profiles=PROFILES)
    np.testing.assert_allclose(models.run(model, {"x": x[:1]})[0], expected[:1], rtol=1e-5)


def test_it_stays_where_the_squeezed_tensor_is_also_a_later_input():
    nodes = "t = Transpose(q) m = MatMul(t, q) y = Reshape(m, rows)"
    assert_untouched(name_squeezed_axes, head(nodes), profiles=PROFILES)
