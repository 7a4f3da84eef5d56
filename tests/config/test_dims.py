"""Profiles by the names of axes, and by wildcards."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

import trtbuild
from tests.support import decoders, models
from tests.support.builds import built, span
from trtbuild import config
from trtbuild.commands.starter import starter
from trtbuild.config.dims import Axis, Sizing
from trtbuild.errors import ConfigError
from trtbuild.profiles import Point

PAIR = "g (float[batch_size,tokens] a, float[batch_size,tokens] b) => (float[?,?] y) { y = Add(a, b) }"
PICTURE = "g (float[{}] x) => (float[?,?,?,?] y) {{ y = Relu(x) }}"


def profiles(folder, text, **settings):
    return built(folder, text, settings, until="shapes").report["profiles"]


@pytest.mark.parametrize("names", [("batch", "sequence"), ("batch_size", "tokens")])
def test_an_axis_goes_by_its_role_or_by_the_models_own_name(tmp_path, names):
    (found,) = profiles(tmp_path, PAIR, dims={names[0]: [1, 2, 4], names[1]: "3,5,9"})
    assert found == dict.fromkeys("ab", span([1, 3], [2, 5], [4, 9]))


def test_a_list_gives_a_profile_each(tmp_path):
    found = profiles(tmp_path, PAIR, dims=[{"batch": 1, "sequence": [1, 2, 3]}, {"batch": 8, "sequence": 4}])
    assert [each["b"]["max"] for each in found] == [[1, 3], [8, 4]]


@pytest.mark.parametrize(
    ("declared", "largest"),
    [("?,3,?,?", [2, 3, 16, 32]), ("?,?,?,3", [2, 16, 32, 3]), ("1,3,8,8", [2, 3, 16, 32])],
)
def test_a_pictures_axes_need_no_names(tmp_path, declared, largest):
    sizes = {"batch": [1, 1, 2], "height": [8, 8, 16], "width": [8, 8, 32]}
    assert profiles(tmp_path, PICTURE.format(declared), dims=sizes)[0]["x"]["max"] == largest


def test_with_preprocess_they_size_the_frames(tmp_path):
    sizes = {"height": [8, 8, 16], "width": [8, 8, 32]}
    (found,) = profiles(tmp_path, PICTURE.format("1,3,4,4"), dims=sizes, preprocess=True)
    assert found["x"]["max"] == [1, 16, 32, 3]


def test_a_whole_name_goes_before_a_wildcard(tmp_path):
    text = """g (float[n] in_a, float[m] in_b, float[k] in_c) => (float[?] y)
        { y = Concat<axis = 0>(in_a, in_b, in_c) }"""
    (found,) = profiles(tmp_path, text, profiles={"in_*": span([1], [2], [3]), "in_b": [7]})
    assert [each["max"] for each in found.values()] == [[3], [7], [3]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dims": {"batch": 1, "sequnce": 2}}, "No input has an axis named 'sequnce'"),
        ({"dims": {"batch": 1}}, r"does not size sequence \(of 'a', 'b'\)"),
        ({"dims": {"batch": [4, 2, 1]}}, "rising order"),
        ({"dims": {"batch": [1, 2]}}, "one size, or min, opt and max"),
        ({"profiles": {"c*": [1, 1]}}, r"No input's name fits 'c\*'"),
    ],
)
def test_a_fault_is_named(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        profiles(tmp_path, PAIR, **settings)


def test_with_no_config_a_batch_that_alone_is_free_is_1(tmp_path):
    result = trtbuild.build(
        models.save(tmp_path, PICTURE.format("n,3,4,4")), tmp_path / "out", until="shapes"
    )
    assert result.report["profiles"][0]["x"]["max"] == [1, 3, 4, 4]
    assert "batch, so it is 1" in result.report["warnings"][0]
    with pytest.raises(ConfigError, match="no profile gives its sizes"):
        trtbuild.build(models.save(tmp_path, PAIR), tmp_path / "out", until="shapes")


def test_init_writes_the_short_form(tmp_path):
    written = YAML(typ="safe").load(starter(models.save(tmp_path, PAIR)).text)
    assert list(written["dims"]) == ["batch", "sequence"] and "profiles" not in written
    assert trtbuild.build(written, tmp_path / "out", until="verify").accepts({"a": (8, 9), "b": (8, 9)})


def test_init_starts_a_decoders_past_at_0(tmp_path):
    written = YAML(typ="safe").load(starter(models.save(tmp_path, decoders.TEXT, **decoders.WEIGHTS)).text)
    assert config.load(written).config.dims[0]["past"][0] == 0


def test_a_message_names_the_caches_once():
    caches = {
        f"past_key_values.{layer}.{side}": (1, 0, 8) for layer in range(30) for side in ("key", "value")
    }
    assert str(Point({"input_ids": (1, 5), **caches})) == "input_ids=1x5, past_key_values.*=1x0x8"


SPANS = st.lists(st.integers(1, 60), min_size=3, max_size=3).map(sorted).map(tuple)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(SPANS, st.none() | SPANS, st.integers(60, 100))
def test_a_decoders_mask_covers_past_and_sequence_within_its_positions(sequence, past, longest):
    axes = {name: [Axis(None, (name,))] for name in ("sequence", "past", "total")}
    found = Sizing(axes, longest=longest).profiles(
        [{"sequence": sequence} | ({"past": past} if past else {})], []
    )
    assert found[0]["sequence"].max == sequence[2:]
    for entries in found:
        for corner in ("min", "opt", "max"):
            new, old, total = (getattr(entries[name], corner)[0] for name in axes)
            assert new + old == total <= longest
