import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.builds import built
from tests.support.models import model, profile, random
from trtbuild.config.precision import DataSection
from trtbuild.errors import ConfigError
from trtbuild.samples import data
from trtbuild.samples.data import polygraphy_json

ROWS = [(1, 4), (2, 4), (4, 4)]


def opened(path, shape=ROWS, dtype="float", **settings):
    subject = model(f"g ({dtype}[] x) => ({dtype}[] y) {{ y = Identity(x) }}")
    return data.open_samples(DataSection(path=path, **settings), subject, [profile(x=shape)])


def opened_for_two(path):
    subject = model("g (float[] x, int32[] n) => (float[] y) { y = Identity(x) }")
    return data.open_samples(DataSection(path=path), subject, [profile(x=ROWS, n=[(1,), (2,), (4,)])])


def test_without_a_path_there_are_no_samples():
    assert opened(None) is None
    assert data.sample_files(DataSection()) == []


def test_a_folder_is_read_in_order_with_subfolders_and_without_other_files(tmp_path):
    (tmp_path / "more").mkdir()
    np.save(tmp_path / "a.npy", random(2, 4))
    np.savez(tmp_path / "more" / "b.npz", anything=random(4).astype(np.float64))
    for other in ("labels.json", "notes.txt", "._a.npy"):
        (tmp_path / other).write_text("{}")
    samples = pickle.loads(pickle.dumps(opened(tmp_path)))
    assert [samples.name(index) for index in range(len(samples))] == ["a.npy", "more/b.npz"]
    assert [(feed["x"].shape, feed["x"].dtype) for feed in samples] == [((2, 4), "f4"), ((1, 4), "f4")]
    assert samples.files == data.sample_files(DataSection(path=tmp_path))


def test_arrays_are_matched_by_name_and_others_ignored(tmp_path):
    np.savez(tmp_path / "a.npz", **{"x:0": random(1, 4), "n": [7], "label": "cat"})
    feed = opened_for_two(tmp_path)[0]
    assert (list(feed), feed["n"].dtype) == (["x", "n"], np.int32)


@pytest.mark.parametrize("write", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_a_stack_is_many_samples(tmp_path, write, order):
    stack = np.asarray(random(9, 4), order=order)
    write(tmp_path / "all", stack)
    np.testing.assert_array_equal(np.concatenate([feed["x"] for feed in opened(tmp_path)]), stack)
    pairs = opened(tmp_path, (2, 4))
    assert len(pairs) == 4 and pairs.name(3).endswith("[6:8]")
    np.testing.assert_array_equal(pairs[3]["x"], stack[6:8])


def test_memory_does_not_follow_the_size_of_a_stack(tmp_path):
    np.save(tmp_path / "all.npy", np.zeros((200, 1, 25_000), np.float32))
    opened(tmp_path, (1, 25_000))
    tracemalloc.start()
    count = sum(1 for _ in opened(tmp_path, (1, 25_000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 200 and peak < 2_000_000


@pytest.mark.parametrize(
    ("array", "complaint"),
    [
        (random(1, 5), "wrong shape: 'x' is 1x5, where the model takes 1x4 to 4x4"),
        (np.ones((1, 4), np.uint8), "wrong type: 'x' is uint8, where the model takes float32"),
        (np.full((1, 4), 1e300), "holds 1e"),
        (np.array([[None] * 4]), "pickled"),
    ],
)
def test_a_bad_sample_is_named(tmp_path, array, complaint):
    np.save(tmp_path / "a.npy", random(1, 4))
    np.save(tmp_path / "bad.npy", array)
    with pytest.raises(ConfigError, match=f"'bad.npy'.*{complaint}") as caught:
        list(opened(tmp_path))
    assert caught.value.key == ("data", "path")


def test_a_missing_input_is_named(tmp_path):
    np.savez(tmp_path / "a.npz", x=random(1, 4), m=[1])
    with pytest.raises(ConfigError, match=r"'a\.npz' lacks the input 'n': it holds 'x', 'm'"):
        opened_for_two(tmp_path)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.png", "a.json"])
@pytest.mark.parametrize("content", [b"", b'[{"x": 1}]', b'[{"x": {"array": "AAAA'])
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ConfigError, match=f"'{name}.*cannot be read"):
        list(opened(tmp_path, (1, 3, 8, 8)))


def test_a_missing_empty_or_mixed_folder(tmp_path):
    with pytest.raises(ConfigError, match="does not exist"):
        opened(tmp_path / "nowhere")
    with pytest.raises(ConfigError, match="holds no samples"):
        opened(tmp_path)
    (tmp_path / "a.npy").touch()
    (tmp_path / "b.png").touch()
    with pytest.raises(ConfigError, match="both arrays"):
        opened(tmp_path)


@pytest.mark.parametrize("chunk", [3, 1 << 20])
def test_polygraphys_own_json(tmp_path, monkeypatch, chunk):
    from polygraphy.json import save_json

    monkeypatch.setattr(polygraphy_json, "_CHUNK", chunk)
    feeds = [{"x": random(2, 4, seed=seed), 'odd "}\\': random(1)} for seed in range(3)]
    save_json(feeds, str(tmp_path / "inputs.json"))
    samples = opened(tmp_path / "inputs.json")
    assert samples.name(2) == "inputs.json[2]"
    np.testing.assert_array_equal([feed["x"] for feed in samples], [feed["x"] for feed in feeds])


@pytest.fixture
def pictures(tmp_path):
    for index in range(3):
        Image.new("RGB", (30, 20), (10, 20, 30 + index)).save(tmp_path / f"{index}.PNG")
    return tmp_path


def test_images_are_resized_reordered_and_normalized(pictures):
    span = [(1, 3, 8, 8), (2, 3, 16, 16), (4, 3, 32, 32)]
    x = opened(pictures, span, resize="10x12", channel_order="BGR", mean=[1, 2, 3], scale=0.5)[0]["x"]
    assert x.shape == (1, 3, 10, 12)
    assert x[0, :, 0, 0].tolist() == [14.5, 9, 3.5]
    assert opened(pictures, span)[0]["x"].shape == (1, 3, 16, 16)


def test_images_follow_the_inputs_layout_channels_type_and_batch(pictures):
    batches = opened(pictures, (2, 8, 8, 3), "uint8")
    assert [feed["x"][:, 0, 0, 2].tolist() for feed in batches] == [[30, 31], [32, 32]]
    assert batches[0]["x"].dtype == np.uint8
    assert opened(pictures, (1, 8, 8))[0]["x"].shape == (1, 8, 8)


@pytest.mark.parametrize(
    ("shape", "settings", "key"),
    [
        ((1, 3, 8, 3), {}, "layout"),
        ((1, 3, 8, 8), {"layout": "nhwc"}, "layout"),
        ((1, 3, 8, 8), {"resize": 9}, "resize"),
        ((1, 3, 8, 8), {"mean": [1, 2]}, "mean"),
        ((1, 64), {}, "path"),
    ],
)
def test_image_settings_that_do_not_fit_the_model(pictures, shape, settings, key):
    with pytest.raises(ConfigError) as caught:
        opened(pictures, shape, **settings)
    assert caught.value.key == ("data", key)


@given(st.integers(1, 500))
def test_a_quarter_is_held_out_where_there_are_enough(count):
    calibration, held_out = data.split(count)
    if count < 8:
        assert calibration == held_out == list(range(count))
    else:
        assert sorted(calibration + held_out) == list(range(count)) and len(held_out) == count // 4


def test_a_long_sequence_or_one_large_batch_among_many_is_not_a_stack(tmp_path):
    np.save(tmp_path / "long.npy", random(9))
    with pytest.raises(ConfigError, match=r"'long\.npy' has the wrong shape"):
        opened(tmp_path, [(1,), (2,), (4,)])
    np.save(tmp_path / "long.npy", random(9, 4))
    np.save(tmp_path / "usual.npy", random(2, 4))
    with pytest.raises(ConfigError, match=r"'long\.npy' has the wrong shape"):
        opened(tmp_path)


@pytest.mark.parametrize(
    "setting", [{"mean": 127}, {"scale": 0.5}, {"channel_order": "bgr"}, {"resize": [4]}]
)
def test_image_settings_are_not_silently_dropped_for_arrays(tmp_path, setting):
    np.save(tmp_path / "a.npy", random(1, 4))
    with pytest.raises(ConfigError, match="only to images") as raised:
        opened(tmp_path, **setting)
    assert raised.value.key == ("data", *setting)


def test_linked_folders_are_read_once_and_the_rest_is_named(tmp_path):
    for name in (
        "data/cats/plain.png",
        "data/cats/saved.jfif",
        "elsewhere/linked.png",
        "data/.cache/thumb.png",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(tmp_path / name)
    root = tmp_path / "data"
    (root / "cats/photo.heic").write_bytes(b"")
    for link, target in (
        ("dogs", tmp_path / "elsewhere"),
        ("cats/loop", root),
        ("gone.png", tmp_path / "none"),
    ):
        (root / link).symlink_to(target)
    result = built(tmp_path, "g (float[1,1,8,8] x) => (y) { y = Neg(x) }", {"data": str(root)})
    assert {"cats/plain.png", "cats/saved.jfif", "dogs/linked.png"} < set(
        result.report["stages"]["verify"]["samples"]
    )
    left_out = [".cache", "cats/loop", "cats/photo.heic", "gone.png"]
    assert sorted(name for names in result.report["data"]["left_out"].values() for name in names) == left_out
    assert all(f"'{name}'" in " ".join(result.report["warnings"]) for name in left_out)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("suffix", "dtype", "expected"),
    [
        (".png", "u2", 40_000 / 257),
        (".pgm", "u2", 40_000 / 257),
        (".tiff", ">u2", 40_000 / 257),
        (".tiff", "i4", 40_000),
        (".tiff", "f4", 40_000),
    ],
)
def test_deep_images_are_not_clipped(tmp_path, suffix, dtype, expected, channels):
    Image.fromarray(np.full((8, 8), 40_000, dtype)).save(path := tmp_path / f"deep{suffix}")
    np.testing.assert_allclose(opened(path, (1, channels, 6, 6))[0]["x"], expected, rtol=1e-6)
