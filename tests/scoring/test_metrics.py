import json

import numpy as np
import pytest
from PIL import Image

import trtbuild
from tests.support import vision
from trtbuild.commands.running import run
from trtbuild.errors import CheckError, ConfigError
from trtbuild.scoring import metrics
from trtbuild.scoring.labels import read_labels
from trtbuild.scoring.predictions import Boxes


def scored(tmp_path, head, metric, labels=None, **settings):
    data = {"path": str(tmp_path / "frames"), "labels": labels and str(labels)}
    config = vision.config(tmp_path, head, **{"data": data, "verify": {"metric": metric}, **settings})
    return trtbuild.build(config, tmp_path / "out", until="verify").report["stages"]["verify"]["metric"]


def predictions(tmp_path, head, count=4):
    trtbuild.build(vision.config(tmp_path, head), tmp_path / "plain", until="shapes")
    return run(
        tmp_path / "plain", [vision.pictures(tmp_path / "frames", count)], tmp_path / "results"
    ).document["results"]


def test_with_no_labels_the_source_is_the_truth(tmp_path):
    vision.pictures(tmp_path / "frames")
    metric = scored(tmp_path, "yolov8", "map", precision="fp16")
    assert (metric["name"], metric["source"], metric["labels"]) == ("map", 1.0, "source")
    assert metric["result"] >= 0.99
    assert (tmp_path / "out" / "report.html").read_text().count("data:image/jpeg") == 8


def test_coco_and_yolo_labels_give_one_score(tmp_path):
    document = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 9 - n, "name": name} for n, name in enumerate(vision.NAMES)],
    }
    (tmp_path / "texts").mkdir()
    for number, result in enumerate(predictions(tmp_path, "detr")):
        size, lines = np.array(Image.open(result["input"]).size), []
        document["images"].append({"id": number, "file_name": f"val\\{number}.png"})
        for found in [*result["detections"], {"box": [0, 0, 3, 3], "class": 0}]:
            low, high = np.reshape(found["box"], (2, 2))
            entry = {
                "image_id": number,
                "category_id": 9 - found["class"],
                "bbox": [*low.tolist(), *(high - low).tolist()],
            }
            document["annotations"].append(entry)
            lines.append(
                " ".join(map(str, [found["class"], *((low + high) / 2 / size), *((high - low) / size)]))
            )
        (tmp_path / "texts" / f"{number}.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    (tmp_path / "coco.json").write_text(json.dumps(document), encoding="utf-16")
    coco, yolo = (scored(tmp_path, "detr", "map", tmp_path / name) for name in ("coco.json", "texts"))
    assert 0.6 < coco["source"] < 0.99
    assert coco["source"] == coco["result"] == pytest.approx(yolo["source"])


def test_coco_numbers_may_be_text_but_must_be_finite(tmp_path):
    def boxes(bbox):
        document = {
            "images": [{"id": "1", "file_name": "a.png", "width": "10", "height": "20"}],
            "annotations": [{"image_id": 1, "category_id": "7", "bbox": bbox}],
            "categories": [{"id": 7, "name": "Cafe\u0301"}],
        }
        (tmp_path / "coco.json").write_text(json.dumps(document))
        return read_labels(tmp_path / "coco.json", "map", tmp_path, ["bar", "café"])(tmp_path / "a.png")

    found = boxes(["1", "2", "4", "8"])
    assert (found.corners.tolist(), found.classes.tolist()) == ([[0.1, 0.1, 0.5, 0.5]], [1])
    with pytest.raises(trtbuild.Error, match="not finite"):
        boxes([float("nan"), 2, 4, 8])


def test_class_folders_go_by_the_models_names(tmp_path):
    for number, result in enumerate(predictions(tmp_path, "classifier", 8)):
        name = vision.NAMES[(result["classes"][0]["class"] + (number < 2)) % 3].replace(" ", "_")
        (tmp_path / "frames" / name).mkdir(exist_ok=True)
        (tmp_path / "frames" / f"{number}.png").rename(tmp_path / "frames" / name / f"{number}.png")
    metric = scored(tmp_path, "classifier", "top1", tmp_path / "frames")
    assert metric["source"] == metric["result"] == 0.75
    assert metric["interval"] == pytest.approx([0.409, 0.929], abs=1e-3)


def test_masks_score_a_segmenter(tmp_path):
    results = predictions(tmp_path, "segmenter")
    (tmp_path / "masks").mkdir()
    for number in range(4):
        Image.new("L", Image.open(results[number]["input"]).size, 1).save(
            tmp_path / "masks" / f"{number}.png"
        )
    metric = scored(tmp_path, "segmenter", "miou", tmp_path / "masks")
    assert 0 < metric["source"] == metric["result"] < 0.4


def test_a_sample_with_no_label_is_named(tmp_path):
    vision.pictures(tmp_path / "frames")
    (tmp_path / "coco.json").write_text('{"images": [], "annotations": []}')
    with pytest.raises(ConfigError, match=r"nothing for the sample '0\.png'"):
        scored(tmp_path, "detr", "map", tmp_path / "coco.json")


def test_a_drop_fails_the_build_unless_the_search_avoids_it(tmp_path):
    vision.pictures(tmp_path / "frames", 7)
    verify = {"metric": "map", "max_drop": 0}
    with pytest.raises(CheckError, match="a drop of more than 0") as failure:
        scored(tmp_path, "yolov8", "map", precision={"type": "int8", "search_time": 0}, verify=verify)
    assert failure.value.report["stages"]["verify"]["metric"]["result"] < 1
    assert scored(tmp_path, "yolov8", "map", precision="int8", verify=verify)["result"] == 1


def test_known_scores():
    truth = Boxes(np.array([[0, 0, 0.5, 0.5]]), np.array([1]), np.ones(1))
    narrower = Boxes(np.array([[0, 0, 0.5, 0.36]]), np.array([1]), np.ones(1))  # it overlaps by 0.72
    assert metrics.mean_average_precision([truth], [narrower]) == pytest.approx(0.5)
    nothing = Boxes(np.zeros((0, 4)), np.zeros(0), np.zeros(0))
    assert metrics.mean_average_precision([truth], [nothing]) == 0
    assert metrics.mean_iou([np.array([[0, 0, 1, -1]])], [np.array([[0, 1, 1, 1]])]) == 0.5
