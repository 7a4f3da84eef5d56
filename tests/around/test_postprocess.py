import cv2
import numpy as np
import pytest
from ruamel.yaml import YAML

import trtbuild
from tests.support import models, vision
from tests.support.builds import outputs_of, unchecked
from trtbuild.commands.starter import starter
from trtbuild.errors import ConfigError, Error

HEADS = ["yolov8", "yolov5", "detr", "boxes_scores"]


def by_hand(head, outputs):
    """x, y, width and height in the model's pixels, and each class's score."""
    if head == "yolov8":
        centred, scores = outputs[0][0].T[:, :4], outputs[0][0].T[:, 4:]
    elif head == "yolov5":
        centred, scores = outputs[0][0, :, :4], outputs[0][0, :, 4:5] * outputs[0][0, :, 5:]
    elif head == "detr":
        powers = np.exp(outputs[0][0])
        centred, scores = outputs[1][0] * 32, (powers / powers.sum(1, keepdims=True))[:, :-1]
    else:
        corners = outputs[0][0]
        return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]), outputs[1][0]
    return np.hstack([centred[:, :2] - centred[:, 2:] / 2, centred[:, 2:]]), scores


@pytest.mark.parametrize("head", HEADS)
def test_boxes_are_those_of_opencvs_pipeline(tmp_path, head):
    config = vision.config(tmp_path, head, data=str(vision.pictures(tmp_path / "frames")))
    result = trtbuild.build(config, tmp_path / "out")
    assert not unchecked(result)
    assert [(y["name"], y["dtype"], y["shape"][1:]) for y in result.report["outputs"]] == [
        ("num_dets", "int32", [1]),
        ("det_boxes", "float32", [10, 4]),
        ("det_scores", "float32", [10]),
        ("det_classes", "int32", [10]),
    ]
    small = vision.picture(7, 16, 32)
    canvas = np.full((32, 32, 3), 114, np.float32)
    canvas[8:24] = small
    boxes, scores = by_hand(
        head, models.run(tmp_path / "source.onnx", {"images": canvas.transpose(2, 0, 1)[None] / 255})
    )
    overlap = 1.0 if head == "detr" else 0.45
    kept = list(cv2.dnn.NMSBoxesBatched(boxes, scores.max(1), scores.argmax(1), 0.4, overlap))[:10]
    frame = small.repeat(2, 0).repeat(2, 1)[None, ..., ::-1]
    count, corners, confidence, classes = (each[0] for each in outputs_of(result, images=frame))
    assert count[0] == len(kept) > 0
    expected = (np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])[kept] - [0, 8, 0, 8]) * 2
    np.testing.assert_allclose(corners[: len(kept)], expected.clip(0, [64, 32, 64, 32]), atol=1e-3)
    np.testing.assert_allclose(confidence[: len(kept)], scores.max(1)[kept], atol=1e-5)
    assert classes[: len(kept)].tolist() == scores.argmax(1)[kept].tolist()
    assert not corners[len(kept) :].any()


@pytest.mark.parametrize("head", HEADS)
def test_init_recognizes_the_head(tmp_path, head):
    text = starter(vision.save(tmp_path, head)).text
    config = YAML(typ="safe").load(text)
    assert config["postprocess"]["detections"]["head"] == head
    assert trtbuild.build(config, tmp_path / "out", until="verify").report["outputs"][1]["shape"][1:] == [
        100,
        4,
    ]


def test_init_takes_no_classifier_for_a_detector(tmp_path):
    assert "postprocess" not in starter(vision.save(tmp_path, "classifier")).text


def test_top_k_and_argmax(tmp_path):
    frame = vision.picture(0, 32, 32)
    feed = {"images": np.float32(frame.transpose(2, 0, 1)[None] / 255)}
    result = trtbuild.build(vision.config(tmp_path, "classifier", precision="fp16"), tmp_path / "out")
    (logits,) = models.run(tmp_path / "source.onnx", feed)
    scores, classes = outputs_of(result, images=frame[None, ..., ::-1])
    assert classes.tolist() == np.argsort(-logits)[:, :2].tolist()
    np.testing.assert_allclose(scores, -np.sort(-logits)[:, :2], atol=0.02)
    result = trtbuild.build(vision.config(tmp_path, "segmenter"), tmp_path / "out")
    (maps,) = models.run(tmp_path / "source.onnx", feed)
    np.testing.assert_array_equal(outputs_of(result, images=frame[None, ..., ::-1])[0], maps.argmax(1))


def test_a_wrong_head_names_what_it_needs(tmp_path):
    config = vision.config(tmp_path, "yolov8", postprocess={"detections": "detr"})
    with pytest.raises(ConfigError, match=r"needs outputs of this form.*'y' \[batch, 7, 21\]"):
        trtbuild.build(config, tmp_path / "out")


def test_a_fault_in_the_back_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr("trtbuild.passes.ends.back._Decoder._in_the_frame", lambda _, boxes: boxes)
    with pytest.raises(Error, match="gives a wrong 'det_boxes'"):
        trtbuild.build(vision.config(tmp_path, "yolov8"), tmp_path / "out")


def test_decoding_that_no_sample_reaches_is_unchecked(tmp_path):
    config = vision.config(tmp_path, "yolov8", postprocess={"detections": {"head": "yolov8", "score": 1}})
    assert unchecked(trtbuild.build(config, tmp_path / "out", until="verify")) == ["the decoding of boxes"]
