"""What holds for the table of passes as a whole."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.exact import exact
from tests.support.models import model, ops, random, run
from tests.support.passes import apply, assert_untouched, context_for
from trtbuild import shapes
from trtbuild.passes import table

PASSES = [each for value in vars(table).values() if isinstance(value, tuple) for each in value]


def test_the_manual_lists_every_pass_in_order():
    page = (Path(__file__).parents[2] / "docs" / "rewrites.md").read_text()
    listing = page[page.index("## The passes") :].split("\n## ")[0]
    assert re.findall(r"^\| `(\w+)` \|", listing, re.MULTILINE) == [each.name for each in PASSES]


def test_a_graph_with_nothing_to_do_is_not_analysed(monkeypatch):
    monkeypatch.setattr(shapes, "infer", None)
    assert_untouched(exact, model("g (float[2] x) => (float[2] y) { a = Relu(x)\n y = Add(a, x) }"))


@pytest.mark.parametrize(
    "link",
    ["Identity({})", "Cast<to=1>({})", "Transpose<perm=[1, 0]>({})", "Mul({}, one)", "Reshape({}, shape)"],
)
def test_a_long_chain_takes_one_sweep(link):
    chain = "\n".join(f"x{i + 1} = {link.format(f'x{i}')}" for i in range(2000))
    text = f"g (float[2, 3] x0) => (float[] y) {{ {chain}\n y = Relu(x2000) }}"
    subject = model(text, one=np.float32(1), shape=np.array([2, 3]))
    exact(context_for(subject))
    assert ops(subject) == ["Relu"]


# Each keeps the shape [2, 2, 2, 2], so that they combine freely. `a` and `b` are earlier tensors.
LINKS = [
    *["{o} = Transpose<perm=" + perm + ">({a})" for perm in ("[0, 2, 3, 1]", "[0, 3, 1, 2]", "[1, 0, 2, 3]")]
    * 3,
    "{o} = Tanh({a})",
    "{o} = Identity({a})",
    "{o} = Sub({a}, {b})",
    "{o} = Mul({a}, row)",
    "{o} = Add({a}, channel)",
    "{o} = Add(full, full)",
    "{o} = Softmax<axis=1>({a})",
    "{o} = Conv({a}, kernel)",
    "{o} = Cast<to=1>({a})",
    "{o}s = Shape({b})\n {o} = Reshape({a}, {o}s)",
    "{o}m = ReduceMax<axes=[-1]>({a})\n {o} = Sub({b}, {o}m)",
    "{o}m = ReduceMean<axes=[0, 1], keepdims=0>({a})\n {o} = Add({b}, {o}m)",
    "{o}l, {o}r = Split<axis=2>({a})\n {o} = Concat<axis=2>({o}r, {o}l)",
]
BACK = st.integers(1, 3)


@given(st.lists(st.tuples(st.sampled_from(LINKS), BACK, BACK), min_size=4, max_size=14), BACK)
def test_any_graph_keeps_its_results_and_settles(links, second):
    lines = [
        link.format(o=f"t{i + 1}", a=f"t{max(i + 1 - min(a, b), 0)}", b=f"t{max(i + 1 - b, 0)}")
        for i, (link, a, b) in enumerate(links)
    ]
    ends = f"float[] t{len(links)}, float[] t{len(links) - second}"
    sizes = {"row": (2,), "channel": (2, 1, 1), "kernel": (2, 2, 1, 1), "full": (2, 2, 2, 2)}
    weights = {name: random(*shape, seed=1) for name, shape in sizes.items()}
    subject = model(f"g (float[2, 2, 2, 2] t0) => ({ends}) {{ {' '.join(lines)} }}", **weights)
    feed, names = {"t0": random(2, 2, 2, 2)}, [output.name for output in subject.graph.outputs]
    expected = run(subject, feed)
    apply(exact, context_for(subject))
    assert [output.name for output in subject.graph.outputs] == names
    np.testing.assert_allclose(run(subject, feed), expected, rtol=1e-4, atol=1e-4)


RELEASED_NAMES = """mixed_types resize_sizes name_squeezed_axes free_batch free_sizes remove_identities
    unpad_pools expand_fused fold_constants fold_into_conv merge_transposes inline_branches
    lower_optionals lower_sequences fold_known_values remove_no_ops constant_reshapes
    merge_duplicates cancel_transposes fold_into_gemm nonzero_to_range scatter_rows
    nonzero_to_where simplify_loops count_loops unroll_short_loops stack_accumulators
    gather_counter_slices unroll_refused_loops trim_stacked_outputs compact_nonzero lower"""


def test_no_released_name_of_a_pass_is_lost():
    assert set(RELEASED_NAMES.split()) <= {each.name for each in PASSES}
