import configparser

import numpy as np
import pytest

import trtbuild
from tests.support import models, vision
from tests.support.builds import outputs_of
from trtbuild.errors import ConfigError, ModelError
from trtbuild.serving import deepstream, triton


def laid_out(tmp_path, config):
    result = trtbuild.build(config, tmp_path / "out", until="shapes")
    layout = deepstream.lay_out(tmp_path / "out", tmp_path / "ds")
    (parsed := configparser.ConfigParser()).read(tmp_path / "ds" / deepstream.CONFIG)
    return result, layout, dict(parsed["property"])


def test_a_detector_gets_its_parser_its_labels_and_a_graph_for_floats(tmp_path):
    result, layout, settings = laid_out(tmp_path, vision.config(tmp_path, "yolov8"))
    wanted = {
        "infer-dims": "3;48;80", "network-input-order": "1", "model-color-format": "1",
        "net-scale-factor": "1.0",
        "maintain-aspect-ratio": "1", "num-detected-classes": "3", "cluster-mode": "4", "network-type": "0",
    }  # fmt: skip
    assert wanted.items() <= settings.items()
    assert (tmp_path / "ds" / settings["labelfile-path"]).read_text().splitlines() == vision.NAMES
    assert settings["parse-bbox-func-name"] in (tmp_path / "ds" / "parse_detections.cpp").read_text()
    frame = vision.picture(0)[None]
    handed = models.run(tmp_path / "ds" / settings["onnx-file"], {"images": np.float32(frame)})
    np.testing.assert_array_equal(handed[1], outputs_of(result, images=frame)[1])
    assert "nothing has checked" in layout.warnings[-1]


def plain(tmp_path, **data):
    return {
        "model": str(vision.save(tmp_path, "classifier")),
        "profiles": [{"images": [2, 3, 32, 32]}],
        "data": data,
    }


def test_without_preprocess_nvinfer_normalizes(tmp_path):
    settings = laid_out(tmp_path, plain(tmp_path, mean=[1, 2, 3], scale=0.5))[2]
    assert (settings["offsets"], settings["net-scale-factor"], settings["batch-size"]) == (
        "1;2;3",
        "0.5",
        "2",
    )
    with pytest.raises(ModelError, match="one scale for all channels"):
        laid_out(tmp_path, plain(tmp_path, scale=[1, 2, 3]))


def test_the_users_own_files_stay(tmp_path):
    (tmp_path / "ds").mkdir()
    (tmp_path / "ds" / "labels.txt").write_text("mine")
    with pytest.raises(ConfigError, match="did not write it"):
        laid_out(tmp_path, plain(tmp_path))


def test_triton_gets_the_labels_too(tmp_path):
    config = plain(tmp_path) | {"postprocess": {"labels": ["a", "b\nc", "d"]}}
    trtbuild.build(config, tmp_path / "out", until="shapes")
    layout = triton.lay_out(tmp_path / "out", tmp_path / "repository", onnx=True)
    assert 'label_filename: "labels.txt"' in layout.config.read_text()
    assert layout.config.with_name("labels.txt").read_text() == "a\nb c\nd\n"
