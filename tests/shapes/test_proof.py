import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.support.models import model, profile
from trtbuild import shapes
from trtbuild.errors import ConfigError, ModelError
from trtbuild.profiles import Point, Profile, Range

HUGE = 2_000_000_000


def skip_connection():
    return model(
        """g (float[batch,1,height,width] x) => (y) {
            down = MaxPool<kernel_shape=[8,8], strides=[8,8]>(x)
            up = Resize(down, , scales)  [join] y = Concat<axis=1>(up, x) }""",
        scales=np.float32([1, 1, 8, 8]),
    )


def images(low, opt, high):
    return profile(x=[(1, 1, low, low), (1, 1, opt, opt), (4, 1, high, high)])


def proved(subject, *profiles, strict=False):
    return shapes.prove(subject, shapes.infer(subject, profiles), profiles, strict=strict)


def rules(proof):
    return [sentence.partition(", because")[0] for sentence in proof.outcome.details["sentences"]]


def reshaping(inputs, target):
    return model(f"g ({inputs}) => (y) {{ [fold] y = Reshape(x, target) }}", target=np.array(target))


def test_the_sentence_names_the_rule_the_node_and_an_example():
    proof = proved(skip_connection(), images(16, 32, 64))
    assert proof.outcome.details["sentences"] == [
        "height and width must be a multiple of 8, because Concat 'join' would otherwise join unequal sizes"
        " (32 and 33 when height is 33)"
    ]
    assert proof.outcome.summary == "height and width must be a multiple of 8"
    assert proof.outcome.details["proved"]
    assert not proof.outcome.warnings


def test_invalid_ends_move_inward():
    proof = proved(skip_connection(), images(10, 32, 70))
    assert proof.profiles == [images(16, 32, 64)]
    assert "moved to x=1x1x16x16" in proof.outcome.warnings[0]
    assert "moved to x=4x1x64x64" in proof.outcome.warnings[1]


def test_strict_refuses_an_invalid_end():
    with pytest.raises(ConfigError, match="4x1x64x64") as caught:
        proved(skip_connection(), images(16, 32, 70), strict=True)
    assert caught.value.key == ("profiles", 0, "x", "max")


def test_an_invalid_opt_names_the_node_and_the_nearest_sizes():
    with pytest.raises(ConfigError, match=r"(?s)Concat 'join'.*x=1x1x32x32 or x=1x1x40x40") as caught:
        proved(skip_connection(), images(16, 16, 16), images(16, 35, 64))
    assert caught.value.key == ("profiles", 1, "x", "opt")


def test_padding_is_offered_only_where_a_larger_size_runs():
    with pytest.raises(ConfigError, match="pad: true"):
        proved(skip_connection(), images(16, 35, 35))
    with pytest.raises(ConfigError, match="x=2x3") as caught:
        proved(reshaping("float[n,3] x", [6]), profile(x=[(1, 3), (3, 3), (4, 3)]))
    assert "pad" not in caught.value.remedy


def test_a_profile_in_which_nothing_runs_names_sizes_outside_it():
    with pytest.raises(
        ConfigError, match=r"(?s)No size in the profile runs.*'join'.*1x1x32x32 or x=1x1x40x40"
    ):
        proved(skip_connection(), images(33, 35, 38))


@pytest.mark.parametrize("inputs", ["float[2,3] x", "float[n,3] x"])
def test_a_model_that_never_runs_is_the_models_fault(inputs):
    with pytest.raises(ModelError, match="Reshape 'fold' would change the number of elements"):
        proved(reshaping(inputs, [7]), profile(x=(2, 3)))


def test_accepts_and_why_not():
    accepted = proved(skip_connection(), images(16, 32, 64), images(128, 128, 256)).accepted
    assert accepted.accepts({"x:0": np.array([2, 1, 24, 64])})
    assert accepted.accepts({"x": [2, 1, 128, 136]})
    for shape, words in [
        ((2, 1, 25, 64), "Concat 'join' would join unequal sizes (24 and 25)"),
        ((2, 1, 64, 128), "outside the range"),
        ((2, 2, 32, 32), "outside the range"),
        ((32, 32), "outside the range"),
        ((1, 1, 32.5, 32), "whole numbers"),
    ]:
        assert words in accepted.why_not({"x": shape})
    assert "no shape is given for 'x'" in accepted.why_not({})
    assert "Did you mean 'x'" in accepted.why_not({"xx": (1, 1, 32, 32)})


def test_inputs_that_share_a_name_must_agree():
    subject = model("g (float[n] a, float[n] b, float[2] c) => (y) { y = Add(a, b) }")
    span = [(1,), (2,), (9,)]
    accepted = proved(subject, profile(a=span, b=span, c=(2,))).accepted
    assert accepted.accepts({"a": (3,), "b": (3,)})
    assert accepted.why_not({"a": (3,), "b": (4,)}) == "n is 3 in 'a' but 4 in 'b'"


def test_many_inputs_that_must_agree():
    inputs = ", ".join(f"float[n{i},1] x{i}" for i in range(40))
    subject = model(f"g ({inputs}) => (y) {{ y = Concat<axis=1>({', '.join(f'x{i}' for i in range(40))}) }}")
    proof = proved(subject, profile(**{f"x{i}": [(2, 1), (4, 1), (5000 + i, 1)] for i in range(40)}))
    assert set(proof.profiles[0].at("max").shapes.values()) == {(5000, 1)}
    assert rules(proof)[0] == "n0 must equal n1"
    assert all(len(set(point.shapes.values())) == 1 for point in proof.accepted.draw(0, 3, 0))


@pytest.mark.parametrize("high", [1000, HUGE])
def test_a_product_that_must_divide(high):
    proof = proved(reshaping("float[h,w] x", [-1, 7]), profile(x=[(1, 1), (7, 5), (high, high)]))
    assert rules(proof) == ["h*w must be a multiple of 7"]
    drawn = proof.accepted.draw(0, 5, 0)
    assert len(drawn) == 5
    for point in (proof.profiles[0].at("min"), proof.profiles[0].at("max"), *drawn):
        assert point.shapes["x"][0] * point.shapes["x"][1] % 7 == 0
    assert min(proof.profiles[0].at("max").shapes["x"]) > high - 7


@pytest.mark.parametrize(("channels", "high"), [(3, HUGE), (-1, 256)])
def test_windows_need_each_side_to_divide(channels, high):
    subject = model(
        """g (float[h,w,3] x) => (y) {
            size = Shape<end=2>(x)  windows = Div(size, four)  target = Concat<axis=0>(windows, rest)
            split = Reshape(x, target)  y = MatMul(split, weights) }""",
        four=np.array([4]), rest=np.array([16, channels]), weights=np.ones((3, 2), np.float32),
    )  # fmt: skip
    proof = proved(subject, profile(x=[(8, 8, 3), (8, 8, 3), (high, high, 3)]))
    assert rules(proof) == ["h and w must be a multiple of 4"]


@pytest.mark.parametrize("high", [600, HUGE])
@pytest.mark.parametrize(
    "lookup",
    ["p = Slice(table, front, size)", "n = Size(x)  i = Range(zero, n, one)  p = Gather(table, i)"],
)
def test_a_table_of_positions_caps_the_length(lookup, high):
    subject = model(
        f"g (float[tokens] x) => (y) {{ size = Shape(x)  {lookup}  y = Add(x, p) }}",
        table=np.ones(512, np.float32), front=np.array([0]), zero=np.int64(0), one=np.int64(1),
    )  # fmt: skip
    proof = proved(subject, profile(x=[(1,), (8,), (high,)]))
    assert proof.profiles[0].shapes["x"].max == (512,)
    assert proof.outcome.summary == "every size in the profile runs"


def test_a_huge_range_is_described_too():
    proof = proved(reshaping("float[samples] x", [-1, 160]), profile(x=[(1,), (160,), (HUGE + 1,)]))
    assert rules(proof) == ["samples must be a multiple of 160"]
    assert proof.profiles[0].shapes["x"] == Range((160,), (160,), (HUGE,))


def test_an_unknown_operator_is_not_proved_and_the_rest_still_is():
    subject = model("g (float[n] x) => (y) { two = Reshape(x, pairs)  [mine] y = my.Op(two) }", pairs=[-1, 2])
    proof = proved(subject, profile(x=[(2,), (4,), (8,)]))
    assert proof.outcome.summary == "not proved: Op 'mine' has no shape rule; n must be even"
    assert not proof.outcome.details["proved"]
    assert [n for n in range(10) if proof.accepted.accepts({"x": (n,)})] == [2, 4, 6, 8]


def test_drawn_sizes_are_valid_odd_and_not_square():
    accepted = proved(model("g (float[n,1,h,w] x) => (y) { y = Relu(x) }"), images(16, 32, 64)).accepted
    sides = [point.shapes["x"][2:] for point in accepted.draw(0, 3, seed=1)]
    assert len(set(sides)) == 3
    assert all(h != w and h % 2 and w % 2 for h, w in sides)
    assert accepted.draw(0, 3, seed=1) == accepted.draw(0, 3, seed=1) != accepted.draw(0, 3, seed=2)


def test_rounding_stays_inside_the_profiles():
    accepted = proved(skip_connection(), images(16, 32, 64)).accepted
    assert accepted.round_up(Point({"x": (2, 1, 3, 33)})).shapes == {"x": (2, 1, 16, 40)}
    assert accepted.round_down(Point({"x": (9, 1, 99, 33)})).shapes == {"x": (4, 1, 64, 32)}
    assert accepted.round_up(Point({"x": (2, 1, 65, 33)})) is None


def test_the_grid_shows_what_is_accepted():
    apart = proved(skip_connection(), images(16, 16, 32)).accepted.grid(0)
    assert [(panel["axes"], panel["valid"]) for panel in apart][:2] == [
        (["batch"], [[1, 4]]),
        (["height"], [[16, 16], [24, 24], [32, 32]]),
    ]
    (tied,) = proved(reshaping("float[h,w] x", [-1, 3]), profile(x=[(3, 3), (3, 3), (9, 9)])).accepted.grid(0)
    cells = {(h, w) for a, b, c, d in tied["valid"] for h in range(a, b + 1) for w in range(c, d + 1)}
    assert cells == {(h, w) for h in range(3, 10) for w in range(3, 10) if h * w % 3 == 0}


def documented_checker():
    page = (Path(__file__).parents[2] / "docs" / "shapes.md").read_text()
    scope = {}
    exec(next(code for code in re.findall(r"(?s)```python\n(.*?)```", page) if "def accepts" in code), scope)
    return scope["accepts"]


def test_the_checker_in_the_manual_agrees():
    subject = model(
        """g (float[h,w] x, int64[1] rows) => (y) {
            a = Cast<to=1>(rows)  size = Shape(x)  b = Cast<to=1>(size)  scales = Div(a, b)
            small = Resize(x, , scales)  target = Concat<axis=0>(rows, rest)  y = Reshape(small, target)
            z = Add(x, column) }""",
        rest=np.array([-1]), column=np.ones((41, 1), np.float32),
    )  # fmt: skip
    ranges = profile(x=[(1, 1), (1, 1), (48, 48)], rows=(1,)).shapes
    profiles = [Profile(ranges, {"rows": Range((1,), (2,), (4,))})]
    accepted = shapes.accepted_by(shapes.infer(subject, profiles), profiles)
    record, accepts = json.loads(json.dumps(accepted.to_json())), documented_checker()
    answers = []
    for h, w, rows in itertools.product((1, 2, 41, 49), range(38, 50), range(6)):
        given = {"x": (h, w), "rows": (1,)}, {"rows": (rows,)}
        answers.append(accepts(record, *given))
        assert answers[-1] == accepted.accepts(*given)
    assert {True, False} == set(answers)
