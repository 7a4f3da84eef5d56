"""What holds for the table of passes as a whole."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.support.exact import exact
from tests.support.models import model, ops
from tests.support.passes import assert_untouched, context_for
from trtbuild import shapes
from trtbuild.passes import table

PASSES = [each for value in vars(table).values() if isinstance(value, tuple) for each in value]


def test_the_manual_lists_every_pass_in_order():
    page = (Path(__file__).parents[2] / "docs" / "rewrites.md").read_text()
    listing = page[page.index("## The passes") :].split("\n## ")[0]
    assert re.findall(r"^\| `(\w+)` \|", listing, re.MULTILINE) == [each.__name__ for each in PASSES]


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
