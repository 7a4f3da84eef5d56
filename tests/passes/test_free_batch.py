import itertools

import numpy as np
import pytest

from tests.support import models
from tests.support.passes import apply, context_for
from trtbuild import Error
from trtbuild.passes.batch import free_batch
from trtbuild.passes.explicit_batch import explicit_batch
from trtbuild.passes.free_sizes import free_sizes


def weights(**given):
    return {k: v if isinstance(v, np.ndarray) else np.array(v, np.int64) for k, v in given.items()}


def build(nodes, first, rest=(4, 6), output="float[a,b]", **given):
    shape = ",".join(map(str, (first, *rest)))
    return models.model(f"g (float[{shape}] x) => ({output} y) {{ {nodes} }}", **weights(**given))


def freed(model, rest=(4, 6)):
    context = context_for(model, [models.profile(x=[(1, *rest), (3, *rest), (8, *rest)])])
    apply(explicit_batch, context)
    return context, apply(free_batch, context)


def baked(size):
    """Graphs with a batch of `size` written into them."""
    token, state = models.random(1, 1, 6), np.zeros((1, size, 5), np.float32)
    return {
        "flatten": ("y = Reshape(x, s)", {"s": [size, 24]}),
        "with -1": ("y = Reshape(x, s)", {"s": [size, -1, 3]}),
        "merged with the next axis": (
            "a = Reshape(x, s) b = Softmax(a) y = Reshape(b, t)",
            {"s": [size * 4, 6], "t": [size, 4, 6]},
        ),
        "time-major heads": (
            "a = Transpose<perm=[1,0,2]>(x) b = Reshape(a, s) c = Transpose<perm=[1,0,2]>(b) "
            "k = Transpose<perm=[0,2,1]>(c) p = MatMul(c, k) v = MatMul(p, c) d = Transpose<perm=[1,0,2]>(v) "
            "e = Reshape(d, t) f = Softmax(e) g = Reshape(f, u) y = Transpose<perm=[1,0,2]>(g)",
            {"s": [4, size * 2, 3], "t": [4 * size, 6], "u": [4, size, 6]},
        ),
        "a 1 that is not the batch": (
            "m = Reshape(w, s) a = Mul(x, m) y = Reshape(a, t)",
            {"w": models.random(6), "s": [1, 1, 6], "t": [size, 1, 24]},
        ),
        "expand": ("e = Expand(w, s) y = Concat<axis=1>(e, x)", {"w": token, "s": [size, 1, 6]}),
        "tile": ("e = Tile(w, s) y = Concat<axis=1>(e, x)", {"w": token, "s": [size, 1, 1]}),
        "fill": ("e = ConstantOfShape(s) y = Concat<axis=2>(x, e)", {"s": [size, 4, 2]}),
        "folded table on a merged axis": (
            "a = Reshape(x, s) b = Add(a, w) y = Reshape(b, t)",
            {"s": [size * 4, 6], "w": np.tile(models.random(4, 6), (size, 1)), "t": [size, 24]},
        ),
        "resize": ("y = Resize(x, , , s)", {"s": [size, 4, 12]}),
        "slice of everything": ("y = Slice(x, a, b)", {"a": [0, 1, 0], "b": [size, 3, 6]}),
        "a grid for every sample": (
            "a = Reshape(x, s) y = GridSample(a, w)",
            {"s": [size, 1, 4, 6], "w": np.tile(models.random(1, 2, 3, 2), (size, 1, 1, 1))},
        ),
        "scatter of whole steps": (
            "t = Transpose<perm=[1,0,2]>(x) a = ScatterND(w, k, t) b = GatherND(a, k) "
            "y = Transpose<perm=[1,0,2]>(b)",
            {"w": np.zeros((5, size, 6), np.float32), "k": [[1], [2], [0], [4]]},
        ),
        "slice assignment": (
            "y = ScatterND(w, k, x)",
            {
                "w": np.tile(token, (size, 5, 1)),
                "k": [[[n, row] for row in range(1, 5)] for n in range(size)],
            },
        ),
        "a query that goes through layers first": (
            "e = Tile(q, s) m = MatMul(e, w) f = Softmax(m) y = Add(x, f)",
            {"q": token, "s": [size, 1, 1], "w": models.random(6, 6)},
        ),
        "rnn state": (
            "t = Transpose<perm=[1,0,2]>(x) o, h = GRU<hidden_size=5>(t, w, r, , , state) y = Reshape(h, s)",
            {"w": models.random(1, 15, 6), "r": models.random(1, 15, 5), "state": state, "s": [size, 5]},
        ),
    }


BEST_ROW = "m = ReduceMax<axes=[2], keepdims=0>(x) i = ArgMax<axis=1>(m)"
POOLED = "m = ReduceMean<axes=[1]>(x) q = Squeeze(m) p = MatMul(q, w) f = Softmax(p)"
ONLY_AT_1 = {
    "constant assignment": ("y = ScatterND(x, k, w)", {"w": models.random(1, 1, 6), "k": [[[0, 2]]]}),
    "own row by coordinates": (f"{BEST_ROW} k = Concat<axis=1>(z, i) y = GatherND(x, k)", {"z": [[0]]}),
    "own row from the end": (f"{BEST_ROW} k = Sub(i, n) f = Flatten<axis=2>(x) y = Gather(f, k)", {"n": 4}),
    "masked assignment": (
        "m = Less(x, z) n = NonZero(m) k = Transpose(n) f = Reshape(m, s) c = Cast<to=7>(f) t = ReduceSum(c) "
        "u = Expand(z, t) y = ScatterND(x, k, u)",
        {"z": np.zeros((), np.float32), "s": [-1]},
    ),
    "squeeze, then reshape": (f"{POOLED} y = Reshape(f, s)", {"w": models.random(6, 2), "s": [1, -1]}),
    "squeeze, then unsqueeze": (f"{POOLED} y = Unsqueeze(f, s)", {"w": models.random(6, 2), "s": [0]}),
    "second of two 1s, picked from": (
        "a = Reshape(x, s) y = Gather(a, k)",
        {"s": [1, 1, 24], "k": 0},
    ),
    "second of two 1s, returned": ("a = Reshape(x, s) y = Transpose<perm=[1,0,2]>(a)", {"s": [1, 1, 24]}),
}


@pytest.mark.parametrize(
    ("case", "size"), [*itertools.product(baked(1), [1, 2]), *((case, 1) for case in ONLY_AT_1)]
)
def test_a_batch_of_n_equals_separate_runs(case, size):
    nodes, given = (baked(size) | ONLY_AT_1)[case]
    x = models.random(6, 4, 6)
    source = build(nodes, size, **given)
    expected = np.concatenate([models.run(source, {"x": part})[0] for part in np.split(x, 6 // size)])
    context, changes = freed(build(nodes, size, **given))
    assert changes
    for count in (1, 3, 6):
        np.testing.assert_allclose(
            models.run(context.model, {"x": x[:count]})[0], expected[:count], atol=1e-5
        )
    context.memory.batch_is_settled = False
    assert not apply(free_batch, context)


@pytest.mark.parametrize("case", ["flatten", "expand", "rnn state"])
def test_a_batch_is_found_behind_an_input_that_is_already_free(case):
    nodes, given = baked(1)[case]
    output = "float[n,a]" if case in ("flatten", "rnn state") else "float[n,a,b]"
    context, changes = freed(build(nodes, "n", output=output, **given))
    assert changes
    assert len(models.run(context.model, {"x": models.random(5, 4, 6)})[0]) == 5


@pytest.mark.parametrize(
    ("nodes", "given", "output"),
    [
        ("y = Reshape(x, s)", {"s": [-1, 24]}, "float[n,24]"),
        ("y = Reshape(x, s)", {"s": [1, -1, 24]}, "float[1,n,24]"),
        ("y = Reshape(x, s)", {"s": [1, -1]}, "float[1,m]"),
        ("y = Reshape(x, s)", {"s": [1, -1, 3]}, "float[n,a,3]"),
        ("y = Resize(x, , , s)", {"s": [1, 4, 12]}, "float[n,a,b]"),
        ("y = Reshape(x, s)", {"s": [200, -1]}, "float[n,a]"),
        ("a = Reshape(x, s) y = ReduceMax<axes=[1]>(a)", {"s": [1, -1]}, "float[1,1]"),
    ],
)
def test_a_free_graph_that_runs_at_other_batches_is_untouched(nodes, given, output):
    assert not freed(build(nodes, "n", output=output, **given))[1]


@pytest.mark.parametrize(
    ("node", "given"),
    [
        ("ReduceMean(x)", {}),
        ("Softmax<axis=0>(x)", {}),
        ("Gather(x, k)", {"k": 0}),
        ("Concat<axis=0>(x, x)", {}),
        ("Squeeze(x)", {}),
        ("Conv(x, x)", {}),
        ("GatherND(x, k)", {"k": [[0, 1], [0, 2]]}),
    ],
)
def test_a_node_that_would_mix_samples_is_named(node, given):
    with pytest.raises(Error, match=r"cannot be freed: \w+ 'mixer'"):
        freed(build(f"[mixer] y = {node}", 1, **given))


def test_a_resize_to_one_sample_is_kept_with_a_warning():
    model = build("[up] u = Resize(x, , , s) y = Add(u, x)", "n", (1, 4, 6), s=[1, 1, 4, 6])
    context, changes = freed(model, (1, 4, 6))
    assert not changes
    assert ["Resize 'up'" in warning for warning in context.warnings] == [True]


@pytest.mark.parametrize(
    ("first", "nodes", "shared"),
    [
        (1, "y = Concat<axis=1>(x, t)", True),
        (1, "y = Add(x, t)", True),
        ("n", "a = Add(x, t) y = Reshape(a, s)", True),
        (1, "y = Gemm<transB=1>(x, t)", False),
    ],
)
def test_inputs_share_the_batch_where_their_samples_go_together(first, nodes, shared):
    text = f"g (float[{first},2] x, float[m,2] t) => (float[a,b] y) {{ {nodes} }}"
    model, span = models.model(text, s=np.array([2, 2])), [(1, 2), (3, 2), (8, 2)]
    context = context_for(model, [models.profile(x=span, t=span)])
    apply(explicit_batch, context)
    apply(free_batch, context)
    x, t = model.graph.inputs
    assert (x.shape == t.shape) == shared
    assert len(models.run(model, {"x": models.random(3, 2), "t": models.random(3, 2)})[0]) == 3


def test_a_baked_state_is_found_behind_a_time_major_input():
    text = "g (float[t,n,3] x) => (float[t,1,n,2] y) { y = GRU<hidden_size=2>(x, w, r, , , state) }"
    given = {"w": models.random(1, 6, 3), "r": models.random(1, 6, 2), "state": models.random(1, 1, 2)}
    model, x = models.model(text, **given), models.random(4, 3, 3)
    (last,) = models.run(model, {"x": x[:, 2:]})
    apply(free_batch, context_for(model, [models.profile(x=[(2, 1, 3), (4, 3, 3), (9, 8, 3)])]))
    np.testing.assert_allclose(models.run(model, {"x": x})[0][:, :, 2:], last, atol=1e-5)


def test_an_output_that_only_claims_the_batch_is_warned_of():
    context, changes = freed(build("y = Slice(x, a, b)", "n", output="float[n,4,6]", a=[0], b=[1]))
    assert not changes
    assert ["1 long at every batch" in warning for warning in context.warnings] == [True]


def test_a_constant_that_differs_by_sample_is_refused():
    with pytest.raises(Error, match="other values for each"):
        freed(build("y = Add(x, w)", 2, w=models.random(2, 4, 6)))


def with_free_length(nodes, **given):
    context = context_for(build(nodes, 1, **given), [models.profile(x=[(1, 2, 6), (1, 4, 6), (1, 9, 6)])])
    apply(explicit_batch, context)
    apply(free_sizes, context)
    return context


def test_a_fixed_length_is_freed_through_reshapes_that_keep_it():
    nodes = "a = Reshape(x, s) b = Softmax(a) y = Reshape(b, t)"
    context = with_free_length(nodes, s=[1, 4, 2, 3], t=[4, 6])
    feed = {"x": models.random(1, 7, 6)}
    expected = models.run(build(nodes, 1, (7, 6), s=[1, 7, 2, 3], t=[7, 6]), feed)
    np.testing.assert_allclose(models.run(context.model, feed), expected)
    assert not apply(free_sizes, context)


def test_a_reshape_that_splits_the_length_stays():
    context = with_free_length("y = Reshape(x, s)", s=[2, 2, 6])
    assert models.ops(context.model) == ["Reshape"]


def test_a_resize_to_a_constant_size_stops_a_length_being_freed():
    with pytest.raises(Error, match="Resize 'up' resizes to a constant size"):
        with_free_length("[up] y = Resize(x, , , s)", s=[1, 8, 6])


@pytest.mark.parametrize(
    ("nodes", "given", "words"),
    [
        ("t = ReduceSum(x, a) [baked] y = Div(t, n)", {"n": np.float32([4])}, "computes with 4"),
        ("t = ReduceSum(x, a) [baked] y = Mul(n, t)", {"n": np.float32([1 / 3])}, "computes with 0.333"),
        ("t = ReduceSum(x) r = Sqrt(t) [baked] y = Div(r, n)", {"n": np.float32([24**0.5])}, "old size 24"),
        ("[baked] t = Div(x, n) y = ReduceSum(t, a)", {"n": np.float32([4])}, "computes with 4"),
        ("t = Transpose<perm=[0,2,1]>(x) [baked] y = AveragePool<kernel_shape=[4]>(t)", {}, "window of 4"),
        ("[baked] y = Gather<axis=1>(x, n)", {"n": 3}, "position 3"),
        ("[baked] y = Slice(x, a, n, a)", {"n": [4]}, "position 4"),
        ("[baked] y, i = TopK<axis=1>(x, n)", {"n": [4]}, "sorts 4"),
        ("t = ReduceMax<axes=[1]>(x) [baked] y = Tile(t, n)", {"n": [1, 4, 1]}, "4 times"),
    ],
)
def test_a_length_that_is_baked_into_a_value_is_refused(nodes, given, words):
    with pytest.raises(Error, match=rf"cannot be freed: \w+ 'baked'.*{words}"):
        with_free_length(nodes, a=[1], **given)


@pytest.mark.parametrize(
    ("nodes", "given"),
    [
        ("y = ReduceMean<axes=[1]>(x)", {}),
        ("t = ReduceSum(x, a) y = Div(t, n)", {"a": [2], "n": np.float32([4])}),
        ("t = ReduceSum(x, a) y = Div(t, n)", {"a": [1], "n": np.float32([7])}),
        ("t = Transpose<perm=[0,2,1]>(x) y = AveragePool<kernel_shape=[2]>(t)", {}),
        ("y = Gather<axis=1>(x, n)", {"n": -1}),
        ("y = Gather<axis=2>(x, n)", {"n": 3}),
    ],
)
def test_a_number_that_is_not_the_length_is_kept(nodes, given):
    assert with_free_length(nodes, **given).notes["freed"] == {"length": 4}


@pytest.mark.parametrize(
    ("rest", "nodes"),
    [
        ((), "y = Softmax(x)"),
        ((1, 2), "y = RNN<hidden_size=2>(x, w, w)"),
        ((3, 2), "y = RNN<hidden_size=2>(x, w, w)"),
        ((1, 2), "y = Softmax<axis=0>(x)"),
        ((2,), "y = CumSum(x, zero)"),
    ],
)
def test_a_leading_axis_that_the_model_steps_along_is_a_length(rest, nodes):
    context, _ = freed(build(nodes, 6, rest, w=models.random(1, 2, 2), zero=0), rest)
    assert context.notes == {"freed": {"length": 6}}


def test_many_dropped_batches_are_kept_in_one_call():
    blocks = " ".join(
        f"r{i} = Squeeze(t{i}, a) n{i} = Neg(r{i}) t{i + 1} = Unsqueeze(n{i}, a)" for i in range(50)
    )
    context, _ = freed(build(f"t0 = Relu(x) {blocks} y = Relu(t50)", 1, a=[0]))
    x = models.random(3, 4, 6)
    np.testing.assert_array_equal(models.run(context.model, {"x": x})[0], np.maximum(x, 0))


def test_a_batch_that_runs_at_other_lengths_is_untouched():
    model = models.model("g (float[n,m] x) => (float[4,3] y) { y = Reshape(x, s) }", s=np.array([4, 3]))
    assert not apply(free_batch, context_for(model, [models.profile(x=[(1, 1), (4, 3), (8, 8)])]))


def test_a_batch_of_one_that_runs_by_accident_is_corrected_with_a_warning():
    context, _ = freed(build("y = Add(x, w)", "n", w=np.ones((4, 4, 6), np.float32)))
    assert models.run(context.model, {"x": models.random(1, 4, 6)})[0].shape == (1, 4, 6)
    assert ["only by broadcasting" in warning for warning in context.warnings] == [True]


@pytest.mark.parametrize("nodes", ["y = MatMul(t, w)", "y = Gemm(t, w)"])
def test_a_product_that_sums_over_the_batch_is_refused(nodes):
    with pytest.raises(Error, match="sums over the batch axis"):
        freed(build(f"t = Transpose(x) {nodes}", 1, (6,), w=models.random(1, 5)), (6,))


def test_a_batch_that_meets_a_higher_rank_is_followed_to_its_new_axis():
    nodes, given = "a = Add(x, k) y = Softmax<axis=%d>(a)", {"k": models.random(3, 1, 6)}
    freed(build(nodes % 0, 1, (6,), "float[a,b,c]", **given), (6,))
    with pytest.raises(Error, match="cannot be freed: Softmax"):
        freed(build(nodes % 1, 1, (6,), "float[a,b,c]", **given), (6,))
