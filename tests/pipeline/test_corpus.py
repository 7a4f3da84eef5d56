"""One small model for each kind of fault that people report."""

import json

import numpy as np
import onnx
import pytest

import trtbuild
from tests.support import models
from tests.support.builds import DATA, unchecked
from trtbuild import graph
from trtbuild.around import counts
from trtbuild.config.precision import DataSection
from trtbuild.profiles import CORNERS, Profile
from trtbuild.samples.seeded import random_feed

CASES = {path.stem: json.loads(path.read_text()) for path in sorted((DATA / "corpus").glob("*.json"))}


def build(name, out):
    case = CASES[name]
    config = {"model": str(DATA / "corpus" / f"{name}.onnx"), "data": {"ranges": case.get("ranges", {})}}
    return trtbuild.build(
        config | {"profiles": [case["profile"]] if case["profile"] else [], "benchmark": False}, out
    )


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["expect"] == "builds"])
def test_it_builds_and_matches_its_reference(name, tmp_path):
    result = build(name, tmp_path)
    assert result.engine.stat().st_size
    assert result.report["stages"]["verify"]["status"] == "ok"
    assert "integer inputs above 1" not in unchecked(result)
    onnx.checker.check_model(result.onnx, full_check=True)
    reference = next(p for p in (DATA / "corpus" / f"{name}{end}.onnx" for end in (".ref", "")) if p.exists())
    data = DataSection(ranges=CASES[name].get("ranges", {}), seed=99)
    for corner in CORNERS:
        point = Profile.from_json(result.report["profiles"][0]).at(corner)
        assert all(list(point.shapes[x]) == span[corner] for x, span in CASES[name]["profile"].items())
        feed = random_feed(graph.load(result.onnx), point, data, 0)
        ours = dict(
            zip((y["name"] for y in result.report["outputs"]), models.run(result.onnx, feed), strict=True)
        )
        if bounded := result.report["stages"]["rewrite"]["notes"].get("bounded"):
            ours = {name: counts.trimmed(bounded, ours)[name] for name in bounded["outputs"]}
        for got, expected in zip(ours.values(), models.run(reference, feed), strict=True):
            assert got.shape == expected.shape
            np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["expect"] == "refused"])
def test_it_is_refused_by_name(name, tmp_path):
    with pytest.raises(trtbuild.Error) as raised:
        build(name, tmp_path)
    assert raised.value.exit_status == 1
    assert [word for word in CASES[name]["names"] if word not in str(raised.value)] == []
    assert not list(tmp_path.rglob("model.engine"))
