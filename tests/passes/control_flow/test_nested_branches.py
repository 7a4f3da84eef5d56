import numpy as np
import pytest

from tests.support import builds, models
from tests.support.passes import Refusing, assert_fires, assert_untouched
from trtbuild.passes.control_flow.nested_branches import select_in_branches

PROFILE = {"profiles": [models.profile(x=[(1, 4), (2, 4), (8, 4)])]}
CONSTANTS = {"zero": np.float32(0), "one": np.float32(1), "rows": np.array([0, 0])}
FEEDS = [{"x": np.full((3, 4), value, np.float32)} for value in (-1, 0.5, 2)]


def nested(inner="b = Sqrt(x)", size="N"):
    def branches(first, second):
        sides = zip(("then", "else"), (first, second), strict=True)
        return ", ".join(
            f"{side}_branch = {side} () => (float[] {body.split()[0]}) {{ {body} }}" for side, body in sides
        )

    inside = f"d = If(small) <{branches(inner, 'c = Sin(x)')}>"
    return f"""g (float[{size}, 4] x) => (float[?, 4] y) {{
        top = ReduceMax<keepdims=0>(x) negative = Less(top, zero) small = Less(top, one)
        y = If(negative) <{branches("a = Neg(x)", inside)}>
    }}"""


def test_an_inner_if_becomes_a_selection():
    assert_fires(select_in_branches, subject := models.model(nested(), **CONSTANTS), *FEEDS, **PROFILE)
    assert models.ops(subject).count("If") == 1


def test_it_then_builds_at_sizes_that_vary(tmp_path):
    config = {"profiles": [{"x": builds.span("1x4", "2x4", "8x4")}]}
    assert builds.built(tmp_path, nested(), config, until=None, **CONSTANTS).engine.is_file()


@pytest.mark.parametrize("inner", ["b = Gather(x, rows)", "b = RandomUniformLike(x)"])
def test_a_branch_that_cannot_always_run_stays(inner):
    assert assert_untouched(select_in_branches, models.model(nested(inner), **CONSTANTS), **PROFILE).refused


def test_it_stays_where_it_builds():
    assert_untouched(select_in_branches, models.model(nested(size=3), **CONSTANTS))
    classic = Refusing(name="tensorrt", version=(10, 3))
    assert_untouched(select_in_branches, models.model(nested(), **CONSTANTS), target=classic, **PROFILE)
