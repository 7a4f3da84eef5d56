import json

import numpy as np
import pytest
from PIL import Image

import trtbuild
from tests.support import vision
from tests.support.builds import built, outputs_of
from trtbuild import cli
from trtbuild.commands.running import run
from trtbuild.errors import CheckError, ConfigError


def test_it_draws_boxes_and_says_where_it_ran(tmp_path, capsys):
    result = trtbuild.build(vision.config(tmp_path, "yolov8"), tmp_path / "out")
    frames = vision.pictures(tmp_path / "frames", 2)
    Image.fromarray(vision.picture(0, 480, 800)).save(frames / "0.jpg")
    assert cli.run(["run", str(tmp_path / "out"), str(frames), "-o", str(tmp_path / "drawn")]) == 0
    assert "on the CPU" in capsys.readouterr().out
    large, small, _ = json.loads((tmp_path / "drawn" / "results.json").read_text())["results"]
    count, boxes, _, classes = outputs_of(result, images=vision.picture(0)[None, ..., ::-1])
    np.testing.assert_allclose(
        [each["box"] for each in small["detections"]], boxes[0, : count.item()], atol=0.01
    )
    assert small["detections"][0]["label"] == vision.NAMES[classes[0, 0]]
    assert max(each["box"][2] for each in large["detections"]) > 160
    assert Image.open(tmp_path / "drawn" / large["picture"]).size == (800, 480)
    assert (np.asarray(Image.open(tmp_path / "drawn" / small["picture"])) != vision.picture(0)).any()
    with pytest.raises(ConfigError, match="would overwrite"):
        run(tmp_path / "out", [frames], frames)


def test_outputs_of_a_fixed_size_are_trimmed(tmp_path):
    text = "g (float[6] x) => (float[?] y) { m = Greater(x, nought) y = Compress(x, m) }"
    built(tmp_path, text, {"bounds": 4}, nought=np.float32(0))
    np.save(tmp_path / "few.npy", np.float32([1, 0, 2, 0, 0, 0]))
    (result,) = run(tmp_path / "out", [tmp_path / "few.npy"], tmp_path / "results").document["results"]
    assert result["outputs"]["y"]["values"] == [1, 2]
    np.save(tmp_path / "many.npy", np.ones(6, np.float32))
    with pytest.raises(CheckError, match="Raise `bounds`"):
        run(tmp_path / "out", [tmp_path / "many.npy"], tmp_path / "results")
