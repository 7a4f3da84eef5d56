import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trtbuild.shapes import Expr, evaluate
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.evaluation import Evaluator, at
from trtbuild.shapes.symbolic.expr import symbol

h, w = symbol("h"), symbol("w")


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (((h + 1) // 2 + 1) // 2, "(h + 3)//4"),
        ((h - 1) // 2 + 1, "(h + 1)//2"),
        (h - h % 8, "8*(h//8)"),
        (h + (8 - h % 8) % 8, "8*((h + 7)//8)"),
        ((2 * h + 1) // 4, "h//2"),
        (h % 32, "h % 32"),
        ((h - 2) * (w - 2) * 6 // (w - 2), "6*h - 12"),
        (w * h * 4 // (2 * w * w), "(2*h)//w"),
        (7 - h // 2, "7 - h//2"),
        (-(h // 2), "-(h//2)"),
    ],
)
def test_expressions_are_simplified_and_readable(size, text):
    assert str(size) == text


def test_equal_expressions_are_one_key_and_constants_are_ints():
    assert {(h + w) * 2: 1}[2 * w + h + h] == 1
    assert type(h + 3 - h) is int
    assert (4 * h) % 2 == 0
    assert (h * w).symbols == {"h", "w"}
    assert pickle.loads(pickle.dumps(h // 3)) == h // 3


@pytest.mark.parametrize("text", ["__import__('os')", "h.real", "h**2", "[h]", "1.5", "h +", "'h'", "h/2"])
def test_only_size_expressions_are_read(text):
    with pytest.raises(ValueError, match="is not a"):
        evaluate(text, {"h": 3})


def test_large_products_do_not_overflow():
    side = np.array([2**31 - 1])
    assert Evaluator({"h": side, "w": side})(h * w * 96 // 7)[0] == (2**31 - 1) ** 2 * 96 // 7


def steps(algebra):
    return {
        "+": (operator.add, operator.add),
        "-": (operator.sub, operator.sub),
        "*": (operator.mul, operator.mul),
        "//": (operator.floordiv, operator.floordiv),
        "%": (operator.mod, operator.mod),
        "min": (algebra.minimum, min),
        "max": (algebra.maximum, max),
        "==": (algebra.equal, operator.eq),
        ">=": (algebra.at_least, operator.ge),
        "trunc": (algebra.truncated, lambda a, b: abs(a) // abs(b) * (1 if a * b >= 0 else -1)),
        "pick": (lambda a, b: algebra.select(algebra.at_least(a, 5), a, b), lambda a, b: a if a >= 5 else b),
        "either": (
            lambda a, b: algebra.any_of(algebra.equal(a, 3), algebra.negate(algebra.at_least(b, a))),
            lambda a, b: a == 3 or b < a,
        ),
    }


trees = st.recursive(
    st.sampled_from(["h", "h", "w", 1, 2, 3, 4, 8, -1, -3]),
    lambda inner: st.tuples(st.sampled_from([*steps(Algebra({})), "//", "+"]), inner, inner),
    max_leaves=9,
)


def fold(tree, leaves, table, which):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    return table[tree[0]][which](*(fold(part, leaves, table, which) for part in tree[1:]))


def check_tree(tree, high, points):
    algebra = Algebra({"h": (1, high), "w": (2, high)})
    for env in ({"h": a, "w": b} for a, b in points):
        try:
            expected = fold(tree, env, steps(algebra), 1)
        except ZeroDivisionError:
            continue
        size = fold(tree, {"h": h, "w": w}, steps(algebra), 0)
        low, most = algebra.bounds(size)
        assert evaluate(str(size), env) == expected
        assert not isinstance(size, Expr) or at(size, env) == expected
        assert algebra.substitute(size, env) == expected
        assert low <= expected <= most


@settings(max_examples=300)
@given(
    trees,
    st.sampled_from([40, 10**6]),
    st.lists(st.tuples(st.integers(1, 40), st.integers(2, 40)), max_size=4),
)
def test_simplification_text_and_bounds_agree_with_plain_arithmetic(tree, high, points):
    check_tree(tree, high, [(1, 2), *points])


def test_a_product_of_many_sizes_is_bounded_without_expanding_it():
    names = [f"s{number}" for number in range(60)]
    algebra = Algebra(dict.fromkeys(names, (1, 2)) | {"h": (-3, 2)})
    product = h
    for name in names:
        product *= symbol(name)
    assert algebra.bounds(5 - product) == (5 - (2 << 60), 5 + (3 << 60))
