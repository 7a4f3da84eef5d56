import cv2
import numpy as np
import pytest
from PIL import Image

import trtbuild
from tests.support import vision
from tests.support.builds import built, outputs_of, span
from trtbuild.errors import ConfigError, Error

SAME = "g (float[n,3,24,32] x) => (float[n,3,24,32] y) { y = Neg(x) }"
SIZES = [(24, 32), (9, 7), (48, 64), (50, 171), (171, 45), (25, 32), (97, 131)]
PROFILES = [{"x": span([1, 4, 4, 3], [1, 48, 64, 3], [2, 200, 200, 3])}]


def resized(frame, height, width, like, interpolation):
    if like == "opencv":
        flag = cv2.INTER_CUBIC if interpolation == "cubic" else cv2.INTER_LINEAR
        return cv2.resize(frame, (width, height), interpolation=flag)
    flag = Image.Resampling.BICUBIC if interpolation == "cubic" else Image.Resampling.BILINEAR
    picture = Image.fromarray(frame)
    if interpolation == "cubic":  # across first, as every release before 13 does
        picture = picture.resize((width, picture.height), flag)
    return np.asarray(picture.resize((width, height), flag))


def by_hand(frame, fit, like, interpolation):
    h, w = frame.shape[:2]
    if fit == "stretch":
        return resized(frame, 24, 32, like, interpolation)
    gain = (min if fit == "letterbox" else max)(24 / h, 32 / w)
    whole = (lambda size: int(size + 1e-9)) if fit == "crop" and like != "opencv" else round
    inner = resized(frame, h := whole(h * gain), w := whole(w * gain), like, interpolation)
    if fit == "crop":
        return inner[(h - 24) // 2 :, (w - 32) // 2 :][:24, :32]
    canvas = np.full((24, 32, 3), 114, np.uint8)
    canvas[(24 - h) // 2 :, (32 - w) // 2 :][:h, :w] = inner
    return canvas


@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
@pytest.mark.parametrize("like", ["opencv", "pillow"])
@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_it_matches_the_library_to_one_grey_level(tmp_path, fit, like, interpolation):
    preprocess = {"fit": fit, "like": like, "interpolation": interpolation}
    until = "engine" if fit == "letterbox" else "verify"
    result = built(tmp_path, SAME, {"profiles": PROFILES, "preprocess": preprocess}, until=until)
    for seed, size in enumerate(SIZES):
        frame = np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)
        assert result.accepts({"x": (1, *size, 3)})
        got = -outputs_of(result, x=frame[None])[0][0].transpose(1, 2, 0)
        assert np.abs(got - by_hand(frame, fit, like, interpolation)).max() <= 1


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
@pytest.mark.parametrize("frame", [(120, 160), (500, 600)])
def test_round_ratios_whose_pixels_tie_are_within_one_grey_level(tmp_path, frame, interpolation):
    preprocess = {"like": "pillow", "interpolation": interpolation}
    config = {"profiles": [{"x": (1, *frame, 3)}], "preprocess": preprocess}
    result = built(tmp_path, "g (float[1,3,300,400] x) => (float[1,3,300,400] y) { y = Neg(x) }", config)
    assert "within 1.00 grey levels" in str(result.report["stages"]["verify"]["corrections"])


@pytest.mark.parametrize("frame_layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("shape", ["n,3,h,w", "n,h,w,3"])
def test_layouts_channels_mean_and_scale(tmp_path, frame_layout, shape):
    frames = np.random.default_rng(0).integers(0, 256, (2, 6, 8, 3), np.uint8)
    sent = frames if frame_layout == "nhwc" else frames.transpose(0, 3, 1, 2)
    frame = {"layout": frame_layout, "channel_order": "bgr"}
    config = {
        "profiles": [{"x": sent.shape}],
        "preprocess": {"frame": frame, "mean": [1, 2, 3], "scale": [1, 2, 4]},
    }
    result = built(tmp_path, f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}", config)
    assert result.report["inputs"][0]["dtype"] == "uint8"
    expected = (frames[..., ::-1] - np.float32([1, 2, 3])) * [1, 2, 4]
    got = -outputs_of(result, x=sent)[0]
    np.testing.assert_allclose(got if shape.endswith("3") else got.transpose(0, 2, 3, 1), expected)


def test_a_fault_in_the_front_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr("trtbuild.passes.ends.resampling._weight", lambda d, *_: d.op("Abs"))
    with pytest.raises(Error, match=r"`preprocess` is off by .* grey levels"):
        built(tmp_path, SAME, {"profiles": PROFILES, "preprocess": {}})


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"profiles": [{"x": [1, 3, 24, 32]}], "preprocess": {}}, "not a batch of NHWC frames"),
        ({"preprocess": {"mean": [1, 2]}}, "has 2 numbers"),
        ({"preprocess": {"input": "z"}}, "no input named 'z'"),
        ({"preprocess": {"crop_from": 40}}, "fit: crop"),
    ],
)
def test_mistakes_are_named(tmp_path, config, words):
    with pytest.raises(ConfigError, match=words):
        built(tmp_path, SAME, config)


def test_int8_calibrates_on_frames_of_their_own_sizes(tmp_path):
    settings = {"precision": "int8", "data": str(vision.pictures(tmp_path / "frames", 12))}
    result = trtbuild.build(vision.config(tmp_path, "yolov8", **settings), tmp_path / "out")
    assert result.report["stages"]["precision"]["precision"] == "int8"
    assert [y["name"] for y in result.report["outputs"]] == [
        "num_dets",
        "det_boxes",
        "det_scores",
        "det_classes",
    ]


def test_a_stopped_build_is_finished_without_its_source(tmp_path):
    trtbuild.build(vision.config(tmp_path, "yolov8", precision="fp16"), tmp_path / "out", until="shapes")
    (tmp_path / "source.onnx").unlink()
    assert trtbuild.build(tmp_path / "out").report["stages"]["verify"]["status"] == "ok"
