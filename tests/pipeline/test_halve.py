"""A resize to half the width by half the height, whose float scales lose a row at some sizes."""

import numpy as np
import onnxruntime
import pytest

import trtbuild
from tests.support.builds import DATA
from trtbuild import config, sources

PROFILE = {"input": {"min": [1, 320, 320, 3], "opt": [1, 895, 489, 3], "max": [1, 1200, 1200, 3]}}


def test_every_form_matches_tensorflow_on_200_sizes(tmp_path):
    pytest.importorskip("tf2onnx")
    sessions = []
    for name in ("halve9.onnx", "halve10.onnx", "halve.pb"):
        result = trtbuild.build(
            {"model": str(DATA / name), "profiles": [PROFILE], "benchmark": False}, tmp_path / name
        )
        assert result.report["stages"]["verify"]["status"] == "ok"
        sessions.append(onnxruntime.InferenceSession(result.onnx))
    settings = config.load({"model": str(DATA / "halve.pb"), "profiles": [PROFILE]}).config
    generator = np.random.default_rng(0)
    canvas = generator.random((1, 1200, 1200, 3), np.float32) * 8 - 1
    with sources.reference(sources.identify(settings.model), settings, tmp_path) as tensorflow:
        for height, width in [(895, 489), *generator.integers(320, 1201, (199, 2))]:
            image = np.ascontiguousarray(canvas[:, :height, :width])
            (expected,) = tensorflow({"input": image}).values()
            assert expected.shape == (1, width // 2, height // 2, 3)
            for session in sessions:
                (got,) = session.run(None, {session.get_inputs()[0].name: image})
                assert got.shape == expected.shape
                assert np.abs(got - expected).max() < 2e-3
